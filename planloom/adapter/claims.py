"""Numbered claims on a thread, kept by its checkpointer. Of all who ask for one number, one gets it.

Each claim is an empty checkpoint in a namespace of its own, so it is in no history and goes with its thread.

Relies on: `put_writes` keeps the first write to a task's ordinary channel and the last to `SCHEDULED`, and
`get_tuple` gives the checkpoint with the highest id.
"""

import threading
import uuid
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import SCHEDULED

from planloom.adapter.checkpoints import Checkpoints

NAMESPACE = "planloom_claims"
_HOLDER = "planloom_holder"
_TASK = str(uuid.UUID(int=1))
_MEMORY_LOCK = threading.Lock()


@dataclass(frozen=True)
class Claim:
    number: int
    holder: dict[str, Any] | None
    """What the winner wrote. It is `None` if the process died before it could."""
    pulse: int | str | None = None
    """What the winner last reported."""


@dataclass(frozen=True)
class Claims:
    thread: Checkpoints

    async def get(self, number: int | None = None) -> Claim | None:
        """The claim with this number, or else the latest."""
        saved: CheckpointTuple | None = await self._call("get_tuple", self._place(number))
        if saved is None:
            return None
        written = {channel: value for _, channel, value in saved.pending_writes or ()}
        return Claim(uuid.UUID(saved.checkpoint["id"]).int, written.get(_HOLDER), written.get(SCHEDULED))

    async def last_held(self) -> Claim | None:
        """The latest claim that somebody has won."""
        claim = await self.get()
        if claim is not None and claim.holder is None:
            return await self.get(claim.number - 1)
        return claim

    async def take(self, number: int, holder: dict[str, Any]) -> bool:
        """Ask for a number, and say whether `holder` got it."""
        place, saver = self._place(number), self.thread.saver
        checkpoint = empty_checkpoint()
        checkpoint["id"] = place["configurable"]["checkpoint_id"]
        await self._call("put", self._place(None), checkpoint, {"source": "update", "step": -1}, {})
        if isinstance(saver, InMemorySaver):  # It looks and then writes, where a database does both at once.
            with _MEMORY_LOCK:
                saver.put_writes(place, [(_HOLDER, holder)], _TASK)
        else:
            await self._call("put_writes", place, [(_HOLDER, holder)], _TASK)
        found = await self.get(number)
        # A checkpointer that keeps only what LangGraph writes cannot choose a winner, and must not stop the run.
        return found is None or found.holder in (None, holder)

    async def report(self, number: int, pulse: int | str) -> None:
        await self._call("put_writes", self._place(number), [(SCHEDULED, pulse)], _TASK)

    def _place(self, number: int | None) -> RunnableConfig:
        place = {"thread_id": self.thread.thread_id, "checkpoint_ns": NAMESPACE}
        if number is not None:
            place["checkpoint_id"] = str(uuid.UUID(int=number))
        return {"configurable": place}

    async def _call(self, method: str, *args: Any) -> Any:
        return await self.thread.driver.method(self.thread.saver, method, *args)
