"""Follows an owner's model and tool calls through LangChain's callbacks."""

import logging
import threading
import uuid
from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
)
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphInterrupt

from planloom.execution.owner_notes import OwnerNotes
from planloom.providers.streams import OthersStreams
from planloom.providers.usage import usage_of
from planloom.runtime.meter import BudgetSpentError, Meter, Usage, add_usage
from planloom.state.turn import Stop
from planloom.tasks.values import shorten


class UsageCounter(BaseCallbackHandler):
    """Counts a sub-agent's calls against the turn's budgets, and stops it when one is spent or a stream is cut."""

    # Not `run_inline`: when an inline handler raises, LangChain leaves a coroutine that is never awaited.
    raise_error = True

    def __init__(self, meter: Meter, paused: Sequence[str], notes: OwnerNotes) -> None:
        self._meter, self._notes = meter, notes
        self._has_called_a_tool = bool(notes.earlier("called_a_tool"))
        self._lock = threading.Lock()
        self._asked: dict[uuid.UUID, tuple[Sequence[BaseMessage], str | None]] = {}
        """The prompt and the model's name, for each call in flight."""
        self.spent: Usage = {}
        self.calls: list[str] = []
        self.paused = list(paused)
        """The tool of each call that has been counted and has paused. It starts again on resume, and is not new."""
        self._to_resume = list(paused)
        self._tools: dict[uuid.UUID, str] = {}
        self.stop: Stop | None = None
        self.model_errors: list[BaseException] = []
        self.has_last_reply_failed = False
        """Whether the last call in a `create_agent`'s model node raised."""
        self._last_reply: uuid.UUID | None = None
        self._streams = OthersStreams()

    def _count(self, usage: Usage) -> None:
        with self._lock:
            self.spent = add_usage(self.spent, usage)

    def with_a_lost_call(self, spent: Usage) -> Usage:
        """A crash loses the count of tool calls, and an owner that is known to have made none cannot have acted."""
        is_lost = self._has_called_a_tool and not spent.get("tool_calls")
        return add_usage(spent, {"tool_calls": 1}) if is_lost else spent

    def _reserve(self, kind: Any) -> None:
        try:
            self._meter.reserve(kind)
        except BudgetSpentError as error:
            self.stop = error.stop
            raise
        self._count({kind: 1})

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: uuid.UUID, **kwargs: Any
    ) -> None:
        self._reserve("model_calls")
        metadata = kwargs.get("metadata") or {}
        self._asked[run_id] = messages[0], metadata.get("ls_model_name")
        self._streams.started(run_id, serialized)
        if metadata.get("langgraph_node") == "model":
            self._last_reply, self.has_last_reply_failed = run_id, False

    def on_llm_new_token(self, *args: Any, run_id: uuid.UUID, **kwargs: Any) -> None:
        self._streams.streamed(run_id)

    on_stream_event = on_llm_new_token

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: uuid.UUID, **kwargs: Any
    ) -> None:
        name = self._tools[run_id] = str(serialized.get("name"))
        with self._lock:
            if is_resumed := name in self._to_resume:
                self._to_resume.remove(name)
                self.paused.remove(name)
        if not is_resumed:
            self._reserve("tool_calls")
        if not self._has_called_a_tool:
            self._has_called_a_tool = True
            self._notes.add("called_a_tool", True)
        self.calls.append(f"{name}({shorten(input_str, 200)})")

    def on_tool_error(self, error: BaseException, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        if isinstance(error, GraphInterrupt):
            self.paused.append(self._tools[run_id])

    def on_llm_error(self, error: BaseException, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        self.model_errors.append(error)
        self.has_last_reply_failed |= run_id == self._last_reply

    def on_llm_end(self, response: LLMResult, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        prompt, name = self._asked.pop(run_id, ((), None))
        # Where one call gives several replies, each carries the usage of them all.
        for generation in (batch[0] for batch in response.generations if batch):
            if isinstance(reply := getattr(generation, "message", None), AIMessage):
                used = usage_of(reply, prompt, name)
                self._meter.add(used)
                self._count(used)
                if error := self._streams.error_in(run_id, reply):
                    self.on_llm_error(error, run_id=run_id)
                    raise error


def _is_news(record: logging.LogRecord) -> bool:
    """LangChain logs whatever a callback raises as an error. The caller hears of these two in other ways."""
    text = record.getMessage()
    is_meant = any(kind.__name__ in text for kind in (BudgetSpentError, IncompleteStreamError))
    return not (f" {UsageCounter.__name__}." in text and is_meant)


logging.getLogger("langchain_core.callbacks.manager").addFilter(_is_news)
