"""Runs LangChain agent middleware around tool calls and model steps, or refuses it at once."""

import functools
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, Literal, get_args

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    HumanInTheLoopMiddleware,
    LLMToolSelectorMiddleware,
    ModelCallLimitMiddleware,
    ModelResponse,
    ModelRouterMiddleware,
    PIIMiddleware,
    ProviderToolSearchMiddleware,
    ShellToolMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
    ToolSearchMiddleware,
)
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool
from langgraph.graph import add_messages
from langgraph.runtime import Runtime

from planloom.errors import ConfigurationError, PlanloomError
from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking

Wrapper = Literal["wrap_tool_call", "wrap_model_call"]
Hook = Literal["before_agent", "before_model", "after_model", "after_agent"]
Innermost = Callable[[Any, Driver], Coroutine[Any, Any, Any]]

_PLAIN_STATE = frozenset(AgentState.__annotations__)
# These keep state, but only what they can work out again from a step's messages.
_REBUILDS_ITS_STATE = (ModelRouterMiddleware, PIIMiddleware)
_ELSEWHERE = "put it on a create_agent and pass that in agents="
_REFUSED: dict[type, str] = {
    HumanInTheLoopMiddleware: "sees only the calls that a model makes, so direct tasks would pass it by. "
    "Use create_plan_agent(interrupt_on=...), which covers both",
    ModelCallLimitMiddleware: "would count each model step apart. Use limits=Limits(max_model_calls=...)",
    ToolCallLimitMiddleware: "would not count direct tasks. Use limits=Limits(max_tool_calls=...)",
    TodoListMiddleware: "is not needed: the agent writes its plan to `todos` itself. Leave it out",
    ToolSearchMiddleware: "would hide no tool from the planner. Use limits=Limits(tools_budget=...), which "
    "shows each prompt the tools that fit it best",
    ShellToolMiddleware: f"keeps one shell, which parallel tasks cannot share. To use it, {_ELSEWHERE}",
}


class StepStoppedError(PlanloomError):
    """A middleware ended a model step before it had a result."""


def _own(middleware: AgentMiddleware[Any, Any, Any], name: str) -> Any:
    """The middleware's hook of that name, unless it only inherits the empty one."""
    defined = getattr(type(middleware), name) is not getattr(AgentMiddleware, name)
    return getattr(middleware, name) if defined else None


class Middleware:
    """A list of middleware. The first is outermost, and a hook written in one form serves in both."""

    def __init__(self, given: Sequence[AgentMiddleware[Any, Any, Any]]) -> None:
        if not isinstance(given or (), Iterable):
            raise ConfigurationError(f"middleware must be a list, such as [{type(given).__name__}(...)].")
        given = list(given or ())
        for middleware in given:
            if not isinstance(middleware, AgentMiddleware):
                raise ConfigurationError(f"middleware takes AgentMiddleware objects, not {middleware!r}.")
            if reason := _why_refused(middleware):
                raise ConfigurationError(f"{middleware.name} {reason}.")
        self.tools: list[BaseTool] = [tool for one in given for tool in getattr(one, "tools", ())]
        self._with = {
            name: [one for one in given if _own(one, name) or _own(one, f"a{name}")]
            for name in (*get_args(Wrapper), *get_args(Hook))
        }

    def has(self, name: Wrapper | Hook) -> bool:
        return bool(self._with[name])

    async def wrap(
        self, name: Wrapper, request: Any, driver: Driver, innermost: Innermost, index: int = 0
    ) -> Any:
        chain = self._with[name]
        if index == len(chain):
            return await innermost(request, driver)

        def sync_handler(inner: Any) -> Any:
            return run_blocking(self.wrap(name, inner, BLOCKING, innermost, index + 1))

        async def async_handler(inner: Any) -> Any:
            return await self.wrap(name, inner, AWAITING, innermost, index + 1)

        sync, async_ = _own(chain[index], name), _own(chain[index], f"a{name}")
        response = await driver.call(
            sync and functools.partial(sync, request, sync_handler),
            async_ and functools.partial(async_, request, async_handler),
        )
        if isinstance(response, ExtendedModelResponse):
            if response.command is not None:
                raise StepStoppedError(
                    f"{chain[index].name} returned a Command, and a model step has no state for it"
                )
            return response.model_response
        return ModelResponse(result=[response]) if isinstance(response, AIMessage) else response

    async def run(
        self, name: Hook, state: dict[str, Any], driver: Driver, runtime: Runtime[Any]
    ) -> str | None:
        """Let each hook of one kind change a model step's `state`. Gives `"model"` or `"tools"` if one jumps."""
        chain = self._with[name]
        for middleware in chain if name.startswith("before") else reversed(chain):
            update = await _apply(middleware, name, state, driver, runtime)
            jump: str | None = update.get("jump_to")
            if jump == "end" and name != "after_agent":  # What a guard says as it ends a step is no result.
                said = f": {state['messages'][-1].text}" if update.get("messages") else ""
                raise StepStoppedError(f"{middleware.name} ended the step{said}")
            if jump:
                return None if jump == "end" else jump
        return None

    async def rebuild(self, state: dict[str, Any], driver: Driver, runtime: Runtime[Any]) -> None:
        """Make again the state that was lost when a step paused. Only its messages are saved."""
        for middleware in self._with["before_agent"]:
            if isinstance(middleware, _REBUILDS_ITS_STATE):
                await _apply(middleware, "before_agent", state, driver, runtime)


