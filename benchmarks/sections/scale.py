"""What the machinery costs when the tools cost nothing: for each task, and as plans grow."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Literal, get_args

from langchain_core.tools import StructuredTool
from langgraph.func import entrypoint, task

from benchmarks.direct import Run, run_graph, run_plan
from benchmarks.jobs import RECORD_SIZE
from benchmarks.machine import cores, in_children, peak_memory
from benchmarks.report import Report, Target, at_most, megabytes, table
from benchmarks.sections import Options
from benchmarks.trial import require

Shape = Literal["chain", "fan"]
Runner = Literal["Bare `@task`", "`@task` that calls the LangChain tool", "Planloom"]

CHAIN_BYTES = 15_000_000
_WARM_UP = 3


def _instant(work: Callable[[int], Any]) -> StructuredTool:
    async def awaited(n: int) -> Any:
        return work(n)

    return StructuredTool.from_function(work, awaited, name="work", description="Return at once.")


def _successor(n: int) -> int:
    return n + 1


def _record(n: int) -> dict[str, Any]:
    return {"next": n + 1, "text": str(n).ljust(RECORD_SIZE, ".")}


def _plan(shape: Shape, size: int) -> list[dict[str, Any]]:
    return [
        {"id": f"t{n}", "tool": "work", "args": {"n": f"${{t{n - 1}.next}}" if n and shape == "chain" else n}}
        for n in range(size)
    ]


def _bare_tasks(size: int, tool: StructuredTool | None, sync: bool) -> Run:
    @task
    def blocking(n: int) -> Any:
        return tool.invoke({"n": n}) if tool else _successor(n)

    @task
    async def awaited(n: int) -> Any:
        return await tool.ainvoke({"n": n}) if tool else _successor(n)

    def all_blocking(count: int) -> list[Any]:
        return [future.result() for future in [blocking(n) for n in range(count)]]

    async def all_awaited(count: int) -> list[Any]:
        return await asyncio.gather(*(awaited(n) for n in range(count)))

    return run_graph(lambda saver: entrypoint(saver)(all_blocking if sync else all_awaited), size, sync=sync)


def seconds_per_task(runner: Runner, size: int, sync: bool) -> float:
    tool = _instant(_successor)
    for count in (_WARM_UP, size):
        if runner == "Planloom":
            run = run_plan(_plan("fan", count), tool, sync=sync)
            results = list(run.output.values())
        else:
            run = _bare_tasks(count, None if runner == "Bare `@task`" else tool, sync)
            results = run.output
        require(results == list(range(1, count + 1)), f"{runner} gave wrong results")
    return run.seconds / size


def overhead(options: Options) -> Report:
    size, repeats = (50, 1) if options.quick else (1000, 3)
    ways = {"`ainvoke`": False, "`invoke`": True}
    runners: Sequence[Runner] = get_args(Runner)
    cases = [(runner, size, sync) for runner in runners for sync in ways.values()]
    times = in_children(seconds_per_task, cases * repeats)
    cost = {(runner, sync): median(times[i :: len(cases)]) for i, (runner, _, sync) in enumerate(cases)}
    rows = (
        [runner, *(f"{cost[runner, sync] * 1000:.2f} ms" for sync in ways.values())] for runner in runners
    )
    targets = [
        at_most(
            f"Cost per task against a bare `@task`, {way}", cost["Planloom", sync] / cost[runners[0], sync], 2
        )
        for way, sync in ways.items()
    ]
    note = f"{size:,} tasks; median of {repeats}, one process at a time."
    return Report([table(["Wall time per task", *ways], rows), note], targets)


@dataclass(frozen=True)
class Footprint:
    seconds: float
    stored: float
    peak: float
    added: float
    """How far the run raised the process's peak memory."""


def footprint(shape: Shape, size: int) -> Footprint:
    tool = _instant(_record)
    run_plan(_plan(shape, _WARM_UP), tool)
    before = peak_memory()
    run = run_plan(_plan(shape, size), tool)
    peak = peak_memory()
    require(run.output == {f"t{n}": _record(n) for n in range(size)}, f"the {shape} gave wrong results")
    return Footprint(run.seconds, run.stored, peak, peak - before)


def _median(runs: Sequence[Footprint]) -> Footprint:
    return Footprint(**{name: median(vars(run)[name] for run in runs) for name in vars(runs[0])})


def scaling(options: Options) -> Report:
    (small, large), repeats = ((20, 200), 1) if options.quick else ((1000, 10_000), 5)
    # A chain runs beside a fan of its own size, each on a core, so that both sizes meet the same conditions.
    shapes, at_once = get_args(Shape), min(cores(), 2)
    found: dict[tuple[Shape, int], Footprint] = {}
    for size in (small, large):
        runs = in_children(footprint, [(shape, size) for shape in shapes] * repeats, at_once=at_once)
        found |= {(shape, size): _median(runs[index :: len(shapes)]) for index, shape in enumerate(shapes)}
    targets = []
    for shape in shapes:
        few, many = found[shape, small], found[shape, large]
        label = f"{shape.capitalize()}, {small:,} to {large:,} tasks"
        targets += [
            at_most(f"{label}: time", many.seconds / few.seconds, 15),
            at_most(f"{label}: memory added", many.added / max(few.added, 1), 12),
            at_most(f"{label}: stored bytes", many.stored / few.stored, 12),
        ]
    stored = found["chain", small].stored
    targets.append(
        Target(
            f"Stored by a chain of {small:,}",
            f"under {megabytes(CHAIN_BYTES)}",
            megabytes(stored),
            stored < CHAIN_BYTES,
        )
    )
    rows = (
        [shape, size, f"{run.seconds:.2f} s", *map(megabytes, (run.added, run.peak, run.stored))]
        for (shape, size), run in sorted(found.items())
    )
    head = ["Plan", "Tasks", "Wall time", "Memory added", "Peak memory", "Stored"]
    return Report(
        [
            table(head, rows),
            f"Median of {repeats}, each in a process of its own, {at_once} at a time on {cores()} cores.",
        ],
        targets,
    )
