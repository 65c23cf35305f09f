"""Reads what LangGraph has saved of a step that has not ended. `get_state` shows none of it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import patch_configurable, recast_checkpoint_ns
from langgraph._internal._constants import CONFIG_KEY_RESUMING, ERROR, INTERRUPT, NULL_TASK_ID, RESUME, RETURN
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, PendingWrite
from langgraph.runtime import Runtime

from planloom.adapter.watched_saver import taken_apart
from planloom.runtime.driver import Driver


@dataclass(frozen=True)
class Checkpoints:
    """One thread's checkpoints."""

    saver: BaseCheckpointSaver[Any]
    thread_id: str
    driver: Driver

    async def has(self, namespace: str, checkpoint_id: str | None = None) -> bool:
        """Whether that checkpoint is saved, or with no id, any in the namespace."""
        return await self.get(namespace, checkpoint_id) is not None

    async def node_has_written(self, runtime: Runtime[Any], key: str) -> bool:
        """Whether the running node ended once before from this same checkpoint, and wrote `key`."""
        if (visit := runtime.execution_info) is None:
            return False
        saved = await self.get(visit.checkpoint_ns.rpartition("|")[0], visit.checkpoint_id)
        return saved is not None and any(
            write[:2] == (visit.task_id, key) for write in saved.pending_writes or ()
        )

    async def node_has_asked(self, runtime: Runtime[Any]) -> bool:
        """Whether the running node has paused before at this same checkpoint."""
        return await self.node_has_written(runtime, INTERRUPT)

    async def resuming_only(self, config: RunnableConfig, label: str) -> RunnableConfig:
        """The config under which a subgraph with `checkpointer=True` resumes only a run that has this `label`'s value.

        In a step that resumes, LangGraph has such a subgraph go on from whatever it last saved, and ignore its input.

        Relies on: it saves under its caller's namespace less the task ids, and resumes only under `__pregel_resuming`.
        """
        run = config["configurable"]
        if not run.get(CONFIG_KEY_RESUMING):
            return config
        last = await self.get(recast_checkpoint_ns(run["checkpoint_ns"]), None)
        if last is None or last.metadata.get(label) == config["metadata"][label]:
            return config
        return patch_configurable(config, {CONFIG_KEY_RESUMING: False})

    async def dropped_writes(self, namespace: str, step: int, key: str) -> list[Any]:
        """For a graph's first node, at `step`: what was written to `key` in the step that the input cut short.

        Relies on: an input takes two steps, and leaves those writes with the checkpoint before them.
        """
        found = await self._list({"checkpoint_ns": namespace.rpartition("|")[0]}, {"step": step - 3})
        writes = (write for newest in found[:1] for write in newest.pending_writes or ())
        return [value for _, channel, value in writes if channel == key]

    async def saved_work(
        self, metadata: dict[str, str], *, with_past: bool, has_ended: bool = False
    ) -> list[Any]:
        """All that was returned by the nodes and `@task` calls of a subgraph with this metadata, oldest first.

        The past is every run of it up to the last one that its parent graph went on from. If it `has_ended`, the past
        stops at the step before that: a step that crashed as it ended has run the subgraph twice.
        """
        found = sorted(await self._list({}, metadata), key=lambda saved: saved.checkpoint["id"])
        if not with_past:
            lasts = {saved.config["configurable"]["checkpoint_ns"]: at for at, saved in enumerate(found)}
            steps: set[str] = set()
            for namespace, last in sorted(lasts.items(), key=lambda item: item[1], reverse=True):
                if any(
                    name != namespace and name in lasts for name in found[last].metadata.get("parents", {})
                ):
                    continue  # A graph inside it inherits the metadata, and its end is not the subgraph's.
                if step := await self._step_that_ended(found[last]):
                    steps.add(step)
                    if len(steps) > (1 if has_ended else 0):
                        found = found[last + 1 :]
                        break
        return [value for saved in found for _, _, value in taken_apart(saved).pending_writes or ()]

    async def follows_an_answer(self, metadata: dict[str, str], interrupt_id: str) -> bool:
        """Whether a task of a subgraph with this metadata had been given an answer when it raised this interrupt.

        Relies on: a task that pauses saves the answers that it has used beside its interrupt.
        """
        writes = await self._writes(metadata)
        ended = {task for task, channel, _ in writes if channel == RETURN}  # Their last answer came after it.
        answered = {
            task
            for task, channel, answers in writes
            if channel == RESUME and isinstance(answers, list) and len(answers) > (1 if task in ended else 0)
        }
        raised = (pauses for task, channel, pauses in writes if channel == INTERRUPT and task in answered)
        return any(pause.id == interrupt_id for pauses in raised for pause in pauses)

    async def askers(self, metadata: dict[str, str]) -> list[tuple[str, str, int]]:
        """For a subgraph with this metadata: each interrupt's id, a task that last raised it, and its count of answers.

        A task's end counts as one more, because a database keeps the earlier answers in place of those saved with it.

        Relies on: a task saves the answers that it has used when it pauses or raises, and writes more only as it ends.
        """
        writes = await self._writes(metadata)
        used = Counter({task for task, channel, _ in writes if channel not in (ERROR, INTERRUPT, RESUME)})
        used.update(
            {task: len(one) for task, channel, one in writes if channel == RESUME and isinstance(one, list)}
        )
        raised = ((task, pauses) for task, channel, pauses in writes if channel == INTERRUPT)
        return [(pause.id, task, used[task]) for task, pauses in raised for pause in pauses]

    async def done_in_step(self, checkpoint_id: str) -> tuple[bool, bool]:
        """Whether the outermost graph's step from this checkpoint has used an answer, and has saved a `@task`."""
        saved = await self.get("", checkpoint_id)
        channels = {channel for _, channel, value in (saved and saved.pending_writes) or () if value}
        return RESUME in channels, RETURN in channels

    async def withdraw_bare_answer(self, checkpoint_id: str) -> None:
        """LangGraph keeps an answer with no id until the outermost step ends, and gives it out in each run of it.

        Relies on: a write to a special channel replaces the last, and an answer of `None` is no answer.
        """
        place = {"thread_id": self.thread_id, "checkpoint_ns": "", "checkpoint_id": checkpoint_id}
        await self.driver.method(
            self.saver, "put_writes", {"configurable": place}, [(RESUME, None)], NULL_TASK_ID
        )

    async def _step_that_ended(self, last: CheckpointTuple) -> str | None:
        """The checkpoint that a parent ran a subgraph from, if it went on after that subgraph's `last` checkpoint."""
        namespace = last.config["configurable"]["checkpoint_ns"]
        parents = last.metadata.get("parents", {})
        above = max((name for name in parents if name != namespace), key=len, default="")
        if (
            last.pending_writes
            or above not in parents
            or not (start := await self.get(above, parents[above]))
        ):
            return None
        after = await self._list(
            {"checkpoint_ns": above}, {"source": "loop", "step": start.metadata["step"] + 1}
        )
        went_on = any(
            one.checkpoint["id"] > last.checkpoint["id"]
            and (one.parent_config or {}).get("configurable", {}).get("checkpoint_id") == parents[above]
            for one in after
        )
        return parents[above] if went_on else None

    async def _writes(self, metadata: dict[str, str]) -> list[PendingWrite]:
        found = map(taken_apart, await self._list({}, metadata))
        return [write for saved in found for write in saved.pending_writes or ()]

    async def _list(self, place: dict[str, str], metadata: dict[str, Any]) -> list[CheckpointTuple]:
        config = RunnableConfig(configurable={"thread_id": self.thread_id, **place})

        async def list_async() -> list[CheckpointTuple]:
            return [checkpoint async for checkpoint in self.saver.alist(config, filter=metadata)]

        return await self.driver.call(lambda: list(self.saver.list(config, filter=metadata)), list_async)

    async def get(self, namespace: str, checkpoint_id: str | None) -> CheckpointTuple | None:
        place = {"thread_id": self.thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
        saved: CheckpointTuple | None = await self.driver.method(
            self.saver, "get_tuple", {"configurable": place}
        )
        return saved
