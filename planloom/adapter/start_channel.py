"""Lets a graph look at its input before LangGraph saves it: to refuse it, rewrite it, or hold the thread for it.

Relies on: a compiled graph receives its input through `channels[START]`, an `EphemeralValue`; every way to run
one goes through `stream` or `astream`; its copies keep its class; and a subgraph's config names its parent's task.
The node `START` has no work of its own, and writes what it is given. It can read the state from before that write.
Every edit goes through `bulk_update_state`, which drops the pending writes that a `Command` made under the null task.
A chain or `batch` fills in every key of the config that it passes on, with LangChain's default for `recursion_limit`.
"""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import DEFAULT_RECURSION_LIMIT
from langchain_core.runnables.graph import Graph
from langgraph._internal._config import ensure_config, patch_configurable
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_TASK_ID,
    NULL_TASK_ID,
)
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels import EphemeralValue, LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._read import ChannelRead
from langgraph.store.base import BaseStore
from langgraph.types import Command, StateSnapshot, StateUpdate

from planloom.adapter.checkpoints import Checkpoints
from planloom.adapter.interrupts import shows_a_pause
from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking

Compiled = CompiledStateGraph[Any, Any, Any, Any]
_COPY = "__copy__"
_Edits = Sequence[Sequence[StateUpdate]]
_AS_INPUT: _Edits = [[StateUpdate({}, START)]]


@dataclass(frozen=True)
class Arrival:
    """An input on its way to a saved thread of a graph that has no parent."""

    graph: Compiled
    given: Any
    config: RunnableConfig
    checkpoints: Checkpoints
    store: BaseStore | None


class Gate(Protocol):
    def __call__(self, arrival: Arrival) -> contextlib.AbstractAsyncContextManager[Any]:
        """Gives the input to run with, or raises. It is left when the run has ended."""

    async def before_edit(self, arrival: Arrival) -> None:
        """The arrival holds the values of an `update_state`."""

    def check_edit(self, snapshot: StateSnapshot, values: Any, as_node: str | None) -> None:
        """Raises if the state in `snapshot` is not to be edited so."""

    def must_start_again(self, snapshot: StateSnapshot) -> bool:
        """Whether a run from this edited state is to begin at the graph's first node."""


class _LastWins(LastValue[Any]):
    """The updates of all answers within one step are applied together. `LastValue` would raise on every later read."""

    def update(self, values: Sequence[Any]) -> bool:
        return super().update(values[-1:])


