"""Runs the graph until it ends or pauses, showing its progress and heeding Ctrl-C."""

import contextlib
import queue
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, TextIO

from langchain_core.messages import AIMessageChunk
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl

from planloom.adapter.watched_saver import Saves, WatchedSaver
from planloom.cli.console import Exit, explain, say
from planloom.display.terminal import Progress, safe
from planloom.graphs.agent import PlanAgent

_GRACE_SECONDS = 2
_SIGNALS = {signal.SIGINT: Exit.INTERRUPTED, signal.SIGTERM: Exit.TERMINATED}


class Stopped(BaseException):
    """A signal stopped the run. If it is `hung`, a call is still going, and only leaving the process ends it."""

    def __init__(self, code: Exit, *, hung: bool) -> None:
        self.code = code
        self.hung = hung


class NotSavedError(Exception):
    """The database failed, so it does not hold all that the run has done."""

    def __init__(self, cause: BaseException, stopped: Stopped | None) -> None:
        super().__init__(f"The database could not save the run ({explain(cause).rstrip('.')}).")
        self.stopped = stopped
        """The signal that came as well, if one did."""


class Answer:
    """Writes the answer once: as it streams if someone is watching, and otherwise whole."""

    def __init__(self, out: TextIO, *, live: bool) -> None:
        self.live = live
        self._out = out
        self._heard = self._shown = ""

    def add(self, token: str) -> None:
        self._heard += token
        self._show(self._heard.strip())

    def finish(self, answer: str | None) -> None:
        """`answer` is the saved one, which has the last word."""
        if self._shown and not (answer or "").startswith(self._shown):
            say(file=self._out)
            self._shown = ""
        if answer:
            self._show(answer)
            say(file=self._out)
        self._heard = self._shown = ""

    def _show(self, text: str) -> None:
        print(safe(text[len(self._shown) :]), end="", file=self._out, flush=True)
        self._shown = text


def advance(
    agent: PlanAgent, given: Any, thread: str, answer: Answer, tasks: list[Any] | None, *, plan_only: bool
) -> None:
    """Send `given` to the graph. `tasks` are those of the run so far, when it is being resumed."""
    saves = Saves()
    assert isinstance(agent.checkpointer, BaseCheckpointSaver)
    watched = agent.copy({"checkpointer": WatchedSaver(agent.checkpointer, saves)})
    try:
        _stream(watched, given, thread, answer, tasks, plan_only=plan_only)
    except (Exception, Stopped) as error:
        # A tool's errors end in its task's record, so a driver's error that gets here is the store's.
        if cause := saves.error or (error if _is_a_drivers(error) else None):
            raise NotSavedError(_first_of(cause), error if isinstance(error, Stopped) else None) from cause
        raise


def _first_of(error: BaseException) -> BaseException:
    """psycopg sometimes raises "pipeline aborted" while it handles the server's error."""
    earlier = error.__context__
    return _first_of(earlier) if earlier and _is_a_drivers(earlier) else error


def _is_a_drivers(error: BaseException) -> bool:
    return type(error).__module__.partition(".")[0] in ("sqlite3", "psycopg")


def _stream(
    agent: PlanAgent, given: Any, thread: str, answer: Answer, tasks: list[Any] | None, *, plan_only: bool
) -> None:
    control = RunControl()
    parts = agent.stream(
        given,
        {"configurable": {"thread_id": thread}},
        stream_mode=["custom", "messages"] if answer.live else ["custom"],
        interrupt_before=["executor"] if plan_only else None,
        durability="sync",
        control=control,
    )
    with contextlib.ExitStack() as display, _signals_drain(control) as received:
        progress = None if plan_only else display.enter_context(Progress(file=sys.stderr, tasks=tasks))
        for mode, part in _until_stopped(parts, received):
            if mode == "custom" and progress:
                progress.event(part)
            elif mode == "messages" and _is_answer_token(*part):
                display.close()
                progress = None
                answer.add(part[0].text)


def _is_answer_token(message: Any, metadata: dict[str, Any]) -> bool:
    return isinstance(message, AIMessageChunk) and metadata.get("langgraph_node") == "summarizer"


@contextlib.contextmanager
def _signals_drain(control: RunControl) -> Iterator[list[Exit]]:
    """Within the block, a signal lets no new task start. Gives a list that fills with the signals' exit codes."""
    received: list[Exit] = []

    def drain(number: int, _frame: object) -> None:
        received.append(_SIGNALS[signal.Signals(number)])
        control.request_drain("interrupted")

    before = {number: signal.signal(number, drain) for number in _SIGNALS}
    try:
        yield received
    finally:
        control.request_drain("ended")  # If the display failed, the run must not go on unseen.
        for number, handler in before.items():
            signal.signal(number, handler)


def _until_stopped(parts: Iterator[Any], received: list[Exit]) -> Iterator[Any]:
    """Read the stream on another thread, so that this one can give up on a call that never returns."""
    ready: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def read() -> None:
        try:
            for part in parts:
                ready.put(part)
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    threading.Thread(target=read, name="planloom-run", daemon=True).start()
    deadline = None
    while True:
        if received:
            deadline = deadline or time.monotonic() + _GRACE_SECONDS
            if len(received) > 1 or time.monotonic() > deadline:
                raise Stopped(received[0], hung=True)
        try:
            part = ready.get(timeout=0.05)
        except queue.Empty:
            continue
        if received and (part is None or isinstance(part, GraphDrained)):
            raise Stopped(received[0], hung=False)
        if isinstance(part, BaseException):
            raise part
        if part is None:
            return
        yield part
