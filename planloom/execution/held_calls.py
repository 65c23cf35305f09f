"""Keeps the arguments of an owner's call from changing while a person decides on it.

The owner's middleware runs again on resume, and may put a new request id or time into the call. An answer covers only
what was shown, so such a call could never be approved.
"""

import base64
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from planloom.errors import PlanloomError
from planloom.tasks.records import Patch
from planloom.tasks.values import as_json, digest, shorten, to_json

Args = dict[str, Any]
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Held(TypedDict):
    args: Args
    is_done: bool


class MixedUpCallsError(PlanloomError):
    """A call that was taken for the held one, changed, has turned out to be another."""


class HeldCalls:
    """A `place` is one call by the owner's model. Middleware may make several of it, to retry it or to split it.

    On resume it may also leave some out, add some, or make them in another order.
    """

    def __init__(self, attempts: Sequence[Patch]) -> None:
        self._before: dict[str, list[Held]] = {
            place: calls for attempt in attempts for place, calls in attempt.get("held", ())
        }
        self._taken_by: dict[tuple[str, int], Args] = {}
        self._started: dict[str, list[Held]] = {}
        self._lock = threading.Lock()
        self.paused: list[list[Any]] = []
        """Each place that has paused in this attempt, with its calls. The attempt saves them as `held`."""

    def start(self, place: str, name: str, args: Args) -> Held:
        """The call to go on with, as JSON: the one from before the pause that this is most like, or else itself."""
        now = to_json(args)
        with self._lock:
            held = Held(args=self._take(place, name, now), is_done=False)
            self._started.setdefault(place, []).append(held)
        return held

    def _take(self, place: str, name: str, now: Args) -> Args:
        if not (before := self._before.get(place)):
            return now
        values = set(_values_in(now))
        likeness = [(one["args"] == now, len(values.intersection(_values_in(one["args"])))) for one in before]
        best = max(likeness)
        is_unchanged, likeliest = best[0], [at for at, each in enumerate(likeness) if each == best]
        if not is_unchanged and len(likeliest) > 1 and any(before[at]["is_done"] for at in likeliest):
            return now  # A guess could repeat a finished call in place of this one.
        for at in likeliest:
            if (place, at) not in self._taken_by:
                self._taken_by[place, at] = now
                return before[at]["args"]
        if is_unchanged and (other := self._taken_by[place, likeliest[0]]) != now:
            raise MixedUpCallsError(
                f"{name}({shorten(as_json(other), 200)}) was not made: middleware added it on resume, and it was "
                f"taken for {name}({shorten(as_json(now), 200)}), which had been held since the pause"
            )
        return now

    def pause(self, place: str) -> None:
        self.paused.append([place, self._started[place]])


def with_unchanged(held: Args, own: Args) -> Args:
    """`held`, with each argument that has not changed as it is in `own`. As JSON, it is still `held`."""
    if as_json(held) == as_json(to_json(own)):
        return own
    shared = held.keys() & own.keys()
    return held | {name: own[name] for name in shared if as_json(held[name]) == as_json(to_json(own[name]))}


def revived(held: Any, own: Any) -> Any:
    """`held`, with the objects that JSON could not keep taken from the call's `own` arguments."""
    now = to_json(own)
    if as_json(held) == as_json(now):
        return own
    if isinstance(held, dict) and isinstance(own, dict):
        return {key: revived(value, own[key]) if key in own else value for key, value in held.items()}
    if isinstance(held, list) and isinstance(own, list) and len(held) == len(own):
        return list(map(revived, held, own))
    if isinstance(held, str) and isinstance(own, bytes):
        encoded = held.removeprefix("base64:")
        return held.encode() if encoded == held else base64.b64decode(encoded)
    # Of an object such as a client, only its class and its address were shown.
    is_object = isinstance(held, str) and isinstance(now, str) and not isinstance(own, str)
    return own if is_object and _ADDRESS.sub("", held) == _ADDRESS.sub("", now) else held


def _values_in(value: Any, *path: str | int) -> Iterator[str]:
    """A digest of each value, at any depth, with where it lies."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _values_in(item, *path, key)
    else:
        yield digest(path, value)
