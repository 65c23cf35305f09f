"""A finished part that a revision keeps holds on to its call, so an equal new call is made. The model is scripted."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from planloom import ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL
from tests.support.harness import Spy, call, echo, fail, plan

PAY = call("x", "pay", amount=1)
NEW = call("new", "pay", amount=1)


def confirm():
    return "confirmed"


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
        Spy(pay, check, confirm, echo, fail).tools,
        checkpointer=InMemorySaver(),
        interrupt_on={"confirm": True},
        tool_options={"pay": ToolOptions(side_effects=True), "echo": ToolOptions(side_effects=False)},
    )
    out = run(agent, GOAL)
    while "__interrupt__" in out:
        out = run.resume(agent, True)
    assert out["status"] == "completed"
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


@pytest.mark.parametrize(
    "revised",
    [
        plan(NEW, order(call("x", "pay", amount="${g}")) | {"blocked_by": ["new"]}),
        plan(NEW, order(PAY) | {"blocked_by": ["new"], "when": {"value": True}}),
        plan(order(call("x", "pay", amount="${e}"), call("e", "echo", value=1), NEW | {"blocked_by": ["x"]})),
    ],
    ids=["in other words", "under a condition", "from new work"],
)
def test_a_part_that_comes_to_the_same_call_keeps_it(run, revised):
    assert run_plans(run, plan(order(PAY)), revised) == [1, 1]


def test_an_item_that_reads_a_changed_result_hands_its_call_on(run):
    each = call("x", "pay", amount="${g}") | {"for_each": ["a"]}
    assert run_plans(run, plan(order(each)), plan(order(each, NEW | {"blocked_by": ["x"]}, value=2))) == [
        1,
        2,
    ]


def behind_a_pause(amount):
    parts = [call("p", "confirm"), call("x", "pay", amount=amount) | {"blocked_by": ["p"]}]
    return {"id": "order", "subtasks": parts}


def test_revising_a_paused_parent_repeats_no_call(run):
    second = plan(behind_a_pause(2), call("f", "fail") | {"review": True})
    third = plan(NEW, behind_a_pause(2) | {"blocked_by": ["new"]})
    assert run_plans(run, plan(order(PAY)), second, third) == [1, 2]


def test_a_paused_parent_keeps_its_calls(run):
    paused = order(PAY, call("p", "confirm") | {"blocked_by": ["c"]})
    paused["subtasks"].append(call("q", "confirm") | {"blocked_by": ["p"]})
    second = plan(paused, call("ok", "confirm"), NEW | {"blocked_by": ["ok"]})
    assert run_plans(run, plan(order(PAY)), second) == [1, 1]


def test_a_call_that_a_part_only_remembers_is_not_made_again(run):
    broken = order(PAY) | {"subtasks": [call("f", "fail"), PAY | {"blocked_by": ["f"]}]}
    later = [call("p", "confirm") | {"blocked_by": ["order"]}, NEW | {"blocked_by": ["p"]}]
    third = plan(order(call("x", "pay", amount=2)), *later)
    assert run_plans(run, plan(order(PAY)), plan(broken), third) == [1, 2]


def test_an_item_that_comes_to_the_same_call_keeps_it(run):
    first, later = (call("x", "pay", amount=amount) | {"for_each": [1]} for amount in (1, "${item}"))
    assert run_plans(run, plan(order(first)), plan(NEW, order(later) | {"blocked_by": ["new"]})) == [1, 1]


@pytest.mark.parametrize("each", [{}, {"for_each": ["a"]}], ids=["subtask", "item"])
@pytest.mark.parametrize(
    "work",
    [call("x", "echo", value=1), {"id": "x", "subtasks": [call("y", "echo", value=1)]}],
    ids=["a look-up", "subtasks"],
)
def test_a_part_that_is_rewritten_to_make_no_side_effect_hands_its_call_on(run, work, each):
    later = [call("p", "confirm") | {"blocked_by": ["order"]}, NEW | {"blocked_by": ["p"]}]
    assert run_plans(run, plan(order(PAY | each)), plan(order(work | each), *later)) == [1]


def test_a_part_that_reads_a_branch_not_taken_keeps_its_call(run):
    coupon = call("s", "echo", value=5) | {"when": {"value": False}}
    kept = order(PAY | {"when": {"value": "${s}", "op": "empty"}}, coupon)
    assert run_plans(run, plan(kept), plan(NEW, kept | {"blocked_by": ["new"]})) == [1, 1]


@pytest.mark.parametrize(
    "first",
    [PAY | {"for_each": ["a"]}, {"id": "x", "subtasks": [PAY | {"id": "y"}]}],
    ids=["items", "subtasks"],
)
def test_a_part_that_is_rewritten_as_one_look_up_hands_the_calls_of_its_parts_on(run, first):
    later = [call("p", "confirm") | {"blocked_by": ["order"]}, NEW | {"blocked_by": ["p"]}]
    assert run_plans(run, plan(order(first)), plan(order(call("x", "echo", value=1)), *later)) == [1]


def test_a_kept_task_hands_on_the_call_that_a_rewritten_part_only_remembers(run):
    first, second = ({"id": "order", "subtasks": [call("x", "pay", amount=amount)]} for amount in (1, 2))
    broken, mended = call("c", "fail"), call("c", "echo")
    plans = plan(first, call("c", "check")), plan(second, broken), plan(second, NEW, mended)
    assert run_plans(run, *plans) == [1, 2]
