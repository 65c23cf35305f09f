"""The agent's tools, each prepared once for planning and for calling."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
from langgraph.errors import ParentCommand

from planloom.adapter.tools import has_own_async_form, quickened, take_call_id_from
from planloom.calls import facts, injection
from planloom.calls.arguments import Arguments
from planloom.calls.functions import SCHEMA_LOCK, ToolLike, as_tool, name_of, reserved_name
from planloom.calls.names import PROGRAM_NAMES, python_names
from planloom.calls.reading import Reading, is_async_work
from planloom.calls.results import Returned, read_output, with_artifact
from planloom.errors import ConfigurationError
from planloom.options import Limits, ToolOptions
from planloom.providers import tool_specs
from planloom.runtime.driver import Driver
from planloom.tasks import schemas

__all__ = ["BadArgumentsError", "PreparedTool", "ToolLike", "as_tool", "prepare_tools"]

# LangChain takes arguments of these names for itself, even from a tool that brings its own schema.
_SWALLOWED = frozenset(("self", "config", "run_manager"))


class BadArgumentsError(ToolException):
    """The tool was not called, so nothing happened, and another attempt would go no better."""


class PreparedTool:
    """One tool, with what a plan needs to know about it.

    Attributes:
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
        with SCHEMA_LOCK:
            self.arguments = Arguments(tool)
            self._hints = injection.hints_of(tool)
        self.python_name = python_names([tool.name], PROGRAM_NAMES)[tool.name]
        required = schemas.required(self.arguments.fields)
        self.parameters: list[str] = sorted(
            self.arguments.fields["properties"], key=lambda name: name not in required
        )
        self.keywords = {keyword: name for name, keyword in python_names(self.parameters).items()}
        self._side_effects = options.side_effects
        if self._side_effects is None:
            self._side_effects = facts.side_effects_of(tool, at_most_once)
        self._given_returns = (
            None if options.returns is None else facts.given_result_schema(options.returns, tool.name)
        )
        self._injectors = injection.injectors(self._hints)
        self._call_id = injection.call_id_argument(self._hints)
        self._has_artifact = tool.response_format == "content_and_artifact"
        # LangChain turns a value into text, and a handled error into a result, on the way out of a tool.
        # This copy hands over both as they are.
        raw = {"handle_tool_error": False, "handle_validation_error": False, "response_format": "content"}
        self._raw = quickened(tool.model_copy(update=raw))
        if self._call_id:
            take_call_id_from(self._raw, self._call_id)
        reserved = _SWALLOWED.intersection(self.parameters)
        if reserved and isinstance(tool, StructuredTool) and not isinstance(tool.args_schema, dict):
            raise reserved_name(min(reserved), tool.name)
        if isinstance(tool, StructuredTool | Tool):
            self._is_sync, self._is_async = tool.func is not None, tool.coroutine is not None
        else:
            self._is_sync, self._is_async = True, has_own_async_form(tool)

    @property
    def side_effects(self) -> bool | None:
        """Whether a call changes anything, or `None` where that is not known."""
        return self.name in facts.DECLARED_ABOVE.get() or self._side_effects

    @property
    def acts_outside_the_plan(self) -> bool | None:
        """Whether a call changes anything but the list of tasks, or `None` where that is not known."""
        if self.side_effects is None and facts.ONLY_EDITS_THE_PLAN in (self.tool.metadata or {}):
            return False
        return self.side_effects

    @property
    def needs_args(self) -> bool:
        return self.arguments.required

    @property
    def may_read_the_state(self) -> bool:
        return bool(self._injectors)

    def faults(self, args: dict[str, Any]) -> list[str]:
        return [f"{self.name}: {fault}" for fault in self.arguments.faults(args)]

    @functools.cached_property
    def wire_name(self) -> str:
        """The name for a model's tool calls, which every provider allows."""
        return tool_specs.wire_name(self.name)

    @functools.cached_property
    def wire_schema(self) -> dict[str, Any]:
        return tool_specs.wire_schema(self.name, self.tool.description, self.arguments.schema)

    @functools.cached_property
    def returns(self) -> dict[str, Any] | None:
        """The JSON Schema of the result, where the tool or its options declare one."""
        return self._given_returns or facts.declared_result_schema(self.tool, self._hints)

    def check(self, args: dict[str, Any]) -> None:
        """Refuse resolved arguments that break the JSON Schema of a tool with side effects.

        LangChain checks a Pydantic tool's arguments, and hands any to a tool that has a JSON Schema.
        """
        if not (self.side_effects and isinstance(self.tool.args_schema, dict)):
            return
        if faults := self.arguments.schema_faults(self.arguments.coerce(args)):
            raise BadArgumentsError(f"{self.name} was not called: {'; '.join(faults)}")

    async def call(
        self,
        driver: Driver,
        args: dict[str, Any],
        runtime: Callable[[], ToolRuntime[Any, Any]],
        config: RunnableConfig,
        timeout: float | None,
        max_size: float = Limits.max_result_size,
    ) -> Returned:
        """Call the tool, and give its result as plain JSON. `runtime` is built only for a tool that asks.

        A generator does its work as it is read, so `timeout` covers the reading too.
        """
        self.check(args)
        given: Any = _own_copy(self.arguments.for_the_tool(args))
        raw = _bound(self._raw, given)
        call_id = None
        if self._injectors or self._call_id:
            live = runtime()
            call_id = live.tool_call_id
            given = given | {name: inject(live) for name, inject in self._injectors.items()}
            if self._call_id:
                given[self._call_id] = call_id
        reading = Reading(functools.partial(self._read, call_id), timeout, max_size)

        def call_sync() -> Any:
            output = raw.invoke(given, config)
            # Reading here keeps a cursor on the thread that opened it, and a generator off the event loop.
            return output if is_async_work(output) else reading.read(output)

        async def call_async() -> Any:
            return await raw.ainvoke(given, config)

        try:
            output = await driver.call(
                call_sync if self._is_sync else None, call_async if self._is_async else None, timeout
            )
        except ParentCommand as raised:  # From a graph that the tool runs, whose parent is this agent.
            output = dataclasses.replace(raised.args[0], graph=None)
        except NotImplementedError:
            if driver.is_async or not self._is_async or isinstance(self.tool, StructuredTool | Tool):
                raise
            output = await driver.call(None, call_async, timeout)  # A subclass that is async only.
        return await reading.finish(driver, output)

    def _read(self, call_id: str | None, output: Any) -> Returned:
        if self._has_artifact and isinstance(output, tuple) and len(output) == 2:
            content, artifact = output
            return (
                read_output(content) if isinstance(content, ToolMessage) else with_artifact(content, artifact)
            )
        return read_output(output, call_id)


def _own_copy(value: Any) -> Any:
    """A tool may change the JSON that it is given. What else a hook passes, such as a client, must stay itself."""
    if type(value) is dict:
        return {key: _own_copy(part) for key, part in value.items()}
    return list(map(_own_copy, value)) if type(value) is list else value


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
            raise ConfigurationError(
                f"The arguments of the tool {name_of(given)!r} cannot be described: {error}"
            ) from error
        if tool.name in prepared:
            raise ConfigurationError(f"Two tools are named {tool.name!r}. Give each a name of its own.")
        prepared[tool.name] = tool
    for name, identifier in python_names(prepared, PROGRAM_NAMES).items():
        prepared[name].python_name = identifier
    return prepared
