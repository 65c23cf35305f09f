"""Carries a pause or a stop past middleware that catches every exception, as LangChain's guides teach."""

import contextlib
from collections.abc import Iterator

from langgraph.errors import GraphBubbleUp, is_invalid_resume


class Signals:
    """For one run of a hook. Wrap both the hook and its handler in `passing()`."""

    def __init__(self) -> None:
        self._raised: Exception | None = None

    @contextlib.contextmanager
    def passing(self) -> Iterator[None]:
        """Once a signal has left one such block, it ends every other, and none starts."""
        if self._raised is None:
            try:
                yield
            except Exception as error:
                if self._raised in (None, error):
                    if isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
                        self._raised = error
                    raise
        if self._raised is not None:
            raise self._raised
