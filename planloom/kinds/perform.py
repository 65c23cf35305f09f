"""Does one task, whichever kind it is."""

import contextlib
import time
from collections.abc import Iterable, Iterator

from planloom.errors import InputError
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, failed, is_final, status_of
from planloom.execution.scope import InScope, Scope
from planloom.execution.tool_calls import claims_of, keep_calls, recall, still_has, with_calls_offered
from planloom.kinds import KINDS
from planloom.kinds.side_effects import with_what_it_owes
from planloom.runtime.meter import add_usage
from planloom.tasks.records import (
    OUTCOME_FIELDS,
    Patch,
    TaskRecord,
    calls_listed,
    full,
    is_set,
    kind_of,
    with_calls_made,
)

NOT_TAKEN: Patch = {"status": "skipped", "cause": "condition", "result": None}


async def perform(batch: Batch, scope: Scope, task: TaskRecord) -> Outcome:
    """Run a task whose dependencies have ended, unless this very work has been done already."""
    batch.stop.check()
    kind, path = KINDS[kind_of(task)], scope.path(task)
    try:
        if not kind.is_taken(scope, task):
            made = {"error": said} if (said := with_calls_made(task, calls_listed(task))) else {}
            return Outcome(patch=NOT_TAKEN | made)
        fingerprint = kind.fingerprint(batch, scope, task)
        has_ended = task["digest"] == fingerprint and task["status"] in ("completed", "failed")
        if has_ended and await still_has(batch, path, done := Outcome(patch=task)):
            await keep_calls(batch, path, [(scope, task)])
            return Outcome(patch={"status": task["status"]}, reused=True) | claims_of(batch, path, done)
        if (saved := await recall(batch, path, fingerprint)) is not None:
            return saved
        calls, task = task["calls"], await with_calls_offered(batch, path, task, fingerprint)
        outcome = await kind.run(batch, scope, task, fingerprint)
        if task["calls"] != calls and task["children"] and status_of(outcome) == "in_progress":
            outcome["patch"].setdefault("calls", task["calls"])  # The offer holds in later batches too.
    except InputError as error:
        return _recorded(task, None, failed(error))
    if cut := batch.session.left_out.get(path):
        outcome["left_out"] = outcome.get("left_out", {}) | {path: list(cut)}
    if status_of(outcome) == "completed" and (faults := kind.output_faults(task, outcome["patch"]["result"])):
        outcome["patch"] |= failed(f"the result does not fit 'output': {'; '.join(faults[:5])}")["patch"]
    if outcome.get("patch"):  # A review or a revision may close a task that is only half done.
        outcome["patch"] |= with_what_it_owes(batch, path, task, outcome)
    return _recorded(task, fingerprint, outcome)


def standing(batch: Batch, tasks: Iterable[InScope]) -> Iterator[InScope]:
    for scope, task in tasks:
        kind, expected = KINDS[kind_of(task)], task | {"status": "pending"}
        with contextlib.suppress(InputError):  # What it reads is gone, or is not known yet.
            if not kind.is_taken(scope, task):
                expected = task | NOT_TAKEN
            elif task["status"] == "completed" and task["digest"] == kind.fingerprint(batch, scope, task):
                expected = task
                yield scope, task
            elif task["children"]:
                yield from standing(batch, kind.parts(batch, scope, task))
        scope.records[task["id"]] = expected


def _recorded(task: TaskRecord, fingerprint: str | None, outcome: Outcome) -> Outcome:
    """Add what the work took to the task's record."""
    if not outcome.get("patch") and not outcome.get("spent"):
        return outcome
    patch = outcome.setdefault("patch", {})
    patch["digest"] = fingerprint
    if fingerprint is not None:
        outcome["digest"] = fingerprint
    if spent := outcome.get("spent"):
        patch["usage"] = add_usage(task["usage"], spent)
    if task["status"] == "in_progress" and task["started_at"]:
        patch["started_at"] = task["started_at"]
    if task["line"] and patch.get("error") and not patch["error"].startswith("line "):
        patch["error"] = f"line {task['line']}: {patch['error']}"
    if is_final(outcome):
        patch["attempts"] = task["attempts"] + patch.get("attempts", 1)
        patch.setdefault("finished_at", time.time())
        patch.setdefault("started_at", patch["finished_at"])
        # A part that runs again with other inputs must keep nothing of its last run.
        outcome["patch"] = {key: full({})[key] for key in OUTCOME_FIELDS if is_set(task, key)} | patch
    return outcome
