"""Changes to the running plan. Those that a tool asked for are checked like any plan, between batches."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from planloom.errors import InputError, PlanError
from planloom.plans.checks import checked_plan
from planloom.plans.earlier_calls import plan_of
from planloom.session.session import Session
from planloom.state.reducers import merge_tasks
from planloom.tasks.links import reads
from planloom.tasks.records import PLANNED_FIELDS, UNFINISHED, Patch, TaskRecord, as_planned, walk
from planloom.tasks.spelling import suggest
from planloom.tasks.task import SPELLING
from planloom.tasks.values import preview

Tasks = Mapping[str, TaskRecord]

# Parallel steps may each add to these, and a plain write would keep only the last one's additions.
_SHARED_FIELDS = ("blocked_by", "metadata")
_TYPES: dict[str, tuple[Any, str]] = {
    "tool": (str | None, "a name"),
    "blocked_by": (list | tuple, "a list"),
    **dict.fromkeys(("args", "when", "output"), (Mapping | None, "an object")),
}


def edit(tasks: Tasks, patches: Sequence[Patch]) -> dict[str, Any]:
    """A write that also says what its author saw, so that it can be joined with other steps' writes."""
    seen = {
        patch["id"]: {key: dict(tasks[patch["id"]])[key] for key in _SHARED_FIELDS if key in patch}
        for patch in patches
        if patch["id"] in tasks
    }
    return {"tasks": list(patches), "seen": seen}


def check_types(tasks: Iterable[Any]) -> None:
    """An edit of the state passes no check. Refuse a field that could not even be read, so that it can be put right."""
    for task in tasks:
        if not (isinstance(task, Mapping) and "id" in task):
            raise InputError(
                f"An edit of the state lists {preview(task)} as a subtask. Give an object with an id."
            )
        for field, (kinds, wanted) in _TYPES.items():
            if field in task and not isinstance(task[field], kinds):
                raise InputError(
                    f"An edit of the state set {field!r} of task {task['id']!r} to {preview(task[field])}. "
                    f"Set it to {wanted}, and resume."
                )
        check_types(task["subtasks"] if isinstance(task.get("subtasks"), list) else ())


def checked_edits(session: Session, tasks: Tasks, updates: Sequence[Any]) -> list[Patch]:
    """The patches that one task's updates come to. Raises `PlanError` if the plan would be unsound."""
    after = tasks
    for update in updates:
        after = _merged(after, _rebased(after, update))
    if faults := list(_forbidden(tasks, after)):
        raise PlanError(faults)
    number = session.turn.number
    new = [task for name, task in after.items() if name not in tasks and task["status"] != "deleted"]
    changed = [{"id": name, **found} for name in tasks if (found := _changes(tasks[name], after[name]))]
    # A task that was created and deleted again never joins the plan, so nothing may wait for it.
    gone = after.keys() - tasks.keys() - {task["id"] for task in new}
    patches = [_freed(patch, gone) for patch in (*changed, *(as_planned(t) | {"turn": number} for t in new))]
    read = _checked(session, _merged(tasks, patches))
    joined = {"turn": number} | _credited(tasks, updates)
    return [patch if patch["id"] in tasks else read[patch["id"]] | joined for patch in patches]


def _credited(tasks: Tasks, updates: Sequence[Any]) -> Patch:
    """A new task belongs to its author's plan, and goes when its author is redone."""
    author = next((update.get("author", "") for update in updates if isinstance(update, dict)), "")
    if author not in tasks:
        return {}
    return {"listing": {"plan": plan_of(tasks[author]), "created_by": author}}


def _merged(tasks: Tasks, patches: list[Patch]) -> Tasks:
    return {task["id"]: task for task in merge_tasks({"tasks": tasks.values()}, [patches])["tasks"]}


def _rebased(tasks: Tasks, update: Any) -> list[Patch]:
    """The update's patches, keeping what others have changed since its author looked."""
    write = update if isinstance(update, dict) else {"tasks": update}
    listed = write.get("tasks") or []
    if not isinstance(listed, list) or not all(isinstance(patch, dict) and "id" in patch for patch in listed):
        raise PlanError(
            ["a change to tasks_context is a list under 'tasks', of objects that each have an 'id'"]
        )
    if unknown := [key for patch in listed for key in patch if key not in SPELLING.fields]:
        raise PlanError(f"unknown key {key!r}; {suggest(key, PLANNED_FIELDS, 'keys')}" for key in unknown)
    patches = [dict(patch) for patch in listed]
    for patch in patches:
        now, seen = tasks.get(str(patch["id"])), write.get("seen", {}).get(str(patch["id"]), {})
        if now and "blocked_by" in seen:
            before, wanted = (dict.fromkeys(names) for names in (seen["blocked_by"], patch["blocked_by"]))
            patch["blocked_by"] = list(_joined(dict.fromkeys(now["blocked_by"]), before, wanted))
        if now and "metadata" in seen:
            patch["metadata"] = _joined(now["metadata"], seen["metadata"], patch["metadata"])
    return patches


def _joined(now: dict[str, Any], before: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in now.items() if key in wanted or key not in before}
    return kept | {key: value for key, value in wanted.items() if key not in before or before[key] != value}


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Patch:
    changes = {key: new[key] for key in PLANNED_FIELDS if new[key] != old[key]}
    return changes | ({"status": "deleted"} if new["status"] == "deleted" != old["status"] else {})


def _forbidden(tasks: Tasks, after: Tasks) -> Iterator[str]:
    for name, task in after.items():
        was = tasks[name]["status"] if name in tasks else "pending"
        if was not in UNFINISHED:
            if task["status"] != was or _changes(tasks[name], task).keys() - {"metadata"}:
                yield f"task {name!r} is already {was}, so it cannot be changed"
        elif task["status"] == "deleted":
            for reader in (after[other] for other in task["blocks"]):
                if reader["status"] in UNFINISHED and name in reads(reader):
                    yield f"task {reader['id']!r} refers to ${{{name}}}; delete or change that one first"
        elif task["status"] not in UNFINISHED:
            yield f"task {name!r} cannot be marked {task['status']}; only running it decides that"


def _freed(patch: Patch, gone: Iterable[str]) -> Patch:
    if "blocked_by" not in patch:
        return patch
    return patch | {"blocked_by": [name for name in patch["blocked_by"] if name not in gone]}


def _checked(session: Session, tasks: Tasks) -> dict[str, Patch]:
    """Check what is left to run as a plan, and give its tasks as they were read."""
    left = [task for task in tasks.values() if task["status"] in UNFINISHED]
    # A task that waits for a failed or deleted one is no fault of the edit; it is skipped or freed as usual.
    ended = {
        name: task | {"status": "completed"}
        for name, task in tasks.items()
        if task["status"] not in UNFINISHED
    }
    rules = session.settings.rules(session.state, ended)
    this_turn = list(filter(session.turn.holds, tasks.values()))
    if (count := sum(1 for _ in walk(this_turn))) > rules.max_tasks:
        raise PlanError([f"that would make {count:,} tasks, which passes max_tasks={rules.max_tasks:,}"])
    # Written-out subtasks are on the record only once they start, so the plan's own count must fit too.
    room = rules.max_tasks - sum(
        1 for _ in walk(task for task in this_turn if task["status"] not in UNFINISHED)
    )
    # A task whose call was just refused has yet to fail. The call policy denies that call to any task.
    plan = checked_plan(list(map(as_planned, left)), dataclasses.replace(rules, max_tasks=room, refused=()))
    return {task["id"]: task for task in plan.tasks}
