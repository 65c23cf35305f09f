"""What `redo` runs again of a program: what used the task's value, and not what only stands after it.

The turn's plans run again one after another, so a call that a later one restates is made once, as it was before.

It adds two keys to a task's `listing`, and they are saved:

- `program` is the turn and the plan in which a statement was written.
- `predates_redo` marks a call that stood after a redone task, and kept its result.

A task that failed part of the way and was replaced still holds calls of the turn, so it is redone or marked as well.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from planloom.errors import InputError
from planloom.plans.earlier_calls import awaits_redo, completed_in, family_of, plan_of, was_taken_out
from planloom.plans.nulls import superseded
from planloom.programs.record import bindings, holds_variables, is_background, program_of
from planloom.programs.values import ANSWER
from planloom.tasks import edges
from planloom.tasks.links import dependencies
from planloom.tasks.records import (
    UNFINISHED,
    Patch,
    TaskRecord,
    as_planned,
    compact,
    named,
    walk,
    work_digest,
)
from planloom.tasks.values import as_json


class Redo:
    """The redo of one of a turn's `tasks`. `programs` are the same tasks, by the plan that they came with."""

    def __init__(
        self, tasks: Sequence[TaskRecord], programs: Iterable[Sequence[TaskRecord]], task_id: str
    ) -> None:
        self._tasks, self._task_id = {task["id"]: task for task in tasks}, task_id
        self._order = edges.graph_of(tasks) | _one_after_another(programs)
        self._later = edges.downstream(self._order, [task_id])
        self._uses = {task["id"]: dependencies({**task, "blocked_by": []}) for task in tasks}
        self._old = superseded(tasks, anew=self._later)
        self._superseded = self._old.tasks
        if task_id in self._superseded and self._tasks[task_id]["status"] != "deleted":
            raise InputError(
                f"Task {task_id!r} rests on the null of a failed call, and a later task did its work again from "
                "the new result. Redo that one."
            )
        self._made = {
            call["digest"] for call in _calls(task for task in tasks if task["status"] != "deleted")
        }
        later = (task for task in tasks if task["id"] in self._later and task["id"] != task_id)
        dropped = {task["id"]: task for task in later if task["status"] == "deleted" and task["error"]}
        self._copied = {name: _copied_from(task, tasks) for name, task in dropped.items()}
        kept = {entry["id"] for task in tasks if task["status"] != "deleted" for entry in completed_in(task)}
        self._replaced = {
            name: task
            for name, task in dropped.items()
            if self._copied[name]
            or any(call["digest"] not in self._made for call in _calls([task]))
            or any("tool" in entry for entry in completed_in(task) if entry["id"] not in kept)
        }
        """The tasks that a later plan replaced, and whose calls or values it kept and did not go over again."""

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
            if name in self._superseded:
                return []
            if task["line"] is None or not has_had_its_turn:
                # A retry hides the failures of the task that it replaces, so it has to see to any new ones.
                return [*self._old.blockers(task, self._tasks), *filter(None, [task["retry_of"]])]
            return [self._task_id] if name in harmless else self._uses[name]

        # It counts as completed, so that it holds nothing back.
        revived = {
            name: task | {"status": "completed"}
            for name, task in self._replaced.items()
            if _only_reads(task, readers) or self._was_retried(task)
        }
        copied = edges.invert(
            {name: [] for name in self._tasks} | {one: self._copied[one] for one in revived}
        )
        live = {name: task for name, task in (self._tasks | revived).items() if task["status"] != "deleted"}
        return [task | {"blocked_by": [*blockers(name, task), *copied[name]]} for name, task in live.items()]

    def _was_retried(self, task: TaskRecord) -> bool:
        """Whether its failed calls were all made later. If others stood in for them, running it would act twice."""
        parts = (part for _, part in walk(task["children"]) if not part["children"])
        failed = [part for part in parts if part["status"] in ("failed", "deleted")]
        return bool(failed) and all(part["digest"] in self._made - {None} for part in failed)

    def as_written(self, patches: Sequence[Patch]) -> list[Patch]:
        """The patches of the redo, in which each statement keeps its program and its place in the order.

        A later call that does not run again is marked, since its result may no longer be true.
        """
        by_id = {patch["id"]: dict(patch) for patch in patches}
        again = {patch["id"] for patch in patches if patch.get("status") == "pending"}
        gaps = _not_made(task for task in self._tasks.values() if task["status"] == "completed")
        for name, task in self._tasks.items():
            if task["status"] != "deleted" or name in again:
                continue
            # What it did is part of the turn's story. Without its failure, its retry would also fill an equal gap.
            is_needed = completed_in(task) or not gaps.isdisjoint(_not_made([task]))
            if is_needed or name in self._replaced or name in self._superseded:
                by_id[name] = {"id": name, "turn": by_id[self._task_id]["turn"]}
        nearest: dict[str, list[str]] = {}
        for name in edges.order(self._order):
            task, patch = self._tasks[name], by_id.get(name)
            before = list(dict.fromkeys(one for other in self._order[name] for one in nearest.get(other, ())))
            is_again = name in again
            nearest[name] = [name] if is_again else before
            if patch is None or patch.get("status") == "deleted":
                continue
            notes: dict[str, Any] = {} if task["line"] is None else {"program": list(program_of(task))}
            if not is_again:
                notes["is_carried"] = True
                if task["status"] == "completed" and not is_background(task) and name in self._later:
                    notes["predates_redo"] = True
                elif name in self._replaced:
                    notes["predates_redo"] = True
                    patch["children"] = [compact(_marked_old(part)) for part in task["children"]]
            elif task["line"] is not None or not self._superseded.isdisjoint(task["blocked_by"]):
                patch["blocked_by"] = list(dict.fromkeys([*task["blocked_by"], *before]))
            patch["listing"] = (patch["listing"] if is_again else task["listing"]) | notes
        for name in again.intersection(self._replaced):
            self._part_from_its_successors(name, by_id)
        return list(by_id.values())

    def _part_from_its_successors(self, name: str, patches: Mapping[str, Patch]) -> None:
        """A replaced task runs again. No retry may hide its new failures, nor a statement go on from its old values."""
        why = f"it went on from where {name} had failed before the redo"
        stale = edges.downstream(self._uses, self._copied[name])
        for other, patch in patches.items():
            if self._tasks[other]["retry_of"] == name:
                patch["retry_of"] = None
            if other in stale and patch.get("status") == "pending":
                patch.update(status="skipped", cause="dependency", error=why)

    def overwritten(self, patches: Sequence[Patch]) -> list[Patch]:
        """The tasks whose outcomes the redo clears, as they stood."""
        tasks = (self._tasks[patch["id"]] for patch in patches if "result" in patch)
        return [compact(task) for task in tasks if task["status"] != "skipped" or completed_in(task)]

    def outdates_the_answer(self, patches: Sequence[Patch]) -> bool:
        """Whether an `answer(...)` depends on a later call that did not run again, or may tell of a replaced one."""
        old = [patch["id"] for patch in patches if patch.get("listing", {}).get("predates_redo")]
        users = edges.downstream(self._uses, old)
        return bool(self._replaced) or any(_answers(self._tasks[name]) for name in users)


