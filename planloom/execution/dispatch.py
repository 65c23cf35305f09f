"""Starts a parent's parts as there is room for them.

Under `invoke` a part that has started holds a thread, even while it waits for a slot. So a parent runs one part
on its own account, which rules out deadlock, and each further one takes a place that the whole batch shares.
The threads then depend on `max_concurrency` and on how deep the plan is, and not on how wide.
"""

import functools
import heapq
from concurrent.futures import Future
from dataclasses import dataclass, field

from langgraph.errors import GraphInterrupt

from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.execution.pieces import Ending
from planloom.runtime.driver import Work
from planloom.runtime.mailbox import Mailbox
from planloom.runtime.slots import Slots


@dataclass(frozen=True, slots=True)
class Part:
    key: str
    title: str
    work: Work[Outcome]
    priority: int
    places: Slots
    """From `Batch.places_for`."""


@dataclass
class _Line:
    """The parts that wait for the same places. Only one of them has asked for a place."""

    parts: list[tuple[int, int, Part]] = field(default_factory=list)
    """A heap, with the most urgent first."""
    request: Future[None] | None = None


class Dispatcher:
    """Runs up to `count` parts, each known by its index, in whatever order they are added."""

    def __init__(self, batch: Batch, count: int) -> None:
        self._batch = batch
        self._positions = batch.pieces.take_positions(count)
        self._lines: dict[Slots, _Line] = {}
        self._running = 0
        self._on_own_account: int | None = None
        self._has_failed = False
        self._news: Mailbox[tuple[int, Ending] | None] = Mailbox()
        """A part's index with its ending, or `None` when a request for a place has been granted."""

    def add(self, index: int, part: Part) -> None:
        if not self._has_failed:
            line = self._lines.get(part.places) or self._lines.setdefault(part.places, _Line())
            heapq.heappush(line.parts, (-part.priority, index, part))

    async def next_ended(self) -> tuple[int, Ending] | None:
        """Start what can start, and give the next part to end, or `None` when none is left.

        After an error no more parts start, but those that are running end, so that their outcomes are saved.
        """
        try:
            while True:
                self._start_what_can()
                if not self._running:
                    return None
                if news := await self._news.get(self._batch.driver):
                    return self._note(*news)
        except BaseException:
            self._drop_waiting()
            raise

    def _note(self, index: int, ending: Ending) -> tuple[int, Ending]:
        self._running -= 1
        if index == self._on_own_account:
            self._on_own_account = None
        if isinstance(ending, BaseException) and not isinstance(ending, GraphInterrupt):
            if not isinstance(ending, Exception):
                raise ending
            self._drop_waiting()
        return index, ending

    def _start_what_can(self) -> None:
        for places, line in self._lines.items():
            while line.parts and self._takes_place(places, line):
                self._start(line, places)
        if self._on_own_account is None and (lines := [line for line in self._lines.values() if line.parts]):
            self._on_own_account = self._start(min(lines, key=lambda line: line.parts[0][:2]), None)
        for places, line in self._lines.items():
            if line.request and not line.parts:
                places.withdraw(line.request)
                line.request = None

    def _takes_place(self, places: Slots, line: _Line) -> bool:
        if line.request is None:
            if places.take_if_free():
                return True
            line.request = places.request(line.parts[0][2].priority)
            line.request.add_done_callback(lambda _: self._news.put(None))
        if not line.request.done():
            return False
        line.request = None
        return True

    def _start(self, line: _Line, place: Slots | None) -> int:
        _, index, part = heapq.heappop(line.parts)
        self._running += 1
        on_end = functools.partial(self._report, index)
        self._batch.pieces.start(self._positions[index], part.key, part.title, part.work, on_end, place)
        return index

    def _report(self, index: int, ending: Ending) -> None:
        self._news.put((index, ending))

    def _drop_waiting(self) -> None:
        self._has_failed = True
        while self._lines:
            places, line = self._lines.popitem()
            if line.request:
                places.withdraw(line.request)
