"""The flag that a task checks before it works. Without it, Ctrl-C would let a whole batch run on."""

import gc
import sys
import threading
import time
from typing import Any

from langgraph.errors import GraphBubbleUp, GraphDrained
from langgraph.runtime import Runtime

from planloom.adapter.watched_saver import Saves

_LOOK_EVERY = 0.02
_LOOKING = threading.Lock()


class StopFlag:
    def __init__(self, runtime: Runtime[Any], saves: Saves | None) -> None:
        self._runtime, self._saves = runtime, saves
        self._set = False
        self._first_error: Exception | None = None
        self._handled_before = _main_thread_error()
        self._looked = time.monotonic()

    @property
    def error(self) -> Exception | None:
        """The failure that stopped the batch, if one did. The tasks that it stopped cannot tell."""
        return (self._saves and self._saves.error) or self._first_error

    def set(self, cause: BaseException | None = None) -> None:
        if (
            self._first_error is None
            and isinstance(cause, Exception)
            and not isinstance(cause, GraphBubbleUp)
        ):
            self._first_error = cause
        self._set = True

    def check(self) -> None:
        """Raise if the run is stopping. LangGraph saves nothing for this error, so the task runs on resume."""
        if self._set or self._runtime.drain_requested:
            self._raise()
        self.check_saves()
        if time.monotonic() - self._looked >= _LOOK_EVERY:  # Looking costs time for every thread there is.
            self._looked = time.monotonic()
            self.check_outside()

    def check_saves(self) -> None:
        """Raise if a save has failed: whatever started now might have to be done again."""
        if self._saves and self._saves.error:
            self._raise()

    def check_outside(self) -> None:
        """Raise if the stop came from outside. Ctrl-C also hits a tool's subprocess, and that is no failure."""
        if self._runtime.drain_requested or self._ctrl_c():
            self._raise()

    def _raise(self) -> None:
        self._set = True
        raise GraphDrained(self._runtime.drain_reason or "stopped")

    def _ctrl_c(self) -> bool:
        # When a run is streamed, nodes run off the main thread. Ctrl-C then lands in LangGraph, which
        # waits for the node without telling it, so the only sign is the error that the main thread holds.
        error = _main_thread_error()
        return isinstance(error, KeyboardInterrupt) and error is not self._handled_before


def _main_thread_error() -> object:
    # Python 3.11 may collect garbage while this call holds the lock on all threads. A finalizer can then hand
    # over to a thread that wants the same lock, and the whole process hangs.
    with _LOOKING:
        was_collecting = gc.isenabled()
        try:
            gc.disable()
            errors = sys._current_exceptions()  # type: ignore[attr-defined,unused-ignore]
        finally:
            if was_collecting:
                gc.enable()
    held: Any = errors.get(threading.main_thread().ident or 0)
    return held[1] if isinstance(held, tuple) else held  # A tuple before Python 3.12.
