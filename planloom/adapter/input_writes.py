"""What the `update` of a `Command` input writes to a thread.

Relies on: LangGraph adds those writes to the checkpoint's pending ones under the null task, before any reducer has seen
them, and `get_state` is `_prepare_state_snapshot` of that checkpoint. It saves the task's whole list each time,
special channels last, and a checkpointer keeps one write for each place in the list.
"""

from dataclasses import dataclass
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import NULL_TASK_ID, RESUME
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.pregel._messages import ensure_message_ids
from langgraph.types import Command

from planloom.adapter.start_channel import Arrival

Writes = list[tuple[str, Any]]


def writes_of(command: Command[Any] | None) -> Writes:
    return list(command._update_as_tuples()) if command else []


@dataclass(frozen=True)
class OpenStep:
    """The checkpoint that an input goes on from."""

    arrival: Arrival
    saved: CheckpointTuple
    is_latest: bool

    @classmethod
    async def latest(cls, arrival: Arrival) -> "OpenStep":
        return cls(arrival, cast(CheckpointTuple, await arrival.checkpoints.get("", None)), is_latest=True)

    @classmethod
    async def at(cls, arrival: Arrival, checkpoint: RunnableConfig) -> "OpenStep":
        thread, latest = arrival.checkpoints, await cls.latest(arrival)
        if latest.saved.checkpoint["id"] == checkpoint["configurable"]["checkpoint_id"]:
            return latest
        return cls(
            arrival, await thread.driver.method(thread.saver, "get_tuple", checkpoint), is_latest=False
        )

    @property
    def position(self) -> str:
        """It changes once an input's writes are saved, on their own or in the next checkpoint."""
        count = sum(write[0] == NULL_TASK_ID for write in self.saved.pending_writes or ())
        return f"{self.saved.checkpoint['id']}:{count}"

    async def save(self, writes: Writes) -> None:
        """Save what an input that came at this position would have. If two callers do, it counts once."""
        thread = self.arrival.checkpoints
        ensure_message_ids(self.arrival.graph.channels, writes)
        earlier = [
            (key, value)
            for task, key, value in self.saved.pending_writes or ()
            if task == NULL_TASK_ID and key not in WRITES_IDX_MAP
        ]
        await thread.driver.method(
            thread.saver, "put_writes", self.saved.config, earlier + writes, NULL_TASK_ID
        )

    async def withdraw_bare_answer(self) -> None:
        writes = self.saved.pending_writes or ()
        if any(write[:2] == (NULL_TASK_ID, RESUME) and write[2] is not None for write in writes):
            await self.arrival.checkpoints.withdraw_bare_answer(self.saved.checkpoint["id"])

    async def rehearse(self, writes: Writes) -> None:
        """Raise what every read of the state would raise, were these writes saved."""
        graph, config, thread = self.arrival.graph, self.saved.config, self.arrival.checkpoints
        added = [(NULL_TASK_ID, key, value) for key, value in writes if key in graph.channels]
        saved = self.saved._replace(pending_writes=[*(self.saved.pending_writes or ()), *added])
        await thread.driver.call(
            lambda: graph._prepare_state_snapshot(config, saved, saver=thread.saver),
            lambda: graph._aprepare_state_snapshot(config, saved, saver=thread.saver),
        )
