"""A step that adds tasks while a call beside it is refused. The model is scripted."""

from tests.combined.test_outside_code import saved
from tests.support.harness import Spy, call, given, results, tasks
from tests.task_tools.helpers import create, together
from tests.task_tools.test_running_plan import SCOUT, agent_for, heard


def beside_a_refusal(run, creation):
    spy = Spy()
    script = [together(("multiply", {"a": 1, "b": 1})), together(creation)]
    guards = {"add": True, "multiply": True}
    agent, model = agent_for({"Scout": script}, spy.tools, interrupt_on=guards, **saved())
    [pause] = run(agent, given(call("sum", "add", a=1, b=2), SCOUT))["__interrupt__"]
    reject, approve = {"type": "reject", "message": "No."}, {"type": "approve"}
    decisions = [reject if one["name"] == "add" else approve for one in pause.value["action_requests"]]
    return run.resume(agent, {"decisions": decisions}), spy, model


def test_the_refusal_does_not_stop_the_step_from_adding_a_task(run):
    out, _, model = beside_a_refusal(run, create("Say", tool="echo", args={"value": 1}))
    assert [reply.status for reply in heard(model)] == ["success", "success"]
    assert (results(out)["scout-1"], tasks(out)["sum"]["cause"]) == (1, "rejected")


def test_the_step_cannot_bring_the_refused_call_back(run):
    out, spy, _ = beside_a_refusal(run, create("Again", tool="add", args={"a": 1, "b": 2}))
    assert (out["status"], spy.names, "__interrupt__" in out) == ("rejected", ["multiply"], False)
