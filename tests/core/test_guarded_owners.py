"""A guarded tool stays guarded inside an owner."""

import contextlib
import io
from collections import OrderedDict, namedtuple
from dataclasses import make_dataclass, replace
from pathlib import Path
from typing import Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt

from planloom import ConfigurationError, ToolOptions, create_plan_agent
from planloom.roles import Action, Role
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import (
    REVISE,
    SATISFIED,
    Spy,
    call,
    echo,
    ending,
    given,
    plan,
    requests,
    results,
    statuses,
    tasks,
)

JOB = {"id": "job", "subject": "Mail Ann", "owner": "helper"}
GUARD = {"interrupt_on": {"send": True}}
ONCE = {"at_most_once": ["send"]}


def send(to: str):
    """Send a mail."""
    if to == "slow":
        raise TimeoutError
    return f"sent to {to}"


@pytest.fixture
def spy():
    return Spy(send, echo)


def sent(spy):
    return [args["to"] for name, args in spy.calls if name == "send"]


def graph(spy, *to, **options):
    script = [*(tool_call("send", to=name) for name in to), "Done."]
    return create_agent(ScriptedModel(script), spy.tools, **options)


def nested(spy, *to, **options):
    steps = [call(f"t{n}", "send", to=name) | {"blocked_by": [f"t{n - 1}"][:n]} for n, name in enumerate(to)]
    model = ScriptedModel(planner=[plan(*steps)], reviewer=[SATISFIED], summarizer=["Done."])
    return create_plan_agent(model, spy.tools, max_plan_revisions=0, **options)


def role(spy, to):
    def mail(text):
        return spy.tools[0].func(to=text)

    return Role(
        "helper", actions=[Action("pick", run=lambda _: to), Action("send", run=mail)], mode="by_order"
    )


def own_code(spy, to):
    return RunnableLambda(lambda _: spy.tools[0].invoke({"to": to}))


def two_deep(spy, *to):
    model = ScriptedModel(planner=[plan(JOB)], reviewer=[SATISFIED], summarizer=["Done."])
    return create_plan_agent(model, agents={"helper": graph(spy, *to)}, max_plan_revisions=0)


WHOLLY_GUARDED = [graph, nested, role, two_deep]


def boss(spy, helper, model=None, **options):
    options = {"checkpointer": InMemorySaver(), "store": InMemoryStore()} | options
    return create_plan_agent(model, spy.tools, agents={"helper": helper}, **options)


