"""What a turn remembers of the calls that it has completed, so that a later plan does not make them again.

The plans of a turn are numbered from 0. Two fields of a task hold the memory, and their keys are saved.

`calls` has an entry for each call, and outlives a retry:

- `id` names one real start of the tool. A call that takes over its result has an entry with the same id.
- `plan` is the plan under which the entry was made.
- `keys` are digests of the tool and its arguments, as asked for and as a person edited them. Only a call that
  returned, and whose tool may have changed something, has them.
- `result`, and any `content` beside it, are left out while they are those of the task that holds the entry.
- `text` is what a model is shown in place of a result that is an artifact.
- `updates` are what a role's action wrote to its plan's state, which say where its output goes.
- `unfit` marks a result that was cut or that failed its task, or an `error` in place of one that could not be kept.
  It still beats repeating a known side effect.
- `steps_calls` are the completed calls of an `ask` that changed the plan. Its model is told of them when asked again.
- `senders` are the digests of the calls that sent something beside the data of an `ask` or an agent call.
- `before_edit` marks a call that was saved before an edit of the state, or a new request, broke its task off.
- `tool`, `args`, `status` and `error` describe a call that a model chose as the task ran. One to a made-up name
  has only the last two.
- `digest` is what a task that made that call would have. It is there only if `args` were cut.

A computation that may have read the clock has one entry, with the `time` and `zone` that it was given. An owner that
an edit or a new request broke off has one for each call that it had `begun`, as text. A task that owes an act has one
with digests of its `work` and of the calls that `failed`. It also names the calls and owners' parts that the act must
come `after`.

`listing` says how a top-level task came into the plan:

- `plan` is the last plan that listed it, and `written` the one that first listed this very work.
- `restates` is the id of the task that it widens or rewords, or the number of the first plan that it may be
  restating as a whole.
- `family` is the first task in the line that it tries again unchanged, even where `restates` is a number.
- `listed_as` is the id that the plan gave it, where an earlier turn holds that id.
- `kept` are the plans that listed it after it had completed.
- `redone_in` is the plan in which `redo` runs it again, and `is_carried` marks one that `redo` left as it was.
- `had_not_run` marks a task that `redo` runs for the first time.
- `had_failed` are the paths in it at which a call failed before a `redo`, so that a later plan may have retried it.
- `unreached` are its earlier forms that did not run, each a `task` that stood `since` one plan `until` another.
- `failed_in` are the plans under which it failed, before a later one rewrote or retried it.
- `last_failure` is how the call that it tries again had ended. A part that is tried again has one too.
- `added_after` is how many batches had ended when an edit of the state added it, or planned it anew.
- `created_by` is the task that added it while the plan ran.
"""

import threading
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from planloom.plans.positions import Position, Positions
from planloom.tasks.records import BEFORE_EDIT, UNFINISHED, TaskRecord, named, top_id, walk

CallRecord = dict[str, Any]
ADDED_AFTER = "added_after"
DROPPED_IN = "dropped_in"
FAILED_IN = "failed_in"
LAST_FAILURE = "last_failure"
_OF_THE_LAST_RUN = ("is_carried", "predates_redo", "had_not_run", DROPPED_IN, LAST_FAILURE)


def plan_of(task: TaskRecord) -> int:
    return int(task["listing"].get("plan", 0))


def family_of(task: TaskRecord) -> str:
    """The id of the first task in a line of tasks that each restate the last."""
    first = task["listing"].get("family", task["listing"].get("restates"))
    return first if isinstance(first, str) else str(task["id"])


def last_plan(tasks: Iterable[TaskRecord]) -> int:
    """The number of the latest plan, which may have listed nothing but tasks that had completed."""
    return max(
        (plan for task in tasks for plan in (plan_of(task), *task["listing"].get("kept", ()))), default=0
    )


def redone_listing(task: TaskRecord) -> dict[str, Any]:
    """The `listing` under which `redo` runs a task again. It stands to the turn's other plans as it did."""
    listing = {key: value for key, value in task["listing"].items() if key not in _OF_THE_LAST_RUN}
    fell_short = ((path, part) for path, part in walk([task]) if part["status"] in ("failed", "deleted"))
    failed = {path for path, part in fell_short if not part["children"]}
    if failed:
        listing["had_failed"] = sorted(failed.union(listing.get("had_failed", ())))
    if task["status"] == "skipped" and not completed_in(task):
        listing["had_not_run"] = True
    return listing | {"redone_in": plan_of(task)}


