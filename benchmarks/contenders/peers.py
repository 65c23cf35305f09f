"""The real packages, with their default settings and no system prompt of ours."""

import uuid
import warnings
from collections.abc import Sequence
from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool

from benchmarks.model import Reply, Request, SimulatedChatModel, answer, tool_loop
from benchmarks.trial import Agent, Call, Job, Tool
from planloom import Limits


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


def _one_script(job: Job, request: Request) -> Reply:
    if request.messages[-1]["role"] == "tool":
        return answer(job, request)
    return [Call("script", "eval", {"code": job.script})]


def code_mode_agent(tools: Sequence[Tool]) -> Agent:
    """The model writes one script, which calls the tools in QuickJS. Each tool is described only once."""
    from deepagents import create_deep_agent
    from langchain_quickjs import CodeInterpreterMiddleware

    async def ask(goal: str) -> str:
        return await as_agent(agent.with_config(configurable={"thread_id": str(uuid.uuid4())}))(goal)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is in beta")
        interpreter = CodeInterpreterMiddleware(
            ptc=[StructuredTool.from_function(coroutine=tool) for tool in tools],
            # The defaults would cut the results that the answers need, and stop a script on a busy machine.
            max_result_chars=Limits().results_budget,
            timeout=120,
            mode="turn",
        )
    agent = create_deep_agent(SimulatedChatModel(policy=_one_script), middleware=[interpreter])
    return ask


def agentscope_agent(tools: Sequence[Tool]) -> Agent:
    from benchmarks.contenders.agentscope_peer import with_task_tools

    return with_task_tools(tools)
