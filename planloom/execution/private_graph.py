"""Runs each batch inside a one-node graph of its own.

That graph's checkpoint pins the batch's order, so a resume that also updates the state cannot hand one task's
result to another. It reports simultaneous interrupts together. And it has its own thread pool, so a caller's
small `max_concurrency` cannot deadlock tasks that wait for each other, or hold back their saves.
"""

import uuid
from collections.abc import Sequence
from contextvars import ContextVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.execution.saved import BATCH_LABEL, wait_for_checkpoints
from planloom.execution.scheduler import run_tasks
from planloom.execution.work import perform
from planloom.runtime.driver import Driver
from planloom.runtime.twin import Twin
from planloom.state import edges
from planloom.state.agent_state import all_tasks
from planloom.state.records import UNFINISHED, TaskRecord, full, work_digest
from planloom.state.values import digest

# Threads are made only as they are needed, and `Batch.slot` holds the user's own limit.
_POOL_SIZE = 1_000_000
_RUNNING: ContextVar[tuple[Batch, str]] = ContextVar("planloom_batch")


class _State(TypedDict, total=False):
    attempt: str
    order: list[list[str]]
    """Each task's id and the digest of its work, as they were when the batch first started."""
    outcomes: list[Outcome]


def _pin(batch: Batch, task: TaskRecord) -> str:
    return digest(work_digest(task), task["blocked_by"], task["status"] in UNFINISHED, batch.inputs_digest)[
        :8
    ]


def _tasks(batch: Batch, state: _State) -> list[TaskRecord]:
    live = {task["id"]: task for task in all_tasks(batch.session.state)}
    return [live.get(name) or full({"id": name}) for name, _ in state["order"]]


async def _take_up(batch: Batch, state: _State) -> set[str]:
    """Go on from an earlier attempt. Gives the tasks that an edit since then has made stale."""
    await batch.recover()
    tasks = _tasks(batch, state)
    edited = [
        name for task, (name, pin) in zip(tasks, state["order"], strict=True) if _pin(batch, task) != pin
    ]
    return edges.downstream(edges.graph_of(tasks), edited)


async def _run(state: _State, config: RunnableConfig, _driver: Driver) -> _State:
    batch, attempt = _RUNNING.get()
    await wait_for_checkpoints(batch.session, config)
    stale = set() if state["attempt"] == attempt else await _take_up(batch, state)
    tasks = _tasks(batch, state)
    try:
        return _State(outcomes=await run_tasks(batch, batch.scope, tasks, perform, stale))
    finally:
        batch.stop.set()


_GRAPH = (
    StateGraph(_State).add_node("tasks", Twin("tasks", _run)).add_edge(START, "tasks").compile(name="batch")
)


async def run_batch(batch: Batch, tasks: Sequence[TaskRecord]) -> dict[str, Outcome]:
    """Run the batch, or go on with the attempt at it that was saved, and give each task's outcome."""
    attempt = uuid.uuid4().hex
    start = _State(attempt=attempt, order=[[task["id"], _pin(batch, task)] for task in tasks])
    own = RunnableConfig(max_concurrency=_POOL_SIZE, tags=[TAG_NOSTREAM], metadata={BATCH_LABEL: batch.key})
    token = _RUNNING.set((batch, attempt))
    try:
        end: _State = await batch.driver.method(
            _GRAPH, "invoke", start, merge_configs(batch.session.config, own)
        )
    except GraphInterrupt as paused:  # A task and each of its parents report the same one.
        raise GraphInterrupt(tuple({pause.id: pause for pause in paused.args[0]}.values())) from None
    finally:
        _RUNNING.reset(token)
    stale = set() if end["attempt"] == attempt else await _take_up(batch, end)
    return {
        name: outcome
        for (name, _), outcome in zip(end["order"], end["outcomes"], strict=True)
        if name not in stale
    }
