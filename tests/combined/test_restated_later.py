"""A failed program that is restated as a JSON plan. The model is scripted."""

from tests.stages.scripts import GOAL, program, scripted
from tests.support.harness import add, call, echo, fail, plan

BROKEN = program("echo('order')", "fail()")


def echoed(run, *replies, **options):
    """Nothing is known of the side effects of `echo`."""
    agent, _, spy = scripted(*replies, "ANSWER: Done.", functions=[add, echo, fail], **options)
    assert run(agent, GOAL)["status"] == "completed"
    return [args["value"] for name, args in spy.calls if name == "echo"]


def test_a_json_plan_gets_the_results_of_the_program_that_it_mends(run):
    mended = plan(call("a", "echo", value="order"), call("b", "echo", value="tell"))
    assert echoed(run, BROKEN, mended) == ["order", "tell"]
