"""Lets one caller at a time go on with a thread, and the next take over from one that died.

A holder reports a pulse while it runs. Whoever finds the thread held watches that pulse on their own clock, so
no two clocks have to agree. A dead process on the same machine is noticed at once.
"""

import asyncio
import contextlib
import functools
import itertools
import os
import socket
import threading
import time
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from planloom.adapter.claims import Claim, Claims
from planloom.errors import InputError
from planloom.runtime.driver import Driver, run_blocking
from planloom.tasks.values import digest

PULSE_SECONDS = 2.0
LEASE_SECONDS = 20.0
_RELEASED, _STOPPED = "released", "stopped"
_held_here: set[str] = set()


class Watch:
    """One caller's view of whoever holds the thread."""

    def __init__(self) -> None:
        self._seen: Claim | None = None
        self._since = 0.0

    def is_free(self, claim: Claim | None) -> bool:
        """Whether the holder is gone. False means "look again"; a holder that proves to be alive raises."""
        if (
            claim is None
            or claim.holder is None
            or claim.pulse in (_RELEASED, _STOPPED)
            or _has_ended(claim.holder)
        ):
            return True
        if self._seen is None or self._seen.number != claim.number:
            self._seen, self._since = claim, time.monotonic()
        silence = time.monotonic() - self._since
        is_held_here = claim.holder["pid"] == os.getpid() and claim.holder["token"] in _held_here
        if claim.pulse != self._seen.pulse or (is_held_here and silence > PULSE_SECONDS):
            raise InputError(
                "Another caller has answered or resumed this thread and is still running it, so this call did "
                "nothing. Wait for that run to end; show() gives its progress."
            )
        return silence > LEASE_SECONDS


def was_released(claim: Claim) -> bool:
    """Whether its holder saw the run end, pause or raise. One that died or stopped it from outside did not."""
    return claim.pulse == _RELEASED


async def start_watching(driver: Driver) -> Watch:
    await driver.call(_machine, None)  # Its first call reads files, which must not block an event loop.
    return Watch()


@contextlib.asynccontextmanager
async def lease(claims: Claims, last: Claim | None, notes: dict[str, Any]) -> AsyncIterator[bool]:
    """Try to hold the thread next after `last`, and give whether that worked. `notes` are saved with the claim."""
    number = 1 if last is None else last.number + 1
    token = uuid.uuid4().hex
    _held_here.add(token)
    try:
        if not await claims.take(number, notes | {"token": token, "machine": _machine(), "pid": os.getpid()}):
            yield False
            return
        pulsing = _pulsing_in_a_task if claims.thread.driver.is_async else _pulsing_in_a_thread
        ending = _RELEASED
        try:
            async with pulsing(claims, number):
                yield True
        except BaseException as error:
            if not isinstance(error, Exception):  # A cancellation, Ctrl-C or a closed stream.
                ending = _STOPPED
            raise
        finally:
            await _report(claims, number, ending)
    finally:
        _held_here.discard(token)


async def _report(claims: Claims, number: int, pulse: int | str) -> None:
    # The run's own saves report a failing database, and a claim that stays silent lapses by itself.
    with contextlib.suppress(Exception):
        await claims.report(number, pulse)


@contextlib.asynccontextmanager
async def _pulsing_in_a_thread(claims: Claims, number: int) -> AsyncIterator[None]:
    ended = threading.Event()

    def pulse() -> None:
        counts = itertools.count()
        while not ended.wait(PULSE_SECONDS):
            run_blocking(_report(claims, number, next(counts)))

    thread = threading.Thread(target=pulse, name="planloom-lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextlib.asynccontextmanager
async def _pulsing_in_a_task(claims: Claims, number: int) -> AsyncIterator[None]:
    ended = asyncio.get_running_loop().create_future()

    async def pulse() -> None:
        counts = itertools.count()
        while not (await asyncio.wait([ended], timeout=PULSE_SECONDS))[0]:
            await _report(claims, number, next(counts))

    task = asyncio.create_task(pulse())
    try:
        yield
    finally:
        ended.set_result(None)  # Not cancelled: a write that is cut short can spoil the connection.
        await asyncio.wait([task])


def _has_ended(holder: dict[str, Any]) -> bool:
    """Whether this machine can see that the holder is gone."""
    if holder["machine"] != _machine():
        return False
    if holder["pid"] == os.getpid():
        return holder["token"] not in _held_here
    if os.name != "posix":  # Elsewhere, signal 0 is not a question.
        return False
    try:
        os.kill(holder["pid"], 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


@functools.cache
def _machine() -> str:
    """Names the set of processes whose ids this one can see. Containers on one host each have their own."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii")
        return digest(socket.gethostname(), boot, str(Path("/proc/self/ns/pid").readlink()))
    except OSError:
        return digest(socket.gethostname(), uuid.getnode())
