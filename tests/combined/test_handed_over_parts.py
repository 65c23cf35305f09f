"""A revision gives a task's id to other work, which takes over its parts."""

import pytest

from planloom import ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel
from tests.support.harness import REVISE, SATISFIED, call, fail, given, plan, results

EACH = call("all", "pay", amount="${item}")
IN_GROUPS = {"id": "all", "subtasks": [call("p", "pay", amount="${item}"), call("q", "fail")]}


@pytest.mark.parametrize("first", [IN_GROUPS, EACH | {"args": {"amount": "${item}", "note": "old"}}])
def test_new_items_are_not_given_the_results_of_the_old_ones_in_their_places(run, first):
    paid = []

    def pay(amount: int, note: str = ""):
        paid.append(amount)
        return f"paid {amount}"

    model = ScriptedModel(
        reviewer=[REVISE, SATISFIED],
        replanner=[plan(EACH | {"for_each": [6, 3]})],
        summarizer=lambda _: "Done.",
    )
    options = {"pay": ToolOptions(side_effects=True)}
    agent = create_plan_agent(model, [pay, fail], review="end", tool_options=options)
    out = run(agent, given(first | {"for_each": [4, 2]}))
    assert (results(out)["all_2"], sorted(paid)) == (["paid 6", "paid 3"], [2, 3, 4, 6])
