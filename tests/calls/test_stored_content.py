"""What a tool sends beside its data is kept on its task."""

from langchain.agents.middleware import wrap_tool_call
from langchain_core.tools import tool

from planloom import create_plan_agent
from tests.support.harness import call, given, tasks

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
