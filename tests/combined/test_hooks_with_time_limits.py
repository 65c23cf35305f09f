"""A tool hook that gives up on an `at_most_once` call leaves its outcome unknown."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool

from planloom import create_plan_agent
from tests.combined.test_outside_code import saved
from tests.support.harness import call, given, requests, results

WAIT = 10
SUPPLY = {"type": "edit", "edited_action": {"name": "unknown_outcome", "args": {"result": "R-7"}}}


@pytest.mark.parametrize("then", ["raises", "answers", "falls back"])
@pytest.mark.parametrize(
    ("decision", "status", "result", "starts"),
    [
        ({"type": "approve"}, "completed", "paid", 2),
        ({"type": "reject"}, "failed", None, 1),
        (SUPPLY, "completed", "R-7", 1),
    ],
)
def test_a_cancelled_call_pauses_the_run(run, then, decision, status, result, starts):
    made, limits = [], []

    async def pay():
        """Pay."""
        made.append("pay")
        if len(made) == 1:
            limits[-1].reschedule(0)
            await asyncio.sleep(WAIT)
        return "paid"

    @tool
    def pay_by_post():
        """Pay another way."""
        made.append("post")

    @wrap_tool_call
    async def in_time(request, handler):
        try:
            async with asyncio.timeout(None) as limit:
                limits.append(limit)
                return await handler(request)
        except TimeoutError:
            if then == "raises":
                raise
            if then == "answers":
                return ToolMessage("too slow", tool_call_id=request.tool_call["id"])
            return await handler(request.override(tool=pay_by_post))

    agent = create_plan_agent(None, [pay], middleware=[in_time], at_most_once=["pay"], **saved())
    out = run(agent, given(call("a", "pay")))
    assert [name for name, _ in requests(out)] == ["unknown_outcome"]
    out = run.resume(agent, {"decisions": [decision]})
    assert (out["status"], results(out).get("a"), made) == (status, result, ["pay"] * starts)


def test_so_does_one_that_is_left_running(run):
    made, started, released = [], threading.Event(), threading.Event()

    def pay():
        """Pay."""
        made.append("pay")
        started.set()
        released.wait(WAIT)
        return "paid"

    @wrap_tool_call
    def in_time(request, handler):
        future = pool.submit(contextvars.copy_context().run, handler, request)
        started.wait(WAIT)
        return future.result(WAIT if released.is_set() else 0)

    agent = create_plan_agent(None, [pay], middleware=[in_time], at_most_once=["pay"], **saved())
    with ThreadPoolExecutor(1) as pool:
        out = run(agent, given(call("a", "pay")))
        released.set()
        assert [name for name, _ in requests(out)] == ["unknown_outcome"]
        pool.submit(int).result(WAIT)  # The call has ended, and its mark holds the result.
        out = run.resume(agent, {"decisions": [{"type": "approve"}]})
    assert (out["status"], results(out)["a"], made) == ("completed", "paid", ["pay"])
