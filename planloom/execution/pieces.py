"""Starts pieces of work that are saved on their own, and keeps the work from running ahead of its saves.

A piece has ended only once its outcome is in the database, so nothing is ever built on an outcome that a crash
could lose. And only so many calls may be started and not yet saved, which is all that a crash can repeat.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langgraph.errors import GraphInterrupt

from planloom.adapter.task_calls import start_at
from planloom.adapter.watched_saver import Saves
from planloom.errors import InputError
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


class Pieces:
    def __init__(
        self,
        label: Callable[[str], Outcome],
        note: Callable[[Outcome], None],
        driver: Driver,
        stop: StopFlag,
        saves: Saves | None,
        max_concurrency: int,
    ) -> None:
        """`label` gives what an outcome is found by, and `note` hears of each once it is saved, on a resume too.

        `saves` is `None` where outcomes are not saved as they come.
        """
        self._label, self._note, self._driver, self._stop, self._saves = label, note, driver, stop, saves
        self._unsaved_calls = Slots(UNSAVED_PER_SLOT * max_concurrency)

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
            outcome = await work() | self._label(key)
            if status_of(outcome) == "failed":
                self._stop.check_saves()  # An owner fails with the database, and that is not for keeps.
        except (GraphInterrupt, InputError):  # These pause or fail one task, and the others go on.
            raise
        except BaseException as error:
            self._stop.set(error)  # The error is on its way to the caller, so nothing new should start.
            raise
        piece.saved = self._saves.of_running_task() if self._saves else None
        return outcome

    def _after_work(self, piece: _Piece, on_end: Callable[[Ending], None], call: Future[Outcome]) -> None:
        saved, piece.saved = piece.saved, None
        error = _error_of(call)
        if error is None and saved:
            outcome = call.result()
            saved.add_done_callback(lambda save: self._end(piece, on_end, _error_of(save) or outcome))
        else:
            self._end(piece, on_end, error or call.result())

    def _end(self, piece: _Piece, on_end: Callable[[Ending], None], ending: Ending) -> None:
        if not isinstance(ending, BaseException):
            self._note(ending)
        self._release(piece)
        if piece.place is not None:
            piece.place.release()
        on_end(ending)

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
