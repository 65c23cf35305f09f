"""Finds the arguments that a tool wants injected. `tool.invoke` injects none of them by itself."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_args, get_origin, get_type_hints

from langchain.tools import InjectedState, InjectedStore, InjectedToolCallId, ToolRuntime
from langchain_core.tools import BaseTool
from langchain_core.tools.base import get_all_basemodel_annotations

from planloom.errors import ConfigurationError

Injector = Callable[[ToolRuntime[Any, Any]], Any]


def function_of(tool: BaseTool) -> Callable[..., Any] | None:
    function: Callable[..., Any] | None = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    return function


def hints_of(tool: BaseTool) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    if (function := function_of(tool)) is not None:
        with contextlib.suppress(NameError, TypeError):  # Names that exist only for the type checker.
            hints.update(get_type_hints(inspect.unwrap(function), include_extras=True))
    if not isinstance(tool.args_schema, dict):
        hints.update(get_all_basemodel_annotations(tool.get_input_schema()))
    return hints


def _marker(hint: Any, kind: type) -> Any:
    """Find `kind`, or an instance of it, anywhere in a type such as `Annotated[dict, kind] | None`."""
    origin = get_origin(hint) or hint
    if isinstance(hint, kind) or (isinstance(origin, type) and issubclass(origin, kind)):
        return hint
    return next((found for part in get_args(hint) if (found := _marker(part, kind)) is not None), None)


def call_id_argument(hints: Mapping[str, Any]) -> str | None:
    return next((name for name, hint in hints.items() if _marker(hint, InjectedToolCallId)), None)


def injectors(hints: Mapping[str, Any]) -> dict[str, Injector]:
    found: dict[str, Injector] = {}
    for name, hint in hints.items():
        if name == "return":
            continue
        if _marker(hint, ToolRuntime):
            found[name] = lambda runtime: runtime
        elif _marker(hint, InjectedStore):
            found[name] = _store
        elif marker := _marker(hint, InjectedState):
            found[name] = _state(marker.field if isinstance(marker, InjectedState) else None)
    return found


def _store(runtime: ToolRuntime[Any, Any]) -> Any:
    if runtime.store is None:
        raise ConfigurationError(
            "the tool needs a store; pass store= to create_plan_agent, or to its parent graph"
        )
    return runtime.store


def _state(key: str | None) -> Injector:
    def read(runtime: ToolRuntime[Any, Any]) -> Any:
        if key is not None and key not in runtime.state:
            raise ConfigurationError(
                f"the tool needs state[{key!r}], and the state has {', '.join(runtime.state)}"
            )
        return runtime.state if key is None else runtime.state[key]

    return read
