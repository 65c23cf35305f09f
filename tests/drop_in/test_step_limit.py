"""LangChain's default limit on steps does not cut a job short, and the caller's own does. The model is scripted."""

import asyncio

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.errors import GraphRecursionError

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL, program
from tests.support.harness import add


def long_job():
    def reply(_):
        return next(replies, "ANSWER: Done.")

    replies = iter([program("\n".join(["n = 0", *["n = add(n, 1)"] * 15]))])
    verdicts = ScriptedModel(lambda _: {"satisfied": False, "needs_revision": False, "reason": "Go on."})
    return create_plan_agent(ScriptedModel(reply), [add], review="each", models={"reviewer": verdicts})


@pytest.mark.parametrize(
    "call",
    [
        lambda agent: agent.batch([GOAL])[0],
        lambda agent: asyncio.run(agent.abatch([GOAL]))[0],
        lambda agent: (RunnableLambda(dict) | agent).invoke(GOAL),
        lambda agent: asyncio.run((RunnableLambda(dict) | agent).ainvoke(GOAL)),
        lambda agent: [*(RunnableLambda(dict) | agent.bind(stream_mode="values")).stream(GOAL)][-1],
        lambda agent: RunnableLambda(lambda goal: agent.invoke(goal)).invoke(GOAL),
    ],
)
def test_a_chain_or_a_batch_runs_a_long_job_to_its_end(call):
    assert call(long_job())["usage"]["tool_calls"] == 15


@pytest.mark.parametrize(
    "call",
    [
        lambda agent: agent.invoke(GOAL, {"recursion_limit": 25}),
        lambda agent: agent.with_config(recursion_limit=25).batch([GOAL]),
        lambda agent: agent.batch([GOAL], {"recursion_limit": 20}),
    ],
)
def test_a_limit_that_the_caller_sets_holds(call):
    with pytest.raises(GraphRecursionError):
        call(long_job())
