"""A checkpointer and a store in memory that can go down, so that a crash costs no process."""

import threading

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore


class DownError(Exception):
    pass


class Power:
    """Loses the database at some write. After a kill nothing else happens either; in an outage, tools still work."""

    def __init__(self):
        self.lock = threading.RLock()
        self.restore()

    def restore(self):
        self.is_down, self.is_kill, self._writes_left, self._has_request = False, False, None, False

    def fail_after(self, writes, *, is_kill):
        self._writes_left, self.is_kill, self._has_request = writes, is_kill, False

    def write(self, *, is_checkpoint):
        """The count starts after the first checkpoint, since a request that was never saved starts no turn."""
        if self._has_request and self._writes_left is not None:
            self._writes_left -= 1
            self.is_down = self._writes_left < 0
        self._has_request |= is_checkpoint
        if self.is_down:
            raise DownError

    def read(self):
        if self.is_down:
            raise DownError

    def check_alive(self):
        if self.is_down and self.is_kill:
            raise DownError


class Saver(InMemorySaver):
    def __init__(self, power, on_saved):
        super().__init__()
        self._power, self._on_saved = power, on_saved

    def put(self, *args, **kwargs):
        with self._power.lock:
            self._power.write(is_checkpoint=True)
            return super().put(*args, **kwargs)

    def put_writes(self, config, writes, *args, **kwargs):
        with self._power.lock:
            self._power.write(is_checkpoint=False)
            super().put_writes(config, writes, *args, **kwargs)
            self._on_saved(repr(writes))

    def get_tuple(self, config):
        with self._power.lock:
            self._power.read()
            return super().get_tuple(config)

    def list(self, *args, **kwargs):
        with self._power.lock:
            return iter([*super().list(*args, **kwargs)])


class Store(InMemoryStore):
    def __init__(self, power):
        super().__init__()
        self._power = power

    def batch(self, ops):
        self._power.check_alive()
        return super().batch(ops)

    async def abatch(self, ops):
        return self.batch(ops)
