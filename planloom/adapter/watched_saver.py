"""Says when a save has landed, or failed. LangGraph saves in the background, and tells no running task either.

Relies on: a finished `@task` is saved by one `put_writes` under its `execution_info.task_id`, while its step
is still running.
"""

import contextlib
import inspect
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, TranscriptConflictError
from langgraph.runtime import get_runtime

# Neither is the database's fault: one is a sub-agent's state that cannot be serialized, and LangGraph gets
# over the other by itself.
_NOT_OUTAGES = (TypeError, TranscriptConflictError)


class Saves:
    """What has become of the saves that went through a `WatchedSaver`."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        """Why the first failed save failed."""
        self._expected: dict[str, Future[None]] = {}

    def of_running_task(self) -> Future[None]:
        """Resolves once the result of the `@task` that calls this is in the database."""
        visit = get_runtime().execution_info
        assert visit is not None
        saved = self._expected[visit.task_id] = Future()
        return saved

    @contextlib.contextmanager
    def saving(self, task_id: str = "") -> Iterator[None]:
        saved = self._expected.pop(task_id, None)
        try:
            yield
        except BaseException as error:
            if isinstance(error, Exception) and (saved or not isinstance(error, _NOT_OUTAGES)):
                self.error = self.error or error
            if saved:
                saved.set_exception(error)
            raise
        if saved:
            saved.set_result(None)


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
    def config_specs(self) -> list[Any]:
        return self._saver.config_specs

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> "WatchedSaver":
        return WatchedSaver(self._saver.with_allowlist(extra_allowlist), self._saves)

    def put(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        with self._saves.saving():
            return self._saver.put(*args, **kwargs)

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        with self._saves.saving():
            return await self._saver.aput(*args, **kwargs)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        path = [task_path] if self._takes_path["put_writes"] else []
        with self._saves.saving(task_id):
            self._saver.put_writes(config, writes, task_id, *path)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        path = [task_path] if self._takes_path["aput_writes"] else []
        with self._saves.saving(task_id):
            await self._saver.aput_writes(config, writes, task_id, *path)


_PASSED_ON = [
    name for name in vars(BaseCheckpointSaver) if not name.startswith("_") and name not in vars(WatchedSaver)
]
