"""Follows each result of a turn into the calls that used it, to tell whether those were made again."""

import functools
from collections import ChainMap, Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from planloom.plans.earlier_calls import plan_of
from planloom.programs.record import is_background
from planloom.tasks import edges, references
from planloom.tasks.links import templated_fields
from planloom.tasks.records import Patch, TaskRecord, as_planned, failures_in, full, is_direct, top_id

_Names = ChainMap[str, list[str]]
"""The paths that each name stands for, where a task is."""


def redone_since(task: TaskRecord, other: TaskRecord) -> bool:
    """Whether `redo` ran `task` again and left `other` as it was, so that `other` is older, whatever its plan.

    It stays so after a further `redo` that leaves both as they were.
    """
    return "is_carried" in other["listing"] and (
        "is_carried" not in task["listing"]
        or ("redone_in" in task["listing"] and (other["finished_at"] or 0) < (task["finished_at"] or 0))
    )


@dataclass(frozen=True)
class _Call:
    """One that completed, or that was passed over as not due."""

    doer: str | None
    digest: str | None
    """Set only if it completed."""
    lists: Mapping[str, str | None]
    """The paths of the lists that it was repeated for, each with that of its own item, where known."""
    ended: float


class Flow:
    """Where each result of a turn went. Tasks and their parts are known by their paths."""

    def __init__(self, tasks: Sequence[TaskRecord]) -> None:
        self._tasks = {task["id"]: task for task in tasks}
        self.calls: dict[str, _Call] = {}
        self._steps: dict[str, str] = {}
        """Each path, without the numbers of items."""
        self._uses: dict[str, list[str]] = {}
        self._loops: dict[str, list[str]] = {}
        """The loop of each round that hands its variables on to the next."""
        self._planned_in: dict[str, str] = {}
        """For each part that a model planned, the outermost task with `subtasks: plan` around it."""
        names = ChainMap({name: [name] for name in self._tasks})
        for name, task in self._tasks.items():
            self._add(task, name, name, names, [], {})
        self._users = edges.invert(self._uses)

    def leaned_on(self, failed: Sequence[TaskRecord]) -> set[str]:
        pools, retries = self._pools(failed)
        found: set[str] = set()
        feeding = edges.downstream(self._users, self.calls)  # The calls, and all that went into one.
        # Later rounds of a loop are many, and seldom matter, so a new result is first followed without them.
        nearby = self._users | self._loops
        shape_of_old = functools.cache(lambda old: self._shape(old, retries, self._users))
        is_redone: dict[Hashable, bool] = {}
        for nulls, sources in pools:
            used = {top_id(path) for path in nulls if self._next([path]) & feeding}
            if used <= found:
                continue
            old, new = self._next(nulls), self._next(sources)
            key = shape_of_old(old), self._shape(new, retries, nearby)
            if key not in is_redone:
                is_redone[key] = self._is_redone(self._reach(old) - retries, self._reach(new, nearby))
            if not (is_redone[key] or self._is_redone(self._reach(old) - retries, self._reach(new))):
                found |= used
        return found

    def left_behind(self, failed: Sequence[TaskRecord]) -> tuple[dict[str, set[str]], set[str]]:
        """For each of these tasks that is not leaned on, all that went by its nulls and not by the new results.

        With that comes all that did go by the new results.
        """
        pools, retries = self._pools(failed)
        held = self.leaned_on(failed)
        old: dict[str, list[str]] = {}
        new: dict[str, set[str]] = {}
        for nulls, sources in pools:
            for path in nulls:
                old.setdefault(top_id(path), []).append(path)
            for name in set(map(top_id, nulls)):
                new.setdefault(name, set()).update(sources)
        ahead = {name: self._reach(new[name]) for name in old.keys() - held}
        behind = {name: self._reach(old[name]) - paths - retries for name, paths in ahead.items()}
        return behind, set().union(*ahead.values()) - retries

    def partly_standing(self, nulls: Set[str], behind: Set[str], ahead: Set[str]) -> set[str]:
        """The loops and groups with a call that no later one stands for, such as that on an item which was no null.

        A call that went by a null has its like, or the failure would stand. Of a list's items, only one need have.
        """
        made = {path: call for path, call in self.calls.items() if call.digest}
        last: dict[str | None, int] = {}
        for path, call in made.items():
            last[call.digest] = max(last.get(call.digest, 0), plan_of(self._tasks[top_id(path)]))
        left = {
            path: call
            for path, call in made.items()
            if "/" in path and last[call.digest] == plan_of(self._tasks[top_id(path)])
        }
        items = {path: call for path, call in left.items() if not behind.isdisjoint(call.lists)}
        same = {made[path].digest for path in behind & made.keys()}
        later = (made[path] for path in ahead & made.keys())
        # Only the items of a later loop stand for the others, and each for only one.
        short = Counter(call.doer for call in items.values()) - Counter(
            call.doer for call in later if call.lists and call.digest not in same
        )
        unmatched = (
            path
            for path, call in items.items()
            if call.doer in short and nulls.isdisjoint(call.lists.values())
        )
        return set(map(top_id, [*(left.keys() - behind), *unmatched]))

    def _pools(self, failed: Sequence[TaskRecord]) -> tuple[list[tuple[list[str], Set[str]]], set[str]]:
        """The failures, with the calls that may have given results in their place; and all the retries among those.

        Failures that share a retry, or have none, are judged together: one later call makes up for one earlier.
        """
        made: dict[str | None, list[str]] = {}
        for path, call in self.calls.items():
            made.setdefault(call.digest, []).append(path)
        made.pop(None, None)
        pools: dict[tuple[int, frozenset[str]], list[str]] = {}
        for task in failed:
            same: dict[str | None, frozenset[str]] = {}
            for path, part in failures_in(task):
                if (work := part["digest"]) not in same:
                    same[work] = frozenset(one for one in made.get(work, ()) if self._is_later(one, path))
                pools.setdefault((plan_of(task), same[work]), []).append(path)
        retries = {path for _, again in pools for path in again}
        others = {path for paths in made.values() for path in paths} - retries

        def stand_ins(nulls: list[str]) -> set[str]:
            """Where the very call was not made again, any other that does not rest on the null may stand for it."""
            return {one for one in others - self._reach(self._next(nulls)) if self._is_later(one, nulls[0])}

        return [(nulls, again or stand_ins(nulls)) for (_, again), nulls in pools.items()], retries

    def _shape(self, paths: Set[str], retries: Set[str], users: edges.Graph) -> Hashable:
        """What these lead to. The items of a list share it, so what follows the list is gone over only once."""
        reached = edge = set(paths)
        while edge := set(self._next((path for path in edge if path != self._steps[path]), users) - reached):
            reached |= edge
        doers = {path: [self.calls[path].doer] for path in reached if path in self.calls}
        marks = ((self._steps[path], path in retries, *doers.get(path, ())) for path in reached)
        return frozenset(Counter(marks).items())

    def _is_redone(self, old: set[str], new: set[str]) -> bool:
        """Whether each call that went by the null has its like among those that went by the new result."""
        left = {path: self.calls[path] for path in old - new if path in self.calls}
        # What `redo` left as it was does not make up for a use of the null that came after it.
        since = max((left[path].ended for path in left if self._is_marked(path, "redone_in")), default=0)
        spare = {
            path: call
            for path in new
            if (call := self.calls.get(path))
            and not (self._is_marked(path, "is_carried") and call.ended < since)
        }
        replanned = self._replanned(left, spare)
        left, spare = (
            {path: call for path, call in calls.items() if self._planned_in.get(path) not in replanned}
            for calls in (left, spare)
        )
        # A task that is listed again, and so stored as `t2_2`, may have been given another tool.
        relisted = {self._relisted_as(one): one for one in sorted(spare) if "/" not in one}
        doers = Counter(call.doer for call in spare.values())
        for path in sorted(left):
            if not doers[left[path].doer] and (again := relisted.pop(self._listed_as(path) or path, None)):
                del left[path]
                doers[spare[again].doer] -= 1
        # A list that came of the null may now have any length.
        needed = {
            path if old.isdisjoint(call.lists) else self._steps[path]: call for path, call in left.items()
        }
        return Counter(call.doer for call in needed.values()) <= doers

    def _replanned(self, old: Iterable[str], new: Iterable[str]) -> set[str]:
        """The tasks around these calls whose subtasks were planned again, old and new. The tools may well differ."""
        before, after = (
            sorted({self._planned_in[path] for path in paths if path in self._planned_in})
            for paths in (old, new)
        )
        again: dict[tuple[str, str], list[str]] = {}
        for path in after:
            name, _, within = self._steps[path].partition("/")
            again.setdefault((self._relisted_as(name), within), []).append(path)
        found: set[str] = set()
        for path in before:
            name, _, within = self._steps[path].partition("/")
            if like := again.get((self._listed_as(name) or name, within)):
                found |= {path, like.pop()}
        return found

    def _relisted_as(self, name: str) -> str:
        return self._listed_as(name) or name.rpartition("_")[0]

    def _is_marked(self, path: str, key: str) -> bool:
        return key in self._tasks[top_id(path)]["listing"]

    def _listed_as(self, path: str) -> str | None:
        return self._tasks[path]["listing"].get("listed_as") if path in self._tasks else None

    def _narrowed(self, path: str, within: Sequence[str | int]) -> str:
        """A reference to one item of a `for_each` uses none of the others, however its place is written.

        A `for_each` that did not complete is null as a whole, even if it holds items from an earlier try.
        """
        task = self._tasks.get(path)
        if not (task and within and task["for_each"] is not None and task["line"] is None):
            return path
        if task["status"] != "completed":
            return path
        try:
            item = references.follow(
                references.Reference(path, path, (within[0],)), lambda _: task["children"]
            )
        except references.UnresolvedError:
            return path
        return f"{path}/{item['id']}"

    def _is_later(self, path: str, failure: str) -> bool:
        task, other = self._tasks[top_id(failure)], self._tasks[top_id(path)]
        return plan_of(other) > plan_of(task) and not redone_since(task, other)

    def _next(self, paths: Iterable[str], users: edges.Graph | None = None) -> frozenset[str]:
        return frozenset(user for path in paths for user in (users or self._users).get(path, ()))

    def _reach(self, paths: Iterable[str], users: edges.Graph | None = None) -> set[str]:
        reached = edge = set(paths)
        while edge := set(self._next(edge, users) - reached):
            reached |= edge
        return reached

    def _add(
        self,
        task: TaskRecord,
        path: str,
        step: str,
        names: _Names,
        chosen_by: list[str],
        lists: Mapping[str, str | None],
    ) -> None:
        """`chosen_by` are the results that decided whether the tasks around this one ran, and how often."""

        def behind(*fields: str) -> list[str]:
            read = references.find([task[field] for field in fields])
            return [self._narrowed(one, found.path) for found in read for one in names.get(found.name, ())]

        def went_in() -> list[str]:
            """A model is shown the results that its task waits for, with or without a reference."""
            shown = () if is_direct(task) or task["line"] is not None else task["blocked_by"]
            return [*behind(*templated_fields(task)), *(one for name in shown for one in names.get(name, ()))]

        is_passed = task["cause"] == "condition"
        own_lists = behind("for_each")
        chosen_by = [*chosen_by, *behind("when"), *own_lists]
        self._steps[path] = step
        uses = self._uses[path] = []
        if is_passed or task["status"] == "completed":
            uses += chosen_by
        # A branch not taken is judged by its plan. Any parts that it holds are from an earlier try.
        parts = [] if is_passed else task["children"]
        if task["for_each"] is not None or task["block"] is not None:
            each = as_planned(task) | {"for_each": None, "block": None}
            state = (task["block"] or {}).get("state")
            carried = behind("args") if state else []
            uses += carried
            # Only `${t1}` numbers its items as `t1` does. `["${t1}"]` and `${t1[-1]}` are other lists.
            is_in_step = isinstance(task["for_each"], str) and not any(
                found.path for found in references.find(task["for_each"])
            )
            for part in parts or _not_due(task, [each]):
                uses.append(inner := f"{path}/{part['id']}")
                if path in self._planned_in:
                    self._planned_in[inner] = self._planned_in[path]
                seen = names.new_child({state: carried}) if state else names
                items = {one: f"{one}/{part['id']}" if is_in_step else None for one in own_lists}
                self._add(_as_written(part, each), inner, step, seen, chosen_by, {**lists, **items})
                carried = [inner]
                if state:
                    self._loops[inner] = [path]
        elif task["subtasks"] is not None:
            written = task["subtasks"] if isinstance(task["subtasks"], list) else []
            planned = {part["id"]: part for part in written}
            if not (written or is_passed):  # The model that plans them may write what it is shown into any.
                chosen_by = [*chosen_by, *went_in()]
            parts = parts or _not_due(task, written or [{"id": "planned"}])
            seen = names.new_child({part["id"]: [f"{path}/{part['id']}"] for part in parts})
            for part in parts:
                uses.append(inner := f"{path}/{part['id']}")
                if not written or path in self._planned_in:
                    self._planned_in[inner] = self._planned_in.get(path, path)
                part = _as_written(part, planned.get(part["id"], {}))
                # A first subtask is shown what its parent waits for.
                part["blocked_by"] = part["blocked_by"] or task["blocked_by"]
                self._add(part, inner, f"{step}/{part['id']}", seen, chosen_by, lists)
        elif is_passed or task["status"] == "completed":
            if not is_passed:
                uses += went_in()
            if not is_background(task):
                digest = None if is_passed else task["digest"]
                self.calls[path] = _Call(
                    task["tool"] or task["owner"], digest, lists, task["finished_at"] or 0
                )


def _as_written(part: TaskRecord, planned: Patch) -> TaskRecord:
    """The records of items and rounds leave out the plan, which their task holds once for all."""
    return part | as_planned(planned) | {"id": part["id"]}


def _not_due(task: TaskRecord, planned: Sequence[Patch]) -> list[TaskRecord]:
    """The parts of a branch not taken, or of a loop over nothing. They have no records."""
    has_ended = task["status"] == "completed" or task["cause"] == "condition"
    return [full(part | {"status": "skipped", "cause": "condition"}) for part in planned if has_ended]
