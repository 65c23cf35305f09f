"""Tools in the shape that langchain-mcp-adapters 0.3.2 gives. It cannot be installed beside the mcp extra."""

from typing import Annotated

import pytest
from langchain_core.tools import InjectedToolArg, StructuredTool, ToolException

from planloom import ConfigurationError, create_plan_agent
from tests.support.harness import call, given, results, tasks


def adapted(name, text, structured=None, *, is_error=False):
    async def call_tool(runtime: Annotated[object | None, InjectedToolArg()] = None, **arguments):
        if is_error:
            raise ToolException(text)
        blocks = [{"type": "text", "text": text, "id": "lc_1"}]
        return blocks, structured and {"structured_content": structured}

    return StructuredTool(
        name=name,
        description="",
        args_schema={"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
        coroutine=call_tool,
        response_format="content_and_artifact",
        handle_tool_error=lambda error: [{"type": "text", "text": str(error)}],
    )


@pytest.mark.parametrize(
    ("text", "structured", "value"),
    [
        ("5", {"result": 5}, 5),
        ("1\n2", {"result": [1, 2]}, [1, 2]),
        ("{…}", {"a": 1}, {"a": 1}),
        ("5", None, "5"),
    ],
)
def test_results_keep_their_types(run, text, structured, value):
    out = run(create_plan_agent(None, [adapted("get", text, structured)]), given(call("t1", "get", n=1)))
    assert results(out) == {"t1": value}


def test_a_handled_error_is_a_failure(run):
    out = run(
        create_plan_agent(None, [adapted("get", "no stock", is_error=True)]), given(call("t1", "get", n=1))
    )
    assert (out["status"], tasks(out)["t1"]["error"]) == ("failed", "no stock")


@pytest.mark.parametrize("name", ["config", "self", "run_manager", "callbacks", "args", "kwargs"])
def test_an_argument_that_langchain_has_a_use_for_still_arrives(run, name):
    async def call_tool(**arguments):
        return arguments

    schema = {"type": "object", "properties": {"app": {"type": "string"}, name: {"type": "string"}}}
    tool = StructuredTool(name="deploy", description="", args_schema=schema, coroutine=call_tool)
    args = {"app": "web", name: "staging"}
    assert results(run(create_plan_agent(None, [tool]), given(call("t1", "deploy", **args)))) == {"t1": args}


def test_a_typed_tool_whose_argument_would_be_dropped_is_refused():
    def deploy(app: str, config: str = "production") -> str:
        """Deploy."""
        return config

    with pytest.raises(ConfigurationError, match="reserves the parameter name 'config'"):
        create_plan_agent(None, [StructuredTool.from_function(deploy)])
