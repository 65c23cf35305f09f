"""An action that stands for a side effect of the agent above, when its role is asked again."""

import asyncio

import pytest
from langchain.agents.middleware import wrap_tool_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from planloom import Limits, ToolOptions, create_plan_agent
from planloom.roles import Action, Message, Role, create_environment
from planloom.testing import ScriptedModel
from tests.support.harness import REVISE, SATISFIED, call, plan

JOB = {"id": "job", "owner": "helper", "description": "Pay Ann"}


def asks_twice(helper, pay=None, **more):
    model = ScriptedModel(
        planner=[plan(JOB)],
        replanner=[plan(JOB | {"id": "again"}, answer="${again}")],
        reviewer=[REVISE, SATISFIED],
        summarizer=["Done."],
    )
    tools, options = ([pay], {"pay": ToolOptions(side_effects=True)}) if pay else ([], {})
    return create_plan_agent(model, tools, agents={"helper": helper}, tool_options=options, **more)


def payment(paid):
    def pay(text: str):
        """Pay someone."""
        paid.append(text)
        return Message("paid", send_to="Cy")

    return pay


def planning_role(action, *plans, **more):
    model = ScriptedModel(planner=list(plans), summarizer=lambda _: "paid")
    options = {"review": "failures", **more}
    return Role("Ann", actions=[action], mode="plan_and_act", model=model, plan_options=options)


@pytest.mark.parametrize("name", ["pay", "Settle"])
def test_a_reused_action_keeps_its_text_and_its_address(run, name):
    paid, filed = [], []
    pay, once = payment(paid), plan(call("a", name, text="ann"), answer="${a}")
    clerk = Role("Cy", actions=[Action("File", run=filed.append)], watch=[])
    team = create_environment([planning_role(Action(name, run=pay), once, once), clerk])
    run(asks_twice(team, pay), {"messages": "Go"})
    assert (paid, filed) == (["ann"], ["paid", "paid"])


@pytest.mark.parametrize("name", ["pay", "Settle"])
def test_one_action_does_not_stand_for_two(run, name):
    paid = []
    pay, task = payment(paid), call("a", name, text="ann")
    helper = planning_role(Action(name, run=pay), plan(task), plan(task | {"for_each": [1, 2]}))
    assert (run(asks_twice(helper, pay), {"messages": "Go"})["status"], paid) == ("completed", ["ann"] * 2)


def test_an_action_whose_model_gave_up_is_not_recalled_as_a_result(run):
    class Pay(Action):
        name = "pay"

        def run(self, text):
            return self.ask(text)

    filed, model = [], ScriptedModel(["FAILED: no amount", "paid"])
    helper = Role("Ann", actions=[Pay, Action("File", run=filed.append)], mode="by_order", model=model)
    run(asks_twice(helper, payment([])), {"messages": "Go"})
    assert filed == ["paid"]


def test_an_agent_that_lacks_the_tool_does_not_have_an_action_repeated(run):
    paid = []
    pay = payment(paid)
    middle = create_plan_agent(
        ScriptedModel(planner=lambda _: plan(JOB, answer="${job}")),
        [pay],
        agents={"helper": Role("Ann", actions=[Action("pay", run=pay)])},
        tool_options={"pay": ToolOptions(side_effects=True)},
        review="failures",
    )
    assert (run(asks_twice(middle), {"messages": "Go"})["status"], len(paid)) == ("completed", 1)


def test_an_action_is_seen_to_its_end_when_a_node_beside_its_team_raises():
    paid, has_begun, has_left = [], asyncio.Event(), asyncio.Event()

    async def pay(text: str):
        """Pay someone."""
        paid.append(text)
        has_begun.set()
        await has_left.wait()

    team = create_environment([Role("Ann", actions=[Action("pay", run=pay)])])

    async def work(_):
        try:
            return {"messages": (await team.ainvoke("ann"))["messages"]}
        finally:
            has_left.set()

    async def beside(_):
        if not has_left.is_set():
            await has_begun.wait()
            raise ValueError("down")

    graph = StateGraph(MessagesState).add_node(work).add_node(beside)
    helper = graph.add_edge(START, "work").add_edge(START, "beside").compile()
    asyncio.run(asks_twice(helper, pay).ainvoke({"messages": "Go"}))
    assert paid == ["ann"]


