"""Long runs, long threads, and many runs at once, on SQLite with a model that answers at once."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks import jobs
from benchmarks.contenders import ours
from benchmarks.machine import scratch_database
from benchmarks.model import CHARACTERS_PER_TOKEN
from benchmarks.report import Report, Target, at_most, megabytes, table
from benchmarks.sections import Options
from benchmarks.trial import Job, Trial, attempt
from planloom import Limits
from planloom.tasks.records import achieved

# Beside its results and the conversation, a prompt holds instructions and tools.
_OTHER_CHARACTERS = 8000
_TASKS_IN_A_JOB = 3


@dataclass(frozen=True)
class Growth:
    stored: int
    model_calls: int
    largest_prompt: int
    seconds: float


def prompt_bound(limits: Limits, *, is_thread: bool = False) -> int:
    earlier = limits.conversation_budget if is_thread else 0
    return (limits.results_budget + earlier + _OTHER_CHARACTERS) // CHARACTERS_PER_TOKEN


def one_thread(turns: Sequence[Job], **options: Any) -> Growth:
    async def converse(path: str) -> list[Trial]:
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            agent = ours.on_thread(ours.graph(turns[0].tools, checkpointer=saver, **options), "benchmark")
            return [await attempt(agent, job) for job in turns]

    with scratch_database() as path:
        trials = asyncio.run(converse(str(path)))
        prompts = [tokens for trial in trials for _, tokens in trial.prompts]
        return Growth(path.stat().st_size, len(prompts), max(prompts), sum(t.seconds for t in trials))


def reviewed_chain(size: int, **options: Any) -> Growth:
    return one_thread([jobs.chain(size)], review="each", plan_format="json", **options)


def conversation(turns: int, **options: Any) -> Growth:
    return one_thread([jobs.chain(_TASKS_IN_A_JOB, f"turn{n}") for n in range(turns)], **options)


def growth(options: Options) -> Report:
    tasks, turns = (4, 2) if options.quick else (100, 10)
    rows, targets = [], []
    for name, unit, measure, size in (
        ('`review="each"`', "tasks", reviewed_chain, tasks),
        ("One thread", "turns", conversation, turns),
    ):
        found = {count: measure(count) for count in (size, size * 10)}
        few, many = found.values()
        label = f"{name}, {size:,} to {size * 10:,} {unit}"
        bound = prompt_bound(Limits(), is_thread=unit == "turns")
        targets += [
            at_most(f"{label}: stored bytes", many.stored / few.stored, 15),
            at_most(f"{label}: largest prompt, against {bound:,} tokens", many.largest_prompt / bound, 1),
        ]
        rows += [
            [
                f"{name}, {count:,} {unit}",
                megabytes(g.stored),
                g.model_calls,
                g.largest_prompt,
                f"{g.seconds:.1f} s",
            ]
            for count, g in found.items()
        ]
    return Report(
        [table(["Run", "Stored", "Model calls", "Largest prompt, tokens", "Wall time"], rows)], targets
    )


def crowd(count: int) -> tuple[int, float]:
    """Start `count` different jobs at once on one agent. Gives how many came out right, and the wall time."""
    given = {f"run{n}": jobs.chain(_TASKS_IN_A_JOB, f"run{n}") for n in range(count)}

    async def is_saved_unmixed(agent: Any, thread: str) -> bool:
        state, job = (await agent.aget_state({"configurable": {"thread_id": thread}})).values, given[thread]
        saved = [part["result"] for _, part in achieved(state["tasks_context"]["tasks"]) if part["tool"]]
        return saved == list(job.results.values()) and [m.text for m in state["messages"]] == [
            job.goal,
            job.answer,
        ]

    async def run_all(path: str) -> tuple[int, float]:
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            agent = ours.graph([jobs.lookup], checkpointer=saver)
            started = time.perf_counter()
            await asyncio.gather(*(attempt(ours.on_thread(agent, name), job) for name, job in given.items()))
            seconds = time.perf_counter() - started
            return sum([await is_saved_unmixed(agent, name) for name in given]), seconds

    with scratch_database() as path:
        return asyncio.run(run_all(str(path)))


def concurrency(options: Options) -> Report:
    count = 20 if options.quick else 200
    right, seconds = crowd(count)
    target = Target("Runs that are right and unmixed", "all", f"{right} of {count}", right == count)
    return Report([], [target, Target("Runs a second", "", f"{count / seconds:.1f}", None)])
