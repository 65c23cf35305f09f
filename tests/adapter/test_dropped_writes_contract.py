"""What `Checkpoints.dropped_writes` relies on in LangGraph, shown on bare graphs."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from planloom.adapter import run_config
from planloom.runtime.driver import run_blocking
from tests.adapter.test_langgraph_contract import State, checkpoints_of, graph_of
from tests.support.harness import THREAD


@pytest.fixture(params=["memory", "sqlite"])
def saver(request):
    with SqliteSaver.from_conn_string(":memory:") as sqlite:
        yield sqlite if request.param == "sqlite" else InMemorySaver()


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("in_a_parent", [False, True])
def test_the_first_node_finds_the_writes_that_an_input_cut_short(saver, in_a_parent, durability):
    found, seen = [], []

    def first(state):
        config = get_config()
        place = config["configurable"]["checkpoint_ns"], run_config.step_of(config)
        found.append(run_blocking(checkpoints_of(saver).dropped_writes(*place, "seen")))
        seen.extend(state["seen"])

    builder = StateGraph(State).add_node(first).add_edge(START, "first")
    builder.add_node("ends", lambda _: {"seen": [f"ended {len(found)}"]}).add_edge("first", "ends")
    builder.add_node("asks", lambda _: interrupt("Go on?")).add_edge("first", "asks")
    graph = graph_of(builder.compile(True), saver=saver) if in_a_parent else builder.compile(saver)
    for _ in range(3):
        graph.invoke({"seen": []}, THREAD, durability=durability)
    assert seen == [], "an input no longer drops the writes of the step that it cuts short"
    assert found == [[], [["ended 1"]], [["ended 2"]]], "they are no longer three steps before the first node"
