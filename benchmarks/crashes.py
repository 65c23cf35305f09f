"""Kills real processes with SIGKILL at seeded points, or fills their disks, resumes each run, and checks what ran.

    source .ci/services
    python -m benchmarks.crashes --kills 500

A run is an order, with every kind of task, approvals and a scripted model, or a wide fan of quick calls. A point
is a moment in it: inside a tool or model call, or just before or after a write to the database. Half of the kills
come up to 3 ms later, so that they also land inside writes. The seed fixes the points; what the other threads
have done by then is up to the machine.

"Saved" is judged from the bytes in the checkpointer's tables after the kill, not from what Planloom reports.
"""

import argparse
import bisect
import contextlib
import itertools
import os
import random
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg

from tests.durability import fans, killing, orders
from tests.durability.storage import Postgres, Sqlite
from tests.support import services

RUNS = ("order", "fan", "full disk")
# About as many as a whole run has. A point that a run outlives is not counted.
_MOMENTS_IN_AN_ORDER = 230
_MOMENTS_IN_A_CALL = 3
_KILLED_AGAIN = 0.3
_KILLS_OF_A_FAN = 10
_WIDTHS = [160] * 19 + [1000]
_DEFAULT_CONCURRENCY = 32
_SAVE_FAILED = "a save failed"

Kill = tuple[int, set[str]]
"""The ledger's length, and the labels of the saved calls, when a process ended early."""


@dataclass(frozen=True)
class Trial:
    number: int
    database: Sqlite | Postgres
    ledger: orders.Ledger
    mode: str
    durability: str
    lag: float
    """The longest that a write is held back, as by a database across a network."""
    fan: fans.Fan | None
    """With `None`, the run is an order."""

    @property
    def max_concurrency(self) -> int:
        return self.fan.max_concurrency if self.fan else _DEFAULT_CONCURRENCY


@dataclass
class Findings:
    totals: Counter[str] = field(default_factory=Counter)
    most: dict[str, int] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def note(self, name: str, count: int) -> None:
        self.most[name] = max(self.most.get(name, 0), count)


def _live(trial: Trial, point: int | None = None, delay: float = 0, room: int | None = None) -> None:
    """The child process: work until the run ends, the point is reached, or the disk has taken `room` calls."""
    moments, chance = itertools.count(), random.Random(trial.number)

    def moment(*_: object) -> None:
        if next(moments) == point:
            threading.Timer(delay, killing.die).start() if delay else killing.die()

    def before_write() -> float:
        moment()
        return chance.uniform(0, trial.lag)

    with killing.runner(trial.mode) as run, trial.database.open(run) as saving:
        saver = saving["checkpointer"]
        killing.watch_writes(saving, before_write, moment, lambda: trial.ledger.write(_SAVE_FAILED))
        if trial.fan is None:
            agent = orders.build(trial.ledger, moment, **saving)
            shown = killing.finish(run, agent, trial.ledger, trial.number, durability=trial.durability)
            trial.ledger.write("run ended", answer=shown["answer"], status=shown["status"])
            return
        graph = trial.fan.build(trial.ledger, moment, saver)
        with contextlib.nullcontext() if room is None else trial.database.filling_up(run, saver, room):
            try:
                end = trial.fan.finish(run, graph, trial.number, durability=trial.durability)
            except (sqlite3.OperationalError, psycopg.Error) as error:
                if room is None:
                    raise
                # psycopg sometimes raises "pipeline aborted" while it handles the server's error.
                trial.ledger.write("run raised", error=f"{error} {error.__context__}")
            else:
                trial.ledger.write("run ended", **end)


def _what_is_left(trial: Trial) -> Kill:
    trial.database.settle()
    return len(trial.ledger.read()), orders.receipts(trial.database.checkpoint_bytes())


def _kill(trial: Trial, chance: random.Random) -> list[Kill]:
    """Kill a run, and its recoveries too."""
    if trial.fan:
        stretch = trial.fan.width * _MOMENTS_IN_A_CALL * 3 // _KILLS_OF_A_FAN
        points = [chance.randrange(stretch) for _ in range(_KILLS_OF_A_FAN)]
    else:
        points = [chance.randrange(_MOMENTS_IN_AN_ORDER)]
        if chance.random() < _KILLED_AGAIN:
            points.append(chance.randrange(_MOMENTS_IN_AN_ORDER - points[0]))
    kills = []
    for point in points:
        if not killing.in_child(_live, trial, point, chance.choice([0, chance.uniform(0, 0.003)])):
            break
        kills.append(_what_is_left(trial))
    return kills


