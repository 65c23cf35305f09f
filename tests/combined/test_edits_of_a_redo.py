"""A person edits the tasks before a `redo`, or the plan that it puts up for approval."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from planloom import InputError, ToolOptions, create_plan_agent, redo
from planloom.testing import ScriptedModel
from tests.support.harness import THREAD, Spy, call, echo, given, plan


def pay(to: str) -> str:
    """Pay someone."""
    if to == "nobody":
        raise ValueError("no such account")
    return "paid"


def redone(run, plans, task_id, added):
    """The status of the redo, and whom it paid."""
    spy, replies = Spy(pay, echo), iter(plans)
    agent = create_plan_agent(
        ScriptedModel(lambda _: next(replies, "ANSWER: Done.")),
        spy.tools,
        tool_options={"pay": ToolOptions(side_effects=True), "echo": ToolOptions(side_effects=False)},
        approve_plan=True,
        checkpointer=InMemorySaver(),
    )
    out = run(agent, {"messages": "Pay them."})
    while "__interrupt__" in out:
        out = run.resume(agent, "yes")
    spy.calls.clear()
    [shown] = run(agent, {"redo": task_id})["__interrupt__"][0].value["action_requests"]
    args = shown["args"] | {"tasks": [*shown["args"]["tasks"], *added]}
    out = run.resume(agent, {"type": "edit", "edited_action": {"args": args}})
    return out["status"], [given["to"] for name, given in spy.calls if name == "pay"]


@pytest.mark.parametrize("added", [[], [call("note", "echo", value=1)]])
class TestAnEditedRedo:
    def test_makes_a_restated_call_once(self, run, added):
        programs = ["x = echo('ann')\npay(x)", "pay(x)\npay('bo')\nanswer('Paid.')"]
        plans = [f"```python\n{program}\n```" for program in programs]
        assert redone(run, plans, "x", added) == ("completed", ["ann"])

    def test_makes_the_call_that_was_asked_for(self, run, added):
        first = plan(call("a", "pay", to="ann"), call("b", "pay", to="nobody"))
        second = plan(call("c", "pay", to="ann"), call("d", "pay", to="bo"))
        assert redone(run, [first, second], "a", added) == ("completed", ["ann"])

    def test_does_not_stand_in_for_another_failure(self, run, added):
        first = plan(call("a", "pay", to="ann"), call("b", "pay", to="nobody"))
        assert redone(run, [first, plan(call("e", "echo", value=2))], "a", added) == ("partial", ["ann"])


class Payroll:
    """A finished run of these plans. A payment to someone in `down` fails once."""

    def __init__(self, run, plans, down=(), side_effects=True, edits=()):
        self.run, self.paid, self.down = run, [], list(down)

        def pay(to: str):
            if to in self.down:
                self.down.remove(to)
                raise ValueError("the bank is down")
            self.paid.append(to)

        replies = iter(plans)
        self.agent = create_plan_agent(
            ScriptedModel(lambda _: next(replies, "ANSWER: Done.")),
            [pay, echo],
            tool_options={"pay": ToolOptions(side_effects=side_effects)},
            approve_plan=True,
            checkpointer=InMemorySaver(),
        )
        out = run(self.agent, {"messages": "Pay them."})
        if edits:
            self.agent.update_state(THREAD, given(*edits))
        self.finish(out)
        self.paid.clear()

    def finish(self, out):
        while "__interrupt__" in out:
            out = self.run.resume(self.agent, "yes")
        return out["status"], sorted(self.paid)


N = call("n", "echo", value="o")
ALL = call("all", "pay", to="${item}${n}") | {"for_each": ["j", "b"]}
BO = call("bo", "pay", to="b${n}")


@pytest.mark.parametrize("side_effects", [True, None])
@pytest.mark.parametrize("by_answer", [False, True])
@pytest.mark.parametrize("renamed", [[ALL], [BO], [BO, ALL], [call("bo", "pay", to="bo")]])
def test_a_task_that_is_renamed_in_a_redo_shares_its_call_with_the_retry(
    run, renamed, by_answer, side_effects
):
    payroll = Payroll(run, [plan(N, ALL), plan(BO)], ["bo"], side_effects)
    [shown] = run(payroll.agent, {"redo": "n"})["__interrupt__"][0].value["action_requests"]
    old, new = [task["id"] for task in renamed], [task | {"id": f"{task['id']}_new"} for task in renamed]
    if by_answer:
        kept = [task for task in shown["args"]["tasks"] if task["id"] not in old]
        out = run.resume(payroll.agent, {"type": "edit", "edited_action": {"args": {"tasks": kept + new}}})
    else:
        payroll.agent.update_state(THREAD, given(*({"id": name, "status": "deleted"} for name in old), *new))
        out = run(payroll.agent, None)
    assert payroll.finish(out) == ("completed", ["bo", "jo"])


def test_a_task_that_is_added_once_a_later_plan_has_ended_the_redo_repeats_no_call(run):
    first = plan(N, call("jo", "pay", to="j${n}"), BO, call("cy", "pay", to="cy") | {"blocked_by": ["bo"]})
    payroll = Payroll(run, [first, "ANSWER: Done.", plan(BO | {"id": "again"})])
    payroll.down.append("bo")
    run(payroll.agent, {"redo": "n"})
    run.resume(payroll.agent, "yes")
    payroll.agent.update_state(THREAD, given(call("mine", "pay", to="jo")))
    assert payroll.finish(run(payroll.agent, None))[1] == ["bo", "jo"]


@pytest.mark.parametrize(
    "first",
    [
        plan(N, call("jo", "pay", to="j${n}"), BO, call("cy", "pay", to="cy") | {"blocked_by": ["bo"]}),
        "```python\nn = echo('o')\npay('j' + n)\nbo = pay('b' + n)\npay('cy')\n```",
    ],
)
def test_a_task_that_a_person_skipped_runs_only_in_a_redo_that_names_it(run, first):
    payroll = Payroll(run, [first], edits=[{"id": "bo", "status": "skipped"}])
    for _ in range(2):
        assert payroll.finish(run(payroll.agent, {"redo": "n"})) == ("partial", ["jo"])
        payroll.paid.clear()
    assert payroll.finish(run(payroll.agent, {"redo": "bo"})) == ("completed", ["bo", "cy"])


@pytest.mark.parametrize("edit", [call("cy", "pay", to="cy"), {"id": "bo", "status": "pending"}])
def test_a_redo_says_what_to_do_about_a_task_that_an_edit_left_in_a_finished_run(run, edit):
    payroll = Payroll(run, [plan(N, call("jo", "pay", to="j${n}"), BO)])
    payroll.agent.update_state(THREAD, given(edit))
    with pytest.raises(InputError, match=f"task '{edit['id']}' pending after the run had ended.*'deleted'"):
        run(payroll.agent, {"redo": "jo"})
    payroll.agent.update_state(THREAD, given({"id": edit["id"], "status": "deleted"}))
    assert payroll.finish(redo(payroll.agent, THREAD, "jo")) == ("completed", ["jo"])


def test_a_refused_redo_leaves_a_finished_run_as_it_was(run):
    payroll = Payroll(run, [plan(N, BO)])
    with pytest.raises(InputError, match="no task 'typo'"):
        run(payroll.agent, {"redo": "typo"})
    assert payroll.finish(redo(payroll.agent, THREAD, "bo")) == ("completed", ["bo"])


def test_a_request_with_a_null_redo_is_no_redo(run):
    agent = create_plan_agent(ScriptedModel(lambda _: "ANSWER: Hi."), [echo], checkpointer=InMemorySaver())
    run(agent, given(N))
    agent.update_state(THREAD, given(call("mine", "echo", value=2)))
    assert run(agent, {"messages": "Go on.", "redo": None})["status"] == "completed"
