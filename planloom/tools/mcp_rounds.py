"""Takes a call to a newer MCP server through its rounds of questions, and has a resume go on from the last.

Such a server ends the call in order to ask, and is sent the answers with the state that it gave. It may act on
each answer, so none is sent twice unless a person says so.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, TypedDict

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt

from planloom.adapter.interrupts import answers_so_far, skip_answers
from planloom.adapter.mcp_client import Send
from planloom.adapter.task_notes import add_note, is_in_a_task, notes_under
from planloom.calls.reading import UnusableResultError
from planloom.people.mcp_answers import worded_key
from planloom.tasks.values import digest
from planloom.tools.mcp_questions import answers_to, as_request

_START_OVER = {
    "message": "The server no longer knows this call, and may have acted on your earlier answers. "
    "Start the call again with the same answers?",
    "mode": "form",
    "requested_schema": {"type": "object", "properties": {}},
}

_Answers = dict[str, dict[str, Any]]
"""One round's answers, by keys that hold the questions' wording."""


class _Round(TypedDict):
    requests: dict[str, dict[str, Any]]
    """By the server's own keys."""
    state: str | None
    earlier: list[_Answers]
    position: dict[str, int]
    """How far the task had come before it put these questions."""


class Rounds:
    """One call's rounds, from one start of its task."""

    def __init__(self, tool: str, arguments: dict[str, Any]) -> None:
        self.taken: list[_Answers] = []
        """The answers that the server has taken."""
        self._call = digest(tool, repr(arguments))
        self._key = ""
        self._to_send_again: list[_Answers] = []
        self._unsaved: _Round | None = None

    @contextlib.contextmanager
    def saving_at_a_pause(self) -> Iterator[None]:
        try:
            yield
        except GraphInterrupt:
            # A first round with no state leaves nothing to go on from. Asked afresh, it shows a changed price.
            if (last := self._unsaved) and (last["state"] is not None or last["earlier"]):
                add_note(self._key, last)
            raise

    async def drive(self, send: Send, responses: Any, state: str | None) -> Any:
        """Send a request, and answer until the server gives something other than questions for a person."""
        saved = None if self._key else self._find_saved()
        result = await (self._go_on(send, saved) if saved else send(responses, state))
        while requests := _requests_in(result):
            self._unsaved = _Round(
                requests=requests, state=result.request_state, earlier=self.taken, position=_position()
            )
            result = await self._reply(send, self._unsaved, self._answers(self._unsaved))
        return result

    def _find_saved(self) -> _Round | None:
        # Equal calls of one task are told apart by the answers that came before them.
        self._key = digest(self._call, position := _position())
        return next(reversed(notes_under(self._key)), None) if position else None

    async def _go_on(self, send: Send, saved: _Round) -> Any:
        from mcp import MCPError

        skip_answers(saved["position"])
        self.taken = saved["earlier"]
        answers = self._answers(saved)
        try:
            return await self._reply(send, saved, answers)
        except MCPError as error:
            if not _refuses_the_state(error):
                raise
        if self.taken:
            [answer] = answers_to([_START_OVER | {"key": worded_key("start_over", _START_OVER)}])
            if answer.action != "accept":
                raise UnusableResultError(
                    "the tool ran, but the server forgot the call midway. It may have acted on earlier answers."
                )
        self._to_send_again = [*self.taken, answers]
        self.taken = []
        return await send(None, None)

    def _answers(self, asked: _Round) -> _Answers:
        requests = list(asked["requests"].values())
        keys = [request["key"] for request in requests]
        if self._to_send_again and (answers := self._to_send_again.pop(0)).keys() == set(keys):
            return answers
        given = (
            answer.model_dump(mode="json", include={"action", "content"}) for answer in answers_to(requests)
        )
        return dict(zip(keys, given, strict=True))

    async def _reply(self, send: Send, asked: _Round, answers: _Answers) -> Any:
        from mcp.types import ElicitResult

        responses = {name: ElicitResult(**answers[one["key"]]) for name, one in asked["requests"].items()}
        result = await send(responses, asked["state"])
        self.taken = [*self.taken, answers]
        return result


def _position() -> dict[str, int]:
    """How many answers the running task has taken. Outside a graph it is empty."""
    if not is_in_a_task():
        return {}
    namespace = get_config()["configurable"]["checkpoint_ns"]
    return {namespace: answers_so_far()[namespace]}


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
