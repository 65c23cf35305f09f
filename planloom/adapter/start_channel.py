"""Lets a graph rewrite its input before LangGraph saves it.

Relies on: a compiled graph receives its input through `channels[START]`, an `EphemeralValue`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from langgraph.channels import EphemeralValue
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph


class InputRewritingGraph(StateGraph[Any, Any, Any, Any]):
    """A builder whose every compiled graph, that of `agent.builder.compile()` too, passes input through `rewrite`."""

    def __init__(
        self, *args: Any, rewrite: Callable[[Any], Any], recursion_limit: int, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._rewrite, self._recursion_limit = rewrite, recursion_limit

    def compile(self, *args: Any, **kwargs: Any) -> CompiledStateGraph[Any, Any, Any, Any]:
        rewrite = self._rewrite

        # LangGraph copies a channel from its class alone, so the class has to hold the function.
        class StartChannel(EphemeralValue[Any]):
            def update(self, values: Sequence[Any]) -> bool:
                return super().update([rewrite(value) for value in values])

        compiled = super().compile(*args, **kwargs)
        compiled.channels[START] = StartChannel(self.input_schema)
        return compiled.with_config(recursion_limit=self._recursion_limit)
