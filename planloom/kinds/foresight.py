"""What can be told of a task before it runs, to decide which of its saved calls an edit has left it."""

import contextlib
from collections.abc import Iterator

from planloom.errors import InputError
from planloom.execution.batch import Batch
from planloom.execution.known_calls import call_key
from planloom.execution.scope import Scope
from planloom.kinds import KINDS
from planloom.state.agent_state import current_tasks
from planloom.tasks.records import UNFINISHED, TaskRecord, full, is_direct, kind_of
from planloom.tasks.references import ITEM


def outdated_tasks(batch: Batch) -> set[str]:
    """The unfinished tasks whose record is of other work than they would do now."""
    names = set()
    for task in current_tasks(batch.session.state):
        if task["status"] in UNFINISHED and task["digest"] is not None:
            with contextlib.suppress(InputError):  # What it would do is not known yet.
                if task["digest"] != KINDS[kind_of(task)].fingerprint(batch, batch.scope, task):
                    names.add(task["id"])
    return names


def calls_spelled_out(batch: Batch, scope: Scope, task: TaskRecord) -> Iterator[str]:
    """The keys of the calls that a task would make, as far as they are known before it runs."""
    with contextlib.suppress(InputError):
        if task["line"] is not None or not KINDS[kind_of(task)].is_taken(scope, task):
            return
        if task["for_each"] is not None:
            items = scope.resolve(task["for_each"])
            for item in items if isinstance(items, list) else ():
                inner = scope.inside(task, bound={**scope.bound, ITEM: item})
                yield from calls_spelled_out(batch, inner, task | {"for_each": None})
        elif isinstance(task["subtasks"], list):
            inner = scope.inside(task, records={sub["id"]: full(sub) for sub in task["subtasks"]})
            for part in inner.records.values():
                yield from calls_spelled_out(batch, inner, part)
        elif is_direct(task) and (
            key := call_key(batch, task["tool"] or "", scope.resolve(task["args"] or {}))
        ):
            yield key