class InputRewritingGraph(StateGraph[Any, Any, Any, Any]):
    """A builder whose every compiled graph, that of `agent.builder.compile()` too, checks its input.

    The input passes `gate` and then `rewrite`. Once it is saved, `annotate` is given it with the state that it is
    about to be merged into, and gives what to write. The nodes in `undrawn` are left out of drawings.
    """

    def __init__(
        self,
        *args: Any,
        rewrite: Callable[[Any], Any],
        recursion_limit: int,
        annotate: Callable[[Any, dict[str, Any]], Any] | None = None,
        gate: Gate | None = None,
        undrawn: Collection[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._rewrite, self._recursion_limit = rewrite, recursion_limit
        self._annotate = annotate
        self.gate, self.undrawn = gate, undrawn

    def compile(self, *args: Any, **kwargs: Any) -> Compiled:
        rewrite = self._rewrite

        # LangGraph copies a channel from its class alone, so the class has to hold the function.
        class StartChannel(EphemeralValue[Any]):
            def update(self, values: Sequence[Any]) -> bool:
                return super().update([rewrite(value) for value in values])

        compiled = super().compile(*args, **kwargs)
        compiled.channels[START] = StartChannel(self.input_schema)
        if annotate := self._annotate:
            keys = list(self.channels)

            def start(given: Any, config: RunnableConfig) -> Any:
                return annotate(given, ChannelRead.do_read(config, select=keys))

            bound = RunnableCallable(start, name=START, trace=False)
            compiled.nodes[START] = compiled.nodes[START].copy({"bound": bound})
        for key, channel in compiled.channels.items():
            if type(channel) is LastValue:
                compiled.channels[key] = _LastWins(channel.typ, key)
        compiled.__class__ = GatedGraph  # `compile` takes no class to build.
        return compiled.with_config(recursion_limit=self._recursion_limit)


class GatedGraph(CompiledStateGraph[Any, Any, Any, Any]):
    builder: InputRewritingGraph

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        """A pause is shown once it is saved and the gate is left, so that the reader can answer it at once."""
        config = self._with_own_limit(config)
        arrival, held = self._arrival(input, config, BLOCKING), contextlib.AsyncExitStack()
        given = run_blocking(held.enter_async_context(self._gate(arrival, input)))
        ending: list[Any] = []
        try:
            chunks = cast(Generator[Any, None, None], super().stream(given, config, **kwargs))
            with contextlib.closing(chunks):
                for chunk in chunks:
                    if arrival and shows_a_pause(chunk, kwargs, self.stream_mode):
                        ending = [chunk, *chunks]
                    else:
                        yield chunk
        except BaseException as error:
            run_blocking(held.__aexit__(type(error), error, error.__traceback__))
            raise
        run_blocking(held.aclose())
        yield from ending

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        config = self._with_own_limit(config)
        arrival = self._arrival(input, config, AWAITING)
        ending: list[Any] = []
        async with self._gate(arrival, input) as given:
            chunks = cast(AsyncGenerator[Any, None], super().astream(given, config, **kwargs))
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    if arrival and shows_a_pause(chunk, kwargs, self.stream_mode):
                        ending = [chunk, *[later async for later in chunks]]
                    else:
                        yield chunk
        for chunk in ending:
            yield chunk

    def bulk_update_state(self, config: RunnableConfig, supersteps: _Edits) -> RunnableConfig:
        run_blocking(self._check_edits(config, supersteps, BLOCKING))
        edits = run_blocking(self._after_pending_edits(config, supersteps, BLOCKING))
        edited = super().bulk_update_state(config, edits)
        if again := run_blocking(self._to_start_again(config, edited, supersteps, BLOCKING)):
            return super().bulk_update_state(again, _AS_INPUT)
        return edited

    async def abulk_update_state(self, config: RunnableConfig, supersteps: _Edits) -> RunnableConfig:
        await self._check_edits(config, supersteps, AWAITING)
        edits = await self._after_pending_edits(config, supersteps, AWAITING)
        edited = await super().abulk_update_state(config, edits)
        if again := await self._to_start_again(config, edited, supersteps, AWAITING):
            return await super().abulk_update_state(again, _AS_INPUT)
        return edited

    async def _to_start_again(
        self, config: RunnableConfig, edited: RunnableConfig, edits: _Edits, driver: Driver
    ) -> RunnableConfig | None:
        """A subgraph's checkpointer comes with `config`, and `edited` names only the checkpoint."""
        if not (self.builder.gate and any(edit[1] for step in edits for edit in step)):
            return None
        at = patch_configurable(config, edited["configurable"])
        return at if self.builder.gate.must_start_again(await driver.method(self, "get_state", at)) else None

    async def _check_edits(self, config: RunnableConfig, edits: _Edits, driver: Driver) -> None:
        """Only the first step's, since each later one meets a state that is not saved yet."""
        if not (self.builder.gate and edits and edits[0]):
            return
        first: Sequence[Any] = edits[0]
        if first[0][1] == _COPY:  # Its values are the edits to make to the copy.
            first = first[0][0] if isinstance(first[0][0], list) else ()
        snapshot = await driver.method(self, "get_state", config)
        for values, as_node, *_ in first:
            self.builder.gate.check_edit(snapshot, values, as_node)

    async def _after_pending_edits(self, config: RunnableConfig, edits: _Edits, driver: Driver) -> _Edits:
        """An edit that came with an answer is pending until its step ends. `get_state` shows it, so it must stand."""
        settings = ensure_config(self.config, config).get("configurable", {})
        saver = settings.get(CONFIG_KEY_CHECKPOINTER, self.checkpointer)
        if not (edits and edits[0] and isinstance(saver, BaseCheckpointSaver)) or settings.get(
            "checkpoint_ns"
        ):
            return edits
        if self.builder.gate and (arrival := self._arrival(edits[0][0][0], config, driver)):
            await self.builder.gate.before_edit(arrival)
        last = await Checkpoints(saver, str(settings["thread_id"]), driver).get("", None)
        as_node = edits[0][0][1]
        if last is None:
            return edits
        is_fork = settings.get("checkpoint_id") not in (None, last.checkpoint["id"])
        if is_fork or as_node not in (None, START, _COPY, *self.builder.nodes):
            return edits
        pending = [
            (key, value)
            for task, key, value in last.pending_writes or ()
            if task == NULL_TASK_ID and key in self.builder.channels
        ]
        first: Any = Command(update=pending)  # A dict could not hold two writes to one key.
        return (
            [[StateUpdate(first, None if as_node in (START, _COPY) else as_node)], *edits]
            if pending
            else edits
        )

    def get_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        return self._drawn(super().get_graph(config, xray=xray))

    async def aget_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        return self._drawn(await super().aget_graph(config, xray=xray))

    def _drawn(self, drawing: Graph) -> Graph:
        for name in self.builder.undrawn:
            if name in drawing.nodes:
                drawing.remove_node(drawing.nodes[name])
        return drawing

    def _with_own_limit(self, config: RunnableConfig | None) -> RunnableConfig | None:
        """LangChain's default of 25 steps would end a job half done, only because it ran in a chain or a batch."""
        if not (config and config.get("recursion_limit") == DEFAULT_RECURSION_LIMIT):
            return config
        is_filled_in = config.keys() >= {"tags", "metadata", "callbacks", "configurable"}
        if not is_filled_in or CONFIG_KEY_TASK_ID in config["configurable"]:
            return config
        return {**config, "recursion_limit": ensure_config(self.config)["recursion_limit"]}

    def _gate(self, arrival: Arrival | None, given: Any) -> contextlib.AbstractAsyncContextManager[Any]:
        gate = self.builder.gate
        return gate(arrival) if gate and arrival else contextlib.nullcontext(given)

    def _arrival(self, given: Any, config: RunnableConfig | None, driver: Driver) -> Arrival | None:
        """What the gate is told. It is `None` where there is no gate, no saved thread, or a parent graph."""
        config = ensure_config(self.config, config)
        settings = config.get("configurable", {})
        saver = self.checkpointer is not False and settings.get(CONFIG_KEY_CHECKPOINTER, self.checkpointer)
        is_saved = isinstance(saver, BaseCheckpointSaver) and settings.get("thread_id") is not None
        if self.builder.gate is None or not is_saved or CONFIG_KEY_TASK_ID in settings:
            return None
        checkpoints = Checkpoints(cast(Any, saver), str(settings["thread_id"]), driver)
        store = getattr(settings.get(CONFIG_KEY_RUNTIME), "store", None) or self.store
        # LangGraph reads a root graph from the root namespace, whatever the config says.
        root: RunnableConfig = {**config, "configurable": {**settings, "checkpoint_ns": ""}}
        if settings.get("checkpoint_ns"):
            root["configurable"].pop("checkpoint_id", None)
        return Arrival(self, given, root, checkpoints, store)
