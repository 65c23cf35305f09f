"""Runs LangChain agent middleware around tool calls and model calls, or refuses it at once."""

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

from planloom.calls.guards import Guard
from planloom.errors import ConfigurationError, PlanloomError
from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking

Wrapper = Literal["wrap_tool_call", "wrap_model_call"]
Hook = Literal["before_agent", "before_model", "after_model", "after_agent"]
Innermost = Callable[[Any, Driver], Coroutine[Any, Any, Any]]

JUMPS: dict[Hook, tuple[str, ...]] = {
    "before_agent": ("model", "end"),
    "before_model": ("model", "end"),
    "after_model": ("model", "tools", "end"),
    "after_agent": ("end",),
}
"""Where a hook that runs around the whole turn can send it."""

# Their `after_model` is about a reply, and has no say in whether a plan's call is made.
_JUDGES_NO_CALL = (ModelCallLimitMiddleware, PIIMiddleware, HumanInTheLoopMiddleware)
_NEEDS_THE_TURN = (HumanInTheLoopMiddleware, ModelCallLimitMiddleware, ToolCallLimitMiddleware, PIIMiddleware)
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
    """A list of middleware. The first is outermost, and a hook written in one form serves in both.

    With `around_turn`, hooks run around the turn and all its model calls. Without, around each model step.
    """

    def __init__(self, given: Sequence[AgentMiddleware[Any, Any, Any]], *, around_turn: bool = False) -> None:
        if not isinstance(given or (), Iterable):
            raise ConfigurationError(f"middleware must be a list, such as [{type(given).__name__}(...)].")
        given = list(given or ())
        for middleware in given:
            if not isinstance(middleware, AgentMiddleware):
                raise ConfigurationError(f"middleware takes AgentMiddleware objects, not {middleware!r}.")
            if reason := _why_refused(middleware, around_turn):
                raise ConfigurationError(f"{middleware.name} {reason}.")
        asking = [one for one in given if isinstance(one, HumanInTheLoopMiddleware) and _asks_in_batches(one)]
        given = [one for one in given if one not in asking]
        self.guards = {
            tool: Guard.read(tool, rule, one.description_prefix)
            for one in asking
            for tool, rule in one.interrupt_on.items()
        }
        self.state_schemas = [one.state_schema for one in given if around_turn and _own_state(one)]
        self.model_call_limit = min(
            (one.run_limit for one in given if isinstance(one, ModelCallLimitMiddleware) and one.run_limit),
            default=None,
        )
        self.cleans_answers = any(isinstance(one, PIIMiddleware) and one.apply_to_output for one in given)
        self.tools: list[BaseTool] = [tool for one in given for tool in getattr(one, "tools", ())]
        self._with = {
            name: [one for one in given if _own(one, name) or _own(one, f"a{name}")]
            for name in (*get_args(Wrapper), *get_args(Hook))
        }
        self.has_model_hooks = any(map(self._with.get, ("before_model", "wrap_model_call", "after_model")))
        self.call_judges = [
            one
            for one in self.in_order("after_model")
            if around_turn and not isinstance(one, _JUDGES_NO_CALL)
        ]

    def in_order(self, name: Hook) -> list[AgentMiddleware[Any, Any, Any]]:
        return self._with[name] if name.startswith("before") else self._with[name][::-1]

    def hooks_for_steps_only(self) -> list[str]:
        """The app's own hooks that a direct task passes by. What LangChain's do is documented one by one."""
        return [
            f"{one.name}.{name}"
            for name, chain in self._with.items()
            for one in chain
            if name != "wrap_tool_call" and not _is_shipped(one)
        ]

    def has(self, name: Wrapper | Hook) -> bool:
        return bool(self._with[name])

    async def wrap(
        self,
        name: Wrapper,
        request: Any,
        driver: Driver,
        innermost: Innermost,
        index: int = 0,
        updates: list[Any] | None = None,
    ) -> Any:
        """`updates` takes the state updates that come with a model's response. Without it, they are refused."""
        chain = self._with[name]
        if index == len(chain):
            return await innermost(request, driver)

        def sync_handler(inner: Any) -> Any:
            return run_blocking(self.wrap(name, inner, BLOCKING, innermost, index + 1, updates))

        async def async_handler(inner: Any) -> Any:
            return await self.wrap(name, inner, AWAITING, innermost, index + 1, updates)

        sync, async_ = _own(chain[index], name), _own(chain[index], f"a{name}")
        response = await driver.call(
            sync and functools.partial(sync, request, sync_handler),
            async_ and functools.partial(async_, request, async_handler),
        )
        if isinstance(response, ExtendedModelResponse):
            if (command := response.command) is not None and updates is not None:
                if command.goto or command.graph or command.resume:
                    raise ConfigurationError(
                        f"{chain[index].name} returned a Command that does more than update."
                    )
                updates.append(command.update or {})
            elif command is not None:
                raise StepStoppedError(
                    f"{chain[index].name} returned a Command, and a model step has no state for it"
                )
            return response.model_response
        return ModelResponse(result=[response]) if isinstance(response, AIMessage) else response

    async def run(
        self, name: Hook, state: dict[str, Any], driver: Driver, runtime: Runtime[Any]
    ) -> str | None:
        """Let each hook of one kind change a model step's `state`. Gives `"model"` or `"tools"` if one jumps."""
        for middleware in self.in_order(name):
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


