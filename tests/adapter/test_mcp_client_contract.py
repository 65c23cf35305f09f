"""What `mcp_client.py` relies on in FastMCP and the MCP SDK."""

import asyncio
import inspect

import pytest

from planloom.adapter.mcp_client import client_with_rounds, report_successes

fastmcp = pytest.importorskip("fastmcp")


def test_a_calls_first_result_goes_to_drive_input_required_and_a_success_is_validated(monkeypatch):
    server, seen = fastmcp.FastMCP("shop"), []

    @server.tool
    def pay(to: str) -> str:
        if to == "nobody":
            raise fastmcp.exceptions.ToolError("no such account")
        return "paid"

    drive = fastmcp.Client._drive_input_required
    assert len(inspect.signature(drive).parameters) == 3, "it no longer takes a result and a function"

    async def noted(self, first, retry):
        seen.append("driven")
        return await drive(self, first, retry)

    monkeypatch.setattr(fastmcp.Client, "_drive_input_required", noted)

    async def calls():
        async with client_with_rounds(server, dict) as client:
            report_successes(client, lambda: seen.append("success"))
            for to in ("ann", "nobody"):
                await client.call_tool("pay", {"to": to}, raise_on_error=False)

    asyncio.run(calls())
    assert seen.count("driven") == 2, "a call no longer goes through _drive_input_required"
    assert seen.count("success") == 1, "validate_tool_result no longer sees each success, and nothing else"
