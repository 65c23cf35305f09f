"""A tool hook that asks a person whether to try a failed side effect again."""

import operator
from typing import Annotated

import pytest
from langchain.agents import AgentState
from langchain.agents import middleware as mw
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.types import Command, interrupt

from planloom import ToolOptions, create_agent, create_plan_agent
from tests.combined.test_outside_code import saved
from tests.support.harness import call, given, tasks

ACTS = {"pay": ToolOptions(side_effects=True)}


class Asks(mw.AgentMiddleware):
    def __init__(self, kind):
        self.kind = kind

    def wrap_tool_call(self, request, handler):
        while True:
            try:
                return handler(request)
            except self.kind as error:
                if not interrupt(str(error)):
                    raise


@pytest.mark.parametrize(
    ("answers", "status", "starts"),
    [([False], "failed", 1), ([True, False], "failed", 2), ([True, True], "completed", 3)],
)
def test_the_call_is_made_again_only_on_a_yes(run, answers, status, starts):
    tries = []

    def pay():
        """Pay."""
        tries.append(1)
        if len(tries) < 3:
            raise TimeoutError(f"try {len(tries)}")
        return "paid"

    agent = create_plan_agent(None, [pay], middleware=[Asks(TimeoutError)], tool_options=ACTS, **saved())
    out = run(agent, given(call("a", "pay")))
    for number, answer in enumerate(answers, 1):
        assert [pause.value for pause in out["__interrupt__"]] == [f"try {number}"]
        out = run.resume(agent, answer)
    assert (out["status"], len(tries), out["usage"]["tool_calls"]) == (status, starts, starts)
    assert tasks(out)["a"]["error"] == (f"TimeoutError: try {starts}" if status == "failed" else None)


class Till(AgentState):
    declined: Annotated[int, operator.add]


@pytest.mark.parametrize("at_most_once", [[], ["pay"]])
def test_what_the_failed_call_wrote_is_kept_once(run, at_most_once):
    tries = []

    def pay(runtime: ToolRuntime):
        """Pay."""
        tries.append(1)
        reply = ToolMessage("declined", tool_call_id=runtime.tool_call_id, status="error")
        return Command(update={"declined": 1, "messages": [reply]})

    options = {"state_schema": Till, "tool_options": ACTS, "at_most_once": at_most_once}
    agent = create_agent(None, [pay], middleware=[Asks(Exception)], **options, **saved())
    run(agent, given(call("a", "pay")))
    out = run.resume(agent, False)
    assert (tasks(out)["a"]["error"], out["declined"], tries) == ("declined", 1, [1])
