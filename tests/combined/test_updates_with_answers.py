"""The `update` of an answer meets a failed save, a refused input, a checkpoint's id, or another update."""

import contextlib
from typing import Annotated

import pytest
from langchain.tools import ToolRuntime
from langchain_core.tools import tool
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Overwrite, interrupt

from planloom import InputError, create_plan_agent
from tests.combined.test_edits_and_forks import State, after, confirm
from tests.combined.test_stops import DownAfter
from tests.support.harness import THREAD, Spy, add, call, echo, given, results, statuses


class AppState(State):
    user: str
    token: Annotated[str, UntrackedValue]


class FailsToSave(InMemorySaver):
    """Fails the root graph's saves of writes to `key`."""

    key = None

    def put_writes(self, config, writes, *args):
        if not config["configurable"]["checkpoint_ns"] and self.key in dict(writes):
            raise OSError("the database is down")
        return super().put_writes(config, writes, *args)


def ask_twice():
    """Ask two questions."""
    return [interrupt("First?"), interrupt("Second?")]


def paused(run, *first):
    spy = Spy(add, echo, confirm, ask_twice)
    agent = create_plan_agent(
        None, spy.tools, interrupt_on={"echo": True}, state_schema=AppState, checkpointer=FailsToSave()
    )
    out = run(agent, given(*first, after("g", call("n", "add", a=1, b=2))))
    return spy, agent, {pause.id: "yes" for pause in out["__interrupt__"]}


def break_off(run, agent, answer, key, config=THREAD):
    agent.checkpointer.key = key
    with pytest.raises(OSError, match="is down"):
        run(agent, answer, config)
    agent.checkpointer.key = None


@pytest.mark.parametrize("asks", ["echo", "confirm"])
@pytest.mark.parametrize("is_sent_again", [False, True])
def test_an_update_outlives_the_failure_of_its_save_alone(run, asks, is_sent_again):
    spy, agent, answers = paused(run, call("g", asks))
    answer = Command(resume=answers, update=given({"id": "n", "status": "skipped"}) | {"ledger": [50]})
    break_off(run, agent, answer, "ledger")
    out = run(agent, answer if is_sent_again else None)
    assert (out["ledger"], statuses(out)) == ([50], {"g": "completed", "n": "skipped"})
    assert "add" not in spy.names


@pytest.mark.parametrize("asks", ["echo", "confirm"])
@pytest.mark.parametrize("then", ["edit", "same edit", "same update", "checkpoint", "request"])
def test_an_unsaved_update_outlives_whatever_comes_next(run, asks, then):
    spy, agent, answers = paused(run, call("g", asks))
    run(agent, Command(update={"ledger": [1]}))
    update = given({"id": "n", "status": "skipped"}) | {"ledger": [50], "messages": [("user", "Do not add.")]}
    break_off(run, agent, Command(resume=answers, update=update), "ledger")
    if then.endswith("edit"):
        values = update if then == "same edit" else {"user": "Ann"}
        run.loop.run(agent.aupdate_state(THREAD, values)) if run.loop else agent.update_state(THREAD, values)
    sent = {"same update": Command(update=update), "request": given(call("z", "echo"))}.get(then)
    out = run(agent, sent, agent.get_state(THREAD).config if then == "checkpoint" else THREAD)
    if "__interrupt__" in out:
        out = run.resume(agent, "yes")
    assert (out["ledger"], statuses(out)["n"], "add" in spy.names) == ([1, 50], "skipped", False)
    assert [message.text for message in out["messages"]].count("Do not add.") == 1
    assert agent.get_state(THREAD).values["messages"] == out["messages"]


@pytest.mark.parametrize("asks", ["echo", "confirm"])
@pytest.mark.parametrize("breaks", [False, True])
def test_an_answer_that_names_its_checkpoint_makes_its_update_once(run, asks, breaks):
    _, agent, answers = paused(run, call("g", asks))
    config = agent.get_state(THREAD).config
    answer = Command(resume=answers, update={"ledger": [50], "messages": [("user", "Go.")]})
    if breaks:
        break_off(run, agent, answer, "turn", config)
    else:
        run(agent, answer, config)
    with contextlib.suppress(InputError):
        run(agent, answer, config)
    out = run(agent, None)
    assert (out["ledger"], [message.text for message in out["messages"]].count("Go.")) == ([50], 1)


