"""Owners whose last words sound like success, though the work was not done."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_model
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import ToolException, tool
from pydantic import BaseModel

from planloom import create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import given


@tool
def pay(to: str) -> str:
    """Pay."""
    if to == "nobody":
        raise ToolException("no such account")
    return "paid"


pay.handle_tool_error = True


class Report(BaseModel):
    is_paid: bool


@after_model(can_jump_to=["end"])
def ends(state, runtime):
    return {"jump_to": "end"}


def task_of(run, clerk):
    agent = create_plan_agent(None, [], agents={"clerk": clerk})
    [task] = run(agent, given({"id": "job", "subject": "Pay", "owner": "clerk"}))["tasks_context"]["tasks"]
    return task


@pytest.mark.parametrize("is_malformed", [True, False])
def test_the_words_beside_a_call_that_was_never_made_are_no_result(run, is_malformed):
    if is_malformed:
        calls = {"invalid_tool_calls": [{"name": "pay", "args": "{to", "id": "1", "error": None}]}
    else:
        calls = {"tool_calls": tool_call("pay", to="ann").tool_calls}
    model = ScriptedModel([AIMessage("Paying Ann.", **calls)])
    task = task_of(run, create_agent(model, [pay], middleware=[] if is_malformed else [ends]))
    assert task["status"] == "failed"
    assert "its call to pay was never made" in task["error"]


def test_an_owner_of_another_make_may_end_on_a_call(run):
    last = AIMessage("Paid.", tool_calls=tool_call("Done").tool_calls)
    assert task_of(run, RunnableLambda(lambda _: {"messages": [last]}))["result"] == "Paid."


@pytest.mark.parametrize(
    ("payees", "status"), [(["nobody"], "failed"), (["nobody", "ann"], "completed"), ([], "completed")]
)
def test_a_structured_response_is_not_a_call_that_worked(run, payees, status):
    model = ScriptedModel([*(tool_call("pay", to=to) for to in payees), tool_call("Report", is_paid=True)])
    assert task_of(run, create_agent(model, [pay], response_format=ToolStrategy(Report)))["status"] == status
