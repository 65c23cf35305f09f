"""How tasks are linked by their references: what a task reads, waits for, and stands for."""

from collections.abc import Mapping
from typing import Any

from planloom.tasks import references
from planloom.tasks.records import Patch, TaskRecord, is_direct, unblocks_dependents


def templated_fields(task: Mapping[str, Any]) -> list[str]:
    """The fields whose references count. A direct call's subject and description are only labels."""
    return ["args", "for_each", "when", *(() if is_direct(task) else ("subject", "description"))]


def reads(task: Mapping[str, Any]) -> list[str]:
    """The names outside a task that it or its subtasks refer to, `inputs` and `item` included."""
    names = [found.name for found in references.find([task.get(key) for key in templated_fields(task)])]
    if isinstance(subtasks := task.get("subtasks"), list):
        inner = {sub["id"] for sub in subtasks}
        outer = (name for sub in subtasks for name in (*sub.get("blocked_by", ()), *reads(sub)))
        names += [name for name in outer if name not in inner]
    return list(dict.fromkeys(names))


def inputs_read(task: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `inputs` that a task or its subtasks refer to."""
    found = references.find([task.get(key) for key in (*templated_fields(task), "subtasks")])
    paths = {one.path[:1] for one in found if one.name == references.INPUTS}
    return {name: value for name, value in inputs.items() if not paths.isdisjoint({(), (name,)})}


def dependencies(task: Mapping[str, Any]) -> list[str]:
    """The ids that a task waits for: those it lists, and those its references imply."""
    implied = (name for name in reads(task) if name not in (references.INPUTS, references.ITEM))
    return list(dict.fromkeys((*task.get("blocked_by", ()), *implied)))


def repointed(task: Mapping[str, Any], names: Mapping[str, str]) -> Patch:
    """The task with its edges and references following other tasks to their new ids."""
    changed = dict(task)
    for key in templated_fields(task):
        if task.get(key):
            changed[key] = references.rename(task[key], names)
    for key in ("blocked_by", "blocks"):
        if task.get(key):
            changed[key] = list(dict.fromkeys(names.get(name, name) for name in task[key]))
    if isinstance(subtasks := task.get("subtasks"), list):
        inner = {sub["id"] for sub in subtasks}
        visible = {old: new for old, new in names.items() if old not in inner}
        changed["subtasks"] = [repointed(sub, visible) for sub in subtasks]
    return changed


def value_of(task: TaskRecord) -> Any:
    """What a reference to the task stands for."""
    if task["status"] == "completed":
        return task["result"]
    if task["status"] != "deleted" and unblocks_dependents(task):
        return references.NO_RESULT
    raise references.UnresolvedError(f"task {task['id']!r} is {task['status']}")
