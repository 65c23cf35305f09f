"""What a model is told of the work done, once a hook has cleared old results."""

from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_agent
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL, program
from tests.support.harness import TOOLS, answer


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
