"""Sees an owner's side effects to their end when a call or a node beside them raises.

Under `ainvoke`, LangGraph abandons them at that point. They would still act, unrecorded, and be made again when
the owner is asked again. Under `invoke` it waits for them by itself.
"""

import asyncio
from typing import Any

from planloom.runtime.driver import Work


class RunningCalls:
    def __init__(self) -> None:
        self.one_has_raised = False
        self._tasks: set[asyncio.Task[Any]] = set()

    async def run(self, work: Work[Any]) -> Any:
        task = asyncio.ensure_future(work())
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if not self.one_has_raised:  # A time limit, or the caller.
                task.cancel()
            raise

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Nobody may be left to read it, and asyncio would log that.

    async def finish(self, timeout: float | None) -> None:
        if self.one_has_raised and self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
