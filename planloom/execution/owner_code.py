"""Puts on an owner's record the side effects that its own code makes through a tool's `invoke`.

LangChain's callbacks do not say whether a tool has put an error into words. So these calls are only described, and
no later call is given their results.
"""

import uuid
from collections.abc import Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp

from planloom.calls.facts import side_effects_in
from planloom.calls.iterators import Look
from planloom.calls.results import last_reply_in
from planloom.errors import InputError
from planloom.execution.known_calls import start_of
from planloom.execution.owner_calls import OwnerCalls, failure
from planloom.execution.policy import ADMITTED, DELEGATION, RUNS_AN_ACTION, Delegation
from planloom.tasks.values import to_json


class OwnCodeCalls(BaseCallbackHandler):
    def __init__(self, delegation: Delegation) -> None:
        self._delegation = delegation
        self._running: dict[uuid.UUID, tuple[list[OwnerCalls], str, dict[str, Any]]] = {}
        """For each call, the agents above it, its tool and its arguments."""

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: uuid.UUID, **kwargs: Any
    ) -> None:
        name, metadata = serialized.get("name", ""), kwargs.get("metadata") or {}
        is_on_record = ADMITTED.get() is not None or RUNS_AN_ACTION in metadata
        if is_on_record or DELEGATION.get() not in (self._delegation, None):
            return
        levels, first = [level.calls for level in self._delegation.levels()], "text"
        acts = side_effects_in(metadata)
        for level in levels:
            if (tool := level.batch.settings.tools.get(name)) is not None:
                first, acts = next(iter(tool.parameters), first), acts or tool.side_effects
        if acts:
            inputs = kwargs.get("inputs")
            self._running[run_id] = levels, name, _shown({first: input_str} if inputs is None else inputs)

    def on_tool_end(self, output: Any, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        if run_id not in self._running:
            return
        reply = last_reply_in(output) or output
        if isinstance(reply, ToolMessage) and reply.status == "error":
            self._ended(run_id, failure(reply.text))
        else:
            text = reply.text if isinstance(reply, ToolMessage) else reply
            self._ended(run_id, {"status": "completed", "result": start_of(to_json(str(text)))})

    def on_tool_error(self, error: BaseException, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        if run_id in self._running and not isinstance(error, GraphBubbleUp):
            self._ended(run_id, failure(error))

    def _ended(self, run_id: uuid.UUID, ending: dict[str, Any]) -> None:
        levels, name, args = self._running.pop(run_id)
        for level in levels:
            level.describe(run_id.hex, name, args, ending)


def _shown(args: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(Look(args).seen)
    except InputError:  # Code, unlike a model, can pass a value that is too deep to keep.
        return dict.fromkeys(args, "...")
