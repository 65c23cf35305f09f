"""Handles LangGraph's interrupts in the ways that its API does not offer."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

# The scratchpad's counters, and how the key ends that each is saved under.
_COUNTERS = {"interrupt_counter": "", "call_counter": "#calls", "subgraph_counter": "#graphs"}


def discard_answers() -> None:
    """Use up the answers that this step was resumed with, so that no later `interrupt()` in it receives one.

    Relies on: `interrupt()` hands out each stored answer once, then raises, and pauses nothing if it is caught.
    """
    with contextlib.suppress(GraphInterrupt):
        while True:
            interrupt(None)


def answers_so_far() -> dict[str, int]:
    """How far the running task has come since it last started, in keys that begin with the task's namespace.

    That is how many answers it has taken, and how many `@task` calls and graphs it has begun, which keep their own.
    """
    run = get_config()["configurable"]
    pad = run["__pregel_scratchpad"]
    taken = {run["checkpoint_ns"] + suffix: getattr(pad, name)() for name, suffix in _COUNTERS.items()}
    skip_answers(taken)  # Reading the counters has moved them.
    return taken


def has_begun_saved_work() -> bool:
    """Whether the running task has begun a `@task` call or a graph, which a resume does not repeat."""
    return any(count for key, count in answers_so_far().items() if key.endswith(("#calls", "#graphs")))


def skip_answers(given: dict[str, int]) -> None:
    """Go on from `answers_so_far()` of an earlier start, if that was a start of this very task.

    Relies on: an `interrupt()`, a `@task` call and a graph each find what was saved for them by the number that
    their counter in the scratchpad gives.
    """
    run = get_config()["configurable"]
    for name, suffix in _COUNTERS.items():
        if (count := given.get(run["checkpoint_ns"] + suffix)) is not None:
            object.__setattr__(run["__pregel_scratchpad"], name, itertools.count(count).__next__)


@contextlib.contextmanager
def uncounted_call() -> Iterator[None]:
    """Give back the number that one `start_at` uses up, unless work beside it has taken a number meanwhile."""
    key = get_config()["configurable"]["checkpoint_ns"] + _COUNTERS["call_counter"]
    before = answers_so_far()[key]
    yield
    if answers_so_far()[key] == before + 1:
        skip_answers({key: before})


def keep_skipped_places() -> None:
    """A crash may have left skipped answers unsaved. The next answer must not be put in the place of one.

    Relies on: a task's answers are the list `resume` in its scratchpad, which is saved when one of them is read.
    """
    run = get_config()["configurable"]
    answers, skipped = run["__pregel_scratchpad"].resume, answers_so_far()[run["checkpoint_ns"]]
    answers += [None] * (skipped - len(answers))
    go_to_answer(skipped)


def next_answer() -> int:
    """The number of the answer that the running task's next `interrupt()` takes, or waits for."""
    run = get_config()["configurable"]
    return min(answers_so_far()[run["checkpoint_ns"]], len(run["__pregel_scratchpad"].resume))


def go_to_answer(number: int) -> None:
    """Have the next `interrupt()` take the answer of this number.

    Relies on: a task keeps only the answers up to the one that it read last, so the one before is read again.
    """
    run = get_config()["configurable"]
    number = min(number, len(run["__pregel_scratchpad"].resume))
    skip_answers({run["checkpoint_ns"]: max(number - 1, 0)})
    if number:
        interrupt(None)


def this_start() -> object:
    """A weak key for the running task, which is another each time that the task starts.

    Relies on: each scratchpad has a `get_null_resume` function of its own.
    """
    return get_config()["configurable"]["__pregel_scratchpad"].get_null_resume


def shows_a_pause(chunk: Any, options: Mapping[str, Any], default_mode: object) -> bool:
    """Whether this chunk of a stream with these options shows the outermost graph's request or breakpoint.

    A chunk alone cannot tell: a tool may write anything to the custom stream, even another run's pause.
    Relies on: a pause is streamed under `__interrupt__`, or in version 2's values under `interrupts`.
    """
    modes = options.get("stream_mode") or default_mode
    if options.get("version") == "v2":
        namespace, mode, data = chunk["ns"], chunk["type"], chunk["data"]
        if chunk.get("interrupts"):
            return not namespace
    else:
        namespace = chunk[0] if options.get("subgraphs") else ()
        mode = chunk[-2] if isinstance(modes, list) else modes
        data = chunk[-1] if options.get("subgraphs") or isinstance(modes, list) else chunk
    return not namespace and mode != "custom" and isinstance(data, dict) and "__interrupt__" in data


def joined(pauses: Iterable[GraphInterrupt]) -> GraphInterrupt:
    """One exception that reports all of these, each interrupt once. A task and its parents raise the same one."""
    return GraphInterrupt(tuple({one.id: one for pause in pauses for one in pause.args[0]}.values()))
