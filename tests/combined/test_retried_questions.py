"""A tool that asks a person, fails and is tried again acts on the last answer."""

import pytest
from langchain.agents.middleware import ToolRetryMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from planloom import ToolOptions, create_plan_agent
from tests.support.harness import call, given, results


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("side_effects", [None, True])
@pytest.mark.parametrize("retried_by", ["options", "middleware"])
def test_a_yes_to_a_failed_try_does_not_override_a_no_to_the_next(run, retried_by, side_effects, by_id):
    tries = []

    def pay():
        """Pay, if a person agrees."""
        if interrupt("Pay?") != "yes":
            return "not paid"
        tries.append("pay")
        if len(tries) <= 2:
            raise ConnectionError("busy")
        return "paid"

    retries = 2 if retried_by == "options" else 0
    agent = create_plan_agent(
        None,
        [pay],
        tool_options={"pay": ToolOptions(retries=retries, backoff=0, side_effects=side_effects)},
        middleware=[] if retries else [ToolRetryMiddleware(max_retries=2, initial_delay=0)],
        checkpointer=InMemorySaver(),
    )
    out = run(agent, given(call("pay", "pay")))
    for said in ("yes", "yes", "no"):
        [pause] = out["__interrupt__"]
        out = run.resume(agent, {pause.id: said} if by_id else said)
    assert (results(out), len(tries)) == ({"pay": "not paid"}, 2)
