"""Serves code that reaches the graph's state through its config, as deepagents' `StateBackend` does.

A task runs inside the batch's private graph, which has none of the app's keys.

Relies on: such code calls `configurable["__pregel_read"](key, fresh)` and `configurable["__pregel_send"](pairs)`.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_READ, CONFIG_KEY_SEND
from langgraph.config import get_config


def with_state_access(
    config: RunnableConfig,
    keys: Collection[str],
    read: Callable[[str], Any],
    write: Callable[[Sequence[tuple[str, Any]]], None],
) -> RunnableConfig:
    """Send the reads and writes of `keys` to these functions. Any other still goes to LangGraph."""
    given = config["configurable"]

    def reader(select: Any, fresh: bool = False) -> Any:
        is_ours = isinstance(select, str) and select in keys
        return read(select) if is_ours else given[CONFIG_KEY_READ](select, fresh)

    def sender(writes: Sequence[tuple[str, Any]]) -> None:
        write([pair for pair in writes if pair[0] in keys])
        given[CONFIG_KEY_SEND]([pair for pair in writes if pair[0] not in keys])

    return {**config, "configurable": {**given, CONFIG_KEY_READ: reader, CONFIG_KEY_SEND: sender}}


def write_to_state(key: str, value: Any) -> None:
    """Write from inside a tool, whose output stays as it is."""
    get_config()["configurable"][CONFIG_KEY_SEND]([(key, value)])
