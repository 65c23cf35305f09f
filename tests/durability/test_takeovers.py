"""A server that takes a run over sends its input or its answer again, under the same run id."""

from langgraph.types import interrupt

from planloom import create_plan_agent
from tests.support.harness import Spy, call, echo, given, requests, results


def as_run(number):
    return {"configurable": {"thread_id": "thread", "run_id": f"run-{number}"}}


def ask(about: str):
    """Ask a person."""
    return interrupt(about)


def answer_thrice(run, agent):
    return [run.resume(agent, "yes", as_run(2)) for _ in range(3)][-1]


def test_an_input_sent_again_starts_no_second_turn(memory, run):
    spy = Spy(echo)
    agent = create_plan_agent(None, spy.tools, **memory)
    outs = [run(agent, given(call("a", "echo", value=1)), as_run(1)) for _ in range(2)]
    assert (spy.names, outs[0]) == (["echo"], outs[1])


def test_an_approval_sent_again_does_not_approve_the_next_call(memory, run):
    spy = Spy(echo)
    agent = create_plan_agent(None, spy.tools, interrupt_on={"echo": True}, **memory)
    run(agent, given(call("a", "echo", value=1), call("b", "echo", value=["${a}"])), as_run(1))
    assert (requests(answer_thrice(run, agent)), spy.names) == ([("echo", {"value": [1]})], ["echo"])
    assert results(run.resume(agent, "yes", as_run(3))) == {"a": 1, "b": [1]}


def test_an_approval_sent_again_does_not_answer_the_tool(memory, run):
    agent = create_plan_agent(None, [ask], interrupt_on={"ask": True}, **memory)
    run(agent, given(call("a", "ask", about="colour")), as_run(1))
    assert [pause.value for pause in answer_thrice(run, agent)["__interrupt__"]] == ["colour"]
    assert results(run.resume(agent, "blue", as_run(3))) == {"a": "blue"}


def test_an_answer_to_a_tool_sent_again_does_not_approve_a_call(memory, run):
    spy = Spy(echo)
    agent = create_plan_agent(None, [ask, *spy.tools], interrupt_on={"echo": True}, **memory)
    run(agent, given(call("a", "ask", about="first"), call("b", "echo", value="${a}")), as_run(1))
    assert (requests(answer_thrice(run, agent)), spy.calls) == ([("echo", {"value": "yes"})], [])


def test_an_answer_to_a_tool_sent_again_does_not_answer_the_next_tool(memory, run):
    agent = create_plan_agent(None, [ask], **memory)
    run(agent, given(call("a", "ask", about="first"), call("b", "ask", about="after ${a}")), as_run(1))
    assert [pause.value for pause in answer_thrice(run, agent)["__interrupt__"]] == ["after yes"]
