"""Recorded scientific workflows, replayed as sleeps: how close a run comes to the best schedule."""

import asyncio
import heapq
import json
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, Literal

from langchain_core.tools import StructuredTool

from benchmarks.contenders.baselines import wave_executor
from benchmarks.direct import run_graph, run_plan
from benchmarks.machine import cores, in_children
from benchmarks.report import Report, SkippedError, at_most, table
from benchmarks.sections import Options
from benchmarks.trial import require

SLOTS = 32
_SMALL = 600
_REPEATS = 3

Way = Literal["ainvoke", "invoke", "waves", "slots"]
_OURS: tuple[Way, ...] = ("ainvoke", "invoke")


@dataclass(frozen=True)
class Workflow:
    name: str
    seconds: dict[str, float]
    """Each task's time, in an order that has it after its blockers."""
    blockers: dict[str, list[str]]

    @property
    def is_small(self) -> bool:
        return len(self.seconds) <= _SMALL

    @property
    def critical_path(self) -> float:
        return max(self._time_ahead().values())

    def scaled_to(self, critical_path: float) -> "Workflow":
        factor = critical_path / self.critical_path
        return Workflow(
            self.name, {name: taken * factor for name, taken in self.seconds.items()}, self.blockers
        )

    def _dependents(self) -> dict[str, list[str]]:
        dependents = defaultdict(list)
        for name, blockers in self.blockers.items():
            for blocker in blockers:
                dependents[blocker].append(name)
        return dependents

    def _time_ahead(self) -> dict[str, float]:
        dependents = self._dependents()
        ahead: dict[str, float] = {}
        for name in reversed(self.seconds):
            ahead[name] = self.seconds[name] + max((ahead[other] for other in dependents[name]), default=0)
        return ahead

    def ideal(self, slots: int) -> float:
        """The time of a scheduler that costs nothing, knows the times, and starts the longest path first."""
        ahead, dependents = self._time_ahead(), self._dependents()
        waiting = {name: len(blockers) for name, blockers in self.blockers.items()}
        ready = sorted((-ahead[name], name) for name, count in waiting.items() if not count)
        running: list[tuple[float, str]] = []
        now = 0.0
        while ready or running:
            while ready and len(running) < slots:
                name = heapq.heappop(ready)[1]
                heapq.heappush(running, (now + self.seconds[name], name))
            now, ended = heapq.heappop(running)
            for name in dependents[ended]:
                waiting[name] -= 1
                if not waiting[name]:
                    heapq.heappush(ready, (-ahead[name], name))
        return now


def load(path: Path) -> Workflow:
    tasks = json.loads(path.read_text(encoding="utf-8"))["tasks"]
    return Workflow(
        path.stem.split("-")[0],
        {t["id"]: t["seconds"] for t in tasks},
        {t["id"]: t["blocked_by"] for t in tasks},
    )


def replay(flow: Workflow, way: Way) -> float:
    """Run the workflow, check that each task ran once and after its blockers, and give the wall time."""
    spans: list[tuple[str, float, float]] = []

    async def work(name: str) -> str:
        """Take as long as the task did."""
        started = time.perf_counter()
        await asyncio.sleep(flow.seconds[name])
        spans.append((name, started, time.perf_counter()))
        return name

    def work_blocking(name: str) -> str:
        started = time.perf_counter()
        time.sleep(flow.seconds[name])
        spans.append((name, started, time.perf_counter()))
        return name

    tasks: list[dict[str, Any]] = [
        {"id": name, "tool": "work", "args": {"name": name}, "blocked_by": blockers}
        for name, blockers in flow.blockers.items()
    ]
    if way == "waves":
        run = run_graph(lambda saver: wave_executor([work], saver), {"tasks": tasks})
        results = run.output["results"]
    else:
        tool = StructuredTool.from_function(work_blocking, work, name="work", description="Wait.")
        run = run_plan(
            tasks, tool, sync=way == "invoke", max_concurrency=SLOTS if way == "slots" else len(tasks)
        )
        results = run.output
    ended = {name: end for name, _, end in spans}
    require(results == {name: name for name in flow.seconds}, f"{flow.name}: a result is wrong or missing")
    require(len(spans) == len(tasks), f"{flow.name}: a task ran twice")
    in_order = all(ended[blocker] <= start for name, start, _ in spans for blocker in flow.blockers[name])
    require(in_order, f"{flow.name}: a task started before its blocker ended")
    return run.seconds


def _warm_replay(flow: Workflow, way: Way) -> float:
    replay(Workflow("warm-up", {"t0": 0.0}, {"t0": []}), way)
    return replay(flow, way)


def workflows(options: Options) -> Report:
    recorded = sorted(
        map(load, options.outside("workflows").glob("*.json")), key=lambda flow: len(flow.seconds)
    )
    if not recorded:
        raise SkippedError("the outside data's workflows folder holds no .json file")
    if options.quick:
        flows = [recorded[0].scaled_to(0.5)]
    else:
        flows = [flow.scaled_to(3 if flow.is_small else 20) for flow in recorded]
    repeats = 1 if options.quick else _REPEATS
    ways: dict[bool, list[Way]] = {
        True: ["waves", "slots", *_OURS * repeats],
        # On few slots, the larger would take a minute each.
        False: ["waves", *_OURS],
    }
    # The longest go first, so that the cores finish together.
    cases = [(flow, way) for flow in reversed(flows) for way in ways[flow.is_small]]
    at_once = min(cores(), 4)
    runs = defaultdict(list)
    for (flow, way), seconds in zip(cases, in_children(_warm_replay, cases, at_once=at_once), strict=True):
        runs[flow.name, way].append(seconds)
    took = {case: median(times) for case, times in runs.items()}

    ratio, name, slowest_way = max(
        (took[flow.name, way] / flow.critical_path, flow.name, way) for flow in flows for way in _OURS
    )
    target = at_most(f"Wall time against the critical path, at worst ({name}, `{slowest_way}`)", ratio, 1.15)

    def row(flow: Workflow) -> list[object]:
        times = [flow.critical_path, *(took[flow.name, way] for way in (*_OURS, "waves"))]
        capped = [flow.ideal(SLOTS), took[flow.name, "slots"]] if flow.is_small else [0, 0]
        return [
            flow.name,
            len(flow.seconds),
            *(f"{taken:.2f} s" if taken else "" for taken in times + capped),
        ]

    head = ["Workflow", "Tasks", "Critical path", "`ainvoke`", "`invoke`", "Wave baseline"]
    note = f"`ainvoke` and `invoke` are the median of {repeats} runs for up to {_SMALL} tasks; the rest, one run."
    return Report(
        [table([*head, f"Ideal on {SLOTS} slots", f"`ainvoke` on {SLOTS} slots"], map(row, flows)), note],
        headlines=[target],
    )
