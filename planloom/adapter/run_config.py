"""Facts about the running graph that LangGraph keeps in a node's config."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import StreamWriter


def checkpointer_in(config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
    """The checkpointer in force, be it the agent's own, a parent graph's or a server's."""
    values = config.get("configurable", {}).values()
    return next((value for value in values if isinstance(value, BaseCheckpointSaver)), None)


def with_checkpointer(config: RunnableConfig, saver: BaseCheckpointSaver[Any] | None) -> RunnableConfig:
    """The config under which a subgraph saves through `saver`."""
    configurable = {
        key: saver if isinstance(value, BaseCheckpointSaver) else value
        for key, value in config.get("configurable", {}).items()
    }
    return {**config, "configurable": configurable}


def unsaved(config: RunnableConfig, refuse: Callable[..., NoReturn]) -> RunnableConfig:
    """The config under which a subgraph neither saves nor resumes, and a `@task` calls `refuse` instead.

    LangGraph knows both by their position in the node, so a resume would give them another call's result.
    """
    config = with_checkpointer(config, None)
    return {**config, "configurable": config["configurable"] | {"__pregel_call": refuse}}


def saves_only_at_exit(config: RunnableConfig) -> bool:
    """Whether the run was started with `durability="exit"`."""
    settings = config.get("configurable", {})
    return any(key.endswith("durability") and mode == "exit" for key, mode in settings.items())


def checkpoints_above(config: RunnableConfig) -> list[tuple[str, str]]:
    """The namespace and id of the checkpoint that each enclosing graph runs from, outermost first."""
    return list(config["configurable"]["checkpoint_map"].items())


def invocation_of(config: RunnableConfig) -> Any:
    """LangGraph's loop for the node's graph, or `None` outside one. Each call and each resume has a new one."""
    start = config.get("configurable", {}).get("__pregel_call")
    if inspect.isfunction(start):  # A node's `timeout` wraps it in a closure.
        start = inspect.getclosurevars(start).nonlocals.get("call")
    return getattr(getattr(start, "keywords", {}).get("schedule_task"), "__self__", None)


def failed_save(config: RunnableConfig) -> BaseException | None:
    """Why the node's graph, or one above it, could not save a checkpoint, if so.

    LangGraph raises it only before that graph's next step.
    """
    if (loop := invocation_of(config)) is None:
        return None
    # A subgraph's loop keeps the config of the node that runs it.
    return getattr(loop, "_put_checkpoint_error", None) or failed_save(loop.config)


def step_of(config: RunnableConfig) -> int:
    return int(config.get("metadata", {}).get("langgraph_step", 0))


def follows_directly(config: RunnableConfig, earlier_step: int) -> bool:
    """Whether nothing came between that step and this one. An edit or a fork of the state takes a step too."""
    return step_of(config) == earlier_step + 1


def with_stream_writer(config: RunnableConfig, writer: StreamWriter) -> RunnableConfig:
    """The config under which `get_stream_writer()` gives `writer`."""
    configurable = {
        key: value.override(stream_writer=writer) if isinstance(value, Runtime) else value
        for key, value in config.get("configurable", {}).items()
    }
    return {**config, "configurable": configurable}


def node_run() -> str:
    """Names this run of the running node or task, and stays the same when it resumes."""
    return str(get_config()["configurable"].get("checkpoint_ns", ""))


def graph_run(config: RunnableConfig) -> str:
    """Likewise names this call of the node's graph, if that is a subgraph."""
    return str(config["configurable"].get("checkpoint_ns", "")).rpartition("|")[0]


@contextlib.contextmanager
def as_current(config: RunnableConfig) -> Iterator[None]:
    """Within the block, `get_config()` gives this one."""
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)
