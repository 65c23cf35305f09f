"""Starts a LangGraph `@task` at a position of the caller's choosing.

LangGraph knows a saved call by its name and by how many calls its parent had made before it. Calls that start
as they become ready would be numbered differently on resume, and lose their results and their interrupts.

LangGraph also holds every call until its step ends, and searches them all for each new one. A batch is one step,
so its cost would grow with the square of its size. Here a call that has ended leaves only a small entry behind.

Relies on: `@task` starts a call through the `functools.partial` at `configurable["__pregel_call"]`, whose
`schedule_task` keyword receives that number as its second argument, and whose `futures` keyword gives the
step's calls. `schedule_task` is a method of the loop, which has `tasks` and `checkpoint_pending_writes`.
"""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from langgraph._internal._constants import RETURN
from langgraph.config import get_config

from planloom.adapter.answers import drop_repeated_answer
from planloom.runtime.driver import Driver, Future, Work, run_blocking

T = TypeVar("T")

_NO_ARGUMENTS = inspect.Signature()


class _Scheduler:
    """Stands in for `schedule_task`, and gives each call from `start_at` its position.

    LangGraph hands it down to the calls that such a call makes, so a tool's own `@task` must keep its number.
    """

    def __init__(self, schedule: Any, calls: Callable[[], dict[Any, Any]]) -> None:
        self._schedule, self._calls, self._loop = schedule, calls, schedule.__self__
        self.__self__ = self._loop  # As on the method that it stands in for.

    def __call__(self, parent: Any, count: int, call: Any) -> Any:
        self._drop_results()
        return self._schedule(parent, getattr(call.func, "planloom_position", count), call)

    def _drop_results(self) -> None:
        """Each call's own entry has its result too. The list is needed only where it is all saved at the end."""
        loop = self._loop
        if loop.durability != "exit":
            loop.checkpoint_pending_writes = [
                write
                for write in loop.checkpoint_pending_writes
                if not (write[1] == RETURN and write[0] in loop.tasks and loop.tasks[write[0]].writes)
            ]

    def unsearched(self) -> "_Unsearched":
        return _Unsearched(self._calls(), self._loop.tasks)


class _Unsearched:
    """The step's calls, less the search for one that a retried parent left running. No parent is retried here."""

    def __init__(self, by_future: dict[Any, Any], by_id: dict[str, Any]) -> None:
        self._by_future, self._by_id = by_future, by_id

    def items(self) -> tuple[()]:
        return ()

    def __setitem__(self, future: Any, call: Any) -> None:
        """The call has started, and holds its own runnable and config for as long as it runs."""
        entry = dataclasses.replace(call, proc=None, config={"tags": call.config.get("tags", ())})
        self._by_future[future] = self._by_id[call.id] = entry


def start_at(position: int, name: str, work: Work[T], driver: Driver) -> Future[T]:
    """Start `work` as the running task's call number `position`, or give the result that was saved for it."""
    function: Any = _as_task(work, driver)
    function.__name__ = name
    function.__signature__ = _NO_ARGUMENTS  # LangGraph would work it out twice for every call.
    function.planloom_position = position
    config = get_config()
    start = config["configurable"]["__pregel_call"]
    scheduler = start.keywords["schedule_task"]
    if not isinstance(scheduler, _Scheduler):
        scheduler = _Scheduler(scheduler, start.keywords["futures"])
    future: Future[T] = start(
        function,
        ((), {}),
        callbacks=config["callbacks"],
        futures=scheduler.unsearched,
        schedule_task=scheduler,
    )
    return future


def _as_task(work: Work[T], driver: Driver) -> Callable[[], Any]:
    """LangGraph holds the function until the step ends, so it lets go of `work` as it starts."""
    held = [work]

    async def awaited() -> T:
        drop_repeated_answer()  # Hooks and a tool may each ask in this one task.
        return await held.pop()()

    def blocking() -> T:
        return run_blocking(awaited())

    return awaited if driver.is_async else blocking
