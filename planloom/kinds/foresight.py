"""What can be told of a task before it runs, to decide which of its saved calls an edit has left it."""

from collections.abc import Iterator

from planloom.errors import InputError
from planloom.execution.batch import Batch
from planloom.execution.known_calls import call_key
from planloom.execution.scope import Scope
from planloom.kinds import KINDS
from planloom.plans.redoing import behind_an_earlier_plan
from planloom.state.agent_state import current_tasks
from planloom.tasks import edges
from planloom.tasks.records import UNFINISHED, TaskRecord, full, is_direct, kind_of
from planloom.tasks.references import ITEM
from planloom.tasks.values import parsed


def outdated_tasks(batch: Batch) -> set[str]:
    """The unfinished tasks whose record is of other work than they would do now, or may turn out to be.

    An edit that comes with an answer leaves no other trace.
    """
    begun = (task for task in current_tasks(batch.session.state) if task["digest"] is not None)
    return {
        task["id"]
        for task in begun
        if task["status"] in UNFINISHED and task["digest"] != work_now(batch, task)
    }


def work_now(batch: Batch, task: TaskRecord) -> str:
    """The digest of what the task would do. It is empty if that is not known yet."""
    try:
        return KINDS[kind_of(task)].fingerprint(batch, batch.scope, task)
    except InputError:
        return ""


def behind_undecided(batch: Batch) -> set[str]:
    """The tasks that wait for half-done ones to end, because an edit may have moved a call from those to them.

    What a half-done task itself waits for goes ahead. Nothing waits for one that cannot start, as in a cycle.
    """
    if not (undecided := batch.recovery.undecided):
        return set()
    left = {task["id"]: task for task in current_tasks(batch.session.state) if task["status"] in UNFINISHED}
    graph = edges.graph_of(left.values())
    holders = (undecided.keys() & edges.order(graph)) - edges.downstream(graph, behind_an_earlier_plan(left))
    holders = {name for name in holders if not batch.recovery.saved_whole(name, work_now(batch, left[name]))}
    held = {key for name in holders for key in undecided[name]}
    needed = edges.downstream(edges.invert(graph), holders)
    return {
        name
        for name in (left.keys() - needed if held else ())
        if (keys := calls_spelled_out(batch, left[name])) is None or not held.isdisjoint(keys)
    }


def calls_spelled_out(batch: Batch, task: TaskRecord) -> list[str] | None:
    """The keys of all the calls that a task would make, or `None` if only running it can tell."""
    try:
        return list(_calls(batch, batch.scope, task))
    except InputError:
        return None


def _calls(batch: Batch, scope: Scope, task: TaskRecord) -> Iterator[str]:
    if task["line"] is not None:
        raise InputError("a program works its arguments out as it runs")
    if task["for_each"] is None and not KINDS[kind_of(task)].is_taken(scope, task):
        return
    if task["for_each"] is not None and isinstance(items := parsed(scope.resolve(task["for_each"])), list):
        for item in items:
            inner = scope.inside(task, bound={**scope.bound, ITEM: item})
            yield from _calls(batch, inner, task | {"for_each": None})
    elif task["for_each"] is None and isinstance(task["subtasks"], list):
        inner = scope.inside(task, records={sub["id"]: full(sub) for sub in task["subtasks"]})
        for part in inner.records.values():
            yield from _calls(batch, inner, part)
    elif task["for_each"] is not None or not is_direct(task):
        raise InputError("a model or an owner chooses its calls, or it has no list to repeat over")
    elif key := call_key(batch, task["tool"] or "", scope.resolve(task["args"] or {})):
        yield key
