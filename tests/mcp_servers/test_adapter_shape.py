"""Tools in the shape that langchain-mcp-adapters 0.3.2 gives. It cannot be installed beside the mcp extra."""

from typing import Annotated

import pytest
from langchain_core.tools import InjectedToolArg, StructuredTool, ToolException

from planloom import create_plan_agent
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
