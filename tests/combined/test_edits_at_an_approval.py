"""A task has finished parts on the record, and waits for approval. An edit neither repeats a call nor swallows one."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt

from planloom import InputError, ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import REVISE, SATISFIED, THREAD, call, echo, given, plan, tasks

EACH = call("b", "pay", amount="${item.amount}") | {"for_each": "${inputs.rows}"}


class Desk:
    def __init__(self, run, model=None, fails_once=(), **options):
        self.run, self.paid, failing = run, [], set(fails_once)

        def pay(amount: int):
            """Pay."""
            if amount in failing:
                failing.remove(amount)
                raise ValueError("the bank is closed")
            self.paid.append(amount)
            return f"receipt {amount}"

        def wait():
            """Wait."""
            return interrupt("Go on?")

        self.agent = create_plan_agent(
            model,
            [pay, wait, echo],
            tool_options={"pay": ToolOptions(side_effects=True)},
            interrupt_on={"pay": lambda args: args["amount"] > 100},
            checkpointer=InMemorySaver(),
            **options,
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


def rows_of(*amounts, **fields):
    return {"inputs": {"rows": [{"amount": one, **fields} for one in amounts]}}


def retrying(task):
    return ScriptedModel(reviewer=[REVISE, SATISFIED], replanner=[plan(task)], summarizer=["Paid."])


@pytest.mark.parametrize("task", [EACH, {"id": "whole", "subtasks": [EACH]}], ids=["task", "part"])
@pytest.mark.parametrize("fields", [{}, {"note": "checked"}], ids=["moved", "changed"])
def test_a_retried_task_keeps_the_calls_of_its_first_try_through_an_edit(run, task, fields):
    desk = Desk(run, retrying(task), fails_once=[2, 300])
    run(desk.agent, given(task) | rows_of(1, 2, 300))
    assert "__interrupt__" in run.resume(desk.agent, "yes")
    assert desk.paid_after(rows_of(9, 1, 2, 300, **fields)) == [1, 2, 9, 300]


def test_and_so_it_does_if_the_edit_comes_before_the_retry_starts(run):
    desk = Desk(run, retrying(EACH), fails_once=[2], approve_plan=True)
    run(desk.agent, given(EACH) | rows_of(1, 2, 3))
    assert "__interrupt__" in run.resume(desk.agent, "yes")
    assert desk.paid_after(rows_of(1, 1, 2, 3, note="checked")) == [1, 1, 2, 3]


def test_a_revision_that_shifts_a_parts_list_is_not_taken_for_an_edit(run):
    def whole(*amounts):
        each = call("each", "pay", amount="${item}") | {"for_each": [*amounts[1:]]}
        return {"id": "whole", "subtasks": [call("first", "pay", amount=amounts[0]), each]}

    desk = Desk(run, retrying(whole(8, 9, 1, 2)), fails_once=[2])
    run(desk.agent, given(whole(7, 1, 2)))
    assert sorted(desk.paid) == [1, 2, 7, 8, 9]


@pytest.mark.parametrize(
    "edit",
    [{"inputs": {"go": False}}, given(call("check", "pay", amount=2), {"id": "b", "blocked_by": ["check"]})],
    ids=["condition", "dependency"],
)
def test_a_model_step_that_an_edit_skips_says_what_it_had_done(run, edit):
    desk = Desk(
        run,
        ScriptedModel(
            executor=[tool_call("pay", amount=1), tool_call("pay", amount=300)], summarizer=["No."]
        ),
        fails_once=[2],
        models={"reviewer": None},
    )
    step = {"id": "b", "subject": "Pay up", "when": {"value": "${inputs.go}"}}
    run(desk.agent, given(step) | {"inputs": {"go": True}})
    desk.agent.update_state(THREAD, edit)
    out = run(desk.agent, None)
    skipped = tasks(run.resume(desk.agent, "yes") if "__interrupt__" in out else out)["b"]
    assert (skipped["status"], desk.paid) == ("skipped", [1])
    assert "receipt 1" in skipped["error"]


@pytest.mark.parametrize("is_a_program", [False, True])
@pytest.mark.parametrize(("amount", "is_kept"), [(250, True), (90, False)])
def test_an_edit_that_changes_a_call_drops_the_wording(run, is_a_program, amount, is_kept):
    agent = create_plan_agent(None, [echo], checkpointer=InMemorySaver(), interrupt_on={"echo": True})
    written = {"tasks": [call("t", "echo", value=250)], "answer": "Refunded 250."}
    out = run(
        agent,
        {"tasks_context": {"program": 'echo(250)\nanswer("Refunded 250.")'} if is_a_program else written},
    )
    edited = {"id": out["tasks_context"]["tasks"][0]["id"], "args": {"value": amount}}
    agent.update_state(THREAD, {"tasks_context": {"tasks": [edited]}})
    out = run(agent, None)
    while "__interrupt__" in out:
        out = run.resume(agent, "yes")
    assert (out["status"], out["messages"][-1].text == "Refunded 250.") == ("completed", is_kept)


@pytest.mark.parametrize("amounts", [(1, 300, 2), (2, 1, 300)])
def test_edited_subtasks_wait_for_the_siblings_that_they_refer_to(run, amounts):
    def whole(*listed):
        each = call("each", "pay", amount="${item}") | {"for_each": "${list}"}
        return given({"id": "whole", "subtasks": [each, call("list", "echo", value=list(listed))]})

    desk = Desk(run)
    run(desk.agent, whole(1, 300))
    assert desk.paid_after(whole(*amounts)) == [1, 2, 300]


@pytest.mark.parametrize("kind", [{}, {"owner": "clerk"}])
@pytest.mark.parametrize("cleared", [{}, {"error": None}])
def test_a_failed_task_that_an_edit_reopens_keeps_the_calls_that_it_made(run, kind, cleared):
    def pay(amount: int):
        """Pay."""
        paid.append(amount)

    paid, first = [], tool_call("pay", amount=1)
    model = ScriptedModel([first, "FAILED: Stuck.", first, "Paid."])
    agent = create_plan_agent(
        None,
        [pay, echo],
        models={"executor": model},
        agents={"clerk": create_agent(model, [pay])},
        tool_options={"pay": ToolOptions(side_effects=True)},
        interrupt_on={"echo": True},
        checkpointer=InMemorySaver(),
    )
    run(agent, given({"id": "b", "description": "Pay", **kind}, call("other", "echo")))
    agent.update_state(THREAD, given({"id": "b", "status": "pending", **cleared}))
    out = run(agent, None)
    while "__interrupt__" in out:
        out = run.resume(agent, "yes")
    assert (out["status"], paid) == ("completed", [1])


@pytest.mark.parametrize(
    "fault",
    [
        {"when": "${x}"},
        {"args": [1]},
        {"output": "text"},
        {"tool": 3},
        {"subtasks": [1]},
        {"subtasks": [{"id": "a", "blocked_by": None}]},
    ],
)
def test_an_edit_of_the_wrong_type_is_named_and_can_be_put_right(run, desk, fault):
    task = call("t", "pay", amount=300)
    run(desk.agent, given(task))
    with pytest.raises(InputError, match="An edit of the state"):
        desk.paid_after(given({"id": "t", **fault}))
    assert desk.paid_after(given(dict.fromkeys(fault) | task)) == [300]


@pytest.mark.parametrize("is_a_program", [False, True])
def test_a_later_commit_does_not_bring_back_wording_that_an_edit_outdated(run, is_a_program):
    agent = create_plan_agent(None, [echo], checkpointer=InMemorySaver(), approve_plan=True)
    written = {"tasks": [call("t", "echo", value=250)], "answer": "Refunded 250."}
    program = {"program": 'echo(250)\nanswer("Refunded 250.")'}
    out = run(agent, {"tasks_context": program if is_a_program else written})
    edited = {"id": out["tasks_context"]["tasks"][0]["id"], "args": {"value": 90}}
    agent.update_state(THREAD, {"tasks_context": {"tasks": [edited]}})
    [shown] = run(agent, None)["__interrupt__"][0].value["action_requests"]
    out = run.resume(agent, {"type": "edit", "edited_action": shown})
    assert out["status"] == "completed"
    assert "250" not in out["messages"][-1].text


ITEMS = call("b", "pay", amount="${item}") | {"for_each": [1, 2]}
WITH_A_PART_THAT_FAILS = {
    "items": ITEMS,
    "items that may fail": ITEMS | {"on_error": "continue"},
    "subtasks": {
        "id": "b",
        "subtasks": [call("x", "pay", amount=1), call("y", "pay", amount=2) | {"blocked_by": ["x"]}],
    },
    "items in a subtask": {"id": "b", "subtasks": [ITEMS]},
}


@pytest.mark.parametrize("kind", WITH_A_PART_THAT_FAILS)
@pytest.mark.parametrize("cleared", [{}, {"error": None}])
def test_a_reopened_task_tries_only_its_failed_parts_again(run, kind, cleared):
    desk = Desk(run, fails_once=[2])
    run(desk.agent, given(WITH_A_PART_THAT_FAILS[kind], call("other", "pay", amount=300)))
    assert desk.paid_after(given({"id": "b", "status": "pending", **cleared})) == [1, 2, 300]


def test_a_reopened_task_does_not_make_a_call_that_was_refused(run, desk):
    run(desk.agent, given(ITEMS | {"for_each": [1, 300]}, call("other", "pay", amount=400)))
    desk.agent.interrupt_before_nodes = ["summarizer"]
    run.resume(desk.agent, "no")
    desk.agent.interrupt_before_nodes = []
    desk.agent.update_state(THREAD, given({"id": "b", "status": "pending"}))
    assert (run(desk.agent, None)["status"], desk.paid) == ("rejected", [1])


def test_a_reopened_task_does_not_start_an_at_most_once_call_again(run):
    desk = Desk(run, fails_once=[2], at_most_once=["pay"], store=InMemoryStore())
    run(desk.agent, given(ITEMS, call("other", "pay", amount=300)))
    desk.agent.update_state(THREAD, given({"id": "b", "status": "pending"}))
    run(desk.agent, None)
    assert (run.resume(desk.agent, "yes")["status"], desk.paid) == ("partial", [1, 300])


def test_a_reopened_try_does_not_make_the_call_that_its_handler_stood_in_for(run):
    desk = Desk(run, fails_once=[1])
    run(
        desk.agent,
        {"tasks_context": {"program": "try:\n    pay(1)\nexcept Exception:\n    pay(2)\npay(300)"}},
    )
    assert desk.paid_after(given({"id": "try", "status": "pending"})) == [2, 300]


@pytest.mark.parametrize(("amounts", "paid"), [([1, 300], [1, 2, 300]), ([1, 2, 300], [1, 2, 2, 300])])
def test_a_call_that_leaves_a_program_is_not_repeated_and_one_that_stays_is(desk, amounts, paid):
    out = desk.run(desk.agent, {"tasks_context": {"program": "for x in [1, 2, 300]:\n    pay(x)"}})
    [loop] = tasks(out)
    assert desk.paid_after(given({"id": loop, "for_each": amounts}, call("n", "pay", amount=2))) == paid


def test_only_a_task_that_could_take_a_call_waits_for_a_program_that_asks_a_person(desk):
    [loop] = tasks(desk.run(desk.agent, {"tasks_context": {"program": "for x in [1, 300]:\n    pay(x)"}}))
    added = [call(f"n{amount}", "pay", amount=amount) for amount in (1, 2, 400)]
    desk.agent.update_state(THREAD, given({"id": loop, "for_each": [1, 300, 5]}, *added))
    out = desk.run(desk.agent, None)
    asked = [one["args"]["amount"] for one in out["__interrupt__"][0].value["action_requests"]]
    assert (asked, desk.paid) == ([300, 400], [1, 2])
    assert (desk.run.resume(desk.agent, "yes")["status"], sorted(desk.paid)) == (
        "completed",
        [1, 1, 2, 5, 300, 400],
    )


def test_a_call_that_is_moved_out_of_a_step_that_loses_the_tool_is_not_repeated(run):
    calls = [tool_call("pay", amount=1), tool_call("wait"), "Nothing to pay."]
    desk = Desk(run, ScriptedModel(executor=calls, summarizer=["Done."]), models={"reviewer": None})
    run(desk.agent, given({"id": "b", "subject": "Pay and wait", "tools": ["pay", "wait"]}))
    assert desk.paid_after(given({"id": "b", "tools": ["wait"]}, call("n", "pay", amount=1))) == [1]


def test_nothing_waits_for_a_half_done_program_that_an_edit_puts_in_a_cycle(desk):
    [loop] = tasks(
        desk.run(desk.agent, {"tasks_context": {"program": "for x in [1, 2]:\n    pay(x)\n    wait()"}})
    )
    cycle = {"id": loop, "blocked_by": ["n"]}, call("n", "echo") | {"blocked_by": [loop]}
    other = {"id": "other", "subtasks": [call("x", "echo", value=5), call("y", "pay", amount="${x}")]}
    desk.agent.update_state(THREAD, given(*cycle, other))
    assert (desk.run(desk.agent, None)["status"], desk.paid) == ("partial", [1, 5])


@pytest.mark.parametrize("slip", [{"note": "checked"}, {"big": {"subject": "Rent"}}])
def test_a_later_write_that_is_no_edit_does_not_drop_a_task_added_by_hand(run, slip):
    desk = Desk(run)
    run(desk.agent, given(call("big", "pay", amount=200)))
    desk.agent.update_state(THREAD, given(call("fee", "pay", amount=5)))
    assert desk.paid_after({"tasks_context": slip}) == [5, 200]
