"""What `interrupts.skip_answers` relies on in LangGraph, shown on bare graphs."""

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.types import Command, interrupt

from planloom.adapter import interrupts
from tests.adapter.test_langgraph_contract import graph_of
from tests.support.harness import THREAD


def test_a_task_that_starts_again_can_skip_the_answers_that_it_has_used(run):
    marks = []

    def node(_):
        if marks:
            interrupts.skip_answers(marks[0])
        else:
            interrupt("first")
            marks.append(interrupts.answers_so_far())
        return {"seen": [interrupt("second"), interrupt("third")]}

    async def anode(state):
        return node(state)

    graph = graph_of(node if run.loop is None else anode, saver=InMemorySaver())
    run(graph, {"seen": []})
    run.resume(graph, "one")
    assert list(marks[0].values()) == [1, 0, 0], "the scratchpad no longer counts the answers taken"
    assert [pause.value for pause in run.resume(graph, "two")["__interrupt__"]] == ["third"]
    assert run.resume(graph, "three") == {"seen": ["two", "three"]}, "interrupt() ignores interrupt_counter"


def test_the_answers_of_another_task_are_not_skipped(run):
    marks = []

    def first(_):
        answer = interrupt("first")
        marks.append(interrupts.answers_so_far())
        return {"seen": [answer]}

    def second(_):
        interrupts.skip_answers(marks[0])
        return {"seen": [interrupt("second")]}

    graph = graph_of(first, second, saver=InMemorySaver())
    run(graph, {"seen": []})
    run.resume(graph, "one")
    assert run.resume(graph, "two") == {"seen": ["one", "two"]}, "two tasks now share a checkpoint_ns"


def test_a_task_that_starts_again_can_skip_the_graphs_and_calls_that_it_has_begun():
    marks = []
    called, inner = task(lambda word: word), entrypoint()(lambda word: interrupt(word) and word)

    def node(_):
        if marks:
            interrupts.skip_answers(marks[0])
        else:
            inner.invoke(called("first").result())
            marks.append(interrupts.answers_so_far())
        word = called("second").result()
        return {"seen": [word, inner.invoke(word)]}

    graph = graph_of(node, saver=InMemorySaver())
    graph.invoke({"seen": []}, THREAD)
    graph.invoke(Command(resume="one"), THREAD)
    out = graph.invoke(Command(resume="two"), THREAD)
    assert out == {"seen": ["second", "second"]}, "call_counter or subgraph_counter no longer numbers them"
