"""What a task that a revision lists takes over from the task that it tries again or restates."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from planloom.plans.earlier_calls import completed_in, family_of, plan_of, with_results
from planloom.tasks import edges, references
from planloom.tasks.links import dependencies, reads
from planloom.tasks.records import Patch, TaskRecord, failures_in, full, reopened, work_digest
from planloom.tasks.values import digest, parsed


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
    return list(reopened(_handed_over(old, task))["children"]) if has_parts(task) else []


def kept_parts(task: TaskRecord, final: Mapping[str, Any], path: str) -> Iterator[TaskRecord]:
    """The finished parts that are sure to stand when the task runs, each with its path to be as its id.

    One stands if its work is unchanged, and it reads only `final` values and other parts that stand.
    """
    if task["block"] is not None or (task["when"] is not None and task["status"] != "completed"):
        return
    if task["for_each"] is not None:
        yield from _kept_items(task, final, path)
    elif isinstance(task["subtasks"], list):
        listed = {part["id"]: full(part) for part in task["subtasks"]}
        had = {child["id"]: child for child in task["children"]}
        final = {name: value for name, value in final.items() if name not in listed}
        for name in filter(had.get, edges.order({name: dependencies(part) for name, part in listed.items()})):
            part, old = listed[name], had[name]
            is_same = work_digest(old) == work_digest(part) and _reads_only(final, part)
            if old["status"] == "completed" and is_same:
                final[name] = old["result"]
                yield old | {"id": f"{path}/{name}"}
            else:
                yield from kept_parts(part | {"children": old["children"]}, final, f"{path}/{name}")


def _kept_items(task: TaskRecord, final: Mapping[str, Any], path: str) -> Iterator[TaskRecord]:
    """An item whose work has changed was handed over without its calls, so only its value needs comparing."""
    had: dict[str | None, list[TaskRecord]] = {}
    for child in task["children"]:
        had.setdefault(child["metadata"].get("item"), []).append(child)
    with contextlib.suppress(references.UnresolvedError):
        items = parsed(references.resolve(task["for_each"], final.get)) if _reads_only(final, task) else None
        for index, item in enumerate(items if isinstance(items, list) else ()):
            if not (same := had.get(digest(item)[:12])):
                continue
            if (old := same.pop(0))["status"] == "completed":
                yield old | {"id": f"{path}/{index}"}
            else:
                each = task | {"for_each": None, "children": old["children"]}
                yield from kept_parts(each, {**final, references.ITEM: item}, f"{path}/{index}")


def _reads_only(final: Mapping[str, Any], task: TaskRecord) -> bool:
    return all(name in final or name == references.ITEM for name in reads(task))


def _handed_over(old: TaskRecord, task: Patch | None, *, is_same: bool = True) -> TaskRecord:
    """An item whose work has changed has no claim on the calls that it made, so another item may take them."""
    if old["for_each"] is not None and task is not None:
        is_same = is_same and work_digest(old | {"for_each": None}) == work_digest(task | {"for_each": None})
    subtasks = (task or {}).get("subtasks")
    listed = {sub["id"]: sub for sub in subtasks} if isinstance(subtasks, list) else {}
    children = [_handed_over(child, listed.get(child["id"]), is_same=is_same) for child in old["children"]]
    calls = old["calls"] if old["status"] == "completed" else with_results(old)
    # A result that was put together without a part is no result to go on from, even if the part was made up for.
    has_gap = old["block"] is None and any(child["status"] == "deleted" for child in children)
    return old | {
        "status": "deleted" if has_gap else old["status"],
        "children": children,
        "calls": [call for call in calls if is_same or "tool" in call],
    }
