"""Decides what the readers of a run's stream hear of a model: nothing, but for the text that is relayed to them.

One reply may be a plan, a review or the answer, and only its first words tell which. So no model call is shown
to a reader, and the answer is passed on as the stream of a second model, which only repeats it.

Relies on: the callback handlers behind `stream_mode="messages"` and `astream_events` have `tap_output_iter`;
a model streams when it has such a handler; readers take a chunk's node from the call's metadata; and under
`stream_events(version="v3")` a message is named after its call's run id, whatever id its chunks have.
"""

import asyncio
import contextvars
import queue
import uuid
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig

from planloom.runtime.background import in_background
from planloom.runtime.driver import Driver, Future


class TokenHandler(BaseCallbackHandler):
    """A callback handler that makes the model stream."""

    run_inline = True

    def tap_output_iter(self, run_id: uuid.UUID, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def _keeping(config: RunnableConfig, *, readers: bool) -> RunnableConfig:
    given = config.get("callbacks") or []
    handlers = given.handlers if isinstance(given, BaseCallbackManager) else given
    others = [handler for handler in handlers if hasattr(handler, "tap_output_iter") != readers]
    if not isinstance(given, BaseCallbackManager):
        return {**config, "callbacks": [handler for handler in given if handler not in others]}
    manager = given.copy()
    for handler in others:
        manager.remove_handler(handler)
    return {**config, "callbacks": manager}


def without_readers(config: RunnableConfig) -> RunnableConfig:
    """The config for a call that traces and callbacks see, and readers of the stream do not."""
    return _keeping(config, readers=False)


def only_readers(config: RunnableConfig) -> RunnableConfig:
    return _keeping(config, readers=True)


def has_readers(config: RunnableConfig) -> bool:
    kept = _keeping(config, readers=True)["callbacks"]
    return bool(kept.handlers if isinstance(kept, BaseCallbackManager) else kept)


class _Repeater(BaseChatModel):
    pieces: Any
    """A queue of text, which `None` ends."""
    message_id: str

    @property
    def _llm_type(self) -> str:
        return "planloom-answer"

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        raise NotImplementedError("it is called only where the run is streamed")

    def _chunk(self, text: str) -> ChatGenerationChunk:
        return ChatGenerationChunk(message=AIMessageChunk(content=text, id=self.message_id))

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        yield from map(self._chunk, iter(self.pieces.get, None))

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        while (text := await self.pieces.get()) is not None:
            yield self._chunk(text)


def _message_of(run_id: uuid.UUID) -> str:
    return f"lc_run--{run_id}"


class Relay:
    """Streams one message to the run's readers, as if a model in the node `node` were writing it."""

    def __init__(
        self, driver: Driver, config: RunnableConfig, node: str, message_id: str | None = None
    ) -> None:
        self._driver, self._context = driver, contextvars.copy_context()
        self._is_heard = has_readers(config)
        metadata = {**config.get("metadata", {}), "langgraph_node": node, "planloom_node": node}
        self._config: RunnableConfig = {**_keeping(config, readers=True), "metadata": metadata}
        self._pieces: Any = None
        self._calls: list[Future[Any]] = []
        self._run_id = uuid.uuid4()
        self.message_id = message_id or _message_of(self._run_id)
        self.sent = ""

    def show(self, text: str) -> None:
        """`text` is all of the message so far. Where it does not go on from the last, a new message begins."""
        if not self._is_heard or self.sent.startswith(text):
            return
        if not text.startswith(self.sent):
            self._end_message()
            self._run_id = uuid.uuid4()
            self.message_id, self.sent = _message_of(self._run_id), ""
        if self._pieces is None:
            self._pieces = asyncio.Queue() if self._driver.is_async else queue.SimpleQueue()
            model = _Repeater(pieces=self._pieces, message_id=self.message_id, cache=False)
            config = self._config | RunnableConfig(run_id=self._run_id)
            self._calls.append(
                in_background(
                    self._driver,
                    lambda: self._driver.method(model, "invoke", [], config),
                    self._context,
                )
            )
        self._pieces.put_nowait(text[len(self.sent) :])
        self.sent = text

    async def close(self) -> None:
        """Wait until the readers have it all."""
        self._end_message()
        for call in self._calls:
            await self._driver.wait(call)

    def _end_message(self) -> None:
        if self._pieces is not None:
            self._pieces.put_nowait(None)
        self._pieces = None
