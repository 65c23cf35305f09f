"""What an HTTP error says of a call's outcome, against a real server on loopback behind a gate that can fail."""

import json
import socket
import threading

import pytest
import uvicorn
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from starlette.requests import Request
from starlette.responses import JSONResponse

from planloom import create_plan_agent
from planloom.tools.mcp import mcp_tools
from tests.support.harness import WAIT, call, given, requests, statuses, tasks

pytestmark = pytest.mark.slow

YES = {"responses": {"confirm": {"action": "accept"}}}


def bank():
    server = MCPServer("bank")

    @server.tool()
    def pay(status: int, is_json_rpc: bool = False) -> str:
        """Pay, if the gate lets the call through."""
        return "paid"

    @server.tool()
    def order(status: int, fails_at: int, context: Context) -> str | InputRequiredResult:
        """Ask for ever. The gate fails the request that answers the question of this number."""
        form = ElicitRequestFormParams(message="More?", requested_schema={"type": "object", "properties": {}})
        number = int(context.request_state or 0) + 1
        key = "confirm" if number < fails_at else "last"
        return InputRequiredResult(
            input_requests={key: ElicitRequest(params=form)}, request_state=str(number)
        )

    @server.tool()
    def export(status: int, context: Context) -> str | InputRequiredResult:
        """Start a job, and have the client come back for it. The gate fails that second request."""
        return "done" if context.request_state else InputRequiredResult(request_state="job")

    return server


def gated(app):
    """Answer a call with the status in its arguments."""

    async def gate(scope, receive, send):
        if scope.get("method") != "POST":
            return await app(scope, receive, send)
        body = await Request(scope, receive).body()
        params = json.loads(body).get("params") or {}
        args = params.get("arguments", {})
        is_due = "fails_at" not in args or "last" in params.get("inputResponses", {})
        is_due &= params.get("name") != "export" or "requestState" in params
        if is_due and args.get("status", 200) != 200:
            error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "slow down"}}
            return await JSONResponse(error if args.get("is_json_rpc") else {}, args["status"])(
                scope, receive, send
            )
        unread = [{"type": "http.request", "body": body}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        return await app(scope, receive_again, send)

    return gate


def serve(kind, path, app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(
            uvicorn.Config(gated(app), log_config=None, ws="none", timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = {"type": kind, "url": f"http://127.0.0.1:{listener.getsockname()[1]}/{path}"}
        thread.start()
        try:
            with mcp_tools({"mcpServers": {"bank": address}}) as tools:
                yield tools
        finally:
            server.should_exit = True
            thread.join(WAIT)


@pytest.fixture(scope="module")
def http():
    yield from serve("http", "mcp", bank().streamable_http_app())


@pytest.fixture(scope="module")
def sse():
    yield from serve("sse", "sse", bank().sse_app())


@pytest.fixture(params=["http", "sse"])
def tools(request):
    return request.getfixturevalue(request.param)


def careful(tools):
    saved = {"checkpointer": InMemorySaver(), "store": InMemoryStore()}
    return create_plan_agent(None, tools, at_most_once=["pay", "order", "export"], **saved)


@pytest.mark.parametrize(("status", "is_json_rpc"), [(401, False), (404, False), (429, False), (429, True)])
def test_a_refused_call_has_failed(run, tools, status, is_json_rpc):
    both = given(call("a", "pay", status=status, is_json_rpc=is_json_rpc), call("b", "pay", status=200))
    out = run(careful(tools), both)
    assert statuses(out) == {"a": "failed", "b": "completed"}
    assert f"HTTP {status}" in tasks(out)["a"]["error"]


@pytest.mark.parametrize("status", [408, 499, 500, 502])
def test_any_other_error_leaves_the_outcome_unknown(run, tools, status):
    [(asked, _)] = requests(run(careful(tools), given(call("a", "pay", status=status))))
    assert asked == "unknown_outcome"


def test_a_refusal_after_the_server_has_started_the_work_leaves_the_outcome_unknown(run, http):
    [(asked, _)] = requests(run(careful(http), given(call("a", "export", status=429))))
    assert asked == "unknown_outcome"


@pytest.mark.parametrize("status", [401, 404])
def test_a_refusal_after_the_server_has_taken_an_answer_leaves_the_outcome_unknown(run, http, status):
    agent = careful(http)
    run(agent, given(call("a", "order", status=status, fails_at=2)))
    run.resume(agent, YES)
    [(asked, _)] = requests(run.resume(agent, {"responses": {"last": {"action": "accept"}}}))
    assert asked == "unknown_outcome"


def test_so_does_a_refusal_of_the_first_answer_if_the_server_has_work_to_go_on_from(run, http):
    agent = careful(http)
    run(agent, given(call("a", "order", status=401, fails_at=1)))
    [(asked, _)] = requests(run.resume(agent, {"responses": {"last": {"action": "accept"}}}))
    assert asked == "unknown_outcome"
