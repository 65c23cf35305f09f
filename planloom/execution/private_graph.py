"""Runs each batch inside a one-node graph of its own.

That graph's checkpoint pins the batch's order, so a resume that also updates the state cannot hand one task's
result to another. It reports simultaneous interrupts together. And it has its own thread pool, so a caller's
small `max_concurrency` cannot deadlock tasks that wait for each other, or hold back their saves.
"""

import uuid
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from planloom.adapter import interrupts, run_config
from planloom.adapter.watched_saver import Saves, WatchedSaver
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.execution.saved import BATCH_LABEL, OUTER_BATCH_LABEL, wait_for_checkpoints
from planloom.execution.scheduler import run_tasks
from planloom.runtime.driver import Driver
from planloom.runtime.node import SyncAsyncNode
from planloom.tasks import edges
from planloom.tasks.records import UNFINISHED, TaskRecord, full
from planloom.tasks.values import digest

# Threads are made only as they are needed, and `Batch.slot` holds the user's own limit.
_POOL_SIZE = 1_000_000


class _State(TypedDict, total=False):
    attempt: str
    order: list[tuple[str, str]]
    """Each task's id and the digest of its work, as they were when the batch first started."""
    ended: bool


@dataclass
class _Attempt:
    batch: Batch
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    outcomes: dict[str, Outcome] | None = None
    """Handed over here, because passing them through the graph's state would store each twice more."""


_RUNNING: ContextVar[_Attempt] = ContextVar("planloom_batch")


def _pin(batch: Batch, task: TaskRecord) -> str:
    """The task as it stands, then what its sources gave. A pin that the first release saved has only the first."""
    is_open = task["status"] in UNFINISHED
    own = digest(batch.work_of(task["id"]), task["blocked_by"], is_open, batch.inputs_digest)[:8]
    sources = (source for source in map(batch.scope.find, task["blocked_by"]) if source)
    ended = [
        (one["status"], batch.digest_of(one["result"])) for one in sources if one["status"] not in UNFINISHED
    ]
    return own + digest(ended)[:8] if ended else own


async def _run(state: _State, config: RunnableConfig, _driver: Driver) -> _State:
    attempt = _RUNNING.get()
    batch = attempt.batch
    await wait_for_checkpoints(batch.session, config, batch.stop)
    pins = dict(state["order"])
    tasks = [batch.scope.records.get(name) or full({"id": name}) for name in pins]
    stale: set[str] = set()
    if state["attempt"] != attempt.id:  # A resume, and the state may have been edited with it.
        await batch.recovery.recover()
        edited = [task["id"] for task in tasks if not _pin(batch, task).startswith(pins[task["id"]])]
        stale = edges.downstream(edges.graph_of(tasks), edited)
    try:
        with batch.pieces.outermost():
            outcomes = await run_tasks(batch, batch.scope, tasks, stale)
    finally:
        batch.stop.set()
    attempt.outcomes = dict(zip(pins, outcomes, strict=True))
    return _State(ended=True)


_GRAPH = (
    StateGraph(_State)
    .add_node("tasks", SyncAsyncNode("tasks", _run))
    .add_edge(START, "tasks")
    .compile(name="batch")
)


async def run_batch(batch: Batch, tasks: Sequence[TaskRecord]) -> dict[str, Outcome]:
    """Run the batch, or go on with the attempt at it that was saved, and give each task's outcome."""
    attempt = _Attempt(batch)
    start = _State(attempt=attempt.id, order=[(task["id"], _pin(batch, task)) for task in tasks])
    labels, above = {BATCH_LABEL: batch.key}, batch.session.config.get("metadata", {})
    if BATCH_LABEL in above:
        labels[OUTER_BATCH_LABEL] = above.get(OUTER_BATCH_LABEL, above[BATCH_LABEL])
    own = RunnableConfig(max_concurrency=_POOL_SIZE, tags=[TAG_NOSTREAM], metadata=labels)
    config = merge_configs(batch.session.config, own)
    if checkpoints := batch.session.checkpoints:  # Even if nothing is watched: it reads what it once wrote.
        config = run_config.with_checkpointer(config, WatchedSaver(checkpoints.saver, batch.saves or Saves()))
    token = _RUNNING.set(attempt)
    try:
        while True:
            ended = await batch.driver.method(_GRAPH, "invoke", start, config)
            if attempt.outcomes is not None:
                return attempt.outcomes
            # That attempt had ended, and the process died before the executor could report it. Another
            # finds every call in what was saved. It has the same tasks, whichever today's options would pick.
            start = _State(attempt=ended["attempt"], order=ended["order"])
            await batch.recovery.recover(with_past=True)
    except GraphBubbleUp as stopped:
        if error := batch.stop.error:  # It would be dropped, and a clean stop or a pause reported.
            raise error from error.__cause__
        if isinstance(stopped, GraphInterrupt):
            raise interrupts.joined([stopped]) from None
        raise
    finally:
        _RUNNING.reset(token)
