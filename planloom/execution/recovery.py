"""Finds the work that a batch need not do, because it was saved before a crash, a pause or an edit.

An edit of the state may put a half-done task off, skip it, or change what it does. One rule covers them all: the task
sits the batch out, and what it had done takes effect as the batch ends. If that is not the whole of it, its calls go on
the record and its writes into the state. Its saved results are *left over*, and stay within reach until it ends.
"""

import itertools
import math
from collections.abc import Container, Iterable, Mapping

from planloom.execution.outcome import Outcome, is_final, status_of
from planloom.execution.saved import Saved, calls_in, passed_over, read_saved, saved_in_this_batch, task_of
from planloom.plans.earlier_calls import merged, plan_of
from planloom.session.session import Session
from planloom.state.agent_state import all_tasks, current_tasks
from planloom.tasks.records import (
    UNFINISHED,
    Patch,
    TaskRecord,
    compact,
    failures_in,
    given_up,
    patched,
    reopened,
    walk,
)

_Results = dict[tuple[str, str], Outcome]
"""By the key of the work, and its digest."""


class Recovery:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._saved: dict[str, list[Outcome]] | None = None
        """By top-level task, what earlier attempts at this batch saved."""
        self._results: _Results = {}
        self._ran: set[str] = set()
        self.edited = {name for names in session.turn.left_over.values() for name in names}
        """The top-level tasks that did some work before an edit."""

    async def begin(self) -> set[str]:
        """Gives the tasks that sit the batch out. LangGraph starts an edited step afresh, and would run them again."""
        for saved in (await _left_over(self._session)).values():
            self._results |= _results(map(_without_effects, saved.outcomes))
        if self._session.was_edited:
            await self.recover()
        saved_now = self._saved or {}
        calls = (call for own in saved_now.values() for outcome in own for call in calls_in(outcome))
        made_in = max((call["plan"] for call in calls), default=math.inf)
        # An edit may have led to a revision, whose tasks would not know of these calls until they are on the record.
        later = (task["id"] for task in current_tasks(self._session.state) if plan_of(task) > made_in)
        return {*saved_now, *later}

    async def recover(self, *, with_past: bool = False) -> None:
        """Take up what earlier attempts at this batch saved: it is not run again, and it counts as spent."""
        if self._saved or (self._saved is not None and not with_past):
            return
        saved = await saved_in_this_batch(self._session, with_past=with_past)
        self._saved = {}
        for outcome in saved.outcomes:
            self.note_run(outcome["key"], outcome)
            if "digest" in outcome:
                self._saved.setdefault(task_of(outcome["key"]), []).append(outcome)
        self._results |= _results(saved.outcomes)
        self._session.meter.add(saved.usage())

    def recall(self, key: str, work_digest: str) -> Outcome | None:
        return self._results.get((key, work_digest))

    def note_run(self, path: str, outcome: Outcome) -> None:
        """A task or a part has run once it ends, or lists its parts anew. To wait for a person is not enough."""
        if "#" not in path and (is_final(outcome) or "children" in outcome.get("patch", {})):
            self._ran.add(path)

    def ran(self, outcomes: Mapping[str, Outcome]) -> set[str]:
        """The paths of the tasks and parts that have run, and whose records these outcomes hold."""
        return {path for path in self._ran if "digest" in outcomes.get(task_of(path), {})}

    def sat_out(self, outcomes: Mapping[str, Outcome]) -> set[str]:
        """The tasks that have saved work, and no outcome among these."""
        return {
            name for name in self._saved or () if not outcomes.get(name, {}).keys() - {"batch", "key", "work"}
        }

    def so_far(self, task: TaskRecord) -> Outcome:
        """What a task that sat the batch out had done."""
        saved = Saved((self._saved or {})[task["id"]])
        patch = saved.missing_calls(task)
        done = {one["key"] for one in saved.outcomes if status_of(one) == "completed"}
        if (children := _less_mended(task, task["id"], done)) != task["children"]:
            patch["children"] = list(map(compact, children))
        return saved.effects() | Outcome(patch=patch)

    def still_left_over(self, sat_out: Iterable[str], patches: Iterable[Patch]) -> dict[str, list[str]]:
        """The turn's `left_over`, after a batch that changes the tasks by these patches."""
        turn, tasks = self._session.turn, all_tasks(self._session.state)
        statuses = {task["id"]: task["status"] for task in (*tasks, *patches) if "status" in task}
        left = {
            key: [name for name in names if statuses.get(name) in UNFINISHED]
            for key, names in (turn.left_over | {turn.batch_key: list(sat_out)}).items()
        }
        return {key: names for key, names in left.items() if names}


