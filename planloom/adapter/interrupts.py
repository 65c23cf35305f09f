"""Handles LangGraph's interrupts in the two ways that its API does not offer."""

import contextlib
from collections.abc import Iterable

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt


def discard_answers() -> None:
    """Use up the answers that this step was resumed with, so that no later `interrupt()` in it receives one.

    Relies on: `interrupt()` hands out each stored answer once, then raises, and pauses nothing if it is caught.
    """
    with contextlib.suppress(GraphInterrupt):
        while True:
            interrupt(None)


def joined(pauses: Iterable[GraphInterrupt]) -> GraphInterrupt:
    """One exception that reports all of these, each interrupt once. A task and its parents raise the same one."""
    return GraphInterrupt(tuple({one.id: one for pause in pauses for one in pause.args[0]}.values()))
