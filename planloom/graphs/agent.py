"""`create_plan_agent`: the whole agent, as one graph."""

import dataclasses
import datetime
import functools
import logging
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import BaseMessage, SystemMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import Checkpointer

from planloom.adapter.start_channel import InputRewritingGraph
from planloom.calls.middleware import Middleware
from planloom.calls.toolbox import ToolLike, prepare_tools
from planloom.errors import ConfigurationError
from planloom.graphs.app_input import with_app_input, with_its_writes_noted
from planloom.graphs.gate import Gate
from planloom.graphs.owners import warn_of_unguarded_owners
from planloom.graphs.routing import ANSWER, ASK, REVISE, RUN, route
from planloom.kinds import KINDS
from planloom.models.resolve import ModelLike, resolve_model
from planloom.nodes.approval import approval
from planloom.nodes.base import as_node
from planloom.nodes.executor import executor
from planloom.nodes.planner import planner as planner_node
from planloom.nodes.replanner import replanner
from planloom.nodes.reviewer import reviewer
from planloom.nodes.summarizer import summarizer
from planloom.nodes.turn_hooks import closing_summarizer, opening_planner
from planloom.options import Limits, ToolOptions
from planloom.people.notices import Notice
from planloom.planners.base import Planner
from planloom.planners.llm import LLMPlanner
from planloom.providers.caching import mark_in
from planloom.providers.structured import ResponseFormat
from planloom.runtime.node import router
from planloom.session.settings import (
    NODES,
    ApprovalRule,
    PlanFormat,
    ReviewMode,
    Settings,
    StructuredOutput,
    local_time,
)
from planloom.state.agent_state import AgentOutput, AgentState
from planloom.state.app_state import AppState

PlanAgent = CompiledStateGraph[AgentState, Any, Any, AgentOutput]

# The agent's own limits bound a run. LangGraph's would cut a long `review="each"` run short with an error.
_RECURSION_LIMIT = 1_000_000


def _build(settings: Settings, context_schema: type | None) -> StateGraph[AgentState, Any, Any, AgentOutput]:
    state_schema, input_schema, output_schema = settings.app.schemas()
    graph = InputRewritingGraph(
        state_schema,
        context_schema,
        input_schema=input_schema,
        output_schema=output_schema,
        rewrite=functools.partial(with_app_input, settings),
        annotate=functools.partial(with_its_writes_noted, settings.app) if settings.app.keys else None,
        gate=Gate(settings),
        # Every agent has the node, so that it can show what another agent, or the one above it, asks.
        undrawn=() if settings.asks_people else ("approval",),
        recursion_limit=_RECURSION_LIMIT,
    )
    nodes = {
        "planner": opening_planner if settings.like_create_agent else planner_node,
        "executor": executor,
        "reviewer": reviewer,
        "replanner": replanner,
        "summarizer": closing_summarizer if settings.like_create_agent else summarizer,
        "approval": approval,
    }
    onward: dict[Hashable, str] = {RUN: "executor", ANSWER: "summarizer", ASK: "approval"}
    for name, logic in nodes.items():
        graph.add_node(name, as_node(name, logic, settings))

    @router
    def next_step(state: Any) -> str:
        return route(state, settings.max_plan_revisions, settings.limits.max_stages)

    graph.add_edge(START, "planner")
    graph.add_conditional_edges("planner", next_step, onward)
    graph.add_edge("executor", "reviewer")
    graph.add_conditional_edges("reviewer", next_step, {**onward, REVISE: "replanner"})
    graph.add_conditional_edges("replanner", next_step, onward)
    graph.add_conditional_edges("approval", next_step, {**onward, REVISE: "replanner"})
    return graph.add_edge("summarizer", END)


