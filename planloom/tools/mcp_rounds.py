"""Takes a call to a newer MCP server through its rounds of questions, and has a resume go on from the last.

Such a server ends the call in order to ask, and is sent the answers with the state that it gave. It may act on
each answer, so the task notes which it has sent, and none is sent twice unless a person says so.
"""

import asyncio
import contextlib
import re
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypedDict
from weakref import WeakKeyDictionary

from langgraph.errors import GraphInterrupt

from planloom.adapter.interrupts import go_to_answer, next_answer, this_start
from planloom.adapter.mcp_client import Send
from planloom.adapter.task_notes import add_note, is_in_a_task, notes_under
from planloom.calls.reading import UnusableResultError
from planloom.people.mcp_answers import worded_key
from planloom.tasks.values import digest
from planloom.tools.mcp_questions import answers_to, as_request

_START_OVER = {
    "message": "This call cannot go on where it was, and the server may have acted on your earlier answers. "
    "Start the call again with the same answers?",
    "mode": "form",
    "requested_schema": {"type": "object", "properties": {}},
}

_NOTES = "mcp_rounds"


class _Round(TypedDict):
    requests: dict[str, dict[str, Any]]
    """By the server's own keys."""
    state: str | None


class _Note(TypedDict):
    """How far a call has come. A task's answers are numbered in the order that they were given."""

    id: str
    call: str
    first: int
    """The number of the first answer that can be for this call."""
    next: int
    """Where it looks for its next answer."""
    sent: list[int]
    """The answers that the server may have acted on, and each leave to send them again that has been used."""
    round: _Round | None
    """The questions that it has paused at."""
    result: dict[str, Any] | None


@dataclass
class _Start:
    """What the calls share in one start of a task. They may run at once."""

    passed: int = 0
    """The answers before this one are behind the task, and so are the calls that ended with them."""
    reached: int = 0
    running: set[Future[None]] = field(default_factory=set)
    begun: set[str] = field(default_factory=set)
    taken: set[int] = field(default_factory=set)
    results: list[_Note] = field(default_factory=list)
    """Saved only once the task is known to start again, since a hook may be there to clean them."""
    saves_results: bool = False


_STARTS: WeakKeyDictionary[Any, _Start] = WeakKeyDictionary()
_LOCK = threading.Lock()


