"""An answer with no id comes to a checkpoint that shows no request: that of an edit, or of a run that broke off."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_agent, after_model, before_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import planloom
from planloom import InputError, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_edits_and_forks import State, after, confirm
from tests.durability.conftest import database, saving  # noqa: F401 (fixtures)
from tests.support.harness import THREAD, Spy, call, echo, given, requests, results, statuses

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


def survey():
    """Ask three questions."""
    return [interrupt(question) for question in "ABC"]


def questions(out):
    return [pause.value for pause in out.get("__interrupt__", ())]


@pytest.mark.parametrize("before_the_edit", ["", "a"])
def test_each_of_a_tools_questions_gets_its_own_answer(run, saving, before_the_edit):  # noqa: F811
    agent = create_plan_agent(None, [survey], state_schema=State, **saving)
    out = run(agent, given(call("s", "survey")))
    for answer in before_the_edit:
        out = run.resume(agent, answer)
    edit = (THREAD, {"ledger": [1]})
    run.loop.run(agent.aupdate_state(*edit)) if run.loop else agent.update_state(*edit)
    while asked := questions(out):
        out = run.resume(agent, asked[0].lower())
    assert results(out) == {"s": ["a", "b", "c"]}


def test_it_is_not_kept_for_the_next_task_that_asks(run):
    _, agent = office()
    run(agent, given(call("a", "confirm"), after("a", call("b", "confirm", what="more"))))
    agent.update_state(THREAD, {"ledger": [1]})
    assert questions(run.resume(agent, "yes")) == questions(run(agent, None)) == ["Confirm more?"]
    assert results(run.resume(agent, "no")) == {"a": "yes", "b": "no"}


def test_it_does_not_answer_a_changed_question_behind_a_branch_not_taken(run):
    _, agent = office()
    run(agent, given(call("a", "echo") | {"when": {"value": False}}, after("a", call("b", "confirm"))))
    agent.update_state(THREAD, given({"id": "b", "args": {"what": "more"}}))
    assert questions(run.resume(agent, "yes")) == ["Confirm more?"]


class BreaksOff(InMemorySaver):
    """With `fails_at`, it saves no writes that mention it, and none of the agent's own checkpoints."""

    fails_at = None

    def put_writes(self, config, writes, *args, **kwargs):
        if self.fails_at and self.fails_at in str(writes):
            raise ConnectionError("the database is down")
        super().put_writes(config, writes, *args, **kwargs)

    def put(self, config, *args, **kwargs):
        if self.fails_at and not config["configurable"]["checkpoint_ns"]:
            raise ConnectionError("the database is down")
        return super().put(config, *args, **kwargs)


@pytest.mark.parametrize(
    ("asks", "fails_at", "edit_comes_first"), [("confirm", "Confirm more?", True), ("echo", "'turn'", False)]
)
def test_sent_again_after_a_failed_save_and_an_edit_it_acts_once(run, asks, fails_at, edit_comes_first):
    saver = BreaksOff()
    options = {"interrupt_on": {"echo": True}, "state_schema": State, "checkpointer": saver}
    agent = create_plan_agent(None, [confirm, echo], **options)
    run(agent, given(call("a", asks), after("a", call("b", "confirm", what="more"))))
    if edit_comes_first:
        agent.update_state(THREAD, {"ledger": [1]})
    answer, saver.fails_at = Command(resume="yes", update={"ledger": [2]}), fails_at
    with pytest.raises(ConnectionError):
        run(agent, answer)
    saver.fails_at = None
    if not edit_comes_first:
        agent.update_state(THREAD, {"ledger": [1]})
    out = run(agent, answer)
    assert (questions(out), sorted(out["ledger"])) == (["Confirm more?"], [1, 2])


def test_it_does_not_answer_a_question_that_its_own_update_changes(run):
    _, agent = office()
    run(agent, given(call("a", "confirm")))
    agent.update_state(THREAD, {"ledger": [1]})
    out = run(agent, Command(resume="yes", update=given({"id": "a", "args": {"what": "more"}})))
    assert questions(out) == ["Confirm more?"]


@pytest.mark.parametrize(
    ("asks", "answers", "expected"), [("confirm", "a", ({"s": "no"}, [])), ("survey", "abc", ({}, ["A"]))]
)
def test_on_a_fork_it_answers_anew_only_a_tools_first_question(run, asks, answers, expected):
    agent = create_plan_agent(None, [confirm, survey], state_schema=State, checkpointer=InMemorySaver())
    run(agent, given(call("s", asks)))
    paused = agent.get_state(THREAD).config
    for answer in answers:
        run.resume(agent, answer)
    out = run.resume(agent, "no", agent.update_state(paused, {"ledger": [1]}))
    assert (results(out), questions(out)) == expected


