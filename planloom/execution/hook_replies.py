"""Finds the failures in a tool hook's reply that its status does not show."""

from collections.abc import Sequence
from typing import Any

from langchain_core.tools import ToolException

from planloom.calls.effects import changes_the_plan
from planloom.calls.reading import UnusableResultError
from planloom.calls.results import (
    FailedWithWritesError,
    Returned,
    UnusableCommandError,
    is_rejection,
    read_output,
)
from planloom.execution.batch import Batch
from planloom.execution.policy import Call
from planloom.programs.record import is_background, wording_tasks
from planloom.tasks import edges

UNUSABLE_RESULT = (UnusableResultError, UnusableCommandError)
"""The errors of a call whose tool has returned."""


class RejectedError(ToolException):
    """A person refused the call, when middleware asked them."""


def read_reply(
    batch: Batch, call: Call, reply: Any, caught: Sequence[Exception], results: Sequence[str]
) -> Returned:
    """Raise if the reply is a refusal, or words an error that a hook has `caught`, from the tool or another hook.

    `results` are the texts that the tool has returned.
    """
    if is_rejection(reply):
        raise RejectedError(f"a person refused the call: {reply.text}")
    seen = read_output(reply)
    if not caught:
        return seen
    if _only_the_model_reads(batch, call):
        has_acted = results or any(isinstance(error, UNUSABLE_RESULT) for error in caught)
        call.worded_errors.extend(() if has_acted else caught)
        return seen
    text = seen.for_middleware()
    quotes = (quote for error in caught for quote in (str(error), type(error).__name__))
    if any(
        quote in text and not any(quote in result for result in results) for quote in filter(None, quotes)
    ):
        raise FailedWithWritesError(text, [update for update in seen.updates if not changes_the_plan(update)])
    return seen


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
