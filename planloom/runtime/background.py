"""Work that goes on beside its caller, and that LangGraph neither waits for nor saves."""

import asyncio
import contextvars
from typing import Any, TypeVar, cast

from planloom.runtime.driver import Driver, Future, Work, in_thread, run_blocking

T = TypeVar("T")

_running: set[asyncio.Task[Any]] = set()  # The event loop keeps only weak references to its tasks.


def in_background(driver: Driver, work: Work[T], context: contextvars.Context) -> Future[T]:
    """Start `work` in a copy of `context`. With the async driver, call this on the event loop."""
    if driver.is_async:
        task = asyncio.create_task(work(), context=context.copy())
        _running.add(task)
        task.add_done_callback(_forget)
        return task
    return context.copy().run(in_thread, lambda: run_blocking(work()))


async def uninterrupted(driver: Driver, work: Work[T]) -> T:
    """Do `work`, and let a cancellation through only once it has ended. A second one does not wait."""
    if not driver.is_async:
        return await work()
    task = cast(asyncio.Task[T], in_background(driver, work, contextvars.copy_context()))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


def _forget(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    if not task.cancelled():
        task.exception()  # Nobody may wait for it, and asyncio would then log its error.
