"""Makes a LangChain tool of a plain function, or of a `functools.partial`."""

import functools
import inspect
import re
import textwrap
import threading
from collections.abc import Callable
from typing import Annotated, Any, cast, get_args, get_origin, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.v1 import BaseModel as BaseModelV1

from planloom.calls.arguments import Arguments, OpenTool
from planloom.errors import ConfigurationError

ToolLike = BaseTool | Callable[..., Any]

# LangChain fills or renames parameters of these names, so a plan's value would never arrive.
_RESERVED = ("args", "kwargs", "config", "run_manager", "callbacks")
_ANY_TYPES = ConfigDict(arbitrary_types_allowed=True)

SCHEMA_LOCK = threading.RLock()
"""LangChain and Pydantic swap the process's warning filters while they build a schema. Two threads that
overlap restore each other's, so that a silenced warning escapes or stays silenced for good."""


def name_of(tool: Any) -> str | None:
    if isinstance(tool, BaseTool):
        return tool.name
    if isinstance(tool, functools.partial) and not hasattr(tool, "__name__"):
        return name_of(tool.func)
    name = getattr(tool, "__name__", None)
    return None if name == "<lambda>" else name


def reserved_name(parameter: str, tool: str) -> ConfigurationError:
    return ConfigurationError(f"LangChain reserves the parameter name {parameter!r} in {tool}(). Rename it.")


def as_tool(tool: ToolLike) -> BaseTool:
    if isinstance(tool, BaseTool):
        return tool
    if (name := name_of(tool)) is None or not callable(tool):
        # A callable's repr shows what it holds, which may be a key.
        shown = f"a nameless {type(tool).__name__}" if callable(tool) else repr(tool)
        raise ConfigurationError(f"A tool must be a BaseTool or a function with a name, not {shown}.")
    function = _with_bound_hidden(tool, name) if isinstance(tool, functools.partial) else tool
    with SCHEMA_LOCK:
        return _from_function(function, name)


def _from_function(function: Callable[..., Any], name: str) -> BaseTool:
    parameters = inspect.signature(function).parameters.values()
    rest = next((one.name for one in parameters if one.kind is one.VAR_KEYWORD), None)
    for parameter in parameters:
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise ConfigurationError(
                f"A plan passes arguments by name, and {name}() takes {parameter.name!r} by position."
            )
        is_meant = parameter.name == rest or re.search("RunnableConfig|Callback", str(parameter.annotation))
        if parameter.name in _RESERVED and not is_meant:
            raise reserved_name(parameter.name, name)
    description = textwrap.dedent(inspect.getdoc(function) or name.replace("_", " ")).strip()
    form: dict[str, Any] = {"coroutine" if inspect.iscoroutinefunction(function) else "func": function}
    model = _arguments_model(function, name)
    made = StructuredTool.from_function(**form, name=name, description=description, args_schema=model)
    if rest is None:
        return made
    schema = dict(Arguments(made).schema)
    named = {key: spec for key, spec in schema["properties"].items() if key != rest}
    required = [key for key in schema.get("required", ()) if key in named]
    schema |= {"properties": named, "required": required, "additionalProperties": True}
    typed: Any = model and made.tool_call_schema
    return OpenTool(name=name, description=description, args_schema=schema, named=typed, **form)


def _arguments_model(function: Callable[..., Any], name: str) -> type[BaseModel] | None:
    """The model that LangChain would infer. `None` leaves it to LangChain, for Pydantic 1's types.

    LangChain calls a deprecated part of Pydantic and silences the warning, which escapes if any other thread
    touches the warning filters meanwhile, one that does not hold our lock included.
    """
    hints = get_type_hints(function, include_extras=True)
    written: dict[str, Any] = {}
    for key, parameter in inspect.signature(function).parameters.items():
        hint = hints.get(key, Any)
        if _is_pydantic_1(hint):
            return None
        is_filled = key in ("run_manager", "callbacks") or hint is RunnableConfig
        if not is_filled and parameter.kind is not parameter.VAR_KEYWORD:
            written[key] = (hint, ... if parameter.default is parameter.empty else parameter.default)
    # An alias is left behind, since the function is called by its parameters' own names.
    fields: dict[str, Any] = {}
    for key, field in create_model(name, __config__=_ANY_TYPES, **written).model_fields.items():
        hint = written[key][0]
        notes = [
            note for note in get_args(hint)[1:] if isinstance(note, str) and get_origin(hint) is Annotated
        ]
        default: dict[str, Any] = (
            {"default_factory": field.default_factory}
            if field.default_factory
            else {"default": field.default}
        )
        kind = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
        fields[key] = (kind, Field(**default, description=notes[0] if notes else field.description))
    return create_model(name, __config__=_ANY_TYPES, __doc__=inspect.getdoc(function) or "", **fields)


def _is_pydantic_1(hint: Any) -> bool:
    if get_args(hint):
        return any(map(_is_pydantic_1, get_args(hint)))
    return isinstance(hint, type) and issubclass(hint, BaseModelV1)


def _with_bound_hidden(partial: functools.partial[Any], name: str) -> Callable[..., Any]:
    """A function of the parameters that are still open, so that no plan can see or replace a bound one."""
    try:
        signature = inspect.signature(partial)
    except ValueError:  # Its message quotes the bound values.
        raise ConfigurationError(f"The partial of {name}() binds arguments that it does not take.") from None
    inner: Any = partial
    bound: set[str] = set()
    doc = None
    while isinstance(inner, functools.partial):
        bound |= inner.keywords.keys()
        doc = doc or vars(inner).get("__doc__")
        inner = inner.func

    def call(**args: Any) -> Any:
        if taken := bound & args.keys():
            raise TypeError(f"{name}() does not take the argument {min(taken)!r}")
        return partial(**args)

    async def call_async(**args: Any) -> Any:
        return await call(**args)

    function: Any = call_async if inspect.iscoroutinefunction(inner) else call
    still_open = {key: parameter for key, parameter in signature.parameters.items() if key not in bound}
    # A bound parameter is often a client whose type is imported for the type checker alone.
    function.__annotations__ = {
        key: hint
        for key, hint in getattr(inner, "__annotations__", {}).items()
        if key in (*still_open, "return")
    }
    scope = getattr(inspect.unwrap(inner), "__globals__", {})
    function.__annotations__ = get_type_hints(function, scope, include_extras=True)
    function.__signature__ = signature.replace(parameters=list(still_open.values()))
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or inspect.getdoc(inner)
    return cast(Callable[..., Any], function)
