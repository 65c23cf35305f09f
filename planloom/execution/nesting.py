"""Tasks made of tasks: `for_each` and `subtasks`. Each part is saved, and resumed, on its own."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from typing import Any

from planloom.errors import InputError
from planloom.execution.batch import Batch
from planloom.execution.briefs import brief
from planloom.execution.outcome import Outcome, completed, failed, gathered, is_final, status_of
from planloom.execution.scheduler import Perform, collect, needs_review, run_tasks
from planloom.execution.scope import Scope
from planloom.models.asking import UnusableReplyError
from planloom.models.planning import write_subplan
from planloom.runtime.meter import BudgetSpentError, Usage
from planloom.runtime.slots import Slots
from planloom.tasks import edges, references
from planloom.tasks.records import (
    RUN_FIELDS,
    Patch,
    TaskRecord,
    as_planned,
    compact,
    full,
    holes,
    lets_through,
    patched,
)
from planloom.tasks.values import as_json, as_text, digest, shorten

# Under `invoke` an item that waits for a slot holds a thread, so only this many are issued ahead.
_ITEMS_AHEAD = 64


def filters_items(task: TaskRecord) -> bool:
    """Whether `when` is about each item, and not about the task as a whole."""
    return task["for_each"] is not None and any(
        r.name == references.ITEM for r in references.find(task["when"])
    )


async def fan_out(batch: Batch, scope: Scope, task: TaskRecord, perform: Perform) -> Outcome:
    items = scope.resolve(task["for_each"])
    if items is None and _reads_a_gap(scope, task):
        items = []
    if not isinstance(items, list):
        raise InputError(f"'for_each' needs a list, and {task['for_each']} is {shorten(as_json(items), 100)}")
    batch.make_room(len(items) - len(task["children"]))
    started = batch.started(scope.path(task), task)
    # An item is its task done once. It does not see the list that it came from, which may be large.
    source = {found.name for found in references.find(task["for_each"])}
    each = as_planned(task) | {
        "for_each": None,
        "review": False,
        "when": task["when"] if filters_items(task) else None,
        "blocked_by": [name for name in task["blocked_by"] if name not in source],
    }
    # An item's progress goes with its value, wherever a revision has put that in the list.
    marks = [digest(item)[:12] for item in items]
    earlier: dict[str | None, list[Any]] = {}
    for child in reversed(task["children"]):
        earlier.setdefault(child["metadata"].get("item"), []).append(child)
    parts = [
        _with_progress(
            each | {"id": str(index), "metadata": {"item": mark}}, (earlier.get(mark) or [None]).pop()
        )
        for index, mark in enumerate(marks)
    ]
    ahead = Slots(batch.settings.max_concurrency + _ITEMS_AHEAD)
    futures = []
    for part, item in zip(parts, items, strict=True):
        await ahead.acquire(batch.driver)
        inner = scope.inside(task, bound={**scope.bound, references.ITEM: item})
        work = functools.partial(_run_item, batch, inner, part, perform)
        futures.append(await batch.spawn(inner.path(part), task["tool"] or task["subject"], work))
        futures[-1].add_done_callback(lambda _: ahead.release())
    outcomes = await collect(batch, futures)
    parts = [patched(part, outcome.get("patch", {})) for part, outcome in zip(parts, outcomes, strict=True)]
    whole = _combine(parts, outcomes, [_value(part) for part in parts], started)
    whole["patch"]["children"] = [_item_record(part, item) for part, item in zip(parts, items, strict=True)]
    return whole


def _reads_a_gap(scope: Scope, task: TaskRecord) -> bool:
    return any(
        scope.lookup(found.name) is references.NO_RESULT for found in references.find(task["for_each"])
    )


async def _run_item(batch: Batch, scope: Scope, part: TaskRecord, perform: Perform) -> Outcome:
    outcome = await perform(batch, scope, part)
    if is_final(outcome) and not outcome.get("reused"):
        shown = patched(part, {"subject": _item_subject(scope.bound[references.ITEM])})
        batch.report(scope.path(part), shown, outcome["patch"])
    return outcome


def _item_subject(item: Any) -> str:
    return shorten(as_text(item), 60)


def _item_record(part: TaskRecord, item: Any) -> Patch:
    """An item's record leaves out the plan, which its parent holds once for all."""
    kept = {
        key: value
        for key, value in part.items()
        if key in (*RUN_FIELDS, "id", "tool", "on_error", "metadata")
    }
    return compact(kept | {"subject": _item_subject(item)})