@pytest.mark.parametrize("name", ["pay", "Settle"])
def test_a_call_that_was_edited_in_the_role_is_not_asked_about_again(run, name):
    paid, tries = [], []

    def pay(text: str):
        """Pay someone."""
        tries.append(text)
        if len(tries) == 1:
            raise ConnectionError("down")
        paid.append(text)

    once, retried = plan(call("a", name, text="ann")), {name: ToolOptions(retries=1, backoff=0)}
    helper = planning_role(Action(name, run=pay), once, once, interrupt_on={name: True}, tool_options=retried)
    agent, config = (
        asks_twice(helper, pay, checkpointer=InMemorySaver()),
        {"configurable": {"thread_id": "1"}},
    )
    run(agent, {"messages": "Go"}, config)
    edit = {"type": "edit", "edited_action": {"name": name, "args": {"text": "bob"}}}
    assert (run(agent, Command(resume={"decisions": [edit]}), config)["status"], paid) == (
        "completed",
        ["bob"],
    )


def test_actions_of_one_name_that_stand_for_two_tools_are_two_calls(run):
    paid, refunded = [], []
    settle, idle = plan(call("a", "Settle", text="ann")), plan(answer="Not mine.")

    def pay(text: str):
        """Pay someone."""
        paid.append(text)
        return "paid"

    def refund(text: str):
        """Refund someone."""
        refunded.append(text)
        return "refunded"

    def role(name, work, *plans):
        model = ScriptedModel(planner=list(plans), summarizer=lambda _: "settled")
        actions, options = [Action("Settle", run=work)], {"review": "failures"}
        return Role(name, actions=actions, mode="plan_and_act", model=model, plan_options=options)

    team = create_environment([role("Bo", pay, settle, idle), role("Di", refund, idle, settle)])
    model = ScriptedModel(
        planner=[plan(JOB)],
        replanner=[plan(JOB | {"id": "again"}, answer="${again}")],
        reviewer=[REVISE, SATISFIED],
        summarizer=["Done."],
    )
    options = dict.fromkeys(["pay", "refund"], ToolOptions(side_effects=True))
    agent = create_plan_agent(model, [pay, refund], agents={"helper": team}, tool_options=options)
    assert (run(agent, {"messages": "Go"})["status"], paid, refunded) == ("completed", ["ann"], ["ann"])


@pytest.mark.parametrize("name", ["pay", "Settle"])
def test_a_call_that_a_roles_hook_splits_is_remembered_whole(run, name):
    paid = []

    def pay(who: str):
        """Pay someone."""
        paid.append(who)
        return who

    @wrap_tool_call
    def split(request, handler):
        parts = [{"args": {"text": who}} for who in request.tool_call["args"]["text"].split(",")]
        return [handler(request.override(tool_call=request.tool_call | part)) for part in parts][-1]

    once = plan(call("a", name, text="ann,bob"))
    helper = planning_role(Action(name, run=pay), once, once, middleware=[split])
    assert (run(asks_twice(helper, pay), {"messages": "Go"})["status"], paid) == ("completed", ["ann", "bob"])


def test_an_action_whose_result_cannot_be_kept_is_not_repeated(run):
    paid = []

    def pay(text: str):
        """Pay someone."""
        paid.append(text)
        return "x" * (Limits.max_result_size + 1)

    once = plan(call("a", "pay", text="ann"))
    model = ScriptedModel(planner=[once, once], reviewer=lambda _: SATISFIED, summarizer=lambda _: "No.")
    actions, options = [Action("pay", run=pay)], {"review": "failures"}
    helper = Role("Ann", actions=actions, mode="plan_and_act", model=model, plan_options=options)
    run(asks_twice(helper, pay), {"messages": "Go"})
    assert paid == ["ann"]


