"""What `redo` runs again of a program: what used the task's value, and not what only stands after it.

The turn's plans run again one after another, so a call that a later one restates is made once, as it was before.

It adds two keys to a task's `listing`, and they are saved:

- `program` is the turn and the plan in which a statement was written.
- `predates_redo` marks a call that stood after a redone task, and kept its result.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from planloom.plans.earlier_calls import awaits_redo, completed_in, plan_of
from planloom.programs.record import is_background, program_of
from planloom.programs.values import ANSWER
from planloom.tasks import edges
from planloom.tasks.links import dependencies
from planloom.tasks.records import Patch, TaskRecord


class Redo:
    """The redo of one of a turn's `tasks`. `programs` are the same tasks, by the plan that they came with."""

    def __init__(
        self, tasks: Sequence[TaskRecord], programs: Iterable[Sequence[TaskRecord]], task_id: str
    ) -> None:
        self._tasks, self._task_id = {task["id"]: task for task in tasks}, task_id
        self._order = edges.graph_of(tasks) | _one_after_another(programs)
        self._later = edges.downstream(self._order, [task_id])
        self._uses = {task["id"]: dependencies({**task, "blocked_by": []}) for task in tasks}

    def linked_by_use(self, readers: Collection[str]) -> list[TaskRecord]:
        """The tasks, without the edges that would repeat a side effect only because of where it stands.

        A later computation, or a call to one of the `readers`, runs again unless a side effect uses its value.
        """
        acting = [name for name, task in self._tasks.items() if not _only_reads(task, readers)]
        harmless = self._later - edges.downstream(edges.invert(self._uses), acting)

        def blockers(name: str, task: TaskRecord) -> list[str]:
            has_had_its_turn = task["status"] in ("completed", "failed") or task["cause"] == "condition"
            if name == self._task_id:
                return list(task["blocked_by"])
            if task["line"] is None or not has_had_its_turn:
                # A retry hides the failures of the task that it replaces, so it has to see to any new ones.
                return [*task["blocked_by"], *filter(None, [task["retry_of"]])]
            return [self._task_id] if name in harmless else self._uses[name]

        live = {name: task for name, task in self._tasks.items() if task["status"] != "deleted"}
        return [task | {"blocked_by": blockers(name, task)} for name, task in live.items()]

    def as_written(self, patches: Sequence[Patch]) -> list[Patch]:
        """The patches of the redo, in which each statement keeps its program and its place in the order.

        A later call that does not run again is marked, since its result may no longer be true.
        """
        by_id = {patch["id"]: dict(patch) for patch in patches}
        for name, task in self._tasks.items():
            if task["status"] == "deleted" and completed_in(task):  # What it did is part of the turn's story.
                by_id[name] = {"id": name, "turn": by_id[self._task_id]["turn"]}
        nearest: dict[str, list[str]] = {}
        for name in edges.order(self._order):
            task, patch = self._tasks[name], by_id.get(name)
            before = list(dict.fromkeys(one for other in self._order[name] for one in nearest.get(other, ())))
            is_again = patch is not None and patch.get("status") == "pending"
            nearest[name] = [name] if is_again else before
            if patch is None or patch.get("status") == "deleted":
                continue
            notes: dict[str, Any] = {} if task["line"] is None else {"program": list(program_of(task))}
            if not is_again:
                notes["is_carried"] = True
                if task["status"] == "completed" and not is_background(task) and name in self._later:
                    notes["predates_redo"] = True
            elif task["line"] is not None:
                patch["blocked_by"] = list(dict.fromkeys([*task["blocked_by"], *before]))
            patch["listing"] = (patch["listing"] if is_again else task["listing"]) | notes
        return list(by_id.values())

    def outdates_the_answer(self, patches: Sequence[Patch]) -> bool:
        """Whether an `answer(...)` depends on a later call that did not run again."""
        old = [patch["id"] for patch in patches if patch.get("listing", {}).get("predates_redo")]
        return any(_answers(self._tasks[name]) for name in edges.downstream(self._uses, old))


def behind_an_earlier_plan(unfinished: Mapping[str, TaskRecord]) -> set[str]:
    """The redone tasks that must wait until those of an earlier plan have put their calls on the record."""
    redone = {name: plan_of(task) for name, task in unfinished.items() if awaits_redo(task)}
    if not redone:
        return set()
    first = min(map(plan_of, unfinished.values()))
    due = [name for name, task in unfinished.items() if plan_of(task) == first]
    # A revision can give a later plan to a task that one of these waits for.
    return redone.keys() - edges.downstream(edges.invert(edges.graph_of(unfinished.values())), due)


def _one_after_another(programs: Iterable[Sequence[TaskRecord]]) -> dict[str, list[str]]:
    """Edges that put each program behind the one before it. It needed none, as it was planned when that had ended."""
    graph: dict[str, list[str]] = {}
    ends: list[str] = []
    for program in programs:
        own = edges.graph_of(task for task in program if task["line"] is not None)
        for name, blockers in own.items():
            graph[name] = [*blockers, *ends] if own.keys().isdisjoint(blockers) else blockers
        ends = [name for name, waiting in edges.invert(own).items() if not waiting] or ends
    return graph


def _only_reads(task: Mapping[str, Any], readers: Collection[str]) -> bool:
    if task.get("block") is not None:
        return all(_only_reads(part, readers) for part in task["subtasks"])
    return is_background(task) or task.get("tool") in readers


def _answers(task: Mapping[str, Any]) -> bool:
    if task.get("block") is not None:
        return any(map(_answers, task["subtasks"]))
    return is_background(task) and ANSWER in (task.get("args") or {})
