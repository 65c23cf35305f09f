"""Tasks, written for a model to read."""

from collections.abc import Mapping

from planloom.tasks.records import UNFINISHED, TaskRecord, label, unblocks_dependents
from planloom.tasks.references import unescape
from planloom.tasks.values import as_json, as_text, shorten

Tasks = Mapping[str, TaskRecord]

_LISTED = 100
_MAX_FIELD = 4000


def open_blockers(task: TaskRecord, tasks: Tasks) -> list[str]:
    return [name for name in task["blocked_by"] if name in tasks and not unblocks_dependents(tasks[name])]


def headline(task: TaskRecord) -> str:
    """On one line whatever the subject holds, so that no subject can pass for another task."""
    return f"{task['id']} [{task['status']}] {shorten(' '.join(unescape(label(task)).split()), 120)}"


def line(task: TaskRecord, tasks: Tasks) -> str:
    owner = f" (owner: {' '.join(task['owner'].split())})" if task["owner"] else ""
    blockers = open_blockers(task, tasks) if task["status"] in UNFINISHED else []
    return headline(task) + owner + (f" (waits for {shorten(', '.join(blockers), 200)})" if blockers else "")


def listed(tasks: Tasks) -> list[TaskRecord]:
    """The tasks that a listing has room for: those still to do, then the latest of the rest."""
    live = [task for task in tasks.values() if task["status"] != "deleted"]
    to_do = [task for task in live if task["status"] in UNFINISHED]
    ended = [task for task in reversed(live) if task["status"] not in UNFINISHED]
    shown = {task["id"] for task in (to_do + ended)[:_LISTED]}
    return [task for task in live if task["id"] in shown]


def listing(tasks: Tasks) -> str:
    lines = [line(task, tasks) for task in listed(tasks)]
    if more := sum(task["status"] != "deleted" for task in tasks.values()) - len(lines):
        lines.append(f"And {more:,} more, which TaskGet shows by id.")
    return "\n".join(lines) or "There are no tasks."


def details(task: TaskRecord, tasks: Tasks) -> str:
    def live(names: list[str]) -> str:
        return ", ".join(name for name in names if name in tasks and tasks[name]["status"] != "deleted")

    fields = {
        "Description": unescape(task["description"]),
        "Tool": task["tool"],
        "Arguments": task["args"] and as_json(task["args"]),
        "Blocked by": live(task["blocked_by"]),
        "Blocks": live(task["blocks"]),
        "Metadata": task["metadata"] and as_json(task["metadata"]),
        "Result": None if task["result"] is None else as_text(task["result"]),
        "Error": task["error"],
    }
    filled = (f"{title}: {shorten(text, _MAX_FIELD)}" for title, text in fields.items() if text)
    return "\n".join([line(task, tasks), *filled])
