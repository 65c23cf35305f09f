"""Roles that act side by side, or as owners. The models are scripted."""

import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from planloom import create_plan_agent
from planloom.roles import Action, Role, create_environment
from planloom.testing import ScriptedModel
from tests.combined.test_outside_code import saved
from tests.support.harness import THREAD, WAIT, Spy, call, ending, given, tasks


def test_one_roles_outage_does_not_repeat_the_action_beside_it(run):
    sent, outages = [], [ConnectionError("down")]
    started, reported = threading.Event(), threading.Event()

    def send(text):
        sent.append(text)
        started.set()
        reported.wait(0.3)  # Long enough for the error to overtake it, if it can.
        return "sent"

    def think(_):
        started.wait(WAIT)
        if outages:
            raise outages.pop()
        return "thought"

    roles = [
        Role("Sender", actions=[Action("Send", run=send)]),
        Role("Thinker", actions=[Action("Think")], model=ScriptedModel(think)),
    ]
    team = create_environment(roles, checkpointer=InMemorySaver())
    with pytest.raises(ConnectionError):
        run(team, {"messages": "Go"})
    reported.set()
    out = run(team, None)
    assert (sent, [each["content"] for each in out["history"]]) == (["Go"], ["Go", "sent", "thought"])


def test_a_new_request_keeps_the_turn_that_had_ended_beside_a_paused_one(run):
    send = Action("Send", run=lambda text: f"sent {text}")
    roles = [
        Role("Sender", actions=[send]),
        Role("Asker", actions=[Action("Ask", run=interrupt)]),
        Role("Filer", actions=[Action("File", run=lambda text: f"filed: {text}")], watch=[send]),
    ]
    team = create_environment(roles, checkpointer=InMemorySaver())
    for request in ("one", "two", "three"):
        run(team, {"messages": request})
    out = run.resume(team, "yes")
    sent = ["one", "sent one", "two", "sent two", "three", "sent three"]
    assert [each["content"] for each in out["memory"]["Sender"]] == sent
    assert [each["content"] for each in out["history"]] == [*sent, "yes", "filed: sent three"]


def guarded_planner():
    model = ScriptedModel(planner=['```python\nanswer(Send("x"))\n```'], summarizer=["Not sent."])
    options = {"interrupt_on": {"Send": True}}
    send = Action("Send", run=str.upper)
    return Role("Sender", actions=[send], model=model, mode="plan_and_act", plan_options=options)


@pytest.mark.parametrize("in_a_team", [False, True])
def test_a_refusal_inside_a_roles_plan_stops_what_waits_for_the_role(run, in_a_team):
    spy, role = Spy(), guarded_planner()
    owner = (
        create_environment([Role("Other", actions=[Action("Look", run=len)]), role]) if in_a_team else role
    )
    agent = create_plan_agent(None, spy.tools, agents={"clerk": owner}, **saved())
    job = {"id": "job", "owner": "clerk", "description": "Send it", "on_error": "continue"}
    run(agent, given(job, call("then", "echo", value=1) | {"blocked_by": ["job"]}))
    out = run.resume(agent, False)
    assert (out["status"], tasks(out)["job"]["cause"], spy.names) == ("rejected", "rejected", [])


def test_the_team_itself_reports_that_its_plan_failed(run):
    team = create_environment([guarded_planner()], checkpointer=InMemorySaver())
    run(team, {"messages": "Go"})
    assert ending(run.resume(team, False)) == ("failed", "plan_failed")


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("remembers", [None, True])
def test_a_call_is_not_forgotten_once_a_team_after_it_has_ended_a_round(run, is_edited, remembers):
    spy, draft = Spy(), Action("Draft", run=lambda _: "draft")
    roles = [Role("Ann", actions=[draft]), Role("Bob", actions=[Action("Sign", run=interrupt)], watch=draft)]
    team = create_environment(roles, checkpointer=remembers)
    agent = create_plan_agent(None, spy.tools, agents={"team": team}, **saved())
    run(agent, {"tasks_context": {"program": 'first = echo(1)\nteam("Go")'}})
    if is_edited:
        agent.update_state(THREAD, {"tasks_context": {"metadata": {"note": "urgent"}}})
        run(agent, None)
        out = run.resume(agent, "signed")
    else:
        out = run(agent, {"tasks_context": {"program": 'answer("Later")'}})
    assert (spy.names, tasks(out)["first"]["status"]) == (["echo"], "completed")


@pytest.mark.parametrize("in_a_team", [False, True])
def test_a_later_turn_is_shown_the_actions_that_a_cancelled_owner_had_started(run, in_a_team):
    charge, ship = Action("Charge", run=lambda _: "paid"), Action("Ship", run=interrupt)
    owner = Role("Clerk", actions=[charge, ship], mode="by_order")
    if in_a_team:
        owner = create_environment([Role("Ann", actions=[charge]), Role("Bob", actions=[ship], watch=charge)])
    model = ScriptedModel(['```python\nanswer(clerk("Order it"))\n```', "ANSWER: Noted."])
    agent = create_plan_agent(model, agents={"clerk": owner}, **saved())
    run(agent, {"messages": "Order tea"})
    run(agent, {"messages": "Use my work address"})
    assert "It had started these calls: Charge(...), Ship('paid')" in model.calls[-1].text