def awaits_redo(task: TaskRecord) -> bool:
    """Whether `redo` has yet to finish the task, and no later plan has taken it over."""
    return task["status"] in UNFINISHED and task["listing"].get("redone_in") == plan_of(task)


def running_plan(tasks: Sequence[TaskRecord]) -> int:
    """The number of the plan that is under way. `redo` goes through the turn's plans in order."""
    return min(map(plan_of, filter(awaits_redo, tasks)), default=last_plan(tasks))


def starts_anew(task: TaskRecord) -> bool:
    """Whether `redo` is running the task again, so that it has nothing from the tasks that were left as they were."""
    return task["listing"].get("redone_in") == plan_of(task) and "had_not_run" not in task["listing"]


def was_taken_out(task: TaskRecord) -> bool:
    """Whether the task is out of the plan. A skip that the run itself makes has a cause."""
    return task["status"] == "deleted" or (task["status"] == "skipped" and not task["cause"])


def with_results(task: TaskRecord) -> list[CallRecord]:
    """The task's own entries, made independent of its result, which is about to be cleared."""
    held = {"result": task["result"]} | ({} if task["status"] == "completed" else {"unfit": True})
    if content := task.get("content"):
        held["content"] = content
    return [held | entry if "keys" in entry and "result" not in entry else entry for entry in task["calls"]]


def completed_in(task: TaskRecord) -> list[CallRecord]:
    """The calls that are remembered anywhere in a task, each once, with their results."""
    found: dict[str, CallRecord] = {}
    for _, part in walk([task]):
        for entry in with_results(part):
            if "keys" in entry:
                first = found.get(entry["id"], entry)
                found[entry["id"]] = first | {"plan": max(first["plan"], entry["plan"])}
    return list(found.values())


def unused_in(task: TaskRecord) -> set[str]:
    """The calls from before an edit that a task only remembers: no result in it rests on them."""
    entries = [entry for _, part in walk([task]) for entry in part["calls"]]
    in_use = {entry["id"] for entry in entries if BEFORE_EDIT not in entry or _may_rest_on(task, entry)}
    return {entry["id"] for entry in entries} - in_use


def _may_rest_on(task: TaskRecord, entry: CallRecord) -> bool:
    """A model is told of the calls that it chose before, and need not ask for them again, if it still has the tool."""
    if task["status"] in UNFINISHED or "tool" not in entry:
        return False
    tools = named([task], "tool", "tools")
    return entry["tool"] in tools or not tools or bool(task["subtasks"] or task["owner"])


def _calls_of(task: TaskRecord) -> set[str]:
    """The calls that a task made or took over, without those that it or a part only remembers of an earlier form."""
    return {
        entry["id"]
        for _, part in walk([task])
        for entry in part["calls"]
        if "keys" in entry
        if entry["plan"] >= plan_of(task) or (part["status"] == "completed" and "result" not in entry)
    }


def _mended_by_redo(task: TaskRecord) -> set[str]:
    failed = set(task["listing"].get("had_failed", ()))
    parts = (part for path, part in walk([task] if failed else []) if path in failed)
    return {entry["id"] for part in parts for entry in part["calls"]}


def is_same_call(one: CallRecord, other: CallRecord) -> bool:
    return all(one.get(key) == other.get(key) for key in ("tool", "args", "digest"))


def merged(*lists: Iterable[CallRecord]) -> list[CallRecord]:
    """Entries in the order in which they were made. Of those with one id, the last stands."""
    return list({entry["id"]: entry for entries in lists for entry in entries}.values())


@dataclass
class _Start:
    """One real start of a tool, and all that the turn's tasks say of it."""

    entry: CallRecord
    last_plan: int
    families: set[str]
    had_failed_in: int | None = None
    """The plan in which `redo` made it, if it had failed there. The next plan to make it was trying it again."""
    is_carried: bool = True
    """Whether only tasks that `redo` left as they were have it."""


@dataclass(frozen=True)
class Wanted:
    """A call that is about to be made."""

    key: str
    site: str
    """The path of its task, and its place in a model step."""
    top: TaskRecord
    """The top-level task that it lies in."""
    own: Sequence[CallRecord]
    """The entries of its own task."""
    is_written: bool
    """Whether the plan spelled it out, as against a model choosing it while the task ran."""
    has_side_effects: bool
    only_words: bool = False
    """Whether it is an `ask` with no tools. Other words would make each call that had used its reply a new one."""
    senders: Sequence[str] = ()
    """The calls that its data was traced to. The same call may have traced more of them or fewer, but no others."""


