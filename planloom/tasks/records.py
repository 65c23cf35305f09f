"""A task as state holds it: a plain dict. `Task` is the typed view of the same fields."""

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, Literal, cast

from typing_extensions import TypedDict

from planloom.tasks import references
from planloom.tasks.values import as_json, digest, shorten

TaskStatus = Literal["pending", "in_progress", "completed", "failed", "skipped", "deleted"]
Cause = Literal["condition", "dependency", "rejected", "stopped"]

UNFINISHED = ("pending", "in_progress")


class TaskRecord(TypedDict):
    id: str
    subject: str
    description: str
    tool: str | None
    args: dict[str, Any] | None
    blocked_by: list[str]
    blocks: list[str]
    status: TaskStatus
    result: Any
    error: str | None
    owner: str | None
    metadata: dict[str, Any]
    tools: list[str] | None
    output: dict[str, Any] | None
    for_each: Any
    when: dict[str, Any] | None
    on_error: Literal["fail", "continue"]
    review: bool
    subtasks: list[dict[str, Any]] | Literal["plan"] | None
    cause: Cause | None
    turn: int | None
    attempts: int
    started_at: float | None
    finished_at: float | None
    usage: dict[str, float]
    children: list["TaskRecord"]
    edited_args: dict[str, Any] | None
    retry_of: str | None
    digest: str | None
    transcript: list[dict[str, Any]]


Patch = dict[str, Any]
"""Some fields of a task, with its id."""

# What a plan says about a task, what a run finds out, and the defaults of both. Writes leave defaults
# out, and `full` puts them back.
_PLANNED: Patch = {
    "subject": "",
    "description": "",
    "tool": None,
    "args": None,
    "blocked_by": [],
    "owner": None,
    "metadata": {},
    "tools": None,
    "output": None,
    "for_each": None,
    "when": None,
    "on_error": "fail",
    "review": False,
    "subtasks": None,
}
_FOUND: Patch = {
    "blocks": [],
    "status": "pending",
    "result": None,
    "error": None,
    "cause": None,
    "turn": None,
    "attempts": 0,
    "started_at": None,
    "finished_at": None,
    "usage": {},
    "children": [],
    "edited_args": None,
    "retry_of": None,
    "digest": None,
    "transcript": [],
}
_DEFAULTS = {**_PLANNED, **_FOUND}
_CONTAINERS = [key for key, value in _DEFAULTS.items() if isinstance(value, list | dict)]
_WORK = ("tool", "args", "owner", "tools", "output", "for_each", "when", "subtasks")

PLANNED_FIELDS = tuple(_PLANNED)
RUN_FIELDS = tuple(key for key in _FOUND if key != "blocks")


def full(patch: Mapping[str, Any]) -> TaskRecord:
    """Complete a task with the defaults of the fields that it leaves out."""
    record = {"id": "", **_DEFAULTS, **patch}
    for key in _CONTAINERS:
        if not record[key]:
            record[key] = type(_DEFAULTS[key])()
    record["children"] = [full(child) for child in record["children"]]
    return cast(TaskRecord, record)


def patched(task: TaskRecord, patch: Mapping[str, Any]) -> TaskRecord:
    merged = {**task, **patch}
    if "children" in patch:
        merged["children"] = [full(child) for child in patch["children"] or ()]
    return cast(TaskRecord, merged)


def compact(task: Mapping[str, Any]) -> Patch:
    """Leave out the fields that hold their defaults, and `blocks`, which only mirrors `blocked_by`."""
    patch = {
        key: value
        for key, value in task.items()
        if key != "blocks" and (key not in _DEFAULTS or value != _DEFAULTS[key])
    }
    if "children" in patch:
        patch["children"] = [compact(child) for child in patch["children"]]
    return patch


def as_planned(task: Mapping[str, Any]) -> Patch:
    """The task as a plan writes it, with nothing of its run."""
    return compact({key: task[key] for key in ("id", *PLANNED_FIELDS) if key in task})


def reopened(task: TaskRecord) -> Patch:
    """The change that puts a task back to pending. Its parts that completed are kept, for reuse."""
    children = [
        compact(
            child if child["status"] == "completed" and not holes(child) else patched(child, reopened(child))
        )
        for child in task["children"]
    ]
    cleared = dict.fromkeys(
        ("result", "error", "cause", "started_at", "finished_at", "digest", "edited_args")
    )
    return {"id": task["id"], "status": "pending", **cleared, "children": children, "transcript": []}


def calls_made(transcript: Iterable[Mapping[str, Any]]) -> str:
    """The calls that a model step completed, for the record of one that did not."""
    made = [
        f"{entry['call']} -> {shorten(as_json(entry['patch']['result']), 200)}"
        for entry in transcript
        if "call" in entry and entry["patch"]["status"] == "completed"
    ]
    return shorten(f"It had called {'; '.join(made)}", 2000) if made else ""


def given_up(task: TaskRecord, status: TaskStatus, why: str | None) -> Patch:
    """The change that closes an unfinished task. What it had done by then stays on the record."""
    made = [calls_made(part["transcript"]) for _, part in walk([task])]
    error = ". ".join(filter(None, [why, *made])) or None
    return {"id": task["id"], "status": status, "error": error, "transcript": []}


