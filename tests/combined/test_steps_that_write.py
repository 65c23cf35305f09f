"""Model steps that write to the state or the plan, and wait for approval. The models are scripted."""

import operator
from typing import Annotated

from langchain.agents import AgentState
from langchain.tools import ToolRuntime
from langgraph.types import Command

from planloom import create_agent
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_outside_code import saved
from tests.support.harness import given, results
from tests.task_tools.helpers import create, together, update
from tests.task_tools.test_running_plan import SCOUT, agent_for, heard


class Shop(AgentState):
    cart: Annotated[list, operator.add]


def test_a_call_after_an_approval_sees_the_steps_earlier_writes_once(run):
    bought = []

    def put(item: str):
        """Put an item in the cart."""
        return Command(update={"cart": [item]})

    def buy(runtime: ToolRuntime):
        """Buy what is in the cart."""
        bought.append(runtime.state["cart"])

    script = [tool_call("put", item="mug"), tool_call("buy"), tool_call("put", item="pen"), tool_call("buy")]
    models = {"executor": ScriptedModel(executor=[*script, "Done."])}
    guard = {"buy": {"allowed_decisions": ["approve"], "when": lambda _: not bought}}
    agent = create_agent(None, [put, buy], models=models, state_schema=Shop, interrupt_on=guard, **saved())
    run(agent, given({"id": "a", "subject": "Shop"}))
    out = run.resume(agent, True)
    assert (bought, out["cart"]) == ([["mug"], ["mug", "pen"]], ["mug", "pen"])


def test_a_task_that_a_person_mends_is_not_replaced_by_the_one_beside_it(run):
    script = [together(create("One", tool="ehco"), create("Two", tool="echo", args={"value": 2}))]
    agent, _ = agent_for({"Scout": script}, interrupt_on={"TaskCreate": True}, **saved())
    run(agent, given(SCOUT))
    mended = {"name": "TaskCreate", "args": {"subject": "One", "tool": "echo", "args": {"value": 1}}}
    out = run.resume(agent, {"decisions": [{"type": "edit", "edited_action": mended}, {"type": "approve"}]})
    assert results(out) == {"scout": "Done.", "scout-1": 1, "scout-2": 2}


def test_a_step_is_not_told_that_it_deleted_a_task_which_still_waits_for_approval(run):
    delete = update("scout-1", status="deleted")
    script = [together(create("Oops", tool="fail"), delete), together(delete)]
    agent, model = agent_for({"Scout": script}, interrupt_on={"TaskCreate": True}, **saved())
    run(agent, given(SCOUT))
    out = run.resume(agent, True)
    assert [reply.status for reply in heard(model)] == ["success", "error", "success"]
    assert (out["status"], list(results(out))) == ("completed", ["scout"])
