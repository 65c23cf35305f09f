"""When a failure goes off the record: once a later plan has completed a call in its place, whatever that plan says.

It adds one key to a task's `listing`, and it is saved: `dropped_in` is the plan that left out a failed or skipped task.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from planloom.plans.earlier_calls import DROPPED_IN, plan_of, with_results
from planloom.programs.record import handled, holds_variables, is_background
from planloom.programs.values import RAISED
from planloom.tasks import edges
from planloom.tasks.links import reads
from planloom.tasks.records import Patch, TaskRecord, compact, failures_in, full, given_up, named, walk

SideEffects = Mapping[str, bool | None]
"""Whether each tool has any, where that is known."""


def waiting_for_a_call(failed: set[str], tasks: Collection[TaskRecord]) -> set[str]:
    """Those of the `failed` tasks that only a call can replace, and the tasks that they kept from running.

    A computation can replace only another, and not one that raised on purpose or kept a call from running.
    """
    graph = edges.graph_of(tasks)
    calls = [task["id"] for task in tasks if not is_background(task)]
    raising = (task["id"] for task in tasks if _raised_on_purpose(task))
    standing = failed & edges.downstream(edges.invert(graph), calls).union(raising)
    skipped = {task["id"] for task in tasks if task["status"] == "skipped"}
    return standing | (skipped & edges.downstream(graph, standing))


def _raised_on_purpose(task: TaskRecord) -> bool:
    return any(is_background(part) and RAISED in (part["result"] or ()) for part in _failures([task]))


def mended(tasks: Sequence[TaskRecord], side_effects: SideEffects) -> list[Patch]:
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
        if _are_replaced(own, plan, tasks, side_effects):
            patches += [given_up(task, "deleted", task["error"]) for task in own]
        else:
            later = _calls((task for task in tasks if plan_of(task) >= plan), "completed")
            done = {call["digest"] for call in later if call["tool"]} - {None}
            patches += [patch for task in own if (patch := _less_retried(task, done))]
    return patches


def _are_replaced(
    dropped: Sequence[TaskRecord], plan: int, tasks: Sequence[TaskRecord], side_effects: SideEffects
) -> bool:
    failed, later = _failures(dropped), [task for task in tasks if plan_of(task) >= plan]
    again = {part["digest"] for part in _failures(later) if part["tool"]} - {None}
    if failed and all(part["digest"] in again for part in failed):
        return True  # The same calls have failed again, and it is those failures that stand.
    raising = {
        name for task in filter(_raised_on_purpose, dropped) for name in (task["id"], *task["blocked_by"])
    }
    is_slip = all(map(holds_variables, failed)) and not raising
    weighed = named((task for task in later if _chose(task)), "tool", "owner")
    if is_slip and set(weighed).intersection(named(dropped, "tool", "owner")):
        return True  # No call failed, and now that the computation works, it shows that none is due.
    # What `except` or `finally` raises is still the failure of the call that it caught.
    caught = [part for _, part in handled(task for task in tasks if task["id"] in raising)]
    calls = _new_calls([*dropped, *caught], plan, tasks)
    # A person may refuse with "just draft it". After a JSON plan, a review judges whether that was done.
    is_redirected = all(part["cause"] == "rejected" for part in failed) and not any(
        task["line"] for task in dropped
    )
    if not is_redirected and any(_was_to_act(part, side_effects) for part in (*failed, *caught)):
        return any(_may_have_acted(call, side_effects) for call in _standing_in(calls, dropped, later, plan))
    return bool(calls)


def _standing_in(
    calls: list[TaskRecord], dropped: Sequence[TaskRecord], later: Sequence[TaskRecord], plan: int
) -> list[TaskRecord]:
    """Trying one failed call again replaces that failure, and no other."""
    made = {call["digest"] for call in calls}
    if all(part["digest"] in made or not part["tool"] for part in _failures(dropped)):
        return calls
    listed_before = [task for task in later if task["listing"].get("written", plan) < plan]
    tried = (*_calls(dropped, "failed", "deleted"), *_calls(listed_before, "completed"))
    retries = {call["digest"] for call in tried} - {None}
    return [call for call in calls if call["digest"] not in retries]


def _less_retried(task: TaskRecord, done: Collection[str | None]) -> Patch | None:
    """Drop the failed calls of a task that have been made since, so that nobody is told to make them again."""
    if task["status"] == "failed" and not task["children"] and task["digest"] in done:
        return {"id": task["id"], "status": "deleted"}
    changes = [_less_retried(child, done) for child in task["children"]]
    if not any(changes):
        return None
    children = (child | (change or {}) for child, change in zip(task["children"], changes, strict=True))
    patch = {"id": task["id"], "children": [compact(full(child)) for child in children]}
    return (
        patch
        if any(failures_in(full(child)) for child in patch["children"])
        else patch | {"status": "deleted"}
    )


def _failures(tasks: Iterable[TaskRecord]) -> list[TaskRecord]:
    return [part for task in tasks if task["status"] == "failed" for _, part in failures_in(task)]


def _chose(task: TaskRecord) -> bool:
    """Whether it is a branch not taken, or a loop that ran to its end."""
    is_loop = task["block"] is not None or task["for_each"] is not None
    return bool(task["cause"] == "condition" or (is_loop and task["status"] == "completed"))


def _new_calls(dropped: Sequence[TaskRecord], plan: int, tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The calls completed since `plan`. Where one was left undone, none that only goes over an old call again."""
    undone = [call["digest"] for call in _calls(dropped, "failed", "skipped") if call["error"]]
    earlier = _calls((task for task in tasks if plan_of(task) < plan), "completed") if undone else []
    done = {name for call in earlier for name in _known_by(call)} - {None, *undone}
    later = _calls((task for task in tasks if plan_of(task) >= plan), "completed")
    return [
        call
        for call in later
        # A part that was handed over from an earlier task has only that task's entries.
        if max((entry.get("plan", plan) for entry in call["calls"]), default=plan) >= plan
        if (call["attempts"] and call["calls"]) or done.isdisjoint(_known_by(call))
    ]


def _tools(call: TaskRecord, status: str) -> list[str]:
    """The task's own tool, and those that its model called with this ending."""
    chosen = (entry.get("tool") for entry in call["calls"] if entry.get("status") == status)
    return list(filter(None, [call["tool"], *chosen]))


def _was_to_act(call: TaskRecord, side_effects: SideEffects) -> bool:
    """A call that a person refused is taken for a side effect, unless it is known to have none."""
    known = [side_effects.get(tool) for tool in _tools(call, "failed")]
    return any(known) or (call["cause"] == "rejected" and set(known) != {False})


def _may_have_acted(call: TaskRecord, side_effects: SideEffects) -> bool:
    """Neither a look-up nor a model's words can stand for a side effect."""
    tools = _tools(call, "completed")
    return bool(call["owner"]) or any(side_effects.get(tool) is not False for tool in tools)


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
