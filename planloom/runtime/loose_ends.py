"""Lets a call have the last word when middleware cancels it, or stops waiting for it, and goes on."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextvars import ContextVar

from langgraph.errors import GraphBubbleUp, is_invalid_resume

from planloom.runtime.driver import Driver

Check = Callable[[Driver], Awaitable[None]]
"""Raises, as a rule to pause, if its call has not come to an end."""

_CHECKS: ContextVar[list[Check]] = ContextVar("planloom_loose_ends")


def check_after_middleware(check: Check) -> None:
    """For the running call. Without middleware around it, nothing is checked."""
    _CHECKS.get([]).append(check)


class LooseEnds:
    """For one run of a hook."""

    def __init__(self) -> None:
        self._calls: list[list[Check]] = []
        self._cancelled: list[list[Check]] = []

    @contextlib.contextmanager
    def of_a_call(self) -> Iterator[None]:
        checks: list[Check] = []
        self._calls.append(checks)
        token = _CHECKS.set(checks)
        try:
            yield
        except asyncio.CancelledError:
            self._cancelled.append(checks)
            raise
        finally:
            _CHECKS.reset(token)

    async def see_to_cancelled(self, driver: Driver) -> None:
        """Before another call takes the place of one. One that still runs may be a part that is meant to."""
        await _run(self._cancelled, driver)

    @contextlib.asynccontextmanager
    async def seen_to(self, driver: Driver) -> AsyncIterator[None]:
        """Check every call once the block has returned or failed, unless it pauses or stops the run itself."""
        try:
            yield
        except Exception as error:
            if not (isinstance(error, GraphBubbleUp) or is_invalid_resume(error)):
                await _run(self._calls, driver)
            raise
        await _run(self._calls, driver)


async def _run(calls: list[list[Check]], driver: Driver) -> None:
    for check in [check for checks in calls for check in checks]:
        await check(driver)
