"""Reads and writes tasks in AgentScope's form. AgentScope itself need not be installed."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from planloom.errors import InputError, PlanError
from planloom.plans.context import TaskContext
from planloom.tasks import references
from planloom.tasks.records import (
    PLANNED_FIELDS,
    Patch,
    TaskRecord,
    compact,
    full,
    is_direct,
    label,
    unblocks_dependents,
)
from planloom.tasks.values import to_json

__all__ = ["from_agentscope", "to_agentscope"]

_OURS = "planloom"
"""The key in a task's metadata that holds the fields that AgentScope lacks."""
_STATES = ("pending", "in_progress", "completed")
_TEXTS = ("subject", "description")
_WORK = tuple(key for key in PLANNED_FIELDS if key not in (*_TEXTS, "owner", "blocked_by", "metadata"))


def from_agentscope(dump: Mapping[str, Any] | BaseModel) -> TaskContext:
    """Read an AgentScope `AgentState` or its `tasks_context`, as an object or as its dump.

    ```python
    agent.invoke({"tasks_context": from_agentscope(state)})
    ```
    """
    data = to_json(dump)
    context = data.get("tasks_context", data) if isinstance(data, dict) else None
    tasks = context.get("tasks") if isinstance(context, dict) else None
    if not isinstance(tasks, list):
        raise InputError(
            "from_agentscope takes an AgentScope state or its tasks_context, as an object or a dict with a "
            f"'tasks' list; this {type(dump).__name__} has none."
        )
    return _validated({"tasks": [_imported(task, number) for number, task in enumerate(tasks, 1)]})


def to_agentscope(tasks_context: TaskContext | Mapping[str, Any]) -> dict[str, Any]:
    """Write tasks as the `tasks_context` of an AgentScope `AgentState`. A run's whole output will do too.

    Deleted tasks are left out. One that failed, or was skipped for a failure, is `pending` again.
    """
    given: Any = tasks_context.model_dump() if isinstance(tasks_context, TaskContext) else tasks_context
    context = _validated(given.get("tasks_context", given) if isinstance(given, Mapping) else given)
    tasks = {task.id: full(to_json(task)) for task in context.tasks if task.status != "deleted"}
    return {"tasks": [_exported(task, tasks) for task in tasks.values()]}


def _validated(context: Any) -> TaskContext:
    try:
        return TaskContext.model_validate(context)
    except ValidationError as error:
        raise PlanError(
            f"{'.'.join(map(str, problem['loc'])) or 'tasks'}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        ) from None


def _imported(task: Any, number: int) -> Patch:
    if not isinstance(task, dict) or not isinstance(task.get("metadata") or {}, dict):
        raise PlanError([f"task {number} must be an object, and so must its metadata"])
    if (state := task.get("state", "pending")) not in _STATES:
        raise PlanError([f"task {number} has the state {state!r}; AgentScope's are {', '.join(_STATES)}"])
    metadata = dict(task.get("metadata") or {})
    ours = metadata.pop(_OURS) if isinstance(metadata.get(_OURS), dict) else {}
    read = {key: value for key, value in task.items() if key != "state"} | {"metadata": metadata}
    read |= {key: ours[key] for key in _WORK if key in ours}
    for key in _TEXTS:
        # AgentScope's text has no references. Ours come back only if the text is as it was exported.
        if isinstance(ours.get(key), str) and task.get(key) == _text(read | ours, key):
            read[key] = ours[key]
        elif key in task and not is_direct(read):
            read[key] = references.escape(task[key])
    if state == "completed" and ours.get("cause") == "condition":
        return read | {"status": "skipped", "cause": "condition"}
    return {"status": state} | read | ({"result": ours.get("result")} if state == "completed" else {})


def _exported(task: TaskRecord, tasks: Mapping[str, TaskRecord]) -> dict[str, Any]:
    metadata = dict(task["metadata"])
    created = (
        {"created_at": metadata.pop("created_at")} if isinstance(metadata.get("created_at"), str) else {}
    )
    texts = {key: _text(task, key) for key in _TEXTS}
    ours = {key: value for key, value in compact(task).items() if key in (*_WORK, "result", "error", "cause")}
    for key, text in texts.items():
        if (own := dict(task)[key]) != (text if is_direct(task) else references.escape(text)):
            ours[key] = own
    state = task["status"] if task["status"] in _STATES else "pending"
    if task["status"] != state:
        ours["status"] = task["status"]
    return {
        "id": task["id"],
        **texts,
        "state": "completed" if task["cause"] == "condition" else state,
        "owner": task["owner"],
        "blocks": [name for name in task["blocks"] if name in tasks],
        # To AgentScope any id here holds the task back, so it keeps a met edge only under `blocks`.
        "blocked_by": [
            name for name in task["blocked_by"] if name in tasks and not unblocks_dependents(tasks[name])
        ],
        "metadata": metadata | ({_OURS: ours} if ours else {}),
        **created,
    }


def _text(task: Mapping[str, Any], key: str) -> str:
    """A text as AgentScope is given it. Its lists show only the subject, so that is never empty."""
    text: str = (label(task) or task["id"]) if key == "subject" else task.get(key, "")
    return text if is_direct(task) else references.unescape(text)
