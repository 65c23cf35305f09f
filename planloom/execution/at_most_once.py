"""Keeps a call from being started twice in a turn.

Checkpoints are written behind the work, so they cannot say that a call has started. A mark in the store can:
it is put, and acknowledged, before the call is made.

A mark is filed twice: under the call, and under its site, which is the task or the place in a model step that
made it. A crash can lose the result or the model reply that the arguments came from, and the site then makes
the same payment in other words.
"""

import json
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp, GraphInterrupt, is_invalid_resume
from langgraph.store.base import GetOp, Op, PutOp

from planloom.calls.results import Returned
from planloom.calls.toolbox import PreparedTool
from planloom.execution.batch import Batch
from planloom.execution.outcome import failed
from planloom.plans.plan import plain
from planloom.runtime.driver import Driver
from planloom.state.turn import Request
from planloom.tasks.values import digest, to_json

Mark = dict[str, Any]
"""`state` (new, started, paused, done or failed), `starts`, `call`, `site`, `args`, and how the call ended."""

# Parts of the names that Python and its HTTP clients give to errors after which the other side may have acted.
_DOUBTFUL = ("Timeout", "ConnectionReset", "ConnectionAborted", "Disconnected", "RemoteProtocol", "ReadError")


def marks_namespace(thread_id: str) -> tuple[str, ...]:
    # A namespace's labels cannot hold every character that a thread id can.
    return ("planloom", "at_most_once", digest(thread_id))


class UnknownOutcomeError(GraphBubbleUp):
    """The call was started and nobody knows how it ended, so a person has to say what happens next."""

    def __init__(self, request: Request) -> None:
        self.request = request


class StoreError(GraphBubbleUp):
    """Carries a store's own error past the handlers that would take it for the tool's."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


async def once(
    batch: Batch,
    driver: Driver,
    path: str,
    tool: PreparedTool,
    args: dict[str, Any],
    invoke: Callable[[], Awaitable[Returned]],
    place: str,
) -> Returned:
    """Make the call unless it was started before in this turn. `place` is where in a model step it is made."""
    call = digest(tool.name, tool.arguments.as_received(args))
    # A revision may well give a task other arguments.
    site = digest(path, place, tool.name, batch.session.state.get("revisions", 0))
    marks = _Marks(batch, driver, {"call": call, "site": site, "args": to_json(args)})

    def question(mark: Mark) -> Request:
        # The count is in the key, so that leave to run it again is good for one more start only.
        key = f"unknown:{mark['call']}:{mark['starts']}"
        return Request(
            kind="unknown", key=key, task=path, tool=tool.name, args=mark["args"], digest=mark["call"]
        )

    async with batch.lock_for(call).hold(driver):
        last = await marks.claim()
        if last["state"] == "started":
            decision = batch.turn.approvals.decisions.get(question(last)["key"])
            if decision is None:
                raise UnknownOutcomeError(question(last))
            if decision["type"] == "respond":
                last = await marks.put("done", result=decision["result"])
            elif decision["type"] == "reject":
                reason = f": {decision['message']}" if decision.get("message") else ""
                last = await marks.put(
                    "failed", error=f"its outcome is unknown, and a person failed it{reason}"
                )
                raise ToolException(last["error"])
        if last["state"] == "done":
            updates = last.get("updates", []) if last["site"] == site else []
            return Returned(last["result"], text=last.get("text"), updates=updates)
        if last["state"] == "failed":
            raise ToolException(f"not started again (at_most_once); it failed before: {last['error']}")
        batch.session.meter.reserve("tool_calls")
        started = await marks.put("started", starts=last["starts"] + 1)
        if not await marks.is_claim_held():
            raise UnknownOutcomeError(question(started))
        try:
            returned = await invoke()
        except Exception as error:
            if isinstance(error, GraphInterrupt) or is_invalid_resume(error):
                await marks.put("paused")  # The tool itself asked, and is resumed by being called again.
            elif _leaves_doubt(error):
                raise UnknownOutcomeError(question(started)) from error
            elif not isinstance(error, GraphBubbleUp):
                await marks.put("failed", error=failed(error)["patch"]["error"])
            raise
        await marks.put("done", result=returned.value, text=returned.text, updates=plain(returned.updates))
        return returned


class _Marks:
    """One call's entries in the store.

    A store has no compare-and-set, and a server may run one thread in two processes. So a caller writes its
    name, reads the mark, writes the mark, and goes ahead only if its name still stands. This is Lamport's
    splitter: however the steps interleave, at most one caller goes ahead.
    """

    def __init__(self, batch: Batch, driver: Driver, about: Mark) -> None:
        self._driver, self._store = driver, batch.session.runtime.store
        self._namespace = marks_namespace(batch.session.thread_id)
        self._keys = [f"{batch.turn.id}-{about[kind]}" for kind in ("call", "site")]
        self._claim = PutOp(self._namespace, f"{self._keys[0]}-claim", {"by": uuid.uuid4().hex}, index=False)
        self._about = about | {"starts": 0}

    async def claim(self) -> Mark:
        """Write this caller's name, and give the mark that stands."""
        await self._send(self._claim)
        items = await self._send(*(GetOp(self._namespace, key) for key in self._keys))
        own, at_site = (item and json.loads(item.value["mark"]) for item in items)
        mark: Mark = own or self._about | {"state": "new"}
        if not own and at_site and at_site["state"] in ("started", "done"):
            mark = at_site | {"state": "started"}  # Only a person can say whether that call stands for this.
        self._about["starts"] = mark["starts"]
        return mark

    async def is_claim_held(self) -> bool:
        [item] = await self._send(GetOp(self._namespace, self._claim.key))
        return bool(item and item.value == self._claim.value)

    async def put(self, state: str, **fields: Any) -> Mark:
        mark = self._about | {"state": state, **fields}
        self._about["starts"] = mark["starts"]
        value = {"mark": json.dumps(mark)}  # As text, because PostgreSQL would sort a result's keys.
        await self._send(*(PutOp(self._namespace, key, value, index=False) for key in self._keys))
        return mark

    async def _send(self, *operations: Op) -> Any:
        try:
            return await self._driver.method(self._store, "batch", operations)
        except Exception as error:
            raise StoreError(error) from error


def _leaves_doubt(error: BaseException | None, depth: int = 10) -> bool:
    """A timeout or a dropped connection does not say whether the other side acted, however it is wrapped."""
    if error is None or not depth:
        return False
    if any(word in kind.__name__ for kind in type(error).__mro__ for word in _DOUBTFUL):
        return True
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [cause]
    return any(_leaves_doubt(each, depth - 1) for each in inner)
