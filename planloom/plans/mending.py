"""When a failure goes off the record: once a later plan has made a call in its place, whatever that plan says.

It adds one key to a task's `listing`, and it is saved: `dropped_in` is the plan that left the failed task out.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from planloom.plans.earlier_calls import DROPPED_IN, plan_of
from planloom.programs.record import is_background
from planloom.tasks import edges
from planloom.tasks.links import reads
from planloom.tasks.records import Patch, TaskRecord, compact, failures_in, given_up, walk

_RAISES = re.compile(r"^\s*(raise|assert)\b", re.MULTILINE)


def that_need_a_call(tasks: Collection[TaskRecord]) -> set[str]:
    """A computation can replace only another, and not one that raised on purpose or kept a call from running."""
    calls = [task["id"] for task in tasks if not is_background(task)]
    raising = (task["id"] for task in tasks if _RAISES.search(task["code"] or ""))
    return edges.downstream(edges.invert(edges.graph_of(tasks)), calls).union(raising)


def mended(tasks: Sequence[TaskRecord]) -> list[Patch]:
    """The changes that take off the record the failures which the turn's later calls have replaced."""
    patches: list[Patch] = []
    dropped: dict[int, list[TaskRecord]] = {}
    for task in tasks:
        if task["status"] == "failed" and (plan := task["listing"].get(DROPPED_IN, 0)) > plan_of(task):
            dropped.setdefault(plan, []).append(task)
        elif task["status"] == "completed" and task["for_each"] is not None and failures_in(task):
            patches += _items_made_up_for(task, tasks)
    for plan, failed in dropped.items():
        if _are_replaced(failed, plan, tasks):
            patches += [given_up(task, "deleted", task["error"]) for task in failed]
    return patches


def _are_replaced(failed: Sequence[TaskRecord], plan: int, tasks: Sequence[TaskRecord]) -> bool:
    """Where a call was left undone, one that only goes over a completed call again does not stand for it."""
    behind = edges.downstream(edges.graph_of(tasks), [task["id"] for task in failed])
    fell_short = _calls((task for task in tasks if task["id"] in behind), "failed", "skipped", "deleted")
    undone = [call["digest"] for call in fell_short if call["error"]]
    earlier = _calls((task for task in tasks if plan_of(task) < plan), "completed") if undone else []
    done = {call["digest"] for call in earlier} - {None, *undone}
    later = _calls((task for task in tasks if plan_of(task) >= plan), "completed", "failed")
    return any(call["digest"] not in done or (call["attempts"] and call["calls"]) for call in later)


def _items_made_up_for(task: TaskRecord, tasks: Sequence[TaskRecord]) -> list[Patch]:
    """Drop each failed item whose very call a later plan completed, unless a result was built on its null."""
    built_on = (plan_of(other) for other in _used_by(task, tasks) if other["status"] == "completed")
    last = min(built_on, default=max(map(plan_of, tasks)))
    later = (
        other
        for other in tasks
        if plan_of(task) < plan_of(other) <= last and not other["listing"].get("is_carried")
    )
    made = Counter(call["digest"] for call in _calls(later, "completed") if call["tool"])
    made.subtract(item["digest"] for item in task["children"] if item["status"] == "deleted")
    items = []
    for item in task["children"]:
        is_mended = item["status"] == "failed" and made[item["digest"]] > 0
        made[item["digest"]] -= is_mended
        items.append(item | {"status": "deleted"} if is_mended else item)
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
