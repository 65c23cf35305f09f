"""What a task that a revision lists takes over from the task that it tries again or restates."""

from typing import Any

from planloom.plans.earlier_calls import LAST_FAILURE, completed_in, family_of, plan_of, with_results
from planloom.plans.recorded_calls import SideEffects, was_to_act
from planloom.tasks.records import UNFINISHED, Patch, TaskRecord, failures_in, reopened, walk, work_digest
from planloom.tasks.values import digest

_OF_A_FAILURE = ("error", "cause", "digest", "finished_at", "edited_args")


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


def how_far(task: TaskRecord) -> str:
    """A digest of a failed task's work, where it failed and what it had done. A try that gets further changes it."""
    failed = [path.partition("/")[2] for path, _ in failures_in(task)]
    done = sorted({call["keys"][0] for call in completed_in(task)})
    untried = ["untried"] if any(_was_put_back(part) for _, part in failures_in(task)) else []
    return digest(family_of(task), work_digest(task), failed, done, *untried)


def failure_noted(old: TaskRecord, item_of: TaskRecord | None = None) -> dict[str, Any]:
    """For the `listing` of a retry: what work had failed, and how, in case the retry is dropped before it is made."""
    if failures_in(old) and not _has_not_ended(old):
        how = {key: old[key] for key in _OF_A_FAILURE if old[key] is not None}
        plans = {call["id"]: call.get("plan", 0) for call in old["calls"]}
        earlier = old["listing"].get(LAST_FAILURE, {}).get("calls", {})
        return {LAST_FAILURE: how | {"work": _own_work(item_of or old), "calls": plans | earlier}}
    return {LAST_FAILURE: old["listing"][LAST_FAILURE]} if _awaits_retry(old) else {}


def is_unchanged_retry(task: TaskRecord) -> bool:
    """A part takes over by its id or its item, so it may have been given other work since it failed."""
    return _awaits_retry(task) and task["listing"][LAST_FAILURE].get("work") == _own_work(task)


def _own_work(task: TaskRecord) -> str:
    """The same for a task and for each of its items."""
    return work_digest(task | {"for_each": None, "when": None, "blocked_by": []})


def is_open_retry(task: TaskRecord) -> bool:
    return _has_not_ended(task) and any(_awaits_retry(part) for _, part in walk([task]))


def failures_put_back(task: TaskRecord, side_effects: SideEffects) -> TaskRecord:
    """The task, in which each side effect that is still to be tried again has failed as it did before."""
    if not _has_not_ended(task):
        return task
    if task["children"]:
        return task | {"children": [failures_put_back(part, side_effects) for part in task["children"]]}
    how = {key: value for key, value in task["listing"].get(LAST_FAILURE, {}).items() if key in _OF_A_FAILURE}
    failed = task | {"status": "failed", "cause": None} | how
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


def _handed_over(old: TaskRecord, item_of: TaskRecord | None = None) -> TaskRecord:
    children = [_handed_over(child, None if old["for_each"] is None else old) for child in old["children"]]
    # A result that was put together without a part is no result to go on from, even if the part was made up for.
    has_gap = old["block"] is None and any(child["status"] == "deleted" for child in children)
    return old | {
        "status": "deleted" if has_gap else old["status"],
        "children": children,
        "listing": old["listing"] | failure_noted(old, item_of),
        "calls": old["calls"] if old["status"] == "completed" else with_results(old),
    }
