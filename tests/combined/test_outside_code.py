"""Middleware, tools and owners that hide a failure, a pause or a finished call. The models are scripted."""

import dataclasses
import operator
from typing import Annotated

import pytest
from langchain.agents import AgentState
from langchain.agents import create_agent as langchain_agent
from langchain.agents import middleware as mw
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from planloom import AgentState as PlanState
from planloom import Limits, ToolOptions, create_agent, create_plan_agent
from planloom.roles import Action, Role, create_environment
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import Spy, call, echo, ending, given, requests, results, statuses, tasks

JOB = given({"id": "job", "description": "Do it", "owner": "clerk"})


def saved():
    return {"checkpointer": InMemorySaver(), "store": InMemoryStore()}


class CatchesAll(mw.AgentMiddleware):
    """The error handler of LangChain's guides."""

    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except Exception as error:
            return ToolMessage(f"Tool error: {error}", tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except Exception as error:
            return ToolMessage(f"Tool error: {error}", tool_call_id=request.tool_call["id"])


def pay():
    raise TimeoutError


def test_middleware_that_catches_everything_does_not_hide_an_unknown_outcome(run):
    spy = Spy(pay, echo)
    agent = create_agent(None, spy.tools, middleware=[CatchesAll()], at_most_once=["pay"], **saved())
    out = run(agent, given(call("paid", "pay"), call("receipt", "echo", value="${paid}")))
    assert (requests(out)[0][0], spy.names) == ("unknown_outcome", ["pay"])


def test_nor_a_spent_budget(run):
    agent = create_agent(None, [echo], middleware=[CatchesAll()], limits=Limits(max_tool_calls=1))
    out = run(agent, given(call("a", "echo", value=1), call("b", "echo", value="${a}")))
    assert ending(out) == ("partial", "max_tool_calls")


def test_nor_a_tools_own_question(run):
    def confirm():
        return interrupt("Sure?")

    agent = create_agent(None, Spy(confirm).tools, middleware=[CatchesAll()], **saved())
    assert run(agent, given(call("a", "confirm")))["__interrupt__"][0].value == "Sure?"
    assert results(run.resume(agent, "yes")) == {"a": "yes"}


class Logged(AgentState):
    log: Annotated[list, operator.add]


@dataclasses.dataclass
class DataclassUpdate:
    log: list


class ModelUpdate(BaseModel):
    log: list


@pytest.mark.parametrize(
    ("command", "status", "log"),
    [
        (Command(update=[("log", [1]), ("log", [2])]), "completed", [1, 2]),
        (Command(update=DataclassUpdate([1])), "completed", [1]),
        (Command(update=ModelUpdate(log=[1])), "completed", [1]),
        (Command(update={"log": [1]}, goto="elsewhere"), "failed", [1]),
        (Command(update={"log": [object()]}), "failed", []),
        (Command(update={"messages": [3]}), "failed", []),
    ],
)
def test_a_command_of_any_form_keeps_its_writes_and_its_call_is_made_once(run, command, status, log):
    def send():
        return command

    spy, options = Spy(send), {"send": ToolOptions(side_effects=True, retries=1, backoff=0)}
    agent = create_agent(None, spy.tools, state_schema=Logged, tool_options=options)
    out = run(agent, given(call("a", "send")))
    assert (statuses(out), out["log"], spy.names) == ({"a": status}, log, ["send"])


def graph_that_returns(command):
    return StateGraph(MessagesState).add_node("only", lambda _: command).add_edge(START, "only").compile()


def test_a_graph_inside_a_tool_may_write_to_its_parent(run):
    inner = graph_that_returns(Command(graph=Command.PARENT, update={"log": [1]}))

    def nested():
        return inner.invoke({"messages": []})

    agent = create_agent(None, Spy(nested).tools, state_schema=Logged, **saved())
    out = run(agent, given(call("a", "nested")))
    assert (out["status"], out["log"]) == ("completed", [1])


def test_an_owners_handoff_fails_its_task_and_keeps_the_work_beside_it(run):
    clerk = graph_that_returns(Command(graph=Command.PARENT, goto="sales"))
    agent = create_plan_agent(None, [echo], agents={"clerk": clerk}, **saved())
    out = run(agent, given(*JOB["tasks_context"]["tasks"], call("a", "echo", value=1)))
    assert statuses(out) == {"job": "failed", "a": "completed"}
    assert "hand over" in tasks(out)["job"]["error"]


@pytest.mark.parametrize(
    ("middleware", "second", "said"),
    [
        (mw.ModelCallLimitMiddleware(run_limit=1), "Done.", "limit"),
        (mw.ToolCallLimitMiddleware(run_limit=1, exit_behavior="end"), tool_call("echo"), "limit"),
        (
            mw.ToolCallLimitMiddleware(tool_name="echo", run_limit=1, exit_behavior="end"),
            tool_call("echo"),
            "limit",
        ),
        (mw.ModelRetryMiddleware(max_retries=0), RuntimeError("it is down"), "it is down"),
    ],
)
def test_an_owner_that_its_middleware_cut_short_has_failed(run, middleware, second, said):
    clerk = langchain_agent(ScriptedModel([tool_call("echo"), second]), [echo], middleware=[middleware])
    out = run(create_plan_agent(None, agents={"clerk": clerk}), JOB)
    assert statuses(out) == {"job": "failed"}
    assert said in tasks(out)["job"]["error"]


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_so_has_one_that_ran_out_of_steps(run):
    clerk = create_react_agent(ScriptedModel([tool_call("echo")] * 6), [echo])
    out = run(create_plan_agent(None, agents={"clerk": clerk}).with_config(recursion_limit=12), JOB)
    assert statuses(out) == {"job": "failed"}
    assert "need more steps" in tasks(out)["job"]["error"]


def test_an_owner_keeps_its_own_limit_on_steps(run):
    model = ScriptedModel([*[tool_call("echo")] * 6, "Done."])
    clerk = langchain_agent(model, [echo]).with_config(recursion_limit=4)
    out = run(create_plan_agent(None, agents={"clerk": clerk}), JOB)
    assert (statuses(out), len(model.calls)) == ({"job": "failed"}, 2)


def test_an_owner_whose_model_recovers_has_not(run):
    retries = mw.ModelRetryMiddleware(max_retries=1, initial_delay=0)
    clerk = langchain_agent(ScriptedModel([RuntimeError("it is down"), "Done."]), middleware=[retries])
    assert results(run(create_plan_agent(None, agents={"clerk": clerk}), JOB)) == {"job": "Done."}


@pytest.mark.parametrize("in_an_owner", [False, True])
def test_a_tool_that_words_its_own_errors_does_not_hide_a_lost_reply(run, in_an_owner):
    def charge(call_id: Annotated[str, InjectedToolCallId]):
        """Charge the card."""
        raise ToolException("no reply") from TimeoutError()

    tool = StructuredTool.from_function(charge, handle_tool_error=True)
    clerk = langchain_agent(ScriptedModel([tool_call("charge"), "It failed."]), [tool])
    agent = create_plan_agent(None, [tool], agents={"clerk": clerk}, at_most_once=["charge"], **saved())
    assert requests(run(agent, JOB if in_an_owner else given(call("a", "charge"))))[0][0] == "unknown_outcome"


def test_an_error_in_a_command_is_no_success_when_an_owner_makes_the_call_again(run):
    made = []

    def charge(call_id: Annotated[str, InjectedToolCallId]):
        """Charge the card."""
        made.append(call_id)
        return Command(update={"messages": [ToolMessage("declined", tool_call_id=call_id, status="error")]})

    clerk = langchain_agent(ScriptedModel([tool_call("charge"), tool_call("charge"), "Done."]), [charge])
    agent = create_plan_agent(None, [charge], agents={"clerk": clerk}, at_most_once=["charge"], **saved())
    assert (statuses(run(agent, JOB)), len(made)) == ({"job": "failed"}, 1)


def test_a_new_request_to_a_paused_environment_does_not_start_the_old_one_again(run):
    paid = []
    actions = [Action("Pay", run=paid.append), Action("Confirm", run=lambda _: interrupt("Sure?"))]
    team = create_environment([Role("Ada", actions=actions, mode="by_order")], checkpointer=InMemorySaver())
    run(team, {"messages": "Bo"})
    run(team, {"messages": "Cy"})
    out = run.resume(team, "yes")
    assert (out["status"], paid) == ("completed", ["Bo", "Cy"])
    first, note, second, *_ = (message["content"] for message in out["memory"]["Ada"])
    assert (first, second) == ("Bo", "Cy")
    assert "Some of its actions may have been done" in note


@pytest.mark.parametrize("pauses", [False, True])
def test_a_handoff_passes_on_the_calls_that_its_program_made_before_it(run, pauses):
    def transfer(runtime: ToolRuntime):
        """Hand over to sales."""
        if pauses:
            interrupt("Sure?")
        done = ToolMessage("Transferred", tool_call_id=runtime.tool_call_id)
        history = [*runtime.state["messages"], done]
        return Command(goto="sales", graph=Command.PARENT, update={"messages": history})

    desk = create_agent(ScriptedModel(['```python\necho("a")\necho("b")\ntransfer()\n```']), [echo, transfer])
    graph = StateGraph(MessagesState).add_node("desk", desk).add_node("sales", lambda _: None)
    graph = graph.add_edge(START, "desk").compile(InMemorySaver())
    out = run(graph, {"messages": "Go"})
    out = run.resume(graph, True) if pauses else out
    assert [message.text for message in out["messages"]] == ["Go", "", "a", "", "b", "", "Transferred"]


class SharedPlan(MessagesState):
    tasks_context: dict


def test_a_handoff_tells_the_parent_how_its_own_turn_ended(run):
    def transfer():
        """Hand over to sales."""
        return Command(goto="sales", graph=Command.PARENT)

    desk = create_agent(ScriptedModel(["UNABLE: No.", "```python\ntransfer()\n```"]), [transfer])
    graph = StateGraph(PlanState).add_node("desk", desk).add_node("sales", lambda _: None)
    graph = graph.add_edge(START, "desk").compile(InMemorySaver())
    assert run(graph, {"messages": "Fly"})["status"] == "failed"
    out = run(graph, {"messages": "Buy"})
    assert (out["status"], out["stop_reason"]) == ("completed", None)


def test_a_parents_plan_that_ended_in_a_handoff_does_not_run_again(run):
    def transfer():
        """Hand over to sales."""
        return Command(goto="sales", graph=Command.PARENT)

    spy = Spy(echo)
    desk = create_agent(ScriptedModel(["ANSWER: Hello."]), [*spy.tools, transfer])
    graph = StateGraph(SharedPlan).add_node("desk", desk).add_node("sales", lambda _: None)
    graph = graph.add_edge(START, "desk").compile(InMemorySaver())
    run(graph, {"messages": "Go", "tasks_context": {"program": "echo('a')\ntransfer()"}})
    assert (run(graph, {"messages": "Hi"})["messages"][-1].text, spy.names) == ("Hello.", ["echo"])


@pytest.mark.parametrize(
    ("state", "handed", "echoed"),
    [
        (SharedPlan, {"program": "echo('b')"}, ["a", "b"]),
        (PlanState, {"program": "echo('b')"}, ["a", "b"]),
        (SharedPlan, {"tasks": [{"id": "t1", "tool": "echo", "args": {"value": "b"}}]}, ["a", "b"]),
        (PlanState, {"tasks": [{"id": "s1", "tool": "echo", "args": {"value": "b"}}]}, ["a", "b"]),
        (SharedPlan, None, ["a"]),
        (PlanState, None, ["a"]),
    ],
)
def test_a_handoff_brings_its_own_plan_to_the_next_agent(run, state, handed, echoed):
    def transfer(runtime: ToolRuntime):
        """Hand over to sales."""
        update = {"tasks_context": handed or runtime.state["tasks_context"]}
        return Command(goto="sales", graph=Command.PARENT, update=update)

    spy = Spy(echo)
    desk = create_agent(ScriptedModel([]), [*spy.tools, transfer])
    sales = create_agent(ScriptedModel(lambda _: "ANSWER: Sold."), spy.tools)
    graph = StateGraph(state).add_node("desk", desk).add_node("sales", sales).add_edge(START, "desk")
    first = {"id": "t1", "tool": "echo", "args": {"value": "a"}}
    tasks = [first, {"id": "t2", "tool": "transfer", "blocked_by": ["t1"]}]
    run(graph.compile(InMemorySaver()), {"messages": "Go", "tasks_context": {"tasks": tasks}})
    assert [args["value"] for _, args in spy.calls] == echoed


@pytest.mark.parametrize("state", [SharedPlan, PlanState])
def test_a_models_plan_that_a_handoff_passes_on_does_not_run_again(run, state):
    def transfer(runtime: ToolRuntime):
        """Hand over to sales."""
        update = {"tasks_context": runtime.state["tasks_context"]}
        return Command(goto="sales", graph=Command.PARENT, update=update)

    spy = Spy(echo)
    model = ScriptedModel(["```python\necho('a')\ntransfer()\n```", "ANSWER: Hello."])
    graph = StateGraph(state).add_node("desk", create_agent(model, [*spy.tools, transfer]))
    graph = graph.add_node("sales", lambda _: None).add_edge(START, "desk").compile(InMemorySaver())
    run(graph, {"messages": "Go"})
    assert (run(graph, {"messages": "Hi"})["messages"][-1].text, spy.names) == ("Hello.", ["echo"])


@pytest.mark.parametrize("state", [MessagesState, SharedPlan, PlanState])
@pytest.mark.parametrize("is_listed", [False, True])
def test_nor_does_one_that_a_handoff_sends_with_the_whole_state(run, state, is_listed):
    def transfer(runtime: ToolRuntime):
        """Hand over to sales."""
        send = Send("sales", {**runtime.state})
        return Command(goto=[send] if is_listed else send, graph=Command.PARENT)

    spy = Spy(echo)
    desk = create_agent(ScriptedModel(["```python\necho('a')\ntransfer()\n```"]), [*spy.tools, transfer])
    sales = create_agent(ScriptedModel(["ANSWER: Sold."]), spy.tools)
    graph = StateGraph(state).add_node("desk", desk).add_node("sales", sales).add_edge(START, "desk")
    out = run(graph.compile(InMemorySaver()), {"messages": "Go"})
    assert (out["messages"][-1].text, spy.names) == ("Sold.", ["echo"])


def test_a_handoff_of_the_whole_state_tells_the_parent_how_the_turn_ended(run):
    def transfer(runtime: ToolRuntime):
        """Hand over to sales."""
        return Command(goto="sales", graph=Command.PARENT, update={**runtime.state})

    desk = create_agent(ScriptedModel(["```python\ntransfer()\n```"]), [transfer])
    graph = StateGraph(PlanState).add_node("desk", desk).add_node("sales", lambda _: None)
    out = run(graph.add_edge(START, "desk").compile(InMemorySaver()), {"messages": "Go"})
    assert (out["status"], out["stop_reason"]) == ("completed", None)


def test_an_agent_that_a_tool_gives_the_whole_state_does_not_run_the_callers_plan(run):
    spy = Spy(echo)
    helper = create_agent(ScriptedModel(["ANSWER: Helped."]), spy.tools)

    def delegate(runtime: ToolRuntime):
        """Ask the helper."""
        return helper.invoke({**runtime.state, "messages": "Help"})["messages"][-1].text

    model = ScriptedModel(["```python\necho('a')\nsaid = delegate()\necho(said)\nanswer(said)\n```"])
    out = run(create_agent(model, [*spy.tools, delegate]), {"messages": "Go"})
    assert (out["status"], [args["value"] for _, args in spy.calls]) == ("completed", ["a", "Helped."])


@pytest.mark.parametrize("kind", ["agent", "nested"])
@pytest.mark.parametrize(("limit", "status"), [(3, "completed"), (2, "failed")])
def test_an_owners_call_is_counted_once_however_often_it_pauses(run, kind, limit, status):
    def confirm():
        """Ask twice."""
        return [interrupt("Sure?"), interrupt("Really?")]

    if kind == "agent":
        replies = [tool_call("confirm"), tool_call("confirm"), tool_call("confirm"), "Done."]
        clerk = langchain_agent(ScriptedModel(replies), [confirm])
    else:
        program = "```python\nconfirm()\nconfirm()\nanswer(confirm())\n```"
        clerk = create_plan_agent(
            ScriptedModel(planner=[program], summarizer=["Cut short."]),
            [confirm],
            review="failures",
            max_concurrency=1,
        )
    agent = create_plan_agent(
        None, [], agents={"clerk": clerk}, limits=Limits(max_tool_calls=limit), **saved()
    )
    out = run(agent, JOB)
    while pauses := out.get("__interrupt__"):
        out = run.resume(agent, {pauses[0].id: "yes"})
    assert (statuses(out)["job"], out["usage"]["tool_calls"]) == (status, limit)
