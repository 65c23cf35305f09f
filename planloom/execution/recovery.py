"""Finds the work that a batch need not do, because it was saved before a crash, a pause or an edit.

An edit of the state may put a half-done task off, skip it, or change what it does. One rule covers them all: the task
sits the batch out, and what it had done takes effect as the batch ends. If that is not the whole of it, its calls go on
the record and its writes into the state. Its saved results are *left over*, and stay within reach until it ends.
"""

import math
from collections.abc import Iterable, Mapping

from planloom.execution.outcome import Outcome, is_final
from planloom.execution.saved import Saved, calls_in, read_saved, saved_in_this_batch, task_of
from planloom.plans.earlier_calls import DROPPED_IN, last_plan, plan_of
from planloom.session.session import Session
from planloom.state.agent_state import all_tasks, current_tasks
from planloom.tasks.records import UNFINISHED, Patch, TaskRecord, failures_in, patched

_Results = dict[tuple[str, str], Outcome]
"""By the key of the work, and its digest."""


class Recovery:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._saved: dict[str, list[Outcome]] | None = None
        """By top-level task, what earlier attempts at this batch saved."""
        self._results: _Results = {}
        self.edited = {name for names in session.turn.left_over.values() for name in names}
        """The top-level tasks that did some work before an edit."""

    async def begin(self) -> set[str]:
        """Gives the tasks that sit the batch out. LangGraph starts an edited step afresh, and would run them again."""
        for batch_key, names in self._session.turn.left_over.items():
            saved = await read_saved(self._session.checkpoints, batch_key, has_ended=True)
            left = (outcome for outcome in saved.outcomes if task_of(outcome["key"]) in names)
            self._results |= _results(map(_without_effects, left))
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
            if "digest" in outcome:
                self._saved.setdefault(task_of(outcome["key"]), []).append(outcome)
        self._results |= _results(saved.outcomes)
        self._session.meter.add(saved.usage())

    def recall(self, key: str, work_digest: str) -> Outcome | None:
        return self._results.get((key, work_digest))

    def sat_out(self, outcomes: Mapping[str, Outcome]) -> set[str]:
        """The tasks that have saved work, and no outcome among these."""
        return {
            name for name in self._saved or () if not outcomes.get(name, {}).keys() - {"batch", "key", "work"}
        }

    def so_far(self, task: TaskRecord) -> Outcome:
        """What a task that sat the batch out had done."""
        saved = Saved((self._saved or {})[task["id"]])
        return saved.effects() | Outcome(patch=self._unseen_failure(task, saved) or saved.missing_calls(task))

    def _unseen_failure(self, task: TaskRecord, saved: Saved) -> Patch:
        """A revision that took a failed task for one that had not run has left out a failure, and that stands."""
        state = self._session.state
        revisions = filter(self._session.turn.holds, state["tasks_context"].get("revisions", ()))
        if task["status"] != "deleted" or not any(task["id"] in one.get("removed", ()) for one in revisions):
            return {}
        [patch] = saved.patches([task | {"status": "pending"}])
        if not failures_in(patched(task, patch)):
            return {}
        if patch["status"] in UNFINISHED:
            patch |= {"status": "failed", "error": "a part of it failed"}
        return patch | {"listing": task["listing"] | {DROPPED_IN: last_plan(current_tasks(state))}}

    def still_left_over(self, sat_out: Iterable[str], patches: Iterable[Patch]) -> dict[str, list[str]]:
        """The turn's `left_over`, after a batch that changes the tasks by these patches."""
        turn, tasks = self._session.turn, all_tasks(self._session.state)
        statuses = {task["id"]: task["status"] for task in (*tasks, *patches) if "status" in task}
        left = {
            key: [name for name in names if statuses.get(name) in UNFINISHED]
            for key, names in (turn.left_over | {turn.batch_key: list(sat_out)}).items()
        }
        return {key: names for key, names in left.items() if names}


def _results(outcomes: Iterable[Outcome]) -> _Results:
    return {(o["key"], o["digest"]): o for o in outcomes if "digest" in o and is_final(o)}


def _without_effects(outcome: Outcome) -> Outcome:
    """They were applied when the outcome was left over."""
    kept = outcome.copy()
    kept.pop("updates", None)
    kept.pop("shown", None)
    kept.pop("requests", None)
    return kept
