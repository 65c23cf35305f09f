"""Lets a hook's edit of a `ToolMessage` reach the model, whose prompt otherwise takes results from the record."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from langchain_core.messages import AnyMessage, ToolMessage

from planloom.programs.record import is_background
from planloom.session.journal import conversation_in, result_id
from planloom.state.agent_state import AgentState, all_tasks, turn_of
from planloom.tasks.records import compact, full

_ELSEWHERE = "(in the conversation)"


def with_messages(state: AgentState, messages: Sequence[AnyMessage], *, may_redact: bool) -> AgentState:
    """The state that a prompt is built from, for the messages as the hooks have left them.

    Once a result has been edited, as to redact it, any computed value may hold the old text. So the record then
    gives only the calls, and every result comes from the messages. A result that was cleared to save room is no
    secret, so then a step's reply, which has no message, stays. So does what the latest program computed.
    But where some hook `may_redact`, clearing may have hidden that it did.
    """
    turn = turn_of(state)
    if not (edited := [message for message in messages if _is_edited(message, turn.call_prefix)]):
        return state | {"messages": conversation_in(messages, turn)}
    cleared = (one.response_metadata.get("context_editing", {}).get("cleared") for one in edited)
    is_redacted = may_redact or not all(cleared)
    latest = set(turn.rounds[-1]["ids"] if turn.rounds else ())

    def stays(part: Mapping[str, Any], top: str) -> bool:
        if is_redacted or part.get("tool") or part.get("children"):
            return False
        return top in latest if is_background(full(part)) else part.get("status") == "completed"

    tasks = [full(_without_results(task, task["id"], stays)) for task in all_tasks(state)]
    context = {**state.get("tasks_context", {}), "tasks": tasks}
    return cast(AgentState, {**state, "messages": list(messages), "tasks_context": context})


def _is_edited(message: AnyMessage, prefix: str) -> bool:
    name = message.id or ""
    if not (isinstance(message, ToolMessage) and name.startswith(prefix)):
        return False
    return name != result_id(name.rpartition("-")[0], str(message.text))


def _without_results(task: Any, top: str, stays: Callable[[Mapping[str, Any], str], bool]) -> Any:
    own = dict(task) if stays(task, top) else _without_outcome(task)
    calls = [_without_outcome(made) for made in task.get("calls", ())]
    transcript = [
        entry | {"patch": _without_outcome(entry["patch"])}
        for entry in task.get("transcript", ())
        if "call" in entry
    ]
    children = [_without_results(child, top, stays) for child in task.get("children", ())]
    return compact(full(own | {"calls": calls, "transcript": transcript, "children": children}))


def _without_outcome(work: dict[str, Any]) -> dict[str, Any]:
    """A task or one of its calls, less what it gave."""
    kept = {key: value for key, value in work.items() if key != "content"}
    return kept | {key: _ELSEWHERE for key in ("result", "error") if work.get(key) is not None}
