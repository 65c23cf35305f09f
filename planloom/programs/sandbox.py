"""Runs a computation in Monty: another process, with no files, network, environment or tools."""

import atexit
import datetime
import functools
import json
import os
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import TYPE_CHECKING, Any

from planloom.errors import InputError
from planloom.programs.gaps import as_gap, is_gap
from planloom.programs.limits import MAX_MEMORY, MAX_SECONDS
from planloom.programs.values import TAG
from planloom.tasks.values import shorten, to_json

if TYPE_CHECKING:
    from pydantic_monty import Monty, MontyRuntimeError, MontySession

_RUN = "prepare(plain, tagged, codec_source)\nexec(code, space)\ncollect(names)"
_LINE_NOTE = re.compile(r"  # line (\d+)$")
_TOO_SLOW = f"the computation ran for more than {MAX_SECONDS} s; give its loops an end, or do less in it"
_TOO_LARGE = f"the computation needs more than {MAX_MEMORY // 10**6} MB of memory; work on smaller values"
_NOT_KEPT = "cannot be kept from one statement to the next"

_pools: dict[int, tuple["Monty", bytes]] = {}
"""By process id, since a forked process must not talk to its parent's workers."""
_starting = threading.Lock()


@dataclass
class Computed:
    values: dict[str, Any] = field(default_factory=dict)
    """The variables that were asked for and had a value by the end, or by the error."""
    error: str | None = None
    line: int | None = None
    """The line of the error, where the code spans several."""
    hit_a_limit: bool = False


def compute(
    code: str,
    given: Mapping[str, Any],
    names: Sequence[str],
    *,
    now: datetime.datetime,
    seed: str,
    max_size: int,
) -> Computed:
    """Run `code` over the variables `given`, and read back those in `names`. This blocks."""
    from pydantic_monty import MontyCrashedError, MontyError, MontyRuntimeError

    pool, guest = _started()
    checkout = functools.partial(
        pool.checkout,
        limits={"max_feed_duration_secs": MAX_SECONDS, "max_memory": MAX_MEMORY},
        os_policy={"datetime": now, "random_start": {"seed": seed}, "sleep": "zero"},
    )
    texts = {name: json.dumps(value) for name, value in given.items()}
    tagged = {name: given[name] for name, text in texts.items() if f'"{TAG}"' in text}
    plain = ",".join(f"{json.dumps(name)}:{text}" for name, text in texts.items() if name not in tagged)
    inputs = {"code": code, "plain": f"{{{plain}}}", "tagged": tagged, "names": list(names)}

    def attempt() -> Computed:
        with checkout() as session:
            session.load_session(guest)
            try:
                return _read(session.feed_run(_RUN, inputs=inputs, print_callback=_ignore), max_size)
            except MontyRuntimeError as error:
                return _after_error(session, error, code, max_size)

    try:
        try:
            return attempt()
        except MontyCrashedError as error:
            if error.timed_out:
                raise
        # Ctrl-C and a shutdown signal reach the worker too. The code is to blame only if it stops another.
        return attempt()
    except MontyCrashedError as error:
        stopped = f"the sandbox was stopped by the computation; simplify it ({shorten(str(error), 200)})"
        return Computed(error=_TOO_SLOW if error.timed_out else stopped, hit_a_limit=True)
    except MontyError as error:
        return Computed(error=str(error), hit_a_limit=True)


def _after_error(session: "MontySession", error: "MontyRuntimeError", code: str, max_size: int) -> Computed:
    from pydantic_monty import MontyRuntimeError

    lines = code.split("\n")
    # The outermost frame of the code counts, since a helper may come from an earlier program.
    inside = [frame.line for frame in error.traceback() if frame.filename == "<string>"]
    loops = [number for number, text in enumerate(lines, 1) if text.lstrip().startswith("while ")]
    if not inside and len(loops) == 1:  # The time limit comes with no frames.
        inside = loops
    note = _LINE_NOTE.search(lines[inside[0] - 1]) if inside and inside[0] <= len(lines) else None
    line = int(note[1]) if note else None
    raised = error.exception()
    if isinstance(raised, MemoryError):
        return Computed(error=_TOO_LARGE, line=line, hit_a_limit=True)
    if isinstance(raised, TimeoutError) and "time limit exceeded" in str(raised):
        return Computed(error=_TOO_SLOW, line=line, hit_a_limit=True)
    if _NOT_KEPT in str(raised):  # No fault of the data, so a handler must not take it for one.
        return Computed(error=error.display("type-msg"), hit_a_limit=True)
    try:
        saved = _read(session.feed_run("collect(names)"), max_size)
    except MontyRuntimeError:
        saved = Computed()
    values = saved.values
    if saved.error and is_gap(saved.error):
        return saved
    if is_gap(error.display("type-msg")):
        return Computed(values, as_gap(error.display("type-msg")), line)
    if isinstance(raised, RecursionError):
        return Computed(values, "RecursionError: a value or a helper's calls nest too deeply", line)
    return Computed(values, error.display("type-msg"), line)


def _read(text: str, max_size: int) -> Computed:
    try:
        if len(text) > max_size:
            raise InputError(f"the value is larger than {max_size:,} characters (max_result_size)")
        values = to_json(json.loads(text))
        if gap := next(filter(is_gap, values.pop("__caught", ())), None):
            return Computed(error=as_gap(gap))
        return Computed(values)
    except RecursionError:
        problem = "the value is nested too deeply"
    except InputError as error:
        problem = str(error)
    return Computed(error=f"{problem}; keep only the part that you need", hit_a_limit=True)


def _ignore(_stream: str, _text: str) -> None:
    """Nothing in the sandbox writes to this process's output."""


def _started() -> tuple["Monty", bytes]:
    """The workers, which start when the first computation needs one, and the state that each begins from."""
    from pydantic_monty import Monty

    with _starting:
        if os.getpid() not in _pools:
            pool = Monty(
                max_processes=max(8, os.cpu_count() or 1),  # A few endless loops must not hold up every run.
                execution_clock="cpu" if sys.platform == "linux" else "wall",
                request_timeout=MAX_SECONDS * 12,
            ).__enter__()
            files = resources.files(__package__)
            guest, codec = (
                (files / name).read_text(encoding="utf-8") for name in ("guest.py", "guest_codec.py")
            )
            # The saved state carries this option, whatever a later checkout is given.
            with pool.checkout(assert_message_annotations=False) as session:
                session.feed_run(guest, inputs={"codec_source": codec})
                _pools[os.getpid()] = (pool, session.dump())
        return _pools[os.getpid()]


@atexit.register
def _close() -> None:
    if (started := _pools.pop(os.getpid(), None)) is not None:
        started[0].__exit__(None, None, None)
