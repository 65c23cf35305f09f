"""Gives each task the edges that keep a program's order, and no more of them."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Literal

from planloom.tasks.links import dependencies
from planloom.tasks.records import Patch

Role = Literal["computes", "reads", "prints", "acts"]
"""What a task does. One that prints or acts waits for all before it, and all after it wait for one that acts."""


class Order:
    """The tasks of the program, or of one block's body."""

    def __init__(self) -> None:
        self.tasks: list[Patch] = []
        self._barrier: list[str] = []
        """What every task waits for."""
        self._last: dict[str, None] = {}
        """The tasks that nothing waits for yet."""
        self._slow: set[str] = set()
        """The reads since the barrier, and what depends on them. These may be overtaken."""
        self._before: list[str] | None = None
        """What `_last` held when the statement began."""
        self._acts = False

    def start_from(self, task: Patch, *, is_late: bool = False, holds_prints: bool = False) -> None:
        """Add a task whose value the block supplies."""
        self.tasks.append(task)
        if is_late:
            self._slow.add(task["id"])
        if holds_prints:
            self._last[task["id"]] = None

    @contextlib.contextmanager
    def statement(self) -> Iterator[None]:
        """The tasks of one statement wait for each other only where they use each other's values."""
        if self._before is not None:
            yield
            return
        self._before, self._acts, start = list(self._last), False, len(self.tasks)
        yield
        self._before = None
        added = [task["id"] for task in self.tasks[start:]]
        if self._acts:
            self._barrier, self._slow = list(self._last), set()
        elif added and self._slow.isdisjoint(added):  # They take no time, so waiting for them costs none.
            self._barrier = [name for name in added if name in self._last]

    def add(self, task: Patch, role: Role, *, in_try: bool) -> None:
        """Inside `try`, what acts waits for its own statement too, or a handler could take it for not done."""
        with self.statement():
            after: Sequence[str] = (self._before or ()) if role in ("prints", "acts") else self._barrier
            if in_try and role == "acts":
                after = list(self._last)
            if blockers := dependencies({**task, "blocked_by": after}):
                task["blocked_by"] = blockers
            if role != "computes" or not self._slow.isdisjoint(blockers):
                self._slow.add(task["id"])
            for name in blockers:
                self._last.pop(name, None)
            self._last[task["id"]] = None
            self._acts |= role == "acts"
            self.tasks.append(task)
