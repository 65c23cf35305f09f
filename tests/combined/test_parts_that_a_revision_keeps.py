"""A finished part that a revision keeps holds on to its call, so an equal new call is made. The model is scripted."""

import pytest

from planloom import ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL
from tests.support.harness import Spy, call, echo, plan

PAY = call("x", "pay", amount=1)
NEW = call("new", "pay", amount=1)


def run_plans(run, *plans):
    paid, down, left = [], [True], iter(plans)

    def pay(amount: int):
        paid.append(amount)
        return f"receipt {len(paid)}"

    def check():
        if down and down.pop():
            raise ValueError("down")
        return "fine"

    agent = create_plan_agent(
        ScriptedModel(lambda _: next(left, "ANSWER: Done.")),
        Spy(pay, check, echo).tools,
        tool_options={"pay": ToolOptions(side_effects=True)},
    )
    assert run(agent, GOAL)["status"] == "completed"
    return paid


def order(part, *more, value=1):
    """Its last subtask fails once, after `part` has finished."""
    gate, last = call("g", "echo", value=value), call("c", "check") | {"blocked_by": ["x"]}
    return {"id": "order", "subtasks": [*more, gate, part | {"blocked_by": ["g"]}, last]}


@pytest.mark.parametrize(
    "part",
    [
        PAY,
        call("x", "pay", amount="${item}") | {"for_each": [1]},
        {"id": "x", "subtasks": [PAY | {"id": "y"}]},
    ],
    ids=["call", "item", "subtask"],
)
@pytest.mark.parametrize(
    "revised",
    [
        lambda part: plan(NEW, order(part) | {"blocked_by": ["new"]}),
        lambda part: plan(order(part, NEW, value=2)),
    ],
    ids=["before its parent", "behind changed work"],
)
def test_an_equal_new_call_is_made(run, part, revised):
    assert run_plans(run, plan(order(part)), revised(part)) == [1, 1]


@pytest.mark.parametrize(
    ("revised", "paid"),
    [
        (order(call("x", "pay", amount="${g}"), value=2), [1, 2]),
        (order(call("x", "pay", amount=3)), [1, 3]),
        (order(call("x", "pay", amount="${g}")) | {"when": {"value": False}}, [1]),
    ],
    ids=["other input", "other work", "not taken"],
)
def test_a_part_that_does_not_stand_hands_its_call_on(run, revised, paid):
    first = plan(order(call("x", "pay", amount="${g}")))
    assert run_plans(run, first, plan(NEW, revised | {"blocked_by": ["new"]})) == paid
