"""What was built on the null of a call that failed under `on_error: continue`. A retry alone does not mend that.

It is judged on the record, call by call, so it does not matter how a later plan names, groups or words its work.
"""

from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass

from planloom.plans.earlier_calls import DROPPED_IN, plan_of
from planloom.programs.record import is_background
from planloom.tasks import edges, references
from planloom.tasks.links import reads
from planloom.tasks.records import Patch, TaskRecord, as_planned, failures_in, full, is_direct, top_id, walk

_Names = ChainMap[str, list[str]]
"""The paths that each name stands for, where a task is."""


def leaned_on(tasks: Sequence[TaskRecord]) -> set[str]:
    """The ids of the tasks with a failure whose null went into work that has not been done again since."""
    failed = [
        task
        for task in tasks
        if failures_in(task) and any(part["on_error"] == "continue" for _, part in walk([task]))
    ]
    return _Flow(tasks).leaned_on(failed) if failed else set()


def superseded(tasks: Sequence[TaskRecord]) -> set[str]:
    """The ids of the failed tasks that are off the record, with the work on their nulls, which was done again."""
    uses = {task["id"]: reads(task) for task in tasks}
    plans, found = {task["id"]: plan_of(task) for task in tasks}, set()
    for task in tasks:
        if (task["status"], task["on_error"]) == ("deleted", "continue") and DROPPED_IN in task["listing"]:
            users = edges.downstream(uses, [task["id"]])
            found |= {name for name in users if plans[name] < task["listing"][DROPPED_IN]}
    return found


def came_after(task: TaskRecord, other: TaskRecord) -> bool:
    """Whether `other` is of a later plan. What `redo` left as it was is older than what it ran again."""
    is_older = "is_carried" in other["listing"] and "is_carried" not in task["listing"]
    return plan_of(other) > plan_of(task) and not is_older


@dataclass(frozen=True)
class _Call:
    """One that completed, or that was passed over as not due."""

    doer: str | None
    digest: str | None
    """Set only if it completed."""
    step: str
    """Its path, without the numbers of items."""
    lists: Collection[str]
    """The paths of the lists that it was repeated for."""