def create_plan_agent(
    model: ModelLike | None,
    tools: Sequence[ToolLike] = (),
    *,
    system_prompt: str | SystemMessage | None = None,
    planner: Planner | None = None,
    review: ReviewMode = "auto",
    max_plan_revisions: int = 3,
    max_concurrency: int = 32,
    limits: Limits | None = None,
    tool_options: Mapping[str, ToolOptions] | None = None,
    approve_plan: bool = False,
    interrupt_on: Mapping[str, ApprovalRule] | None = None,
    at_most_once: Collection[str] = (),
    locked: bool = False,
    agents: Mapping[str, Any] | None = None,
    models: Mapping[str, ModelLike | None] | None = None,
    prompts: Mapping[str, str] | None = None,
    structured_output: StructuredOutput = "text",
    response_format: Any = None,
    middleware: Sequence[AgentMiddleware[Any, Any, Any]] = (),
    context_schema: type | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    name: str | None = None,
    plan_format: PlanFormat | None = None,
    clock: Callable[[], datetime.datetime] | None = None,
    notice: Callable[[Notice], str | None] | None = None,
    state_schema: type | None = None,
    tool_messages: bool = False,
    like_create_agent: bool = False,
) -> PlanAgent:
    """Build a plan-and-execute agent.

    ```python
    agent = create_plan_agent("openai:gpt-5", [search, send_email])
    out = agent.invoke({"messages": "Find this week's outages and mail me a summary"})
    print(out["status"], out["messages"][-1].text)
    ```

    A run that falls short raises nothing, so read `status`. Bad input raises `InputError`, and a model's
    transport error reaches the caller as it is; with a checkpointer, `invoke(None, config)` then goes on.

    Args:
        model: A chat model or `"provider:name"`. With `None`, plans come from the caller or from `planner`.
        tools: LangChain tools or plain functions, sync or async.
        system_prompt: Added to the instructions of every model call.
        planner: Makes the plan from the goal. By default, `LLMPlanner`.
        review: When the model judges results: once at the `"end"`, before `"each"` task's dependents
            start, or only on `"failures"`. `"auto"` is `"end"`, but a program that reaches `answer(...)` with
            nothing amiss is not reviewed.
        max_plan_revisions: How often one turn may replan. 0 means never.
        max_concurrency: Tool and model calls at once, in one run.
        limits: Budgets and size limits.
        tool_options: Timeouts, retries and concurrency caps, by tool name.
        approve_plan: Pause for a person before the plan runs, and after each revision.
        interrupt_on: Pause before these tools: `True`, a function of the resolved arguments, or LangChain's
            dict with `allowed_decisions`.
        at_most_once: Tools whose calls must never start twice in a turn. Needs a durable `store`.
        locked: Once the plan is fixed, allow only the tools and owners that it named.
        agents: Sub-agents or roles, by the name that a task's `owner` gives.
        models: Another model, or `None`, for a node: planner, executor, reviewer, replanner or summarizer.
        prompts: Further instructions for a node.
        structured_output: How plans and reviews are asked for: as JSON in `"text"`, which works everywhere,
            or by one of the provider's own methods.
        response_format: A Pydantic model, dataclass, TypedDict or JSON Schema for `structured_response`.
        middleware: LangChain agent middleware, for model steps; its tool hooks wrap direct tasks too.
        context_schema: The type of the run's `context`, which tools read from their `ToolRuntime`.
        checkpointer: Saves each task's result, so that runs resume and threads last.
        store: Given to tools, and home to `at_most_once` marks and remembered plans.
        name: The graph's name.
        plan_format: What the model is asked to write: a Python `"program"` (the default), or tasks in `"json"`,
            which a native `structured_output` implies. Either is read.
        clock: Gives the time, with its zone, for prompts and for a program's `now()` and `today()`.
        notice: Rewords the notice that follows the answer of a run that fell short, or drops it by giving
            `None`. It is passed the English text, which also has `status`, `stop_reason` and `failed`.
        state_schema: A TypedDict of further keys for the state. Tools write them with `Command(update=...)`.
        tool_messages: Show each call in `messages`, and to readers of the stream, as a tool call and its result.
        like_create_agent: Give middleware, tools and replies the meanings that they have in LangChain's agent,
            as `create_agent` does: hooks run around the whole turn, and a tool can end it.
    """
    if isinstance(tools, str) or not isinstance(tools or (), Collection):
        raise ConfigurationError(f"tools must be a list of tools, not a {type(tools).__name__}.")
    if at_most_once and isinstance(checkpointer, BaseCheckpointSaver):  # Otherwise a host may supply both.
        _check_store(checkpointer, store)
    if plan_format == "program" and structured_output != "text":
        raise ConfigurationError(
            f'structured_output={structured_output!r} asks for JSON, so it cannot go with plan_format="program".'
        )
    planner = planner or LLMPlanner()
    if not callable(getattr(planner, "create_plan", None)) or isinstance(planner, type):
        raise ConfigurationError(f"planner must be a Planner object, not {planner!r}.")
    hooks = Middleware(middleware, around_turn=like_create_agent is True)
    provider_tools = [
        _provider_tool(tool) for tool in tools or () if like_create_agent and isinstance(tool, dict)
    ]
    tools = [tool for tool in tools or () if not (like_create_agent and isinstance(tool, dict))]
    once = frozenset([at_most_once] if isinstance(at_most_once, str) else at_most_once)
    settings = Settings(
        models=_models(model, models or {}, planner),
        tools=prepare_tools([*tools, *hooks.tools], tool_options, once),
        kinds=KINDS,
        planner=planner,
        system_prompt=str(system_prompt.text) if isinstance(system_prompt, BaseMessage) else system_prompt,
        system_mark=mark_in(system_prompt) if like_create_agent else None,
        prompts=prompts or {},
        review=review,
        max_plan_revisions=max_plan_revisions,
        max_concurrency=max_concurrency,
        limits=_limits(limits or Limits(), hooks),
        tool_options=tool_options or {},
        approve_plan=approve_plan,
        interrupt_on=_rules(interrupt_on or {}, hooks),
        at_most_once=once,
        locked=locked,
        agents=agents or {},
        middleware=hooks,
        response_format=None
        if response_format is None
        else ResponseFormat(response_format, follows_strategy=like_create_agent),
        structured_output=structured_output,
        plan_format=plan_format or ("program" if structured_output == "text" else "json"),
        clock=clock or local_time,
        notice=notice,
        chosen_models=frozenset(models or ()),
        name=name,
        never_saved=checkpointer is False,
        app=AppState([*hooks.state_schemas, *([] if state_schema is None else [state_schema])]),
        tool_messages=tool_messages,
        like_create_agent=like_create_agent,
        provider_tools=provider_tools,
    )
    if not like_create_agent and (missing := hooks.hooks_for_steps_only()):
        logging.getLogger("planloom").warning(
            "%s will run only inside model steps, and will miss direct tasks, the planner and the answer. Use "
            "planloom.create_agent to run hooks around the whole turn, or wrap_tool_call to see every call.",
            ", ".join(missing),
        )
    warn_of_unguarded_owners(settings)
    return _build(settings, context_schema).compile(checkpointer, store=store, name=name or "planloom")


