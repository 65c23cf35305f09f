"""Reads a reply's own tool calls as a plan: a program that makes them all at once."""

import uuid
from collections.abc import Mapping

from langchain_core.messages import AIMessage

from planloom.calls.toolbox import PreparedTool
from planloom.errors import PlanError
from planloom.providers.replies import final_text
from planloom.state.turn import NativeCalls
from planloom.tasks.values import to_json

REFUSALS = "planloom_refusals"
"""Where a reply's `additional_kwargs` have the errors with which hooks answered its calls, by their ids."""


def as_program(reply: AIMessage, tools: Mapping[str, PreparedTool]) -> NativeCalls | None:
    """Gives `None` for a reply that calls none of `tools`. Its call may hold a plan, or a verdict."""
    if not (reply.tool_calls or reply.invalid_tool_calls):
        return None
    known = {name: tool for tool in tools.values() for name in (tool.python_name, tool.wire_name, tool.name)}
    names = [call["name"] for call in reply.tool_calls] + [call["name"] for call in reply.invalid_tool_calls]
    if known.keys().isdisjoint(names):
        return None
    faults = [f"the arguments of {call['name']} are not valid JSON" for call in reply.invalid_tool_calls]
    if faults := faults + [f"unknown tool {name!r}" for name in names if name not in known]:
        raise PlanError(faults)
    refusals = reply.additional_kwargs.get(REFUSALS, {})
    calls = [
        _written(known[call["name"]], to_json(call["args"]), is_refused=call["id"] in refusals)
        for call in reply.tool_calls
    ]
    is_one = len(calls) == 1
    return NativeCalls(
        program=calls[0] if is_one else "[\n" + "".join(f"    {call},\n" for call in calls) + "]",
        first_line=1 if is_one else 2,
        call_ids=[call["id"] or f"call_{uuid.uuid4().hex}" for call in reply.tool_calls],
        message_id=reply.id or str(uuid.uuid4()),
        text=final_text(reply),
        refusals=refusals,
    )


def _written(tool: PreparedTool, args: Mapping[str, object], *, is_refused: bool) -> str:
    """A name that the tool does not declare may be no identifier, so it goes in as a string.

    So do all of a refused call's. They are then not checked with the plan, and the call is not taken for a failed
    program sent again if a hook later allows it.
    """
    keywords = {} if is_refused else {name: keyword for keyword, name in tool.keywords.items()}
    listed = [f"{keywords[name]}={value!r}" for name, value in args.items() if name in keywords]
    others = {name: value for name, value in args.items() if name not in keywords}
    if others or is_refused:
        listed.append(f"**{others!r}")
    return f"{tool.python_name}({', '.join(listed)})"
