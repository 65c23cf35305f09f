"""Keeps a call from being started twice in a turn.

Checkpoints are written behind the work, so they cannot say that a call has started. A mark in the store can:
it is put, and acknowledged, before the call is made.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp, GraphInterrupt, is_invalid_resume

from planloom.calls.results import Returned
from planloom.calls.toolbox import PreparedTool
from planloom.execution.batch import Batch
from planloom.execution.outcome import failed
from planloom.runtime.driver import Driver
from planloom.state.agent_state import Request
from planloom.state.values import digest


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
) -> Returned:
    call_digest = digest(tool.name, tool.arguments.as_received(args))
    place = (marks_namespace(batch.session.thread_id), f"{batch.turn.get('id')}-{call_digest}")

    async def store(method: str, *value: Any, **options: Any) -> Any:
        try:
            return await driver.method(batch.session.runtime.store, method, *place, *value, **options)
        except Exception as error:
            raise StoreError(error) from error

    async def mark(state: str, **fields: Any) -> None:
        await store("put", {"state": state, "starts": starts, **fields}, index=False)

    def request() -> Request:
        # The count is in the key, so that leave to run it again is good for one more start only.
        key = f"unknown:{call_digest}:{starts}"
        return Request(kind="unknown", key=key, task=path, tool=tool.name, args=args, digest=call_digest)

    async with batch.lock_for(call_digest).hold(driver):
        item = await store("get")
        last: dict[str, Any] = item.value if item else {"state": "new", "starts": 0}
        starts = last["starts"]
        if last["state"] == "started":
            decision = batch.turn.get("decisions", {}).get(request()["key"])
            if decision is None:
                raise UnknownOutcomeError(request())
            if decision["type"] == "respond":
                last = {"state": "done", "result": decision["result"]}
                await mark("done", result=last["result"])
            elif decision["type"] == "reject":
                reason = f": {decision['message']}" if decision.get("message") else ""
                last = {"state": "failed", "error": f"its outcome is unknown, and a person failed it{reason}"}
                await mark("failed", error=last["error"])
                raise ToolException(last["error"])
        if last["state"] == "done":
            return Returned(last["result"])
        if last["state"] == "failed":
            raise ToolException(f"not started again (at_most_once); it failed before: {last['error']}")
        batch.session.meter.reserve("tool_calls")
        starts += 1
        await mark("started")
        try:
            returned = await invoke()
        except Exception as error:
            if isinstance(error, GraphInterrupt) or is_invalid_resume(error):
                await mark(
                    "paused"
                )  # The tool itself asked, and LangGraph resumes a tool by calling it again.
            elif _leaves_doubt(error):
                raise UnknownOutcomeError(request()) from error
            elif not isinstance(error, GraphBubbleUp):
                await mark("failed", error=failed(error)["patch"]["error"])
            raise
        await mark("done", result=returned.value)
        return returned


def _leaves_doubt(error: Exception) -> bool:
    """A timeout, Planloom's or an HTTP client's, does not say whether the other side acted."""
    return any("Timeout" in kind.__name__ for kind in type(error).__mro__)
