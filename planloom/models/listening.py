"""Hears a reply while it streams, without its reasoning."""

import asyncio
from collections.abc import Callable
from typing import Any

from planloom.adapter.stream_readers import TokenHandler
from planloom.providers.streams import visible_text
from planloom.runtime.driver import Driver

Hear = Callable[[str], None]
"""Is given all the visible text so far, each time that it grows. It must not block."""


class Listener(TokenHandler):
    def __init__(self, model: Any, driver: Driver, hear: Hear | None) -> None:
        self._model, self._hear = model, hear
        self._text = visible_text(model)
        # A client may report tokens from a thread of its own, and `hear` may start work on the loop.
        self._loop = asyncio.get_running_loop() if driver.is_async else None

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self._text = visible_text(self._model)  # A retry or a fallback starts afresh.

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if self._hear is None:
            return
        text = self._text.feed(getattr(chunk, "message", token))
        if self._loop is None or _running_loop() is self._loop:
            self._pass_on(text)
        else:
            self._loop.call_soon_threadsafe(self._pass_on, text)

    def stop(self) -> None:
        """A call that timed out may go on streaming, unheard."""
        self._hear = None

    def _pass_on(self, text: str) -> None:
        if self._hear is not None:
            self._hear(text)


def on_this_loop(hear: Hear) -> Hear:
    """`hear`, for a call that a sync hook makes from another thread of an async run."""
    loop = asyncio.get_running_loop()

    def pass_on(text: str) -> None:
        if _running_loop() is loop:
            hear(text)
        else:
            loop.call_soon_threadsafe(hear, text)

    return pass_on


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
