"""How a revision replaces the unfinished part of a turn's plan."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from planloom.plans.earlier_calls import (
    DROPPED_IN,
    FAILED_IN,
    LAST_FAILURE,
    completed_in,
    family_of,
    last_plan,
    merged,
    plan_of,
    with_results,
)
from planloom.plans.handover import (
    failure_noted,
    first_plan_behind,
    first_written,
    has_parts,
    how_far,
    is_open_retry,
    is_restated,
    own_work,
    parts_for,
)
from planloom.plans.mending import waiting_for_a_call
from planloom.plans.nulls import leaned_on
from planloom.plans.plan import Unnamed
from planloom.tasks import edges, references
from planloom.tasks.links import repointed
from planloom.tasks.records import (
    PLANNED_FIELDS,
    UNFINISHED,
    Patch,
    TaskRecord,
    achieved,
    as_planned,
    failures_in,
    free_id,
    full,
    given_up,
    patched,
    reopened,
    work_digest,
)


@dataclass
class Revision:
    """What a revised list of tasks changes."""

    patches: list[Patch] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    """Listed ids that had to be given fresh ones."""
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    retried: dict[str, str] = field(default_factory=dict)
    """Failed tasks that are listed again unchanged, each with a digest of its work and how far it got."""
    removed: list[str] = field(default_factory=list)
    drops_a_failure: bool = False
    """Whether a failed task is removed and not tried again, so that only a review can say if it was needed."""
    before: list[Patch] = field(default_factory=list)
    """The tasks that were changed or retried in place, as they stood, with their errors."""

    def has_new_work(self, retried_before: Collection[str]) -> bool:
        """A second try is worth making. A third that starts from the same failure is going round in circles."""
        return bool(self.added or self.changed or set(self.retried.values()) - set(retried_before))

    def answer(self, written: str | None, standing: str | None) -> str | None:
        """The plan's wording from here on. What was written for other tasks may no longer be true."""
        if written:
            renamed: str = references.rename(written, self.names)
            return renamed
        return None if self.added or self.changed or self.removed or self.names else standing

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


def revise(
    known: Sequence[TaskRecord], listed: Sequence[Patch], number: int, *, restates: int | None = None
) -> Revision:
    """Compare the work that a revision lists with the tasks of turn `number`."""
    reviser = _Reviser(known, listed, number, restates)
    by_id = {task["id"]: task for task in listed}
    for name in edges.order({task["id"]: task.get("blocked_by", []) for task in listed}):
        task = as_planned(repointed(by_id[name], reviser.revision.names))
        reviser.take(task, is_named=not isinstance(by_id[name], Unnamed))
    reviser.drop_the_rest()
    return reviser.revision


def follow(
    known: Sequence[TaskRecord], listed: Sequence[Patch], number: int, *, restates: int | None
) -> Revision:
    """Add a later program's tasks, whose ids are fresh, in place of what turn `number` has left undone.

    A program that follows a failure tends to restate its first lines, so it repeats no call that was completed
    under the plan `restates` or since. Under `redo`, a plan before that one may be the one that has just failed.
    """
    reviser = _Reviser(known, listed, number, restates)
    revision = reviser.revision
    revision.patches += [as_planned(task) | {"turn": number, "listing": reviser.listing} for task in listed]
    revision.added = [task["id"] for task in listed]
    reviser.drop_the_rest()
    return revision


