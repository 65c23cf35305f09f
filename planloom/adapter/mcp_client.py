"""Has an MCP client hand over each request of a tool call, and tell of each success.

Relies on: FastMCP sends every round of a call through the SDK's `ClientSession.call_tool`, by keywords, and keeps
one session. `ClientSession.validate_tool_result` is the first to see each result that is not an error.
"""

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