@pytest.mark.parametrize("name", ["pay", "Settle"])
@pytest.mark.parametrize(
    "reply, readers",
    [
        ("paid", ["Cy", "Di"]),
        (Message("paid", send_to="Ed"), ["Ed"] * 2),
        (Message("paid", send_to="Cy"), ["Cy"] * 2),
    ],
)
def test_a_role_that_is_given_anothers_call_addresses_it_as_its_own(run, name, reply, readers):
    paid, filed = [], []

    def pay(text: str):
        """Pay someone."""
        paid.append(text)
        return reply

    def clerk(who):
        return Role(who, actions=[Action("File", run=lambda _: filed.append(who))], watch=[])

    def team(action, reader):
        model = ScriptedModel(planner=[plan(call("a", action, text="ann"), answer="${a}")])
        options = {"mode": "plan_and_act", "model": model, "plan_options": {"review": "failures"}}
        payer = Role("Ann", actions=[Action(action, run=pay)], send_to=reader, **options)
        return create_environment([payer, *map(clerk, ["Cy", "Di", "Ed"])])

    model = ScriptedModel(
        planner=[plan(JOB)],
        replanner=[plan(JOB | {"id": "again", "owner": "other"}, answer="${again}")],
        reviewer=[REVISE, SATISFIED],
    )
    agents = {"helper": team("pay", "Cy"), "other": team(name, "Di")}
    agent = create_plan_agent(
        model, [pay], agents=agents, tool_options={"pay": ToolOptions(side_effects=True)}
    )
    assert (run(agent, {"messages": "Go"})["status"], paid, filed) == ("completed", ["ann"], readers)


def paying_role(mode, pay):
    if mode == "by_order":
        return Role("Ann", actions=[Action("Who", run=lambda _: "ann"), Action("pay", run=pay)], mode=mode)
    model = ScriptedModel(
        planner=lambda _: plan(call("a", "pay", text="ann"), answer="${a}"),
        reviewer=lambda _: SATISFIED,
        summarizer=lambda _: "No.",
    )
    options = {"review": "failures"}
    return Role("Ann", actions=[Action("pay", run=pay)], mode=mode, model=model, plan_options=options)


@pytest.mark.parametrize("mode", ["by_order", "plan_and_act"])
def test_an_action_that_yields_too_much_is_not_repeated(run, mode):
    paid = []

    def pay(text: str):
        """Pay someone."""
        paid.append(text)
        yield "x" * (Limits.max_result_size + 1)

    out = run(asks_twice(paying_role(mode, pay), pay), {"messages": "Go"})
    assert (out["status"], paid) == ("failed", ["ann"])


def test_an_iterator_inside_an_actions_result_keeps_its_items(run):
    def pay(text: str):
        """Pay someone."""
        return {"paid": map(str.upper, [text])}

    agent = create_plan_agent(
        None,
        [pay],
        agents={"helper": paying_role("by_order", pay)},
        tool_options={"pay": ToolOptions(side_effects=True)},
    )
    out = run(agent, {"tasks_context": {"program": 'answer(helper("Pay"))'}})
    assert "ANN" in out["messages"][-1].text


@pytest.mark.parametrize("second", ["by_order", "plan_and_act"])
@pytest.mark.parametrize("first", ["direct", "by_order", "plan_and_act"])
def test_a_reused_call_keeps_its_address_whoever_made_it(run, first, second):
    paid, filed = [], []
    pay = payment(paid)
    clerk = Role("Cy", actions=[Action("File", run=filed.append)], watch=[])
    agents = {
        mode: create_environment([paying_role(mode, pay), clerk]) for mode in ("by_order", "plan_and_act")
    }
    model = ScriptedModel(
        planner=[plan(call("a", "pay", text="ann") if first == "direct" else JOB | {"owner": first})],
        replanner=[plan(JOB | {"id": "again", "owner": second}, answer="${again}")],
        reviewer=[REVISE, SATISFIED],
    )
    options = {"pay": ToolOptions(side_effects=True)}
    run(create_plan_agent(model, [pay], agents=agents, tool_options=options), {"messages": "Go"})
    assert (paid, filed) == (["ann"], ["paid"] * (1 if first == "direct" else 2))