class _Reviser:
    def __init__(
        self, known: Sequence[TaskRecord], listed: Sequence[Patch], number: int, restates: int | None
    ) -> None:
        self.revision = Revision()
        self._number = number
        self._current = {task["id"]: task for task in known if task["turn"] in (number, None)}
        self.plan = 1 + last_plan(self._current.values())
        behind = [
            first_plan_behind(task)
            for task in self._current.values()
            if task["line"] is not None and task["status"] == "failed"
        ] + ([] if restates is None else [restates])
        self.listing = {"plan": self.plan} | ({"restates": min(behind)} if behind else {})
        """A program that fell short gave its calls no ids to list them by, so any task may be restating one."""
        self._known = {task["id"] for task in known}
        self._leaned_on = leaned_on(list(self._current.values()))
        """These stay on the record, beside any retry, until what was built on their nulls has been done again."""
        self._listed = {task["id"]: work_digest(task) for task in listed}
        self._stored_as = {
            task["listing"]["listed_as"]: task
            for task in reversed(self._current.values())
            if "listed_as" in task["listing"] and task["status"] != "deleted"
            if task["id"] not in self._listed
        }
        """For an id that an earlier turn holds, the first task that this turn listed under it."""
        claimed = {task["id"] for name, task in self._stored_as.items() if name in self._listed}
        self._will_run: set[str] = set()
        self._kept: set[str] = set()
        self._latest = {
            family_of(task): task
            for task in self._current.values()
            if family_of(task) != task["id"]
            and task["status"] != "deleted"
            and task["id"] not in self._listed
        }
        """For a task that revisions have restated, its last form."""
        self._failed_work: dict[str, list[TaskRecord]] = {}
        """Failed tasks, and retries that have not run, whose ids the revision does not list, by their work."""
        self._done_work: dict[str, list[TaskRecord]] = {}
        """Completed tasks that the revision does not list as they were, by their work."""
        for task in self._current.values():
            if task["status"] == "completed" and self._listed.get(task["id"]) not in _work_done(task):
                self._done_work.setdefault(work_digest(task), []).append(task)
            is_listed = task["id"] in self._listed or task["id"] in claimed
            has_failed = task["status"] not in UNFINISHED and failures_in(task)
            if (has_failed or is_open_retry(task)) and not is_listed:
                self._failed_work.setdefault(work_digest(task), []).append(task)

    def take(self, task: Patch, *, is_named: bool) -> None:
        work = work_digest(task)
        listing = dict(self.listing)
        if not is_named and (task.get("tool") or has_parts(task)):
            listing["restates"] = 0  # No id tells it from the tasks before it, so it may be any of them.
        old = self._meant_by(task["id"], work, is_named)
        if old is not None and has_parts(task) and work not in _work_done(old):
            old = self._latest.pop(family_of(old), old)
        if old is None or old["status"] == "deleted":
            self._add(task, listing, self._failed(work) or (old if old and is_restated(old, task) else None))
            return
        same = work in _work_done(old)
        waits = not self._will_run.isdisjoint(task.get("blocked_by", ()))
        if (
            old["id"] in self._leaned_on
            and not is_settled(old)
            and not (same and old["status"] in UNFINISHED)
        ):
            self._add(task, listing, old)
        elif not is_settled(old) and (old["for_each"] == task.get("for_each") or not any(achieved([old]))):
            self._alias(task, old)
            self._replace(old, task, listing, same)
        elif not is_settled(old) or (failures_in(old) and (same or has_parts(task))):
            self._add(task, listing, old)
        elif same and not waits:
            self._alias(task, old)
            kept = [*old["listing"].get("kept", ()), self.plan]
            self.revision.patches.append({"id": old["id"], "listing": old["listing"] | {"kept": kept}})
        elif not same and is_restated(old, task) and (has_parts(task) or not waits):
            failed = self._failed(work)
            self._add(task, listing, failed or old, replaces=failed is not None)
        else:
            self._add(task, listing, self._failed(work))

    def _failed(self, work: str) -> TaskRecord | None:
        found = self._failed_work.get(work)
        return found.pop(0) if found else None

    def _meant_by(self, name: str, work: str, is_named: bool) -> TaskRecord | None:
        """The task that an id stands for. A model goes on calling it `t1` after it was stored as `t1_2`."""
        found = self._current.get(name) or (self._stored_as.get(name) if is_named else None)
        for number in itertools.count(2):
            if (later := f"{name}_{number}") not in self._known:
                break
            task = self._current.get(later)
            if task is None or later in self._listed or task["status"] == "deleted":
                continue
            if work in _work_done(task):
                found = task
        is_another = work not in _work_done(found) if found else not is_named
        if is_another and (done := self._done_work.get(work)):
            return done.pop(0)  # The list was numbered afresh, by the model or for want of ids.
        return found

    def _alias(self, task: Patch, old: TaskRecord) -> None:
        if old["id"] != task["id"]:
            self.revision.names[task["id"]] = old["id"]

    def _replace(self, old: TaskRecord, task: Patch, listing: dict[str, Any], same: bool) -> None:
        name = old["id"]
        self._will_run.add(name)
        if same:
            listing = listing | {"written": first_written(old, self.plan)}
        if same or own_work(old) == own_work(task):
            listing = listing | failure_noted(old)
        kept = old["listing"].keys() - {"written", LAST_FAILURE}
        listing = {key: value for key, value in old["listing"].items() if key in kept} | listing
        same = same and set(old["blocked_by"]) == set(task.get("blocked_by", ()))
        same = same and (old["on_error"], old["review"]) == (
            task.get("on_error", "fail"),
            task.get("review", False),
        )
        if same and old["status"] in UNFINISHED:
            self.revision.patches.append({"id": name, "listing": listing})
            return
        if old["status"] != "failed":
            form = {"task": as_planned(old), "since": plan_of(old), "until": self.plan}
            listing["unreached"] = [*listing.get("unreached", ()), form]
        else:
            listing[FAILED_IN] = [*listing.get(FAILED_IN, ()), plan_of(old)]
        if not same or old["status"] == "failed":
            self.revision.before.append(as_planned(old) | {"error": old["error"]})
        if not same:
            self.revision.changed.append(name)
        elif old["status"] == "failed":
            self.revision.retried[name] = how_far(old)
        complete: dict[str, Any] = dict(full(task))
        # The new work may drop any part, so the task itself takes over what its parts remember.
        calls = merged(with_results(old), completed_in(old))
        self.revision.patches.append(
            reopened(old)
            | {key: complete[key] for key in PLANNED_FIELDS}
            | {"children": parts_for(task, old), "calls": calls, "listing": listing}
        )

    def _add(
        self, task: Patch, listing: dict[str, Any], earlier: TaskRecord | None, *, replaces: bool = True
    ) -> None:
        """Add a task under a free id. It goes on from `earlier`, and repeats nothing that that one completed."""
        name = task["id"]
        if name in self._known:
            if name not in self._current:
                listing = listing | {"listed_as": name}
            name = free_id(name, self._known | self._listed.keys())
            self.revision.names[task["id"]] = name
        self._known.add(name)
        self._will_run.add(name)
        patch: Patch = task | {"id": name, "turn": self._number, "listing": listing}
        if earlier and work_digest(task) == work_digest(earlier) and failures_in(earlier):
            self.revision.retried[name] = how_far(earlier)
            patch["listing"] = listing | {
                "written": first_written(earlier, self.plan),
                "family": family_of(earlier),
            }
        else:
            self.revision.added.append(name)
        if earlier is not None:
            patch["listing"] = {"restates": family_of(earlier)} | patch["listing"]
            if work_digest(task) == work_digest(earlier):
                patch["listing"] |= failure_noted(earlier)
            of_lost_parts = [] if has_parts(task) else completed_in(earlier)
            patch |= {
                "children": parts_for(task, earlier),
                "calls": merged(with_results(earlier), of_lost_parts),
            }
            if not replaces:
                self._kept.add(earlier["id"])
            elif earlier["status"] != "deleted":
                patch["retry_of"] = earlier["id"]
        self.revision.patches.append(patch)

    def drop_the_rest(self) -> None:
        # A failure goes off the record only when something takes its place. A call does so once it is made.
        repairs = self.revision.has_new_work(())
        tried_again = {patch.get("retry_of") for patch in self.revision.patches}
        left_out = {
            name: task
            for name, task in self._current.items()
            if not (name in self._will_run or name in self._kept or is_settled(task))
            if repairs or task["status"] in UNFINISHED
        }
        failed = {name for name, task in left_out.items() if task["status"] == "failed"} - tried_again
        standing = waiting_for_a_call(failed, self._current.values())
        self.revision.removed += [name for name in left_out if name not in self._leaned_on & tried_again]
        self.revision.drops_a_failure = bool(failed)
        for name, task in left_out.items():
            if name in self._leaned_on:  # It is made up for by the plans since the first that left it out.
                patch = (
                    given_up(task, "failed", "a part of it failed") if task["status"] in UNFINISHED else {}
                )
                patch |= {"id": name, "listing": {DROPPED_IN: self.plan} | task["listing"]}
            elif name in standing:
                # Judged with a later plan's failure, it would take the retry of its correction for another's.
                first = task["listing"].get(DROPPED_IN, 0)
                since = first if first > plan_of(task) else self.plan
                patch = {"id": name, "listing": task["listing"] | {DROPPED_IN: since}}
            else:
                patch = given_up(task, "deleted", task["error"])
            self.revision.patches.append(patch)


def _work_done(task: TaskRecord) -> set[str]:
    """The digests of a task's work as it was planned and, if a person edited the call, as it ran."""
    edited = [] if task["edited_args"] is None else [{**task, "args": references.escape(task["edited_args"])}]
    return set(map(work_digest, [task, *edited]))
