"""Model steps that write to the state or the plan, and wait for approval. The models are scripted."""

import operator
from typing import Annotated

import pytest
from langchain.agents import AgentState
from langchain.agents import middleware as mw
from langchain.tools import ToolRuntime, tool
from langgraph.types import Command

from planloom import create_agent
from planloom.testing import ScriptedModel, tool_call
from tests.combined.test_outside_code import saved
from tests.support.harness import Spy, given, requests, results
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


def fill():
    """Fill the cart."""
    return Command(update={"cart": ["gold"]})


def pay():
    """Pay for the cart."""


def shop(run, first, *middleware):
    """One step calls `first`, and then tries to pay."""
    spy = Spy(pay)
    script = [tool_call(getattr(first, "name", "fill")), tool_call("pay"), "Done."]
    options = {"models": {"executor": ScriptedModel(executor=script)}, "state_schema": Shop, **saved()}
    agent = create_agent(None, [first, *spy.tools], middleware=middleware, **options)
    return run(agent, given({"id": "a", "subject": "Shop"})), spy.names


def test_a_guard_sees_what_the_steps_earlier_call_wrote(run):
    rule = {"allowed_decisions": ["approve"], "when": lambda request: "gold" in request.state["cart"]}
    out, made = shop(run, fill, mw.HumanInTheLoopMiddleware({"pay": rule}))
    assert (made, requests(out)) == ([], [("pay", {})])


@mw.wrap_model_call
def hide_tools(request, handler):
    return handler(request.override(tools=[]) if request.state["cart"] else request)


@mw.after_model(can_jump_to=["end"])
def end_turn(state, runtime):
    return {"jump_to": "end"} if state["cart"] else None


@pytest.mark.parametrize("hook", [hide_tools, end_turn])
def test_a_model_hook_sees_what_the_steps_earlier_call_wrote(run, hook):
    out, made = shop(run, fill, hook)
    assert (made, out["cart"]) == ([], ["gold"])


def test_a_step_makes_no_call_after_a_tool_has_ended_the_turn(run):
    @tool(return_direct=True)
    def leave():
        """Say goodbye."""
        return "Bye."

    out, made = shop(run, leave)
    assert (made, out["messages"][-1].text) == ([], "Bye.")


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
