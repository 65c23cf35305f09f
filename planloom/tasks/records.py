"""A task as state holds it: a plain dict with the fields of `Task`."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from planloom.tasks.secrets import redact
from planloom.tasks.task import FIELD_ROLES, Planned, Recorded, Task, TaskStatus
from planloom.tasks.values import as_json, digest, shorten

TaskRecord = dict[str, Any]
"""Every field of a task."""
Patch = dict[str, Any]
"""Some fields of a task, with its id."""

UNFINISHED = ("pending", "in_progress")
STARTED = "It had started these calls"
BEFORE_EDIT = "before_edit"
"""Marks an entry under `calls` that was made before an edit of the state changed its task or put it off."""
IN_DOUBT = "its outcome is unknown"
"""In the error of a call that nobody saw end. Saved runs hold these words, and later turns look for them."""
MODEL_STEP = "model_step"
"""The kind of a task that sets none of the fields that select a kind."""

_PLANNED = {name: role for name, role in FIELD_ROLES.items() if isinstance(role, Planned) and name != "id"}
_RECORDED = {name: role for name, role in FIELD_ROLES.items() if isinstance(role, Recorded)}
PLANNED_FIELDS = tuple(_PLANNED)
COMPILED_FIELDS = tuple(name for name, role in _PLANNED.items() if role.is_compiled)
WRITTEN_FIELDS = tuple(name for name in PLANNED_FIELDS if name not in COMPILED_FIELDS)
"""The fields of the plan language, as people and models write it."""
RUN_FIELDS = tuple(_RECORDED)
OUTCOME_FIELDS = tuple(name for name, role in _RECORDED.items() if role.is_outcome)

# Writes leave defaults out, and `full` puts them back.
_DEFAULTS = {name: Task.model_fields[name].default for name in (*PLANNED_FIELDS, "blocks", *RUN_FIELDS)}
_CONTAINERS = [key for key, value in _DEFAULTS.items() if isinstance(value, list | dict)]
_WORK_FIELDS = tuple(name for name, role in _PLANNED.items() if role.is_work)
_KIND_FIELDS = [
    name for _, name in sorted((r.kind_rank, n) for n, r in _PLANNED.items() if r.kind_rank is not None)
]
# Saved digests count these even where they are unset. Never add to them: every saved digest would change.
_ALWAYS_IN_DIGEST = ("tool", "args", "owner", "tools", "output", "for_each", "when", "subtasks")


def is_set(task: Mapping[str, Any], field: str) -> bool:
    return bool(task.get(field, _DEFAULTS[field]) != _DEFAULTS[field])


def kind_of(task: Mapping[str, Any]) -> str:
    """What sort of work the task is: the name of its module in `planloom.kinds`."""
    return next((field for field in _KIND_FIELDS if is_set(task, field)), MODEL_STEP)


def full(patch: Mapping[str, Any]) -> TaskRecord:
    """Complete a task with the defaults of the fields that it leaves out."""
    record = {"id": "", **_DEFAULTS, **patch}
    for key in _CONTAINERS:
        if not record[key]:
            record[key] = type(_DEFAULTS[key])()
    record["children"] = [full(child) for child in record["children"]]
    return record


def is_full(task: Mapping[str, Any]) -> bool:
    return task.keys() >= _DEFAULTS.keys()


def patched(task: TaskRecord, patch: Mapping[str, Any]) -> TaskRecord:
    merged = {**task, **patch}
    if "children" in patch:
        merged["children"] = [full(child) for child in patch["children"] or ()]
    return merged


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


def as_seen(tasks: Iterable[TaskRecord]) -> str:
    """A digest of the tasks that a model is shown, by which an edit since then can be told."""
    return digest([(as_planned(task), task["status"]) for task in tasks])


def reopened(task: TaskRecord) -> Patch:
    """The change that puts a task back to pending. Its parts that completed are kept, for reuse."""
    children = [
        compact(
            child
            if child["status"] == "completed" and not failures_in(child)
            else patched(child, reopened(child))
        )
        for child in task["children"]
    ]
    blank = full({})
    cleared = {name: blank[name] for name in OUTCOME_FIELDS}
    return {"id": task["id"], "status": "pending", **cleared, "children": children}


def calls_made(transcript: Iterable[Mapping[str, Any]]) -> str:
    """The calls that a model step completed, for the record of one that did not."""
    made = [
        f"{entry['call']} -> {shorten(as_json(entry['patch']['result']), 200)}"
        for entry in transcript
        if "call" in entry and entry["patch"]["status"] == "completed"
    ]
    return shorten(f"It had called {'; '.join(made)}", 2000) if made else ""


def with_calls_made(task: TaskRecord, why: str | None) -> str | None:
    """Add to the error of a task that will not run what it had done, so that it is not taken for undone."""
    results = [
        as_json(call.get("result")) for call in task["calls"] if BEFORE_EDIT in call and "keys" in call
    ]
    made = f"Before it was stopped, it had made calls that gave {shorten(', '.join(results), 600)}"
    of_steps = (calls_made(part["transcript"]) for _, part in walk([task]))
    said = map(redact, filter(None, [made if results else None, *of_steps]))
    unsaid = (sentence for sentence in said if sentence not in (why or ""))
    return with_earlier_tries(task, ". ".join(filter(None, [why, *unsaid])) or None)


def calls_listed(task: TaskRecord) -> str:
    """The end of an owner's error, which is the only record of the calls that its failed tries had started."""
    _, started, calls = (task["error"] or "").partition(STARTED)
    return started + calls if task["owner"] and not task["children"] else ""