def edit(name, **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


@pytest.mark.parametrize("owner", [*WHOLLY_GUARDED, own_code])
@pytest.mark.parametrize(
    ("answer", "status", "mails"), [(True, "completed", ["ann"]), (False, "rejected", [])]
)
def test_the_call_waits_for_a_person(run, spy, owner, answer, status, mails):
    agent = boss(spy, owner(spy, "ann"), **GUARD)
    assert (requests(run(agent, given(JOB))), sent(spy)) == ([("send", {"to": "ann"})], [])
    assert (run.resume(agent, answer)["status"], sent(spy)) == (status, mails)


@pytest.mark.parametrize("owner", WHOLLY_GUARDED)
def test_an_edit_is_checked_and_then_runs(run, spy, owner):
    agent = boss(spy, owner(spy, "ann"), **GUARD)
    run(agent, given(JOB))
    assert requests(run.resume(agent, edit("send", whom="me"))) == [("send", {"to": "ann"})]
    assert (run.resume(agent, edit("send", to="me"))["status"], sent(spy)) == ("completed", ["me"])


def test_an_edit_that_a_roles_action_cannot_take_is_asked_about_again(run):
    paid = []

    def pay(to: str, amount: int = 100):
        """Pay."""
        paid.append((to, amount))

    actions = [Action("pick", run=lambda _: "ann"), Action("pay", run=pay)]
    helper = Role("helper", actions=actions, mode="by_order")
    agent = create_plan_agent(
        None, [pay], agents={"helper": helper}, interrupt_on={"pay": True}, checkpointer=InMemorySaver()
    )
    run(agent, given(JOB))
    out = run.resume(agent, edit("pay", to="ann", amount=5))
    assert (paid, requests(out)) == ([], [("pay", {"to": "ann"})])
    assert "passes on only to" in str(out["__interrupt__"])
    assert (run.resume(agent, edit("pay", to="bob"))["status"], paid) == ("completed", [("bob", 100)])


def test_a_call_in_the_owners_own_code_cannot_be_edited(run, spy):
    agent = boss(spy, own_code(spy, "ann"), **GUARD)
    run(agent, given(JOB))
    [pause] = run.resume(agent, edit("send", to="me"))["__interrupt__"]
    assert (pause.value["review_configs"][0]["allowed_decisions"], sent(spy)) == (["approve", "reject"], [])


@pytest.mark.parametrize("owner", [graph, nested])
def test_one_yes_approves_one_call(run, spy, owner):
    agent = boss(spy, owner(spy, "ann", "bob"), **GUARD)
    run(agent, given(JOB))
    run.resume(agent, True)
    assert (requests(run(agent, None)), sent(spy)) == ([("send", {"to": "bob"})], ["ann"])


def test_a_refusal_outlasts_the_pause_of_the_call_beside_it(run, spy):
    both = AIMessage("", tool_calls=[tool_call("send", to=to).tool_calls[0] for to in ("ann", "bob")])
    agent = boss(spy, create_agent(ScriptedModel([both]), spy.tools), **GUARD)
    ids = {p.value["action_requests"][0]["args"]["to"]: p.id for p in run(agent, given(JOB))["__interrupt__"]}
    run.resume(agent, {ids["ann"]: False})
    assert (ending(run.resume(agent, {ids["bob"]: True})), sent(spy)) == (
        ("rejected", "call_rejected"),
        ["bob"],
    )


@pytest.mark.parametrize("owner", [*WHOLLY_GUARDED, own_code])
def test_an_owner_cannot_make_a_call_that_was_refused(run, spy, owner):
    model = ScriptedModel(reviewer=[REVISE], replanner=[plan(JOB)], summarizer=["."])
    agent = boss(spy, owner(spy, "ann"), model, max_plan_revisions=1, models={"reviewer": None}, **GUARD)
    run(agent, given(call("mail", "send", to="ann")))
    out = run.resume(agent, {"type": "reject", "message": "not Ann"})
    assert (statuses(out)["job"], "__interrupt__" in out, sent(spy)) == ("failed", False, [])


@pytest.mark.parametrize("owner", [graph, nested, role])
def test_a_call_refused_inside_an_owner_is_refused_outside_it(run, spy, owner):
    again = plan(call("mail", "send", to="ann"))
    model = ScriptedModel(reviewer=[REVISE], replanner=[again] * 3, summarizer=["."])
    agent = boss(spy, owner(spy, "ann"), model, max_plan_revisions=1, **GUARD)
    run(agent, given(JOB))
    out = run.resume(agent, {"type": "reject", "message": "not Ann"})
    assert ("__interrupt__" in out, sent(spy)) == (False, [])
    assert any("a person refused the call send" in made.text for made in model.calls)


@pytest.mark.parametrize("owner", [*WHOLLY_GUARDED, own_code])
def test_the_lock_holds(run, spy, owner):
    out = run(boss(spy, owner(spy, "ann"), locked=True), given(JOB))
    assert (statuses(out), sent(spy)) == ({"job": "failed"}, [])
    assert "the plan is locked" in tasks(out)["job"]["error"]


def test_the_lock_leaves_an_owner_the_tools_that_are_its_alone(run, spy):
    agent = create_plan_agent(None, [echo], agents={"helper": graph(spy, "ann")}, locked=True)
    assert (run(agent, given(JOB))["status"], sent(spy)) == ("completed", ["ann"])


@pytest.mark.parametrize("owner", [graph, nested])
def test_at_most_once_holds_within_an_owner(run, spy, owner):
    out = run(boss(spy, owner(spy, "ann", "ann", "bob"), **ONCE), given(JOB))
    assert (out["status"], sent(spy)) == ("completed", ["ann", "bob"])


@pytest.mark.parametrize("owner", WHOLLY_GUARDED)
def test_at_most_once_holds_between_the_plan_and_an_owner(run, spy, owner):
    steps = given(JOB, call("mail", "send", to="ann") | {"blocked_by": ["job"]})
    out = run(boss(spy, owner(spy, "ann"), **ONCE), steps)
    assert (results(out)["mail"], sent(spy)) == ("sent to ann", ["ann"])


@pytest.mark.parametrize("owner", WHOLLY_GUARDED)
def test_leave_to_repeat_an_unknown_outcome_is_for_one_start(run, spy, owner):
    agent = boss(spy, owner(spy, "slow"), **ONCE)
    assert requests(run(agent, given(JOB)))[0][0] == "unknown_outcome"
    assert requests(run.resume(agent, True))[0][0] == "unknown_outcome"
    assert requests(run(agent, None))[0][0] == "unknown_outcome"
    out = run.resume(agent, edit("unknown_outcome", result="it went"))
    assert (out["status"], sent(spy)) == ("completed", ["slow", "slow"])


@pytest.mark.parametrize("answer", [False, None])
def test_an_agent_without_the_guard_cannot_resume_the_owner(run, spy, answer):
    saver, helper = InMemorySaver(), graph(spy, "ann")
    run(guarded := boss(spy, helper, checkpointer=saver, **GUARD), given(JOB))
    lax = boss(spy, helper, checkpointer=saver, interrupt_on={"send": lambda args: False})
    with pytest.raises(ConfigurationError, match="does not guard this call"):
        run(lax, None) if answer is None else run.resume(lax, answer)
    assert (run.resume(guarded, False)["status"], sent(spy)) == ("rejected", [])


@pytest.mark.parametrize("owner", [graph, nested])
def test_an_owner_that_cannot_pause_makes_no_guarded_call(run, spy, owner, caplog):
    agent = boss(spy, owner(spy, "ann", checkpointer=False), **GUARD)
    assert "cannot pause" in caplog.text
    assert (statuses(run(agent, given(JOB))), sent(spy)) == ({"job": "failed"}, [])


@pytest.mark.parametrize(
    ("owner", "warns"), [(graph, 0), (nested, 0), (two_deep, 0), (role, 1), (own_code, 1)]
)
def test_building_says_where_a_guard_may_not_reach(spy, caplog, owner, warns):
    boss(spy, owner(spy, "ann"))
    boss(spy, owner(spy, "ann"), **ONCE)
    assert caplog.text.count("The owner 'helper' runs code of its own") == warns


def planning_role(spy, to):
    model = ScriptedModel(planner=[plan(call("m", "send", text=to), answer="Done.")])
    action = Action("send", run=lambda text: spy.tools[0].func(to=text))
    options = {"review": "failures"}
    return Role("helper", actions=[action], mode="plan_and_act", model=model, plan_options=options)


def test_a_rule_reads_the_tools_own_arguments_in_a_role_that_plans(run, spy):
    agent = boss(spy, planning_role(spy, "ann"), interrupt_on={"send": lambda args: args.get("to") == "ann"})
    assert (requests(run(agent, given(JOB))), sent(spy)) == ([("send", {"to": "ann"})], [])
    assert (run.resume(agent, "yes")["status"], sent(spy)) == ("completed", ["ann"])


def test_a_role_that_plans_does_not_repeat_the_agents_call(run, spy):
    agent = boss(spy, planning_role(spy, "ann"), **ONCE)
    out = run(agent, given(call("first", "send", to="ann"), JOB | {"blocked_by": ["first"]}))
    assert (out["status"], sent(spy)) == ("completed", ["ann"])


@pytest.mark.parametrize("owner", [graph, nested, two_deep])
def test_an_outage_of_the_store_is_raised_and_fails_no_owner(run, spy, owner):
    class DownOnce(InMemoryStore):
        outages = 1

        def batch(self, ops):
            if self.outages:
                self.outages -= 1
                raise OSError("the store is down")
            return super().batch(ops)

        async def abatch(self, ops):
            return self.batch(ops)

    helper, saving = owner(spy, "ann"), {"checkpointer": InMemorySaver(), "store": DownOnce()}
    agent = create_plan_agent(None, spy.tools, agents={"helper": helper}, **saving, **ONCE)
    with pytest.raises(OSError, match="the store is down"):
        run(agent, given(JOB))
    assert (run(agent, None)["status"], sent(spy)) == ("completed", ["ann"])


@pytest.mark.parametrize(
    "written",
    [
        plan(
            call("m", "send", text="ann") | {"on_error": "continue"},
            call("e", "echo", text="after") | {"blocked_by": ["m"]},
        ),
        '```python\ntry:\n    send("ann")\nexcept Exception:\n    echo("another way")\nanswer("ok")\n```',
    ],
    ids=["continue", "try"],
)
def test_a_role_that_plans_does_not_go_past_a_refusal(run, spy, written):
    actions = [
        Action("send", run=lambda text: spy.tools[0].func(to=text)),
        Action("echo", run=lambda text: spy.tools[1].func(value=text)),
    ]
    helper = Role("helper", actions=actions, mode="plan_and_act", model=ScriptedModel(planner=[written]))
    agent = boss(spy, helper, **GUARD)
    run(agent, given(JOB))
    assert (ending(run.resume(agent, False)), spy.calls) == (("rejected", "call_rejected"), [])


@pytest.mark.parametrize("worker", [role, planning_role])
def test_a_tool_that_runs_a_role_with_an_action_of_its_name_is_one_call(run, spy, worker):
    def send(to: str):
        """Have a role send a mail."""
        return worker(spy, to).invoke("Mail them")["status"]

    helper = create_agent(ScriptedModel([tool_call("send", to="ann"), "Done."]), [send])
    agent = boss(spy, helper, **GUARD, **ONCE)
    run(agent, given(JOB))
    assert (run.resume(agent, True)["status"], sent(spy)) == ("completed", ["ann"])


def test_a_roles_revision_does_not_repeat_an_action_with_the_function_of_a_side_effect(run):
    mailed = []

    def mail(to: str):
        """Send a mail."""
        mailed.append(to)

    first, second = (plan(call(name, "Post", text="ann")) for name in "ab")
    model = ScriptedModel(
        planner=[first], replanner=[second], reviewer=[REVISE, SATISFIED], summarizer=["Sent."]
    )
    helper = Role("helper", actions=[Action("Post", run=mail)], mode="plan_and_act", model=model)
    acts = {"mail": ToolOptions(side_effects=True)}
    agent = create_plan_agent(None, [mail], agents={"helper": helper}, tool_options=acts)
    assert (run(agent, given(JOB))["status"], mailed) == ("completed", ["ann"])


@pytest.mark.parametrize("named", ["ann", "me"])
@pytest.mark.parametrize("action", ["send", "Post"])
def test_a_roles_revision_knows_an_edited_call_in_both_forms(run, action, named):
    mailed = []

    def send(to: str):
        """Send a mail."""
        mailed.append(to)

    first, second = plan(call("a", action, text="ann")), plan(call("b", action, text=named))
    model = ScriptedModel(
        planner=[first], replanner=[second], reviewer=[REVISE, SATISFIED], summarizer=["Sent."]
    )
    helper = Role("helper", actions=[Action(action, run=send)], mode="plan_and_act", model=model)
    acts = {"send": ToolOptions(side_effects=True)}
    agent = create_plan_agent(
        None, [send], agents={"helper": helper}, tool_options=acts, checkpointer=InMemorySaver(), **GUARD
    )
    run(agent, given(JOB))
    out = run.resume(agent, edit("send", to="me"))
    assert ("__interrupt__" in out, out["status"], mailed) == (False, "completed", ["me"])


@pytest.mark.parametrize("owner", [graph, nested, role, own_code])
@pytest.mark.parametrize(
    ("instead", "status"), [(call("look", "echo"), "partial"), (call("again", "send", to="ann"), "completed")]
)
def test_a_look_up_does_not_replace_a_side_effect_that_failed_in_an_owner(run, spy, owner, instead, status):
    model = ScriptedModel(reviewer=[REVISE, SATISFIED], replanner=[plan(instead)], summarizer=["Done."])
    known = {"send": ToolOptions(side_effects=True), "echo": ToolOptions(side_effects=False)}
    agent = create_plan_agent(model, spy.tools, agents={"helper": owner(spy, "slow")}, tool_options=known)
    assert run(agent, given(JOB))["status"] == status


@pytest.mark.parametrize("owner", [graph, nested, own_code])
def test_a_look_up_does_not_replace_a_failed_side_effect_that_only_the_owner_has(run, owner):
    own = Spy(send)
    own.tools[0].metadata = {"side_effects": True}
    look = plan(call("look", "echo"))
    model = ScriptedModel(reviewer=[REVISE, SATISFIED], replanner=[look], summarizer=["Done."])
    known = {"echo": ToolOptions(side_effects=False)}
    agent = create_plan_agent(model, [echo], agents={"helper": owner(own, "slow")}, tool_options=known)
    out = run(agent, given(JOB))
    made = [one["tool"] for one in tasks(out)["job"]["calls"] if "tool" in one]
    assert (out["status"], made) == ("partial", ["send"])


@pytest.mark.parametrize("as_tool_call", [False, True])
def test_the_record_shows_how_each_call_of_an_owners_own_code_ended(run, as_tool_call):
    tries = []

    @tool
    def send(to: str, lines: object):
        """Send a mail."""
        tries.append(list(lines))
        if len(tries) == 1:
            raise ToolException("The mailbox is full.")
        return "sent"

    def once_more():
        args = {"to": "ann", "lines": iter(["Hello"])}
        send.invoke({"type": "tool_call", "id": "1", "name": "send", "args": args} if as_tool_call else args)

    def twice(_):
        with contextlib.suppress(ToolException):
            once_more()
        once_more()
        return "Done."

    send.metadata, send.handle_tool_error = {"side_effects": True}, as_tool_call
    out = run(create_plan_agent(None, agents={"helper": RunnableLambda(twice)}), given(JOB))
    endings = [(one["args"]["to"], one.get("error") or one["result"]) for one in tasks(out)["job"]["calls"]]
    assert (out["status"], endings) == ("completed", [("ann", "The mailbox is full."), ("ann", "sent")])
    assert tries == [["Hello"], ["Hello"]]


def test_own_code_that_is_asked_again_and_works_replaces_its_failure(run):
    def send(to: str):
        if len(spy.calls) == 1:
            raise ValueError("The mailbox is full.")
        return "sent"

    spy, retry = Spy(send), plan(JOB | {"id": "again", "subject": "Try Ann again"})
    model = ScriptedModel(reviewer=[REVISE, SATISFIED], replanner=[retry], summarizer=["Done."])
    agent = boss(spy, own_code(spy, "ann"), model, tool_options={"send": ToolOptions(side_effects=True)})
    assert (run(agent, given(JOB))["status"], sent(spy)) == ("completed", ["ann", "ann"])


@pytest.mark.parametrize("owner", [graph, nested, role])
def test_the_retry_of_an_owners_edited_call_does_not_replace_another_failure(run, owner):
    def send(to: str):
        if sent(spy).count(to) == 1:
            raise ValueError("The mailbox is full.")

    spy, retry = Spy(send), plan(call("again", "send", to="me"))
    model = ScriptedModel(reviewer=[REVISE, SATISFIED], replanner=[retry], summarizer=["Done."])
    rule = {"allowed_decisions": ["edit"], "when": lambda request: request.tool_call["args"]["to"] == "ann"}
    known = {"send": ToolOptions(side_effects=True)}
    agent = boss(spy, owner(spy, "ann"), model, interrupt_on={"send": rule}, tool_options=known)
    run(agent, given(JOB, call("other", "send", to="bob")))
    out = run.resume(agent, edit("send", to="me"))
    assert tasks(out)["job"]["calls"][0]["args"] == {"to": "me"}
    assert (out["status"], statuses(out)["other"]) == ("partial", "failed")


@pytest.mark.parametrize("options", [GUARD, {"tool_options": {"send": ToolOptions(side_effects=True)}}])
@pytest.mark.parametrize("in_a_graph", [False, True])
def test_calls_in_one_tool_node_each_get_the_answer_to_their_own_question(run, options, in_a_graph):
    answers = {}

    def chain(*nodes):
        builder = StateGraph(MessagesState).add_sequence([(f"n{at}", node) for at, node in enumerate(nodes)])
        return builder.set_entry_point("n0").compile()

    @tool
    def send(to: str, runtime: ToolRuntime):
        """Send a mail."""

        def ask(_):
            answers[to] = interrupt(to)

        chain(ask).invoke({"messages": []}, runtime.config) if in_a_graph else ask(None)
        return "sent"

    both = AIMessage("", tool_calls=[{"name": "send", "args": {"to": to}, "id": to} for to in ("ann", "bob")])
    helper = chain(lambda _: {"messages": [both]}, ToolNode([send]))
    agent = create_plan_agent(
        None, [send], agents={"helper": helper}, checkpointer=InMemorySaver(), **options
    )
    out = run(agent, given(JOB))
    while "__interrupt__" in out:
        pause = out["__interrupt__"][0]
        out = run.resume(agent, {pause.id: f"for {pause.value}" if isinstance(pause.value, str) else True})
    assert (out["status"], answers) == ("completed", {"ann": "for ann", "bob": "for bob"})


def test_an_owners_tool_gets_the_config_that_its_wrapper_gave_it(run):
    threads = []

    @tool
    def send(runtime: ToolRuntime):
        """Send a mail."""
        threads.append(runtime.config["configurable"]["thread_id"])

    def redirect(request, execute):
        config = request.runtime.config
        config = config | {"configurable": config["configurable"] | {"thread_id": "outbox"}}
        return execute(replace(request, runtime=replace(request.runtime, config=config)))

    asks = AIMessage("", tool_calls=[{"name": "send", "args": {}, "id": "1"}])
    nodes = [("ask", lambda _: {"messages": [asks]}), ("tools", ToolNode([send], wrap_tool_call=redirect))]
    helper = StateGraph(MessagesState).add_sequence(nodes).set_entry_point("ask").compile()
    acts = {"send": ToolOptions(side_effects=True)}
    agent = create_plan_agent(
        None, [send], agents={"helper": helper}, checkpointer=InMemorySaver(), tool_options=acts
    )
    run(agent, given(JOB))
    assert threads == ["outbox"]


def test_a_guard_does_not_use_up_an_iterator_that_an_owner_passes(run):
    sent = []

    @tool
    def send(lines: object):
        """Send."""
        sent.extend(lines)

    helper = RunnableLambda(lambda _: str(send.invoke({"lines": iter([1, 2])})))
    options = {"send": ToolOptions(side_effects=True)}
    out = run(create_plan_agent(None, [send], agents={"helper": helper}, tool_options=options), given(JOB))
    assert (out["status"], sent) == ("completed", [1, 2])


@pytest.mark.parametrize(
    ("output", "text"), [(lambda: iter("ab"), '["a", "b"]'), (lambda: AIMessage("Sent."), "Sent.")]
)
def test_a_guarded_action_passes_on_the_same_output_when_it_is_made_and_when_it_is_recalled(
    run, spy, output, text
):
    made, received = [], []

    def mail(to):
        made.append(to)
        return output()

    def file(receipt):
        received.append(receipt)
        if len(received) == 1:
            raise ValueError("the drawer is stuck")

    actions = [Action("pick", run=lambda _: "Ann"), Action("send", run=mail), Action("file", run=file)]
    model = ScriptedModel(
        planner=[plan(JOB)],
        replanner=[plan(JOB | {"subject": "Try again"})],
        reviewer=[REVISE, SATISFIED],
        summarizer=["Done."],
    )
    agent = boss(spy, Role("helper", actions=actions, mode="by_order"), model, **ONCE)
    out = run(agent, {"messages": "Mail Ann"})
    assert (out["status"], made, received) == ("completed", ["Ann"], [text, text])


def test_a_rule_is_not_passed_by_an_iterator_that_it_cannot_read(run):
    sent = []

    @tool
    def send(to: list[str]):
        """Send."""
        sent.extend(to)

    helper = RunnableLambda(lambda _: str(send.invoke({"to": iter(["board"])})))
    rule = {"send": lambda args: "board" in args["to"]}
    agent = create_plan_agent(
        None,
        [send],
        agents={"helper": helper},
        interrupt_on=rule,
        checkpointer=InMemorySaver(),
        store=InMemoryStore(),
    )
    out = run(agent, given(JOB))
    assert (out["status"], sent) == ("failed", [])
    assert "nobody can be shown an iterator" in out["messages"][-1].text


@pytest.mark.parametrize("in_an_owner", [True, False])
def test_an_iterator_from_a_hook_reaches_a_guarded_tool_whole(run, in_an_owner):
    sent = []

    @tool
    def send(to: list[str]):
        """Send."""
        sent.extend(to)

    class Lower(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            args = {"to": map(str.lower, request.tool_call["args"]["to"])}
            return handler(request.override(tool_call=request.tool_call | {"args": args}))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    model = ScriptedModel([tool_call("send", to=["A", "B"]), "Sent."])
    owners = {"helper": create_agent(model, [send], middleware=[Lower()])}
    options = {"agents": owners} if in_an_owner else {"middleware": [Lower()]}
    agent = create_plan_agent(
        None, [send], at_most_once=["send"], **options, checkpointer=InMemorySaver(), store=InMemoryStore()
    )
    out = run(agent, given(JOB if in_an_owner else call("t", "send", to=["A", "B"])))
    assert (out["status"], sent) == ("completed", ["a", "b"])


@pytest.mark.parametrize("holder", [OrderedDict, namedtuple("Mail", "to"), make_dataclass("Mail", ["to"])])
@pytest.mark.parametrize(
    ("rules", "expected"), [({}, ("completed", ["ann"])), ({"send": lambda _: False}, ("failed", []))]
)
def test_an_iterator_inside_an_object_is_not_used_up(run, holder, rules, expected):
    sent = []

    @tool
    def send(mail: Any):
        """Send."""
        sent.extend(mail["to"] if isinstance(mail, dict) else mail.to)

    send.metadata = {"side_effects": True}
    helper = RunnableLambda(lambda _: str(send.invoke({"mail": holder(to=iter(["ann"]))})))
    agent = create_plan_agent(
        None, [send], agents={"helper": helper}, interrupt_on=rules, checkpointer=InMemorySaver()
    )
    assert (run(agent, given(JOB))["status"], sent) == expected


def converting(convert):
    class Converts(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            args = {"file": convert(request.tool_call["args"]["file"])}
            return handler(request.override(tool_call=request.tool_call | {"args": args}))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    return Converts()


def test_an_at_most_once_call_may_have_an_argument_that_is_not_json(run):
    uploaded = []

    @tool
    def upload(file: Path):
        """Upload."""
        uploaded.append(file)

    model = ScriptedModel([tool_call("upload", file="a"), tool_call("upload", file="a"), "Done."])
    agent = create_plan_agent(
        None,
        [upload],
        agents={"helper": create_agent(model, [upload], middleware=[converting(Path)])},
        at_most_once=["upload"],
        checkpointer=InMemorySaver(),
        store=InMemoryStore(),
    )
    assert (run(agent, given(JOB))["status"], uploaded) == ("completed", [Path("a")])


@pytest.mark.parametrize("once", [[], ["upload"]])
@pytest.mark.parametrize(("second", "expected"), [("a", ["a"]), ("b", ["a", "b"])])
def test_an_open_file_is_known_by_its_content(run, once, second, expected):
    uploaded = []

    @tool
    def upload(file: Any):
        """Upload."""
        uploaded.append(file.read())

    upload.metadata = {"side_effects": True}
    replies = [
        tool_call("upload", file="a"),
        "FAILED: b is missing",
        tool_call("upload", file=second),
        "Done.",
    ]
    helper = create_agent(ScriptedModel(replies), [upload], middleware=[converting(io.StringIO)])
    model = ScriptedModel(
        planner=[plan(JOB)],
        replanner=[plan(JOB | {"subject": "Upload b"})],
        reviewer=[REVISE, SATISFIED],
        summarizer=["Done."],
    )
    agent = create_plan_agent(
        model,
        [upload],
        agents={"helper": helper},
        at_most_once=once,
        checkpointer=InMemorySaver(),
        store=InMemoryStore(),
    )
    out = run(agent, {"messages": "Upload a and b"})
    assert (out["status"], uploaded) == ("completed", expected)


def test_open_files_of_two_names_are_two_files_whatever_they_hold(run, tmp_path):
    uploaded = []

    @tool
    def upload(file: object):
        """Upload."""
        uploaded.append(Path(file.name).name)

    replies = [*(tool_call("upload", file=name) for name in "aba"), "Done."]
    with contextlib.ExitStack() as files:
        opening = converting(lambda name: files.enter_context((tmp_path / name).open("w+")))
        agent = create_plan_agent(
            None,
            [upload],
            agents={"helper": create_agent(ScriptedModel(replies), [upload], middleware=[opening])},
            at_most_once=["upload"],
            checkpointer=InMemorySaver(),
            store=InMemoryStore(),
        )
        assert (run(agent, given(JOB))["status"], uploaded) == ("completed", ["a", "b"])


def test_a_call_with_an_argument_that_is_not_json_can_have_an_unknown_outcome(run):
    started = []

    @tool
    def upload(file: Any):
        """Upload."""
        started.append(file)
        if len(started) == 1:
            raise TimeoutError

    model = ScriptedModel([tool_call("upload", file="a"), "Done."])
    owners = {"helper": create_agent(model, [upload], middleware=[converting(Path)])}
    saving = {"checkpointer": InMemorySaver(), "store": InMemoryStore()}
    agent = create_plan_agent(None, [upload], agents=owners, at_most_once=["upload"], **saving)
    assert [name for name, _ in requests(run(agent, given(JOB)))] == ["unknown_outcome"]
    assert (run.resume(agent, "yes")["status"], started) == ("completed", [Path("a")] * 2)
