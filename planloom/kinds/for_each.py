"""A task that is done once for each item of a list. Each item is saved, and resumed, on its own."""

import functools
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from planloom.errors import InputError
from planloom.execution.batch import Batch
from planloom.execution.dispatch import Dispatcher, Part
from planloom.execution.known_calls import count_earlier
from planloom.execution.outcome import Outcome, failed, is_final
from planloom.execution.pieces import Ending
from planloom.execution.scheduler import outcomes_of
from planloom.execution.scope import InScope, Scope
from planloom.execution.tool_calls import keep_calls
from planloom.kinds.base import Kind
from planloom.kinds.parts import combined, result_or_null, with_outcome, with_progress
from planloom.plans.checks import FieldFault, Rules
from planloom.tasks import references
from planloom.tasks.records import (
    RUN_FIELDS,
    Patch,
    TaskRecord,
    as_planned,
    compact,
    kind_of,
    patched,
)
from planloom.tasks.values import as_json, as_text, digest, parsed, preview, shorten, to_json


class ForEach(Kind):
    def faults(self, task: Patch, rules: Rules) -> Iterator[FieldFault]:
        items = task["for_each"]
        if isinstance(items, str) and [found.text for found in references.find(items)] != [items]:
            yield (
                "for_each",
                f"'for_each' must be a list or one reference such as ${{t1.names}}, not {items!r}",
            )
        elif (known := _input_behind(items, rules)) is not None and not isinstance(known, list):
            yield "for_each", f"'for_each' needs a list, and {items} is {preview(known)}"
        each = {key: value for key, value in task.items() if key != "for_each"}
        yield from rules.kinds[kind_of(each)].faults(each, rules)

    def is_taken(self, scope: Scope, task: TaskRecord) -> bool:
        return _filters_items(task) or super().is_taken(scope, task)

    def parts(self, batch: Batch, scope: Scope, task: TaskRecord) -> Iterator[InScope]:
        return _parts(scope, task, _items(scope, task))

    def output_faults(self, task: TaskRecord, result: Any) -> list[str]:
        return []  # The schema is for each item.

    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        return await _fan_out(batch, scope, task)


def _input_behind(items: Any, rules: Rules) -> Any:
    """The value of a reference to an input, which is known before the run. `None` for anything else."""
    if not isinstance(items, str) or (found := references.find(items)[0]).name != references.INPUTS:
        return None
    try:
        return references.follow(found, lambda _: dict(rules.inputs))
    except references.UnresolvedError:
        return None  # The check of references reports it.


def _filters_items(task: TaskRecord) -> bool:
    """Whether `when` is about each item, and not about the task as a whole."""
    return task["for_each"] is not None and any(
        r.name == references.ITEM for r in references.find(task["when"])
    )


def _items(scope: Scope, task: TaskRecord) -> list[Any]:
    items = scope.resolve(task["for_each"])
    if isinstance(items, str):
        items = to_json(parsed(items))
    if items is None and _reads_a_gap(scope, task):
        items = []
    if not isinstance(items, list):
        raise InputError(f"'for_each' needs a list, and {task['for_each']} is {shorten(as_json(items), 100)}")
    return items


def _parts(scope: Scope, task: TaskRecord, items: Sequence[Any]) -> Iterator[InScope]:
    # An item is its task done once. It does not see the list that it came from, which may be large.
    source = {found.name for found in references.find(task["for_each"])}
    each = as_planned(task) | {
        "for_each": None,
        "review": False,
        "when": task["when"] if _filters_items(task) else None,
        "blocked_by": [name for name in task["blocked_by"] if name not in source],
    }
    # An item's progress goes with its value, wherever a revision has put that in the list.
    earlier: dict[str | None, list[Any]] = {}
    for child in reversed(task["children"]):
        earlier.setdefault(child["metadata"].get("item"), []).append(child)
    digests = [digest(item)[:12] for item in items]
    paths = scope.item_paths(task, digests)
    for index, (item, item_digest) in enumerate(zip(items, digests, strict=True)):
        inner = scope.inside(
            task,
            bound={**scope.bound, references.ITEM: item},
            items=(*scope.items, item),
            item_path=paths[index],
        )
        planned = each | {"id": str(index), "metadata": {"item": item_digest}}
        yield inner, with_progress(planned, (earlier.get(item_digest) or [None]).pop())


async def _fan_out(batch: Batch, scope: Scope, task: TaskRecord) -> Outcome:
    items = _items(scope, task)
    try:
        batch.make_room(len(items) - len(task["children"]))
    except InputError as error:  # With this cause, a program's `try` does not catch it.
        return failed(error, "stopped" if task["line"] else None)
    started = batch.started(scope.path(task), task)
    await keep_calls(batch, scope.path(task), batch.standing(_parts(scope, task, items)))
    title, places = task["tool"] or task["subject"], batch.places_for(task)
    parts, works = [], []
    for inner, part in _parts(scope, task, items):
        parts.append(part)
        work = functools.partial(_run_item, batch, inner, part)
        works.append(Part(inner.path(part), title, work, inner.urgency(part), places))
    outcomes = await _run_in_lines(batch, works, _lines(batch, scope, task, items))
    parts = [with_outcome(part, outcome) for part, outcome in zip(parts, outcomes, strict=True)]
    whole = combined(parts, outcomes, [result_or_null(part) for part in parts], started)
    whole["patch"]["children"] = [_item_record(part, item) for part, item in zip(parts, items, strict=True)]
    return whole


def _lines(batch: Batch, scope: Scope, task: TaskRecord, items: Sequence[Any]) -> Sequence[Hashable]:
    """A line for each item. Those that make one and the same call share a line, if they may get earlier results."""
    if (task["tool"] and task["args"] is not None) or task["ask"]:
        used = [found for found in references.find(task["args"]) if found.name == references.ITEM]
        calls = [_what_is_used(item, used) for item in items]
        if len(set(calls)) < len(calls) and count_earlier(batch, scope.path(task), task["tool"]):
            return calls
    return range(len(items))


def _what_is_used(item: Any, used: Sequence[references.Reference]) -> str:
    try:
        return digest([references.follow(found, lambda _: item) for found in used])
    except references.UnresolvedError:
        return digest(item)  # The item reports it when it runs.


async def _run_in_lines(batch: Batch, works: Sequence[Part], lines: Sequence[Hashable]) -> list[Outcome]:
    """Equal calls take earlier results one by one, to get them in order. Once one is really made, the rest start."""
    dispatcher = Dispatcher(batch, len(works))
    waiting: dict[Hashable, deque[int]] = {}
    for index, line in enumerate(lines):
        if line in waiting:
            waiting[line].append(index)
        else:
            waiting[line] = deque()
            dispatcher.add(index, works[index])
    endings: dict[int, Ending] = {}
    while ended := await dispatcher.next_ended():
        index, ending = ended
        endings[index], behind = ending, waiting[lines[index]]
        made_no_call = isinstance(ending, dict) and is_final(ending) and not ending.get("spent")
        while behind:
            index = behind.popleft()
            dispatcher.add(index, works[index])
            if made_no_call:
                break
    return outcomes_of(endings, len(works))


def _reads_a_gap(scope: Scope, task: TaskRecord) -> bool:
    return any(
        scope.lookup(found.name) is references.NO_RESULT for found in references.find(task["for_each"])
    )


async def _run_item(batch: Batch, scope: Scope, part: TaskRecord) -> Outcome:
    outcome = await batch.perform(scope, part)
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
