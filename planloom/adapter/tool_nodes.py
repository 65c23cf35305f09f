"""Steps in between a graph's tool nodes and their tools, inside all of the graph's own middleware.

Relies on: a `ToolNode` makes each call through `_execute_tool_sync` or `_execute_tool_async`, which use the
request's `tool.invoke` or `tool.ainvoke`; it keeps its middleware in `_wrap_tool_call` and `_awrap_tool_call`;
it gives what each `_run_one` or `_arun_one` returned to `_combine_tool_outputs`; and `create_agent` labels its
graphs in their metadata.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.pregel import Pregel

from planloom.adapter.wrappers import PLAIN_TRIES, Tries, always_runs_a_graph, graphs_in, parts_of, with_parts
from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking
from planloom.runtime.loose_ends import LooseEnds
from planloom.runtime.signals import Signals

Execute = Callable[[ToolCallRequest], Coroutine[Any, Any, Any]]
Hook = Callable[[ToolCallRequest, Driver, Execute], Coroutine[Any, Any, Any]]
Around = Callable[[Callable[[], Coroutine[Any, Any, Any]]], Coroutine[Any, Any, Any]]

IN_UNSAVED_GRAPH: ContextVar[bool] = ContextVar("planloom_in_unsaved_graph", default=False)
"""While a hook runs, whether a graph around its tool node has `checkpointer=False`."""


def is_langchain_agent(agent: Any) -> bool:
    """Whether `create_agent` built it, in which case it calls tools through its tool node alone."""
    metadata = (agent.config or {}).get("metadata", {}) if isinstance(agent, Pregel) else {}
    return bool(metadata.get("ls_integration") == "langchain_create_agent")


def answers_by_langchain_agent(owner: Any) -> bool:
    """Whether its reply comes from a `create_agent`, bare or wrapped."""
    return always_runs_a_graph(owner) and all(map(is_langchain_agent, graphs_in(owner)))


def runnables_in(runnable: Any) -> Iterator[Any]:
    """Itself, and at any depth a graph's nodes and a wrapper's parts."""
    yield runnable
    is_graph = isinstance(runnable, Pregel)
    for part in (node.bound for node in runnable.nodes.values()) if is_graph else parts_of(runnable):
        yield from runnables_in(part)


def tools_in(runnable: Any) -> Iterator[BaseTool]:
    """The tools of a graph's tool nodes, those of its subgraphs too."""
    for part in runnables_in(runnable):
        if isinstance(part, ToolNode):
            yield from part.tools_by_name.values()


def with_hook(runnable: Any, hook: Hook, tries: Tries = PLAIN_TRIES, *, is_wrapped: bool = False) -> Any:
    """A copy whose tool nodes, wrapped or in subgraphs too, call `hook`. Anything else is given back as it is."""
    if isinstance(runnable, ToolNode):
        return _hooked(runnable, hook, is_wrapped)
    if not isinstance(runnable, Pregel):
        if not _holds_a_graph_or_tools(runnable):
            return runnable
        return with_parts(runnable, lambda part: with_hook(part, hook, tries, is_wrapped=True), tries)
    if runnable.checkpointer is False:
        hook = functools.partial(_in_unsaved_graph, hook)
    changed = {
        name: node.copy({"bound": bound})
        for name, node in runnable.nodes.items()
        if (bound := with_hook(node.bound, hook, tries)) is not node.bound
    }
    return runnable.copy({"nodes": runnable.nodes | changed}) if changed else runnable


async def _in_unsaved_graph(hook: Hook, request: ToolCallRequest, driver: Driver, execute: Execute) -> Any:
    token = IN_UNSAVED_GRAPH.set(True)
    try:
        return await hook(request, driver, execute)
    finally:
        IN_UNSAVED_GRAPH.reset(token)


def _holds_a_graph_or_tools(runnable: Any) -> bool:
    return isinstance(runnable, Pregel | ToolNode) or any(map(_holds_a_graph_or_tools, parts_of(runnable)))


def _hooked(original: ToolNode, hook: Hook, is_wrapped: bool) -> ToolNode:
    def execute_sync(request: ToolCallRequest, input_type: Any, config: RunnableConfig) -> Any:
        async def execute(changed: ToolCallRequest) -> Any:
            return original._execute_tool_sync(changed, input_type, _config_for(changed, request, config))

        return run_blocking(hook(request, BLOCKING, execute))

    async def execute_async(request: ToolCallRequest, input_type: Any, config: RunnableConfig) -> Any:
        async def execute(changed: ToolCallRequest) -> Any:
            return await original._execute_tool_async(
                changed, input_type, _config_for(changed, request, config)
            )

        return await hook(request, AWAITING, execute)

    node: Any = copy.copy(original)
    node.func, node.afunc = node._func, node._afunc  # They were bound to the original.
    node._execute_tool_sync, node._execute_tool_async = execute_sync, execute_async
    if original._wrap_tool_call:
        node._wrap_tool_call = functools.partial(_wrap, original._wrap_tool_call)
    if original._awrap_tool_call:
        node._awrap_tool_call = functools.partial(_awrap, original._awrap_tool_call)
    _raise_last(node, is_wrapped)
    hooked: ToolNode = node
    return hooked


