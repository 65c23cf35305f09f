"""Runs several agents on the same jobs: first to count, and then against the clock."""

import asyncio
import gc
from collections.abc import Mapping, Sequence
from typing import TypeVar

from benchmarks.trial import Agent, Job, Trial, attempt

K = TypeVar("K")

# Timed runs mostly wait, so they overlap. Starting them apart keeps their bursts of CPU apart too.
START_GAP = 0.3


async def race(
    agents: Mapping[K, Agent], counted: Sequence[Job], timed: Sequence[Job]
) -> tuple[dict[K, list[Trial]], dict[K, list[Trial]]]:
    """Run `counted` with no waits, which also warms each agent up, and then `timed` with real ones."""
    counts = {key: [await attempt(agent, job) for job in counted] for key, agent in agents.items()}
    running: dict[K, list[asyncio.Task[Trial]]] = {key: [] for key in agents}
    # A full collection over all the peers' modules would stall every run that is waiting.
    gc.collect()
    gc.freeze()
    try:
        async with asyncio.TaskGroup() as group:
            for job in timed:
                for key, agent in agents.items():
                    running[key].append(group.create_task(attempt(agent, job, timed=True)))
                    await asyncio.sleep(START_GAP)
    finally:
        gc.unfreeze()
    return counts, {key: [task.result() for task in tasks] for key, tasks in running.items()}
