"""Reads what LangGraph has saved of a step that has not ended. `get_state` shows none of it."""

from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.runtime import Runtime

from planloom.adapter.watched_saver import taken_apart
from planloom.runtime.driver import Driver


@dataclass(frozen=True)
class SavedWork:
    """What is saved of the runs of one subgraph."""

    values: list[Any]
    """Everything that its nodes and `@task` calls returned, oldest first."""
    written_keys: set[str]
    """The keys of its state that a finished step has written."""


@dataclass(frozen=True)
class Checkpoints:
    """One thread's checkpoints."""

    saver: BaseCheckpointSaver[Any]
    thread_id: str
    driver: Driver

    async def has(self, namespace: str, checkpoint_id: str | None = None) -> bool:
        """Whether that checkpoint is saved, or with no id, any in the namespace."""
        return await self._get(namespace, checkpoint_id) is not None

    async def node_has_written(self, runtime: Runtime[Any], key: str) -> bool:
        """Whether the running node ended once before from this same checkpoint, and wrote `key`."""
        if (visit := runtime.execution_info) is None:
            return False
        saved = await self._get(visit.checkpoint_ns.rpartition("|")[0], visit.checkpoint_id)
        return saved is not None and any(
            write[:2] == (visit.task_id, key) for write in saved.pending_writes or ()
        )

    async def saved_work(self, metadata: dict[str, str]) -> SavedWork:
        """The work of the subgraph that was invoked with this metadata in its config."""
        config = RunnableConfig(configurable={"thread_id": self.thread_id})

        async def list_async() -> list[CheckpointTuple]:
            return [checkpoint async for checkpoint in self.saver.alist(config, filter=metadata)]

        found = await self.driver.call(lambda: list(self.saver.list(config, filter=metadata)), list_async)
        found.sort(key=lambda saved: saved.checkpoint["id"])
        return SavedWork(
            [value for saved in found for _, _, value in taken_apart(saved).pending_writes or ()],
            {key for saved in found for key in saved.checkpoint["channel_versions"]},
        )

    async def _get(self, namespace: str, checkpoint_id: str | None) -> CheckpointTuple | None:
        place = {"thread_id": self.thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
        saved: CheckpointTuple | None = await self.driver.method(
            self.saver, "get_tuple", {"configurable": place}
        )
        return saved
