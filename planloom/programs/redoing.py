"""What `redo` runs again of a program: what used the task's value, and not what only stands after it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from planloom.programs.record import is_background
from planloom.tasks import edges
from planloom.tasks.links import dependencies
from planloom.tasks.records import Patch, TaskRecord


def linked_by_use(tasks: Sequence[TaskRecord], task_id: str, readers: Collection[str]) -> list[TaskRecord]:
    """The tasks, without the edges that would repeat a side effect only because of where it stands.

    A later computation, or a call to one of the `readers`, runs again unless a side effect uses its value.
    """
    later = edges.downstream(edges.graph_of(tasks), [task_id])
    uses = {task["id"]: dependencies({**task, "blocked_by": []}) for task in tasks}
    acting = [task["id"] for task in tasks if not _only_reads(task, readers)]
    harmless = later - edges.downstream(edges.invert(uses), acting)

    def blockers(task: TaskRecord) -> list[str]:
        has_had_its_turn = task["status"] in ("completed", "failed") or task["cause"] == "condition"
        if task["line"] is None or task["id"] == task_id or not has_had_its_turn:
            return list(task["blocked_by"])
        return [task_id] if task["id"] in harmless else uses[task["id"]]

    return [task | {"blocked_by": blockers(task)} for task in tasks]


def _only_reads(task: Mapping[str, Any], readers: Collection[str]) -> bool:
    if task.get("block") is not None:
        return all(_only_reads(part, readers) for part in task["subtasks"])
    return is_background(task) or task.get("tool") in readers


def kept_in_order(tasks: Sequence[TaskRecord], patches: Sequence[Patch]) -> list[Patch]:
    """The patches of a redo, with each reopened statement still behind those that it followed through kept ones."""
    again = {patch["id"]: dict(patch) for patch in patches if patch.get("status") == "pending"}
    by_id = {task["id"]: task for task in tasks}
    nearest: dict[str, list[str]] = {}
    for name in edges.order(edges.graph_of(tasks)):
        task = by_id[name]
        before = list(dict.fromkeys(one for other in task["blocked_by"] for one in nearest.get(other, ())))
        nearest[name] = [name] if name in again else before
        if name in again and task["line"] is not None:
            again[name]["blocked_by"] = list(dict.fromkeys([*task["blocked_by"], *before]))
    return [again.get(patch["id"], patch) for patch in patches]
