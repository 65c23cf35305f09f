"""The agent's tools, each prepared once for planning and for calling."""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException

from planloom.calls import facts, injection
from planloom.calls.arguments import Arguments
from planloom.calls.names import PROGRAM_NAMES, python_names
from planloom.calls.results import Returned, read_output, retyped, with_artifact
from planloom.errors import ConfigurationError
from planloom.options import ToolOptions
from planloom.runtime.driver import Driver
from planloom.tasks.values import digest

_ASYNC_HOOKS = {"_arun", "arun", "ainvoke"}
_MAX_YIELDS = 1_000_000
# LangChain fills or renames parameters of these names, so a plan's value would never arrive.
_RESERVED = ("args", "kwargs", "config", "run_manager", "callbacks")
# These are lost at the call itself, so also to a tool that brings a schema of its own.
_SWALLOWED = frozenset(("self", "config", "run_manager"))

ToolLike = BaseTool | Callable[..., Any]


class _QuickTool(StructuredTool):
    """LangChain evaluates these hooks' annotations at every call, and its own are strings: a third of a call."""

    def _run(self, *args: Any, config: RunnableConfig, run_manager: Any = None, **kwargs: Any) -> Any:
        return super()._run(*args, config=config, run_manager=run_manager, **kwargs)

    async def _arun(self, *args: Any, config: RunnableConfig, run_manager: Any = None, **kwargs: Any) -> Any:
        try:
            return await super()._arun(*args, config=config, run_manager=run_manager, **kwargs)
        except SystemExit as error:
            # LangChain runs this as a task, from which it would end the caller's loop.
            raise ToolException(f"SystemExit: {error}") from None


class PreparedTool:
    """One tool, with what a plan needs to know about it.

    Attributes:
        side_effects: Whether a call changes anything, or `None` where that is not known.
        python_name: What a program calls it. No two of an agent's tools have the same.
        parameters: The names of its arguments in positional order, which puts the required ones first.
        keywords: The argument that each keyword in a program stands for, such as `from` for `from_`.
    """

    def __init__(
        self, tool: BaseTool, options: ToolOptions | None = None, at_most_once: bool = False
    ) -> None:
        options = options or ToolOptions()
        self.tool = tool
        self.name = tool.name
        self.arguments = Arguments(tool)
        self.python_name = python_names([tool.name], PROGRAM_NAMES)[tool.name]
        required = self.arguments.schema.get("required") or ()
        self.parameters = sorted(
            self.arguments.schema.get("properties", {}), key=lambda name: name not in required
        )
        self.keywords = {keyword: name for name, keyword in python_names(self.parameters).items()}
        self.side_effects = options.side_effects
        if self.side_effects is None:
            self.side_effects = facts.side_effects_of(tool, at_most_once)
        self._given_returns = (
            None if options.returns is None else facts.given_result_schema(options.returns, tool.name)
        )
        self._injectors = injection.injectors(tool)
        self._wants_call_id = injection.wants_call_id(tool)
        self._has_artifact = tool.response_format == "content_and_artifact"
        # LangChain turns a value into text, and a handled error into a result, on the way out of a tool.
        # This copy hands over both as they are.
        raw = {"handle_tool_error": False, "handle_validation_error": False, "response_format": "content"}
        self._raw = tool if self._wants_call_id else tool.model_copy(update=raw)
        if type(self._raw) is StructuredTool:
            self._raw = _QuickTool.model_construct(**dict(self._raw))
        reserved = _SWALLOWED & self.arguments.schema.get("properties", {}).keys()
        if reserved and isinstance(tool, StructuredTool) and not isinstance(tool.args_schema, dict):
            raise _reserved_name(min(reserved), tool.name)
        if isinstance(tool, StructuredTool | Tool):
            self._is_sync, self._is_async = tool.func is not None, tool.coroutine is not None
        else:
            # A subclass that inherits its async form would be run on the loop's few threads.
            own = (vars(kind) for kind in type(tool).__mro__[: type(tool).__mro__.index(BaseTool)])
            self._is_sync, self._is_async = True, any(names.keys() & _ASYNC_HOOKS for names in own)

    @property
    def needs_args(self) -> bool:
        return self.arguments.required

    def faults(self, args: dict[str, Any]) -> list[str]:
        return [f"{self.name}: {fault}" for fault in self.arguments.faults(args)]

    @functools.cached_property
    def wire_name(self) -> str:
        """The name for a model's tool calls. OpenAI allows only letters, digits, `_` and `-`, up to 64."""
        safe = re.sub(r"[^A-Za-z0-9_-]", "_", self.name)
        return self.name if safe == self.name and len(safe) <= 64 else f"{safe[:57]}_{digest(self.name)[:6]}"

    @functools.cached_property
    def wire_schema(self) -> dict[str, Any]:
        parameters = {
            key: value for key, value in self.arguments.schema.items() if key not in ("title", "description")
        }
        function = {"name": self.wire_name, "description": self.tool.description, "parameters": parameters}
        return {"type": "function", "function": function}

    @functools.cached_property
    def returns(self) -> dict[str, Any] | None:
        """The JSON Schema of the result, where the tool or its options declare one."""
        return self._given_returns or facts.declared_result_schema(self.tool)

    async def call(
        self,
        driver: Driver,
        args: dict[str, Any],
        runtime: Callable[[], ToolRuntime[Any, Any]],
        config: RunnableConfig,
        timeout: float | None,
    ) -> Returned:
        """Call the tool. `runtime` is built only for a tool that asks for it."""
        given: Any = copy.deepcopy(self.arguments.coerce(args))  # A tool may change what it is given.
        raw = _bound(self._raw, given)
        if self._injectors or self._wants_call_id:
            live = runtime()
            given = given | {name: inject(live) for name, inject in self._injectors.items()}
            if self._wants_call_id:
                given = {"type": "tool_call", "name": self.name, "args": given, "id": live.tool_call_id}

        async def call_async() -> Any:
            return await raw.ainvoke(given, config)

        sync = functools.partial(raw.invoke, given, config) if self._is_sync else None
        try:
            output = await driver.call(sync, call_async if self._is_async else None, timeout)
        except NotImplementedError:
            if driver.is_async or not self._is_async or isinstance(self.tool, StructuredTool | Tool):
                raise
            output = await driver.call(None, call_async, timeout)  # A subclass that is async only.
        if inspect.isawaitable(output) or inspect.isasyncgen(output):  # Async, behind a sync decorator.
            output = await driver.call(None, functools.partial(_finish, output), timeout)
        return self._read(output)

    def _read(self, output: Any) -> Returned:
        if self._wants_call_id:
            returned = read_output(output)
            if isinstance(output, ToolMessage) and self.returns and self.returns.get("type") != "string":
                returned.value = retyped(returned.value)
            return returned
        if self._has_artifact and isinstance(output, tuple) and len(output) == 2:
            content, artifact = output
            return (
                read_output(content) if isinstance(content, ToolMessage) else with_artifact(content, artifact)
            )
        return read_output(output)