async def off_the_record(session: Session) -> dict[str, Patch]:
    """By unfinished task, what it did before an edit that only its saved outcomes show."""
    tasks = [task for task in current_tasks(session.state) if task["status"] in UNFINISHED]
    by_id = {task["id"]: task for task in tasks}
    unseen: dict[str, Patch] = {}
    left_over = [
        _news_in(saved, tasks, set(session.turn.ran_since.get(key, ())))
        for key, saved in (await _left_over(session)).items()
    ]
    for saved in (*left_over, await passed_over(session)):
        for patch in saved.patches(tasks):
            if "status" in patch:
                task = by_id[patch["id"]]
                unseen[task["id"]] = patch | {"calls": merged(task["calls"], patched(task, patch)["calls"])}
    return unseen


def failures_if_closed(tasks: Iterable[TaskRecord], unseen: Mapping[str, Patch]) -> dict[str, Patch]:
    """For each unfinished task that holds a failure, on the record or off it, the change that fails it.

    It looks like work that has yet to run. So whatever would drop or skip it makes this change instead.
    """
    failed = {}
    for task in tasks:
        patch = unseen.get(task["id"], {})
        if task["status"] in UNFINISHED and failures_in(after := patched(task, patch)):
            is_half_done = after["status"] in UNFINISHED
            failed[task["id"]] = patch | (
                given_up(after, "failed", "a part of it failed") if is_half_done else {}
            )
    return failed


def keeping_failures(patches: Iterable[Patch], failures: Mapping[str, Patch]) -> list[Patch]:
    """The patches, except that a task among `failures` fails where it would be closed as if it had not run."""
    return [
        failures.get(patch["id"], patch)
        if patch.get("status") in ("deleted", "skipped") and patch.get("cause") != "condition"
        else patch
        for patch in patches
    ]


def _less_mended(task: TaskRecord, path: str, done: Container[str]) -> list[TaskRecord]:
    """The task's parts. One that failed, and is among the `done` since, is pending until its result is taken up."""
    parts = []
    for part in task["children"]:
        inner = f"{path}/{part['id']}"
        is_mended = part["status"] == "failed" and inner in done
        parts.append(
            patched(part, reopened(part) if is_mended else {"children": _less_mended(part, inner, done)})
        )
    return parts


def _news_in(saved: Saved, tasks: Iterable[TaskRecord], ran_since: Container[str]) -> Saved:
    """The outcomes, less those that the record of a part which has run since has overtaken."""
    parts = dict(walk(tasks))

    def is_news(key: str) -> bool:
        paths = itertools.accumulate(key.partition("#")[0].split("/"), "{}/{}".format)
        known = [path for path in paths if path in parts]
        # A whole that is half done says which parts it has, but may not have come to all of them.
        ended = [path for path in known if parts[path]["status"] not in UNFINISHED]
        return not any(path in ran_since for path in (*ended, *known[-1:]))

    return Saved([outcome for outcome in saved.outcomes if is_news(outcome["key"])])


async def _left_over(session: Session) -> dict[str, Saved]:
    """By its key, what each earlier batch saved of the tasks that sat it out, oldest first."""
    left = {}
    for batch_key, names in session.turn.left_over.items():
        saved = await read_saved(session.checkpoints, batch_key, has_ended=True)
        left[batch_key] = Saved([outcome for outcome in saved.outcomes if task_of(outcome["key"]) in names])
    return left


def _results(outcomes: Iterable[Outcome]) -> _Results:
    return {(o["key"], o["digest"]): o for o in outcomes if "digest" in o and is_final(o)}


def _without_effects(outcome: Outcome) -> Outcome:
    """They were applied when the outcome was left over."""
    kept = outcome.copy()
    kept.pop("updates", None)
    kept.pop("shown", None)
    kept.pop("requests", None)
    return kept
