"""A queue with one reader, for threads and event loops alike."""

import threading
from collections import deque
from concurrent.futures import Future
from typing import Generic, TypeVar

from planloom.runtime.driver import Driver

T = TypeVar("T")


class Mailbox(Generic[T]):
    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._arrival: Future[None] | None = None
        self._lock = threading.Lock()

    def put(self, item: T) -> None:
        with self._lock:
            self._items.append(item)
            arrival, self._arrival = self._arrival, None
        if arrival is not None and arrival.set_running_or_notify_cancel():
            arrival.set_result(None)

    async def get(self, driver: Driver) -> T:
        with self._lock:
            if self._items:
                return self._items.popleft()
            arrival = self._arrival = Future()
        await driver.wait(arrival)
        return self._items.popleft()
