"""The time that a program's computation reads.

It is the agent's clock, but for one case. A program that restates another would stamp its calls with a later time,
and so make each of them again. A reading that went into a call with side effects is therefore given again to the same
statement. Any other, such as a deadline for polling, is new.
"""

import datetime
import re
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.plans.earlier_calls import CallRecord, plan_of, starts_anew
from planloom.programs.record import handled, is_background, is_try
from planloom.programs.values import ERROR, TAG
from planloom.state.agent_state import current_tasks
from planloom.tasks import references
from planloom.tasks.records import TaskRecord, top_id, walk

_CLOCK_WORDS = re.compile("now|today")
_ROUND = re.compile(r"/\d+(?=/|$)")
_READINGS: weakref.WeakKeyDictionary[Batch, dict[bool, "_Readings"]] = weakref.WeakKeyDictionary()


def time_for(batch: Batch, path: str) -> datetime.datetime:
    """The time for the computation at `path`."""
    top = batch.scope.records[top_id(path)]
    if isinstance(restates := top["listing"].get("restates"), int):
        readings, is_anew = _READINGS.setdefault(batch, {}), starts_anew(top)
        if is_anew not in readings:
            readings[is_anew] = _Readings(batch, is_anew=is_anew)
        if (entry := readings[is_anew].given_again_at(path)) and entry["plan"] >= restates:
            moment = datetime.datetime.fromisoformat(entry["time"])
            if (offset := moment.utcoffset()) is not None and entry["zone"]:
                return moment.replace(tzinfo=datetime.timezone(offset, entry["zone"]))
            return moment
    return batch.settings.now()


def keep_time(outcome: Outcome, task: TaskRecord, given: Mapping[str, Any], now: datetime.datetime) -> None:
    """Put the time on the record of a computation that may have read it, in its own code or in a helper's."""
    helpers = (
        one["value"] for one in given.values() if isinstance(one, dict) and one.get(TAG) == "definition"
    )
    if any(_CLOCK_WORDS.search(str(code)) for code in (task["code"], *helpers)):
        outcome["patch"]["calls"] = [{"id": "clock", "time": now.isoformat(), "zone": now.tzname()}]


class _Readings:
    """The readings that went into the turn's calls, by statement and by the round of each loop around it."""

    def __init__(self, batch: Batch, *, is_anew: bool) -> None:
        tasks = [task for task in current_tasks(batch.session.state) if task["line"]]
        tasks = [task for task in tasks if not (is_anew and "is_carried" in task["listing"])]
        self._parts = dict(_planned(tasks))
        self._statements: dict[str, tuple[str, int]] = {}
        counts: Counter[tuple[int, str]] = Counter()
        for top in tasks:
            for place, part in _planned([top]):
                if is_background(part):
                    source = part.get("source") or ""
                    counts[plan_of(top), source] += 1
                    self._statements[place] = source, counts[plan_of(top), source]
        self._entries: dict[tuple[Any, ...], CallRecord] = {}
        readings = [
            (path, part["started_at"] or 0, entry | {"plan": plan_of(top)})
            for top in tasks
            for path, part in walk([top])
            for entry in part["calls"]
            if "time" in entry
        ]
        last_use = self._last_uses(batch, tasks) if readings else {}
        for path, read_at, entry in readings:
            if last_use.get(_place(path), -1) >= read_at:
                self._entries[self._key(path)] = entry

    def given_again_at(self, path: str) -> CallRecord | None:
        return self._entries.get(self._key(path))

    def _key(self, path: str) -> tuple[Any, ...]:
        rounds = (found[0] for found in _ROUND.finditer(path) if not self._is_try(path[: found.start()]))
        return self._statements.get(_place(path)), *rounds

    def _is_try(self, path: str) -> bool:
        """A `try` has one round, and a statement is the same with or without one around it."""
        return is_try(self._parts.get(_place(path), {}))

    def _last_uses(self, batch: Batch, tasks: Sequence[TaskRecord]) -> dict[str, float]:
        """For each part of the programs, when its value last went into a call that acted or was refused."""
        ended: dict[str, float] = {}
        for path, task in walk(tasks):
            was_started_once = task["tool"] in batch.settings.at_most_once and task["started_at"]
            if (
                was_started_once
                or task["cause"] == "rejected"
                or any("keys" in entry for entry in task["calls"])
            ):
                ended[_place(path)] = max(ended.get(_place(path), 0), task["finished_at"] or float("inf"))
        # A variable passes through blocks and shared groups under its name, so names are followed as well as ids.
        # A caught error is the value of the part that failed.
        by_name = {ERROR: [_place(path) for path, _ in handled(tasks)]}
        for place, part in self._parts.items():
            for name in (part["id"], *(part.get("binds") or ())):
                by_name.setdefault(name, []).append(place)
        uses: dict[str, float] = {}
        for call in sorted(ended, key=ended.__getitem__, reverse=True):
            waiting = [call]
            while waiting:
                if (place := waiting.pop()) not in uses and place in self._parts:
                    uses[place] = ended[call]
                    names = _names_read_by(self._parts[place])
                    waiting += (source for name in names for source in by_name.get(name, ()))
        return uses


def _place(path: str) -> str:
    """Where a task is written in its program: its path, less the rounds and items."""
    return _ROUND.sub("", path)


def _planned(tasks: Iterable[Mapping[str, Any]], prefix: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    for task in tasks:
        yield prefix + task["id"], task
        if isinstance(task.get("subtasks"), list):
            yield from _planned(task["subtasks"], f"{prefix}{task['id']}/")


def _names_read_by(part: Mapping[str, Any]) -> set[str]:
    """A condition only says whether a call is made, and a block only hands its variables on, so neither counts."""
    found = references.find([part.get("for_each"), None if part.get("block") else part.get("args")])
    return {name for one in found for name in (one.name, *one.path[:1]) if isinstance(name, str)}
