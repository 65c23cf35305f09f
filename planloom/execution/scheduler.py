"""Starts each task once the outcomes that it waits for are saved."""

import functools
from collections.abc import Collection, Mapping, Sequence

from langgraph.errors import GraphDrained, GraphInterrupt

from planloom.adapter import interrupts
from planloom.execution.batch import Batch
from planloom.execution.dispatch import Dispatcher, Part
from planloom.execution.outcome import Outcome, failed, is_final, status_of
from planloom.execution.pieces import Ending
from planloom.execution.scope import Scope
from planloom.runtime.driver import Future
from planloom.state.progress import skip_for
from planloom.tasks.records import UNFINISHED, TaskRecord, label, patched, unblocks_dependents


async def run_tasks(
    batch: Batch, scope: Scope, tasks: Sequence[TaskRecord], stale: Collection[str] = ()
) -> list[Outcome]:
    """Run `tasks`, which are in topological order. Those in `stale` keep their place but are left for later.

    So are the tasks behind one that has not ended. They never start and cost nothing, and their outcomes are empty.
    """
    dispatcher = Dispatcher(batch, len(tasks))
    dependents: dict[str, list[int]] = {}
    blockers_left: list[int] = []
    behind_a_pause: set[int] = set()

    def start(index: int) -> None:
        if (task := tasks[index])["id"] not in stale:
            work = _later if index in behind_a_pause else functools.partial(_run, batch, scope, task)
            title = task["tool"] or label(task)
            dispatcher.add(
                index, Part(scope.path(task), title, work, scope.urgency(task), batch.places_for(task))
            )

    for index, task in enumerate(tasks):
        blockers = dependents.keys() & task["blocked_by"]
        for name in blockers:
            dependents[name].append(index)
        dependents[task["id"]] = []
        blockers_left.append(len(blockers))
        if not blockers:
            start(index)

    endings: dict[int, Ending] = {}
    while ended := await dispatcher.next_ended():
        index, ending = ended
        endings[index], name = ending, tasks[index]["id"]
        if isinstance(ending, GraphInterrupt):
            behind_a_pause.update(dependents[name])
        elif isinstance(ending, BaseException) or not dependents[name]:
            continue
        elif is_final(ending) and not _holds_back(scope.records[name], ending):
            scope.records[name] = patched(scope.records[name], ending["patch"])
        else:
            continue
        for dependent in dependents[name]:
            blockers_left[dependent] -= 1
            if not blockers_left[dependent]:
                start(dependent)
    return outcomes_of(endings, len(tasks))


async def _later() -> Outcome:
    """Saves that a task waits for the next batch, and not for the resume of this one.

    LangGraph keeps a bare answer until the step ends, and would give it to this task's own interrupt as well.
    """
    return Outcome()


async def _run(batch: Batch, scope: Scope, task: TaskRecord) -> Outcome:
    outcome = _blocked(scope, task) or await batch.perform(scope, task)
    if is_final(outcome) and not outcome.get("reused"):
        batch.report(scope.path(task), task, outcome["patch"])
    return outcome


def _holds_back(task: TaskRecord, outcome: Outcome) -> bool:
    """Whether the graph has to see this outcome, to review it, edit the plan or stop, before dependents start."""
    return not outcome.keys().isdisjoint(("updates", "review", "stop")) or needs_review(task, outcome)


def needs_review(task: TaskRecord, outcome: Outcome) -> bool:
    return task["review"] and status_of(outcome) == "completed" and not outcome.get("reused")


def _blocked(scope: Scope, task: TaskRecord) -> Outcome | None:
    for name in task["blocked_by"]:
        blocker = scope.find(name)
        if blocker is None or blocker["status"] in UNFINISHED:
            return failed(f"it waits for {name!r}, which is not in the plan")
        if not unblocks_dependents(blocker):
            return Outcome(patch=skip_for(task, blocker))
    return None


def outcomes_of(endings: Mapping[int, Ending], count: int) -> list[Outcome]:
    """The outcomes of the parts that started, by index, with an empty one for each of the rest."""
    return _outcomes_unless_raised([endings.get(index, Outcome()) for index in range(count)])


async def collect(batch: Batch, futures: Sequence[Future[Outcome]]) -> list[Outcome]:
    """Wait for all of them, so that whatever can finish is saved; then raise an error, or the interrupts."""
    endings: list[Ending] = []
    for future in futures:
        try:
            endings.append(await batch.driver.wait(future))
        except Exception as error:
            endings.append(error)
    return _outcomes_unless_raised(endings)


def _outcomes_unless_raised(endings: Sequence[Ending]) -> list[Outcome]:
    errors = [ending for ending in endings if isinstance(ending, BaseException)]
    for error in errors:
        if not isinstance(error, GraphInterrupt | GraphDrained):
            raise error
    if pauses := [error for error in errors if isinstance(error, GraphInterrupt)]:
        raise interrupts.joined(pauses)
    if errors:
        raise errors[0]
    return [ending for ending in endings if not isinstance(ending, BaseException)]
