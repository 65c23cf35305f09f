"""A very wide `for_each`, flat and nested: the threads that `invoke` holds, and its time against `ainvoke`."""

import threading
from typing import Any

from langchain_core.tools import StructuredTool

from benchmarks.direct import run_plan
from benchmarks.machine import cores, in_children
from benchmarks.report import Report, Target, at_most, table
from benchmarks.sections import Options
from benchmarks.trial import require

_MOST_THREADS = 500


def _each(count: int) -> dict[str, Any]:
    return {"id": "items", "tool": "work", "args": {"n": "${item}"}, "for_each": list(range(count))}


def seconds_and_threads(is_nested: bool, side: int, sync: bool) -> tuple[float, int]:
    """Run `side * side` instant calls, and give the wall time and the most threads that a call saw."""
    threads: list[int] = []

    def work(n: int) -> int:
        threads.append(threading.active_count())
        return n

    async def awaited(n: int) -> int:
        return work(n)

    nested = {"id": "rows", "for_each": list(range(side)), "subtasks": [_each(side)]}
    tool = StructuredTool.from_function(work, awaited, description="Return at once.")
    run = run_plan([nested if is_nested else _each(side * side)], tool, sync=sync)
    require(len(threads) == side * side, "an item ran twice or not at all")
    return run.seconds, max(threads)


def wide(options: Options) -> Report:
    side = 5 if options.quick else 100
    shapes = {f"{side * side:,} items": False, f"{side} by {side}": True}
    cases = [(is_nested, side, sync) for is_nested in shapes.values() for sync in (False, True)]
    at_once = min(cores(), 2)
    found = in_children(seconds_and_threads, cases, at_once=at_once)
    rows, ratios = [], []
    for name, (awaited, _), (blocking, threads) in zip(shapes, found[::2], found[1::2], strict=True):
        rows.append([name, f"{awaited:.1f} s", f"{blocking:.1f} s", threads])
        ratios.append(blocking / awaited)
    most = max(threads for _, threads in found)
    return Report(
        [
            table(["`for_each`", "`ainvoke`", "`invoke`", "Threads under `invoke`"], rows),
            f"One run of each; {at_once} at a time.",
        ],
        [
            at_most("Time of `invoke` against `ainvoke`, in the worse shape", max(ratios), 2),
            Target("Threads, in the worse shape", f"under {_MOST_THREADS}", str(most), most < _MOST_THREADS),
        ],
    )
