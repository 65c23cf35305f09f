"""How writes change state.

`DeltaChannel` stores the writes and replays them on every read, so each reducer is deterministic, gives the
same result however the writes are grouped, and never raises: one that did would lock the thread for good.
Changing what a stored write means is a change of the saved format.
"""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, TypeVar

from langchain_core.messages import AnyMessage, RemoveMessage, convert_to_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from pydantic import BaseModel

from planloom.state.ledger import Ledger
from planloom.state.saved_links import referred_to
from planloom.tasks import edges
from planloom.tasks.records import (
    UNFINISHED,
    Patch,
    TaskRecord,
    earlier_id,
    full,
    patched,
)
from planloom.tasks.values import digest

T = TypeVar("T")

_MERGED = frozenset(("renamed", "tasks", "metadata", "revisions"))
_SHAPES_THE_GRAPH = frozenset(
    ("blocked_by", "blocks", "args", "for_each", "when", "subtasks", "subject", "description")
)


def latest(_old: T, new: T) -> T:
    """Keep the last write. Unlike a key with no reducer, it lets parallel agents share a parent's state."""
    return new


def merge_fields(old: Mapping[str, Any], writes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged = dict(old)
    for write in writes:
        merged.update(write or {})
    return merged


def merge_messages(old: list[AnyMessage], writes: Sequence[Any]) -> list[AnyMessage]:
    """Merge by id as `add_messages` does, but give no random ids, which would change at every replay."""
    merged: dict[str | None, Any] = {message.id: message for message in old}
    for write in writes:
        for message in convert_to_messages(write if isinstance(write, list) else [write]):
            if not isinstance(message, RemoveMessage):
                name = message.id or digest(next(reversed(merged), None), len(merged), message.text)
                merged[name] = message if message.id else message.model_copy(update={"id": name})
            elif message.id == REMOVE_ALL_MESSAGES:
                merged.clear()
            else:
                merged.pop(message.id, None)
    return list(merged.values())


def merge_tasks(old: Mapping[str, Any], writes: Sequence[Any], *, has_planner: bool = True) -> dict[str, Any]:
    """Merge tasks by id, field by field, and keep `blocks` the mirror of `blocked_by`.

    A write may hold `renamed` (old id to new, applied first), `tasks`, `metadata` and `revisions`. A plan in
    another form, as a parent graph's input may be, replaces the tasks that no turn has taken up, and waits whole
    under `plan` until tasks are written. With no planner to take it up, it would only empty the list, so every
    write is an edit.
    """
    tasks = Ledger(old.get("tasks", ()))
    metadata = dict(old.get("metadata", {}))
    revisions = {(entry["turn"], entry["number"]): entry for entry in old.get("revisions", ())}
    waiting = old.get("plan")
    for raw in writes:
        write = vars(raw) if has_planner and _is_plan(raw) else _as_write(raw)
        if has_planner and _is_whole_plan(write, tasks):
            waiting = dict(write)
            metadata.update({} if "program" in write else _as_dict(write.get("metadata")))
            tasks = _without_unstarted(tasks)
            continue
        if "tasks" in write:
            waiting = waiting_plan(write)  # A node may return all that it read.
        if names := write.get("renamed"):
            tasks.rename(names)
        _apply(tasks, _patches_in(write))
        metadata.update(_as_dict(write.get("metadata")))
        for entry in map(_as_dict, write.get("revisions") or ()):
            revisions[entry.get("turn"), entry.get("number")] = {"turn": None, "number": None, **entry}
    merged = {"tasks": tasks.mirror(), "metadata": metadata, "revisions": list(revisions.values())}
    return merged | {"plan": waiting} if waiting else merged


def waiting_plan(context: Any) -> Any:
    """The plan that waits in a value of `merge_tasks`, beside the tasks of earlier turns."""
    return context.get("plan") if isinstance(context, Mapping) and "revisions" in context else None


def _is_whole_plan(write: Mapping[str, Any], tasks: Ledger) -> bool:
    """Tasks without ids cannot be merged. But in mid-turn, or beside a change to a known task, it is an edit."""
    if "program" in write or (_MERGED.isdisjoint(write) and ("steps" in write or "plan" in write)):
        return True
    if all("id" in _as_dict(task) for task in write.get("tasks") or ()) or _is_mid_turn(tasks):
        return False
    named = _patches_in(write)
    known = (patch for patch in named if patch["id"] in tasks and tasks[patch["id"]]["turn"] is not None)
    return all(_restates(patch, tasks) for patch in known)


def _patches_in(write: Mapping[str, Any]) -> list[Patch]:
    listed = map(_as_dict, write.get("tasks") or ())
    return [{**patch, "id": str(patch["id"])} for patch in listed if "id" in patch]


def _is_mid_turn(tasks: Ledger) -> bool:
    return any(task["turn"] is not None and task["status"] in UNFINISHED for task in tasks.mirror())


def _without_unstarted(tasks: Ledger) -> Ledger:
    """A parent graph keeps the tasks of a plan that was refused or never ended, just as it was given them.

    In mid-turn, tasks that were added by hand belong to the turn.
    """
    if _is_mid_turn(tasks):
        return tasks
    kept = [task for task in tasks.mirror() if task["turn"] is not None or task["status"] not in UNFINISHED]
    return Ledger(edges.mirrored(kept))


def _is_plan(raw: Any) -> bool:
    return is_dataclass(raw) and hasattr(raw, "program")


def _as_write(raw: Any) -> Mapping[str, Any]:
    return {"tasks": raw} if isinstance(raw, list) else _as_dict(raw)


def _as_dict(value: Any) -> Mapping[str, Any]:
    if isinstance(value, BaseModel):
        return value.model_dump()
    return value if isinstance(value, Mapping) else {}


def _apply(tasks: Ledger, patches: list[Patch]) -> None:
    _make_way(tasks, [patch["id"] for patch in patches if _restates(patch, tasks)])
    if any("blocks" in patch for patch in patches):
        tasks.mirror()
    # An edge that either side adds is added, and one that either side drops is dropped, so a person who
    # edits one direction need not edit the other.
    added: dict[str, list[str]] = {}
    dropped: dict[str, set[str]] = {}
    for patch in patches:
        name = patch["id"]
        before = tasks[name] if name in tasks else full({"id": name})
        if name not in tasks or not _SHAPES_THE_GRAPH.isdisjoint(patch):
            blocked_by = _ids(patch.get("blocked_by", before["blocked_by"]))
            blocks = _ids(patch.get("blocks", before["blocks"]))
            added.setdefault(name, []).extend(_missing(blocked_by, before["blocked_by"]))
            dropped.setdefault(name, set()).update(_missing(before["blocked_by"], blocked_by))
            for other in _missing(blocks, before["blocks"]):
                added.setdefault(other, []).append(name)
            for other in _missing(before["blocks"], blocks):
                dropped.setdefault(other, set()).add(name)
        tasks.put(patched(before, {**patch, "blocked_by": before["blocked_by"], "blocks": before["blocks"]}))
    # A task that a node has just admitted lists every edge that its references imply.
    checked = {patch["id"] for patch in patches if patch.get("turn") and "status" not in patch}
    for name in (name for name in {**added, **dropped} if name in tasks):
        task = tasks[name]
        listed = [*_missing(task["blocked_by"], dropped.get(name, ())), *added.get(name, ())]
        implied = [] if name in checked else [o for o in _implied(task) if o in tasks and o != name]
        tasks.put(patched(task, {"blocked_by": list(dict.fromkeys(listed + implied))}), changes_edges=True)


def _make_way(tasks: Ledger, restated: Sequence[str]) -> None:
    """Clear the ids of tasks that are planned anew, so that the new ones inherit nothing, such as a `when`."""
    if not restated:
        return
    if _is_mid_turn(tasks):
        for name in restated:  # The new task takes the old one's place in the turn.
            old = tasks[name]
            tasks.put(full({"id": name, "blocked_by": old["blocked_by"], "blocks": old["blocks"]}))
    else:
        tasks.rename({name: earlier_id(tasks[name], tasks) for name in restated})


def _restates(patch: Patch, tasks: Ledger) -> bool:
    """Whether a write plans anew a task that has run, as a parent graph's input does on a later turn."""
    if patch["id"] not in tasks:
        return False
    task = tasks[patch["id"]]
    has_run = task["turn"] is not None and task["status"] not in UNFINISHED
    return (
        has_run and "status" not in patch and not patch.keys().isdisjoint(("tool", "subtasks", "description"))
    )


def _implied(task: TaskRecord) -> list[str]:
    try:
        return referred_to(task)
    except (KeyError, TypeError, AttributeError):  # Subtasks edited into a shape that fails when it runs.
        return []


def _ids(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item is not None]


def _missing(items: Sequence[str], among: Any) -> list[str]:
    present = set(among)
    return [item for item in items if item not in present]
