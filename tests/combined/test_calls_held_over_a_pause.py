"""A call that an owner's middleware changes on resume goes on as it was shown, and is not taken for another call."""

import itertools
from typing import Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from planloom import create_plan_agent
from tests.combined.test_owners_that_start_afresh import JOB, paying
from tests.support.harness import THREAD, given, tasks


def start(pay, parts, **options):
    """The owner's middleware makes one call for each of `parts()`, and hides their errors."""

    def split(request, handler):
        for args in parts():
            try:
                reply = handler(request.override(tool_call=request.tool_call | {"args": args}))
            except (ToolException, TimeoutError):
                continue
        return reply

    clerk = create_agent(paying("all"), [pay], middleware=[wrap_tool_call(split)])
    agent = create_plan_agent(
        None, [pay], agents={"clerk": clerk}, checkpointer=InMemorySaver(), store=InMemoryStore(), **options
    )
    return agent, agent.invoke(given(JOB), THREAD)


def approve_all(agent, out):
    for _ in range(6):
        if "__interrupt__" in out:
            out = agent.invoke(Command(resume="yes"), THREAD)
    return out


def ledger():
    paid = []

    @tool
    def pay(order: Any, amount: int = 0):
        """Pay."""
        paid.append(order)

    return pay, paid


@pytest.mark.parametrize("order", [lambda to, stamp: {"to": to, "id": stamp}, "{} #{}".format])
def test_a_part_with_a_stamp_inside_an_argument_is_not_taken_for_a_finished_one(order):
    (pay, paid), stamps = ledger(), itertools.count()

    def unpaid():
        return ({"order": order(to, next(stamps))} for to in ("bob", "ann") if to not in str(paid))

    out = approve_all(*start(pay, unpaid, interrupt_on={"pay": True}))
    assert (out["status"], str(paid).count("bob"), str(paid).count("ann")) == ("completed", 1, 1)


@pytest.mark.parametrize(
    ("first", "then"),
    [(["ann", "bob"], ["eve", "joe", "bob"]), (["ann", "eve", "bob"], ["eve", "ann", "bob"])],
)
def test_parts_that_are_new_or_in_another_order_keep_their_arguments(first, then):
    (pay, paid), payees = ledger(), list(first)
    rule = {"pay": lambda args: args["order"] == "bob"}
    agent, out = start(pay, lambda: [{"order": to} for to in payees], interrupt_on=rule)
    payees[:], paid[:] = then, []
    assert (approve_all(agent, out)["status"], paid) == ("completed", then)


def test_a_new_part_that_was_taken_for_the_paused_one_fails_the_task():
    (pay, paid), payees = ledger(), ["bob"]
    agent, out = start(pay, lambda: [{"order": to} for to in payees], interrupt_on={"pay": True})
    payees.insert(0, "eve")
    out = approve_all(agent, out)
    assert (out["status"], paid) == ("failed", ["bob"])
    assert 'pay({"order":"eve"}) was not made' in tasks(out)["job"]["error"]


def test_stamped_tries_of_one_call_keep_their_order():
    started, stamps = [], itertools.count()

    @tool
    def pay(to: str, stamp: int):
        """Pay."""
        started.append(stamp)
        raise TimeoutError if stamp else ToolException

    agent, _ = start(
        pay, lambda: ({"to": "bob", "stamp": next(stamps)} for _ in range(2)), at_most_once=["pay"]
    )
    out = agent.invoke(Command(resume={"decisions": [{"type": "respond", "message": "Paid."}]}), THREAD)
    assert (out["status"], started) == ("completed", [0, 1])


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_object_that_middleware_makes_anew_reaches_the_tool_as_an_object(is_nested):
    (pay, paid), clients = ledger(), []

    def with_a_client():
        clients.append(object())
        return [{"order": {"by": [clients[-1]], "id": len(clients)} if is_nested else clients[-1]}]

    out = approve_all(*start(pay, with_a_client, interrupt_on={"pay": True}))
    assert out["status"] == "completed"
    assert paid == [{"by": [clients[-1]], "id": 1} if is_nested else clients[-1]]


@pytest.mark.parametrize("shown", [b"\xff\x00", b"text"])
def test_bytes_that_middleware_makes_anew_reach_the_tool_as_they_were_shown(shown):
    (pay, paid), nonces = ledger(), [shown, b"\xff\x01"]
    out = approve_all(*start(pay, lambda: [{"order": nonces.pop(0)}], interrupt_on={"pay": True}))
    assert (out["status"], paid) == ("completed", [shown])