def with_earlier_tries(task: TaskRecord, error: str | None) -> str | None:
    """Add to a task's new error the calls that its owner had started before an edit reopened it or broke it off."""
    # A task that is deleted without an error must not gain one from its old error: it would count as failed.
    if error and (listed := calls_listed(task)) not in error:
        error = f"{error.rstrip('.')}. {listed}"
    begun = [call["begun"] for call in task["calls"] if "begun" in call]
    is_listed = (with_calls_started(None, begun) or "") in (error or "")
    return error if is_listed else with_calls_started(error, begun)


def with_calls_started(why: str | None, calls: Sequence[str]) -> str | None:
    """Add to the error of an owner's task the calls that it had begun. Whoever tries again must know of them."""
    if not calls:
        return why
    return ". ".join(filter(None, [(why or "").rstrip("."), f"{STARTED}: {shorten(', '.join(calls), 1000)}"]))


def given_up(task: TaskRecord, status: TaskStatus, why: str | None) -> Patch:
    """The change that closes an unfinished task. What it had done by then stays on the record."""
    return {"id": task["id"], "status": status, "error": with_calls_made(task, why), "transcript": []}


def free_id(wanted: str, taken: Container[str]) -> str:
    candidates = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
    return next(name for name in candidates if name not in taken)


def earlier_id(task: TaskRecord, taken: Container[str]) -> str:
    """The id under which a task is kept when a later turn uses its own."""
    return free_id(f"{task['id']}_turn{task['turn']}", taken)


def first_id(task: Mapping[str, Any]) -> str:
    """The task's id, less what `earlier_id` has added to it."""
    return re.sub(r"_turn\d+(_\d+)?", "", task["id"])


def has_a_turn(task: Any) -> bool:
    """Whether a listed task, in any form that a caller may give, is the record of one that a turn took up."""
    return isinstance(task, Mapping) and bool(task.get("turn"))


def is_direct(task: Mapping[str, Any]) -> bool:
    """Whether the task is a tool call with its arguments written out."""
    return task.get("tool") is not None and task.get("args") is not None


def work_digest(task: Mapping[str, Any]) -> str:
    """Fingerprint what a task does, leaving out its id and labels."""
    work = {key: task.get(key) for key in _WORK_FIELDS if key in _ALWAYS_IN_DIGEST or is_set(task, key)}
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


def named(tasks: Iterable[Mapping[str, Any]], *keys: str) -> list[str]:
    """The names that tasks and their subtasks give under these keys, such as the tools that a plan names."""
    found: set[str] = set()
    for task in tasks:
        for value in (task.get(key) or [] for key in keys):
            found.update([value] if isinstance(value, str) else value)
        if isinstance(task.get("subtasks"), list):
            found.update(named(task["subtasks"], *keys))
    return sorted(found)


def unblocks_dependents(task: Mapping[str, Any]) -> bool:
    """Whether the task's dependents may run."""
    if task["status"] == "failed":
        return bool(task["on_error"] == "continue" and task["cause"] != "rejected")
    return task["status"] in ("completed", "deleted") or task["cause"] == "condition"


def walk(tasks: Iterable[TaskRecord], prefix: str = "") -> Iterator[tuple[str, TaskRecord]]:
    """Visit tasks and their parts, each with its path, such as `t2/0/fetch`."""
    for task in tasks:
        path = prefix + task["id"]
        yield path, task
        yield from walk(task["children"], f"{path}/")


def top_id(path: str) -> str:
    """The top-level task that a path such as `t2/0/fetch` lies in."""
    return path.partition("/")[0]


def failures_in(task: TaskRecord) -> list[tuple[str, TaskRecord]]:
    """The failures in a task: its innermost failed parts, or the task itself. None that a `try` caught."""
    if task["status"] == "deleted" or (task["status"] == "completed" and task["block"] is not None):
        return []
    inner = [
        (f"{task['id']}/{path}", part) for child in task["children"] for path, part in failures_in(child)
    ]
    return inner or ([(task["id"], task)] if task["status"] == "failed" else [])


def achieved(tasks: Iterable[TaskRecord], prefix: str = "") -> Iterator[tuple[str, TaskRecord]]:
    """The completed tasks, and the completed parts of those that fell short, each with its path."""
    for task in tasks:
        if task["code"] is not None:  # A computation changes nothing, and finds nothing out.
            continue
        if task["status"] == "completed":
            yield prefix + task["id"], task
        elif task["status"] != "deleted" or task["error"]:
            yield from achieved(task["children"], f"{prefix}{task['id']}/")


def label(task: Mapping[str, Any]) -> str:
    return str(task.get("subject") or task.get("tool") or task.get("description") or task.get("source") or "")
