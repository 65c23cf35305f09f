"""Turns a tool node's output into a result that can be kept, and a kept result back into its reply."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from langchain_core.messages import ToolMessage

from planloom.calls.results import Returned, last_reply_in, read_output, retyped
from planloom.calls.toolbox import PreparedTool
from planloom.errors import InputError
from planloom.plans.earlier_calls import CallRecord
from planloom.tasks.values import as_json, as_text, shorten, to_json


def reply_from(same: CallRecord, reply: Callable[..., ToolMessage]) -> Any:
    if "error" in same:
        return reply(same["error"], status="error")
    returned = Returned(same["result"], text=same.get("text"))
    return with_edit(reply_with(reply, returned), same.get("edited_args"))


def reply_with(reply: Callable[..., ToolMessage], returned: Returned) -> ToolMessage:
    if returned.text is None:
        return reply(as_text(returned.value))
    return reply(returned.text, artifact=returned.value)


def with_edit(output: Any, edited_args: dict[str, Any] | None) -> Any:
    if edited_args is not None and isinstance(getattr(output, "content", None), str):
        output.content = f"A person changed the arguments to {as_json(edited_args)}. {output.content}"
    return output


def result_in(output: Any, tool: PreparedTool | None) -> Returned:
    """A tool node writes a result as JSON, and a task that takes the result over needs the value."""
    returned = for_the_mark(output)
    if returned.text is not None or (tool is not None and (tool.returns or {}).get("type") == "string"):
        return returned
    with contextlib.suppress(InputError):
        value = to_json(retyped(returned.value))
        if not isinstance(value, str) and json.dumps(value, ensure_ascii=False) == returned.value:
            return Returned(value)
    return returned


def for_the_mark(output: Any) -> Returned:
    output = last_reply_in(output) or output
    returned = read_output(output) if isinstance(output, ToolMessage) else Returned(output)
    text = to_json(returned.text)
    try:
        return Returned(to_json(returned.value), text=text)
    except InputError:  # The call worked, so the mark must not say that it failed.
        return Returned(shorten(str(returned.value), 2000), text=text)