class Rounds:
    """One call's rounds, from one start of its task."""

    def __init__(self, tool: str, arguments: dict[str, Any], *, is_blocking: bool = False) -> None:
        """No timeout stops a call that `is_blocking`, so its task may pause before the call has ended."""
        self._is_blocking = is_blocking
        call = digest(tool, repr(arguments))
        self._note = _Note(id=uuid.uuid4().hex, call=call, first=0, next=0, sent=[], round=None, result=None)
        self._start = _STARTS.setdefault(this_start(), _Start()) if is_in_a_task() else _Start()
        self._sent_before: set[int] = set()
        self._has_begun = self._has_leave = False
        self.is_under_way = False
        """Whether, before the latest request, the server took an answer or gave a state to go on from."""

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        is_paused = False
        ended: Future[None] = Future()
        self._start.running.add(ended)
        try:
            yield
        except GraphInterrupt:
            is_paused = True
            raise
        finally:
            try:
                with _LOCK:
                    self._save(is_paused)
            finally:
                self._start.running.discard(ended)
                ended.set_result(None)

    async def wait_for_the_others(self) -> None:
        """A pause ends an async task at once, and its other calls could no longer note what they have sent."""
        while running := list(self._start.running):
            await asyncio.wait([asyncio.wrap_future(ended) for ended in running])

    def _save(self, is_paused: bool) -> None:
        if not is_in_a_task():
            return
        note, start = self._note, self._start
        asked = note["round"] if is_paused else None
        # A first round with no state leaves nothing to go on from. Asked afresh, it shows a changed price.
        if note["sent"] or (note["round"] and note["round"]["state"] is not None):
            add_note(_NOTES, note | {"sent": list(note["sent"]), "round": asked, "result": None})
            if note["result"]:
                start.results.append(note | {"round": None})
        start.saves_results |= is_paused or self._has_leave
        while start.saves_results and start.results:
            add_note(_NOTES, start.results.pop())

    async def drive(self, send: Send, responses: Any, state: str | None) -> Any:
        """Send a request, and answer until the server gives something other than questions for a person."""
        from mcp.types import CallToolResult

        saved = None if self._has_begun else self._begin()
        if saved and saved["result"]:
            self._reach(saved["next"])
            return CallToolResult.model_validate(saved["result"])
        self._goes_on_from(state)
        result = await (self._go_on(send, saved) if saved else send(responses, state))
        while requests := _requests_in(result):
            result = await self._reply(send, _Round(requests=requests, state=result.request_state))
        if self._note["sent"] and isinstance(result, CallToolResult):
            self._note["next"] = max(self._note["sent"]) + 1
            self._note["result"] = result.model_dump(mode="json", by_alias=True, exclude_unset=True)
        return result

    def _goes_on_from(self, state: str | None) -> None:
        self.is_under_way |= state is not None or bool(self._note["sent"])

    def _begin(self) -> _Note | None:
        """Find what an earlier start noted of this call. Equal calls are told apart by their order."""
        self._has_begun = True
        if not is_in_a_task():
            return None
        start = self._start
        if (position := next_answer()) != start.reached:
            start.passed = start.reached = position
        notes: dict[str, _Note] = {note["id"]: note for note in notes_under(_NOTES)}
        self._sent_before = {number for note in notes.values() for number in note["sent"]}
        self._note["first"] = self._note["next"] = position
        for note in notes.values():
            is_ahead = note["round"] or note["next"] > start.passed
            if note["call"] == self._note["call"] and is_ahead and note["id"] not in start.begun:
                start.begun.add(note["id"])
                if not note["result"]:
                    self._note = note | {"sent": list(note["sent"])}
                return note
        start.begun.add(self._note["id"])
        return None

    async def _go_on(self, send: Send, saved: _Note) -> Any:
        from mcp import MCPError

        if saved["round"]:
            try:
                return await self._reply(send, saved["round"])
            except MCPError as error:
                if not _refuses_the_state(error):
                    raise
                self._start.taken.discard(self._note["sent"].pop())
                self._note["next"] -= 1
        if self._note["sent"]:
            self._get_leave()
        self._note["next"] = self._note["first"]
        return await send(None, None)

    async def _reply(self, send: Send, asked: _Round) -> Any:
        note = self._note
        note["round"] = asked
        try:
            number, answers = self._find(list(asked["requests"].values()), note["next"], self._start.taken)
        except GraphInterrupt:
            note["next"] = self._start.reached
            raise
        if number in self._sent_before:
            note["round"] = None
            self._get_leave()
        self._goes_on_from(asked["state"])
        self._use(number)
        note["next"] = number + 1
        if self._is_blocking:
            with _LOCK:
                self._save(is_paused=False)
        return await send(dict(zip(asked["requests"], answers, strict=True)), asked["state"])

    def _get_leave(self) -> None:
        """One yes lets one call be sent the saved answers once more."""
        if self._has_leave:
            return
        request = _START_OVER | {"key": worded_key("start_over", _START_OVER)}
        number, [answer] = self._find([request], self._note["first"], self._sent_before | self._start.taken)
        if answer.action != "accept":
            raise UnusableResultError(
                "the tool ran, but its call could not go on. The server may have acted on earlier answers."
            )
        self._use(number)
        self._has_leave = True

    def _use(self, number: int) -> None:
        self._note["sent"].append(number)
        self._start.taken.add(number)

    def _find(self, requests: list[dict[str, Any]], first: int, used: set[int]) -> tuple[int, list[Any]]:
        """The first answer from this number on that fits and is not used. It pauses if there is none."""
        if not is_in_a_task():
            return 0, answers_to(requests)  # This raises, and says why.
        go_to_answer(first)
        try:
            while True:
                answers = answers_to(requests)
                if (number := next_answer() - 1) not in used:
                    return number, answers
        finally:
            self._reach(next_answer())

    def _reach(self, number: int) -> None:
        self._start.reached = max(self._start.reached, number)
        go_to_answer(self._start.reached)


def _requests_in(result: Any) -> dict[str, dict[str, Any]]:
    """A round's questions, if all of it is for a person. The client sees to any other round."""
    from mcp.types import ElicitRequest, InputRequiredResult

    asked = (result.input_requests or {}) if isinstance(result, InputRequiredResult) else {}
    found = {
        name: as_request(name, one.params) for name, one in asked.items() if isinstance(one, ElicitRequest)
    }
    return found if len(found) == len(asked) else {}


def _refuses_the_state(error: Any) -> bool:
    """By default, the SDK's servers refuse a state after ten minutes, and after they restart."""
    from mcp.types import INVALID_PARAMS

    return error.code == INVALID_PARAMS and bool(re.search("request.?state", error.message, re.IGNORECASE))
