"""`create_agent`: LangChain's factory, as a preset of `create_plan_agent`."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import SystemMessage
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from planloom.adapter.start_channel import GatedGraph
from planloom.errors import ConfigurationError
from planloom.graphs.agent import PlanAgent, create_plan_agent
from planloom.models.resolve import ModelLike
from planloom.tasks.spelling import suggest

# A breakpoint at "model" cannot stop at a review alone, since the reviewer is visited after every batch.
_NODES = {"tools": ["executor"], "model": ["planner", "reviewer"]}


def create_agent(
    model: ModelLike | None,
    tools: Sequence[Any] | None = None,
    *,
    system_prompt: str | SystemMessage | None = None,
    middleware: Sequence[AgentMiddleware[Any, Any, Any]] = (),
    response_format: Any = None,
    state_schema: type | None = None,
    context_schema: type | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    interrupt_before: list[str] | None = None,
    interrupt_after: list[str] | None = None,
    debug: bool = False,
    name: str | None = None,
    cache: Any = None,
    transformers: Sequence[Any] | None = None,
    **options: Any,
) -> PlanAgent:
    """Build a plan-and-execute agent from the arguments of `langchain.agents.create_agent`.

    It is `create_plan_agent` with `like_create_agent=True` and `tool_messages=True`, and `options` are that
    function's other arguments. docs/how-to/switch-from-create-agent.md lists what differs.
    """
    if transformers:
        raise ConfigurationError(
            'transformers is not supported, and LangChain has deprecated it. Use stream_mode="custom".'
        )
    _check_response_format(response_format)
    _check_system_prompt(system_prompt)
    agent = create_plan_agent(
        model,
        tools or (),
        system_prompt=system_prompt,
        middleware=middleware,
        response_format=response_format,
        state_schema=state_schema,
        context_schema=context_schema,
        checkpointer=checkpointer,
        store=store,
        name=name,
        **{"like_create_agent": True, "tool_messages": True, **options},
    )
    agent.__class__ = _PresetGraph
    return agent.copy(
        {
            "interrupt_before_nodes": _breakpoints("interrupt_before", interrupt_before, agent),
            "interrupt_after_nodes": _breakpoints("interrupt_after", interrupt_after, agent),
            "debug": debug,
            "cache": cache,
        }
    )


class _PresetGraph(GatedGraph):
    """A single run can have breakpoints too, and LangGraph passes over those that name no node."""

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        return super().stream(*args, **self._with_our_nodes(kwargs))

    def astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        return super().astream(*args, **self._with_our_nodes(kwargs))

    def _with_our_nodes(self, options: dict[str, Any]) -> dict[str, Any]:
        given = (name for name in ("interrupt_before", "interrupt_after") if options.get(name))
        return options | {name: _breakpoints(name, options[name], self) for name in given}


def _check_system_prompt(given: Any) -> None:
    for block in given.content if isinstance(given, SystemMessage) else ():
        if isinstance(block, dict) and block.get("type") != "text" and "cachePoint" not in block:
            raise ConfigurationError(
                f"system_prompt has a block of the type {block.get('type')!r}, and takes only text. "
                "Send that with the request."
            )


def _check_response_format(given: Any) -> None:
    if isinstance(given, ToolStrategy):
        if given.tool_message_content is not None:
            raise ConfigurationError(
                "ToolStrategy(tool_message_content=...) is not supported: the response comes in no tool message."
            )
        if given.handle_errors is not True:
            raise ConfigurationError(
                "ToolStrategy(handle_errors=...) is not supported: a response that does not fit is always asked "
                "for again, twice at most."
            )
    if isinstance(given, ProviderStrategy) and given.schema_spec.strict:
        raise ConfigurationError(
            'ProviderStrategy(strict=True) is not supported. Pass structured_output="json_schema" in its place.'
        )


def _breakpoints(option: str, given: Sequence[str] | None, agent: PlanAgent) -> list[str]:
    known = [*_NODES, *agent.builder.nodes]
    for name in given or ():
        if name != "*" and name not in known:
            raise ConfigurationError(
                f"{option} names {name!r}, which is no node; {suggest(name, known, 'nodes')}"
            )
    names = agent.builder.nodes if "*" in (given or ()) else given or ()
    return [node for name in names for node in _NODES.get(name, [name])]
