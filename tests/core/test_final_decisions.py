"""A decision holds whichever agent resumes the run, and a refused input leaves a pause as it was."""

import contextlib
import json

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from planloom import ConfigurationError, InputError, create_plan_agent, show
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import REVISE, THREAD, Spy, call, echo, given, plan, requests, results

MAIL = given(call("mail", "send", to="everyone"))
EDIT = {"type": "edit", "edited_action": {"name": "send", "args": {"to": "me"}}}
GUARD = {"interrupt_on": {"send": True}}
OTHER_GUARD = {"interrupt_on": {"echo": True}}


def send(to: str):
    """Send a mail."""
    if to == "slow":
        raise TimeoutError
    if to == "nobody":
        raise ValueError("no such address")
    return "sent"


@pytest.fixture
def spy():
    return Spy(send, echo)


@pytest.fixture
def build(spy):
    """Builds agents that share their threads."""
    saving = {"checkpointer": InMemorySaver(), "store": InMemoryStore()}
    return lambda model=None, tools=spy.tools, **options: create_plan_agent(model, tools, **saving | options)


def sent(spy):
    return [args["to"] for name, args in spy.calls if name == "send"]


def waiting(agent):
    return [pause["id"] for pause in show(agent, THREAD)["waiting_for"]]


@pytest.mark.parametrize(
    ("answer", "status", "mails"), [(False, "rejected", []), (EDIT, "completed", ["me"])]
)
class TestADecisionHolds:
    def test_where_the_tool_is_no_longer_guarded(self, run, spy, build, answer, status, mails):
        run(build(**GUARD), MAIL)
        assert (run.resume(build(**OTHER_GUARD), answer)["status"], sent(spy)) == (status, mails)

    def test_for_an_agent_with_no_option_once_it_is_recorded(self, run, spy, build, answer, status, mails):
        run(build(**GUARD), MAIL)
        run(build(**GUARD), Command(resume=answer), interrupt_before=["executor"])
        assert (run(build(), None)["status"], sent(spy)) == (status, mails)

    def test_where_the_tool_has_gained_an_argument(self, run, build, answer, status, mails):
        def send(to: str, urgent: bool = False):
            """Send a mail."""

        run(build(**GUARD), MAIL)
        spy = Spy(send, echo)
        out = run.resume(build(tools=spy.tools, **OTHER_GUARD), answer)
        assert (out["status"], sent(spy)) == (status, mails)

    def test_in_a_model_step(self, run, spy, build, answer, status, mails):
        model = ScriptedModel(executor=[tool_call("send", to="everyone"), "Done."])
        models = {"models": {"executor": model}}
        run(build(**GUARD, **models), given({"id": "s", "subject": "Mail"}))
        assert (run.resume(build(**OTHER_GUARD, **models), answer)["status"], sent(spy)) == (status, mails)

    def test_inside_a_parent_graph(self, run, spy, answer, status, mails):
        saver = InMemorySaver()

        def parent(**options):
            agent = create_plan_agent(None, spy.tools, **options)
            graph = StateGraph(MessagesState).add_node("agent", lambda _: agent.invoke(MAIL))
            return graph.add_edge(START, "agent").compile(saver)

        run(parent(**GUARD), {"messages": "Go"})
        assert ("__interrupt__" in run.resume(parent(), answer), sent(spy)) == (False, mails)


def test_a_revision_cannot_bring_back_the_arguments_that_an_edit_replaced(run, spy, build):
    model = ScriptedModel(reviewer=[REVISE], replanner=[plan(call("again", "send", to="everyone"))])
    run(build(model, **GUARD), MAIL)
    out = run.resume(build(model, **OTHER_GUARD), EDIT | {"edited_action": {"args": {"to": "nobody"}}})
    assert (requests(out), sent(spy)) == ([("send", {"to": "everyone"})], ["nobody"])


@pytest.mark.parametrize("option", [GUARD, {"approve_plan": True}])
@pytest.mark.parametrize("by_id", [True, False])
def test_an_agent_with_no_approval_option_raises_and_the_request_waits(run, spy, build, option, by_id):
    [pause] = run(build(**option), MAIL)["__interrupt__"]
    plain = build()
    with pytest.raises(ConfigurationError, match="cannot take an answer"):
        run.resume(plain, {pause.id: True} if by_id else True)
    assert waiting(plain) == [pause.id]
    assert (run(build(**option), None)["__interrupt__"], sent(spy)) == ([pause], [])
    assert "approval" not in plain.get_graph().draw_mermaid()


def test_an_agent_without_the_tool_can_only_reject_its_call(run, spy, build):
    run(build(**GUARD), MAIL)
    without = build(tools=spy.tools[1:], **OTHER_GUARD)
    with pytest.raises(ConfigurationError, match="it has no tool 'send'"):
        run.resume(without, EDIT)
    assert run.resume(without, False)["status"] != "completed"


def test_a_settled_unknown_outcome_is_not_started_again_without_at_most_once(run, spy, build):
    once = build(at_most_once=["send"])
    run(once, given(call("mail", "send", to="slow")))
    with pytest.raises(ConfigurationError, match="at_most_once does not name 'send'"):
        run.resume(build(**OTHER_GUARD), False)
    run(once, Command(resume=False), interrupt_before=["executor"])
    assert (run(build(), None)["status"], sent(spy)) == ("failed", ["slow"])


def ask(about: str):
    """Ask a person."""
    return interrupt(about)


