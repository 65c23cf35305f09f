"""What the gate, the claims and the owners' guards rely on. A failure here names what an upgrade has changed."""

import contextlib
import time

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from planloom.adapter.checkpoints import Checkpoints
from planloom.adapter.claims import Claim, Claims
from planloom.adapter.input_writes import OpenStep, writes_of
from planloom.adapter.start_channel import Arrival, InputRewritingGraph
from planloom.adapter.tool_nodes import is_langchain_agent, with_hook
from planloom.runtime.driver import AWAITING, BLOCKING, run_blocking
from planloom.testing import ScriptedModel, tool_call
from tests.durability.conftest import database, saving  # noqa: F401 (fixtures)
from tests.support.harness import THREAD, Spy, echo


@pytest.fixture
def gated():
    """A graph with no checkpointer, and the inputs that its gate has seen."""
    seen = []

    def gate(arrival):
        seen.append(arrival.given)
        return contextlib.nullcontext(arrival.given)

    graph = InputRewritingGraph(MessagesState, rewrite=lambda given: given, recursion_limit=9, gate=gate)
    return graph.add_node("node", lambda _: {}).add_edge(START, "node").compile(), seen


def test_every_run_of_a_graph_or_its_copy_goes_through_stream(run, gated):
    graph, seen = gated
    served = graph.copy({"checkpointer": InMemorySaver()}).with_config(tags=["copy"])
    run(served, {"messages": "a"})
    run.stream(served, {"messages": "b"})
    assert seen == [{"messages": "a"}, {"messages": "b"}], (
        "invoke no longer calls stream, or copy changes the class"
    )


def test_a_subgraphs_config_names_its_parents_task(run, gated):
    graph, seen = gated
    parent = StateGraph(MessagesState).add_node("child", graph).add_edge(START, "child")
    run(parent.compile(InMemorySaver()), {"messages": "a"}, THREAD)
    assert seen == [], "a subgraph can no longer be told from a root graph by CONFIG_KEY_TASK_ID"


def test_a_checkpointer_keeps_the_first_claim_and_the_last_pulse(run, saving):  # noqa: F811
    claims = Claims(Checkpoints(saving["checkpointer"], "thread", AWAITING if run.loop else BLOCKING))
    do = run.loop.run if run.loop else run_blocking
    won = [do(claims.take(number, {"by": name})) for number, name in [(16, "a"), (16, "b"), (9, "c")]]
    assert won == [True, False, True], "put_writes no longer keeps the first write to an ordinary channel"
    do(claims.report(16, 1))
    do(claims.report(16, 2))
    assert do(claims.get(16)).pulse == 2, "put_writes no longer replaces a write to SCHEDULED"
    assert do(claims.get()) == Claim(16, {"by": "a"}, 2), "get_tuple no longer gives the highest id"


def test_a_tool_node_makes_its_calls_through_execute_tool(run):
    async def hook(request, driver, execute):
        return ToolMessage("hooked", tool_call_id=request.tool_call["id"])

    spy = Spy(echo)
    agent = create_agent(ScriptedModel([tool_call("echo"), "."] * 2), spy.tools)
    assert is_langchain_agent(agent), "create_agent no longer labels its graph with ls_integration"
    out = run(with_hook(agent, hook), {"messages": "Go"})
    assert (out["messages"][2].text, spy.calls) == ("hooked", []), "ToolNode no longer calls _execute_tool_*"
    run(agent, {"messages": "Go"})
    assert spy.names == ["echo"], "hooking a copy of a graph now changes the original"


def test_a_pause_cancels_no_call_of_a_tool_node_that_is_waiting_for_a_thread():
    started = []

    async def hook(request, driver, execute):
        started.append(request.tool_call["id"])
        if len(started) > 1:
            time.sleep(0.01)  # Long enough for the calls behind this one to be cancelled.
        return interrupt("May I?")

    calls = [{"name": "echo", "args": {}, "id": str(number)} for number in range(5)]
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([echo])).add_edge(START, "tools").compile()
    out = with_hook(graph, hook).invoke(
        {"messages": [AIMessage("", tool_calls=calls)]}, {"max_concurrency": 1}
    )
    assert out["__interrupt__"][0].value == "May I?"
    assert started == list("01234"), "ToolNode no longer uses _run_one and _combine_tool_outputs"


def test_an_update_can_be_rehearsed_on_a_checkpoint_without_being_saved(run):
    graph = StateGraph(MessagesState).add_node("ask", lambda _: interrupt("?")).add_edge(START, "ask")
    graph = graph.compile(checkpointer=InMemorySaver())
    run(graph, {"messages": "Go"})
    driver = AWAITING if run.loop else BLOCKING
    thread = Checkpoints(graph.checkpointer, THREAD["configurable"]["thread_id"], driver)
    wait = run.loop.run if run.loop else run_blocking
    step = wait(OpenStep.at(Arrival(graph, None, THREAD, thread, None), graph.get_state(THREAD).config))
    good, bad = (Command(update={"messages": [(role, "Hi")]}) for role in ("user", "nobody"))
    assert writes_of(good) == [("messages", [("user", "Hi")])], "Command no longer has _update_as_tuples"
    wait(step.rehearse(writes_of(good)))
    with pytest.raises(
        ValueError, match="nobody"
    ):  # Else a snapshot no longer applies the null task's writes.
        wait(step.rehearse(writes_of(bad)))
    assert [message.text for message in graph.get_state(THREAD).values["messages"]] == ["Go"]


def test_an_update_that_two_callers_save_for_an_input_counts_once(run, saving):  # noqa: F811
    graph = StateGraph(MessagesState).add_node("ask", lambda _: interrupt("?")).add_edge(START, "ask")
    graph = graph.compile(checkpointer=saving["checkpointer"])
    run(graph, {"messages": "Go"})
    run(graph, Command(update={"messages": "One"}))
    driver, wait = (AWAITING, run.loop.run) if run.loop else (BLOCKING, run_blocking)
    thread = Checkpoints(graph.checkpointer, THREAD["configurable"]["thread_id"], driver)
    step = wait(OpenStep.latest(Arrival(graph, None, THREAD, thread, None)))
    for _ in range(2):
        wait(step.save([("messages", "Two")]))
    out = run(graph, Command(update={"messages": "Three"}))
    assert [message.text for message in out["messages"]] == ["Go", "One", "Two", "Three"], (
        "the null task's writes are no longer kept by their place in one list"
    )
