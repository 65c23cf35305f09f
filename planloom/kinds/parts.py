"""What the kinds that are made of tasks have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

from planloom.calls.media import separate
from planloom.execution.outcome import Outcome, completed, failed, gathered, is_final
from planloom.kinds.step_view import TEXT_ONLY
from planloom.models import prompts
from planloom.models.fitting import fit_all
from planloom.plans.earlier_calls import DROPPED_IN, CallRecord, completed_in, merged, with_results
from planloom.plans.handover import has_parts
from planloom.tasks.records import (
    RUN_FIELDS,
    Patch,
    TaskRecord,
    failures_in,
    full,
    patched,
    unblocks_dependents,
)
from planloom.tasks.values import as_json, shorten


def with_progress(planned: Patch, earlier: TaskRecord | None) -> TaskRecord:
    """A part as planned, with what an earlier batch or try got done of it."""
    part = full(planned | {key: value for key, value in (earlier or {}).items() if key in RUN_FIELDS})
    if part["children"] and not has_parts(part):  # It was rewritten, and only remembers what its parts did.
        return part | {"children": [], "calls": merged(part["calls"], completed_in(part))}
    return part


def with_outcome(part: TaskRecord, outcome: Outcome) -> TaskRecord:
    """A part after it has run. If it completed anew, its earlier call keeps its own result, and is only remembered."""
    patch = outcome.get("patch", {})
    is_new = patch.get("status") == "completed" and "result" in patch
    return patched(part, {"calls": with_results(part)} | patch if is_new else patch)


def calls_so_far(calls: Iterable[CallRecord], tasks: Iterable[TaskRecord], budget: int) -> str:
    """For a model that takes up a task which was begun before: the calls that were completed then.

    A revision may since have dropped those of the `tasks` that such a call created.
    """
    done = [call for call in calls if call.get("status") == "completed"]
    results = fit_all(
        {call["id"]: separate(call["result"], profile=TEXT_ONLY).value for call in done}, budget
    )
    made = "\n".join(f"{call['tool']}({as_json(call['args'])}) -> {results[call['id']]}" for call in done)
    created = (task for task in tasks if made and "created_by" in task["listing"])
    dropped = ", ".join(task["id"] for task in created if _was_dropped(task) and task["id"] in made)
    return prompts.join(
        prompts.section("Calls that an earlier try at this task completed; do not make them again", made),
        prompts.section(
            "Tasks that were dropped since and will not run; create again any that is needed", dropped
        ),
    )


def _was_dropped(task: TaskRecord) -> bool:
    """One that failed or was skipped is deleted only once its failure has been made up for."""
    return task["status"] == "deleted" or (task["status"] != "completed" and DROPPED_IN in task["listing"])


def result_or_null(part: TaskRecord) -> Any:
    return part["result"] if part["status"] == "completed" else None


def combined(
    parts: Sequence[TaskRecord], outcomes: Sequence[Outcome], result: Any, started: float
) -> Outcome:
    whole = gathered(outcomes)
    if not all(map(is_final, outcomes)):
        return whole | Outcome(patch={"status": "in_progress", "started_at": started})
    if broken := [hole for part in parts if not unblocks_dependents(part) for hole in failures_in(part)]:
        rejected = any(part["cause"] == "rejected" for _, part in broken)
        first = "; ".join(f"{path}: {shorten(part['error'] or '', 300)}" for path, part in broken[:3])
        whole |= failed(
            f"{len(broken)} of its {len(parts)} parts failed ({first})", "rejected" if rejected else None
        )
    else:
        whole |= completed(result)
    whole["patch"]["started_at"] = started
    return whole
