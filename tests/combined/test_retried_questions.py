"""A tool that asks a person, fails and is tried again acts on the last answer."""

import pytest
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.exceptions import ModelRateLimitError
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.types import interrupt

from planloom import ToolOptions, create_plan_agent
from tests.support.harness import call, given, results


@pytest.mark.parametrize("asked_in", ["tool", "graph"])
@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("side_effects", [None, True])
@pytest.mark.parametrize("retried_by", ["options", "middleware"])
def test_a_yes_to_a_failed_try_does_not_override_a_no_to_the_next(
    run, retried_by, side_effects, by_id, asked_in
):
    tries = []

    def ask_and_pay(_):
        if interrupt("Pay?") != "yes":
            return "not paid"
        tries.append("pay")
        if len(tries) <= 2:
            raise ConnectionError("busy")
        return "paid"

    graph = entrypoint()(ask_and_pay)

    def pay():
        """Pay, if a person agrees."""
        return graph.invoke("go") if asked_in == "graph" else ask_and_pay("go")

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


def test_a_later_try_keeps_the_results_of_its_own_tasks(run):
    prices = [10, 20]

    @task
    async def quote_async():
        return prices.pop(0)

    @task
    def quote():
        return prices.pop(0)

    def agreed(price):
        if interrupt(price) != "yes":
            return "not bought"
        if prices:
            raise ConnectionError("busy")
        return price

    def buy():
        return agreed(quote().result())

    async def buy_async():
        return agreed(await quote_async())

    agent = create_plan_agent(
        None,
        [StructuredTool.from_function(buy, buy_async, description="Buy, if a person agrees to the price.")],
        tool_options={"buy": ToolOptions(retries=1, backoff=0)},
        checkpointer=InMemorySaver(),
    )
    run(agent, given(call("buy", "buy")))
    [pause] = run.resume(agent, "yes")["__interrupt__"]
    assert (pause.value, results(run.resume(agent, "yes"))) == (20, {"buy": 20})


def test_a_try_that_failed_on_a_model_is_not_made_again(run):
    sent = []

    def send():
        """Send a letter if a person agrees, and have a model sum it up."""
        if interrupt("Send?") != "yes":
            return "not sent"
        sent.append("letter")
        raise ModelRateLimitError("busy")

    options = {"send": ToolOptions(retries=1, backoff=0)}
    agent = create_plan_agent(None, [send], tool_options=options, checkpointer=InMemorySaver())
    run(agent, given(call("send", "send")))
    run.resume(agent, "yes")
    assert (results(run.resume(agent, "no")), sent) == ({"send": "not sent"}, ["letter"])


def test_a_replayed_error_of_a_local_class_keeps_its_base(run):
    class BusyError(ConnectionError):
        pass

    def send():
        """Send a letter if a person agrees."""
        if interrupt("Send?") == "yes":
            raise BusyError
        return "not sent"

    options = {"send": ToolOptions(retries=1, backoff=0, retry_on=(ConnectionError,))}
    agent = create_plan_agent(None, [send], tool_options=options, checkpointer=InMemorySaver())
    run(agent, given(call("send", "send")))
    run.resume(agent, "yes")
    assert results(run.resume(agent, "no")) == {"send": "not sent"}
