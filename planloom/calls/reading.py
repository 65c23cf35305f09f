"""Reads a call's output to its end. A generator does its work as it is read, so the call's limits apply."""

import contextlib
import functools
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from planloom.calls.results import Returned
from planloom.errors import PlanloomError
from planloom.runtime.driver import Driver, TimedOutError
from planloom.tasks.values import Copier, ValueTooLargeError


class UnusableResultError(PlanloomError):
    """The tool ran, but its result is too large or cannot be read. The call counts as made, and is not retried."""


class Reading:
    """Turns one call's output into a result, within the call's limits on time and size."""

    def __init__(self, unwrap: Callable[[Any], Returned], timeout: float | None, max_size: float) -> None:
        self._unwrap, self._timeout, self._max_size = unwrap, timeout, max_size
        self._started = time.monotonic()

    def read(self, output: Any) -> Returned:
        returned, copier = self._unwrap(output), _Keeper(self._max_size, self._check_time)
        returned.value = _kept(copier, returned.value)
        returned.content = _kept(copier, returned.content) if returned.content else []
        return returned

    async def finish(self, driver: Driver, output: Any) -> Returned:
        """Do whatever work is left in `output`."""
        while is_async_work(output):
            output = await self._in_time(driver, None, functools.partial(self._gather, output))
        if inspect.isgenerator(output) and self._timeout is not None:
            output = await self._in_time(driver, functools.partial(self.read, output), None)
        return output if isinstance(output, Returned) else self.read(output)

    async def _gather(self, started: Any) -> Any:
        if inspect.isawaitable(started):  # An async function behind a sync decorator.
            return await started
        items, copier = [], _Keeper(self._max_size, self._check_time)
        async with contextlib.aclosing(started):
            async for item in started:
                self._check_time()  # One that never waits cannot be cancelled.
                items.append(_kept(copier, item))
        return items

    async def _in_time(
        self, driver: Driver, sync: Callable[[], Any] | None, async_: Callable[[], Awaitable[Any]] | None
    ) -> Any:
        if self._timeout is None:
            return await driver.call(sync, async_)
        try:
            return await driver.call(sync, async_, max(self._started + self._timeout - time.monotonic(), 0))
        except TimedOutError:
            raise TimedOutError(self._timeout) from None

    def _check_time(self) -> None:
        """Stop a generator at its next item, so that it does not work on unheard."""
        if self._timeout is not None and time.monotonic() - self._started > self._timeout:
            raise TimedOutError(self._timeout)


def is_async_work(output: Any) -> bool:
    return inspect.isawaitable(output) or inspect.isasyncgen(output)


class _Keeper(Copier):
    has_read_an_iterator = False

    def _copy_iterator(self, value: Iterator[Any], depth: int) -> list[Any]:
        self.has_read_an_iterator = True
        return super()._copy_iterator(value, depth)


def _kept(copier: _Keeper, value: Any) -> Any:
    try:
        return copier.copy(value, 0)
    except Exception as error:
        if copier.has_read_an_iterator and not isinstance(error, ValueTooLargeError):
            raise  # The tool was still at work, so the error may be its own.
        raise UnusableResultError(f"the tool ran, but its result cannot be kept: {error}") from None
