"""A real MCP server over stdio, with made-up stock. Given a transport and a port, it serves on loopback."""

import asyncio
import os
import sys
from typing import Annotated, Any

from mcp.server.mcpserver import Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("shop")
meeting = asyncio.Barrier(3)


class Item(BaseModel):
    name: str
    price: float
    tags: list[str]


STOCK = {"tea": Item(name="tea", price=2.5, tags=["hot"]), "茶": Item(name="茶", price=4, tags=[])}


@server.tool()
def lookup(name: str) -> Item:
    """Find one item."""
    if name not in STOCK:
        raise ToolError(f"no item named {name}")
    return STOCK[name]


@server.tool()
def items() -> list[Item]:
    """List the stock."""
    return list(STOCK.values())


@server.tool(name="price.total")
def total(price: float, count: int) -> float:
    """Multiply a price by a count."""
    return price * count


@server.tool()
def same(value: dict[str, Any]) -> dict[str, Any]:
    """Give back an object."""
    return value


@server.tool(structured_output=False)
def motto():
    """Give plain text."""
    return "007"


@server.tool(structured_output=False)
def logo():
    """Give text and a picture."""
    return ["our logo", Image(data=b"png", format="png")]


class Address(BaseModel):
    city: str


def ask_address() -> Elicit[Address]:
    return Elicit("Where to?", Address)


@server.tool()
def ship(address: Annotated[Address, Resolve(ask_address)]) -> str:
    """Ask the person for an address."""
    return f"shipped to {address.city}"


@server.tool()
def variable(name: str) -> str | None:
    """Read an environment variable."""
    return os.environ.get(name)


@server.tool()
def pid() -> int:
    """Give the server's process id."""
    return os.getpid()


@server.tool()
async def meet() -> int:
    """Return once three calls are waiting."""
    return await meeting.wait()


@server.tool()
async def stall() -> None:
    """Never return."""
    await asyncio.Event().wait()


@server.tool()
def crash() -> None:
    """End the process."""
    os._exit(1)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run(sys.argv[1], host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
