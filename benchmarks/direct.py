"""Runs a written plan through Planloom, with SQLite on and no model."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.machine import scratch_database
from benchmarks.trial import require
from planloom import create_plan_agent

_THREAD = RunnableConfig(configurable={"thread_id": "benchmark"})


@dataclass(frozen=True)
class Run:
    output: Any
    seconds: float
    stored: int
    started: float
    """By `time.perf_counter`."""


def run_graph(build: Callable[[Any], Any], given: Any, *, sync: bool = False) -> Run:
    """Time one call of the graph that `build` makes from a checkpointer, to the end of its last save."""

    def blocking(path: Path) -> tuple[Any, float, float]:
        with SqliteSaver.from_conn_string(str(path)) as saver:
            saver.setup()
            graph = build(saver)
            started = time.perf_counter()
            return graph.invoke(given, _THREAD), started, time.perf_counter()

    async def awaiting(path: Path) -> tuple[Any, float, float]:
        async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
            await saver.setup()
            graph = build(saver)
            started = time.perf_counter()
            return await graph.ainvoke(given, _THREAD), started, time.perf_counter()

    with scratch_database() as path:
        output, started, ended = blocking(path) if sync else asyncio.run(awaiting(path))
        return Run(output, ended - started, path.stat().st_size, started)


def run_plan(tasks: Sequence[dict[str, Any]], tool: Any, *, sync: bool = False, **options: Any) -> Run:
    """The run's output is each task's result, by id."""
    run = run_graph(
        lambda saver: create_plan_agent(None, [tool], checkpointer=saver, **options),
        {"tasks_context": {"tasks": tasks}},
        sync=sync,
    )
    require(run.output["status"] == "completed", f"Planloom's run ended as {run.output['status']}")
    results = {task["id"]: task["result"] for task in run.output["tasks_context"]["tasks"]}
    return replace(run, output=results)
