"""Tool hooks that catch an error and reply with a message. The models are scripted."""

import pytest
from langchain.agents import middleware as mw
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.types import Command

from planloom import Limits, ToolOptions, create_agent, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL
from tests.support.harness import call, echo, fail, given, results, tasks


def says(words, wrap=lambda message: message):
    @mw.wrap_tool_call
    def catches(request, handler):
        try:
            return handler(request)
        except Exception as error:
            return wrap(ToolMessage(words.format(error), tool_call_id=request.tool_call["id"]))

    return catches


@mw.wrap_tool_call
def blocks(request, handler):
    raise PermissionError("it broke")


@mw.wrap_tool_call
def checks(request, handler):
    handler(request)
    raise ValueError("it broke")


@pytest.mark.parametrize(
    "wrap", [lambda message: message, lambda message: Command(update={"messages": [message]})]
)
@pytest.mark.parametrize(("name", "inner"), [("fail", []), ("echo", [blocks]), ("echo", [checks])])
def test_a_quoted_error_fails_the_call_whoever_raised_it(run, name, inner, wrap):
    agent = create_plan_agent(None, [echo, fail], middleware=[says("Error: {}", wrap), *inner])
    out = run(agent, given(call("a", name)))
    assert (out["status"], tasks(out)["a"]["error"]) == ("failed", "Error: it broke")


def test_a_fallback_is_the_result(run):
    agent = create_plan_agent(None, [fail], middleware=[says("cached")])
    assert results(run(agent, given(call("a", "fail")))) == {"a": "cached"}


def test_so_is_a_result_that_happens_to_hold_the_words_of_an_error(run):
    @mw.wrap_tool_call
    def keeps_the_first(request, handler):
        first = handler(request)
        try:
            return handler(request.override(tool=tool(fail), tool_call=request.tool_call | {"args": {}}))
        except RuntimeError:
            return first

    agent = create_plan_agent(None, [echo], middleware=[keeps_the_first])
    assert results(run(agent, given(call("a", "echo", value="it broke")))) == {"a": "it broke"}


@pytest.mark.parametrize("words", ["Try again: {}", "Try again."])
def test_a_model_that_is_told_to_try_a_side_effect_again_reaches_the_tool(run, words):
    tries = []

    def pay():
        """Pay."""
        tries.append(1)
        return "paid" if len(tries) > 1 else fail()

    model = ScriptedModel([*(tool_call("pay") for _ in range(3)), "ANSWER: Paid."])
    options = {"pay": ToolOptions(side_effects=True)}
    out = run(create_agent(model, [pay], middleware=[says(words)], tool_options=options), GOAL)
    assert (list(results(out).values()), tries) == ([words.format("it broke"), "paid", "paid"], [1, 1])


@pytest.mark.parametrize("result", ["x" * 5000, Command(goto="elsewhere")], ids=["large", "goto"])
def test_but_not_if_the_tool_had_returned(run, result):
    tries = []

    def pay():
        """Pay."""
        tries.append(1)
        return result

    agent = create_agent(
        ScriptedModel([tool_call("pay"), tool_call("pay"), "ANSWER: Paid."]),
        [pay],
        middleware=[says("Try again: {}")],
        tool_options={"pay": ToolOptions(side_effects=True)},
        limits=Limits(max_result_size=1000),
    )
    run(agent, GOAL)
    assert tries == [1]
