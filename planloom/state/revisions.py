"""How a revision replaces the unfinished part of a turn's plan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from planloom.state import edges
from planloom.state.records import (
    PLANNED_FIELDS,
    UNFINISHED,
    Patch,
    TaskRecord,
    as_planned,
    full,
    holes,
    patched,
    reopened,
    repointed,
    work_digest,
)
from planloom.state.turns import free_id


@dataclass
class Revision:
    """What a revised list of tasks changes."""

    patches: list[Patch] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    """Listed ids that had to be given fresh ones."""
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    retried: dict[str, str] = field(default_factory=dict)
    """Failed tasks that are listed again unchanged, with the digests of their work."""
    removed: list[str] = field(default_factory=list)
    before: list[Patch] = field(default_factory=list)
    """The tasks that were changed or retried in place, as they stood, with their errors."""

    def has_new_work(self, retried_before: Collection[str]) -> bool:
        """A second try of the same call is worth making once. A third is going round in circles."""
        return bool(self.added or self.changed or set(self.retried.values()) - set(retried_before))

    def changes(self) -> dict[str, Any]:
        return {
            "added": self.added,
            "changed": self.changed,
            "retried": list(self.retried),
            "removed": self.removed,
            "before": self.before,
        }


def is_settled(task: TaskRecord) -> bool:
    """Whether a revision keeps the task, listed or not."""
    return task["status"] in ("completed", "deleted") or task["cause"] == "condition"


def referable(known: Sequence[TaskRecord]) -> dict[str, TaskRecord]:
    """The tasks as a revision finds them: unfinished ones are gone unless it lists them again."""
    return {
        task["id"]: patched(task, {"status": "deleted"}) if task["status"] in UNFINISHED else task
        for task in known
    }


def revise(known: Sequence[TaskRecord], listed: Sequence[Patch], number: int) -> Revision:
    """Compare the work that a revision lists with the tasks of turn `number`."""
    reviser = _Reviser(known, listed, number)
    by_id = {task["id"]: task for task in listed}
    for name in edges.order({task["id"]: task.get("blocked_by", []) for task in listed}):
        reviser.take(as_planned(repointed(by_id[name], reviser.revision.names)))
    reviser.drop_the_rest()
    return reviser.revision


class _Reviser:
    def __init__(self, known: Sequence[TaskRecord], listed: Sequence[Patch], number: int) -> None:
        self.revision = Revision()
        self._number = number
        self._current = {task["id"]: task for task in known if task["turn"] in (number, None)}
        self._known = {task["id"] for task in known}
        self._listed = {task["id"] for task in listed}
        self._will_run: set[str] = set()
        self._failed_work = {
            work_digest(task): task
            for task in self._current.values()
            if task["status"] == "failed" and task["id"] not in self._listed
        }

    def take(self, task: Patch) -> None:
        old = self._current.get(task["id"])
        work = work_digest(task)
        same = old is not None and work_digest(old) == work
        if old is not None and not is_settled(old):
            self._replace(old, task, same, work)
        elif old is None or old["status"] == "deleted" or not same:
            self._add(task, self._failed_work.get(work), work)
        elif holes(old):
            self._add(task, old, work)
        elif not self._will_run.isdisjoint(task.get("blocked_by", ())):
            self._add(task, None, work)

    def _replace(self, old: TaskRecord, task: Patch, same: bool, work: str) -> None:
        name = old["id"]
        self._will_run.add(name)
        same = same and set(old["blocked_by"]) == set(task.get("blocked_by", ()))
        same = same and (old["on_error"], old["review"]) == (
            task.get("on_error", "fail"),
            task.get("review", False),
        )
        if same and old["status"] in UNFINISHED:
            return
        if not same or old["status"] == "failed":
            self.revision.before.append(as_planned(old) | {"error": old["error"]})
        if not same:
            self.revision.changed.append(name)
        elif old["status"] == "failed":
            self.revision.retried[name] = work
        complete: dict[str, Any] = dict(full(task))
        self.revision.patches.append(reopened(old) | {key: complete[key] for key in PLANNED_FIELDS})

    def _add(self, task: Patch, earlier_try: TaskRecord | None, work: str) -> None:
        name = task["id"]
        if name in self._known:
            name = free_id(name, self._known | self._listed)
            self.revision.names[task["id"]] = name
        self._known.add(name)
        self._will_run.add(name)
        patch = task | {"id": name, "turn": self._number}
        if earlier_try is None:
            self.revision.added.append(name)
        else:
            self.revision.retried[name] = work
            patch |= {"retry_of": earlier_try["id"], "children": reopened(earlier_try)["children"]}
        self.revision.patches.append(patch)

    def drop_the_rest(self) -> None:
        # A failure goes off the record only when something is planned in its place.
        repairs = self.revision.has_new_work(())
        for name, task in self._current.items():
            if (
                name not in self._will_run
                and not is_settled(task)
                and (repairs or task["status"] in UNFINISHED)
            ):
                self.revision.removed.append(name)
                self.revision.patches.append({"id": name, "status": "deleted", "transcript": []})
