"""What Planloom relies on in LangChain's tools beyond their public interface: the hooks around a run."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, ToolException

_ASYNC_HOOKS = {"_arun", "arun", "ainvoke"}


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


def quickened(tool: BaseTool) -> BaseTool:
    """A tool that does the same with less work for each call. A subclass is left as it is."""
    return _QuickTool.model_construct(**dict(tool)) if type(tool) is StructuredTool else tool


def take_call_id_from(tool: BaseTool, argument: str) -> None:
    """Let the tool have its `InjectedToolCallId` as an argument. Given a whole call, it turns its value into text."""
    parse = tool._to_args_and_kwargs
    vars(tool)["_to_args_and_kwargs"] = lambda given, _: parse(given, given[argument])


def has_own_async_form(tool: BaseTool) -> bool:
    """Whether a subclass of `BaseTool` defines one. The inherited form runs on the loop's few threads."""
    kinds = type(tool).__mro__
    return any(vars(kind).keys() & _ASYNC_HOOKS for kind in kinds[: kinds.index(BaseTool)])
