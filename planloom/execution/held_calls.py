"""Keeps the arguments of an owner's call from changing while a person decides on it.

The owner's middleware runs again on resume, and may put a new request id or time into the call. An answer covers only
what was shown, so such a call could never be approved.
"""

import threading
from collections.abc import Sequence
from typing import Any

from planloom.tasks.records import Patch
from planloom.tasks.values import as_json, to_json

Args = dict[str, Any]


class HeldCalls:
    """A `place` is one call by the owner's model. Middleware may make several of it, to retry it or to split it."""

    def __init__(self, attempts: Sequence[Patch]) -> None:
        self._before: dict[str, list[Args]] = {
            place: list(calls) for attempt in attempts for place, calls in attempt.get("held", ())
        }
        self._started: dict[str, list[Args]] = {}
        self._lock = threading.Lock()
        self.paused: list[list[Any]] = []
        """Each place that has paused in this attempt, with its calls. The attempt saves them as `held`."""

    def start(self, place: str, args: Args) -> Args:
        """The arguments to go on with: those that the call had before the pause, or else its own."""
        now = to_json(args)

        def unchanged(then: Args) -> set[str]:
            return {name for name in then.keys() & now.keys() if as_json(then[name]) == as_json(now[name])}

        with self._lock:
            before = self._before.get(place, [])
            # Middleware may leave out the calls that it has finished.
            then: Args = max(before, key=lambda one: len(unchanged(one)), default=now)
            if before:
                del before[: before.index(then) + 1]
            self._started.setdefault(place, []).append(then)
        return then | {name: args[name] for name in unchanged(then)}

    def pause(self, place: str) -> None:
        self.paused.append([place, self._started[place]])
