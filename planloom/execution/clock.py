"""The time that a program's computation reads.

It is the agent's clock, but for one case. A program that restates another would stamp its calls with a later time,
and so make each of them again. A reading that went into a call with side effects is therefore given again to the same
statement. Any other, such as a deadline for polling, is new.
"""

import datetime
import re
import weakref
from collections.abc import Mapping
from typing import Any

from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.execution.restating import Programs, place_of
from planloom.plans.earlier_calls import CallRecord, plan_of, starts_anew
from planloom.programs.record import is_background
from planloom.programs.values import TAG
from planloom.tasks.records import TaskRecord, top_id, walk

_CLOCK_WORDS = re.compile("now|today")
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
        self._programs = programs = Programs(batch, is_anew=is_anew)
        self._statements = programs.numbered(lambda part: part.get("source") if is_background(part) else None)
        self._entries: dict[tuple[Any, ...], CallRecord] = {}
        readings = [
            (path, part["started_at"] or 0, entry | {"plan": plan_of(top)})
            for top in programs.tasks
            for path, part in walk([top])
            for entry in part["calls"]
            if "time" in entry
        ]
        last_use = self._last_uses(batch) if readings else {}
        for path, read_at, entry in readings:
            if last_use.get(place_of(path), -1) >= read_at:
                self._entries[self._key(path)] = entry

    def given_again_at(self, path: str) -> CallRecord | None:
        return self._entries.get(self._key(path))

    def _key(self, path: str) -> tuple[Any, ...]:
        return self._statements.get(place_of(path)), *self._programs.rounds_of(path)

    def _last_uses(self, batch: Batch) -> dict[str, float]:
        """For each part of the programs, when its value last went into a call that acted or was refused."""
        ended: dict[str, float] = {}
        for path, task in walk(self._programs.tasks):
            was_started_once = task["tool"] in batch.settings.at_most_once and task["started_at"]
            if (
                was_started_once
                or task["cause"] == "rejected"
                or any("keys" in entry for entry in task["calls"])
            ):
                ended[place_of(path)] = max(ended.get(place_of(path), 0), task["finished_at"] or float("inf"))
        uses: dict[str, float] = {}
        for call in sorted(ended, key=ended.__getitem__, reverse=True):
            uses |= dict.fromkeys(self._programs.behind([call], but=uses), ended[call])
        return uses
