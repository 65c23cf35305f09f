"""A computation: the part of a program's statement that calls no tool. It needs no model."""

import functools
import math
import time
from collections.abc import Mapping
from typing import Any

from planloom.execution import clock
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, completed, failed
from planloom.execution.scope import Scope
from planloom.kinds.base import Kind, evaluator
from planloom.programs import changes, sandbox
from planloom.programs.exceptions import as_first_raised, is_on_purpose
from planloom.programs.limits import MAX_SLEEP
from planloom.programs.values import RAISED, SLEEP, ProgramError, to_data
from planloom.runtime.meter import BudgetSpentError
from planloom.tasks.records import TaskRecord
from planloom.tasks.values import preview


class Code(Kind):
    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        started = time.time()
        try:
            batch.session.meter.check_time()
            if task["code"]:
                given = evaluator(batch, scope).variables(task["args"])
                work = functools.partial(_compute, batch, task, given, scope.path(task))
                outcome = await batch.driver.call(work, None)
            else:
                outcome = completed(values := evaluator(batch, scope).kept(task["args"]))
                if SLEEP in values:
                    batch.started(scope.path(task), task)
                    await _sleep(batch, values[SLEEP])
        except BudgetSpentError as spent:
            return Outcome(stop=spent.stop)
        outcome["patch"]["started_at"] = started
        return outcome


def _compute(batch: Batch, task: TaskRecord, given: Mapping[str, Any], path: str) -> Outcome:
    now = clock.time_for(batch, path)
    run = functools.partial(
        sandbox.compute,
        task["code"],
        names=task["binds"] or [],
        now=now,
        seed=f"{batch.key} {path}",
        max_size=batch.settings.limits.max_result_size,
    )
    # A statement that only adds to a value is given an empty one, so a long loop does not slow down.
    empty = changes.emptied(task["args"] or {}, given)
    computed = run({**given, **empty})
    values = changes.additions(empty, computed.values)
    if values is None:
        empty, computed = {}, run(given)
        values = computed.values
    whole = {name: value for name, value in given.items() if name not in empty}
    result = changes.as_saved(task["args"] or {}, whole, values)
    outcome = completed(result)
    if computed.error is not None:
        error = as_first_raised(computed.error, task["code"], given)
        outcome = failed(
            f"line {computed.line or task['line'] or 1}: {error}",
            "stopped" if computed.hit_a_limit else None,
        )
        if is_on_purpose(computed.error, task["code"], given):
            result[RAISED] = True
        outcome["patch"]["result"] = result  # What it had bound by then stays bound, as in Python.
    clock.keep_time(outcome, task, given, now)
    return outcome


async def _sleep(batch: Batch, seconds: Any) -> None:
    if not isinstance(seconds, int | float) or not 0 <= seconds <= MAX_SLEEP or math.isnan(seconds):
        raise ProgramError(
            f"ValueError: sleep takes 0 to {MAX_SLEEP} seconds, not {preview(to_data(seconds))}"
        )
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        batch.stop.check()
        batch.session.meter.check_time()
        await batch.driver.sleep(min(left, 0.1))