def in_running_task(request: ToolCallRequest) -> ToolCallRequest:
    """For a call that a hook has made a task of its own. Under the node's config, it would get another's answers."""
    config = _in_task_of(get_config(), request.runtime.config)
    return dataclasses.replace(request, runtime=dataclasses.replace(request.runtime, config=config))


def _config_for(changed: ToolCallRequest, given: ToolCallRequest, config: RunnableConfig) -> RunnableConfig:
    return config if changed.runtime is given.runtime else _in_task_of(changed.runtime.config, config)


def _in_task_of(other: RunnableConfig, config: RunnableConfig) -> RunnableConfig:
    """Only LangGraph's keys say which task runs. The rest are the app's, and a wrapper may have changed them."""
    keys = other["configurable"].items()
    task = {key: value for key, value in keys if key.startswith(("__pregel_", "checkpoint_"))}
    return {**config, "configurable": config["configurable"] | task}


def _raise_last(node: Any, is_wrapped: bool) -> None:
    """A pause would cancel the calls that have no thread yet, or under `ainvoke` leave them to outlive their node.

    There an error would likewise leave them running beside a wrapper's next try. It goes before any pause.
    """
    run_one, arun_one, combine = node._run_one, node._arun_one, node._combine_tool_outputs
    held_back = Exception if is_wrapped else GraphInterrupt

    def output_or_pause(*args: Any) -> Any:
        try:
            return run_one(*args)
        except GraphInterrupt as pause:
            return pause

    async def output_or_raised(*args: Any) -> Any:
        try:
            return await arun_one(*args)
        except held_back as raised:
            return raised

    def combined_unless_raised(outputs: list[Any], *rest: Any) -> Any:
        if raised := [output for output in outputs if isinstance(output, held_back)]:
            raise next((one for one in raised if not isinstance(one, GraphInterrupt)), raised[0])
        return combine(outputs, *rest)

    node._run_one, node._arun_one = output_or_pause, output_or_raised
    node._combine_tool_outputs = combined_unless_raised


def _wrap(middleware: Callable[..., Any], request: ToolCallRequest, execute: Callable[..., Any]) -> Any:
    """The hook asks a person from inside the middleware, which must not take the pause for an error."""
    signals, ends = Signals(), LooseEnds()

    def handler(changed: ToolCallRequest) -> Any:
        with signals.passing(keeps_result=True), ends.of_a_call():
            run_blocking(ends.check(BLOCKING, changed.tool_call["name"]))
            return execute(changed)

    async def run() -> Any:
        async with ends.seen_to(BLOCKING):
            with signals.passing():
                return middleware(request, handler)

    return run_blocking(run())


async def _awrap(middleware: Callable[..., Any], request: ToolCallRequest, execute: Execute) -> Any:
    signals, ends = Signals(), LooseEnds()

    async def handler(changed: ToolCallRequest) -> Any:
        with signals.passing(keeps_result=True), ends.of_a_call():
            await ends.check(AWAITING, changed.tool_call["name"])
            return await execute(changed)

    async with ends.seen_to(AWAITING):
        with signals.passing():
            return await middleware(request, handler)


class WrappedTool:
    """Stands for a request's tool, so that `around` sees its errors before the node turns them into text.

    With `reply`, it also sees those that the tool's `handle_tool_error` would word. They are worded afterwards.
    """

    def __init__(self, tool: Any, around: Around, reply: Callable[..., Any] | None = None) -> None:
        self._around, self._reply, self._wording = around, reply, tool.handle_tool_error
        self._tool = tool.model_copy(update={"handle_tool_error": False}) if reply else tool

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    def invoke(self, *args: Any) -> Any:
        async def call() -> Any:
            return self._tool.invoke(*args)

        return run_blocking(self._run(call))

    async def ainvoke(self, *args: Any) -> Any:
        return await self._run(lambda: self._tool.ainvoke(*args))

    async def _run(self, call: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        raised: list[ToolException] = []

        async def watched() -> Any:
            try:
                return await call()
            except ToolException as error:
                raised.append(error)
                raise

        try:
            return await self._around(watched)
        except ToolException as error:
            if not (self._reply and (wording := self._wording)):
                raise
            if wording is True or error not in raised:  # It may also say why the call was not started.
                return self._reply(str(error), status="error")
            text = wording(error) if callable(wording) else wording
            return self._reply(text, status="error")
