"""Planloom, and what the simulated model says to each of its nodes."""

from collections.abc import Sequence
from typing import Any

from benchmarks.model import Request, SimulatedChatModel, answer, has_facts
from benchmarks.trial import Agent, Job, Tool, compact, require
from planloom import create_plan_agent

# The model writes a review in the shortest form that the prompt shows it, and in no shorter one.
_SHORT_PASS = '{"satisfied":true}'


def in_programs(job: Job, request: Request) -> str:
    """The model never words an answer before it has seen the results, though `answer()` would save a call."""
    if request.role == "planner":
        return f"```python\n{job.program}\n```"
    return f"ANSWER: {answer(job, request)}" if request.role == "reviewer" else answer(job, request)


def _in_json(job: Job, request: Request) -> str:
    if request.role == "planner":
        return compact({"tasks": job.nested_plan or job.flat_plan})
    if request.role == "reviewer":
        met = has_facts(job, request)
        if met and _SHORT_PASS in request.text:
            return _SHORT_PASS
        reason = "The results hold all that the goal asks for." if met else "There is more to do."
        return compact({"satisfied": met, "needs_revision": False, "reason": reason})
    return answer(job, request)


def graph(tools: Sequence[Tool], **options: Any) -> Any:
    policy = _in_json if options.get("plan_format") == "json" else in_programs
    return create_plan_agent(SimulatedChatModel(policy=policy), tools, **options)


def on_thread(agent: Any, thread: str | None) -> Agent:
    async def ask(goal: str) -> str:
        out = await agent.ainvoke(
            {"messages": goal}, {"configurable": {"thread_id": thread}} if thread else None
        )
        text: str = out["messages"][-1].text
        require(out["status"] == "completed", f"Planloom's run ended as {out['status']}: {text[:200]}")
        return text

    return ask


def planloom(tools: Sequence[Tool], **options: Any) -> Agent:
    return on_thread(graph(tools, **options), None)
