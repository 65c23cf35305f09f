"""Reaches inside what `bind`, `with_config`, `with_retry`, `with_fallbacks` and `|` make of a runnable.

Relies on: the fields in which each keeps its parts, and that none catches an error that is no `Exception`.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.retry import RunnableRetry
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.pregel import Pregel

Context = Callable[[], contextlib.AbstractContextManager[None]]
_FIELDS: dict[type, tuple[str, ...]] = {
    RunnableBindingBase: ("bound",),
    RunnableWithFallbacks: ("runnable", "fallbacks"),
    RunnableSequence: ("first", "middle", "last"),
}


class Tries(NamedTuple):
    """What to do around the tries of each wrapper that catches errors."""

    of_a_wrapper: Callable[[], Context] = lambda: contextlib.nullcontext
    """Called once for each wrapper. Gives the context that each of its tries runs within."""
    after_error: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
    """Under `ainvoke`, awaited before the wrapper sees a try's error."""


PLAIN_TRIES = Tries()


def parts_of(wrapper: Any) -> Iterator[Any]:
    """Nothing, for what is no wrapper."""
    for held in _held_by(wrapper).values():
        yield from held if isinstance(held, list | tuple) else [held]


def graphs_in(runnable: Any) -> list[Any]:
    """The graph that it is, or those that it wraps."""
    if isinstance(runnable, Pregel):
        return [runnable]
    return [graph for part in parts_of(runnable) for graph in graphs_in(part)]


def always_runs_a_graph(runnable: Any) -> bool:
    each = all if isinstance(runnable, RunnableWithFallbacks) else any
    return isinstance(runnable, Pregel) or each(map(always_runs_a_graph, parts_of(runnable)))


def checkpointer_of(runnable: Any) -> Any:
    """What the graphs that it wraps were compiled with, if they agree. Otherwise its own, if it has one."""
    found = [graph.checkpointer for graph in graphs_in(runnable)]
    if found and all(each is found[0] for each in found):
        return found[0]
    return getattr(runnable, "checkpointer", None)


def may_start_afresh(runnable: Any) -> bool:
    """A graph that saves nothing does so on resume, and a function may hide such a graph."""
    return checkpointer_of(runnable) is False or not graphs_in(runnable)


def with_parts(wrapper: Any, change: Callable[[Any], Any], tries: Tries = PLAIN_TRIES) -> Any:
    """A copy with each part changed. It does not take a pause for an error, to retry or to fall back from."""
    catches = isinstance(wrapper, RunnableRetry | RunnableWithFallbacks)
    each_try = tries.of_a_wrapper() if catches else contextlib.nullcontext

    def changed(part: Any) -> Any:
        return _Within(_Try(change(part), each_try, tries), _hiding_signals) if catches else change(part)

    update = {
        field: list(map(changed, held)) if isinstance(held, list | tuple) else changed(held)
        for field, held in _held_by(wrapper).items()
    }
    copied = wrapper.model_copy(update=update)
    return _Within(copied, _showing_signals) if catches else copied


def _held_by(wrapper: Any) -> dict[str, Any]:
    fields = next((fields for kind, fields in _FIELDS.items() if isinstance(wrapper, kind)), ())
    return {field: getattr(wrapper, field) for field in fields}


class _HiddenSignal(BaseException):
    pass


@contextlib.contextmanager
def _hiding_signals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
            raise _HiddenSignal(error) from None
        raise


@contextlib.contextmanager
def _showing_signals() -> Iterator[None]:
    try:
        yield
    except _HiddenSignal as hidden:
        raise hidden.args[0] from None


class _Within(Runnable[Any, Any]):
    def __init__(self, inner: Any, context: Context) -> None:
        self._inner, self._context, self.name = inner, context, inner.get_name()

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._context():
            return self._inner.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._context():
            return await self._inner.ainvoke(input, config, **kwargs)


class _Try(_Within):
    def __init__(self, inner: Any, context: Context, tries: Tries) -> None:
        super().__init__(inner, context)
        self._after_error = tries.after_error

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        try:
            return await super().ainvoke(input, config, **kwargs)
        except Exception:
            await self._after_error()
            raise
