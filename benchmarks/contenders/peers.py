"""The real packages, with their default settings and no system prompt of ours."""

from collections.abc import Sequence
from typing import Any

from langchain.agents import create_agent

from benchmarks.model import SimulatedChatModel, tool_loop
from benchmarks.trial import Agent, Tool


def as_agent(graph: Any) -> Agent:
    async def ask(goal: str) -> str:
        out = await graph.ainvoke({"messages": [("user", goal)]})
        return str(out["messages"][-1].text)

    return ask


def langchain_agent(tools: Sequence[Tool]) -> Agent:
    return as_agent(create_agent(SimulatedChatModel(policy=tool_loop), tools))


def deep_agent(tools: Sequence[Tool]) -> Agent:
    from deepagents import create_deep_agent

    return as_agent(create_deep_agent(SimulatedChatModel(policy=tool_loop), tools))


def agentscope_agent(tools: Sequence[Tool]) -> Agent:
    from benchmarks.contenders.agentscope_peer import with_task_tools

    return with_task_tools(tools)
