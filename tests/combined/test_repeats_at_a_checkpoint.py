"""A request is answered a second time, with a config that names a checkpoint."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import InputError, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_edits_and_forks import State, confirm
from tests.combined.test_updates_with_answers import ask_twice
from tests.support.harness import THREAD, Spy, add, call, echo, given, results

ASKING_TWICE = {
    "one tool": [call("a", "ask_twice")],
    "two tools": [call("a", "confirm"), call("b", "confirm", what="more")],
    "an owner": [{"id": "a", "owner": "teller", "description": "Tell both"}],
}


def paused(run, tasks):
    """The agent waits in `tasks`, with a call of `add` behind them."""
    spy = Spy(add, echo, confirm, ask_twice)
    script = [tool_call("echo", value="Ann"), tool_call("echo", value="Bob"), "Told."]
    agent = create_plan_agent(
        None,
        spy.tools,
        agents={"teller": create_agent(ScriptedModel(script), spy.tools)},
        interrupt_on={"echo": True},
        state_schema=State,
        checkpointer=InMemorySaver(),
    )
    last = call("n", "add", a=1, b=2) | {"blocked_by": [task["id"] for task in tasks]}
    first = run(agent, given(*tasks, last))["__interrupt__"][0]
    return spy, agent, first.id, agent.get_state(THREAD).config


@pytest.mark.parametrize("asks", ASKING_TWICE)
def test_while_the_next_request_waits_it_is_a_repeat_or_is_told_that_it_lost(run, asks):
    spy, agent, first, config = paused(run, ASKING_TWICE[asks])
    yes = Command(resume={first: "yes"}, update={"ledger": [50]})
    [second] = run(agent, yes, config)["__interrupt__"]
    with pytest.raises(InputError, match="answered already, in another way"):
        run.resume(agent, {first: "no"}, config)
    assert [pause.id for pause in run(agent, yes, config)["__interrupt__"]] == [second.id]
    out = run.resume(agent, {second.id: "yes"}, config)
    assert (out["status"], out["ledger"], spy.names.count("add")) == ("completed", [50], 1)


@pytest.mark.parametrize("asks", ASKING_TWICE)
@pytest.mark.parametrize("late", ["yes", "no"])
def test_once_the_run_has_gone_on_it_runs_nothing(run, asks, late):
    spy, agent, first, config = paused(run, ASKING_TWICE[asks])
    [second] = run.resume(agent, {first: "yes"}, config)["__interrupt__"]
    run.resume(agent, {second.id: "yes"}, config)
    with pytest.raises(InputError, match="To decide it anew"):
        run.resume(agent, {first: late}, config)
    assert spy.names.count("add") == 1


def test_a_new_answer_beside_a_repeat_is_final_too(run):
    _, agent, first, config = paused(run, ASKING_TWICE["one tool"])
    [second] = run.resume(agent, {first: "one"}, config)["__interrupt__"]
    assert results(run.resume(agent, {first: "one", second.id: "two"}, config))["a"] == ["one", "two"]
    assert run.resume(agent, {second.id: "two"})["status"] == "completed"
    with pytest.raises(InputError, match="answered already, in another way"):
        run.resume(agent, {second.id: "three"})


def test_an_unknown_id_is_refused(run):
    _, agent, first, config = paused(run, [call("a", "echo")])
    with pytest.raises(InputError, match="not waiting for the request"):
        run.resume(agent, {"0" * 32: "no"}, config)
    assert run.resume(agent, {first: "yes"}, config)["status"] == "completed"


@pytest.mark.parametrize("asks", ["one tool", "an owner"])
@pytest.mark.parametrize("by_id", [False, True])
def test_nor_does_the_last_answer_run_the_calls_behind_it_again(run, asks, by_id):
    spy, agent, first, config = paused(run, ASKING_TWICE[asks])
    [second] = run.resume(agent, {first: "yes"}, config)["__interrupt__"]
    yes = {second.id: "yes"} if by_id else "yes"
    run.resume(agent, yes, config)
    with pytest.raises(InputError, match="To decide it anew"):
        run.resume(agent, yes, config)
    assert spy.names.count("add") == 1
