"""A task has finished parts on the record, and waits for approval. An edit neither repeats a call nor swallows one."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from planloom import ToolOptions, create_plan_agent
from tests.support.harness import THREAD, call, given, tasks

EACH = call("b", "pay", amount="${item.amount}") | {"for_each": "${inputs.rows}"}


class Desk:
    def __init__(self, run):
        self.run, self.paid = run, []

        def pay(amount: int):
            """Pay."""
            self.paid.append(amount)
            return f"receipt {amount}"

        def wait():
            """Wait."""
            return interrupt("Go on?")

        self.agent = create_plan_agent(
            None,
            [pay, wait],
            tool_options={"pay": ToolOptions(side_effects=True)},
            interrupt_on={"pay": lambda args: args["amount"] > 100},
            checkpointer=InMemorySaver(),
        )

    def paid_after(self, update):
        self.agent.update_state(THREAD, update)
        out = self.run(self.agent, None)
        while "__interrupt__" in out:
            out = self.run.resume(self.agent, "yes")
        assert out["status"] == "completed"
        return sorted(self.paid)


@pytest.fixture
def desk(run):
    return Desk(run)


@pytest.mark.parametrize("task", [EACH, {"id": "whole", "subtasks": [EACH]}], ids=["task", "part"])
@pytest.mark.parametrize("amounts", [[1, 2, 300], [2, 1, 1, 300]])
def test_an_item_that_changes_but_makes_the_same_call_does_not_make_it_again(desk, task, amounts):
    desk.run(desk.agent, given(task) | {"inputs": {"rows": [{"amount": one} for one in (1, 2, 300)]}})
    rows = [{"amount": one, "note": "checked"} for one in amounts]
    assert desk.paid_after({"inputs": {"rows": rows}}) == sorted(amounts)


def test_nor_does_a_subtask_under_a_new_id(desk):
    guarded = call("y", "pay", amount=300)
    desk.run(desk.agent, given({"id": "b", "subtasks": [call("x", "pay", amount=1), guarded]}))
    renamed = {"id": "b", "subtasks": [call("z", "pay", amount=1), guarded]}
    assert desk.paid_after(given(renamed)) == [1, 300]


@pytest.mark.parametrize("amounts", [[2, 1, 300], [300, 2, 1], [1, 1, 2, 300]])
def test_nor_does_another_round_of_a_loop(desk, amounts):
    out = desk.run(desk.agent, {"tasks_context": {"program": "for x in [1, 2, 300]:\n    pay(x)"}})
    [loop] = tasks(out)
    assert desk.paid_after(given({"id": loop, "for_each": amounts})) == sorted(amounts)


def test_a_later_round_does_not_pass_off_a_finished_rounds_call_as_its_own(desk):
    program = """
last = ""
for x in [1, 2, 300, 1]:
    last = pay(x + 0 * len(last))
    if x == 2:
        wait()
"""
    desk.run(desk.agent, {"tasks_context": {"program": program}})
    assert desk.paid_after({"inputs": {"note": "late"}}) == [1, 1, 2, 300]
