"""Teams and other owners that pause or are asked again with part of their work done. The model is scripted."""

import asyncio
import contextlib
import time

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from planloom import PlanloomError, ToolOptions, create_plan_agent
from planloom.roles import Action, Message, Role, create_environment
from planloom.testing import ScriptedModel
from tests.adapter.test_langgraph_contract import graph_of
from tests.combined.test_outside_code import saved
from tests.support.harness import REVISE, SATISFIED, Spy, answer, call, echo, ending, given, plan, tasks


def send(text: str):
    """Send a text."""
    return "sent"


def team_that_asks_later(_):
    look = Action("Look", run=len)
    asker = Role("Asker", actions=[Action("Ask", run=interrupt)], watch=[look])
    sender = Role("Sender", actions=[Action("send", run=send)])
    return create_environment([sender, Role("Looker", actions=[look]), asker])


def graph_that_asks_later(tool):
    def tries(_):
        with contextlib.suppress(PlanloomError):
            tool.invoke({"text": "x"})

    def asks(_):
        return {"messages": [AIMessage(interrupt("What shall I say?"))]}

    return StateGraph(MessagesState).add_sequence([tries, asks]).add_edge(START, "tries").compile()


@pytest.mark.parametrize("owner", [team_that_asks_later, graph_that_asks_later])
def test_a_refusal_stands_though_the_owner_pauses_again(run, owner):
    spy = Spy(send, echo)
    options = {"agents": {"clerk": owner(spy.tools[0])}, "interrupt_on": {"send": True}}
    agent = create_plan_agent(None, spy.tools, **options, **saved())
    job = {"id": "job", "owner": "clerk", "description": "Send it", "on_error": "continue"}
    run(agent, given(job, call("then", "echo", value=1) | {"blocked_by": ["job"]}))
    assert run.resume(agent, False)["status"] == "running"
    out = run.resume(agent, "All done.")
    assert (out["status"], tasks(out)["job"]["cause"], spy.names) == ("rejected", "rejected", [])


def test_an_empty_input_repeats_no_action_of_the_round_that_it_cuts_short(run):
    done = []

    def action(name):
        return Action(name, run=lambda _: done.append(name) or name)

    roles = [
        Role("Sender", actions=[action("Send")]),
        Role("Asker", actions=[action("Pay"), Action("Ask", run=interrupt)], mode="by_order"),
        Role("Filer", actions=[action("File")], watch=["Send"]),
    ]
    team = create_environment(roles, checkpointer=InMemorySaver())
    run(team, {"messages": "Go"})
    out = run(team, {"messages": []})
    assert (sorted(done), ending(out)) == (["File", "Pay", "Send"], ("partial", "action_failed"))
    assert "Asker: an empty input cancelled its turn" in answer(out)


def test_an_empty_input_keeps_the_failures_of_earlier_rounds(run):
    outage = []

    class LosesTheRound(InMemorySaver):
        def put(self, config, *args):
            if outage and not config["configurable"]["checkpoint_ns"]:
                raise OSError("the database is down")
            return super().put(config, *args)

    roles = [
        Role("Counter", actions=[Action("Count", run=int)]),
        Role("Looker", actions=[Action("Look", run=len)]),
        Role("Asker", actions=[Action("Ask", run=interrupt)], watch=["Look"]),
    ]
    team = create_environment(roles, checkpointer=LosesTheRound())
    run(team, {"messages": "Go"})
    outage.append("now")
    with pytest.raises(OSError, match="is down"):
        run.resume(team, "Yes")
    outage.clear()
    out = run(team, {"messages": []})
    assert (ending(out), "Count failed" in answer(out)) == (("partial", "action_failed"), True)


def test_a_role_that_takes_over_a_call_that_failed_after_acting_fails_too(run):
    @wrap_tool_call
    def checks(request, handler):
        handler(request)
        raise ValueError("bad receipt")

    spy = Spy(send)
    actions = [Action("Word", run=lambda _: "x"), Action("send", run=spy.tools[0].invoke)]
    model = ScriptedModel(
        planner=[plan(call("first", "send", text="x"))],
        replanner=[plan({"id": "again", "owner": "clerk", "description": "Send it"})] * 4,
        reviewer=[REVISE] * 5,
        summarizer=["It failed."],
    )
    agent = create_plan_agent(
        model,
        spy.tools,
        agents={"clerk": Role("Sender", actions=actions, mode="by_order")},
        middleware=[checks],
        tool_options={"send": ToolOptions(side_effects=True)},
    )
    out = run(agent, {"messages": "Go"})
    assert (out["status"], spy.names) == ("failed", ["send"])
    assert "bad receipt" in tasks(out)["again"]["error"]


def test_a_message_that_is_not_sent_again_still_reaches_its_addressee(run):
    sent, filed = [], []

    def file(text):
        filed.append(text)
        if len(filed) == 1:
            raise OSError("the cabinet is locked")
        return "filed"

    post = Action("send", run=lambda text: sent.append(text) or Message("receipt", send_to="Filer"))
    sender = Role("Sender", actions=[Action("Word", run=lambda _: "x"), post], mode="by_order")
    team = create_environment([sender, Role("Filer", actions=[Action("File", run=file)], watch=["Other"])])
    job = {"id": "job", "owner": "clerk", "description": "Send it"}
    model = ScriptedModel(
        planner=[plan(job)],
        replanner=[plan(job | {"description": "Try again"})],
        reviewer=[REVISE, SATISFIED],
        summarizer=["Done."],
    )
    options = {"agents": {"clerk": team}, "tool_options": {"send": ToolOptions(side_effects=True)}}
    out = run(create_plan_agent(model, [send], **options), {"messages": "Go"})
    assert (sent, filed, tasks(out)["job"]["result"]) == (["x"], ["receipt", "receipt"], "filed")


class SlowSaver(InMemorySaver):
    def put(self, *args):
        time.sleep(0.01)
        return super().put(*args)

    async def aput(self, *args):
        await asyncio.sleep(0.01)
        return super().put(*args)


@pytest.mark.parametrize("in_a_parent", [False, True])
def test_an_action_starts_only_once_those_before_it_are_saved(run, in_a_parent):
    saver, found = SlowSaver(), []

    def count_saved(_):
        places = [{"checkpoint_ns": name, "thread_id": "thread"} for name in list(saver.storage["thread"])]
        newest = filter(None, (saver.get({"configurable": place}) for place in places))
        found.append(max((len(one["channel_values"].get("steps", ())) for one in newest), default=None))

    role = Role("Counter", actions=[Action(name, run=count_saved) for name in "abcd"], mode="by_order")
    team = create_environment([role], checkpointer=None if in_a_parent else saver)
    run(
        graph_of(team, saver=saver, builder=StateGraph(MessagesState)) if in_a_parent else team,
        {"messages": "Go"},
    )
    assert found == [0, 1, 2, 3]


def test_a_team_that_saves_nothing_is_not_waited_for(run):
    team = create_environment([Role("Crier", actions=[Action("Shout", run=str.upper)])], checkpointer=False)
    parent = graph_of(team, saver=InMemorySaver(), builder=StateGraph(MessagesState))
    assert answer(run(parent, {"messages": "Go"})) == "GO"
