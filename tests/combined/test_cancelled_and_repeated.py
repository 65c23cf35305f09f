"""A run is cancelled between two steps, or an answer that carries an edit is delivered twice."""

import asyncio
import contextlib
import time

import pytest
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.exceptions import ModelConnectionError
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.sqlite.aio import AsyncSqliteStore
from langgraph.types import Command, interrupt

from planloom import create_plan_agent
from planloom.roles import Action, Role, create_environment
from planloom.testing import ScriptedModel
from tests.combined.test_edits_and_forks import State, after
from tests.combined.test_stops import DownAfter
from tests.support.harness import THREAD, Spy, add, call, echo, given, statuses


class CancelsAt(AsyncCallbackHandler):
    """Cancels the run as it starts its runnable with this number, counted from 0."""

    def __init__(self, number):
        self.left, self.run = number, None

    async def on_chain_start(self, *args, **kwargs):
        self.left -= 1
        if self.left == -1:
            self.run.cancel()
            await asyncio.sleep(0.02)


async def resumed_after_each_cancellation(build, request):
    async def read(agent, handler):
        config = THREAD | {"callbacks": [handler]}
        return [chunk async for chunk in agent.astream(request, config, stream_mode="messages")]

    ends = []
    while True:
        agent, handler = build(), CancelsAt(len(ends) + 1)
        handler.run = asyncio.create_task(read(agent, handler))
        with contextlib.suppress(asyncio.CancelledError):
            await handler.run
        if handler.left >= 0:
            return ends
        ends.append(await agent.ainvoke(None, THREAD))


def test_a_run_goes_on_wherever_it_was_cancelled():
    def build():
        return create_plan_agent(None, [echo], checkpointer=InMemorySaver())

    ends = asyncio.run(resumed_after_each_cancellation(build, given(call("a", "echo"))))
    assert {(out["status"], statuses(out)["a"]) for out in ends} == {("completed", "completed")}


def test_a_cancellation_while_a_mark_is_written_leaves_the_store_usable():
    async def resumed():
        async with AsyncSqliteStore.from_conn_string(":memory:") as store:
            await store.setup()
            agent = create_plan_agent(
                None, [echo], at_most_once=["echo"], checkpointer=InMemorySaver(), store=store
            )
            loop = asyncio.get_running_loop()

            def cancel_the_first_transaction(statement):
                if statement == "BEGIN" and not first.done():
                    loop.call_soon_threadsafe(first.cancel)
                    time.sleep(0.2)

            await store.conn.set_trace_callback(cancel_the_first_transaction)
            first = asyncio.create_task(agent.ainvoke(given(call("a", "echo")), THREAD))
            with pytest.raises(asyncio.CancelledError):
                await first
            return await agent.ainvoke(None, THREAD)

    assert statuses(asyncio.run(resumed())) == {"a": "completed"}


def test_a_team_goes_on_wherever_it_was_cancelled():
    write = Action("Write", run=lambda text: "Written.")

    def build():
        return create_environment([Role("writer", actions=[write])], checkpointer=InMemorySaver())

    ends = asyncio.run(resumed_after_each_cancellation(build, {"messages": "Write"}))
    assert {(out["status"], out["messages"][-1].text) for out in ends} == {("completed", "Written.")}


def paused_at_the_first_of(run, count):
    spy = Spy(add, echo)
    agent = create_plan_agent(
        None, spy.tools, interrupt_on={"echo": True}, state_schema=State, checkpointer=InMemorySaver()
    )
    guarded = call("g1", "echo", value=1), after("g1", call("g2", "echo", value=2))
    [pause] = run(agent, given(*guarded[:count]))["__interrupt__"]
    return spy, agent, pause


@pytest.mark.parametrize(("guarded", "by_id"), [(2, True), (1, True), (1, False)])
def test_an_answer_that_is_delivered_twice_makes_its_edit_once(run, guarded, by_id):
    spy, agent, pause = paused_at_the_first_of(run, guarded)
    edit = given(call("n", "add", a=1, b=2)) | {"ledger": [50], "messages": [HumanMessage("Add too.")]}
    answer = Command(resume={pause.id: True} if by_id else True, update=edit)
    run(agent, answer)
    out = run(agent, answer)
    if guarded == 2:
        out = run.resume(agent, True)
    assert (spy.names.count("add"), out["ledger"], set(statuses(out).values())) == (1, [50], {"completed"})


def test_a_new_edit_counts_although_it_comes_with_an_old_answer(run):
    _, agent, pause = paused_at_the_first_of(run, 2)
    for amount in (1, 2):
        out = run(agent, Command(resume={pause.id: True}, update={"ledger": [amount]}))
    assert out["ledger"] == [1, 2]


def test_an_approval_does_not_outlive_the_edit_that_it_came_with(run):
    outage, spy = [], Spy(add, echo)
    agent = create_plan_agent(None, spy.tools, interrupt_on={"echo": True}, checkpointer=DownAfter(outage))
    run(agent, given(call("g", "echo", value=1), after("g", call("n", "add", a=1, b=2))))
    answer = Command(resume=True, update=given({"id": "n", "status": "skipped"}))
    outage.append("now")
    with pytest.raises(OSError, match="is down"):
        run(agent, answer)
    outage.clear()
    for sent in (Command(update={"messages": [("user", "Go on.")]}), None, answer):
        assert (statuses(run(agent, sent)), spy.names) == ({"g": "completed", "n": "skipped"}, ["echo"])


@pytest.mark.parametrize("by_id", [True, False])
@pytest.mark.parametrize("with_none", [False, True])
@pytest.mark.parametrize("breaks", [["model"], ["model", "model"], ["database"], ["model", "database"]])
def test_an_answer_sent_again_after_its_run_broke_off_makes_its_edit_once(run, breaks, with_none, by_id):
    broken, outage = [], []

    def reply(_):
        if broken:
            raise ModelConnectionError("the model is down")
        return "Written."

    actions = [Action("Ask", run=interrupt), Action("Write")]
    writer = Role("writer", actions=actions, mode="by_order", model=ScriptedModel(reply))
    options = {"state_schema": State, "checkpointer": DownAfter(outage)}
    agent = create_plan_agent(None, [], agents={"writer": writer}, **options)
    [pause] = run(agent, given({"id": "job", "owner": "writer", "description": "Write"}))["__interrupt__"]
    answer = Command(resume={pause.id: "Yes"} if by_id else "Yes", update={"ledger": [50]})
    for part, sent in zip(breaks, [answer, None if with_none else answer], strict=False):
        (down := broken if part == "model" else outage).append("now")
        with pytest.raises((OSError, ModelConnectionError), match="is down"):
            run(agent, sent)
        down.clear()
    if with_none:
        assert run(agent, None)["ledger"] == [50]
    out = run(agent, answer)
    assert (out["status"], out["ledger"]) == ("completed", [50])