async def run_subtasks(batch: Batch, scope: Scope, task: TaskRecord, mark: str, perform: Perform) -> Outcome:
    if scope.depth >= batch.settings.limits.max_depth:
        raise InputError(f"its subtasks nest deeper than max_depth={batch.settings.limits.max_depth}")
    started = batch.started(scope.path(task), task)
    planning = Outcome()
    if isinstance(task["subtasks"], list):
        planned = task["subtasks"]
    elif task["digest"] == mark and task["children"]:
        planned = [as_planned(child) for child in task["children"]]
    else:
        key = f"{scope.path(task)}#plan"
        planning = await batch.driver.wait(
            await batch.spawn(key, "", functools.partial(_plan, batch, scope, task, key, mark))
        )
        if status_of(planning) != "completed":
            return gathered([planning]) | Outcome(patch=dict(planning.get("patch", {})))
        planned = planning["patch"]["result"]
    batch.make_room(len(planned) - len(task["children"]))
    earlier = {child["id"]: child for child in task["children"]}
    records = {part["id"]: _with_progress(part, earlier.get(part["id"])) for part in planned}
    graph = edges.graph_of(records.values())
    inner = scope.inside(
        task,
        records=dict(records),
        depth=scope.depth + 1,
        within=task,
        inherited=scope.context_of(task),
        priority=edges.remaining_path(graph),
    )
    ordered = [records[name] for name in edges.order(graph)]
    if len(ordered) < len(planned):
        raise InputError("its subtasks repeat an id or wait for each other in a cycle")
    outcomes = await run_tasks(batch, inner, ordered, perform)
    for part, outcome in zip(ordered, outcomes, strict=True):
        records[part["id"]] = patched(part, outcome.get("patch", {}))
        if needs_review(part, outcome):
            outcome.setdefault("review", []).append(inner.path(part))
    last = {name: _value(records[name]) for name, blocks in edges.invert(graph).items() if not blocks}
    parts = list(records.values())
    whole = _combine(parts, outcomes, last if len(last) > 1 else next(iter(last.values())), started)
    whole["patch"]["children"] = list(map(compact, parts))
    return whole | gathered([planning, whole])


async def _plan(batch: Batch, scope: Scope, task: TaskRecord, key: str, mark: str) -> Outcome:
    if (saved := batch.recall(key, mark)) is not None:
        return saved
    session, settings = batch.session, batch.settings
    if (model := settings.models.get("planner") or settings.models.get("executor")) is None:
        return failed("its subtasks are to be planned, and there is no model")
    visible = {name: other for name, other in scope.context_of(task).items() if scope.find(name) is other}
    rules = dataclasses.replace(
        settings.rules(session.state, visible),
        max_depth=settings.limits.max_depth - scope.depth - 1,
        in_for_each=references.ITEM in scope.bound,
    )
    spent: Usage = {}
    async with batch.slot(scope.urgency(task)):
        started = time.time()
        try:
            plan = await write_subplan(session, model, rules, brief(batch, scope, task), spent)
            outcome = completed(plan.tasks)
        except UnusableReplyError as error:
            outcome = failed(error.explain("plan for the subtasks"))
        except InputError as error:
            outcome = failed(error)
        except BudgetSpentError as error:
            return Outcome(stop=error.stop, spent=spent, leaf=True)
    outcome["patch"] |= {"started_at": started, "finished_at": time.time()}
    return outcome | Outcome(digest=mark, spent=spent, leaf=True)


def _with_progress(planned: Patch, earlier: TaskRecord | None) -> TaskRecord:
    """A part as planned, with what an earlier batch or try got done of it."""
    return full(planned | {key: value for key, value in (earlier or {}).items() if key in RUN_FIELDS})


def _value(part: TaskRecord) -> Any:
    return part["result"] if part["status"] == "completed" else None


def _combine(
    parts: Sequence[TaskRecord], outcomes: Sequence[Outcome], result: Any, started: float
) -> Outcome:
    whole = gathered(outcomes)
    if not all(map(is_final, outcomes)):
        return whole | Outcome(patch={"status": "in_progress", "started_at": started})
    if broken := [hole for part in parts if not lets_through(part) for hole in holes(part)]:
        rejected = any(part["cause"] == "rejected" for _, part in broken)
        first = "; ".join(f"{path}: {shorten(part['error'] or '', 300)}" for path, part in broken[:3])
        whole |= failed(
            f"{len(broken)} of its {len(parts)} parts failed ({first})", "rejected" if rejected else None
        )
    else:
        whole |= completed(result)
    whole["patch"]["started_at"] = started
    return whole
