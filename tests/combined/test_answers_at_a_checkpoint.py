"""An answer with no id comes to a checkpoint that shows no request: that of an edit, or of a run that broke off."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import InputError, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_edits_and_forks import State, after, confirm
from tests.support.harness import THREAD, Spy, call, echo, given, requests, statuses

TELL_ALL = {"id": "job", "owner": "teller", "description": "Tell everyone"}


def office():
    spy = Spy(echo, confirm)
    teller = create_agent(ScriptedModel([tool_call("echo", value="everyone"), "Told."]), spy.tools)
    options = {"interrupt_on": {"echo": True}, "state_schema": State, "checkpointer": InMemorySaver()}
    return spy, create_plan_agent(None, spy.tools, agents={"teller": teller}, **options)


@pytest.mark.parametrize("asks", ["echo", "confirm"])
def test_it_approves_no_call_of_a_task_that_the_edit_added(run, asks):
    spy, agent = office()
    run(agent, given(call("g", asks)))
    edited = agent.update_state(THREAD, given({"id": "g", "status": "skipped"}, TELL_ALL))
    out = run.resume(agent, "yes", edited)
    assert ("echo" in spy.names, requests(out)) == (False, [("echo", {"value": "everyone"})])


def test_it_goes_to_neither_of_two_questions(run):
    _, agent = office()
    run(agent, given(call("a", "confirm"), call("b", "confirm")))
    out = run.resume(agent, "yes", agent.update_state(THREAD, {"ledger": [1]}))
    assert len(out["__interrupt__"]) == 2


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("asks", ["echo", "confirm"])
def test_it_answers_the_one_request_that_edits_left_alone(run, asks, is_named):
    _, agent = office()
    run(agent, given(call("g", asks), after("g", call("next", "echo"))))
    agent.update_state(THREAD, {"ledger": [1]})
    edited = agent.update_state(THREAD, given({"id": "next", "status": "skipped"}))
    answer = Command(resume="yes", update={"ledger": [2]})
    for config in (edited if is_named else THREAD, THREAD):
        out = run(agent, answer, config)
        assert (statuses(out), out["ledger"]) == ({"g": "completed", "next": "skipped"}, [1, 2])
    with pytest.raises(InputError, match="answered already"):
        run.resume(agent, "no")


@pytest.mark.parametrize("asks", ["echo", "confirm"])
def test_it_does_not_answer_a_request_that_the_edit_changed(run, asks):
    spy, agent = office()
    run(agent, given(call("g", asks)))
    agent.update_state(THREAD, given({"id": "g", "tool": "echo", "args": {"value": "Bob"}}))
    out = run.resume(agent, "yes")
    assert ("echo" in spy.names, requests(out)) == (False, [("echo", {"value": "Bob"})])


def test_sent_again_it_neither_approves_the_next_call_nor_doubles_its_update(run):
    spy, agent = office()
    run(agent, given(call("g", "echo", value="Ann")))
    answer = Command(resume="yes", update=given(after("g", TELL_ALL)) | {"ledger": [50]})
    run(agent, answer, interrupt_before=["executor"])
    out = run(agent, answer, agent.get_state(THREAD).config)
    assert (spy.calls, out["ledger"]) == ([("echo", {"value": "Ann"})], [50])
    assert requests(out) == [("echo", {"value": "everyone"})]
