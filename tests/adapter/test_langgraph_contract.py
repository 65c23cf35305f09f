"""What `planloom/adapter` relies on in LangGraph, shown on bare graphs. A failure names what has changed."""

import operator
from typing import Annotated

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.channels import EphemeralValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config, get_stream_writer
from langgraph.errors import GraphInterrupt
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import Command, interrupt
from typing_extensions import TypedDict

from planloom.adapter import interrupts, run_config, task_notes
from planloom.adapter.checkpoints import Checkpoints
from planloom.adapter.start_channel import InputRewritingGraph
from planloom.runtime.driver import BLOCKING, run_blocking
from tests.support.harness import THREAD


class State(TypedDict, total=False):
    seen: Annotated[list, operator.add]


def graph_of(*nodes, saver=None, builder=None):
    builder = builder or StateGraph(State)
    builder.add_sequence([(f"n{index}", node) for index, node in enumerate(nodes)]).add_edge(START, "n0")
    return builder.compile(saver)


def config_in_a_node(saver, **options):
    configs = []
    graph_of(lambda _: configs.append(get_config()), saver=saver).invoke({"seen": []}, THREAD, **options)
    return configs[0]


def checkpoints_of(saver):
    return Checkpoints(saver, THREAD["configurable"]["thread_id"], BLOCKING)


def test_input_passes_through_the_start_channel_before_it_is_saved():
    assert type(graph_of(lambda _: {}).channels[START]) is EphemeralValue, "START is another kind of channel"
    saver = InMemorySaver()
    builder = InputRewritingGraph(State, rewrite=lambda _: {"seen": ["rewritten"]}, recursion_limit=10)
    out = graph_of(lambda _: {}, saver=saver, builder=builder).invoke({"seen": ["original"]}, THREAD)
    assert out == {"seen": ["rewritten"]}, "input no longer enters through channels[START]"
    assert "original" not in str(list(saver.list(THREAD))), (
        "input is now saved before the channel has seen it"
    )


def test_the_checkpointer_is_in_a_nodes_config():
    saver = InMemorySaver()
    assert run_config.checkpointer_in(config_in_a_node(saver)) is saver, (
        "the checkpointer left `configurable`"
    )
    assert run_config.checkpointer_in(config_in_a_node(None)) is None


@pytest.mark.parametrize("mode", ["sync", "async", "exit"])
def test_the_durability_mode_is_in_a_nodes_config(mode):
    config = config_in_a_node(InMemorySaver(), durability=mode)
    assert run_config.saves_only_at_exit(config) == (mode == "exit"), "the durability key has changed"


def test_checkpoint_map_names_the_checkpoint_of_each_enclosing_graph():
    found, saver = [], InMemorySaver()
    inner = graph_of(lambda _: found.extend(run_config.checkpoints_above(get_config())))
    graph_of(lambda state: inner.invoke(state), saver=saver).invoke({"seen": []}, THREAD)
    assert [bool(namespace) for namespace, _ in found] == [False, True], "checkpoint_map has another form"
    for namespace, checkpoint_id in found:
        assert run_blocking(checkpoints_of(saver).has(namespace, checkpoint_id)), (
            "it names no saved checkpoint"
        )


@pytest.mark.parametrize("saver", [None, False])
def test_the_namespace_names_each_call_of_a_subgraph_across_a_resume(saver):
    found = []

    def note(_):
        found.append(run_config.graph_run(get_config()))

    def node(state):
        graph_of(note, note, saver=saver).invoke(state)
        graph_of(note, lambda _: interrupt("Go on?") and None, saver=saver).invoke(state)

    outer = graph_of(node, saver=InMemorySaver())
    outer.invoke({"seen": []}, THREAD)
    assert found[0] == found[1] != found[2], "the namespace no longer tells a node's subgraph calls apart"
    outer.invoke(None, THREAD)
    assert len(set(found)) == 2, "the namespace changes on resume"


def test_steps_count_up_by_one_across_a_pause_and_skip_one_at_an_edit():
    def first(_):
        return {"seen": [run_config.step_of(get_config())]}

    def second(state):
        interrupt("go on?")
        return {"seen": [run_config.follows_directly(get_config(), state["seen"][0])]}

    for is_edited, change in (
        (False, "a resume now takes a step"),
        (True, "update_state no longer takes a step"),
    ):
        graph = graph_of(first, second, saver=InMemorySaver())
        graph.invoke({"seen": []}, THREAD)
        if is_edited:
            graph.update_state(THREAD, {"seen": []})
            graph.invoke(None, THREAD)
        assert graph.invoke(Command(resume=True), THREAD)["seen"][1] is not is_edited, change