def free_id(wanted: str, taken: Container[str]) -> str:
    candidates = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
    return next(name for name in candidates if name not in taken)


def earlier_id(task: TaskRecord, taken: Container[str]) -> str:
    """The id under which a task is kept when a later turn uses its own."""
    return free_id(f"{task['id']}_turn{task['turn']}", taken)


def is_direct(task: Mapping[str, Any]) -> bool:
    """Whether the task is a tool call with its arguments written out."""
    return task.get("tool") is not None and task.get("args") is not None


def templated_fields(task: Mapping[str, Any]) -> list[str]:
    """The fields whose references count. A direct call's subject and description are only labels."""
    return ["args", "for_each", "when", *(() if is_direct(task) else ("subject", "description"))]


def work_digest(task: Mapping[str, Any]) -> str:
    """Fingerprint what a task does, leaving out its id and labels."""
    work = {key: task.get(key) for key in _WORK}
    if isinstance(work["subtasks"], list):
        work["subtasks"] = [
            (sub["id"], sub.get("blocked_by", []), work_digest(sub)) for sub in work["subtasks"]
        ]
    elif not is_direct(task):
        work["asks"] = (
            task.get("subject", ""),
            task.get("description", ""),
            sorted(task.get("blocked_by", [])),
        )
    return digest(work)


def reads(task: Mapping[str, Any]) -> list[str]:
    """The names outside a task that it or its subtasks refer to, `inputs` and `item` included."""
    names = [found.name for found in references.find([task.get(key) for key in templated_fields(task)])]
    if isinstance(subtasks := task.get("subtasks"), list):
        inner = {sub["id"] for sub in subtasks}
        outer = (name for sub in subtasks for name in (*sub.get("blocked_by", ()), *reads(sub)))
        names += [name for name in outer if name not in inner]
    return list(dict.fromkeys(names))


def dependencies(task: Mapping[str, Any]) -> list[str]:
    """The ids that a task waits for: those it lists, and those its references imply."""
    implied = (name for name in reads(task) if name not in (references.INPUTS, references.ITEM))
    return list(dict.fromkeys((*task.get("blocked_by", ()), *implied)))


def named(tasks: Iterable[Mapping[str, Any]], *keys: str) -> list[str]:
    """The names that tasks and their subtasks give under these keys, such as the tools that a plan names."""
    found: set[str] = set()
    for task in tasks:
        for value in (task.get(key) or [] for key in keys):
            found.update([value] if isinstance(value, str) else value)
        if isinstance(task.get("subtasks"), list):
            found.update(named(task["subtasks"], *keys))
    return sorted(found)


def repointed(task: Mapping[str, Any], names: Mapping[str, str]) -> Patch:
    """The task with its edges and references following other tasks to their new ids."""
    changed = dict(task)
    for key in templated_fields(task):
        if task.get(key):
            changed[key] = references.rename(task[key], names)
    for key in ("blocked_by", "blocks"):
        if task.get(key):
            changed[key] = list(dict.fromkeys(names.get(name, name) for name in task[key]))
    if isinstance(subtasks := task.get("subtasks"), list):
        inner = {sub["id"] for sub in subtasks}
        visible = {old: new for old, new in names.items() if old not in inner}
        changed["subtasks"] = [repointed(sub, visible) for sub in subtasks]
    return changed


def lets_through(task: Mapping[str, Any]) -> bool:
    """Whether the task's dependents may run."""
    if task["status"] == "failed":
        return bool(task["on_error"] == "continue" and task["cause"] != "rejected")
    return task["status"] in ("completed", "deleted") or task["cause"] == "condition"


def value_of(task: TaskRecord) -> Any:
    """What a reference to the task stands for."""
    if task["status"] == "completed":
        return task["result"]
    if task["status"] != "deleted" and lets_through(task):
        return references.NO_RESULT
    raise references.UnresolvedError(f"task {task['id']!r} is {task['status']}")


def walk(tasks: Iterable[TaskRecord], prefix: str = "") -> Iterator[tuple[str, TaskRecord]]:
    """Visit tasks and their parts, each with its path, such as `t2/0/fetch`."""
    for task in tasks:
        path = prefix + task["id"]
        yield path, task
        yield from walk(task["children"], f"{path}/")


def top_id(path: str) -> str:
    """The top-level task that a path such as `t2/0/fetch` lies in."""
    return path.partition("/")[0]


def holes(task: TaskRecord) -> list[tuple[str, TaskRecord]]:
    """The failures in a task: its innermost failed parts, or the task itself."""
    if task["status"] == "deleted":
        return []
    inner = [(f"{task['id']}/{path}", part) for child in task["children"] for path, part in holes(child)]
    return inner or ([(task["id"], task)] if task["status"] == "failed" else [])


def achieved(tasks: Iterable[TaskRecord], prefix: str = "") -> Iterator[tuple[str, TaskRecord]]:
    """The completed tasks, and the completed parts of those that fell short, each with its path."""
    for task in tasks:
        if task["status"] == "completed":
            yield prefix + task["id"], task
        elif task["status"] != "deleted" or task["error"]:
            yield from achieved(task["children"], f"{prefix}{task['id']}/")


def label(task: Mapping[str, Any]) -> str:
    return str(task.get("subject") or task.get("tool") or task.get("description") or "")
