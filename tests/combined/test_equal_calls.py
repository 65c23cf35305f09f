"""Equal calls that run side by side each get their own result back when their program is restated."""

import itertools
import threading

import pytest

from planloom import ToolOptions
from tests.stages.scripts import GOAL, program, scripted
from tests.support.harness import WAIT, echo, fail

ACTS, READS = ToolOptions(side_effects=True), ToolOptions(side_effects=False)
PAY = "for place, account in enumerate(accounts):\n    pay(place, account)"


def pay(place: int, account: int):
    return "paid"


def places_paid(run, first, second, *functions):
    numbers = itertools.count()

    def create(kind: str = "plain"):
        return next(numbers)

    options = {"create": ACTS, "pay": ACTS} | {function.__name__: READS for function in functions}
    replies = program(first, PAY, "fail()"), program(second, PAY, "echo()"), "ANSWER: Paid."
    agent, _, spy = scripted(*replies, functions=[create, pay, echo, fail, *functions], tool_options=options)
    assert run(agent, GOAL)["status"] == "completed"
    paid = [args for name, args in spy.calls if name == "pay"]
    assert sorted(args["account"] for args in paid) == list(range(spy.names.count("create")))
    return [args["place"] for args in paid]


@pytest.mark.parametrize(
    ("restated", "count"),
    [
        ("accounts = [create() for _ in range(30)]", 30),
        ("accounts = [create() for n in range(40)]", 40),
        ("accounts = [create(kind) for kind in ['plain'] * 30 + ['gold'] * 2]", 32),
    ],
)
def test_the_items_of_a_comprehension(run, restated, count):
    assert places_paid(run, "accounts = [create() for _ in range(30)]", restated) == list(range(count))


@pytest.mark.parametrize("count", [20, 30])
def test_the_rounds_of_a_comprehension_that_overlap(run, count):
    line = "accounts = [int(create()) for _ in range({})]"
    assert places_paid(run, line.format(20), line.format(count)) == list(range(count))


def test_the_calls_of_one_statement(run):
    second_has_its_result = threading.Semaphore(0)

    def late():
        assert second_has_its_result.acquire(timeout=WAIT)
        return "plain"

    def seen(account: int):
        second_has_its_result.release()
        return account

    line = "accounts = [create(late()), seen(create())]"
    assert places_paid(run, line, line, late, seen) == [0, 1]


def test_the_calls_that_are_new_still_run_side_by_side(run):
    numbers, together = itertools.count(), threading.Barrier(2)

    def create():
        if (number := next(numbers)) >= 3:
            together.wait(WAIT)
        return number

    replies = (
        program("[create() for _ in range(2)]", "fail()"),
        program("answer(len([create() for _ in range(5)]))"),
        "ANSWER: 5",
    )
    agent, _, spy = scripted(*replies, functions=[create, fail], tool_options={"create": ACTS})
    assert (run(agent, GOAL)["status"], spy.names.count("create")) == ("completed", 5)


def test_the_rounds_of_a_loop_get_their_results_in_order_wherever_they_now_stand(run):
    loop = "accounts = []\nfor n in range({}, 3):\n    if n >= 0:\n        accounts.append(create())"
    assert places_paid(run, loop.format(0), loop.format(-1)) == [0, 1, 2]
