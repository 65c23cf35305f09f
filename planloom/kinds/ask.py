"""A program's call to `ask` or to an agent, which is shown what the call was given and no other result."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from planloom.calls.media import Block
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.execution.scope import Scope
from planloom.execution.tool_calls import unless_restated
from planloom.kinds.base import Kind, evaluator
from planloom.kinds.briefs import content_of
from planloom.kinds.model_step import ModelStep
from planloom.kinds.owner import Owner
from planloom.plans.checks import FieldFault, Rules
from planloom.plans.earlier_calls import CallRecord, merged
from planloom.tasks import references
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
        return _key(task, args, _beside_the_data(scope, task))

    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        args = evaluator(batch, scope).arguments(task["args"], _SCHEMA)
        request = references.escape(as_text(args["request"]))
        step: TaskRecord = task | {"subject": request, "args": None, "blocked_by": []}
        data = full({"id": "data", "subject": "data", "status": "completed", "result": args.get("data")})
        data["content"] = _beside_the_data(scope, task)
        bound = {name: value for name, value in scope.bound.items() if name != references.ITEM}
        shown = {} if data["result"] is None else {"data": data}
        alone = dataclasses.replace(scope, bound=bound, inherited=shown, within=None)
        kind = Owner() if task["owner"] else ModelStep()

        async def work(before: list[CallRecord]) -> Outcome:
            return await kind.run(batch, alone, step | {"calls": merged(before, step["calls"])}, fingerprint)

        senders = [part for _, part in walk(_given_whole(scope, task)) if part.get("content")]
        restated_key = _key(task, args, [part["digest"] for part in senders])
        return await unless_restated(batch, scope, task, fingerprint, restated_key, work)


def _key(task: TaskRecord, args: dict[str, Any], beside: Sequence[Any]) -> str:
    return digest(args, task["owner"], task["tools"], task["output"], *beside)


def _beside_the_data(scope: Scope, task: TaskRecord) -> list[Block]:
    """What tools sent beside the results that the call is given whole."""
    return [block for source in _given_whole(scope, task) for block in content_of(source)]


def _given_whole(scope: Scope, task: TaskRecord) -> list[TaskRecord]:
    names = dict.fromkeys(one.name for one in references.find(task["args"].get("data")) if not one.path)
    return [source for name in names if name not in scope.bound and (source := scope.find(name))]
