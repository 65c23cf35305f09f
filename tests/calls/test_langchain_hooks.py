"""The contract of `planloom.adapter.tools`. A failure here means that LangChain's tools have changed."""

import asyncio
import inspect

import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, ToolException

from planloom.adapter.tools import has_own_async_form, quickened


@pytest.mark.parametrize("hook", ["_run", "_arun"])
def test_the_hooks_take_what_we_pass_on(hook):
    names = list(inspect.signature(getattr(StructuredTool, hook)).parameters)
    assert names == ["self", "args", "config", "run_manager", "kwargs"], f"StructuredTool.{hook} has changed"


def test_a_quickened_tool_still_gets_its_config_and_callbacks(run):
    def who(n: int, config: RunnableConfig, callbacks=None):
        """Say who asks."""
        return n, config["metadata"]["user"], callbacks is not None

    async def async_who(n: int, config: RunnableConfig, callbacks=None):
        return who(n, config, callbacks)

    tool = quickened(StructuredTool.from_function(who, async_who))
    got = run(tool, {"n": "1"}, {"metadata": {"user": "ada"}})
    assert got == (1, "ada", True), "BaseTool.run no longer hands its hooks the config and the run manager"


def test_an_async_tool_that_exits_fails_without_ending_the_loop():
    async def leave():
        """Exit."""
        raise SystemExit(2)

    with pytest.raises(ToolException, match="SystemExit: 2"):
        asyncio.run(quickened(StructuredTool.from_function(coroutine=leave)).ainvoke({}))


def test_a_subclass_is_async_through_arun():
    class Plain(BaseTool):
        name: str = "tool"
        description: str = ""

        def _run(self):
            return "sync"

    class Both(Plain):
        async def _arun(self):
            return "async"

    assert asyncio.run(Both().ainvoke({})) == "async", "BaseTool.ainvoke no longer calls _arun"
    assert [has_own_async_form(Plain()), has_own_async_form(Both())] == [False, True]
