"""Carries a pause or a stop past middleware that catches every exception, as LangChain's guides teach."""

import contextlib
from collections.abc import Iterator

from langgraph.errors import GraphBubbleUp, is_invalid_resume


class Signals:
    """For one run of a hook. Wrap both the hook and its handler in `passing()`."""

    def __init__(self) -> None:
        self._raised: Exception | None = None

    @contextlib.contextmanager
    def passing(self, *, keeps_result: bool = False) -> Iterator[None]:
        """Once a signal has left one such block, it ends every other, and none starts.

        A block that `keeps_result` may still return: middleware may remember that, so as not to run it again.
        """
        if self._raised is None:
            try:
                yield
            except Exception as error:
                if self._raised in (None, error):
                    if isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
                        self._raised = error
                    raise
            else:
                if keeps_result:
                    return
        if self._raised is not None:
            raise self._raised
