"""What a model is told of the work done, once a hook has cleared old results."""

from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, before_model
from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_agent
from planloom.testing import ScriptedModel, tool_call
from tests.stages.scripts import GOAL, program
from tests.support.harness import TOOLS, answer, plan


def clearing(model):
    hook = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=0)])
    return create_agent(model, TOOLS, middleware=[hook], checkpointer=InMemorySaver())


def test_a_thread_that_ran_a_loop_goes_on(run):
    loop = program("for n in [1, 2]:", "    total = add(n, 4320)")
    model = ScriptedModel([loop, "ANSWER: Added.", "ANSWER: Twice."])
    agent = clearing(model)
    run(agent, GOAL)
    assert answer(run(agent, {"messages": "How often?"})) == "Twice."
    assert "its completed calls (2)" in model.calls[-1].text
    assert "4322" not in model.calls[-1].text


def test_the_calls_of_a_failed_step_are_named_without_their_results(run):
    model = ScriptedModel(
        planner=[plan({"id": "t1", "description": "Add up"}), "ANSWER: Once."],
        executor=[tool_call("add", a=1, b=4320), "FAILED: lost count"],
        reviewer=["UNABLE: It broke off."],
    )
    agent = clearing(model)
    for request in (GOAL, {"messages": "Try again"}):
        run(agent, request)
        assert 'it called add({"a":1,"b":4320})' in model.calls[-1].text
        assert "4321" not in model.calls[-1].text


def test_a_computation_counts_as_run_and_keeps_its_variables(run):
    model = ScriptedModel(
        [
            program("total = add(1, 4320)"),
            program("twice = total * 2", "print(twice)"),
            program("more = twice + 1", "divide(more, 0)"),
            "UNABLE: It cannot be divided.",
        ]
    )
    run(clearing(model), GOAL)
    assert "4321" not in model.calls[2].text
    assert "printed -> 8642" in model.calls[2].text
    assert "It ran, and made no call." in model.calls[3].text
    assert "8642" not in model.calls[3].text
    assert "Variables that it had set: more." in model.calls[3].text


def test_clearing_a_result_that_a_hook_had_redacted_does_not_bring_it_back(run):
    @before_model
    def redacts(state, runtime):
        results = (one for one in state["messages"] if one.type == "tool")
        return {"messages": [one.model_copy(update={"content": "[secret]"}) for one in results]}

    model = ScriptedModel([program("total = add(1, 4320)"), program("print(total)"), "ANSWER: Done."])
    clears = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=0)])
    run(create_agent(model, TOOLS, middleware=[redacts, clears]), GOAL)
    assert ["4321" in asked.text for asked in model.calls] == [False] * 3
