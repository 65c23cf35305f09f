"""Finds the work that a batch need not do, because it was saved before a crash, a pause or an edit.

An edit of the state may put a half-done task off, skip it, or change what it does. One rule covers them all: the task
sits the batch out, and what it had done takes effect as the batch ends. If that is not the whole of it, its calls go on
the record and its writes into the state. Its saved results are *left over*, and stay within reach until it ends.
"""

import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from planloom.calls.effects import changes_the_plan
from planloom.execution.outcome import Outcome, is_empty, is_final, status_of
from planloom.execution.saved import (
    Saved,
    calls_in,
    passed_over,
    read_saved,
    saved_in_this_batch,
    task_of,
    work_label,
)
from planloom.plans.earlier_calls import CallRecord, completed_in, merged, plan_of, was_taken_out
from planloom.session.session import Session
from planloom.state.agent_state import all_tasks, current_tasks
from planloom.tasks.records import (
    BEFORE_EDIT,
    UNFINISHED,
    Patch,
    TaskRecord,
    compact,
    failures_in,
    full,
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
        self._cut_short: dict[str, Saved] = {}
        """By its key, what each batch that an edit cut short had saved, oldest first."""
        self.steps_calls: dict[str, list[CallRecord]] = {}
        """By a model step's `lasting_path`, its left-over calls that may have acted or that changed the plan."""
        self.edited = {name for names in session.turn.left_over.values() for name in names}
        """The top-level tasks that did some work before an edit."""
        self._tasks = {task["id"]: task for task in current_tasks(session.state)}
        self._outdated: Container[str] = ()
        self._spelled_out: Callable[[TaskRecord], list[str] | None] = lambda _: None
        self.released: dict[str, list[str]] = {}
        """The top-level tasks that were taken out, and half-done ones whose calls can be foreseen after an edit.

        Each has the keys of the calls that it still spells out. Any task may have its other calls.
        """
        self.undecided: dict[str, set[str]] = {}
        """The other half-done tasks, with the keys of the calls that they hold. Only running shows which they need."""
        self._has_old_calls = any(
            BEFORE_EDIT in call for task in self._tasks.values() for call in task["calls"]
        )

    @property
    def is_resumed(self) -> bool:
        """Whether an earlier attempt at this batch may have started calls that it never saved."""
        return self._saved is not None

    @property
    def may_have_spare_calls(self) -> bool:
        return self._has_old_calls or bool(self.released)

    async def begin(
        self, outdated: Container[str], spelled_out: Callable[[TaskRecord], list[str] | None]
    ) -> set[str]:
        """Gives the tasks that sit the batch out. LangGraph starts an edited step afresh, and would run them again.

        The `outdated` tasks are those whose record is of other work than they would do now.
        `spelled_out` gives the keys of a task's calls, if all are known.
        """
        self._outdated, self._spelled_out = outdated, spelled_out
        left_over = await _left_over(self._session)
        self._cut_short = left_over | {self._session.turn.batch_key: await passed_over(self._session)}
        for saved in left_over.values():
            self._results |= _results(map(_without_effects, saved.outcomes))
            for path, call in _steps_calls(saved.outcomes):
                self.steps_calls.setdefault(path, []).append(call)
        self._release()
        if self._session.was_edited:
            await self.recover()
        saved_now = self._saved or {}
        calls = (call for own in saved_now.values() for outcome in own for call in calls_in(outcome))
        made_in = max((call["plan"] for call in calls), default=math.inf)
        # An edit may have led to a revision, whose tasks would not know of these calls until they are on the record.
        later = (task["id"] for task in current_tasks(self._session.state) if plan_of(task) > made_in)
        has_worked = (name for name, own in saved_now.items() if any("digest" in one for one in own))
        return {*has_worked, *later}

    async def recover(self, *, with_past: bool = False) -> None:
        """Take up what earlier attempts at this batch saved: it is not run again, and it counts as spent."""
        if self._saved or (self._saved is not None and not with_past):
            return
        saved = await saved_in_this_batch(self._session, with_past=with_past)
        self._saved = {}
        for outcome in saved.outcomes:
            self.note_run(outcome["key"], outcome)
            if "digest" in outcome or is_final(outcome):  # A skip is no work, but it overtakes a failure.
                self._saved.setdefault(task_of(outcome["key"]), []).append(outcome)
        self._results |= _results(saved.outcomes)
        self._session.meter.add(saved.usage())
        self._release()

    def _release(self) -> None:
        self.released = {name: [] for name, task in self._tasks.items() if was_taken_out(task)}
        self.undecided = {}
        cut_short = self.edited.union(self._saved or () if self._session.was_edited else ())
        for name, task in self._tasks.items():
            is_edited = (
                name in cut_short or name in self._outdated or any(BEFORE_EDIT in c for c in task["calls"])
            )
            if is_edited and task["status"] in UNFINISHED and (calls := completed_in(self._with_saved(task))):
                if (keys := self._spelled_out(task)) is not None:
                    self.released[name] = keys
                elif held := {key for call in calls if call["plan"] == plan_of(task) for key in call["keys"]}:
                    self.undecided[name] = held

    def has_let_go(self, outcome: Outcome) -> bool:
        """Whether the outcome is of a task that has been taken out or rewritten since."""
        if (name := task_of(outcome["key"])) not in self.released:
            return False
        return was_taken_out(self._tasks[name]) or outcome.get("work") != work_label(self._tasks[name])

    def recall(self, key: str, work_digest: str) -> Outcome | None:
        return self._results.get((key, work_digest))

    def saved_whole(self, name: str, work_digest: str) -> Outcome | None:
        """The outcome of this work, if a task that sat the batch out had ended it in this very batch."""
        return _results((self._saved or {}).get(name, ())).get((name, work_digest))

    def note_run(self, path: str, outcome: Outcome) -> None:
        """A task or a part has run once it ends, or lists its parts anew. To wait for a person is not enough."""
        if "#" not in path and (is_final(outcome) or "children" in outcome.get("patch", {})):
            self._ran.add(path)

    def ran(self, outcomes: Mapping[str, Outcome]) -> set[str]:
        """The paths of the tasks and parts that have run, and whose records these outcomes hold."""
        return {path for path in self._ran if "digest" in outcomes.get(task_of(path), {})}

    def failures(self, outcomes: Mapping[str, Outcome]) -> dict[str, Patch]:
        """`failures_if_closed`, for the tasks as these outcomes leave them."""
        patches = {name: outcome["patch"] for name, outcome in outcomes.items() if "digest" in outcome}
        tasks = [patched(task, patches.get(task["id"], {})) for task in current_tasks(self._session.state)]
        ran, before = self.ran(outcomes), self._session.turn.ran_since
        ran_since = {key: ran.union(before.get(key, ())) for key in self._cut_short}
        return failures_if_closed(tasks, _unseen(tasks, self._cut_short, ran_since))

    def sat_out(self, outcomes: Mapping[str, Outcome]) -> set[str]:
        """The tasks that have saved work or a saved ending, and no outcome among these."""
        return {name for name in self._saved or () if is_empty(outcomes.get(name, {}))}

    def so_far(self, task: TaskRecord) -> Outcome:
        """What a task that sat the batch out had done."""
        saved = Saved((self._saved or {})[task["id"]])
        patch = saved.missing_calls(task)
        done = {one["key"] for one in saved.outcomes if _ended_well(one)}
        if (children := _less_mended(task, task["id"], done)) != task["children"]:
            patch["children"] = list(map(compact, children))
        return saved.effects() | Outcome(patch=patch)

    def with_saved_calls(self, task: TaskRecord) -> TaskRecord:
        """A task that was released hands its calls on at once, before this batch puts them on the record."""
        return self._with_saved(task) if task["id"] in self.released else task

    def _with_saved(self, task: TaskRecord) -> TaskRecord:
        own = (self._saved or {}).get(task["id"])
        return patched(task, Saved(own).missing_calls(task)) if own else task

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
    cut_short = await _left_over(session) | {session.turn.batch_key: await passed_over(session)}
    return _unseen(current_tasks(session.state), cut_short, session.turn.ran_since)


def _unseen(
    tasks: Iterable[TaskRecord], cut_short: Mapping[str, Saved], ran_since: Mapping[str, Iterable[str]]
) -> dict[str, Patch]:
    """Each part counts as it last ended, be that on the record or in any of the batches that were cut short."""
    left = {task["id"]: task for task in tasks if task["status"] in UNFINISHED}
    latest: list[Outcome] = []
    for key, saved in cut_short.items():
        news = _news_in(saved, left, set(ran_since.get(key, ())))
        latest = [*_not_redone(latest, news), *news]
    unseen = {}
    for patch in Saved(latest).patches(list(left.values())):
        if "status" in patch:
            task = left[patch["id"]]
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


def _ended_well(outcome: Outcome) -> bool:
    return status_of(outcome) == "completed" or outcome.get("patch", {}).get("cause") == "condition"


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


def _news_in(saved: Saved, tasks: Mapping[str, TaskRecord], ran_since: set[str]) -> list[Outcome]:
    """The outcomes of these tasks as they are now written, less those that the record of a later run has overtaken."""
    labels = {
        name: work_label(tasks[name]) for name in {task_of(o["key"]) for o in saved.outcomes} & tasks.keys()
    }
    parts = dict(walk(tasks[name] for name in labels))
    # A round is no task, so it is never noted as run. Its loop has passed every round up to the first open one.
    reached = ran_since | {
        f"{path}/{passed['id']}"
        for path, part in parts.items()
        if part["block"] and path in ran_since
        for passed in itertools.takewhile(lambda one: one["status"] not in UNFINISHED, part["children"])
    }

    def is_news(outcome: Outcome) -> bool:
        label = labels.get(task_of(outcome["key"]))
        if label is None or outcome.get("work", label) != label:
            return False
        if outcome.get("patch", {}).get("cause") == "dependency":
            return False  # It was never come to, so how it ended before still stands.
        paths = list(_paths_to(outcome["key"]))
        known = [path for path in paths if path in parts]
        ended = [path for path in known if parts[path]["status"] not in UNFINISHED]
        # A whole that is half done says which parts it has, but may not have come to all of them.
        # A loop lists only the rounds that it has come to, and a round leaves out a computation that it skipped.
        innermost = [] if parts[known[-1]]["block"] else known[-1:]
        return reached.isdisjoint((*ended, *innermost, paths[-1]))

    return list(filter(is_news, _with_parts(saved.outcomes)))


def _with_parts(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """One batch's outcomes, with one for each part of a whole that has ended, as if it had run in that batch.

    A batch may take up a saved whole without its parts. An outcome without a digest may date from before that, because
    a task that had done no new work starts again after an edit.
    """
    parts = {
        path: whole | Outcome(key=path, patch=part)
        for whole in filter(is_final, outcomes)
        for path, part in walk(full(whole["patch"])["children"], f"{whole['key']}/")
        if part["status"] not in UNFINISHED and not _is_round(part)
    }
    own = {one["key"] for one in outcomes if "digest" in one}
    kept = [one for one in outcomes if "digest" in one or one["key"] not in parts]
    return kept + [part for path, part in parts.items() if path not in own]


def _is_round(part: TaskRecord) -> bool:
    """Rounds and items are both numbered, but a round is no task, and has no outcome of its own."""
    return bool(part["id"].isdigit() and not part["attempts"] and "item" not in part["metadata"])


def _not_redone(earlier: Iterable[Outcome], later: Iterable[Outcome]) -> list[Outcome]:
    """The earlier outcomes, less those of whatever has ended again, of its parts and of the wholes around it."""
    ended = {outcome["key"] for outcome in later if is_final(outcome) and "#" not in outcome["key"]}
    begun = {path for key in ended for path in _paths_to(key)}
    return [one for one in earlier if one["key"] not in begun and ended.isdisjoint(_paths_to(one["key"]))]


def _paths_to(key: str) -> Iterable[str]:
    """The path of each task that an outcome's key lies in, outermost first."""
    return itertools.accumulate(key.partition("#")[0].split("/"), "{}/{}".format)


async def _left_over(session: Session) -> dict[str, Saved]:
    """By its key, what each earlier batch saved of the tasks that sat it out, oldest first."""
    left = {}
    for batch_key, names in session.turn.left_over.items():
        saved = await read_saved(session.checkpoints, batch_key, has_ended=True)
        left[batch_key] = Saved([outcome for outcome in saved.outcomes if task_of(outcome["key"]) in names])
    return left


def _results(outcomes: Iterable[Outcome]) -> _Results:
    return {(o["key"], o["digest"]): o for o in outcomes if "digest" in o and is_final(o)}


def _steps_calls(outcomes: Iterable[Outcome]) -> Iterator[tuple[str, CallRecord]]:
    for outcome in outcomes:
        if outcome.get("leaf") and (path := outcome.get("step") or outcome["key"].rpartition("#")[0]):
            edits = any(changes_the_plan(update) for _, update in outcome.get("updates", ()))
            calls = outcome.get("patch", {}).get("calls", ())
            yield from ((path, call) for call in calls if edits or "keys" in call)


def _without_effects(outcome: Outcome) -> Outcome:
    """They were applied, and its usage was counted, when the outcome was left over."""
    kept = outcome | Outcome(is_counted=True)
    kept.pop("updates", None)
    kept.pop("shown", None)
    kept.pop("requests", None)
    return kept
