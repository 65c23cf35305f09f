"""Hooks that let a person check what a tool or a model gave. The models are scripted."""

import datetime
import itertools
import threading
from typing import Any

import pytest
from langchain.agents import middleware as mw
from langchain_core.messages import ToolMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from planloom import AgentState, ToolOptions, create_agent, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_outside_code import saved
from tests.support.harness import THREAD, Spy, call, echo, given, results, tasks


def checked(reply):
    verdict = interrupt(reply.text)
    return reply if verdict == "good" else ToolMessage(verdict, tool_call_id=reply.tool_call_id)


class Checks(mw.AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        return checked(handler(request))


class ChecksAsync(mw.AgentMiddleware):
    async def awrap_tool_call(self, request, handler):
        return checked(await handler(request))


def payments():
    numbers = itertools.count(1)

    def pay(amount: int):
        return {"receipt": next(numbers)}

    return Spy(pay)


def asked(out):
    return sorted(pause.value for pause in out["__interrupt__"])


def to_all(out, answer):
    return {pause.id: answer for pause in out["__interrupt__"]}


@pytest.mark.parametrize("build", [create_agent, create_plan_agent])
@pytest.mark.parametrize("hooks", [[Checks()], [ChecksAsync()], [Checks(), ChecksAsync()]])
def test_a_result_that_a_person_checks_is_made_once(run, build, hooks):
    spy = payments()
    agent = build(None, spy.tools, middleware=hooks, **saved())
    run(agent, given(call("a", "pay", amount=1)))
    out = run(agent, None)
    for _ in hooks:
        assert asked(out) == ['{"receipt": 1}']
        out = run.resume(agent, "good")
    assert (results(out), spy.names) == ({"a": {"receipt": 1}}, ["pay"])
    assert (out["usage"]["tool_calls"], tasks(out)["a"]["attempts"]) == (1, 1)


def test_so_is_each_item_and_each_call_of_a_step_inside_a_parent_graph(run):
    spy = payments()
    model = ScriptedModel(executor=[tool_call("pay", amount=1), "Paid."])
    agent = create_plan_agent(None, spy.tools, models={"executor": model}, middleware=[Checks()])
    parent = StateGraph(AgentState).add_node("agent", agent).add_edge(START, "agent").compile(**saved())
    items = call("a", "pay", amount="${item}") | {"for_each": [1, 1]}
    out = run(parent, given(items, {"id": "b", "subject": "Pay"}))
    out = run.resume(parent, to_all(out, "good"))
    assert (out["status"], len(spy.calls), out["usage"]["tool_calls"]) == ("completed", 3, 3)


@pytest.mark.parametrize("with_the_answer", [True, False])
def test_nor_does_an_edit_of_the_state_repeat_it(run, with_the_answer):
    spy = payments()
    agent = create_plan_agent(None, [*spy.tools, echo], middleware=[Checks()], **saved())
    out = run(agent, given(call("a", "pay", amount=1)))
    update = given(call("b", "echo", value=1))
    if with_the_answer:
        out = run(agent, Command(resume=to_all(out, "good"), update=update))
    else:
        agent.update_state(THREAD, update)
        out = run(agent, None)
    while "__interrupt__" in out:
        out = run.resume(agent, to_all(out, "good"))
    assert (results(out)["a"], spy.names) == ({"receipt": 1}, ["pay"])


@pytest.mark.parametrize("options", [{}, {"at_most_once": ["pay"]}])
def test_the_answer_to_a_tools_own_question_is_not_given_to_the_hook(run, options):
    paid = []

    def pay():
        """Pay."""
        paid.append(interrupt("Pay?"))
        return "paid"

    agent = create_plan_agent(None, [pay], middleware=[Checks()], **options, **saved())
    run(agent, given(call("a", "pay")))
    assert asked(run.resume(agent, "good")) == ["paid"]
    assert (results(run.resume(agent, "withheld")), paid) == ({"a": "withheld"}, ["good"])


@pytest.mark.parametrize(("side_effects", "last"), [(False, 2), (True, 1)])
def test_a_person_can_have_a_read_made_again(run, side_effects, last):
    @mw.wrap_tool_call
    def until_good(request, handler):
        while interrupt((reply := handler(request)).text) != "good":
            pass
        return reply

    spy, options = payments(), {"pay": ToolOptions(side_effects=side_effects)}
    agent = create_plan_agent(None, spy.tools, middleware=[until_good], tool_options=options, **saved())
    run(agent, given(call("a", "pay", amount=1)))
    assert asked(run.resume(agent, "again")) == [f'{{"receipt": {last}}}']
    assert (results(run.resume(agent, "good")), len(spy.calls)) == ({"a": {"receipt": last}}, last)


def ask_about(reply):
    if reply.tool_calls:
        interrupt(reply.tool_calls[0]["args"])


@mw.after_model
def after_the_model(state, _):
    ask_about(state["messages"][-1])


@mw.wrap_model_call
def around_the_model(request, handler):
    response = handler(request)
    ask_about(response.result[-1])
    return response


@pytest.mark.filterwarnings("ignore:.*model steps")
@pytest.mark.parametrize("build", [create_agent, create_plan_agent])
@pytest.mark.parametrize("hook", [after_the_model, around_the_model])
def test_a_step_makes_the_call_that_a_person_saw(run, build, hook):
    spy, amounts = payments(), itertools.count(1)

    def reply(made):
        return "Paid." if spy.calls else tool_call("pay", amount=next(amounts))

    model = ScriptedModel(executor=reply)
    agent = build(None, spy.tools, models={"executor": model}, middleware=[hook], **saved())
    assert asked(run(agent, given({"id": "a", "subject": "Pay"}))) == [{"amount": 1}]
    out = run.resume(agent, True)
    assert (spy.calls, out["usage"]["model_calls"]) == ([("pay", {"amount": 1})], len(model.calls))


def test_a_hook_may_give_a_side_effect_an_argument_that_is_not_json(run):
    def book(day: datetime.date):
        return f"booked {day}"

    @mw.wrap_tool_call
    def fixes_the_day(request, handler):
        changed = request.tool_call | {"args": {"day": datetime.date(2030, 1, 2)}}
        return handler(request.override(tool_call=changed))

    spy, options = Spy(book), {"book": ToolOptions(side_effects=True)}
    hooks = [Checks(), fixes_the_day]
    agent = create_plan_agent(None, spy.tools, middleware=hooks, tool_options=options, **saved())
    run(agent, given(call("a", "book", day="2030-01-01")))
    assert (results(run.resume(agent, "good")), spy.names) == ({"a": "booked 2030-01-02"}, ["book"])


def test_a_task_that_is_skipped_while_its_result_is_checked_says_that_it_acted(run):
    agent = create_plan_agent(None, payments().tools, middleware=[Checks()], **saved())
    run(agent, given(call("a", "pay", amount=1)))
    agent.update_state(THREAD, given({"id": "a", "status": "skipped"}))
    task = tasks(run(agent, None))["a"]
    assert "it had made calls" in task["error"]
    assert "receipt" not in str(task)


@pytest.mark.parametrize("options", [{}, {"at_most_once": ["send"]}])
def test_a_side_effect_that_is_given_an_iterator_is_not_repeated(options):
    sent = []

    def send(lines: Any):
        """Send."""
        sent.append("".join(lines))
        return sent[-1]

    @mw.wrap_tool_call
    def in_parts(request, handler):
        parts = [{"args": {"lines": iter(text)}} for text in ("a" if options else "ab")]
        replies = [checked(handler(request.override(tool_call=request.tool_call | part))) for part in parts]
        return replies[-1]

    declared = {"send": ToolOptions(side_effects=True)}
    agent = create_plan_agent(
        None, [send], middleware=[in_parts], tool_options=declared, **options, **saved()
    )
    out, shown = agent.invoke(given(call("a", "send", lines="")), THREAD), []
    while "__interrupt__" in out:
        shown += asked(out)
        out = agent.invoke(Command(resume="good"), THREAD)
    assert (out["status"], sent, shown) == ("completed", *[["a"] if options else ["a", "b"]] * 2)


@pytest.mark.parametrize("at_most_once", [[], ["send"]])
def test_a_tool_is_given_the_very_object_that_a_hook_passes(at_most_once):
    class Outbox:
        def __init__(self):
            self.lock, self.sent = threading.Lock(), []

    def send(to: str, outbox=None):
        """Send."""
        outbox.sent.append(to)

    @mw.wrap_tool_call
    def with_outbox(request, handler):
        args = request.tool_call["args"] | {"outbox": outbox}
        return handler(request.override(tool_call=request.tool_call | {"args": args}))

    outbox = Outbox()
    agent = create_plan_agent(None, [send], middleware=[with_outbox], at_most_once=at_most_once, **saved())
    out = agent.invoke(given(call("a", "send", to="ann")), THREAD)
    assert (out["status"], outbox.sent) == ("completed", ["ann"])


@pytest.mark.parametrize("edit", [False, True])
def test_a_call_that_a_limit_let_start_is_not_refused_after_a_pause(run, edit):
    spy = Spy(echo)

    class ChecksOne(mw.AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            reply = handler(request)
            return checked(reply) if reply.text == "a" else reply

    model = ScriptedModel(["```python\nx = [echo(value=v) for v in ['a', 'b']]\n```", "ANSWER: Done."])
    limit = mw.ToolCallLimitMiddleware(thread_limit=2)
    agent = create_agent(model, spy.tools, middleware=[ChecksOne(), limit], max_concurrency=1, **saved())
    assert asked(run(agent, {"messages": "Echo both."})) == ["a"]
    if edit:
        agent.update_state(THREAD, {"messages": [("user", "Go on.")]})
        assert asked(run(agent, None)) == ["a"]
    out = run.resume(agent, "good")
    assert (out["status"], results(out), len(spy.calls)) == ("completed", {"x": ["a", "b"]}, 2)
    assert agent.get_state(THREAD).values["thread_tool_call_count"] == {"__all__": 2}


def test_a_hook_that_goes_on_with_its_next_iterator_has_that_one_sent():
    sent, left = [], ["a", "b"]

    def send(lines: Any):
        """Send."""
        sent.append("".join(lines))

    @mw.wrap_tool_call
    def in_parts(request, handler):
        while left:
            part = {"args": {"lines": iter(left.pop(0))}}
            reply = checked(handler(request.override(tool_call=request.tool_call | part)))
        return reply

    declared = {"send": ToolOptions(side_effects=True)}
    agent = create_plan_agent(None, [send], middleware=[in_parts], tool_options=declared, **saved())
    agent.invoke(given(call("a", "send", lines="")), THREAD)
    assert (agent.invoke(Command(resume="good"), THREAD)["status"], sent) == ("completed", ["a", "b"])
