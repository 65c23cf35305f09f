"""What a task that a revision lists takes over from the task that it tries again or restates."""

from planloom.plans.earlier_calls import completed_in, family_of, plan_of, with_results
from planloom.tasks.records import Patch, TaskRecord, failures_in, reopened, work_digest
from planloom.tasks.values import digest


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
    return digest(family_of(task), work_digest(task), failed, done)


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
        "calls": old["calls"] if old["status"] == "completed" else with_results(old),
    }
