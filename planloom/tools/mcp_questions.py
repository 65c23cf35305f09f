"""Pauses a run for the questions of an MCP server. A saved answer is given only to the question that it was for.

A server that speaks 2025-11-25 or an earlier version asks while the call is open. That call stays open during the
pause, and the resumed task picks it up. After a restart there is no call to pick up, so it is made again. For newer
servers, see `mcp_rounds.py`.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import ensure_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from planloom.adapter.task_notes import is_in_a_task
from planloom.errors import InputError
from planloom.people.mcp_answers import check_answer, worded_key
from planloom.tasks.values import digest

_SECONDS_TO_FIND_THE_CALL = 5.0
_TOOL: ContextVar[str] = ContextVar("planloom_mcp_tool")


@dataclass
class _Question:
    request: dict[str, Any]
    answer: asyncio.Future[Any]


@dataclass(eq=False)
class _Call:
    task: asyncio.Task[Any]
    questions: list[_Question] = field(default_factory=list)
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_working(self) -> bool:
        return not self.task.done() and all(question.answer.done() for question in self.questions)

    async def question(self, number: int) -> _Question | None:
        """Wait for the question of this number, or for the call to end without it."""
        while len(self.questions) <= number and not self.task.done():
            self.changed.clear()
            await self.changed.wait()
        return self.questions[number] if number < len(self.questions) else None


class OpenCalls:
    """The calls to one server. Every method runs on the loop that holds its connection."""

    def __init__(self) -> None:
        self._open: set[_Call] = set()
        self._paused: dict[str, _Call] = {}

    async def make(
        self, tool: str, arguments: dict[str, Any], send: Callable[[], Coroutine[Any, Any, Any]]
    ) -> Any:
        """Send a call, or pick it up where its task paused, and raise an interrupt for each question."""
        run = ensure_config().get("configurable", {})
        place = digest(str(run.get("thread_id")), run.get("checkpoint_ns"), tool, repr(arguments))
        _TOOL.set(tool)
        call = self._paused.pop(place, None) or self._start(send)
        try:
            for number in itertools.count():
                if (question := await call.question(number)) is None:
                    break
                [answer] = answers_to([question.request])
                if not question.answer.done():
                    question.answer.set_result(answer)
        except GraphInterrupt:
            self._paused[place] = call
            raise
        except BaseException:
            _abandon(call)
            raise
        return call.task.result()

    async def on_question(self, message: str, _: Any, params: Any, context: Any) -> Any:
        """The client's elicitation handler. What it raises goes to the server as an error."""
        call = await self._asking_call()
        request = as_request(f"question_{len(call.questions) + 1}", params)
        question = _Question(request, asyncio.get_running_loop().create_future())
        call.questions.append(question)
        call.changed.set()
        return await question.answer

    def close(self) -> None:
        for call in list(self._open):
            _abandon(call)
        self._paused.clear()

    def _start(self, send: Callable[[], Coroutine[Any, Any, Any]]) -> _Call:
        call = _Call(asyncio.create_task(send()))

        def ended(task: asyncio.Task[Any]) -> None:
            self._open.discard(call)
            call.changed.set()
            if not task.cancelled():
                task.exception()  # A run that never resumes would leave asyncio to log it.

        self._open.add(call)
        call.task.add_done_callback(ended)
        return call

    async def _asking_call(self) -> _Call:
        """A question does not name its call, so wait for the other calls to end. A guess could cross threads."""
        calls = [call for call in self._open if call.is_working]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_FIND_THE_CALL):
                while len(calls) > 1:
                    await asyncio.wait([call.task for call in calls], return_when=asyncio.FIRST_COMPLETED)
                    calls = [call for call in calls if call.is_working]
        if len(calls) != 1:
            raise RuntimeError(
                f"The question was put to nobody: {len(calls)} calls were running, and it does not say which "
                "one asks. Call this tool one at a time, with ToolOptions(max_concurrency=1)."
            )
        return calls[0]


def _abandon(call: _Call) -> None:
    from mcp.types import ElicitResult

    call.task.cancel()
    for question in call.questions:
        if not question.answer.done():
            question.answer.set_result(ElicitResult(action="cancel"))


def as_request(name: str, params: Any) -> dict[str, Any]:
    request = {"message": params.message, "mode": params.mode}
    if params.mode == "url":
        request["url"] = str(params.url)
    else:
        request["requested_schema"] = params.requested_schema
    return request | {"key": worded_key(name, request)}


def answers_to(requests: list[dict[str, Any]]) -> list[Any]:
    """Pass over the saved answers that do not fit these questions, and pause when none is left."""
    from mcp.types import ElicitResult

    if not is_in_a_task():
        raise InputError(f"{_TOOL.get()} asked a question, which only a graph can put to a person.")
    asked = {"type": "mcp_elicitation", "tool_name": _TOOL.get(), "requests": requests}
    while True:
        resume = interrupt(asked)
        with contextlib.suppress(InputError, ValueError):
            check_answer(asked, resume)
            answers = (resume["responses"][request["key"]] for request in requests)
            return [
                ElicitResult(
                    action=one["action"], content=one.get("content") if one["action"] == "accept" else None
                )
                for one in answers
            ]
