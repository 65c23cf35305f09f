"""Lets a graph rewrite its input before LangGraph saves it.

Relies on: a compiled graph receives its input through `channels[START]`, an `EphemeralValue`.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from langgraph.channels import EphemeralValue
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph


class StartChannel(EphemeralValue[Any]):
    """LangGraph copies a channel through its class, so the rewriting is a method of a subclass."""

    def rewrite(self, given: Any) -> Any:
        raise NotImplementedError

    def update(self, values: Sequence[Any]) -> bool:
        return super().update([self.rewrite(value) for value in values])


class GraphWithStartChannel(StateGraph[Any, Any, Any, Any]):
    """A builder that installs its channel each time it is compiled, so `agent.builder.compile()` keeps it."""

    start_channel: ClassVar[type[StartChannel]]

    def compile(self, *args: Any, **kwargs: Any) -> CompiledStateGraph[Any, Any, Any, Any]:
        compiled = super().compile(*args, **kwargs)
        compiled.channels[START] = self.start_channel(self.input_schema)
        return compiled
