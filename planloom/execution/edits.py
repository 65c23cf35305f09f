"""Changes to the running plan that a tool asked for. They are checked like any plan, between batches."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from planloom.errors import PlanError
from planloom.runtime.session import Session
from planloom.state.checks import checked_plan
from planloom.state.records import PLANNED_FIELDS, UNFINISHED, Patch, TaskRecord, as_planned, walk
from planloom.state.reducers import merge_tasks


def checked_edits(
    session: Session, tasks: Mapping[str, TaskRecord], updates: Sequence[dict[str, Any]]
) -> list[Patch]:
    """The patches that one task's updates come to. Raises `PlanError` if the plan would be unsound."""
    number = session.turn.get("number")
    after: list[TaskRecord] = merge_tasks({"tasks": list(tasks.values())}, [_tasks_only(u) for u in updates])[
        "tasks"
    ]
    patches: list[Patch] = []
    faults: list[str] = []
    for task in after:
        name, old = task["id"], tasks.get(task["id"])
        if old is None:
            if task["status"] in UNFINISHED:
                patches.append(as_planned(task) | {"turn": number})
            continue
        changes = {key: dict(task)[key] for key in PLANNED_FIELDS if dict(task)[key] != dict(old)[key]}
        if task["status"] == "deleted" and old["status"] != "deleted":
            changes["status"] = "deleted"
        elif task["status"] not in UNFINISHED and old["status"] in UNFINISHED:
            faults.append(f"task {name!r} cannot be marked {task['status']}; only running it decides that")
        if old["status"] not in UNFINISHED and changes.keys() - {"metadata"}:
            faults.append(f"task {name!r} is already {old['status']}, so it cannot be changed")
        elif changes:
            patches.append({"id": name, **changes})
    if faults:
        raise PlanError(faults)
    edited: list[TaskRecord] = merge_tasks({"tasks": list(tasks.values())}, [{"tasks": patches}])["tasks"]
    left = [task for task in edited if task["status"] in UNFINISHED]
    # A task that waits for a failed or deleted one is no fault of the edit; it is skipped or freed as usual.
    ended = {
        task["id"]: task | {"status": "completed"} for task in edited if task["status"] not in UNFINISHED
    }
    used = sum(1 for _ in walk(task for task in edited if task["turn"] == number)) - len(left)
    rules = session.settings.rules(session.state, ended)
    plan = checked_plan(
        list(map(as_planned, left)), dataclasses.replace(rules, max_tasks=rules.max_tasks - used)
    )
    read = {task["id"]: task for task in plan.tasks}
    return [patch if patch["id"] in tasks else read[patch["id"]] | {"turn": number} for patch in patches]


def _tasks_only(update: Any) -> dict[str, Any]:
    return {"tasks": update.get("tasks") if isinstance(update, dict) else update}
