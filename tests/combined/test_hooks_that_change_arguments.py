"""A tool hook that changes a call's arguments in place changes only that attempt."""

from langchain.agents.middleware import wrap_tool_call

from planloom import ToolOptions, create_plan_agent
from tests.support.harness import call, given, tasks


def test_a_retry_starts_from_the_planned_arguments(run):
    tried = []

    def pay(amount: int) -> str:
        """Pay an amount."""
        tried.append(amount)
        if len(tried) == 1:
            raise ConnectionError("try again")
        return "paid"

    @wrap_tool_call
    def in_cents(request, handler):
        request.tool_call["args"]["amount"] *= 100
        return handler(request)

    options = {"pay": ToolOptions(retries=1, backoff=0)}
    agent = create_plan_agent(None, [pay], middleware=[in_cents], tool_options=options)
    out = run(agent, given(call("a", "pay", amount=5)))
    assert (tried, tasks(out)["a"]["args"]) == ([500, 500], {"amount": 5})
