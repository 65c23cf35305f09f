"""Turns a tool node's output into a result that can be kept, and a kept result back into its reply."""

import contextlib
import dataclasses
import json
from collections.abc import Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES

from planloom.calls.media import is_text_block
from planloom.calls.results import Returned, last_reply_in, read_output, retyped
from planloom.calls.toolbox import PreparedTool
from planloom.errors import InputError
from planloom.plans.earlier_calls import CallRecord
from planloom.tasks.values import as_json, as_text, shorten, to_json


def reply_from(same: CallRecord, reply: Callable[..., ToolMessage]) -> Any:
    if "error" in same:
        return reply(same["error"], status="error")
    returned = Returned(same["result"], text=same.get("text"), content=same.get("content", []))
    return with_edit(reply_with(reply, returned), same.get("edited_args"))


def reply_with(reply: Callable[..., ToolMessage], returned: Returned) -> ToolMessage:
    if returned.text is not None:
        media = [block for block in returned.content if not is_text_block(block)]
        return reply(_joined(returned.text, media), artifact=returned.value)
    if _is_blocks(returned.value):
        return reply([*returned.value, *returned.content])
    return reply(_joined(as_text(returned.value), returned.content))


def _is_blocks(value: Any) -> bool:
    """Whether a tool node would send it as it is, and not as JSON."""
    items = value if isinstance(value, list) else []
    return bool(items) and all(
        isinstance(item, dict) and item.get("type") in TOOL_MESSAGE_BLOCK_TYPES for item in items
    )


def _joined(text: str, blocks: list[Any]) -> str | list[Any]:
    return [{"type": "text", "text": text}, *blocks] if text and blocks else text or blocks or ""


def with_edit(output: Any, edited_args: dict[str, Any] | None) -> Any:
    if edited_args is not None and isinstance(content := getattr(output, "content", None), str | list):
        notice = f"A person changed the arguments to {as_json(edited_args)}. "
        output.content = notice + content if isinstance(content, str) else _joined(notice, content)
    return output


def result_in(output: Any, tool: PreparedTool | None) -> Returned:
    """A tool node writes a result as JSON, and a task that takes the result over needs the value."""
    returned = for_the_mark(output)
    if returned.text is not None or (tool is not None and (tool.returns or {}).get("type") == "string"):
        return returned
    with contextlib.suppress(InputError):
        value = to_json(retyped(returned.value))
        if not isinstance(value, str) and json.dumps(value, ensure_ascii=False) == returned.value:
            return dataclasses.replace(returned, value=value)
    return returned


def for_the_mark(output: Any) -> Returned:
    output = last_reply_in(output) or output
    returned = read_output(output) if isinstance(output, ToolMessage) else Returned(output)
    text, content = to_json(returned.text), []
    try:
        content = to_json(returned.content)
        return Returned(to_json(returned.value), text=text, content=content)
    except InputError:  # The call worked, so the mark must not say that it failed.
        return Returned(shorten(str(returned.value), 2000), text=text, content=content)
