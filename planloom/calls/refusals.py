"""Which middleware cannot keep its promise here, and what to use in its place."""

import inspect
from typing import Any, Literal

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    HumanInTheLoopMiddleware,
    LLMToolSelectorMiddleware,
    ModelCallLimitMiddleware,
    ModelRouterMiddleware,
    PIIMiddleware,
    ProviderToolSearchMiddleware,
    ShellToolMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
    ToolSearchMiddleware,
)

Hook = Literal["before_agent", "before_model", "after_model", "after_agent"]

JUMPS: dict[Hook, tuple[str, ...]] = {
    "before_agent": ("model", "end"),
    "before_model": ("model", "end"),
    "after_model": ("model", "tools", "end"),
    "after_agent": ("end",),
}
"""Where a hook that runs around the whole turn can send it."""

_NEEDS_THE_TURN = (HumanInTheLoopMiddleware, ModelCallLimitMiddleware, ToolCallLimitMiddleware, PIIMiddleware)
_PLAIN_STATE = frozenset(AgentState.__annotations__)
# These keep state, but only what they can work out again from a step's messages.
REBUILDS_ITS_STATE = (ModelRouterMiddleware, PIIMiddleware)
_USUAL_EDIT_NOTICE = inspect.signature(HumanInTheLoopMiddleware).parameters["edit_notice"].default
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


def own_hook(middleware: AgentMiddleware[Any, Any, Any], name: str) -> Any:
    """The middleware's hook of that name, unless it only inherits the empty one."""
    defined = getattr(type(middleware), name) is not getattr(AgentMiddleware, name)
    return getattr(middleware, name) if defined else None


def own_state(middleware: AgentMiddleware[Any, Any, Any]) -> set[str]:
    return set(middleware.state_schema.__annotations__.keys() - _PLAIN_STATE)


def is_shipped(middleware: AgentMiddleware[Any, Any, Any]) -> bool:
    kind = type(middleware)  # A decorator's class is made in the module `types`.
    return kind.__module__.startswith("langchain") and kind.__module__ != AgentMiddleware.__module__


def asks_in_batches(middleware: HumanInTheLoopMiddleware[Any, Any, Any]) -> bool:
    """Such a middleware becomes `interrupt_on` rules. One that asks per call is a tool hook, and runs as it is."""
    return middleware.interrupt_mode == "batched"


def _why_refused_around_turn(middleware: AgentMiddleware[Any, Any, Any]) -> str | None:
    for name, possible in JUMPS.items():
        for hook in (own_hook(middleware, name), own_hook(middleware, f"a{name}")):
            for jump in set(getattr(hook, "__can_jump_to__", ())) - set(possible):
                return f"can jump from {name} to {jump!r}, which Planloom cannot do; only to {' or '.join(possible)}"
    if isinstance(middleware, HumanInTheLoopMiddleware) and asks_in_batches(middleware):
        changed = {
            name
            for kind in type(middleware).__mro__[: -len(HumanInTheLoopMiddleware.__mro__)]
            for name in vars(kind)
        }
        if own := sorted(name for name in changed if not name.startswith("__") and name != "name"):
            return f"changes {own[0]}, which would not run: Planloom asks by its own means, from interrupt_on"
        can_edit = any("edit" in rule["allowed_decisions"] for rule in middleware.interrupt_on.values())
        if can_edit and middleware.edit_notice and middleware.edit_notice != _USUAL_EDIT_NOTICE:
            return (
                "has an edit_notice, which would not be shown: the model is told of an edit in Planloom's own "
                'words. Leave it out, or pass interrupt_mode="per_call"'
            )
    return None


def why_refused(middleware: AgentMiddleware[Any, Any, Any], around_turn: bool) -> str | None:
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
    if own_state(middleware) == {"tasks_context"}:
        return "is for LangChain's create_agent. Here, put *task_tools() among the tools"
    if (extra := sorted(own_state(middleware))) and not (
        around_turn or isinstance(middleware, REBUILDS_ITS_STATE)
    ):
        return (
            f"keeps state of its own ({', '.join(extra)}), which parallel model steps cannot share. "
            f"Keep that in the run's context or store, or {_ELSEWHERE}"
        )
    if middleware.transformers and not (around_turn and is_shipped(middleware)):
        return f"changes the streamed output, which here is no model step's. To use it, {_ELSEWHERE}"
    return None
