"""Lets a hook's edit of a `ToolMessage` reach the model, whose prompt otherwise takes results from the record."""

from collections.abc import Sequence
from typing import Any, cast

from langchain_core.messages import AnyMessage, ToolMessage

from planloom.session.journal import conversation_in, result_id
from planloom.state.agent_state import AgentState, all_tasks, turn_of
from planloom.tasks.records import compact, full

_ELSEWHERE = "(in the conversation)"


def with_messages(state: AgentState, messages: Sequence[AnyMessage]) -> AgentState:
    """The state that a prompt is built from, for the messages as the hooks have left them.

    Once a result has been edited, as to redact it, any computed value may hold the old text. So the record then
    gives only the calls, and every result comes from the messages.
    """
    turn = turn_of(state)
    if not any(_is_edited(message, turn.call_prefix) for message in messages):
        return state | {"messages": conversation_in(messages, turn)}
    tasks = [full(task) for task in _without_results(all_tasks(state))]
    context = {**state.get("tasks_context", {}), "tasks": tasks}
    return cast(AgentState, {**state, "messages": list(messages), "tasks_context": context})


def _is_edited(message: AnyMessage, prefix: str) -> bool:
    name = message.id or ""
    if not (isinstance(message, ToolMessage) and name.startswith(prefix)):
        return False
    return name != result_id(name.rpartition("-")[0], str(message.text))


def _without_results(tasks: Sequence[Any]) -> list[Any]:
    return [
        compact(
            full(
                _without_outcome(task)
                | {"calls": [_without_outcome(made) for made in task.get("calls", ())]}
                | {"children": _without_results(task.get("children", ()))}
            )
        )
        for task in tasks
    ]


def _without_outcome(work: dict[str, Any]) -> dict[str, Any]:
    """A task or one of its calls, less what it gave."""
    kept = {key: value for key, value in work.items() if key != "content"}
    return kept | {key: _ELSEWHERE for key in ("result", "error") if work.get(key) is not None}
