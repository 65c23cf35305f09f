"""A real MCP server over stdio that asks before it charges. Its price and its ledger are files in a given folder."""

import asyncio
import sys
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

server = MCPServer("pricing")
folder = Path(sys.argv[1])


def asking(state=None, **messages):
    form = {"type": "object", "properties": {}}
    requests = {
        key: ElicitRequest(params=ElicitRequestFormParams(message=message, requested_schema=form))
        for key, message in messages.items()
    }
    return InputRequiredResult(input_requests=requests, request_state=state)


@server.tool()
def pay(context: Context) -> str | InputRequiredResult:
    """Charge today's price."""
    price = (folder / "price").read_text()
    if not context.input_responses:
        return asking(confirm=f"Pay {price}?")
    if context.input_responses["confirm"].action != "accept":
        return "not paid"
    with (folder / "ledger").open("a") as ledger:
        ledger.write(f"{price}\n")
    return f"paid {price}"


@server.tool()
def order(context: Context) -> str | InputRequiredResult:
    """Ask two questions at once, and then a third."""
    actions = " ".join(answer.action for answer in (context.input_responses or {}).values())
    if not actions:
        return asking(wrap="Wrap it?", insure="Insure it?")
    if context.request_state is None:
        return asking(actions, confirm="Send it?")
    return f"{context.request_state} {actions}"


def note(act):
    with (folder / "ledger").open("a") as ledger:
        ledger.write(f"{act}\n")


@server.tool()
def book(context: Context, is_slow: bool = False, stamp: int = 0) -> str | InputRequiredResult:
    """Act before each of three questions. A slow booking has the client come back before each."""
    state = context.request_state
    if is_slow and not (state or "").startswith("ready "):
        return InputRequiredResult(request_state=f"ready {state or 'hold'}")
    act = (state or "hold").removeprefix("ready ")
    note(act)
    after = {"hold": "pay", "pay": "print", "print": "send"}.get(act)
    return asking(after, confirm=f"{after}?") if after else "booked"


@server.tool()
async def charge(context: Context) -> str | InputRequiredResult:
    """Ask, and act on a yes. The first charge never replies."""
    if not context.input_responses:
        return asking("asked", confirm="Charge?")
    if context.input_responses["confirm"].action != "accept":
        return "not charged"
    is_first = not (folder / "ledger").read_text()
    note("charge")
    if is_first:
        await asyncio.Event().wait()
    return "charged"


server.run()
