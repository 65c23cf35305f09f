"""A person edits the plan that `redo` puts up for approval."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from planloom import ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel
from tests.support.harness import Spy, call, echo, plan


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
