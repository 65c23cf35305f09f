"""Issues one saved call for each task, up front and in a fixed order, and has each wait for its own inputs."""

import functools
from collections.abc import Collection, Mapping, Sequence

from langgraph.errors import GraphDrained, GraphInterrupt

from planloom.adapter import interrupts
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, failed, is_final, status_of
from planloom.execution.scope import Scope
from planloom.runtime.driver import Future
from planloom.state.progress import skip_for
from planloom.tasks.records import UNFINISHED, TaskRecord, label, patched, unblocks_dependents


async def run_tasks(
    batch: Batch, scope: Scope, tasks: Sequence[TaskRecord], stale: Collection[str] = ()
) -> list[Outcome]:
    """Run `tasks`, which are in topological order. Those in `stale` keep their place but are left for later."""
    futures: dict[str, Future[Outcome]] = {}
    for task in tasks:
        blockers = {name: futures[name] for name in task["blocked_by"] if name in futures}
        work = _later if task["id"] in stale else functools.partial(_run, batch, scope, task, blockers)
        futures[task["id"]] = await batch.spawn(scope.path(task), task["tool"] or label(task), work)
    outcomes = await collect(batch, list(futures.values()))
    return [
        outcome if outcome.get("key") == scope.path(task) and task["id"] not in stale else Outcome()
        for task, outcome in zip(tasks, outcomes, strict=True)
    ]


async def _later() -> Outcome:
    return Outcome()


async def _run(
    batch: Batch, scope: Scope, task: TaskRecord, blockers: Mapping[str, Future[Outcome]]
) -> Outcome:
    for name, future in blockers.items():
        try:
            outcome = await batch.driver.wait(future)
        except GraphInterrupt:
            # Wait for the next batch, not for the resume of this one: LangGraph keeps a bare answer until
            # the step ends, and would give it to this task's own interrupt as well.
            return Outcome()
        except Exception:
            raise GraphDrained("stopped") from None
        blocker = scope.records[name]
        if (
            outcome.get("key") != scope.path(blocker)
            or not is_final(outcome)
            or _holds_back(blocker, outcome)
        ):
            return Outcome()
        scope.records[name] = patched(blocker, outcome["patch"])
    outcome = _blocked(scope, task) or await batch.perform(scope, task)
    if is_final(outcome) and not outcome.get("reused"):
        batch.report(scope.path(task), task, outcome["patch"])
    return outcome


def _holds_back(task: TaskRecord, outcome: Outcome) -> bool:
    """Whether the graph has to see this outcome, to review it or to edit the plan, before dependents start."""
    return "updates" in outcome or "review" in outcome or needs_review(task, outcome)


def needs_review(task: TaskRecord, outcome: Outcome) -> bool:
    return task["review"] and status_of(outcome) == "completed" and not outcome.get("reused")


def _blocked(scope: Scope, task: TaskRecord) -> Outcome | None:
    for name in task["blocked_by"]:
        blocker = scope.find(name)
        if blocker is None or blocker["status"] in UNFINISHED:
            return failed(f"it waits for {name!r}, which is not in the plan")
        if not unblocks_dependents(blocker):
            return Outcome(patch=skip_for(blocker))
    return None


async def collect(batch: Batch, futures: Sequence[Future[Outcome]]) -> list[Outcome]:
    """Wait for all of them, so that whatever can finish is saved; then raise an error, or the interrupts."""
    outcomes: list[Outcome] = []
    errors: list[Exception] = []
    for future in futures:
        try:
            outcomes.append(await batch.driver.wait(future))
        except Exception as error:
            errors.append(error)
    pauses = [error for error in errors if isinstance(error, GraphInterrupt)]
    for found in errors:
        if not isinstance(found, GraphInterrupt | GraphDrained):
            raise found
    if pauses:
        raise interrupts.joined(pauses)
    if errors:
        raise errors[0]
    return outcomes
