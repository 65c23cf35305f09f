"""Starts pieces of work that are saved on their own, and keeps the work from running ahead of its saves.

A piece has ended only once its outcome is in the database, so nothing is ever built on an outcome that a crash
could lose. And only so many calls may be started and not yet saved, which is all that a crash can repeat.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import re
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langgraph.errors import GraphInterrupt

from planloom.adapter.task_calls import start_at
from planloom.adapter.watched_saver import Saves
from planloom.execution.outcome import Outcome, status_of
from planloom.execution.stopping import StopFlag
from planloom.runtime.driver import Driver, Future, Work
from planloom.runtime.slots import Slots

# For each call that may run, one more may be on its way to the database.
UNSAVED_PER_SLOT = 2
_NOT_IN_NAMES = re.compile(r"[|:\s]+")

Ending = Outcome | BaseException
"""How a piece ended: with an outcome that is saved, or with what it raised."""


@dataclass(slots=True)
class _Piece:
    positions_taken: int = 0
    is_unsaved_call: bool = False
    saved: concurrent.futures.Future[None] | None = None
    place: Slots | None = None


_RUNNING: ContextVar[_Piece] = ContextVar("planloom_piece")


class _Bursts:
    """Makes room for new work in bursts while saves are queued.

    Starting one task after each save costs far more processor time than starting many together.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._saves_queued = 0
        self._waiting: list[Callable[[], None]] = []
        self._lock = threading.Lock()

    def save_began(self) -> None:
        with self._lock:
            self._saves_queued += 1

    def put_off(self, free_room: Callable[[], None], *, save_ended: bool) -> None:
        with self._lock:
            self._saves_queued -= save_ended
            self._waiting.append(free_room)
            if self._saves_queued and len(self._waiting) < self._size:
                return
            due, self._waiting = self._waiting, []
        for free in due:
            free()


class Pieces:
    def __init__(
        self, batch_key: str, driver: Driver, stop: StopFlag, saves: Saves | None, max_concurrency: int
    ) -> None:
        """`saves` is `None` where outcomes are not saved as they come."""
        self._batch_key, self._driver, self._stop, self._saves = batch_key, driver, stop, saves
        self._unsaved_calls = Slots(UNSAVED_PER_SLOT * max_concurrency)
        self._bursts = _Bursts(max_concurrency)

    @contextlib.contextmanager
    def outermost(self) -> Iterator[None]:
        """Within the block, the running node is the parent of the pieces that it starts."""
        token = _RUNNING.set(_Piece())
        try:
            yield
        finally:
            _RUNNING.reset(token)

    def take_positions(self, count: int) -> range:
        """Number the running piece's next parts. A resume must take them in the same order, whatever the timing."""
        piece = _RUNNING.get()
        piece.positions_taken += count
        return range(piece.positions_taken - count, piece.positions_taken)

    def start(
        self,
        position: int,
        key: str,
        title: str,
        work: Work[Outcome],
        on_end: Callable[[Ending], None],
        place: Slots | None = None,
    ) -> None:
        """`place` is released once the piece has ended."""
        piece = _Piece(place=place)
        # The name shows in traces, and is part of a namespace in which "|" and ":" have meanings.
        name = _NOT_IN_NAMES.sub(" ", f"{key} {title[:40]}").strip()
        call = start_at(position, name, functools.partial(self._run, piece, key, work), self._driver)
        call.add_done_callback(functools.partial(self._after_work, piece, on_end))

    async def _run(self, piece: _Piece, key: str, work: Work[Outcome]) -> Outcome:
        _RUNNING.set(piece)
        try:
            outcome = await work() | Outcome(batch=self._batch_key, key=key)
            if status_of(outcome) == "failed":
                self._stop.check_saves()  # An owner fails with the database, and that is not for keeps.
        except GraphInterrupt:
            raise
        except BaseException:
            self._stop.set()  # The error is on its way to the caller, so nothing new should start.
            raise
        piece.saved = self._saves.of_running_task() if self._saves else None
        return outcome

    def _after_work(self, piece: _Piece, on_end: Callable[[Ending], None], call: Future[Outcome]) -> None:
        saved, piece.saved = piece.saved, None
        error = _error_of(call)
        if error is None and saved:
            self._bursts.save_began()
            saved.add_done_callback(functools.partial(self._after_save, piece, on_end, call.result()))
        else:
            self._bursts.put_off(functools.partial(self._free_room, piece), save_ended=False)
            on_end(call.result() if error is None else error)

    def _after_save(
        self, piece: _Piece, on_end: Callable[[Ending], None], outcome: Outcome, save: Future[None]
    ) -> None:
        self._bursts.put_off(functools.partial(self._free_room, piece), save_ended=True)
        error = _error_of(save)
        on_end(outcome if error is None else error)

    def _free_room(self, piece: _Piece) -> None:
        self._release(piece)
        if piece.place is not None:
            piece.place.release()

    async def begin_call(self, priority: int) -> None:
        """Wait until the saves have caught up enough for the running piece to make its call."""
        piece = _RUNNING.get()
        await self._unsaved_calls.acquire(self._driver, priority)
        piece.is_unsaved_call = True

    def forget_call(self) -> None:
        """The running piece's call is to be made again in any case, so it holds no other back."""
        self._release(_RUNNING.get())

    def _release(self, piece: _Piece) -> None:
        if piece.is_unsaved_call:
            piece.is_unsaved_call = False
            self._unsaved_calls.release()


def _error_of(done: Future[Any]) -> BaseException | None:
    return asyncio.CancelledError() if done.cancelled() else done.exception()