def _fill_the_disk(trial: Trial, chance: random.Random, findings: Findings) -> tuple[list[Kill], list[str]]:
    assert trial.fan is not None
    killing.in_child(_live, trial, None, 0, chance.randrange(10, trial.fan.width // 2))
    entries = trial.ledger.read()
    labels = [entry["label"] for entry in entries]
    if "full" not in entries[-1].get("error", ""):
        return [], [f"the full disk did not reach the caller: {entries[-1]}"]
    later = sum("value" in entry for entry in entries[labels.index(_SAVE_FAILED) :])
    findings.note(f"calls started after a failed save, max_concurrency={trial.max_concurrency}", later)
    is_prompt = later <= trial.max_concurrency
    return [_what_is_left(trial)], [] if is_prompt else [f"{later} calls started after a save had failed"]


def repeats_by_kill(entries: Sequence[dict[str, Any]], kills: Sequence[Kill]) -> Counter[int]:
    """How many of the calls that each process started were started again by a later one."""
    lengths, repeats = [length for length, _ in kills], Counter[int]()
    started_by: dict[str, int] = {}
    for index, entry in enumerate(entries):
        if "value" in entry:
            if entry["label"] in started_by:
                repeats[started_by[entry["label"]]] += 1
            started_by[entry["label"]] = bisect.bisect_right(lengths, index)
    return repeats


def _try(trial: Trial, kind: str, chance: random.Random, findings: Findings) -> tuple[int, list[str]]:
    """Cut a run short, then let it end. Gives how often it was cut short, and the faults."""
    kills, faults = (
        _fill_the_disk(trial, chance, findings) if kind == "full disk" else (_kill(trial, chance), [])
    )
    killing.in_child(_live, trial)
    entries = trial.ledger.read()
    if trial.fan:
        faults += trial.fan.faults(entries, kills)
    else:
        faults += orders.faults(entries, trial.number, entries[-1]["answer"], kills)
    if entries[-1]["status"] != "completed":
        faults.append(f"the status is {entries[-1]['status']}")
    repeats = repeats_by_kill(entries, kills)
    if (most := max(repeats.values(), default=0)) > 2 * trial.max_concurrency:
        faults.append(f"one crash repeated {most} calls")
    cause = "full disk" if kind == "full disk" else "kill"
    findings.note(f"calls repeated by one {cause}, max_concurrency={trial.max_concurrency}", most)
    findings.totals.update(
        {
            "runs": 1,
            "calls saved at a crash": sum(len(saved) for _, saved in kills),
            "unsaved calls run again": repeats.total(),
            "unknown outcomes asked about": sum(entry["label"].endswith(" unknown") for entry in entries),
        }
    )
    return len(kills), faults


def measure(
    wanted: dict[str, int], databases: Sequence[str], seed: int = 0, durability: str = "async"
) -> Findings:
    """Crash each kind of run as often as `wanted`, over the databases, sync and async, prompt and lagging writes."""
    findings, numbers = Findings(), itertools.count(1)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if "postgres" in databases:
            postgres = Postgres(stack.enter_context(services.new_database(os.environ[services.POSTGRES])))
        for kind, left in wanted.items():
            settings = itertools.cycle(itertools.product([0, 0.02], ["sync", "async"], databases))
            while left > 0:
                (lag, mode, name), number = next(settings), next(numbers)
                chance = random.Random(f"{seed} {number}")
                fan = fans.Fan(
                    chance.choice(fans.SHAPES),
                    chance.choice(_WIDTHS),
                    chance.choice([4, 32]),
                    chance.random() < 0.5,
                )
                database = postgres if name == "postgres" else Sqlite(folder / f"{number}.db")
                ledger = orders.Ledger(folder / str(number))
                trial = Trial(
                    number, database, ledger, mode, durability, lag, None if kind == "order" else fan
                )
                crashes, faults = _try(trial, kind, chance, findings)
                findings.totals[f"crashes: {kind}, {name}"] += crashes
                findings.faults += [
                    f"{trial.fan or kind} {number}, {name}, {mode}: {fault}" for fault in faults
                ]
                database.forget_checkpoints()  # So that each kill has only its own run's bytes to read.
                left -= crashes or bool(faults)
    return findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", "--points", type=int, default=500, help="a fifth of them are of orders")
    parser.add_argument("--full-disks", type=int, default=24, help="how many fans fill the disk")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--db", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--durability", choices=["async", "sync"], default="async", help="LangGraph's mode")
    options = parser.parse_args()
    if "postgres" in options.db and not os.environ.get(services.POSTGRES):
        parser.error(f"{services.POSTGRES} is not set. Run `source .ci/services`, or pass --db sqlite.")
    started, of_orders = time.monotonic(), options.kills // 5
    wanted = dict(zip(RUNS, (of_orders, options.kills - of_orders, options.full_disks), strict=True))
    findings = measure(wanted, options.db, options.seed, options.durability)
    print(*(f"{name}: {count}" for name, count in sorted(findings.totals.items())), sep="\n")
    print(*(f"most {name}: {count}" for name, count in sorted(findings.most.items())), sep="\n")
    print(
        f"seconds: {time.monotonic() - started:.0f}",
        f"faults: {len(findings.faults)}",
        *findings.faults,
        sep="\n",
    )
    return 1 if findings.faults else 0


if __name__ == "__main__":
    sys.exit(main())
