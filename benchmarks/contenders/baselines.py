"""Two plan-and-execute agents written the usual way on LangGraph, with prompts as short as they can be."""

import json
import operator
from collections.abc import Sequence
from typing import Annotated, Any

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Checkpointer, Send
from typing_extensions import TypedDict

from benchmarks.contenders.peers import as_agent
from benchmarks.model import Reply, Request, SimulatedChatModel, answer, next_calls
from benchmarks.trial import Agent, Call, Job, Tool, compact, ready

_GO_ON = "CONTINUE"


class _Steps(MessagesState):
    plan: str


def _step_policy(job: Job, request: Request) -> Reply:
    """A step holds every call that can be made at once, which is the fewest steps there can be."""
    if request.role == "execute":
        return next_calls(job, request)
    if request.role == "replan":
        return _GO_ON if next_calls(job, request) else answer(job, request)
    steps: list[str] = []
    done: dict[str, None] = {}
    while wave := ready(job.calls, done):
        steps.append(f"{len(steps) + 1}. {', '.join(dict.fromkeys(call.tool for call in wave))}")
        done |= dict.fromkeys(call.id for call in wave)
    return "\n".join(steps)


def step_by_step(tools: Sequence[Tool]) -> Agent:
    """Plan in prose; then, for each step, one call to carry it out and one to replan or answer."""
    model = SimulatedChatModel(policy=_step_policy)
    executor = model.bind_tools(tools)
    listed = "\n".join(f"{tool.__name__}: {tool.__doc__}" for tool in tools)

    async def plan(state: _Steps) -> dict[str, Any]:
        system = SystemMessage(f"List the steps that meet the request, using these tools:\n{listed}")
        return {"plan": (await model.ainvoke([system, *state["messages"]])).text}

    async def execute(state: _Steps) -> dict[str, Any]:
        system = SystemMessage(f"Carry out the next step of this plan:\n{state['plan']}")
        return {"messages": [await executor.ainvoke([system, *state["messages"]])]}

    async def replan(state: _Steps) -> dict[str, Any]:
        system = SystemMessage(
            f"Reply {_GO_ON} if this plan has steps left, or else answer:\n{state['plan']}"
        )
        reply = await model.ainvoke([system, *state["messages"]])
        return {} if reply.text == _GO_ON else {"messages": [reply]}

    def after_replan(state: _Steps) -> str:
        return "execute" if state["messages"][-1].type == "tool" else END

    graph = StateGraph(_Steps).add_sequence([plan, execute]).add_node(ToolNode(tools)).add_node(replan)
    graph.add_edge("execute", "tools").add_edge("tools", "replan")
    return as_agent(graph.add_edge(START, "plan").add_conditional_edges("replan", after_replan).compile())


class _Waves(TypedDict):
    tasks: list[dict[str, Any]]
    results: Annotated[dict[str, Any], operator.or_]


def wave_executor(tools: Sequence[Tool], checkpointer: Checkpointer = None) -> Any:
    """Runs `tasks`, one superstep for each wave of those that are ready, and gives their `results`."""
    by_name = {tool.__name__: StructuredTool.from_function(coroutine=tool) for tool in tools}

    def dispatch(state: _Waves) -> list[Send]:
        done, sends = state["results"], []
        for task in state["tasks"]:
            call = Call(task["id"], task["tool"], task["args"])
            if call.id not in done and call.needs.union(task.get("blocked_by", ())) <= done.keys():
                sends.append(Send("work", {**task, "args": call.filled(done)}))
        return sends

    async def work(state: Any) -> dict[str, Any]:
        return {"results": {state["id"]: await by_name[state["tool"]].ainvoke(state["args"])}}

    async def join(state: _Waves) -> None:
        """Every task of a wave ends here before the next wave is sent."""

    graph = StateGraph(_Waves).add_node(join).add_node(work).add_edge(START, "join").add_edge("work", "join")
    return graph.add_conditional_edges("join", dispatch, ["work"]).compile(checkpointer)


def _wave_policy(job: Job, request: Request) -> Reply:
    return compact(job.flat_plan) if request.role == "plan" else answer(job, request)


class _Planned(MessagesState, _Waves):
    pass


def waves(tools: Sequence[Tool]) -> Agent:
    """Plan every call once, with references; run the plan wave by wave; answer from all the results."""
    model = SimulatedChatModel(policy=_wave_policy)
    schemas = "\n".join(compact(convert_to_openai_tool(tool)["function"]) for tool in tools)
    form = 'Reply with a JSON list of {"id","tool","args"}. "${t1.key}" is a part of the result of t1.'

    async def plan(state: _Planned) -> dict[str, Any]:
        reply = await model.ainvoke([SystemMessage(f"{form}\n{schemas}"), *state["messages"]])
        return {"tasks": json.loads(reply.text)}

    async def summarize(state: _Planned) -> dict[str, Any]:
        results = HumanMessage(f"Answer from these results:\n{compact(state['results'])}")
        return {"messages": [await model.ainvoke([*state["messages"], results])]}

    graph = StateGraph(_Planned).add_node(plan).add_node("run", wave_executor(tools)).add_node(summarize)
    graph.add_edge("plan", "run").add_edge("run", "summarize")
    return as_agent(graph.add_edge(START, "plan").compile())
