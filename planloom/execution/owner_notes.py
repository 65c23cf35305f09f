"""Keeps what happens in an attempt at an owner's task as it happens, since a crash or Ctrl-C loses the attempt's end.

An owner that resumes does not come to those calls again, so the task's record would lack them.
"""

import asyncio
import contextvars
import threading
from typing import Any

from planloom.adapter.task_notes import add_note, notes_under
from planloom.execution.batch import Batch


class OwnerNotes:
    """Make it in the owner's task. Any thread may then add to it."""

    def __init__(self, batch: Batch, path: str) -> None:
        self._path, self._is_open = path, batch.saves is not None
        self._earlier = notes_under(path) if self._is_open else []
        self._task, self._lock = contextvars.copy_context(), threading.Lock()
        self._loop = asyncio.get_running_loop() if batch.driver.is_async else None
        self._thread = threading.get_ident()

    def earlier(self, field: str) -> list[Any]:
        """What the attempts before this one noted, whether or not they ended."""
        return [note[field] for note in self._earlier if field in note]

    def add(self, field: str, value: Any) -> None:
        if self._is_open and self._loop and threading.get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self.add, field, value)
            return
        with self._lock:
            if self._is_open:
                self._task.run(add_note, self._path, {field: value})

    def close(self) -> None:
        """An owner that was given up on may work on after its task has gone."""
        with self._lock:
            self._is_open = False
