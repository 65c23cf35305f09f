"""Where each task of a run stands, kept so that neither an event nor a frame has to visit them all."""

import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from planloom.display.tasks import STATES, state_of
from planloom.display.text import tokens
from planloom.tasks.origin import origin
from planloom.tasks.records import UNFINISHED, TaskRecord, label, walk


@dataclass(eq=False)
class Row:
    path: str
    parent: "Row | None"
    order: tuple[int, ...]
    state: str = "pending"
    fields: dict[str, Any] = field(default_factory=dict)
    parts: list["Row"] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)
    """Its parts, by state."""
    since: float = 0.0
    """When it entered its state, by the monotonic clock."""

    @property
    def is_block(self) -> bool:
        return self.fields.get("kind") == "block"

    def lineage(self) -> Iterator["Row"]:
        row: Row | None = self
        while row is not None:
            yield row
            row = row.parent


class Board:
    def __init__(self, tasks: Iterable[TaskRecord] = ()) -> None:
        self.rows: dict[str, Row] = {}
        self._top: dict[str, Row] = {}
        self.tally: Counter[str] = Counter()
        """The top-level tasks, by state."""
        self.tokens = 0
        self._by_state: dict[str, dict[str, Row]] = {state: {} for state in STATES}
        self._numbers = itertools.count()
        self._stage: str | None = None
        for path, task in walk(tasks):
            self.update(path, {**task, **origin(task), "subject": label(task)})

    def update(self, path: str, fields: Mapping[str, Any]) -> Row:
        row = self._row(path)
        had = tokens(row.fields.get("usage") or {})
        if fields.get("status") in UNFINISHED and row.state not in UNFINISHED:
            self._reopen(row)
        row.fields.update(fields)
        if row.parent is None:
            self.tokens += tokens(row.fields.get("usage") or {}) - had
        if "status" in fields and (state := state_of(row.fields)) != row.state:
            self._leave(row)
            self._enter(row, state)
        return row

    def report(self, path: str, event: Mapping[str, Any]) -> Row | None:
        """Take a `task` event. A computation has a row only while it runs, or once it has failed."""
        if event.get("kind") != "code":
            return self.update(path, event)
        if event["status"] in ("in_progress", "failed"):
            latest = next((row.fields.get("stage") for row in reversed(self._top.values())), None)
            stage = None if "/" in path else self._stage or latest
            return self.update(path, {**event, "stage": stage} if stage else event)
        if (row := self.rows.get(path)) is not None:
            self._drop(row)
            if row.parent:
                row.parent.parts.remove(row)
        return None

    def outline(self, tasks: Iterable[Mapping[str, Any]], stage: str | None = None) -> None:
        """Take the list of a `plan` or `revision` event, which names every top-level task of the turn."""
        tasks = list(tasks)
        self._stage = stage if any("line" in task for task in tasks) else None
        listed = {task["id"]: task for task in tasks if task.get("kind") != "code" or task["id"] in self._top}
        for row in [row for name, row in self._top.items() if name not in listed]:
            self._drop(row)
        for name, task in listed.items():
            is_staged = stage and "line" in task and name not in self._top
            self.update(name, {**task, "stage": stage} if is_staged else task)
        for row in self._top.values() if self._stage else ():
            row.fields.setdefault("stage", "Stage 1")

    def count_failed_parts(self) -> int:
        """They count on their own, since with `on_error: continue` their task completes all the same."""
        return sum(
            row.parent is not None
            and not row.tally["failed"]
            and all(r.state != "deleted" for r in row.lineage())
            and not any(r.is_block and r.state == "completed" for r in row.lineage())
            for row in self._by_state["failed"].values()
        )

    def window(self, room: int) -> list[Row]:
        """At most `room` rows in tree order. If not all fit: failures, running work, the latest and the next."""
        chosen: dict[str, Row] = self.rows
        if len(chosen) > room:
            chosen = {}
            rows = {state: found.values() for state, found in self._by_state.items()}
            for row in itertools.chain(
                self._top.values() if len(self._top) <= room // 2 else (),
                itertools.islice(rows["failed"], room // 3),
                itertools.islice(rows["in_progress"], room // 2),
                itertools.islice(reversed(rows["completed"]), room // 6),
                itertools.islice(rows["pending"], room // 6),
                rows["in_progress"],
                rows["failed"],
                self._top.values(),
                self.rows.values(),
            ):
                needed = {each.path: each for each in row.lineage() if each.path not in chosen}
                if len(chosen) + len(needed) > room:
                    break
                chosen |= needed
        return sorted(chosen.values(), key=lambda row: row.order)

    def _row(self, path: str) -> Row:
        if (row := self.rows.get(path)) is not None:
            return row
        above, _, name = path.rpartition("/")
        outer, _, number = above.rpartition("/")
        if outer in self.rows and self.rows[outer].is_block:  # A round has no row: its calls are the block's.
            above, name = outer, number
        parent = self._row(above) if above else None
        # Items report in the order they run, and are shown in the order of their list.
        place = (int(name) if parent and name.isdecimal() else 0, next(self._numbers))
        row = self.rows[path] = Row(path, parent, (*(parent.order if parent else ()), *place))
        if parent:
            parent.parts.append(row)
        else:
            self._top[path] = row
        self._enter(row, "pending")
        return row

    def _enter(self, row: Row, state: str) -> None:
        row.state, row.since = state, time.monotonic()
        self._by_state[state][row.path] = row
        (row.parent or self).tally[state] += 1

    def _leave(self, row: Row) -> None:
        del self._by_state[row.state][row.path]
        (row.parent or self).tally[row.state] -= 1

    def _reopen(self, row: Row) -> None:
        """Forget the last try, but for its completed parts: they are reused, and do not report again."""
        for key in ("error", "cause", "started_at", "finished_at"):
            row.fields.pop(key, None)
        for part in row.parts:
            if part.state != "completed":
                self._drop(part)
        row.parts = [part for part in row.parts if part.state == "completed"]

    def _drop(self, row: Row) -> None:
        for part in row.parts:
            self._drop(part)
        self._leave(row)
        del self.rows[row.path]
        self._top.pop(row.path, None)