class _Flow:
    """Where each result of a turn went. Tasks and their parts are known by their paths."""

    def __init__(self, tasks: Sequence[TaskRecord]) -> None:
        self._tasks = {task["id"]: task for task in tasks}
        self._calls: dict[str, _Call] = {}
        self._uses: dict[str, list[str]] = {}
        names = ChainMap({name: [name] for name in self._tasks})
        for name, task in self._tasks.items():
            self._add(task, name, name, names, [], [])
        self._users = edges.invert(self._uses)

    def leaned_on(self, failed: Sequence[TaskRecord]) -> set[str]:
        made: dict[str | None, list[str]] = {}
        for path, call in self._calls.items():
            made.setdefault(call.digest, []).append(path)
        made.pop(None, None)
        # Failures that share a retry, or have none, are judged together: one later call makes up for one earlier.
        pools: dict[tuple[int, frozenset[str]], list[str]] = {}
        for task in failed:
            for path, part in failures_in(task):
                same = frozenset(one for one in made.get(part["digest"], ()) if self._is_later(one, path))
                pools.setdefault((plan_of(task), same), []).append(path)
        retries = {path for _, same in pools for path in same}
        others = {path for paths in made.values() for path in paths} - retries
        found: set[str] = set()
        feeding = edges.downstream(self._users, self._calls)  # The calls, and all that went into one.
        unmended: dict[tuple[frozenset[str], frozenset[str]], Set[str]] = {}
        for (_, same), nulls in pools.items():
            # Where the very call was not made again, any other that does not rest on the null may stand for it.
            stand_ins = () if same else others - self._reach(self._next(nulls))
            sources = same or [one for one in stand_ins if self._is_later(one, nulls[0])]
            key = old, new = self._next(nulls), self._next(sources)  # The items of a list share it.
            if key not in unmended:
                is_redone = self._is_redone(self._reach(old) - retries, self._reach(new))
                unmended[key] = set() if is_redone else old & feeding
            found.update(top_id(path) for path in nulls if self._next([path]) & unmended[key])
        return found

    def _is_redone(self, old: set[str], new: set[str]) -> bool:
        """Whether each call that went by the null has its like among those that went by the new result."""
        left = {path: self._calls[path] for path in old - new if path in self._calls}
        spare = {path: self._calls[path] for path in new if path in self._calls}
        # A task that is listed again, and so stored as `t2_2`, may have been given another tool.
        relisted = {path.rpartition("_")[0]: path for path in sorted(spare) if "/" not in path}
        for path in left.keys() & relisted.keys():
            if all(call.doer != left[path].doer for call in spare.values()):
                del left[path], spare[relisted[path]]
        # A list that came of the null may now have any length.
        needed = {path if old.isdisjoint(call.lists) else call.step: call for path, call in left.items()}
        return Counter(call.doer for call in needed.values()) <= Counter(call.doer for call in spare.values())

    def _is_later(self, path: str, failure: str) -> bool:
        return came_after(self._tasks[top_id(failure)], self._tasks[top_id(path)])

    def _next(self, paths: Iterable[str]) -> frozenset[str]:
        return frozenset(user for path in paths for user in self._users.get(path, ()))

    def _reach(self, paths: Iterable[str]) -> set[str]:
        reached = edge = set(paths)
        while edge := set(self._next(edge) - reached):
            reached |= edge
        return reached

    def _add(
        self, task: TaskRecord, path: str, step: str, names: _Names, chosen_by: list[str], lists: list[str]
    ) -> None:
        """`chosen_by` are the results that decided whether the tasks around this one ran, and how often."""

        def paths(read: Iterable[str]) -> list[str]:
            return [one for name in read for one in names.get(name, ())]

        def behind(field: str) -> list[str]:
            return paths(found.name for found in references.find(task[field]))

        is_passed = task["cause"] == "condition"
        chosen_by, lists = [*chosen_by, *behind("when"), *behind("for_each")], [*lists, *behind("for_each")]
        uses = self._uses[path] = []
        if is_passed or task["status"] == "completed":
            uses += chosen_by
        parts = task["children"]
        if task["for_each"] is not None or task["block"] is not None:
            each = as_planned(task) | {"for_each": None, "block": None}
            state = (task["block"] or {}).get("state")
            carried = behind("args") if state else []
            uses += carried
            for part in parts or _not_due(task, [each]):
                uses.append(inner := f"{path}/{part['id']}")
                seen = names.new_child({state: carried}) if state else names
                self._add(_as_written(part, each), inner, step, seen, chosen_by, lists)
                carried = [inner]
        elif task["subtasks"] is not None:
            written = task["subtasks"] if isinstance(task["subtasks"], list) else []
            planned = {part["id"]: part for part in written}
            parts = parts or _not_due(task, written or [{"id": "planned"}])
            seen = names.new_child({part["id"]: [f"{path}/{part['id']}"] for part in parts})
            for part in parts:
                uses.append(inner := f"{path}/{part['id']}")
                part = _as_written(part, planned.get(part["id"], {}))
                # A first subtask is shown what its parent waits for.
                part["blocked_by"] = part["blocked_by"] or task["blocked_by"]
                self._add(part, inner, f"{step}/{part['id']}", seen, chosen_by, lists)
        elif is_passed or task["status"] == "completed":
            # A model is shown the results that its task waits for, with or without a reference.
            shown = () if is_direct(task) or task["line"] is not None else task["blocked_by"]
            uses += [] if is_passed else paths([*reads(task), *shown])
            if not is_background(task):
                digest = None if is_passed else task["digest"]
                self._calls[path] = _Call(task["tool"] or task["owner"], digest, step, lists)


def _as_written(part: TaskRecord, planned: Patch) -> TaskRecord:
    """The records of items and rounds leave out the plan, which their task holds once for all."""
    return part | as_planned(planned) | {"id": part["id"]}


def _not_due(task: TaskRecord, planned: Sequence[Patch]) -> list[TaskRecord]:
    """The parts of a branch not taken, or of a loop over nothing. They have no records."""
    has_ended = task["status"] == "completed" or task["cause"] == "condition"
    return [full(part | {"status": "skipped", "cause": "condition"}) for part in planned if has_ended]
