"""What a task that a revision lists takes over from the task that it tries again or restates."""

from typing import Any

from planloom.plans.earlier_calls import LAST_FAILURE, completed_in, family_of, plan_of, with_results
from planloom.plans.recorded_calls import SideEffects, act_owed_by, was_to_act
from planloom.tasks.records import UNFINISHED, Patch, TaskRecord, failures_in, reopened, walk, work_digest
from planloom.tasks.values import digest

_OF_A_FAILURE = ("error", "cause", "digest", "finished_at", "edited_args")
_STILL_OWES: Patch = {"status": "failed", "cause": None, "error": "a part of it failed"}


def first_written(task: TaskRecord, plan: int) -> int:
    """The plan since which the task has been listed without a break, given that `plan` lists it unchanged."""
    return int(task["listing"].get("written", plan - 1)) if plan_of(task) == plan - 1 else plan


def first_plan_behind(task: TaskRecord) -> int:
    """The first plan that the task may be restating, or else its own."""
    restates = task["listing"].get("restates")
    return restates if isinstance(restates, int) else plan_of(task)


def has_parts(task: Patch) -> bool:
    return task.get("for_each") is not None or task.get("subtasks") is not None


def is_restated(old: TaskRecord, task: Patch) -> bool:
    """Whether a task under an old one's id is that work in other words, or more of it, and not just other work."""
    return has_parts(old) or has_parts(task) or (old["tool"] is not None and old["tool"] == task.get("tool"))


def own_work(task: Patch) -> str:
    """A step that only waits for other tasks has not been rewritten."""
    return work_digest(task | {"blocked_by": []})


def how_far(task: TaskRecord) -> str:
    """A digest of a failed task's work, where it failed and what it had done. A try that gets further changes it."""
    failed = [path.partition("/")[2] for path, _ in failures_in(task)]
    done = sorted({call["keys"][0] for call in completed_in(task)})
    untried = ["untried"] if any(_was_put_back(part) for _, part in failures_in(task)) else []
    return digest(family_of(task), work_digest(task), failed, done, *untried)


def failure_noted(old: TaskRecord) -> dict[str, Any]:
    """For the `listing` of a retry: how the call had failed, in case the retry is dropped before it is made."""
    if old["status"] == "failed" and not old["children"]:
        return {LAST_FAILURE: {key: old[key] for key in _OF_A_FAILURE if old[key] is not None}}
    return {LAST_FAILURE: old["listing"][LAST_FAILURE]} if _awaits_retry(old) else {}


def is_open_retry(task: TaskRecord) -> bool:
    return _has_not_ended(task) and any(_awaits_retry(part) for _, part in walk([task]))


def failures_put_back(task: TaskRecord, side_effects: SideEffects) -> TaskRecord:
    """The task, in which each side effect that is still to be tried again has failed as it did before."""
    if not _has_not_ended(task):
        return task
    if task["children"]:
        parts = [failures_put_back(part, side_effects) for part in task["children"]]
        # The part that failed may be gone, since each try of a planned task has new ones.
        return task | {"children": parts} | (_STILL_OWES if act_owed_by(task) else {})
    failed = task | {"status": "failed", "cause": None} | task["listing"].get(LAST_FAILURE, {})
    return failed if _awaits_retry(task) and was_to_act(failed, side_effects) else task


def _has_not_ended(task: TaskRecord) -> bool:
    return task["status"] in UNFINISHED or task["cause"] == "dependency"


def _awaits_retry(task: TaskRecord) -> bool:
    return LAST_FAILURE in task["listing"] and _has_not_ended(task)


def _was_put_back(part: TaskRecord) -> bool:
    return bool(part["finished_at"]) and (
        part["listing"].get(LAST_FAILURE, {}).get("finished_at") == part["finished_at"]
    )


def parts_for(task: Patch, old: TaskRecord) -> list[Patch]:
    """The parts of `old`, for `task` to go on from, if it is made of parts itself."""
    return list(reopened(_handed_over(old))["children"]) if has_parts(task) else []


def _handed_over(old: TaskRecord) -> TaskRecord:
    children = [_handed_over(child) for child in old["children"]]
    # A result that was put together without a part is no result to go on from, even if the part was made up for.
    has_gap = old["block"] is None and any(child["status"] == "deleted" for child in children)
    return old | {
        "status": "deleted" if has_gap else old["status"],
        "children": children,
        "listing": old["listing"] | failure_noted(old),
        "calls": old["calls"] if old["status"] == "completed" else with_results(old),
    }
