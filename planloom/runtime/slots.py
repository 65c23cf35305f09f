"""A semaphore that serves the most urgent waiter first, for threads and event loops alike."""

import contextlib
import heapq
import itertools
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future

from planloom.runtime.driver import Driver


class Slots:
    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: list[tuple[int, int, Future[None]]] = []
        self._arrivals = itertools.count()
        self._lock = threading.Lock()

    def take_if_free(self) -> bool:
        with self._lock:
            is_free = self._free > 0
            self._free -= is_free
        return is_free

    async def acquire(self, driver: Driver, priority: int = 0) -> None:
        if self.take_if_free():
            return
        turn = self.request(priority)
        try:
            await driver.wait(turn)
        except BaseException:
            self.withdraw(turn)
            raise

    def request(self, priority: int = 0) -> Future[None]:
        """Ask for a slot without waiting. The future resolves once the slot is the caller's."""
        turn: Future[None] = Future()
        with self._lock:
            if self._free:
                self._free -= 1
                turn.set_result(None)
            else:
                heapq.heappush(self._waiting, (-priority, next(self._arrivals), turn))
        return turn

    def withdraw(self, turn: Future[None]) -> None:
        if not turn.cancel():  # The slot has been handed over already.
            self.release()

    def release(self) -> None:
        with self._lock:
            while self._waiting:
                turn = heapq.heappop(self._waiting)[2]
                if turn.set_running_or_notify_cancel():
                    break
            else:
                self._free += 1
                return
        turn.set_result(None)

    @contextlib.asynccontextmanager
    async def hold(self, driver: Driver, priority: int = 0) -> AsyncIterator[None]:
        await self.acquire(driver, priority)
        try:
            yield
        finally:
            self.release()
