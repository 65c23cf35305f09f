"""Makes one coroutine into a graph node that runs under both `invoke` and `ainvoke`."""

from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking

Logic = Callable[[Any, RunnableConfig, Driver], Coroutine[Any, Any, Any]]


class SyncAsyncNode(Runnable[Any, Any]):
    def __init__(self, name: str, logic: Logic) -> None:
        self.name = name
        self._logic = logic

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_blocking(self._logic(input, config or {}, BLOCKING))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._logic(input, config or {}, AWAITING)


def router(choose: Callable[[Any], Any]) -> SyncAsyncNode:
    """A conditional edge that never yields to the event loop, as a plain function would.

    If a run is cancelled while it routes, LangGraph saves the node as ended with nothing next, and no resume goes on.
    """

    async def route(state: Any, _config: RunnableConfig, _driver: Driver) -> Any:
        return choose(state)

    return SyncAsyncNode("route", route)
