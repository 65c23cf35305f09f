"""A program's call to `ask` or to an agent, which is shown what the call was given and no other result."""

import dataclasses
from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from planloom.calls.media import Block
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.execution.scope import Scope
from planloom.execution.tool_calls import unless_restated
from planloom.kinds.base import Kind, evaluator
from planloom.kinds.model_step import ModelStep
from planloom.kinds.owner import Owner
from planloom.plans.checks import FieldFault, Rules
from planloom.plans.earlier_calls import CallRecord, merged
from planloom.programs.record import holds_variables, is_background
from planloom.tasks import references
from planloom.tasks.links import reads
from planloom.tasks.records import Patch, TaskRecord, full, walk
from planloom.tasks.values import as_text, digest

_SCHEMA = {"properties": {"request": {"type": "string"}, "data": {"type": "string"}}}


class Ask(Kind):
    def faults(self, task: Patch, rules: Rules) -> Iterator[FieldFault]:
        if "request" not in task.get("args", {}):
            yield "args", "has no request"
        elif task.get("owner") not in rules.owners and not rules.has_model:
            yield "ask", "ask needs a model, and there is none; compute the value, or give the agent a model"

    def fingerprint(self, batch: Batch, scope: Scope, task: TaskRecord) -> str:
        args = evaluator(batch, scope).arguments(task["args"], _SCHEMA)
        return _key(task, args, _beside_the_data(_senders(batch, scope, task, args.get("data"))))

    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        args = evaluator(batch, scope).arguments(task["args"], _SCHEMA)
        request = references.escape(as_text(args["request"]))
        step: TaskRecord = task | {"subject": request, "args": None, "blocked_by": []}
        data = full({"id": "data", "subject": "data", "status": "completed", "result": args.get("data")})
        senders = _senders(batch, scope, task, data["result"])
        data["content"] = _beside_the_data(senders)
        bound = {name: value for name, value in scope.bound.items() if name != references.ITEM}
        shown = {} if data["result"] is None else {"data": data}
        alone = dataclasses.replace(scope, bound=bound, inherited=shown, within=None)
        kind = Owner() if task["owner"] else ModelStep()

        async def work(before: list[CallRecord]) -> Outcome:
            return await kind.run(batch, alone, step | {"calls": merged(before, step["calls"])}, fingerprint)

        traced = [part["digest"] for part in senders]
        restated_key = _key(task, args, traced)
        untraced_key = _key(task, args, [part["digest"] for part in _named(scope, _given_whole(scope, task))])
        return await unless_restated(
            batch, scope, task, fingerprint, restated_key, untraced_key, traced, work
        )


def _key(task: TaskRecord, args: dict[str, Any], beside: Sequence[Any]) -> str:
    return digest(args, task["owner"], task["tools"], task["output"], *beside)


def _beside_the_data(senders: Sequence[TaskRecord]) -> list[Block]:
    return [block for sender in senders for block in sender["content"]]


def _senders(batch: Batch, scope: Scope, task: TaskRecord, data: Any) -> list[TaskRecord]:
    """The calls that sent something beside a result which the data holds whole."""
    whole = _given_whole(scope, task)
    named = _named(scope, whole)
    names = [one.name for one in references.find(task["args"].get("data"))]
    traced = _with_content(_sources(scope, names, whole))
    held = _held_in(batch, data, named + traced) if traced else []
    return list({id(call): call for call in named + held}.values())


def _given_whole(scope: Scope, task: TaskRecord) -> list[str]:
    found = references.find(task["args"].get("data"))
    return list(dict.fromkeys(one.name for one in found if not one.path and one.name not in scope.bound))


def _named(scope: Scope, names: Iterable[str]) -> list[TaskRecord]:
    return _with_content(filter(None, map(scope.find, names)))


def _with_content(tasks: Iterable[TaskRecord]) -> list[TaskRecord]:
    return [part for _, part in walk(tasks) if part.get("content")]


def _sources(scope: Scope, names: list[str], known: Iterable[str]) -> Iterator[TaskRecord]:
    """The tasks that these names got their values from, through any computations. Each has ended."""
    seen, waiting = {references.INPUTS, *known}, deque(names)
    while waiting:
        if (name := waiting.popleft()) in seen:
            continue
        seen.add(name)
        source = scope.find(name)
        if name == references.ITEM or (source and is_background(source) and source["args"] is None):
            # An item, or a round's variables.
            given = [[loop["for_each"], loop["block"] and loop["args"]] for loop in _around(scope)]
            waiting += (one.name for one in references.find(given))
            yield from source["children"] if source else ()
        elif source:
            yield source
            waiting += reads(source) if holds_variables(source) else ()


def _around(scope: Scope) -> Iterator[TaskRecord]:
    while scope.parent is not None:
        if task := scope.parent.records.get(scope.prefix.removeprefix(scope.parent.prefix).removesuffix("/")):
            yield task
        scope = scope.parent


def _held_in(batch: Batch, data: Any, calls: Sequence[TaskRecord]) -> list[TaskRecord]:
    """In the data's order. Equal results with different text cannot be told apart, so it takes all or none."""
    by_result: dict[str, dict[str, TaskRecord]] = {}
    for call in calls:
        equal = by_result.setdefault(batch.digest_of(call["result"]), {})
        equal.setdefault(batch.digest_of(call["content"]), call)
    held = Counter(_digests_in(data, by_result))
    told_apart = (key for key, count in held.items() if count >= len(by_result[key]))
    return [call for key in told_apart for call in by_result[key].values()]


def _digests_in(value: Any, wanted: Container[str]) -> Iterator[str]:
    if (key := digest(value)) in wanted:
        yield key
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _digests_in(part, wanted)
