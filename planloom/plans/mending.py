"""When a failure goes off the record: once a later plan has completed a call in its place, whatever that plan says.

It adds one key to a task's `listing`, and it is saved: `dropped_in` is the first plan that left out a failed or
skipped task.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from planloom.plans.earlier_calls import DROPPED_IN, plan_of, with_results
from planloom.plans.flow import redone_since
from planloom.plans.nulls import leaned_on, leaned_on_again
from planloom.plans.recorded_calls import SideEffects, calls_with, digests_of, new_calls, raised_on_purpose
from planloom.plans.replacement import are_replaced
from planloom.programs.record import is_background
from planloom.tasks import edges
from planloom.tasks.records import Patch, TaskRecord, compact, failures_in, given_up, walk


def waiting_for_a_call(failed: set[str], tasks: Collection[TaskRecord]) -> set[str]:
    """Those of the `failed` tasks that only a call can replace, and the tasks that they kept from running.

    A computation can replace only another, and not one that raised on purpose or kept a call from running.
    """
    graph = edges.graph_of(tasks)
    calls = [task["id"] for task in tasks if not is_background(task)]
    raising = (task["id"] for task in tasks if raised_on_purpose(task))
    standing = failed & edges.downstream(edges.invert(graph), calls).union(raising)
    skipped = {task["id"] for task in tasks if task["status"] == "skipped"}
    return standing | (skipped & edges.downstream(graph, standing))


def mended(tasks: Sequence[TaskRecord], side_effects: SideEffects, inputs: Any = None) -> list[Patch]:
    """The changes that take off the record the failures which the turn's later calls have replaced.

    A failure comes back if its null, which an old result may still hold, has been used since.
    """
    patches: list[Patch] = []
    with_gaps: dict[tuple[int, bool], list[TaskRecord]] = {}
    dropped: dict[int, list[TaskRecord]] = {}
    retried = {task["retry_of"] for task in tasks if task["status"] in ("completed", "failed")}
    for task in tasks:
        plan = task["listing"].get(DROPPED_IN, 0)
        if task["status"] in ("failed", "skipped", "deleted") and plan > plan_of(task):
            dropped.setdefault(plan, []).append(task)
        elif not (failures_in(task) and _later_plans_go_on_from(task)):
            continue
        elif task["id"] in retried and task["status"] == "completed":  # What is left is now the retry's.
            patches.append({"id": task["id"], "children": list(map(compact, _less_failures(task)))})
        else:
            with_gaps.setdefault((plan_of(task), "is_carried" in task["listing"]), []).append(task)
    for (plan, _), own in with_gaps.items():
        patches += _gaps_filled(own, plan, tasks, side_effects)
    for plan, own in dropped.items():
        standing = [task for task in own if task["status"] != "deleted"]
        if standing and are_replaced(own, plan, tasks, side_effects, inputs):
            patches += [given_up(task, "deleted", task["error"]) for task in standing]
        elif standing:
            patches += _retried(own, _made_since(own, plan, tasks))
    held = leaned_on(tasks) if patches else ()
    back = {
        task["id"]: {
            "id": task["id"],
            "status": task["status"],
            "children": list(map(compact, task["children"])),
        }
        for task in leaned_on_again(tasks)
    }
    return [patch for patch in patches if patch["id"] not in held and patch["id"] not in back] + [
        *back.values()
    ]


def _later_plans_go_on_from(task: TaskRecord) -> bool:
    """They do without dropping it if it completed, or if `redo` ran it again after they were written."""
    return task["status"] == "completed" or (task["status"] == "failed" and "redone_in" in task["listing"])


def _gaps_filled(
    own: Sequence[TaskRecord], plan: int, tasks: Sequence[TaskRecord], side_effects: SideEffects
) -> list[Patch]:
    """Drop the failed parts of `own` whose very calls were made later. A side effect makes up for only one."""
    last = max(own, key=lambda task: ("redone_in" in task["listing"], task["finished_at"] or 0))
    earlier, names = [task for task in tasks if plan_of(task) <= plan], {task["id"] for task in own}
    later = [task for task in tasks if plan_of(task) > plan]
    made = _made_since(own, plan + 1, [*earlier, *(task for task in later if not redone_since(last, task))])
    # A call from before the redo of `own` fills none of its gaps, but still meets a claim that is as old.
    old = [(task, _made_since(own, plan + 1, [*earlier, task])) for task in later if redone_since(last, task)]
    for task in tasks:
        if plan_of(task) == plan and task["id"] not in names:
            claims = calls_with([task], "failed", "deleted")
        elif plan_of(task) > plan >= task["listing"].get("written", plan + 1) and not task["retry_of"]:
            # It was written beside them, so its calls are its own, and so is a retry of one.
            claims = calls_with([task], "completed", "failed", "deleted")
        else:
            continue
        for part in claims:
            if side_effects.get(part["tool"]):
                pools = [*(pool for other, pool in old if not redone_since(task, other)), made]
                if left := next(filter(None, (pool.get(part["digest"]) for pool in pools)), None):
                    left.pop(0)
    patches: list[Patch] = []
    for task in own:
        calls = {
            work: made[work] if side_effects.get(part["tool"]) else list(made[work])
            for _, part in walk([task])
            for work in made.keys() & digests_of(part)
        }
        patches += _retried([task], calls)
    return patches


def _less_failures(task: TaskRecord) -> list[TaskRecord]:
    return [
        part
        | {"children": _less_failures(part)}
        | ({"status": "deleted"} if part["status"] == "failed" else {})
        for part in task["children"]
    ]


def _made_since(
    own: Sequence[TaskRecord], plan: int, tasks: Sequence[TaskRecord]
) -> dict[str | None, list[TaskRecord]]:
    made: dict[str | None, list[TaskRecord]] = {}
    for call in new_calls(own, plan, tasks):
        made.setdefault(call["digest"], []).append(call)
    return made


def _retried(own: Sequence[TaskRecord], made: Mapping[str | None, list[TaskRecord]]) -> list[Patch]:
    """Drop one failed call of `own` for each time that the very same call has been `made`."""
    return [
        {key: after[key] for key in ("id", "status", "calls")}
        | {"children": list(map(compact, after["children"]))}
        for task in own
        if (after := _less_retried(task, made)) != task
    ]


def _less_retried(task: TaskRecord, made: Mapping[str | None, list[TaskRecord]]) -> TaskRecord:
    """A dropped call remembers the one made for it, so that a plan which widens its list does not make it again."""
    fell_short = task["status"] in ("failed", "deleted")
    if not task["children"]:
        is_a_call = fell_short and task["tool"] and task["digest"]
        calls = next(filter(None, map(made.get, digests_of(task))), None) if is_a_call else None
        return task | {"status": "deleted", "calls": with_results(calls.pop(0))} if calls else task
    if not (fell_short or failures_in(task)):
        return task
    # Where the task went on without an item, one call does not make up for an item of several.
    children = [
        child
        if child["children"] and child["status"] != "completed" and not fell_short
        else _less_retried(child, made)
        for child in task["children"]
    ]
    is_mended = fell_short and children != task["children"] and not any(map(failures_in, children))
    return task | {"children": children, "status": "deleted" if is_mended else task["status"]}