def test_it_passes_a_breakpoint_whatever_was_answered_in_an_earlier_turn(run):
    spy, agent = office()
    run(agent, given(call("g", "echo")))
    run.resume(agent, "yes")
    run(agent, given(call("c", "confirm")), interrupt_before=["executor"])
    assert len(run.resume(agent, "continue")["__interrupt__"]) == 1
    assert spy.names.count("echo") == 1


def beside_a_stateless_owner(saver):
    spy = Spy(echo)
    script = [*(tool_call("echo", value=name) for name in ("Ann", "Bob", "Cy")), "Told."]
    agents = {
        "teller": create_agent(ScriptedModel(script), spy.tools),
        "idle": create_agent(ScriptedModel([]), [], checkpointer=False),
    }
    return spy, create_plan_agent(
        None, spy.tools, agents=agents, interrupt_on={"echo": True}, checkpointer=saver
    )


def test_beside_a_stateless_owner_it_is_not_kept_for_a_later_call(run):
    spy, agent = beside_a_stateless_owner(InMemorySaver())
    run(agent, given(TELL_ALL))
    [second] = run.resume(agent, "yes")["__interrupt__"]
    assert requests(run(agent, None)) == [("echo", {"value": "Bob"})]
    assert requests(run.resume(agent, {second.id: "yes"})) == [("echo", {"value": "Cy"})]
    assert len(spy.calls) == 2


class LosesAQuestion(InMemorySaver):
    is_down = False

    def put_writes(self, config, writes, *args, **kwargs):
        if self.is_down and writes[0][0] == "__interrupt__":
            raise ConnectionError("the database is down")
        super().put_writes(config, writes, *args, **kwargs)


def test_beside_a_stateless_owner_its_repeat_after_a_failed_save_approves_no_later_call(run):
    spy, agent = beside_a_stateless_owner(saver := LosesAQuestion())
    run(agent, given(TELL_ALL))
    saver.is_down = True
    with pytest.raises(ConnectionError):
        run.resume(agent, "yes")
    saver.is_down = False
    assert requests(run.resume(agent, "yes")) == [("echo", {"value": "Bob"})]
    assert len(spy.calls) == 1


@pytest.mark.parametrize("before_the_edit", ["", "a"])
@pytest.mark.parametrize("hook", [before_agent, after_agent])
def test_each_of_a_hooks_questions_gets_its_own_answer(run, saving, hook, before_the_edit):  # noqa: F811
    heard, shown = [], []

    def ask(state, runtime):
        heard.extend(survey())

    options = {"middleware": [hook(ask)], "state_schema": State, **saving}
    agent = planloom.create_agent(ScriptedModel(["ANSWER: Hello"]), [echo], **options)
    out = run(agent, {"messages": "Hi"})
    for answer in before_the_edit:
        out = run.resume(agent, answer)
    edit = (THREAD, {"ledger": [1]})
    run.loop.run(agent.aupdate_state(*edit)) if run.loop else agent.update_state(*edit)
    while asked := questions(out):
        shown += asked
        out = run.resume(agent, asked[0].lower())
    assert (heard, "".join(shown)) == (["a", "b", "c"], "BABC" if before_the_edit else "ABC")


def test_it_does_not_answer_a_hooks_question_about_a_reply_that_was_written_anew(run):
    @after_model
    def ask(state, runtime):
        interrupt(f"Send {state['messages'][-1].text}?")

    options = {"middleware": [ask], "state_schema": State, "checkpointer": InMemorySaver()}
    agent = planloom.create_agent(ScriptedModel(["ANSWER: one", "ANSWER: two"]), [echo], **options)
    assert questions(run(agent, {"messages": "Hi"})) == ["Send one?"]
    agent.update_state(THREAD, {"ledger": [1]})
    assert questions(run.resume(agent, "yes")) == ["Send two?"]


@pytest.mark.parametrize(
    ("hook", "replies", "edit"),
    [
        (after_agent, ["one", "two"], {"ledger": [1]}),
        (after_agent, None, given({"id": "a", "status": "completed", "result": "two"})),
        (before_agent, None, {"messages": "two"}),
    ],
    ids=["answer written anew", "result edited", "request edited"],
)
def test_it_does_not_answer_a_hooks_question_about_a_message_that_has_changed(run, hook, replies, edit):
    heard = []

    def ask(state, runtime):
        heard.append((text := state["messages"][-1].text, interrupt(f"Send {text}?")))

    options = {"middleware": [hook(ask)], "state_schema": State, "checkpointer": InMemorySaver()}
    agent = planloom.create_agent(replies and ScriptedModel(replies), [echo], review="failures", **options)
    assert questions(run(agent, given(call("a", "echo", value="one")) | {"messages": "one"})) == ["Send one?"]
    agent.update_state(THREAD, edit)
    assert questions(run.resume(agent, "yes")) == ["Send two?"]
    run.resume(agent, "no")
    assert heard == [("two", "no")]