def _provider_tool(tool: Any) -> dict[str, Any]:
    if tool.get("type") == "function" or not tool.keys().isdisjoint(
        ("parameters", "input_schema", "properties")
    ):
        name = (tool.get("function") or tool).get("name") or tool.get("title")
        raise ConfigurationError(
            f"The tool {name!r} is a schema with no function to run. Pass a tool or a function."
        )
    return dict(tool)


def _limits(limits: Limits, hooks: Middleware) -> Limits:
    """The middleware counts a call once it has ended, so parallel model steps could pass its limit together."""
    if hooks.model_call_limit is None or not isinstance(limits, Limits) or limits.max_model_calls is not None:
        return limits
    return dataclasses.replace(limits, max_model_calls=hooks.model_call_limit)


def _rules(given: Mapping[str, ApprovalRule], hooks: Middleware) -> Mapping[str, Any]:
    if not (hooks.guards and isinstance(given, Mapping)):
        return given
    if both := sorted(given.keys() & hooks.guards.keys()):
        raise ConfigurationError(
            f"Both interrupt_on and HumanInTheLoopMiddleware name {both[0]!r}. Keep one."
        )
    return {**given, **hooks.guards}


def _check_store(checkpointer: BaseCheckpointSaver[Any], store: BaseStore | None) -> None:
    if store is None:
        raise ConfigurationError("at_most_once keeps its marks in a store. Pass a durable store= as well.")
    if isinstance(store, InMemoryStore) and not isinstance(checkpointer, InMemorySaver):
        logging.getLogger("planloom").warning(
            "at_most_once keeps its marks in an InMemoryStore, which a crash would empty while the run "
            "survives. A call could then start twice. Pass a durable store=."
        )


def _models(
    default: ModelLike | None, chosen: Mapping[str, ModelLike | None], planner: Planner
) -> dict[str, Any]:
    resolve = functools.cache(resolve_model)  # One client for each name.
    wanted = dict.fromkeys(NODES, default) | dict(chosen)
    if default is None and (own := wanted["planner"] or getattr(planner, "model", None)) is not None:
        wanted |= {node: own for node in ("executor", "replanner") if node not in chosen}
    return {
        node: None if model is None else resolve(model) if isinstance(model, str) else resolve_model(model)
        for node, model in wanted.items()
    }