async def call_hook(
    middleware: AgentMiddleware[Any, Any, Any],
    name: Hook,
    state: dict[str, Any],
    driver: Driver,
    runtime: Runtime[Any],
) -> Any:
    sync, async_ = _own(middleware, name), _own(middleware, f"a{name}")
    return await driver.call(
        sync and functools.partial(sync, state, runtime), async_ and functools.partial(async_, state, runtime)
    )


async def _apply(
    middleware: AgentMiddleware[Any, Any, Any],
    name: Hook,
    state: dict[str, Any],
    driver: Driver,
    runtime: Runtime[Any],
) -> dict[str, Any]:
    state["messages"] = add_messages([], state["messages"])  # Hooks change messages by their ids.
    update = await call_hook(middleware, name, dict(state), driver, runtime)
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


def _is_shipped(middleware: AgentMiddleware[Any, Any, Any]) -> bool:
    kind = type(middleware)  # A decorator's class is made in the module `types`.
    return kind.__module__.startswith("langchain") and kind.__module__ != AgentMiddleware.__module__


def _asks_in_batches(middleware: HumanInTheLoopMiddleware[Any, Any, Any]) -> bool:
    """Such a middleware becomes `interrupt_on` rules. One that asks per call is a tool hook, and runs as it is."""
    return middleware.interrupt_mode == "batched"


def _why_refused_around_turn(middleware: AgentMiddleware[Any, Any, Any]) -> str | None:
    for name, possible in JUMPS.items():
        for hook in (_own(middleware, name), _own(middleware, f"a{name}")):
            for jump in set(getattr(hook, "__can_jump_to__", ())) - set(possible):
                return f"can jump from {name} to {jump!r}, which Planloom cannot do; only to {' or '.join(possible)}"
    if isinstance(middleware, HumanInTheLoopMiddleware) and _asks_in_batches(middleware):
        changed = {
            name
            for kind in type(middleware).__mro__[: -len(HumanInTheLoopMiddleware.__mro__)]
            for name in vars(kind)
        }
        if own := sorted(name for name in changed if not name.startswith("__") and name != "name"):
            return f"changes {own[0]}, which would not run: Planloom asks by its own means, from interrupt_on"
    return None


def _why_refused(middleware: AgentMiddleware[Any, Any, Any], around_turn: bool) -> str | None:
    """Say why the middleware could not keep its promise here, and what to use in its place."""
    if around_turn and (
        (reason := _why_refused_around_turn(middleware)) or isinstance(middleware, _NEEDS_THE_TURN)
    ):
        return reason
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
        return "is for LangChain's create_agent. Here, put *task_tools() among the tools"
    if (extra := sorted(_own_state(middleware))) and not (
        around_turn or isinstance(middleware, _REBUILDS_ITS_STATE)
    ):
        return (
            f"keeps state of its own ({', '.join(extra)}), which parallel model steps cannot share. "
            f"Keep that in the run's context or store, or {_ELSEWHERE}"
        )
    if middleware.transformers and not (around_turn and _is_shipped(middleware)):
        return f"changes the streamed output, which here is no model step's. To use it, {_ELSEWHERE}"
    return None
