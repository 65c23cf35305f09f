"""A signal to the whole process group, such as Ctrl-C, also ends the sandbox's worker."""

import contextlib
import os
import signal
from types import SimpleNamespace

import pytest

from planloom.programs import sandbox
from tests.programs.support import Bench, errors, program


def lose_workers(monkeypatch, count):
    pool, guest = sandbox._started()
    signals = [signal.SIGTERM] * count

    @contextlib.contextmanager
    def checkout(**options):
        with pool.checkout(**options) as session:
            if signals:
                os.kill(session.worker_pid, signals.pop())
            yield session

    monkeypatch.setattr(sandbox, "_started", lambda: (SimpleNamespace(checkout=checkout), guest))


@pytest.mark.parametrize(("lost", "status", "writes"), [(1, "completed", [1, 3]), (2, "partial", [1])])
def test_a_computation_fails_only_if_it_loses_a_second_worker(run, monkeypatch, lost, status, writes):
    lose_workers(monkeypatch, lost)
    bench = Bench()
    out = run(bench.agent, program("write(1)\nwrite(1 + 2)"))
    assert (out["status"], bench.seen.writes) == (status, writes)
    assert all("the sandbox was stopped" in error for error in errors(out))