@pytest.mark.parametrize("asks", ["echo", "confirm"])
def test_another_answer_at_an_old_checkpoint_changes_nothing(run, asks):
    spy, agent, _ = paused(run, call("g", asks))
    config = agent.get_state(THREAD).config
    out = run.resume(agent, "yes", config)
    with pytest.raises(InputError, match="To decide it anew"):
        run(agent, Command(resume="no", update={"messages": [("user", "Stop.")]}), config)
    assert (agent.get_state(THREAD).values["messages"], spy.names.count("add")) == (out["messages"], 1)
    [pause] = run(agent, None, config)["__interrupt__"]
    assert "__interrupt__" not in run.resume(agent, {pause.id: "no"})


def test_an_ambiguous_answer_leaves_an_earlier_one_standing(run):
    outage = []
    agent = create_plan_agent(None, [confirm], state_schema=State, checkpointer=DownAfter(outage))
    out = run(agent, given(call("a", "confirm"), call("b", "confirm")))
    answer = Command(resume={pause.id: "yes" for pause in out["__interrupt__"]}, update={"ledger": [50]})
    outage.append("now")
    with pytest.raises(OSError, match="is down"):
        run(agent, answer)
    outage.clear()
    with pytest.raises(Exception, match="multiple pending interrupts"):
        run.resume(agent, "yes")
    assert run(agent, None)["ledger"] == [50]


def test_an_answer_that_is_sent_again_brings_its_untracked_values(run):
    @tool
    def read(runtime: ToolRuntime):
        """Give the token."""
        return runtime.state.get("token")

    outage = []
    options = {"state_schema": AppState, "checkpointer": DownAfter(outage)}
    agent = create_plan_agent(None, [read], interrupt_on={"read": True}, **options)
    run(agent, given(call("g", "read")))
    outage.append("now")
    with pytest.raises(OSError, match="is down"):
        run(agent, Command(resume=True, update={"token": "old", "ledger": [50]}))
    outage.clear()
    out = run(agent, Command(resume=True, update={"token": "new", "ledger": [50]}))
    assert (out["ledger"], results(out)) == ([50], {"g": "new"})


def test_two_answers_in_one_batch_may_set_the_same_key(run):
    _, agent, _ = paused(run, call("g", "ask_twice"))
    for user in ("Ann", "Bo"):
        out = run(agent, Command(resume="yes", update={"user": user}))
    assert (out["status"], out["user"]) == ("completed", "Bo")


@pytest.mark.parametrize(
    "update",
    [{"ledger": 5}, {"messages": [{"role": "usr", "content": "Go."}]}, {"user": object()}],
)
def test_an_update_that_cannot_be_applied_leaves_the_pause_as_it_was(run, update):
    spy, agent, _ = paused(run, call("g", "echo"))
    with pytest.raises(InputError, match="update cannot be applied"):
        run(agent, Command(resume=True, update=update))
    assert (statuses(run.resume(agent, False))["g"], spy.calls) == ("failed", [])


def test_a_second_overwrite_in_one_batch_is_refused(run):
    _, agent, _ = paused(run, call("g", "ask_twice"))
    run(agent, Command(resume="yes", update={"ledger": Overwrite([1])}))
    with pytest.raises(InputError, match="only one Overwrite"):
        run(agent, Command(resume="yes", update={"ledger": Overwrite([2])}))
    assert run.resume(agent, "yes")["ledger"] == [1]


@pytest.mark.parametrize("asks", ["echo", "confirm"])
@pytest.mark.parametrize("breaks", [False, True])
def test_two_who_answer_alike_each_make_their_update_once(run, asks, breaks):
    _, agent, answers = paused(run, call("g", asks))
    first, second = (Command(resume=answers, update={"ledger": [entry]}) for entry in (1, 2))
    if breaks:
        break_off(run, agent, first, "ledger")
    else:
        run(agent, first)
    assert [run(agent, answer)["ledger"] for answer in (second, second, first)] == [[1, 2]] * 3


@pytest.mark.parametrize("is_sent_again", [False, True])
def test_a_repeated_answers_own_update_outlives_the_failure_of_its_save(run, is_sent_again):
    _, agent, answers = paused(run, call("g", "echo"))
    run(agent, Command(resume=answers))
    late = Command(resume=answers, update={"ledger": [2]})
    break_off(run, agent, late, "ledger")
    assert run(agent, late if is_sent_again else None)["ledger"] == [2]
    assert run(agent, late)["ledger"] == [2]