async def _apply(
    middleware: AgentMiddleware[Any, Any, Any],
    name: Hook,
    state: dict[str, Any],
    driver: Driver,
    runtime: Runtime[Any],
) -> dict[str, Any]:
    state["messages"] = add_messages([], state["messages"])  # Hooks change messages by their ids.
    sync, async_ = _own(middleware, name), _own(middleware, f"a{name}")
    update = await driver.call(
        sync and functools.partial(sync, dict(state), runtime),
        async_ and functools.partial(async_, dict(state), runtime),
    )
    if update is None:
        return {}
    if not isinstance(update, dict):
        raise StepStoppedError(f"{middleware.name}.{name} returned {type(update).__name__}, not a dict")
    if lost := update.keys() - {"messages", "jump_to"} - _own_state(middleware):
        raise StepStoppedError(
            f"{middleware.name}.{name} wrote {min(lost)!r}, which a model step does not have"
        )
    state |= {key: update[key] for key in update.keys() & _own_state(middleware)}
    state["messages"] = add_messages(state["messages"], update.get("messages") or [])
    return update


def _own_state(middleware: AgentMiddleware[Any, Any, Any]) -> set[str]:
    return set(middleware.state_schema.__annotations__.keys() - _PLAIN_STATE)


def _why_refused(middleware: AgentMiddleware[Any, Any, Any]) -> str | None:
    """Say why the middleware could not keep its promise here, and what to use in its place."""
    if reason := next((text for kind, text in _REFUSED.items() if isinstance(middleware, kind)), None):
        return reason
    if isinstance(middleware, PIIMiddleware):
        if not (middleware.apply_to_input or middleware.apply_to_output):
            return None
        return (
            "would guard model steps, but not the request that the planner reads or the answer that the "
            "summarizer writes. Clean those before and after the agent. To clean tools' results, pass "
            "apply_to_input=False, apply_to_output=False, apply_to_tool_results=True"
        )
    if isinstance(middleware, LLMToolSelectorMiddleware) and middleware.always_include:
        return "fails on a step that lacks a tool in always_include, as many do. Leave always_include out"
    if isinstance(middleware, ProviderToolSearchMiddleware) and middleware.searchable_tool_names:
        return (
            "fails on a step that lacks a tool in searchable_tools, as many do. "
            'Mark those tools with extras={"defer_loading": True} in its place'
        )
    if _own_state(middleware) == {"tasks_context"}:
        return "is for create_agent. Here, put *task_tools() among the tools"
    if (extra := sorted(_own_state(middleware))) and not isinstance(middleware, _REBUILDS_ITS_STATE):
        return (
            f"keeps state of its own ({', '.join(extra)}), which parallel model steps cannot share. "
            f"Keep that in the run's context or store, or {_ELSEWHERE}"
        )
    if middleware.transformers:
        return f"changes the streamed output, which here is no model step's. To use it, {_ELSEWHERE}"
    return None
