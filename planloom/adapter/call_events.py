"""Tells the readers of a run's stream about a call, as they would hear of it from a tool-calling loop.

Relies on: readers learn of a call from a chat model's chunks, and of its result from the end of a tool's run
(`astream_events`) or from `push_message` (`stream_mode="messages"`). AG-UI takes a call's name and its arguments
from separate chunks, and merges the output of any run into the state that it shows.
"""

import inspect
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import AIMessage, AIMessageChunk, ToolCall, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import (
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
)
from langgraph.graph.message import push_message

from planloom.adapter.run_config import as_current
from planloom.adapter.stream_readers import only_readers, without_readers
from planloom.runtime.driver import Driver
from planloom.tasks.values import as_json


def heard_only_within(config: RunnableConfig) -> RunnableConfig:
    """For a tool whose call is announced from here. Readers miss its own run, and hear what it runs in turn."""
    given, others = config.get("callbacks"), without_readers(config)["callbacks"]
    if not (isinstance(given, BaseCallbackManager) and isinstance(others, BaseCallbackManager)):
        return config
    others.inheritable_handlers = list(given.inheritable_handlers)
    return {**config, "callbacks": others}


class CallEvents:
    """`config` is that of one of the agent's own nodes, since readers may not be listening to subgraphs."""

    def __init__(self, driver: Driver, config: RunnableConfig) -> None:
        self._config = only_readers(config)
        make: Any = (
            get_async_callback_manager_for_config if driver.is_async else get_callback_manager_for_config
        )
        self._manager = make(self._config)

    async def called(self, message_id: str, call: ToolCall, index: int = 0) -> None:
        [run] = await _done(self._manager.on_chat_model_start({}, [[]], name="planloom-call"))
        parts: list[Any] = [
            {"name": call["name"], "args": "", "id": call["id"], "index": index},
            {"name": None, "args": as_json(call["args"]), "id": None, "index": index},
        ]
        for part in parts:
            chunk = AIMessageChunk(content="", id=message_id, tool_call_chunks=[part])
            await _done(run.on_llm_new_token("", chunk=ChatGenerationChunk(message=chunk)))
        whole = ChatGeneration(message=AIMessage("", id=message_id, tool_calls=[call]))
        await _done(run.on_llm_end(LLMResult(generations=[[whole]])))

    async def started(self, call: ToolCall) -> Any:
        """Gives the run, for `ended`."""
        name, args = call["name"], call["args"]
        return await _done(
            self._manager.on_tool_start(
                {"name": name}, as_json(args), name=name, inputs=args, tool_call_id=call["id"]
            )
        )

    async def ended(self, run: Any, result: ToolMessage) -> None:
        await _done(run.on_tool_end(result, name=result.name))
        with as_current(self._config):
            push_message(result, state_key=None)

    async def state_changed(self, values: dict[str, Any]) -> None:
        run = await _done(self._manager.on_chain_start(None, {}, name="planloom-progress"))
        await _done(run.on_chain_end(values))


async def _done(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
