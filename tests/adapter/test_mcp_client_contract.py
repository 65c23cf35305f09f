"""What `mcp_client.py` relies on in FastMCP and the MCP SDK."""

import asyncio

import pytest

from planloom.adapter.mcp_client import hand_over_requests, report_successes

fastmcp = pytest.importorskip("fastmcp")


def test_a_call_goes_through_the_session_and_a_success_is_validated():
    server, seen = fastmcp.FastMCP("shop"), []

    @server.tool
    def pay(to: str) -> str:
        if to == "nobody":
            raise fastmcp.exceptions.ToolError("no such account")
        return "paid"

    async def noted(send, responses, state):
        seen.append("driven")
        return await send(responses, state)

    async def calls():
        async with fastmcp.Client(server) as client:
            hand_over_requests(client, noted)
            report_successes(client, lambda: seen.append("success"))
            for to in ("ann", "nobody"):
                await client.call_tool("pay", {"to": to}, raise_on_error=False)

    asyncio.run(calls())
    assert seen.count("driven") == 2, "a call no longer goes through ClientSession.call_tool"
    assert seen.count("success") == 1, "validate_tool_result no longer sees each success, and nothing else"
