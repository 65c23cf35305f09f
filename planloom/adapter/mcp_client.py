"""Has an MCP client hand over each request of a tool call, and tell of each success and HTTP refusal.

Relies on: FastMCP sends every round of a call through the SDK's `ClientSession.call_tool`, by keywords, and keeps
one session. `ClientSession.validate_tool_result` is the first to see each result that is not an error. An HTTP
request is sent in its caller's context, and a `PerRequestError` fails only that request.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Any

Send = Callable[[Any, str | None], Awaitable[Any]]
"""Sends a call with these answers and this state of the server's. Its first request has neither."""


def hand_over_requests(client: Any, drive: Callable[[Send, Any, str | None], Awaitable[Any]]) -> None:
    """Have a connected client leave it to `drive`, in the caller's context, to send what it would have sent."""
    call_tool = client.session.call_tool

    async def driven(*, input_responses: Any, request_state: str | None, **call: Any) -> Any:
        async def send(responses: Any, state: str | None) -> Any:
            return await call_tool(**call, input_responses=responses, request_state=state)

        return await drive(send, input_responses, request_state)

    client.session.call_tool = driven


def report_successes(client: Any, report: Callable[[], None]) -> None:
    """Have a connected client call `report`, in the caller's context, before it reads a successful result."""
    validate = client.session.validate_tool_result

    async def report_and_validate(*args: Any, **kwargs: Any) -> None:
        report()
        await validate(*args, **kwargs)

    client.session.validate_tool_result = report_and_validate


def report_refusals(transport: Any, report: Callable[[Exception], None]) -> None:
    """Have an HTTP transport call `report`, in the caller's context, when a tool call is answered with a 4xx.

    The SDK gives its caller the same error for a 401 as for a 500. Over SSE it would give up the connection, so
    there any HTTP error is raised to the caller instead.
    """
    from fastmcp.client.transports import SSETransport
    from httpx2 import AsyncClient, HTTPStatusError, Timeout
    from mcp.shared._per_request_error import PerRequestError

    class HTTPCallError(PerRequestError, HTTPStatusError):
        pass

    async def check(response: Any) -> None:
        request = response.request
        if not (response.is_error and request.method == "POST"):
            return
        if json.loads(request.content).get("method") != "tools/call":
            return  # The call itself may have been taken.
        error = HTTPCallError(f"HTTP {response.status_code}", request=request, response=response)
        if response.is_client_error:
            report(error)
        if isinstance(transport, SSETransport):  # Elsewhere this would hide a JSON-RPC error in the body.
            raise error

    def http_client(**options: Any) -> Any:
        options = {"timeout": Timeout(30.0, read=None), **options, "follow_redirects": False}  # As FastMCP's.
        return AsyncClient(**options, event_hooks={"response": [check]})

    transport.httpx_client_factory = http_client
