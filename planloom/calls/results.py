"""Reads a tool's own value out of whatever it returned."""

import json
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.tools import ToolException
from langgraph.types import Command


@dataclass
class Returned:
    value: Any
    updates: list[dict[str, Any]] = field(default_factory=list)
    """The writes to `tasks_context` that came with it."""
    text: str | None = None
    """What a model step is shown, where the tool wrote that apart from its data."""


def read_output(output: Any) -> Returned:
    """Unwrap a `ToolMessage` or a `Command`. A message with `status="error"` is a failure."""
    if isinstance(output, Command):
        return _read_command(output)
    if not isinstance(output, ToolMessage):
        return Returned(output)
    if output.status == "error":
        raise ToolException(output.text or "the tool reported an error")
    return with_artifact(output.content, output.artifact)


def with_artifact(content: Any, artifact: Any) -> Returned:
    """The artifact is the tool's data and the content a text about it, so the artifact is the result."""
    blocks = content if isinstance(content, list) else []
    if blocks and all(isinstance(block, dict) and block.get("type") == "text" for block in blocks):
        content = "\n".join(block.get("text", "") for block in blocks)
    if artifact is None:
        return Returned(content)
    if isinstance(artifact, dict) and "structured_content" in artifact:
        return Returned(_mcp_data(artifact))
    return Returned(artifact, text=content if isinstance(content, str) else None)


def _mcp_data(artifact: dict[str, Any]) -> Any:
    """MCP sends a number, text or list as `{"result": ...}`.

    `mcp_tools` reads the tool's schema, and says whether that happened. Other loaders leave only the shape.
    """
    data = artifact["structured_content"]
    has_the_shape = isinstance(data, dict) and data.keys() == {"result"}
    return data["result"] if has_the_shape and artifact.get("is_wrapped", True) else data


def retyped(text: Any) -> Any:
    """Read back a value that was written as JSON on its way through a `ToolMessage`."""
    try:
        return json.loads(text) if isinstance(text, str) else text
    except (ValueError, RecursionError):
        return text


def _read_command(command: Command[Any]) -> Returned:
    if command.goto:
        raise ToolException("the tool ran, but returned Command(goto=...), and a task cannot steer the graph")
    update = dict(command.update or {})
    tasks = update.pop("tasks_context", None)
    raw = update.pop("messages", [])
    replies = [
        m for m in convert_to_messages(raw if isinstance(raw, list) else [raw]) if isinstance(m, ToolMessage)
    ]
    value = read_output(replies[-1]).value if replies else None
    if update:  # The agent's state has no such keys, so they go where later tasks can refer to them.
        value = {"content": value, **update} if replies else update
    return Returned(value, [tasks] if tasks else [])
