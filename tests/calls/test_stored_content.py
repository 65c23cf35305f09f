"""What a tool sends beside its data is kept on its task."""

import pytest
from langchain.agents.middleware import PIIMiddleware, wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool

from planloom import create_plan_agent
from tests.support.harness import call, echo, given, tasks

IMAGE = {"type": "image", "base64": "iVBORw0KGgo=", "mime_type": "image/png"}


@tool(response_format="content_and_artifact")
def chart():
    """Answer as an MCP server does."""
    return [{"type": "text", "text": "Ask Ada"}, IMAGE], {"structured_content": {"by": "Ada"}}


@wrap_tool_call
def hide_names(request, handler):
    reply = handler(request)
    return reply.model_copy(update={"content": reply.content.replace("Ada", "X")})


def test_text_and_images_are_stored_beside_the_result(run):
    task = tasks(run(create_plan_agent(None, [chart]), given(call("t", "chart"))))["t"]
    assert (task["result"], task["content"]) == ({"by": "Ada"}, [{"type": "text", "text": "Ask Ada"}, IMAGE])


def test_middleware_cleans_the_text_too(run):
    agent = create_plan_agent(None, [chart], middleware=[hide_names])
    task = tasks(run(agent, given(call("t", "chart"))))["t"]
    assert (task["result"], task["content"]) == ({"by": "X"}, [{"type": "text", "text": "Ask X"}, IMAGE])


@tool(response_format="content_and_artifact")
def query():
    """Give rows beside a summary."""
    return [{"type": "text", "text": "2 rows for ada@example.com"}, IMAGE], [1, 2]


@wrap_tool_call
def trim_rows(request, handler):
    reply = handler(request)
    return reply.model_copy(update={"artifact": reply.artifact[:1]})


@wrap_tool_call
def withhold(request, handler):
    return ToolMessage("withheld", tool_call_id=handler(request).tool_call_id)


@pytest.mark.parametrize(
    ("hook", "result", "texts"),
    [
        (
            PIIMiddleware("email", apply_to_input=False, apply_to_tool_results=True),
            [1, 2],
            ["2 rows for [REDACTED_EMAIL]"],
        ),
        (trim_rows, [1], ["2 rows for ada@example.com"]),
        (withhold, "withheld", []),
    ],
)
def test_the_artifact_that_a_hook_passes_on_is_the_result(run, hook, result, texts):
    task = tasks(run(create_plan_agent(None, [query], middleware=[hook]), given(call("t", "query"))))["t"]
    blocks = [{"type": "text", "text": text} for text in texts]
    assert (task["result"], task["content"]) == (result, [*blocks, IMAGE])


def test_an_artifact_that_a_hook_adds_beside_unchanged_text_replaces_no_value(run):
    @wrap_tool_call
    def timed(request, handler):
        return handler(request).model_copy(update={"artifact": {"ms": 3}})

    agent = create_plan_agent(None, [echo], middleware=[timed])
    assert tasks(run(agent, given(call("t", "echo", value=[1, 2]))))["t"]["result"] == [1, 2]


@pytest.mark.parametrize(
    ("texts", "said"),
    [(["100", "101"], "2 [100, 101]"), (['{"a": 1}', "null"], '2 [{"a": 1}, null]'), (["1", "b"], "3 1\nb")],
)
def test_text_blocks_that_are_all_json_reach_a_program_as_a_list(texts, said):
    @tool(response_format="content_and_artifact")
    def rows():
        """Give a block for each row, as an MCP server does."""
        return [{"type": "text", "text": text} for text in texts], None

    program = {"program": "found = rows()\nanswer(f'{len(found)} {found}')"}
    assert create_plan_agent(None, [rows]).invoke({"tasks_context": program})["messages"][-1].text == said