def still_redone(tasks: Sequence[TaskRecord], patches: Sequence[Patch]) -> list[Patch]:
    """The patches of a person's edit, which leaves each task that `redo` has yet to run in the plan that it is from.

    An edited program is compiled anew, so its statements stay together in a plan of their own.
    """
    waiting, known = {task["id"]: task for task in tasks if awaits_redo(task)}, {task["id"] for task in tasks}
    gone = {patch["id"] for patch in patches if patch.get("status", "pending") not in UNFINISHED}
    listings = {name: task["listing"] for name, task in waiting.items() if name not in gone} | places_taken(
        [task for name, task in waiting.items() if name in gone],
        [patch for patch in patches if patch["id"] not in known and "line" not in patch],
    )
    return [
        patch | {"listing": listings[patch["id"]]} if patch["id"] in listings else patch for patch in patches
    ]


def taken_out_of_redo(tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The tasks that `redo` was to run and that were taken out, of the plans that it has not gone past."""
    own = [task for task in tasks if "is_carried" not in task["listing"]]
    reached = max((plan_of(task) for task in own if task["status"] in ("completed", "failed")), default=0)
    return [task for task in own if was_taken_out(task) and task["listing"].get("redone_in", -1) >= reached]


def places_taken(gone: Sequence[TaskRecord], added: Sequence[Patch]) -> dict[str, dict[str, Any]]:
    """The `listing` of each task that a person added in place of a redone one, as if they had edited that one.

    In any other plan it would make a call again that a retry shares with the task that it retries.
    """
    left, listings = list(gone), dict[str, dict[str, Any]]()
    for likeness in (work_digest, lambda task: named([task], "tool", "owner")):
        for task in (task for task in added if task["id"] not in listings):
            if old := next((one for one in left if likeness(one) == likeness(task)), None):
                left.remove(old)
                failed = [
                    task["id"] + path.removeprefix(old["id"]) for path in old["listing"].get("had_failed", ())
                ]
                listings[task["id"]] = old["listing"] | {"family": family_of(old), "had_failed": failed}
    return listings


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


def _calls(tasks: Iterable[TaskRecord]) -> list[TaskRecord]:
    """The completed calls, at any depth."""
    parts = (part for _, part in walk(tasks) if part["status"] == "completed")
    return [part for part in parts if not (part["children"] or holds_variables(part))]


def _not_made(tasks: Iterable[TaskRecord]) -> set[str]:
    """The digests of the calls that failed, whether or not they were made up for."""
    parts = (part for _, part in walk(tasks) if part["status"] in ("failed", "deleted"))
    return {part["digest"] for part in parts if part["digest"] and not part["children"]}


def _copied_from(failed: TaskRecord, tasks: Iterable[TaskRecord]) -> list[str]:
    """The later statements that were given copies of what a failed one had bound, and so have no edge to it."""
    copies = [as_json(binding.template) for binding in bindings([failed]).values()]
    later = (task for task in tasks if copies and plan_of(task) > plan_of(failed))
    texts = {task["id"]: as_json(as_planned(task)) for task in later}
    return [name for name, text in texts.items() if any(copy in text for copy in copies)]


def _marked_old(part: TaskRecord) -> TaskRecord:
    children = list(map(_marked_old, part["children"]))
    return part | {"listing": part["listing"] | {"predates_redo": True}, "children": children}


def _only_reads(task: Mapping[str, Any], readers: Collection[str]) -> bool:
    if task.get("block") is not None:
        return all(_only_reads(part, readers) for part in task["subtasks"])
    return is_background(task) or task.get("tool") in readers


def _answers(task: Mapping[str, Any]) -> bool:
    if task.get("block") is not None:
        return any(map(_answers, task["subtasks"]))
    return is_background(task) and ANSWER in (task.get("args") or {})
