"""What was built on the null of a call that failed under `on_error: continue`. A retry alone does not mend that.

It is judged on the record, call by call, so it does not matter how a later plan names, groups or words its work.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from planloom.plans.earlier_calls import DROPPED_IN, plan_of
from planloom.plans.flow import Flow
from planloom.tasks import edges
from planloom.tasks.records import TaskRecord, failures_in, top_id, walk


def leaned_on(tasks: Sequence[TaskRecord]) -> set[str]:
    """The ids of the tasks with a failure whose null went into work that has not been done again since."""
    failed = [
        task
        for task in tasks
        if failures_in(task) and any(part["on_error"] == "continue" for _, part in walk([task]))
    ]
    return Flow(tasks).leaned_on(failed) if failed else set()


def leaned_on_again(tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The mended tasks, with their failures put back, whose old results have since gone into more work."""
    before = _before_mending(tasks)
    graph, reused = edges.graph_of(tasks), set()
    for plan in set(
        map(plan_of, before.values())
    ):  # The work of a failure's own plan has been judged already.
        own = {name for name, task in before.items() if plan_of(task) == plan}
        later = (task["id"] for task in tasks if plan_of(task) > plan or "redone_in" in task["listing"])
        if not (edges.downstream(graph, own) - own).isdisjoint(later):
            reused |= own
    if not reused:
        return []
    held = Flow([before.get(task["id"], task) for task in tasks]).leaned_on(list(before.values()))
    return [task for name, task in before.items() if name in held and name in reused]


@dataclass(frozen=True)
class Superseded:
    """The work on nulls that was done again, so that their failures went off the record."""

    calls: set[str]
    """Its paths."""
    tasks: set[str]
    """The ids of the tasks that have no other part in the outcome. The failed ones that were deleted are among them."""

    def blockers(self, task: TaskRecord, by_id: Mapping[str, TaskRecord]) -> list[str]:
        """What the task waits for, directly or through these, so that it keeps its place where they are left out."""
        found = list(task["blocked_by"])
        for name in found:
            if name in self.tasks:
                found += [other for other in by_id[name]["blocked_by"] if other not in found]
        return found


def superseded(tasks: Sequence[TaskRecord], anew: Collection[str] = ()) -> Superseded:
    """The tasks in `anew` are about to run again, unless they are deleted, so what they give will be no null."""
    found, before = Superseded(set(), set()), _before_mending(tasks)
    if not before:
        return found
    by_id = {task["id"]: task for task in tasks}
    flow = Flow([before.get(name, task) for name, task in by_id.items()])
    behind, in_their_place = flow.left_behind(list(before.values()))
    found.calls.update(path for paths in behind.values() for path in paths if path in flow.calls)
    nulls = {path for task in before.values() for path, _ in failures_in(task)}
    standing = flow.partly_standing(nulls, set().union(*behind.values()), in_their_place)
    for name, paths in behind.items():
        if is_deleted := by_id[name]["status"] == "deleted":
            found.tasks.add(name)
        if is_deleted or name not in anew:
            found.tasks.update(set(map(top_id, paths)) - standing - {name})
    return found


def _before_mending(tasks: Iterable[TaskRecord]) -> dict[str, TaskRecord]:
    """The tasks that gave a null, or a result with one in it, for a failure that is off the record. It is put back."""

    def with_failures(task: TaskRecord) -> TaskRecord:
        had_failed = task["status"] == "deleted" and task["error"] and task["cause"] is None
        children = list(map(with_failures, task["children"]))
        return task | {"status": "failed" if had_failed else task["status"], "children": children}

    def was_mended(task: TaskRecord) -> bool:
        if task["status"] == "deleted":
            return task["on_error"] == "continue" and DROPPED_IN in task["listing"]
        return task["status"] == "completed" and task["line"] is None and _has_deleted_part(task)

    found = map(with_failures, filter(was_mended, tasks))
    return {task["id"]: task for task in found if failures_in(task)}


def _has_deleted_part(task: TaskRecord) -> bool:
    return any(part["status"] == "deleted" or _has_deleted_part(part) for part in task["children"])
