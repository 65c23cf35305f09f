"""Finds the failures in a tool hook's reply that its status does not show."""

from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException

from planloom.calls.results import is_rejection
from planloom.execution.batch import Batch
from planloom.execution.policy import Call
from planloom.programs.record import is_background, wording_tasks
from planloom.tasks import edges


class RejectedError(ToolException):
    """A person refused the call, when middleware asked them."""


def check_reply(batch: Batch, call: Call, reply: Any, caught: Exception | None) -> None:
    """Raise if the reply is a refusal, or words the tool's error, which the hook has `caught`."""
    if is_rejection(reply):
        raise RejectedError(f"a person refused the call: {reply.text}")
    if caught is None or not isinstance(reply, ToolMessage):
        return
    quotes = filter(None, (str(caught), type(caught).__name__))
    if any(quote in reply.text for quote in quotes) and not _only_the_model_reads(batch, call):
        raise ToolException(reply.text)


def _only_the_model_reads(batch: Batch, call: Call) -> bool:
    """Then no call or answer builds on the reply unread, and it stands as it would in LangChain."""
    tasks = batch.scope.records
    is_models_own = batch.settings.like_create_agent and batch.turn.was_planned and call.task["line"]
    if not is_models_own or call.place or call.path not in tasks:
        return False
    later = [
        tasks[name] for name in edges.downstream(edges.graph_of(tasks.values()), [call.path]) - {call.path}
    ]
    return all(map(is_background, later)) and not wording_tasks(later)
