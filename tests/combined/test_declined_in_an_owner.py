"""An owner's `at_most_once` tool that words its own errors. The model is scripted."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool, ToolException

from planloom import create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_outside_code import JOB, saved


@pytest.mark.parametrize(
    ("wording", "heard"), [(True, "declined"), ("No.", "No."), (lambda error: f"{error}!", "declined!")]
)
def test_the_owner_hears_of_a_refusal_and_goes_on(run, wording, heard):
    tried = []

    def charge(card: str):
        """Charge the card."""
        tried.append(card)
        if card == "old":
            raise ToolException("declined")
        return "paid"

    tool = StructuredTool.from_function(charge, handle_tool_error=wording)
    model = ScriptedModel([*(tool_call("charge", card=card) for card in ("old", "old", "new")), "Paid."])
    agents = {"clerk": create_agent(model, [tool])}
    out = run(create_plan_agent(None, [tool], agents=agents, at_most_once=["charge"], **saved()), JOB)
    assert (out["status"], tried) == ("completed", ["old", "new"])
    assert (model.calls[1].messages[-1].text, model.calls[1].messages[-1].status) == (heard, "error")