def test_a_subgraphs_saved_calls_are_pending_writes_under_its_metadata():
    def work(_):
        task(lambda: {"saved": 1})().result()
        interrupt("go on?")
        return {"seen": ["ended"]}

    saver, inner = InMemorySaver(), graph_of(work)
    graph = graph_of(lambda _: inner.invoke({}, {"metadata": {"label": "mine"}}), saver=saver)
    graph.invoke({"seen": []}, THREAD)

    def saved(with_past):
        return run_blocking(checkpoints_of(saver).saved_work({"label": "mine"}, with_past=with_past))

    assert {"saved": 1} in saved(False), "a @task's result is no longer a pending write found by metadata"
    graph.invoke(Command(resume=True), THREAD)
    assert ({"saved": 1} in saved(True), saved(False)) == (True, []), (
        "a subgraph's checkpoints no longer name the checkpoint of the parent that ran it"
    )


def test_a_node_finds_its_own_earlier_writes_at_a_checkpoint():
    found, saver = [], InMemorySaver()

    def node(_):
        found.append(run_blocking(checkpoints_of(saver).node_has_written(get_runtime(), "seen")))
        return {"seen": [interrupt("go on?")]}

    graph = graph_of(node, saver=saver)
    graph.invoke({"seen": []}, THREAD)
    paused_at = graph.get_state(THREAD).config
    graph.invoke(Command(resume=1), THREAD)
    graph.invoke(Command(resume=2), paused_at)
    assert found == [False, False, True], "pending writes are no longer filed under the node's task id"


def test_a_resumed_node_finds_that_it_has_asked():
    found, saver = [], InMemorySaver()

    def node(_):
        found.append(run_blocking(checkpoints_of(saver).node_has_asked(get_runtime())))
        return {"seen": [interrupt("go on?")]}

    graph = graph_of(node, saver=saver)
    graph.invoke({"seen": []}, THREAD)
    graph.invoke(Command(resume=1), THREAD)
    assert found == [False, True], "a node's interrupt is no longer among its pending writes"


def test_a_discarded_answer_reaches_no_later_interrupt():
    resumed = []

    def node(_):
        if resumed:
            interrupts.discard_answers()
        return {"seen": [interrupt("go on?")]}

    graph = graph_of(node, saver=InMemorySaver())
    graph.invoke({"seen": []}, THREAD)
    resumed.append(True)
    out = graph.invoke(Command(resume="stale"), THREAD)
    assert out["seen"] == [], "interrupt() now hands out one answer more than once"
    assert [pause.value for pause in out["__interrupt__"]] == ["go on?"], (
        "a caught interrupt now pauses the run"
    )


def test_interrupts_can_be_raised_again_together():
    def node(_):
        try:
            interrupt("go on?")
        except GraphInterrupt as pause:
            raise interrupts.joined([pause, pause]) from None

    out = graph_of(node, saver=InMemorySaver()).invoke({"seen": []}, THREAD)
    assert [pause.value for pause in out["__interrupt__"]] == ["go on?"], "GraphInterrupt's arguments changed"


def test_the_stream_writer_comes_from_the_runtime_in_the_config():
    written = []
    config = run_config.with_stream_writer(config_in_a_node(None), written.append)
    RunnableLambda(lambda _: get_stream_writer()("hello")).invoke(None, config)
    assert written == ["hello"], "get_stream_writer() no longer reads the Runtime in `configurable`"


def test_the_start_node_reads_the_state_from_before_its_input():
    def annotate(given, state):
        return {"seen": [(given["seen"], len(state["seen"]))]}

    builder = InputRewritingGraph(State, rewrite=lambda given: given, recursion_limit=9, annotate=annotate)
    graph = graph_of(lambda _: None, saver=InMemorySaver(), builder=builder)
    graph.invoke({"seen": "a"}, THREAD)
    assert list(map(list, graph.invoke({"seen": "b"}, THREAD)["seen"])) == [["a", 0], ["b", 1]]


def test_a_write_under_an_id_that_no_task_has_outlasts_a_pause():
    found = []

    def asks(_):
        found.append(task_notes.notes_under("key"))
        task_notes.add_note("key", len(found))
        interrupt("First?")
        interrupt("Second?")

    graph = graph_of(asks, saver=InMemorySaver())
    for given in ({"seen": []}, Command(resume="a"), Command(resume="b")):
        graph.invoke(given, THREAD)
    assert found == [[], [1], [1, 2]]


def test_a_task_can_go_back_to_an_answer_and_tell_its_starts_apart():
    read, starts = [], []

    def asks(_):
        starts.append(interrupts.this_start())
        assert interrupts.this_start() is starts[-1]
        first, second = interrupt("First?"), interrupt("Second?")
        position = interrupts.next_answer()
        interrupts.go_to_answer(1)
        read.extend([first, second, position, interrupt("Second again?")])

    graph = graph_of(asks, saver=InMemorySaver())
    for given in ({"seen": []}, Command(resume="a"), Command(resume="b")):
        graph.invoke(given, THREAD)
    assert (read, len(set(starts))) == (["a", "b", 2, "b"], 3)
