"""Does one task, whichever kind it is."""

import functools
import time

from planloom.errors import InputError
from planloom.execution import nesting
from planloom.execution.attempts import Call
from planloom.execution.batch import Batch
from planloom.execution.delegation import delegate
from planloom.execution.outcome import Outcome, failed, is_final, status_of
from planloom.execution.scope import Scope
from planloom.execution.steps import ModelStep
from planloom.execution.tool_calls import call_tool
from planloom.runtime.driver import Work
from planloom.runtime.meter import add_usage
from planloom.tasks import references, schemas
from planloom.tasks.conditions import holds
from planloom.tasks.records import Patch, TaskRecord, is_direct, reads, work_digest
from planloom.tasks.values import digest


async def perform(batch: Batch, scope: Scope, task: TaskRecord) -> Outcome:
    """Run a task whose dependencies have ended, unless this very work has been done already."""
    batch.stop.check()
    try:
        if not _is_taken(scope, task):
            return Outcome(patch={"status": "skipped", "cause": "condition", "result": None})
        mark, work = _choose(batch, scope, task)
        if task["digest"] == mark and task["status"] in ("completed", "failed"):
            return Outcome(patch={"status": task["status"]}, reused=True)
        if (saved := batch.recall(scope.path(task), mark)) is not None:
            return saved
        return _recorded(task, mark, await work())
    except InputError as error:
        return _recorded(task, None, failed(error))


def _is_taken(scope: Scope, task: TaskRecord) -> bool:
    if (when := task["when"]) is None or nesting.filters_items(task):
        return True
    return holds(scope.resolve(when.get("value")), when.get("op", "=="), scope.resolve(when.get("to", True)))


def _choose(batch: Batch, scope: Scope, task: TaskRecord) -> tuple[str, Work[Outcome]]:
    """The task's work, and a digest of it and of everything that goes into it."""
    name = task["tool"]
    tool = batch.settings.tools.get(name or "")
    takes_no_args = tool is not None and not tool.needs_args
    if name is not None and task["for_each"] is None and (is_direct(task) or takes_no_args):
        args = scope.resolve(task["args"] or {})
        return digest(name, args, task["output"]), functools.partial(
            _call_directly, batch, scope, task, name, args
        )
    sources = [*map(scope.find, reads(task)), *scope.context_of(task).values()]
    stamps = [
        (source["digest"], source["status"], batch.digest_of(source["result"]))
        for source in sources
        if source
    ]
    mark = digest(work_digest(task), stamps, scope.bound.get(references.ITEM), batch.inputs_digest)
    if task["for_each"] is not None:
        return mark, functools.partial(nesting.fan_out, batch, scope, task, perform)
    if task["subtasks"]:
        return mark, functools.partial(_run_subtasks, batch, scope, task, mark)
    if name is None and task["owner"] in batch.settings.agents:
        return mark, functools.partial(delegate, batch, scope, task)
    return mark, ModelStep(batch, scope, task, mark).run


async def _call_directly(
    batch: Batch, scope: Scope, task: TaskRecord, name: str, args: dict[str, object]
) -> Outcome:
    return _held_to_output(task, await call_tool(batch, Call(scope, task, name, args)))


async def _run_subtasks(batch: Batch, scope: Scope, task: TaskRecord, mark: str) -> Outcome:
    return _held_to_output(task, await nesting.run_subtasks(batch, scope, task, mark, perform))


def _held_to_output(task: TaskRecord, outcome: Outcome) -> Outcome:
    if task["output"] is None or status_of(outcome) != "completed":
        return outcome
    if faults := schemas.value_faults(task["output"], outcome["patch"]["result"]):
        outcome["patch"] |= failed(f"the result does not fit 'output': {'; '.join(faults[:5])}")["patch"]
    return outcome


def _recorded(task: TaskRecord, mark: str | None, outcome: Outcome) -> Outcome:
    """Add what the work took to the task's record."""
    if not outcome.get("patch") and not outcome.get("spent"):
        return outcome
    patch = outcome.setdefault("patch", {})
    patch["digest"] = mark
    if mark is not None:
        outcome["digest"] = mark
    if spent := outcome.get("spent"):
        patch["usage"] = add_usage(task["usage"], spent)
    if task["status"] == "in_progress" and task["started_at"]:
        patch["started_at"] = task["started_at"]
    if is_final(outcome):
        patch["attempts"] = task["attempts"] + patch.get("attempts", 1)
        patch.setdefault("finished_at", time.time())
        patch.setdefault("started_at", patch["finished_at"])
        # A part that runs again with other inputs must keep nothing of its last run.
        stale: Patch = {"result": None, "error": None, "cause": None, "edited_args": None, "transcript": []}
        outcome["patch"] = {
            key: empty for key, empty in stale.items() if dict(task)[key] not in (None, [])
        } | patch
    return outcome
