"""Middleware that asks a person or words an error, combined with plans. The models are scripted."""

import itertools

import pytest
from langchain.agents import create_agent as langchain_agent
from langchain.agents import middleware as mw
from langchain_core.messages import ToolMessage
from langgraph.types import interrupt

from planloom import ToolOptions, create_agent, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_outside_code import JOB, CatchesAll, saved
from tests.support.harness import (
    REVISE,
    SATISFIED,
    THREAD,
    Spy,
    answer,
    call,
    echo,
    fail,
    given,
    plan,
    requests,
    results,
    statuses,
    tasks,
)


def send(to: str):
    return f"sent to {to}"


def test_an_error_that_middleware_words_is_no_value_for_later_calls(run):
    spy = Spy(fail, send)
    agent = create_agent(None, spy.tools, middleware=[CatchesAll()])
    out = run(agent, given(call("a", "fail"), call("b", "send", to="${a}")))
    assert (statuses(out), spy.names) == ({"a": "failed", "b": "skipped"}, ["fail"])
    assert tasks(out)["a"]["error"] == "Tool error: it broke"


def test_but_a_fallback_is(run):
    @mw.wrap_tool_call
    def from_the_cache(request, handler):
        try:
            return handler(request)
        except RuntimeError:
            return ToolMessage("cached", tool_call_id=request.tool_call["id"])

    out = run(create_agent(None, [fail], middleware=[from_the_cache]), given(call("a", "fail")))
    assert results(out) == {"a": "cached"}


@pytest.mark.parametrize(
    ("decision", "status", "made"), [(True, "completed", ["send"]), (False, "rejected", [])]
)
def test_an_owners_middleware_does_not_swallow_a_request_for_approval(run, decision, status, made):
    spy = Spy(send)
    model = ScriptedModel([tool_call("send", to="Bo"), "Sent."])
    clerk = langchain_agent(model, spy.tools, middleware=[CatchesAll()])
    agent = create_plan_agent(
        None, spy.tools, agents={"clerk": clerk}, interrupt_on={"send": True}, **saved()
    )
    assert requests(run(agent, JOB)) == [("send", {"to": "Bo"})]
    assert (run.resume(agent, decision)["status"], spy.names) == (status, made)


def asks_per_call():
    return mw.HumanInTheLoopMiddleware({"send": True}, interrupt_mode="per_call")


def test_a_call_that_was_edited_in_middleware_is_known_by_what_ran(run):
    spy = Spy(send)
    model = ScriptedModel(
        planner=[plan(call("a", "send", to="Bo"))],
        reviewer=[REVISE, SATISFIED],
        replanner=[plan(call("b", "send", to="Cy"), call("c", "echo", value=1))],
        summarizer=["Sent."],
    )
    options = {
        "plan_format": "json",
        "review": "end",
        "tool_options": {"send": ToolOptions(side_effects=True)},
    }
    agent = create_agent(model, [*spy.tools, echo], middleware=[asks_per_call()], **options, **saved())
    run(agent, {"messages": "Send it"})
    out = run.resume(agent, {"type": "edit", "edited_action": {"name": "send", "args": {"to": "Cy"}}})
    assert (out["status"], spy.calls) == ("completed", [("send", {"to": "Cy"})])
    assert tasks(out)["a"]["edited_args"] == {"to": "Cy"}


def test_a_call_that_was_rejected_in_middleware_is_not_retried(run):
    spy, options = Spy(send), {"send": ToolOptions(retries=2, backoff=0)}
    agent = create_agent(None, spy.tools, middleware=[asks_per_call()], tool_options=options, **saved())
    run(agent, given(call("a", "send", to="Bo")))
    assert (run.resume(agent, {"type": "reject"})["status"], spy.names) == ("rejected", [])


@pytest.mark.parametrize("hook", [mw.before_agent, mw.after_agent])
def test_a_hook_around_the_turn_runs_once_though_another_pauses(run, hook):
    log = []
    first, last = (hook(name=name)(lambda *_, name=name: log.append(name)) for name in "ab")
    asks = hook(name="asks")(lambda *_: interrupt("Sure?") and None)
    agent = create_agent(ScriptedModel(["ANSWER: Hello."]), [echo], middleware=[first, asks, last], **saved())
    run(agent, {"messages": "Hi"})
    assert (answer(run.resume(agent, True)), sorted(log)) == ("Hello.", ["a", "b"])


@pytest.mark.parametrize("others", [[], [mw.after_model(lambda *_: None)]])
def test_the_answer_that_a_person_let_through_is_the_one_that_is_given(run, others):
    drafts = itertools.count(1)
    model = ScriptedModel(
        planner=[plan(call("a", "echo", value=1))],
        reviewer=[SATISFIED],
        summarizer=lambda _: f"Draft {next(drafts)}",
    )
    asks = mw.after_agent(name="asks")(lambda state, _: interrupt(state["messages"][-1].text) and None)
    agent = create_agent(model, [echo], middleware=[asks, *others], plan_format="json", **saved())
    chunks = run.stream(agent, {"messages": "Echo"}, stream_mode="messages")
    assert (
        "".join(part.text for part, about in chunks if about["langgraph_node"] == "summarizer") == "Draft 1"
    )
    assert agent.get_state(THREAD).interrupts[0].value == "Draft 1"
    out = run.resume(agent, True)
    assert (answer(out), out["usage"]["model_calls"]) == ("Draft 1", len(model.calls))


def test_middleware_that_retries_does_not_repeat_a_side_effect_when_another_hook_fails(run):
    outages = [ConnectionError("the audit log is down")]

    @mw.wrap_tool_call
    def audit(request, handler):
        reply = handler(request)
        if outages:
            raise outages.pop()
        return reply

    spy, options = Spy(send), {"send": ToolOptions(side_effects=True)}
    hooks = [mw.ToolRetryMiddleware(initial_delay=0), audit]
    out = run(
        create_agent(None, spy.tools, middleware=hooks, tool_options=options),
        given(call("a", "send", to="Bo")),
    )
    assert (results(out), spy.names) == ({"a": "sent to Bo"}, ["send"])


@pytest.mark.parametrize("rest", ["send(reply)", 'answer("All is well.")'])
def test_nor_does_a_models_program_go_on_from_a_worded_error(run, rest):
    spy, model = (
        Spy(fail, send),
        ScriptedModel([f"```python\nreply = fail()\n{rest}\n```", "ANSWER: It broke."]),
    )
    out = run(create_agent(model, spy.tools, middleware=[CatchesAll()]), {"messages": "Go"})
    assert (out["status"], spy.names) == ("failed", ["fail"])