class _Acts:
    """When the turn acted, and when each `ask` had its reply. That says whether a call may rest on a reply."""

    def __init__(self, tasks: Sequence[TaskRecord], undeclared: Container[str]) -> None:
        self.plans: set[int] = set()
        """Those in which a call with known side effects has completed."""
        self.replied_at: dict[str, float] = {}
        self.last_call_at = 0.0
        owned: set[str] = set()
        for path, part in walk(tasks):
            if part["owner"]:  # The record of an item does not name its owner.
                owned.update(inner for inner, _ in walk([part], path.removesuffix(part["id"])))
            for entry in (entry for entry in part["calls"] if "keys" in entry):
                if not ((tool := entry.get("tool", part["tool"])) or path in owned):
                    for key in entry["keys"]:
                        self.replied_at.setdefault(key, part["finished_at"] or 0)
                    continue
                self.last_call_at = max(self.last_call_at, part["started_at"] or 0)
                if tool and tool not in undeclared:
                    self.plans.add(entry["plan"])


class EarlierCalls:
    """Hands each completed call to at most one call of a later plan, so two equal calls in a plan stay two.

    Within a plan, a call belongs to the task that holds it, and one that no task holds is handed on in the same way.
    A task lets go of its calls if an edit has `released` it, and of those that it did not use once it is settled.
    Equal calls may ask in any order, so each is first offered its own, and then the one made at its position.
    """

    def __init__(
        self, tasks: Sequence[TaskRecord], released: Mapping[str, Iterable[str]], undeclared: Container[str]
    ) -> None:
        """`released` has, for each such task, the keys of the calls that it still spells out. It keeps those.

        Nothing is known of the side effects of the `undeclared` tools, so a later stage makes their calls again.
        """
        self._plan = running_plan(tasks)
        self._by_key: dict[str, list[_Start]] = {}
        self._taken: dict[str, str] = {}
        self._offered: set[tuple[str, str]] = set()
        """A top-level task, and a call that any part of it may have again."""
        self._let_go: set[tuple[str, str]] = set()
        """A released task, and a call that it no longer spells out."""
        self._lock = threading.Lock()
        self._positions = Positions(tasks)
        self._made_at: dict[Position, set[str]] = {}
        self._acts = _Acts(tasks, undeclared)
        for path, part in walk(tasks):
            if part["calls"] and (position := self._positions.at(path)):
                self._made_at.setdefault(position, set()).update(entry["id"] for entry in part["calls"])
        starts: dict[str, _Start] = {}
        used_by: dict[str, set[str]] = {}
        saved_for: dict[str, set[str]] = {}
        for task in tasks:
            kept_in = max((plan for plan in task["listing"].get("kept", ()) if plan <= self._plan), default=0)
            kept_calls, mended = _calls_of(task) if kept_in else (), _mended_by_redo(task)
            unused, to_keep = unused_in(task), Counter(released.get(task["id"], ()))
            for entry in completed_in(task):
                if (start := starts.get(entry["id"])) is None:
                    start = starts[entry["id"]] = _Start(entry, 0, set())
                    for key in entry["keys"]:
                        self._by_key.setdefault(key, []).append(start)
                if BEFORE_EDIT in entry:
                    self._offered.add((task["id"], entry["id"]))
                kept = kept_in if entry["id"] in kept_calls and "tool" not in entry else 0
                start.last_plan = max(start.last_plan, entry["plan"], kept)
                start.families.add(family_of(task))
                start.is_carried &= "is_carried" in task["listing"]
                if max(entry["plan"], kept) >= self._plan:
                    if task["id"] in released:
                        if to_keep[entry["keys"][0]]:
                            to_keep[entry["keys"][0]] -= 1
                            saved_for.setdefault(entry["id"], set()).add(task["id"])
                        else:
                            self._let_go.add((task["id"], entry["id"]))
                    elif entry["id"] not in unused:
                        used_by.setdefault(entry["id"], set()).add(task["id"])
                    elif task["status"] != "completed" and task["cause"] != "condition":
                        saved_for.setdefault(entry["id"], set()).add(task["id"])
                if entry["id"] in mended:
                    start.had_failed_in = plan_of(task)
        self._holders = saved_for | used_by
        """By call, the top-level tasks that hold it. One that has used it comes before one that may yet do so."""

    def reserve(self, entries: Iterable[Mapping[str, Any]], site: str) -> None:
        """Note that the call at `site` has these, so that no other call is given them.

        What a model chose under an earlier plan is never reserved: asked again, it may make the call anywhere.
        """
        with self._lock:
            for entry in entries:
                if "tool" not in entry or entry["plan"] == self._plan:
                    self._taken.setdefault(entry["id"], site)

    def take(self, wanted: Wanted) -> CallRecord | None:
        """The completed call that `wanted` is the same as, if there is one."""
        with self._lock:
            for start in self._same_calls(wanted):
                if self._taken.setdefault(start.entry["id"], wanted.site) == wanted.site:
                    return start.entry
        return None

    def may_have_acted_on(self, key: str) -> bool:
        """Whether an owner, or a call that may have side effects, has completed since this `ask` had its reply."""
        return self._acts.replied_at.get(key, 0) <= self._acts.last_call_at

    def count(self, key: str) -> int:
        """How many such calls have completed with a result that could be used."""
        return sum(not start.entry.get("unfit") for start in self._by_key.get(key, ()))

    def offer(self, entries: Iterable[CallRecord], site: str) -> None:
        """Note that a task made these calls before an edit, so that any part of it may have them again."""
        with self._lock:
            self._offered.update((top_id(site), entry["id"]) for entry in entries)

    def not_offered(self, entries: Iterable[CallRecord], site: str) -> list[CallRecord]:
        with self._lock:
            return [entry for entry in entries if (top_id(site), entry["id"]) not in self._offered]

    def still_held(self, entries: Iterable[CallRecord], top: str) -> list[CallRecord]:
        return [entry for entry in entries if (top, entry["id"]) not in self._let_go]

    def take_all(self, entries: Sequence[CallRecord], site: str) -> bool:
        """Give these calls to the work at `site`, unless other work has any of them."""
        with self._lock:
            takers = (self._taken.get(entry["id"], site) for entry in entries)
            top = top_id(site.partition("#")[0])
            if is_free := all(self._is_open_to(top, entry["id"]) for entry in entries) and all(
                taker == site or taker.startswith((f"{site}/", f"{site}#")) for taker in takers
            ):
                self._taken.update((entry["id"], site) for entry in entries)
        return is_free

    def _is_open_to(self, top: str, call: str) -> bool:
        return call not in self._holders or top in self._holders[call]

    def _same_calls(self, wanted: Wanted) -> Iterator[_Start]:
        plan, listing = plan_of(wanted.top), wanted.top["listing"]
        # A task that waited through a revision is still a call apart from those written beside it.
        written = listing.get("written", plan) if wanted.is_written else plan
        restates = listing.get("restates")
        own, is_redone = {entry["id"] for entry in wanted.own}, listing.get("redone_in") == plan
        is_anew = starts_anew(wanted.top)
        starts = [start for start in self._by_key.get(wanted.key, []) if not (is_anew and start.is_carried)]
        here = self._made_at.get(self._positions.at(wanted.site) or (), ())
        starts.sort(key=lambda start: (start.entry["id"] not in own, start.entry["id"] not in here))
        for start in starts:
            ours, theirs = set(wanted.senders), set(start.entry.get("senders", ()))
            if ours - theirs and theirs - ours:
                continue
            is_family = family_of(wanted.top) in start.families
            # `redo` clears what a task had taken over from the one that it tries again. And an edit may move a
            # written call to another part: one that stays where it was is reserved by the part that made it.
            is_own = start.entry["id"] in own or (
                is_family and ("redone_in" in listing or "tool" not in start.entry)
            )
            name, call = wanted.top["id"], start.entry["id"]
            # A revision lists anew all that is left to run, so without one it was an edit that let go of the call.
            is_loose = (name, call) in self._offered or (
                call not in self._holders and plan <= start.last_plan
            )
            is_spare = is_loose and self._is_open_to(name, call)
            if start.last_plan >= (plan if is_own else written) and not is_spare:
                continue
            is_restated = (
                is_family
                or is_spare
                or (wanted.only_words and start.last_plan in self._acts.plans)
                or (isinstance(restates, int) and start.last_plan >= restates)
                or (is_redone and start.last_plan == start.had_failed_in)
            )
            if wanted.has_side_effects or (is_restated and not start.entry.get("unfit")):
                yield start
