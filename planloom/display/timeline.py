"""When each task ran, and which chain of tasks took the longest."""

import bisect
import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from planloom.display.tasks import seconds_of, state_of
from planloom.tasks import edges
from planloom.tasks.records import TaskRecord, label, top_id, walk

_MOST_ROWS = 60
_SHORTEST_PAUSE = 1.0


@dataclass
class Bar:
    path: str
    label: str
    state: str
    seconds: float
    critical: bool
    left: float
    """Like `width`, a percentage of the axis."""
    width: float
    lane: int = 0


@dataclass
class Timeline:
    bars: list[Bar]
    lanes: int | None
    """With too many bars for a row each, they are packed into this many lanes."""
    ticks: list[tuple[float, str]]
    pauses: list[tuple[float, float]]
    """Where idle time was cut out of the axis, and how many seconds."""


def critical_path(tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The chain of dependent tasks whose measured times add up to the most."""
    by_id = {task["id"]: task for task in tasks}
    total: dict[str, float] = {}
    previous: dict[str, str | None] = {}
    for name in edges.order(edges.graph_of(tasks)):
        blockers = (other for other in by_id[name]["blocked_by"] if other in total)
        previous[name] = longest = max(blockers, key=total.__getitem__, default=None)
        total[name] = total.get(longest or "", 0) + (seconds_of(by_id[name]) or 0)
    chain = []
    end = max(total, key=total.__getitem__, default=None)
    while end is not None:
        chain.append(by_id[end])
        end = previous[end]
    return [task for task in reversed(chain) if seconds_of(task) is not None]


def timeline_of(tasks: Sequence[TaskRecord], critical: Sequence[str]) -> Timeline | None:
    """`None` until some task has ended."""
    timed = {path: task for path, task in walk(tasks) if seconds_of(task) is not None}
    if not timed:
        return None
    spans = {path: _span(task) for path, task in timed.items()}
    leaves = [path for path, task in timed.items() if not task["children"]] or list(timed)
    axis = _Axis(list(spans.values()), [spans[path] for path in leaves])
    is_packed = len(timed) > _MOST_ROWS
    on_path = set(critical)
    bars = []
    for path in leaves if is_packed else timed:
        (start, end), task = spans[path], timed[path]
        left = axis.percent(start)
        is_critical = (top_id(path) if is_packed else path) in on_path
        bars.append(
            Bar(path, label(task), state_of(task), end - start, is_critical, left, axis.percent(end) - left)
        )
    if is_packed:
        return Timeline(bars, _pack(bars), axis.ticks(), axis.pauses())
    starts = {bar.path: bar.left for bar in bars}
    # By when the top-level task began. The sort is stable, so parts stay under their parent.
    bars.sort(key=lambda bar: starts.get(top_id(bar.path), math.inf))
    return Timeline(bars, None, axis.ticks(), axis.pauses())


def _span(task: TaskRecord) -> tuple[float, float]:
    start = task["started_at"] or 0.0
    return start, start + (seconds_of(task) or 0.0)


def _pack(bars: Sequence[Bar]) -> int:
    """Give each bar the first lane that is free, so that the height shows how much ran at once."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for bar in sorted(bars, key=lambda bar: bar.left):
        while busy and busy[0][0] <= bar.left:
            heapq.heappush(free, heapq.heappop(busy)[1])
        bar.lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (bar.left + bar.width, bar.lane))
    return len(busy) + len(free)


class _Axis:
    """Time without its long idle stretches: an hour's wait for an approval would squeeze the work to a line."""

    def __init__(self, spans: Sequence[tuple[float, float]], work: Sequence[tuple[float, float]]) -> None:
        self._origin = reached = min(start for start, _ in spans)
        gaps, busy = [], 0.0
        for start, end in sorted(work):
            if start > reached:
                gaps.append((reached, start))
            busy += max(end - max(start, reached), 0)
            reached = max(reached, end)
        self._cuts = [(start, end) for start, end in gaps if end - start > max(busy, _SHORTEST_PAUSE)]
        self._cut_before = [0.0, *itertools.accumulate(end - start for start, end in self._cuts)]
        self._length = max(self._elapsed(max(end for _, end in spans)), 0.001)

    def _elapsed(self, moment: float) -> float:
        passed = bisect.bisect_right(self._cuts, moment, key=lambda cut: cut[1])
        if passed < len(self._cuts):
            moment = min(moment, self._cuts[passed][0])
        return moment - self._origin - self._cut_before[passed]

    def percent(self, moment: float) -> float:
        return 100 * self._elapsed(moment) / self._length

    def pauses(self) -> list[tuple[float, float]]:
        return [(self.percent(start), end - start) for start, end in self._cuts]

    def ticks(self) -> list[tuple[float, str]]:
        units = ((7200, 3600, "h"), (300, 60, "min"), (1, 1, "s"), (0, 0.001, "ms"))
        size, name = next((size, name) for least, size, name in units if self._length >= least)
        length = self._length / size
        power = 10.0 ** math.floor(math.log10(length / 6))
        step = next(power * factor for factor in (1, 2, 5, 10) if length / (power * factor) <= 6)
        return [(100 * n * step / length, f"{n * step:g} {name}") for n in range(int(length / step) + 1)]
