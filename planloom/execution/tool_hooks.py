"""One tool call, with the user's `wrap_tool_call` hooks around it."""

import copy
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from planloom.adapter import interrupts
from planloom.calls.effects import changes_the_plan, pack, unpack
from planloom.calls.iterators import Look, with_lists
from planloom.calls.reading import UnusableResultError
from planloom.calls.results import FailedWithWritesError, Returned, retyped
from planloom.calls.toolbox import PreparedTool
from planloom.errors import InputError
from planloom.execution.at_most_once import Invoke
from planloom.execution.batch import Batch
from planloom.execution.hook_replies import UNUSABLE_RESULT, read_reply
from planloom.execution.policy import Call
from planloom.execution.replay import Replay
from planloom.execution.saved_errors import from_saved, to_saved
from planloom.plans.plan import plain
from planloom.runtime.driver import Driver
from planloom.runtime.meter import Usage
from planloom.tasks.values import digest, to_json

Make = Callable[[Driver, PreparedTool, dict[str, Any], ToolRuntime[Any, Any]], Awaitable[Returned]]


@dataclasses.dataclass
class Tally:
    """What the attempts at a call have done so far."""

    written: list[Any]
    """What the tool wrote to the app's state through its config."""
    count: int = 0
    has_returned: bool = False
    may_have_acted: bool = False
    writes_of_failures: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def keep_writes_of(self, error: Exception) -> None:
        if isinstance(error, FailedWithWritesError):
            self.writes_of_failures += error.updates


class ToolHooks:
    def __init__(self, batch: Batch, call: Call, tool: PreparedTool, tally: Tally) -> None:
        self._batch, self._call, self._tool, self._tally = batch, call, tool, tally
        self.edits: list[dict[str, Any]] = []
        """The arguments that a person gave, when a hook asked them."""
        self._unusable: dict[str, Exception] = {}
        """Why a call's result could not be used, for middleware that would try that call again."""
        self._done: dict[str, Returned] = {}
        """Likewise what each finished side effect gave."""
        self._replay = Replay(batch, call.path + call.place)

    async def run(self, runtime: ToolRuntime[Any, Any], make: Make) -> Returned:
        """One attempt. `make` is what the innermost handler calls."""
        async with self._replay.saving_at_a_pause():
            return await self._through_middleware(runtime, make)

    async def _through_middleware(self, runtime: ToolRuntime[Any, Any], make: Make) -> Returned:
        batch, call = self._batch, self._call
        made: list[tuple[str, Returned]] = []
        caught: list[Exception] = []

        async def innermost(request: ToolCallRequest, driver: Driver) -> ToolMessage:
            tool = self._tool if request.tool in (None, self._tool.tool) else PreparedTool(request.tool)
            args = request.tool_call["args"]
            args = with_lists(args) if tool.side_effects else args  # Only their items tell iterators apart.
            returned = await self._once(tool, args, lambda: make(driver, tool, args, request.runtime))
            caught.clear()
            made.append((text := returned.for_middleware(), returned))
            return ToolMessage(
                text, artifact=returned.artifact, tool_call_id=runtime.tool_call_id, name=call.name
            )

        tool_call: Any = {
            "type": "tool_call",
            "name": call.name,
            "args": copy.deepcopy(call.args),  # A hook may change them in place.
            "id": runtime.tool_call_id,
        }
        request = ToolCallRequest(
            tool_call=tool_call, tool=self._tool.tool, state=runtime.state, runtime=runtime
        )
        reply: ToolMessage | Command[Any] | None = None
        try:
            reply = await batch.settings.middleware.wrap(
                "wrap_tool_call", request, batch.driver, innermost, edits=self.edits, errors=caught
            )
            seen = read_reply(batch, call, reply, caught, [text for text, _ in made])
        except Exception as error:  # Middleware failed the call, but what the tool wrote did happen.
            written = made[-1][1].updates if made else []
            self._tally.writes_of_failures += [update for update in written if not changes_the_plan(update)]
            if reply is not None:
                self._tally.keep_writes_of(error)
            raise
        for text, returned in reversed(made):
            if seen.value == text or (seen.text == text and returned.artifact in (None, seen.value)):
                # Passed on unchanged, so the tool's own value stands, with its type.
                return dataclasses.replace(returned, updates=[*returned.updates, *seen.updates])
        if made:
            last = made[-1][1]
            if seen.text is None:
                changed = last.reworded(seen.value)
                seen.value, seen.text = changed.value, changed.text
                seen.content = [*changed.content, *seen.content]
            else:  # The hook has passed on an artifact, which stays the result.
                seen.content = [*seen.content, *last.media]
            seen.updates = [*last.updates, *seen.updates]
        elif (self._tool.returns or {}).get("type") not in (None, "string"):
            seen.value = retyped(seen.value)
        seen.value, seen.content = self._as_json(seen.value), self._as_json(seen.content)
        return seen

    async def _once(self, tool: PreparedTool, args: dict[str, Any], invoke: Invoke) -> Returned:
        """A hook that retries, or starts again after a pause, repeats nothing that has ended."""
        key = digest(tool.name, Look(args).unmasked)  # A hook may put in what is not JSON, such as a date.
        if key in self._unusable:
            raise self._unusable[key]
        if key in self._done:
            return self._done[key]
        try:
            returned = self._replayed(key) or await self._noted(key, tool, invoke)
        except UNUSABLE_RESULT as error:
            self._unusable[key] = error
            raise
        if tool.side_effects:
            self._done[key] = returned
        return returned

    async def _noted(self, key: str, tool: PreparedTool, invoke: Invoke) -> Returned:
        tally = self._tally
        count, first, answers = tally.count, len(tally.written), interrupts.answers_so_far()

        def note(**ending: Any) -> None:
            writes = pack(tally.written[first:]) if tally.written[first:] else None
            done = [ending, writes, plain(tally.writes_of_failures), tally.has_returned]
            spent: Usage = {"tool_calls": tally.count - count}
            self._replay.note(key, done, spent, may_have_acted=tool.side_effects is not False)

        try:
            returned = await invoke()
        except GraphBubbleUp:
            raise
        except Exception as error:
            # A saved error loses its attributes, so a call that is safe to make again gives a whole one.
            # One that may have asked a person is not: it would act on that answer, whatever they have said since.
            may_have_asked = interrupts.answers_so_far() != answers
            if (tool.side_effects or may_have_asked) and tally.count > count:
                note(error=to_saved(error), may_have_acted=tally.may_have_acted)
            raise
        note(**vars(returned) | {"updates": plain(returned.updates)})
        return returned

    def _replayed(self, key: str) -> Returned | None:
        if (replayed := self._replay.take(key)) is None:
            return None
        tally = self._tally
        (ending, writes, tally.writes_of_failures[:], tally.has_returned), spent = replayed
        tally.written += unpack(writes) if writes else []
        tally.count += int(spent["tool_calls"])
        tally.may_have_acted = ending.get("may_have_acted", tally.has_returned)
        if "error" in ending:
            raise from_saved(*ending["error"])
        return Returned(**ending)

    def _as_json(self, value: Any) -> Any:
        try:
            return to_json(value, self._batch.settings.limits.max_result_size)
        except InputError as error:
            raise UnusableResultError(f"the tool ran, but its result cannot be kept: {error}") from None
