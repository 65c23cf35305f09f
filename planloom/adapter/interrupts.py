"""Handles LangGraph's interrupts in the ways that its API does not offer."""

import contextlib
import itertools
from collections.abc import Iterable

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt


def discard_answers() -> None:
    """Use up the answers that this step was resumed with, so that no later `interrupt()` in it receives one.

    Relies on: `interrupt()` hands out each stored answer once, then raises, and pauses nothing if it is caught.
    """
    with contextlib.suppress(GraphInterrupt):
        while True:
            interrupt(None)


def answers_so_far() -> dict[str, int]:
    """How many answers the running task has taken since it last started, under the task's namespace."""
    run = get_config()["configurable"]
    taken = {run["checkpoint_ns"]: run["__pregel_scratchpad"].interrupt_counter()}
    skip_answers(taken)  # Reading the counter has moved it.
    return taken


def skip_answers(given: dict[str, int]) -> None:
    """Go on from `answers_so_far()` of an earlier start, if that was a start of this very task.

    Relies on: `interrupt()` takes the answer in its scratchpad's `resume` at the index from `interrupt_counter()`.
    """
    run = get_config()["configurable"]
    if (count := given.get(run["checkpoint_ns"])) is not None:
        object.__setattr__(run["__pregel_scratchpad"], "interrupt_counter", itertools.count(count).__next__)


def joined(pauses: Iterable[GraphInterrupt]) -> GraphInterrupt:
    """One exception that reports all of these, each interrupt once. A task and its parents raise the same one."""
    return GraphInterrupt(tuple({one.id: one for pause in pauses for one in pause.args[0]}.values()))