def _bound(tool: BaseTool, args: dict[str, Any]) -> BaseTool:
    """Take out of `args` those that LangChain would swallow, and hand them straight to the tool's function.

    A tool with a JSON Schema, such as an MCP server's, has names that its user cannot change.
    """
    if _SWALLOWED.isdisjoint(args) or not isinstance(tool, StructuredTool):
        return tool
    direct = {name: args.pop(name) for name in _SWALLOWED & args.keys()}
    forms = {"func": tool.func, "coroutine": tool.coroutine}
    return tool.model_copy(
        update={key: functools.partial(form, **direct) for key, form in forms.items() if form}
    )


def _reserved_name(parameter: str, tool: str) -> ConfigurationError:
    return ConfigurationError(f"LangChain reserves the parameter name {parameter!r} in {tool}(). Rename it.")


async def _finish(started: Any) -> Any:
    if inspect.isawaitable(started):
        return await started
    items = []
    async for item in started:
        items.append(item)
        if len(items) > _MAX_YIELDS:
            raise ToolException(f"the tool yielded more than {_MAX_YIELDS:,} items")
    return items


def as_tool(tool: ToolLike) -> BaseTool:
    if isinstance(tool, BaseTool):
        return tool
    name = getattr(tool, "__name__", "<lambda>")
    if not callable(tool) or name == "<lambda>":
        raise ConfigurationError(f"A tool must be a BaseTool or a function with a name, not {tool!r}.")
    description = inspect.getdoc(tool) or name.replace("_", " ")
    form: dict[str, Any] = {"coroutine" if inspect.iscoroutinefunction(tool) else "func": tool}
    made = StructuredTool.from_function(**form, description=description)
    for parameter in inspect.signature(tool).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            schema = dict(Arguments(made).schema)
            named = {key: spec for key, spec in schema["properties"].items() if key != parameter.name}
            required = [key for key in schema.get("required", ()) if key in named]
            schema |= {"properties": named, "required": required, "additionalProperties": True}
            return StructuredTool(name=name, description=description, args_schema=schema, **form)
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise ConfigurationError(
                f"A plan passes arguments by name, and {name}() takes {parameter.name!r} by position."
            )
        if parameter.name in _RESERVED and not re.search(
            "RunnableConfig|Callback", str(parameter.annotation)
        ):
            raise _reserved_name(parameter.name, name)
    return made


def prepare_tools(
    tools: Iterable[ToolLike],
    options: Mapping[str, ToolOptions] | None = None,
    at_most_once: Collection[str] = (),
) -> dict[str, PreparedTool]:
    """Prepare an agent's tools. `options` and `at_most_once` go by each tool's name."""
    prepared: dict[str, PreparedTool] = {}
    for given in tools:
        try:
            made = as_tool(given)
            own = options.get(made.name) if isinstance(options, Mapping) else None
            # Options of the wrong type are refused with the agent's other settings.
            tool = PreparedTool(
                made, own if isinstance(own, ToolOptions) else None, made.name in at_most_once
            )
        except ConfigurationError:
            raise
        except Exception as error:
            name = getattr(given, "name", None) or getattr(given, "__name__", given)
            raise ConfigurationError(
                f"The arguments of the tool {name!r} cannot be described: {error}"
            ) from error
        if tool.name in prepared:
            raise ConfigurationError(f"Two tools are named {tool.name!r}. Give each a name of its own.")
        prepared[tool.name] = tool
    for name, identifier in python_names(prepared, PROGRAM_NAMES).items():
        prepared[name].python_name = identifier
    return prepared
