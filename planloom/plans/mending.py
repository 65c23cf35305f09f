"""When a failure goes off the record: once a later plan has made a call in its place, whatever that plan says.

It adds one key to a task's `listing`, and it is saved: `dropped_in` is the plan that left out a failed or skipped task.
"""

import re
from collections.abc import Collection, Iterable, Sequence

from planloom.plans.earlier_calls import DROPPED_IN, plan_of, with_results
from planloom.programs.record import is_background
from planloom.tasks import edges
from planloom.tasks.links import reads
from planloom.tasks.records import Patch, TaskRecord, compact, failures_in, given_up, walk

_RAISES = re.compile(r"^\s*(raise|assert)\b", re.MULTILINE)


def waiting_for_a_call(failed: set[str], tasks: Collection[TaskRecord]) -> set[str]:
    """Those of the `failed` tasks that only a call can replace, and the tasks that they kept from running.

    A computation can replace only another, and not one that raised on purpose or kept a call from running.
    """
    graph = edges.graph_of(tasks)
    calls = [task["id"] for task in tasks if not is_background(task)]
    raising = (task["id"] for task in tasks if _RAISES.search(task["code"] or ""))
    standing = failed & edges.downstream(edges.invert(graph), calls).union(raising)
    skipped = {task["id"] for task in tasks if task["status"] == "skipped"}
    return standing | (skipped & edges.downstream(graph, standing))


def mended(tasks: Sequence[TaskRecord]) -> list[Patch]:
    """The changes that take off the record the failures which the turn's later calls have replaced."""
    patches: list[Patch] = []
    dropped: dict[int, list[TaskRecord]] = {}
    for task in tasks:
        plan = task["listing"].get(DROPPED_IN, 0)
        if task["status"] in ("failed", "skipped") and plan > plan_of(task):
            dropped.setdefault(plan, []).append(task)
        elif task["status"] == "completed" and task["for_each"] is not None and failures_in(task):
            patches += _items_made_up_for(task, tasks)
    for plan, own in dropped.items():
        if _are_replaced(own, plan, tasks):
            patches += [given_up(task, "deleted", task["error"]) for task in own]
    return patches


def _are_replaced(dropped: Sequence[TaskRecord], plan: int, tasks: Sequence[TaskRecord]) -> bool:
    """Where a call was left undone, one that only goes over a completed call again does not stand for it."""
    undone = [call["digest"] for call in _calls(dropped, "failed", "skipped") if call["error"]]
    earlier = _calls((task for task in tasks if plan_of(task) < plan), "completed") if undone else []
    done = {name for call in earlier for name in _known_by(call)} - {None, *undone}
    later = _calls((task for task in tasks if plan_of(task) >= plan), "completed", "failed")
    return any((call["attempts"] and call["calls"]) or done.isdisjoint(_known_by(call)) for call in later)


def _known_by(call: TaskRecord) -> list[str | None]:
    """Its work, and the start of the tool that it made or took over."""
    return [call["digest"], *(entry["id"] for entry in call["calls"] if "keys" in entry)]


def _items_made_up_for(task: TaskRecord, tasks: Sequence[TaskRecord]) -> list[Patch]:
    """Drop each failed item whose very call a later plan completed, unless a result was built on its null.

    The item then remembers that call, so that a plan which widens the list does not make it again.
    """
    built_on = (plan_of(other) for other in _used_by(task, tasks) if other["status"] == "completed")
    last = min(built_on, default=max(map(plan_of, tasks)))
    later = (
        other
        for other in tasks
        if plan_of(task) < plan_of(other) <= last and not other["listing"].get("is_carried")
    )
    made: dict[str | None, list[TaskRecord]] = {}
    for call in _calls(later, "completed"):
        made.setdefault(call["digest"], []).append(call)
    items = []
    for item in task["children"]:
        calls = made.get(item["digest"]) if item["tool"] and item["status"] in ("failed", "deleted") else None
        items.append(item | {"status": "deleted", "calls": with_results(calls.pop(0))} if calls else item)
    return [] if items == task["children"] else [{"id": task["id"], "children": list(map(compact, items))}]


def _used_by(task: TaskRecord, tasks: Iterable[TaskRecord]) -> Iterable[TaskRecord]:
    return (other for other in tasks if task["id"] in other["blocked_by"] and task["id"] in reads(other))


def _calls(tasks: Iterable[TaskRecord], *statuses: str) -> list[TaskRecord]:
    """The calls that have one of these statuses. A loop that made none, or a round that made none, is no call."""
    return [
        part
        for _, part in walk(tasks)
        if part["status"] in statuses and not (part["children"] or is_background(part))
        if part["error"] or (part["finished_at"] and part["block"] is None and part["for_each"] is None)
    ]
