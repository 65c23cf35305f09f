"""What `interrupts.skip_answers` relies on in LangGraph, shown on bare graphs."""

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from planloom.adapter import interrupts
from tests.adapter.test_langgraph_contract import graph_of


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
    assert list(marks[0].values()) == [1], "the scratchpad's resume no longer holds the answers given"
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
