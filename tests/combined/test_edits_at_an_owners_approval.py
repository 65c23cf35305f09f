"""A program words its answer beforehand, and a person then changes a call at an approval that only the owner has."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, before_model
from langgraph.types import Command

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.combined.test_owners_asked_again import LOOKED, Crash, boss, payments, pays
from tests.stages.scripts import GOAL, program
from tests.support.harness import THREAD

WORDED = program('clerk("Pay Ann")', 'answer("I paid Ann.")')
KINDS = ("batched", "per_call", "nested")
EDIT = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "cy"}}}


def clerk_of(kind, pay, *middleware):
    if kind == "nested":
        model = ScriptedModel([program('pay("ann")'), "ANSWER: Done."])
        return create_plan_agent(model, [pay], interrupt_on={"pay": True})
    asks = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=kind, edit_notice=None)
    return create_agent(ScriptedModel([*pays("ann"), "Done."]), [pay], middleware=[asks, *middleware])


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize(
    ("kind", "decision", "expected"),
    [
        *((kind, {"type": "approve"}, ("I paid Ann.", ["ann"])) for kind in KINDS),
        *((kind, EDIT, ("Looked.", ["cy"])) for kind in KINDS),
        *((kind, {"type": "respond", "message": "I will."}, ("Looked.", [])) for kind in KINDS[:2]),
    ],
)
def test_the_answer_stands_only_after_an_approval(run, kind, by_id, decision, expected):
    pay, paid = payments()
    agent, _ = boss([WORDED, LOOKED], [], clerk_of(kind, pay))
    [pause] = run(agent, GOAL, THREAD)["__interrupt__"]
    answer = decision if kind == "per_call" else {"decisions": [decision]}
    out = run(agent, Command(resume={pause.id: answer} if by_id else answer), THREAD)
    assert (out["status"], out["messages"][-1].text, paid) == ("completed", *expected)


@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize(("decision", "said"), [({"type": "approve"}, "I paid Ann."), (EDIT, "Looked.")])
def test_also_across_a_crash(run, is_own, decision, said):
    (pay, paid), crashes = payments(), [Crash]

    @before_model
    def crash(state, runtime):
        if paid and crashes:
            raise crashes.pop()

    if is_own:
        agent, _ = boss([WORDED, LOOKED], [], clerk_of("batched", pay, crash))
    else:
        clerk = create_agent(ScriptedModel([*pays("ann"), "Done."]), [pay], middleware=[crash])
        agent, _ = boss([WORDED, LOOKED], [pay], clerk, interrupt_on={"pay": True})
    run(agent, GOAL, THREAD)
    with pytest.raises(Crash):
        run(agent, Command(resume={"decisions": [decision]}), THREAD)
    assert (run(agent, None, THREAD)["messages"][-1].text, len(paid)) == (said, 1)
