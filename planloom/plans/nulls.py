"""What was built on the null of a task that failed under `on_error: continue`. A retry alone does not mend that."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence

from planloom.plans.earlier_calls import plan_of
from planloom.tasks import edges, references
from planloom.tasks.links import reads
from planloom.tasks.records import Patch, TaskRecord, failures_in, work_digest


def ended_on(task: TaskRecord) -> list[str]:
    """The tasks whose results went into this one's result, or into the choice not to run it."""
    if task["cause"] == "condition":
        used = [found.name for found in references.find(task["when"])]
    else:
        used = reads(task) if task["status"] == "completed" else []
    return [name for name in used if name in task["blocked_by"]]


class Nulls:
    """Compares what a turn's `tasks` built on nulls with what a revision has `listed`."""

    def __init__(self, tasks: Mapping[str, TaskRecord], listed: Sequence[Patch]) -> None:
        self._tasks, self._listed = tasks, listed

    @functools.cached_property
    def _uses(self) -> dict[str, list[str]]:
        return {name: ended_on(task) for name, task in self._tasks.items()}

    @functools.cached_property
    def _graph(self) -> dict[str, list[str]]:
        return {task["id"]: task.get("blocked_by", []) for task in self._listed}

    @functools.cached_property
    def _by_work(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for task in self._listed:
            found.setdefault(work_digest(task), []).append(task["id"])
        return found

    def is_leaned_on(self, failed: TaskRecord, retry: str | None) -> bool:
        """Whether the list that tries it again as `retry` leaves out work that used its null, however indirectly.

        A model may renumber its tasks, so an id alone does not say that the work is there, nor a new id that it is not.
        Without a `retry`, only the very same work counts as one.
        """
        if not failures_in(failed):
            return False
        name, same = failed["id"], self._by_work.get(work_digest(failed))
        if same and retry not in same:
            retry = same[0]
        if retry is None or retry not in self._graph:
            return False
        is_used = any(name in self._uses.get(user, ()) for user in failed["blocks"])
        return (is_used and self._leaves_out_users(name, retry)) or self._is_leaned_on_inside(failed, retry)

    def _is_leaned_on_inside(self, failed: TaskRecord, retry: str) -> bool:
        """The same question for its subtasks, whose users may now follow the whole."""
        if failed["subtasks"] is None or failed["block"] is not None:
            return False
        subtasks = next(task for task in self._listed if task["id"] == retry).get("subtasks")
        if not isinstance(subtasks, list):
            return False
        after, inner = edges.downstream(self._graph, [retry]) - {retry}, [sub["id"] for sub in subtasks]
        # What followed the whole before is listed for its own sake, and stands in for no subtask.
        followers = edges.downstream(edges.graph_of(self._tasks.values()), [failed["id"]]) - {failed["id"]}
        own = {(self._first_id(name), self._tasks[name]["tool"]) for name in followers}
        moved = [
            task | {"blocked_by": inner}
            for task in self._listed
            if task["id"] in after and (self._first_id(task["id"]), task.get("tool")) not in own
        ]
        listed = [*moved, *subtasks]
        for group in [failed] if failed["for_each"] is None else failed["children"]:
            parts = edges.mirrored(group["children"])
            nulls = Nulls({part["id"]: part for part in parts}, listed)
            if any(nulls.is_leaned_on(part, part["id"]) for part in parts):
                return True
        return False

    def _leaves_out_users(self, name: str, retry: str) -> bool:
        users = edges.downstream(self._uses, [name]) - {name}
        missing = {self._first_id(user): self._tasks[user]["tool"] for user in users}
        after = edges.downstream(self._graph, [retry]) - {retry}
        # What still names the failed task, and not its retry, goes on resting on the null.
        stale = set() if name in self._graph else edges.downstream(self._graph | {name: []}, [name]) - after
        renumbered: Counter[str | None] = Counter()
        for task in self._listed:
            user, tool = self._first_id(task["id"]), task.get("tool")
            if user in missing and missing[user] == tool and task["id"] not in stale:
                del missing[user]
            elif task["id"] in after:
                renumbered[tool] += 1
        # One that waits for the retry under its old id may also have been given another tool.
        return bool(Counter(tool for user, tool in missing.items() if user not in after) - renumbered)

    def _first_id(self, name: str) -> str:
        """`t2` for the `t2_2` that an earlier revision stored when it listed `t2` again."""
        stem, _, number = name.rpartition("_")
        first, task = self._tasks.get(stem), self._tasks.get(name)
        is_later = first and task and first["tool"] == task["tool"] and plan_of(first) < plan_of(task)
        return self._first_id(stem) if is_later and number.isdigit() else name
