"""A call that a model step made counts, in the turn's other plans, like one that a plan wrote out."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from planloom import ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import Spy, call, echo, plan

ANN, BOB = (tool_call("send", to=name) for name in ("ann", "bob"))
GIVES_UP = [ANN, BOB, "FAILED: Bob is away."]
ASK = "ask('Write to both', 'hi', tools=[send])"
STEP, OTHER_STEP = {"id": "s", "description": "Write to both"}, {"id": "t", "description": "Try once more"}


def send_to(name):
    return call(name, "send", to=name)


def outcome(run, plans, steps, side_effects, away=("bob",)):
    """The status, and who was written to. The first call for each of `away` fails."""
    sent, down, left = [], list(away), iter(plans)

    def send(to: str, text: str = ""):
        if to in down:
            down.remove(to)
            raise ValueError("away")
        sent.append(to)
        return "sent"

    def check():
        return "up"

    agent = create_plan_agent(
        ScriptedModel(lambda _: next(left, "ANSWER: Done."), executor=steps),
        Spy(send, check, echo).tools,
        checkpointer=InMemorySaver(),
        tool_options={
            "send": ToolOptions(side_effects=side_effects),
            "echo": ToolOptions(side_effects=False),
        },
    )
    return run(agent, GOAL)["status"], sent


BOTH = plan(send_to("ann"), send_to("bob"))
GOING_OVER = {
    "a call after a step": ([plan(STEP), plan(send_to("ann"))], GIVES_UP),
    "a call after ask": ([program(ASK), program("send('ann')")], GIVES_UP),
    "a step after a step": ([plan(STEP), plan(OTHER_STEP)], [*GIVES_UP, ANN, "Sent."]),
    "a step after a call": ([BOTH, plan(OTHER_STEP)], [ANN, "Sent."]),
    "a step that also looks": ([BOTH, plan(OTHER_STEP)], [ANN, tool_call("echo", value=1), "Sent."]),
    "a step that fills in arguments": ([BOTH, plan(OTHER_STEP | {"tool": "send"})], [ANN]),
}


@pytest.mark.parametrize("case", GOING_OVER)
def test_going_over_a_completed_call_replaces_no_failure(run, case):
    status, sent = outcome(run, *GOING_OVER[case], side_effects=True)
    assert (status != "completed", sent) == (True, ["ann"])


@pytest.mark.parametrize(
    ("later", "steps"), [(plan(send_to("ann"), send_to("bob")), []), (plan(OTHER_STEP), [ANN, BOB, "Sent."])]
)
def test_a_new_call_beside_it_does(run, later, steps):
    assert outcome(run, [plan(STEP), later], [*GIVES_UP, *steps], True) == ("completed", ["ann", "bob"])


WRITTEN_OUT, LOOK = program("send('ann')", "send('bob')"), program("check()")
RETRIES = {
    "the step went on": ([program(ASK), WRITTEN_OUT], [ANN, BOB, "Bob is away."]),
    "after another call": ([program(ASK), LOOK, WRITTEN_OUT], GIVES_UP),
    "in a step": ([WRITTEN_OUT, LOOK, program(ASK)], [ANN, BOB, "Sent."]),
}


@pytest.mark.parametrize("case", RETRIES)
def test_a_program_that_retries_a_failed_tool_repeats_no_call_of_it(run, case):
    assert outcome(run, *RETRIES[case], side_effects=None) == ("completed", ["ann", "bob"])


def test_once_a_step_has_made_the_failed_call_a_later_stage_is_no_retry(run):
    plans = [WRITTEN_OUT, program(ASK), program("send('ann')")]
    assert outcome(run, plans, [BOB, "Sent."], side_effects=None) == ("completed", ["ann", "bob", "ann"])


ONE_OR_BOTH = {
    "a step retries one call": ([BOTH, plan(OTHER_STEP)], [ANN, "Sent."], ["ann"]),
    "a step retries both": ([BOTH, plan(OTHER_STEP)], [ANN, BOB, "Sent."], ["ann", "bob"]),
    "a call retries one of a step's": ([plan(STEP), plan(send_to("ann"))], GIVES_UP, ["ann"]),
    "calls retry both of a step's": ([plan(STEP), BOTH], GIVES_UP, ["ann", "bob"]),
}


@pytest.mark.parametrize(("plans", "steps", "sent"), ONE_OR_BOTH.values(), ids=ONE_OR_BOTH)
def test_retrying_one_of_two_failed_calls_leaves_the_other(run, plans, steps, sent):
    status, reached = outcome(run, plans, steps, True, away=("ann", "bob"))
    assert (status, sorted(reached)) == ("completed" if len(sent) == 2 else "partial", sent)


ANN_ALONE, BOB_ALONE = plan(send_to("ann")), plan(send_to("bob"))
ASK_AGAIN, ASK_AT_LAST = (program(ASK.replace("hi", word)) for word in ("again", "at last"))
BY_DEGREES = {
    "calls after a step": ([plan(STEP), ANN_ALONE, BOB_ALONE], GIVES_UP, ["ann", "bob"]),
    "steps after calls": (
        [BOTH, plan(STEP), plan(OTHER_STEP)],
        [ANN, "Sent.", BOB, "Sent."],
        ["ann", "bob"],
    ),
    "a step that fails twice": (
        [program(ASK), ASK_AGAIN, ASK_AT_LAST],
        [*GIVES_UP, *GIVES_UP, ANN, BOB, "Sent."],
        ["ann", "bob", "bob"],
    ),
}


@pytest.mark.parametrize(("plans", "steps", "away"), BY_DEGREES.values(), ids=BY_DEGREES)
def test_failed_calls_may_be_made_up_for_over_several_plans(run, plans, steps, away):
    assert outcome(run, plans, steps, True, away) == ("completed", ["ann", "bob"])


@pytest.mark.parametrize("step_is_first", [True, False])
def test_a_retry_is_known_by_arguments_that_the_record_cuts(run, step_is_first):
    letters = [{"to": name, "text": "word " * 60} for name in ("ann", "bob")]
    written = [call(letter["to"], "send", **letter) for letter in letters]
    chosen = [tool_call("send", **letter) for letter in letters]
    if step_is_first:
        plans, steps = [plan(STEP), plan(written[0])], [*chosen, "FAILED: Away."]
    else:
        plans, steps = [plan(*written), plan(STEP)], [chosen[0], "Sent."]
    assert outcome(run, plans, steps, True, away=("ann", "bob")) == ("partial", ["ann"])
