"""Lets a call have the last word when middleware cancels it, or stops waiting for it, and goes on."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextvars import ContextVar

from langgraph.errors import GraphBubbleUp, is_invalid_resume

from planloom.runtime.driver import Driver

Check = Callable[[Driver, str | None], Awaitable[None]]
"""Raises, as a rule to pause, if its call has not come to an end. It is told any tool that is to run beside it."""

_CHECKS: ContextVar[list[Check]] = ContextVar("planloom_loose_ends")


def check_after_middleware(check: Check) -> None:
    """For the running call. Without middleware around it, nothing is checked."""
    _CHECKS.get([]).append(check)


class LooseEnds:
    """For one run of a hook."""

    def __init__(self) -> None:
        self._checks: list[Check] = []
        self._was_cut_off = False

    @contextlib.contextmanager
    def of_a_call(self) -> Iterator[None]:
        token = _CHECKS.set(self._checks)
        try:
            yield
        except asyncio.CancelledError:
            self._was_cut_off = True  # A call that is saved as a task of its own runs on, unawaited.
            raise
        finally:
            _CHECKS.reset(token)

    async def check(self, driver: Driver, next_tool: str | None = None) -> None:
        for check in list(self._checks):
            await check(driver, None if self._was_cut_off else next_tool)

    @contextlib.asynccontextmanager
    async def seen_to(self, driver: Driver) -> AsyncIterator[None]:
        """Check every call once the block has returned or failed, unless it pauses or stops the run itself."""
        try:
            yield
        except Exception as error:
            if not (isinstance(error, GraphBubbleUp) or is_invalid_resume(error)):
                await self.check(driver)
            raise
        await self.check(driver)
