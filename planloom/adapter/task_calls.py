"""Starts a LangGraph `@task` at a position of the caller's choosing.

LangGraph knows a saved call by its name and by how many calls its parent had made before it. Calls that start
as they become ready would be numbered differently on resume, and lose their results and their interrupts.

Relies on: `@task` starts a call through the `functools.partial` at `configurable["__pregel_call"]`, whose
`schedule_task` keyword receives that number as its second argument, and whose `futures` keyword gives the
step's calls.
"""

import inspect
from typing import Any, TypeVar

from langgraph.config import get_config

from planloom.runtime.driver import Driver, Future, Work, run_blocking

T = TypeVar("T")

_NO_ARGUMENTS = inspect.Signature()


class _Unsearched:
    """The step's calls, less the search through all of them that LangGraph makes for each new one.

    It looks for a call that a retried parent left running. No parent is retried here, and the search would make
    the cost of a batch grow with the square of its size.
    """

    def __init__(self, calls: dict[Any, Any]) -> None:
        self._calls = calls

    def items(self) -> tuple[()]:
        return ()

    def __setitem__(self, future: Any, call: Any) -> None:
        self._calls[future] = call


def start_at(position: int, name: str, work: Work[T], driver: Driver) -> Future[T]:
    """Start `work` as the running task's call number `position`, or give the result that was saved for it."""

    def blocking() -> T:
        return run_blocking(work())

    async def awaited() -> T:
        return await work()

    function: Any = awaited if driver.is_async else blocking
    function.__name__ = name
    function.__signature__ = _NO_ARGUMENTS  # LangGraph would work it out twice for every call.
    config = get_config()
    start = config["configurable"]["__pregel_call"]
    schedule = start.keywords["schedule_task"]
    future: Future[T] = start(
        function,
        ((), {}),
        callbacks=config["callbacks"],
        futures=lambda: _Unsearched(start.keywords["futures"]()),
        schedule_task=lambda parent, _count, call: schedule(parent, position, call),
    )
    return future
