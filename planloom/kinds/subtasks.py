"""A nested plan, written out or planned when it is reached. Each subtask is saved, and resumed, on its own."""

import dataclasses
import functools
import time
from collections.abc import Iterator, Sequence

from planloom.errors import InputError
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, completed, failed, gathered, status_of
from planloom.execution.scheduler import needs_review, run_tasks
from planloom.execution.scope import InScope, Scope
from planloom.execution.tool_calls import keep_calls, recall
from planloom.kinds.base import Kind, description_faults
from planloom.kinds.briefs import brief
from planloom.kinds.parts import calls_so_far, combined, result_or_null, with_outcome, with_progress
from planloom.models import prompts
from planloom.models.asking import UnusableReplyError
from planloom.models.planning import write_subplan
from planloom.plans.checks import FieldFault, Rules
from planloom.plans.earlier_calls import CallRecord, merged
from planloom.plans.recorded_calls import OWED
from planloom.runtime.meter import BudgetSpentError, Usage
from planloom.tasks import edges, references
from planloom.tasks.links import dependencies
from planloom.tasks.records import (
    Patch,
    TaskRecord,
    as_planned,
    compact,
    walk,
)


class Subtasks(Kind):
    def faults(self, task: Patch, rules: Rules) -> Iterator[FieldFault]:
        if task["subtasks"] == "plan" or task.get("args"):
            yield from description_faults(task, rules, needs_model=True)

    def parts(self, batch: Batch, scope: Scope, task: TaskRecord) -> Iterator[InScope]:
        return _parts(scope, task, _written(task) if isinstance(task["subtasks"], list) else [])

    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        if not task["subtasks"]:
            raise InputError("its list of subtasks is empty")
        return await _run_subtasks(batch, scope, task, fingerprint)


async def _run_subtasks(batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
    if scope.depth >= batch.settings.limits.max_depth:
        raise InputError(f"its subtasks nest deeper than max_depth={batch.settings.limits.max_depth}")
    started = batch.started(scope.path(task), task)
    planning = Outcome()
    if isinstance(task["subtasks"], list):
        planned = _written(task)
    elif task["digest"] == fingerprint and task["children"]:
        planned = [as_planned(child) for child in task["children"]]
    else:
        key = f"{scope.path(task)}#plan"
        planning = await batch.driver.wait(
            await batch.spawn(key, "", functools.partial(_plan, batch, scope, task, key, fingerprint))
        )
        if status_of(planning) != "completed":
            return gathered([planning]) | Outcome(patch=dict(planning.get("patch", {})))
        planned = planning["patch"]["result"]
    batch.make_room(len(planned) - len(task["children"]))
    inner = _inside(scope, task, planned)
    records, graph = dict(inner.records), edges.graph_of(inner.records.values())
    ordered = [records[name] for name in edges.order(graph)]
    if len(ordered) < len(planned):
        raise InputError("its subtasks repeat an id or wait for each other in a cycle")
    await keep_calls(batch, scope.path(task), batch.standing(_parts(scope, task, planned)))
    outcomes = await run_tasks(batch, inner, ordered)
    for part, outcome in zip(ordered, outcomes, strict=True):
        records[part["id"]] = with_outcome(part, outcome)
        if needs_review(part, outcome):
            outcome.setdefault("review", []).append(inner.path(part))
    last = {name: result_or_null(records[name]) for name, blocks in edges.invert(graph).items() if not blocks}
    parts = list(records.values())
    whole = combined(parts, outcomes, last if len(last) > 1 else next(iter(last.values())), started)
    whole["patch"]["children"] = list(map(compact, parts))
    if task["subtasks"] == "plan" and task["children"] and task["digest"] != fingerprint:
        # The new subtasks take the place of those that made them.
        whole["patch"]["calls"] = _made_before(task)
    return whole | gathered([planning, whole])


def _written(task: TaskRecord) -> list[Patch]:
    """An edit of the state passes no check, so the edges that its references imply may be missing."""
    return [part | {"blocked_by": dependencies(part)} for part in task["subtasks"]]


def _inside(scope: Scope, task: TaskRecord, planned: Sequence[Patch]) -> Scope:
    earlier = {child["id"]: child for child in task["children"]}
    records = {part["id"]: with_progress(part, earlier.get(part["id"])) for part in planned}
    return scope.inside(
        task,
        records=records,
        depth=scope.depth + 1,
        within=task,
        inherited=scope.context_of(task),
        priority=edges.remaining_path(edges.graph_of(records.values())),
    )


def _parts(scope: Scope, task: TaskRecord, planned: Sequence[Patch]) -> Iterator[InScope]:
    inner = _inside(scope, task, planned)
    for name in edges.order(edges.graph_of(inner.records.values())):
        yield inner, inner.records[name]


def _made_before(task: TaskRecord) -> list[CallRecord]:
    """What its parts owed is now the task's own to owe."""
    of_parts = (call for _, part in walk(task["children"]) for call in part["calls"] if call["id"] != OWED)
    return merged(task["calls"], of_parts)


async def _plan(batch: Batch, scope: Scope, task: TaskRecord, key: str, fingerprint: str) -> Outcome:
    if (saved := await recall(batch, key, fingerprint)) is not None:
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
    before = calls_so_far(
        _made_before(task), batch.scope.records.values(), settings.limits.results_budget // 2
    )
    told = prompts.join(brief(batch, scope, task), before)
    spent: Usage = {}
    async with batch.slot(scope.urgency(task)):
        started = time.time()
        try:
            plan = await write_subplan(session, model, rules, told, spent)
            outcome = completed(plan.tasks)
        except UnusableReplyError as error:
            outcome = failed(error.explain("plan for the subtasks"))
        except InputError as error:
            outcome = failed(error)
        except BudgetSpentError as error:
            return Outcome(stop=error.stop, spent=spent, leaf=True)
    outcome["patch"] |= {"started_at": started, "finished_at": time.time()}
    return outcome | Outcome(digest=fingerprint, spent=spent, leaf=True)
