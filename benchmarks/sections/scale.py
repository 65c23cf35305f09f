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
from benchmarks.report import Report, at_most, megabytes, table
from benchmarks.sections import Options
from benchmarks.trial import require
from planloom import create_plan_agent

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
    return Report([table(["Wall time per task", *ways], rows), note], targets[1:], targets[:1])


def chain_seconds(statement: str, size: int) -> float:
    """The time of a program in which each of `size` statements adds one to the last one's value."""
    tool = _instant(_successor)
    for count in (_WARM_UP, size):
        program = "\n".join(["x = work(-1)", *[statement] * count])
        run = run_graph(
            lambda saver: create_plan_agent(None, [tool], checkpointer=saver),
            {"tasks_context": {"program": program}},
        )
        tasks = run.output["tasks_context"]["tasks"]
        require(len(tasks) == count + 1, f"`{statement}` did not become one task each time")
        require(tasks[-1]["result"] in (count, {"x": count}), f"a chain of `{statement}` gave a wrong result")
    return run.seconds


def computations(options: Options) -> Report:
    size, repeats = (20, 1) if options.quick else (1000, 3)
    statements = {"Direct tasks": "x = work(x)", "Computations": "x = x + 1"}
    times = in_children(chain_seconds, [(statement, size) for statement in statements.values()] * repeats)
    direct, computed = median(times[::2]), median(times[1::2])
    rows = (
        [f"{name}: `{statement}`", f"{seconds:.2f} s"]
        for (name, statement), seconds in zip(statements.items(), (direct, computed), strict=True)
    )
    return Report(
        [table([f"A chain of {size:,}", f"Wall time, median of {repeats}"], rows)],
        headlines=[at_most("Wall time, against as many direct tasks", computed / direct, 2)],
    )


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
    runs_of = {20: 1, 200: 1} if options.quick else {1000: 3, 10_000: 1}
    small, large = runs_of
    # A chain runs beside a fan of its own size, each on a core, so that both sizes meet the same conditions.
    shapes, at_once = get_args(Shape), min(cores(), 2)
    found: dict[tuple[Shape, int], Footprint] = {}
    for size, repeats in runs_of.items():
        runs = in_children(footprint, [(shape, size) for shape in shapes] * repeats, at_once=at_once)
        found |= {(shape, size): _median(runs[index :: len(shapes)]) for index, shape in enumerate(shapes)}

    def growth(measure: str) -> float:
        return float(
            max(vars(found[s, large])[measure] / (vars(found[s, small])[measure] or 1) for s in shapes)
        )

    label = "for ten times the tasks, in the worse shape"
    targets = [
        at_most(f"Time {label}", growth("seconds"), 15),
        at_most(f"Memory added {label}", growth("added"), 12),
        at_most(f"Stored bytes {label}", growth("stored"), 12),
        at_most(
            f"Stored by the shorter chain, against {megabytes(CHAIN_BYTES)}",
            found["chain", small].stored / CHAIN_BYTES,
            1,
        ),
    ]
    rows = (
        [shape, size, f"{run.seconds:.2f} s", *map(megabytes, (run.added, run.peak, run.stored))]
        for (shape, size), run in sorted(found.items())
    )
    head = ["Plan", "Tasks", "Wall time", "Memory added", "Peak memory", "Stored"]
    note = f"The median of {runs_of[small]} runs of the smaller plans, and one of the larger; {at_once} at a time."
    return Report([table(head, rows), note], targets)