@pytest.mark.parametrize("first", [MAIL, given(call("mail", "ask", about="whom"))])
@pytest.mark.parametrize(
    "refused",
    [
        {},
        {"inputs": {"n": 1}},
        {"redo": "mail"},
        given(),
        given(call("x", "typo")),
        given(call("x", "send", whom="ann")),
        given(call("x", "echo", value="${inputs.missing}")) | {"messages": "Go"},
        given(call("x", "echo"), call("x", "echo")),
        {"tasks_context": "no plan"},
    ],
    ids=str,
)
def test_a_refused_input_leaves_the_pause_as_it_was(run, spy, build, first, refused):
    agent = build(tools=[*spy.tools, ask], **GUARD)
    [pause] = run(agent, first)["__interrupt__"]
    before = show(agent, THREAD)
    with pytest.raises(InputError):
        run(agent, refused)
    assert show(agent, THREAD) == before
    assert list(results(run.resume(agent, {pause.id: True}))) == ["mail"]


def test_an_answer_to_a_cancelled_request_is_refused(run, spy, build):
    agent = build(**GUARD)
    [pause] = run(agent, MAIL)["__interrupt__"]
    [later] = run(agent, given(call("other", "send", to="ann")))["__interrupt__"]
    with pytest.raises(InputError, match="not waiting for the request"):
        run.resume(agent, {pause.id: True})
    assert (waiting(agent), sent(spy)) == ([later.id], [])


def test_a_repeated_answer_does_not_answer_the_same_calls_next_question(run, build):
    def ask_twice():
        """Ask two questions."""
        return [interrupt("first"), interrupt("second")]

    agent = build(tools=[ask_twice])
    [pause] = run(agent, given(call("t", "ask_twice")))["__interrupt__"]
    run.resume(agent, {pause.id: "a"})
    assert [again.value for again in run.resume(agent, {pause.id: "a"})["__interrupt__"]] == ["second"]
    assert results(run.resume(agent, "b")) == {"t": ["a", "b"]}


@pytest.mark.parametrize("change", [None, "program", "tasks"])
def test_a_program_is_shown_beside_its_tasks_and_either_can_be_edited(run, spy, build, change):
    program = 'send("everyone")\nanswer("Sent.")'
    agent = build(ScriptedModel([f"```python\n{program}\n```", "ANSWER: Sent to you."]), approve_plan=True)
    [action] = run(agent, {"messages": "Mail"})["__interrupt__"][0].value["action_requests"]
    assert action["description"].startswith('Run this plan of 1 task?\n\n    send("everyone")')
    args = action["args"]
    if change:
        args[change] = json.loads(json.dumps(args[change]).replace("everyone", "me"))
    out = run.resume(agent, {"type": "edit", "edited_action": {"args": args}})
    wording = "Sent to you." if change == "tasks" else "Sent."  # Edited tasks outdate the program's words.
    assert (out["messages"][-1].text, sent(spy)) == (wording, ["me" if change else "everyone"])
    assert show(agent, THREAD)["programs"][-1] == args["program"]


@pytest.mark.parametrize("first_asker", ["a guard", "a tool", "a guard, before an outage"])
def test_a_parents_answer_with_no_id_is_not_given_to_a_later_request(run, first_asker):
    def confirm(to: str):
        """Ask a person."""
        return interrupt(f"Write to {to}?")

    def is_guarded(args):
        if args["to"] == "bob" and outages:
            raise outages.pop()
        return True

    class Outage(BaseException):
        pass

    spy, outages = Spy(send), [Outage()] if "outage" in first_asker else []
    agent = create_plan_agent(None, [*spy.tools, confirm], interrupt_on={"send": is_guarded})
    first = call("a", "confirm" if first_asker == "a tool" else "send", to="ann")
    mails = given(first, call("b", "send", to="bob") | {"blocked_by": ["a"]})
    node = RunnableLambda(lambda _: mails) | agent
    parent = (
        StateGraph(MessagesState).add_node("agent", node).add_edge(START, "agent").compile(InMemorySaver())
    )

    run(parent, {"messages": "Go"})
    with contextlib.suppress(Outage):
        run.resume(parent, "yes")
    assert requests(run(parent, None)) == [("send", {"to": "bob"})]
    assert "bob" not in sent(spy)
    assert "__interrupt__" not in run.resume(parent, "yes")
    assert sent(spy) == (["bob"] if first_asker == "a tool" else ["ann", "bob"])


@pytest.mark.parametrize("option", [GUARD, {"approve_plan": True}])
def test_a_yes_to_a_parents_own_question_approves_nothing_of_the_agents(run, option):
    def ask_twice(_):
        interrupt("Is this the right customer?")
        interrupt("Shall the agent go on?")
        return MAIL

    spy = Spy(send)
    node = RunnableLambda(ask_twice) | create_plan_agent(None, spy.tools, **option)
    parent = (
        StateGraph(MessagesState).add_node("agent", node).add_edge(START, "agent").compile(InMemorySaver())
    )

    run(parent, {"messages": "Go"})
    [second] = run.resume(parent, "yes")["__interrupt__"]
    assert len(requests(run.resume(parent, {second.id: "yes"}))) == 1
    assert len(requests(run(parent, None))) == 1
    assert sent(spy) == []
    assert "__interrupt__" not in run.resume(parent, "yes")
    assert sent(spy) == ["everyone"]
