"""Reads what an owner gave back: its result, or the signs that the work was not done."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ToolMessage,
    convert_to_messages,
)

from planloom.adapter.tool_nodes import answers_by_langchain_agent, tools_in
from planloom.calls.results import is_rejection
from planloom.errors import PlanError
from planloom.execution.outcome import REFUSED, Outcome, completed, failed
from planloom.execution.owner_guard import rejection_in
from planloom.providers import structured
from planloom.providers.replies import ending_fault, final_text, why_it_gives_up
from planloom.tasks import schemas
from planloom.tasks.records import TaskRecord
from planloom.tasks.values import to_json

# All that shows that LangChain's middleware has ended an agent, at a limit or after its last retry, or that
# LangGraph's `create_react_agent` has run out of steps. Tests pin the wording.
_ENDED_EARLY = re.compile(
    r"Model call limits exceeded: |(Tool|'[^']+' tool) call limit reached: "
    r"|Model call failed after \d+ attempts? with "
    r"|Sorry, need more steps to process this request\.$"
)


def read_reply(agent: Any, reply: Any, task: TaskRecord, max_size: int) -> Outcome:
    owner, value = task["owner"], reply
    if isinstance(reply, Mapping) and reply.get("__interrupt__"):
        return failed(
            f"{owner} did not finish: it paused on a thread of its own, where this run cannot answer"
        )
    if isinstance(reply, Mapping) and "messages" in reply:
        listed = reply["messages"]
        messages = convert_to_messages(listed if isinstance(listed, list) else [listed])
        if (shortfall := _shortfall(agent, owner, reply, messages)) is not None:
            return shortfall
        value, last = reply.get("structured_response"), messages[-1] if messages else None
        gives_up = isinstance(last, AIMessage) and why_it_gives_up(last)
        if (value is None or gives_up) and isinstance(last, AIMessage | ToolMessage):
            value = last  # A tool with `return_direct` has the last word.
    if isinstance(value, BaseMessage | str):
        content = value if isinstance(value, str) else value.content
        message = value if isinstance(value, AIMessage) else AIMessage(content)
        text = final_text(message)
        if fault := ending_fault(message) or (None if text else "the reply is empty"):
            return failed(f"{owner} did not finish: {fault}")
        if reason := why_it_gives_up(message, owner):
            return failed(reason)
        wants_text = task["output"] is None or (
            isinstance(value, str) and task["output"].get("type") == "string"
        )
        if wants_text:
            value = text
        else:
            schema = task["output"] or {}
            value = structured.read_value(message, schema)
            reason = structured.reason_in_value(value, schema)
            if reason := reason or structured.reason_beside_value(value, message):
                return failed(reason)
    elif value is None:
        return failed(f"{owner} gave no reply")
    value = to_json(value, max_size)
    if task["output"] is not None and (faults := schemas.value_faults(task["output"], value)):
        raise PlanError([f"the reply of {owner} does not fit 'output': {'; '.join(faults[:5])}"])
    return completed(value)


def _shortfall(
    agent: Any, owner: str | None, reply: Mapping[str, Any], messages: Sequence[BaseMessage]
) -> Outcome | None:
    """What shows that the work was not done, whatever the owner's model says. A model step is held to the same."""
    if (status := reply.get("status", "completed")) != "completed":
        said = next((final_text(m) for m in reversed(messages) if isinstance(m, AIMessage)), "")
        # A plan agent's answer is written for its user, and leaves out the errors that a revision needs.
        context = reply.get("tasks_context")
        tasks = context.get("tasks", []) if isinstance(context, Mapping) else []
        errors = (task.get("error") for task in tasks if isinstance(task, Mapping))
        said = "\n".join([said, *(str(error) for error in errors if error and str(error) not in said)])
        was_refused = status == "rejected" or any(REFUSED in last.response_metadata for last in messages[-1:])
        return failed(f"{owner} ended as {status}: {said}", "rejected" if was_refused else None)
    if messages and isinstance(messages[-1], AIMessage) and _ENDED_EARLY.match(messages[-1].text):
        return failed(f"{owner} did not finish: {messages[-1].text}")
    if messages and isinstance(last := messages[-1], AIMessage):
        # Another graph may end on a call by design, as with a `Done` tool.
        unmade = [*last.invalid_tool_calls, *(last.tool_calls if answers_by_langchain_agent(agent) else ())]
        if unmade:
            return failed(f"{owner} did not finish: its call to {unmade[0]['name']} was never made")
    answers = _tools_answers(agent, reply, messages)
    for message in answers:
        if is_rejection(message):
            return rejection_in(owner, message).outcome()
    if answers and all(message.status == "error" for message in answers):
        return failed(f"every tool call by {owner} failed: {answers[-1].text}")
    if (
        answers
        and answers[-1] is messages[-1]
        and answers[-1].status == "error"
        and reply.get("structured_response") is None
    ):
        return failed(f"{owner} ended on a call that failed: {answers[-1].text}")
    return None


def _tools_answers(
    agent: Any, reply: Mapping[str, Any], messages: Sequence[BaseMessage]
) -> list[ToolMessage]:
    """`create_agent` may take a structured response as a call in the last reply, but that call does no work."""
    formats: set[str] = set()
    if reply.get("structured_response") is not None and answers_by_langchain_agent(agent):
        calls = next((m.tool_calls for m in reversed(messages) if isinstance(m, AIMessage)), [])
        formats = {call["name"] for call in calls} - {tool.name for tool in tools_in(agent)}
    return [m for m in messages if isinstance(m, ToolMessage) and m.name not in formats]
