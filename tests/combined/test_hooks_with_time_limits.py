"""A tool hook that gives up on an `at_most_once` call leaves its outcome unknown."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore

from planloom import create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_outside_code import JOB, saved
from tests.support.harness import call, given, requests, results, tasks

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


def leaving_pay_running(pool, made, released, falls_back, **in_the_call):
    """Two tools, and a hook that waits for `pay` only once it is `released`."""
    started = threading.Event()

    @tool
    def post():
        """Pay another way."""
        made.append("post")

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
        if falls_back and not released.is_set():
            return handler(request.override(tool=post, tool_call=request.tool_call | in_the_call))
        return future.result(WAIT if released.is_set() else 0)

    return pay, post, in_time


@pytest.mark.parametrize("falls_back", [False, True])
def test_so_does_one_that_is_left_running(run, falls_back):
    made, released, pool = [], threading.Event(), ThreadPoolExecutor(1)
    pay, _, in_time = leaving_pay_running(pool, made, released, falls_back)
    agent = create_plan_agent(None, [pay], middleware=[in_time], at_most_once=["pay"], **saved())
    with pool:
        out = run(agent, given(call("a", "pay")))
        released.set()
        assert [name for name, _ in requests(out)] == ["unknown_outcome"]
        pool.submit(int).result(WAIT)  # The call has ended, and its mark holds the result.
        out = run.resume(agent, {"decisions": [{"type": "approve"}]})
    assert (out["status"], results(out)["a"], made) == ("completed", "paid", ["pay"])


def clerk_with_a_time_limit(made, then, kind="agent", slow_calls=1, **options):
    """Told that a payment was too slow, its model pays again in other words."""
    limits = []

    @tool
    async def pay(memo: str):
        """Pay."""
        made.append(memo)
        if len(made) <= slow_calls:
            limits[-1].reschedule(0)
            await asyncio.sleep(WAIT)
        return "paid"

    async def in_time(request, handler):
        try:
            async with asyncio.timeout(None) as limit:
                limits.append(limit)
                return await handler(request)
        except TimeoutError:
            if then == "raises":
                raise
            if then == "answers":
                return ToolMessage("too slow", tool_call_id=request.tool_call["id"], status="error")
            return await handler(request.override(tool_call=request.tool_call | {"args": {"memo": "post"}}))

    def reply(asked):
        last = asked.messages[-1]
        if last.type != "tool":
            return tool_call("pay", memo="rent")
        return tool_call("pay", memo="rent, again") if last.text == "too slow" else last.text

    if kind == "agent":
        clerk = create_agent(ScriptedModel(reply), [pay], middleware=[wrap_tool_call(in_time)], **options)
    else:
        asking = AIMessage("", tool_calls=[{"name": "pay", "args": {"memo": "rent"}, "id": "1"}])
        steps = [
            ("ask", lambda _: {"messages": [asking]}),
            ("tools", ToolNode([pay], awrap_tool_call=in_time)),
            ("say", lambda state: {"messages": [AIMessage(state["messages"][-1].text)]}),
        ]
        clerk = StateGraph(MessagesState).add_sequence(steps).add_edge(START, "ask").compile(**options)
    return create_plan_agent(None, [pay], agents={"clerk": clerk}, at_most_once=["pay"], **saved())


@pytest.mark.parametrize("run", ["async"], indirect=True)
@pytest.mark.parametrize("kind", ["agent", "graph"])
@pytest.mark.parametrize("then", ["raises", "answers", "falls back"])
@pytest.mark.parametrize(
    ("decisions", "status", "result", "starts"),
    [
        ([{"type": "approve"}], "completed", "paid", 2),
        ([{"type": "reject"}], "failed", None, 1),
        ([SUPPLY], "completed", "R-7", 1),
        ([{"type": "approve"}, SUPPLY], "completed", "R-7", 2),
    ],
)
def test_so_does_one_that_an_owners_hook_cancels(run, kind, then, decisions, status, result, starts):
    made = []
    agent = clerk_with_a_time_limit(made, then, kind, slow_calls=len(decisions))
    out = run(agent, JOB)
    for decision in decisions:
        assert [name for name, _ in requests(out)] == ["unknown_outcome"]
        out = run.resume(agent, {"decisions": [decision]})
    assert (out["status"], results(out).get("job"), made) == (status, result, ["rent"] * starts)


@pytest.mark.filterwarnings("ignore:.*checkpointer=False")
@pytest.mark.parametrize("run", ["async"], indirect=True)
@pytest.mark.parametrize("then", ["raises", "answers", "falls back"])
def test_an_owner_that_cannot_pause_fails_there(run, then):
    made = []
    out = run(clerk_with_a_time_limit(made, then, checkpointer=False), JOB)
    assert "how pay ended is unknown" in tasks(out)["job"]["error"]
    assert made == ["rent"]


@pytest.mark.parametrize("run", ["sync"], indirect=True)
@pytest.mark.parametrize("falls_back", [False, True])
def test_a_call_that_an_owners_hook_leaves_running_pauses_the_run(run, falls_back):
    made, released, pool = [], threading.Event(), ThreadPoolExecutor(1)
    pay, post, in_time = leaving_pay_running(pool, made, released, falls_back, name="post")
    clerk = create_agent(ScriptedModel([tool_call("pay"), "Paid."]), [pay, post], middleware=[in_time])
    agent = create_plan_agent(None, [pay], agents={"clerk": clerk}, at_most_once=["pay"], **saved())
    with pool:
        out = run(agent, JOB)
        released.set()
        assert [name for name, _ in requests(out)] == ["unknown_outcome"]
        pool.submit(int).result(WAIT)
        out = run.resume(agent, {"decisions": [{"type": "approve"}]})
    assert (out["status"], made) == ("completed", ["pay"])


@pytest.mark.parametrize("run", ["async"], indirect=True)
@pytest.mark.parametrize("asked", [JOB, given(call("job", "pay"))], ids=["owner", "task"])
def test_so_does_one_whose_time_runs_out_as_its_end_is_marked(run, asked):
    made, limits = [], []

    class SlowOnce(InMemoryStore):
        async def abatch(self, operations):
            done = await super().abatch(operations)
            if made and limits[0].when() is None:
                limits[0].reschedule(0)
                await asyncio.sleep(WAIT)
            return done

    async def pay():
        """Pay."""
        made.append("pay")
        return "paid"

    @wrap_tool_call
    async def in_time(request, handler):
        try:
            async with asyncio.timeout(None) as limit:
                limits.append(limit)
                return await handler(request)
        except TimeoutError:
            return ToolMessage("too slow", tool_call_id=request.tool_call["id"], status="error")

    clerk = create_agent(ScriptedModel([tool_call("pay"), "paid"]), [pay], middleware=[in_time])
    options = saved() | {"store": SlowOnce(), "agents": {"clerk": clerk}, "middleware": [in_time]}
    agent = create_plan_agent(None, [pay], at_most_once=["pay"], **options)
    assert [name for name, _ in requests(run(agent, asked))] == ["unknown_outcome"]
    out = run.resume(agent, {"decisions": [{"type": "approve"}]})
    assert (results(out), made) == ({"job": "paid"}, ["pay"])
