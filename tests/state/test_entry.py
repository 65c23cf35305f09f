import pytest
from langgraph.checkpoint.memory import InMemorySaver

from planloom import PlanError, create_plan_agent
from tests.support.harness import TOOLS, call, given, results


def test_a_builder_that_is_compiled_again_reads_its_input_as_the_agent_does(run):
    agent = create_plan_agent(None, TOOLS).builder.compile(checkpointer=InMemorySaver())
    out = run(agent, given(call("first", "echo", value=1), {"tool": "echo", "args": {"value": 2}}))
    assert (out["status"], results(out)) == ("completed", {"first": 1, "t1": 2})
    with pytest.raises(PlanError, match="duplicate task id"):
        run(agent, given(call("same", "echo", value=1), call("same", "echo", value=2)))
