"""A tool that builds a list of Commands and its reply may have no Command to give."""

from typing import Annotated

import pytest
from langchain.tools import InjectedToolCallId
from langchain_core.messages import ToolMessage

from planloom import create_plan_agent
from tests.support.harness import call, given, results


@pytest.mark.parametrize(
    ("status", "ending", "kept"), [("error", "failed", {}), ("success", "completed", {"pay": "the reply"})]
)
def test_a_reply_alone_in_a_list_is_the_calls_reply(run, status, ending, kept):
    def pay(call_id: Annotated[str, InjectedToolCallId]):
        return [ToolMessage("the reply", status=status, tool_call_id=call_id)]

    out = run(create_plan_agent(None, [pay]), given(call("pay", "pay")))
    assert (out["status"], results(out)) == (ending, kept)


def test_several_messages_are_data(run):
    def history():
        return [ToolMessage(text, tool_call_id=text) for text in ("first", "second")]

    out = run(create_plan_agent(None, [history]), given(call("all", "history")))
    assert "second" in str(results(out)["all"])
