"""Starts a parent's parts as there is room for them.

Under `invoke` a part that has started holds a thread, even while it waits for a slot. So a parent runs one part
on its own account, which rules out deadlock, and each further one takes a place that the whole batch shares.
The threads then depend on `max_concurrency` and on how deep the plan is, and not on how wide.
"""

import heapq
from concurrent.futures import Future
from dataclasses import dataclass

from langgraph.errors import GraphInterrupt

from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.execution.pieces import Ending
from planloom.runtime.driver import Work
from planloom.runtime.mailbox import Mailbox
from planloom.runtime.slots import Slots


@dataclass(frozen=True)
class Part:
    key: str
    title: str
    work: Work[Outcome]
    priority: int
    places: Slots
    """From `Batch.places_for`."""


class Dispatcher:
    """Runs up to `count` parts, each known by its index, in whatever order they are added."""

    def __init__(self, batch: Batch, count: int) -> None:
        self._batch = batch
        self._positions = batch.pieces.take_positions(count)
        self._waiting: dict[int, tuple[Part, Future[None]]] = {}
        """The parts that have not started, each with its request for a place."""
        self._by_urgency: list[tuple[int, int]] = []
        self._running = 0
        self._on_own_account: int | None = None
        self._has_failed = False
        self._news: Mailbox[tuple[int, Ending | None]] = Mailbox()
        """A part's index, with its ending, or with `None` when it has been given a place."""

    def add(self, index: int, part: Part) -> None:
        if self._has_failed:
            return
        request = part.places.request(part.priority)
        self._waiting[index] = part, request
        heapq.heappush(self._by_urgency, (-part.priority, index))
        request.add_done_callback(lambda _: None if request.cancelled() else self._news.put((index, None)))

    async def next_ended(self) -> tuple[int, Ending] | None:
        """Start what can start, and give the next part to end, or `None` when none is left.

        After an error no more parts start, but those that are running end, so that their outcomes are saved.
        """
        while self._waiting or self._running:
            if self._news.is_empty:  # Parts that have been given a place were first in line.
                self._start_on_own_account()
            index, ending = await self._news.get(self._batch.driver)
            if ending is None:
                if index in self._waiting:
                    self._start(index, has_place=True)
                continue
            self._running -= 1
            if index == self._on_own_account:
                self._on_own_account = None
            if (error := ending.exception()) and not isinstance(error, GraphInterrupt):
                if not isinstance(error, Exception):
                    raise error
                self._drop_waiting()
            return index, ending
        return None

    def _start_on_own_account(self) -> None:
        while self._on_own_account is None and self._by_urgency:
            index = heapq.heappop(self._by_urgency)[1]
            if index in self._waiting and self._waiting[index][1].cancel():
                self._on_own_account = index
                self._start(index, has_place=False)

    def _start(self, index: int, *, has_place: bool) -> None:
        part, _ = self._waiting.pop(index)
        self._running += 1
        ending = self._batch.pieces.start(
            self._positions[index], part.key, part.title, part.work, part.places if has_place else None
        )
        ending.add_done_callback(lambda _: self._news.put((index, ending)))

    def _drop_waiting(self) -> None:
        self._has_failed = True
        while self._waiting:
            part, request = self._waiting.popitem()[1]
            part.places.withdraw(request)
