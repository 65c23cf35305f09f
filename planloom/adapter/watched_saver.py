"""Says when a save has landed, or failed. LangGraph saves in the background, and tells no running task either.

Work waits for its saves, so results that queue behind a save go to the database together, in the next one.

Relies on: a finished `@task` is saved by one `put_writes` under its `execution_info.task_id`, while its step
is still running, and a resume finds it among the `pending_writes` that `get_tuple` or `list` gives.
"""

import contextlib
import inspect
import threading
import uuid
from collections.abc import AsyncIterator, Collection, Generator, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, TranscriptConflictError
from langgraph.runtime import get_runtime

# Neither is the database's fault: one is a sub-agent's state that cannot be serialized, and LangGraph gets
# over the other by itself.
_NOT_OUTAGES = (TypeError, TranscriptConflictError)
_TASK_ID = "planloom_task_id"
"""The key under which a result that was saved with others names its task."""

_Writes = Sequence[tuple[str, Any]]


@dataclass(frozen=True)
class _Put:
    """One call of `put_writes`, and the futures that wait for it."""

    task_id: str
    writes: _Writes
    waiting: Sequence[Future[None]]


class Saves:
    """What has become of the saves that went through a `WatchedSaver`. It serves one step of one graph."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        """Why the first failed save failed."""
        self.read_errors: list[Exception] = []
        """Why reads failed. They lose nothing and stop nothing, but are no fault of the graph that met them."""
        self._expected: dict[str, Future[None]] = {}
        self._queued: list[_Put] | None = None
        """The results behind the one that is being saved, or `None` while none is."""
        self._lock = threading.Lock()

    def of_running_task(self) -> Future[None]:
        """Resolves once the result of the `@task` that calls this is in the database."""
        visit = get_runtime().execution_info
        assert visit is not None
        saved = self._expected[visit.task_id] = Future()
        return saved

    def puts_for(self, task_id: str, writes: _Writes) -> Generator[_Put, None, None]:
        """What to write now. That is nothing if another result is being saved: its caller takes this one next."""
        saved = self._expected.pop(task_id, None)
        put = _Put(task_id, writes, [saved] if saved else [])
        if not (saved and len(writes) == 1 and isinstance(writes[0][1], dict)):
            yield put
            return
        with self._lock:
            if self._queued is not None:
                self._queued.append(put)
                return
            self._queued = []
        group = [put]
        while group:
            try:
                yield _together(group)
            except GeneratorExit:  # The save failed or was cancelled, so nobody is left to make the others.
                for left in self._take_queued(stop=True):
                    left.waiting[0].set_exception(self.error or RuntimeError("the save was given up"))
                raise
            group = self._take_queued(stop=False)

    def _take_queued(self, *, stop: bool) -> list[_Put]:
        with self._lock:
            queued = self._queued or []
            self._queued = [] if queued and not stop else None
        return queued

    @contextlib.contextmanager
    def saving(self, waiting: Sequence[Future[None]] = ()) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if isinstance(error, Exception) and (waiting or not isinstance(error, _NOT_OUTAGES)):
                self.error = self.error or error
            for saved in waiting:
                saved.set_exception(error)
            raise
        for saved in waiting:
            saved.set_result(None)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, (*_NOT_OUTAGES, NotImplementedError)):
                self.read_errors.append(error)
            raise


def _together(puts: list[_Put]) -> _Put:
    if len(puts) == 1:
        return puts[0]
    writes = [(channel, result | {_TASK_ID: put.task_id}) for put in puts for channel, result in put.writes]
    return _Put(str(uuid.uuid4()), writes, [saved for put in puts for saved in put.waiting])


def taken_apart(saved: CheckpointTuple) -> CheckpointTuple:
    """The checkpoint as LangGraph wrote it, with each result under its own task."""
    writes = []
    for task_id, channel, value in saved.pending_writes or ():
        if isinstance(value, dict) and _TASK_ID in value:
            own = dict(value)
            writes.append((own.pop(_TASK_ID), channel, own))
        else:
            writes.append((task_id, channel, value))
    return saved._replace(pending_writes=writes) if writes else saved


class WatchedSaver(BaseCheckpointSaver[Any]):
    """Stands in for any checkpointer: it passes every call on, and reports each save to `saves`."""

    def __init__(self, saver: BaseCheckpointSaver[Any], saves: Saves) -> None:
        self._saver, self._saves = saver, saves
        for name in _PASSED_ON:  # The base class's defaults would hide these from `__getattr__`.
            setattr(self, name, getattr(saver, name))
        # Checkpointers from before `task_path` do not take it.
        self._takes_path = {
            name: "task_path" in inspect.signature(getattr(saver, name)).parameters
            for name in ("put_writes", "aput_writes")
        }

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._saver, name)

    @property
    def config_specs(self) -> Any:
        return self._saver.config_specs

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> "WatchedSaver":
        return WatchedSaver(self._saver.with_allowlist(extra_allowlist), self._saves)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._saves.reading():
            saved = self._saver.get_tuple(config)
        return saved and taken_apart(saved)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._saves.reading():
            saved = await self._saver.aget_tuple(config)
        return saved and taken_apart(saved)

    def get_delta_channel_history(self, *args: Any, **kwargs: Any) -> Any:
        with self._saves.reading():
            return self._saver.get_delta_channel_history(*args, **kwargs)

    async def aget_delta_channel_history(self, *args: Any, **kwargs: Any) -> Any:
        with self._saves.reading():
            return await self._saver.aget_delta_channel_history(*args, **kwargs)

    def list(self, *args: Any, **kwargs: Any) -> Iterator[CheckpointTuple]:
        with self._saves.reading():
            for saved in self._saver.list(*args, **kwargs):
                yield taken_apart(saved)

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        with self._saves.reading():
            async for saved in self._saver.alist(*args, **kwargs):
                yield taken_apart(saved)

    def put(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        with self._saves.saving():
            return self._saver.put(*args, **kwargs)

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        with self._saves.saving():
            return await self._saver.aput(*args, **kwargs)

    def put_writes(self, config: RunnableConfig, writes: _Writes, task_id: str, task_path: str = "") -> None:
        path = [task_path] if self._takes_path["put_writes"] else []
        with contextlib.closing(self._saves.puts_for(task_id, writes)) as puts:
            for put in puts:
                with self._saves.saving(put.waiting):
                    self._saver.put_writes(config, put.writes, put.task_id, *path)

    async def aput_writes(
        self, config: RunnableConfig, writes: _Writes, task_id: str, task_path: str = ""
    ) -> None:
        path = [task_path] if self._takes_path["aput_writes"] else []
        with contextlib.closing(self._saves.puts_for(task_id, writes)) as puts:
            for put in puts:
                with self._saves.saving(put.waiting):
                    await self._saver.aput_writes(config, put.writes, put.task_id, *path)


_PASSED_ON = [
    name for name in vars(BaseCheckpointSaver) if not name.startswith("_") and name not in vars(WatchedSaver)
]
