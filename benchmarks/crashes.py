"""Kills real processes with SIGKILL at seeded points, resumes each run, and checks what ran.

    source .ci/services
    python -m benchmarks.crashes --points 200

A point is a moment in a run: inside a tool or model call, or just before or after a write to the database.
Half of the kills come up to 3 ms later, so that they also land inside writes. The seed fixes the points; what
the other threads have done by then is up to the machine. The model is scripted.

"Saved" is judged from the bytes in the checkpointer's tables after the kill, not from what Planloom reports.
"""

import argparse
import contextlib
import itertools
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.durability import killing, orders
from tests.durability.storage import Postgres, Sqlite
from tests.support import services

# About as many as a whole run has. A run that outlives its point is not counted.
_MOMENTS = 230
_KILLED_AGAIN = 0.3


@dataclass(frozen=True)
class Trial:
    order: int
    database: Sqlite | Postgres
    ledger: orders.Ledger
    mode: str
    durability: str
    lag: float
    """The longest that a write is held back, as by a database across a network."""


def _live(trial: Trial, point: int | None, delay: float) -> None:
    """The child process: work on the order until it ends, or until the point is reached."""
    moments, chance = itertools.count(), random.Random(trial.order)

    def moment(*_: object) -> None:
        if next(moments) == point:
            threading.Timer(delay, killing.die).start() if delay else killing.die()

    def before_write() -> float:
        moment()
        return chance.uniform(0, trial.lag)

    with killing.runner(trial.mode) as run, trial.database.open(run) as saving:
        killing.watch_writes(saving, before_write, moment)
        agent = orders.build(trial.ledger, moment, **saving)
        shown = killing.finish(run, agent, trial.ledger, trial.order, durability=trial.durability)
        trial.ledger.write("run ended", answer=shown["answer"], status=shown["status"])


def _try(trial: Trial, chance: random.Random) -> tuple[Counter[str], list[str]]:
    """Kill a run, and sometimes its recovery too; then let it end. Gives the counts and the faults."""
    points = [chance.randrange(_MOMENTS)]
    if chance.random() < _KILLED_AGAIN:
        points.append(chance.randrange(_MOMENTS - points[0]))
    kills = []
    for point in points:
        if killing.in_child(_live, trial, point, chance.choice([0, chance.uniform(0, 0.003)])):
            trial.database.settle()
            kills.append((len(trial.ledger.read()), orders.receipts(trial.database.checkpoint_bytes())))
    killing.in_child(_live, trial, None, 0)
    entries = trial.ledger.read()
    calls = Counter(entry["label"] for entry in entries if "value" in entry)
    counts = {
        "runs killed": bool(kills),
        "kills": len(kills),
        "calls saved at a kill": sum(len(saved) for _, saved in kills),
        "unsaved calls run again": calls.total() - len(calls),
        "unknown outcomes asked about": sum(entry["label"].endswith(" unknown") for entry in entries),
    }
    found = orders.faults(entries, trial.order, entries[-1]["answer"], kills)
    if entries[-1]["status"] != "completed":
        found.append(f"the status is {entries[-1]['status']}")
    return Counter(counts), [f"{fault} (points {points})" for fault in found]


def _new_database(kind: str, folder: Path, stack: contextlib.ExitStack) -> Sqlite | Postgres:
    if kind == "sqlite":
        return Sqlite(folder / "runs.db")
    return Postgres(stack.enter_context(services.new_database(os.environ[services.POSTGRES])))


def measure(
    points: int, databases: Sequence[str], seed: int = 0, durability: str = "async"
) -> tuple[Counter[str], list[str]]:
    """Kill `points` runs, spread over the databases, sync and async, and prompt and lagging writes."""
    totals: Counter[str] = Counter()
    faults: list[str] = []
    numbers = itertools.count(1)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        opened = {kind: _new_database(kind, folder, stack) for kind in databases}
        settings = itertools.cycle(itertools.product([0, 0.02], ["sync", "async"], databases))
        for lag, mode, kind in itertools.islice(settings, points):
            for order in numbers:
                trial = Trial(order, opened[kind], orders.Ledger(folder / str(order)), mode, durability, lag)
                counts, found = _try(trial, random.Random(f"{seed} {order}"))
                faults += [f"order {order}, {kind}, {mode}, lag {lag}: {fault}" for fault in found]
                trial.database.forget_checkpoints()  # So that each kill has only its own run's bytes to read.
                if counts["runs killed"]:
                    totals.update(counts + Counter({f"runs killed on {kind}": 1}))
                    break
    return totals, faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--points", type=int, default=200, help="how many runs to kill")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--db", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--durability", choices=["async", "sync"], default="async", help="LangGraph's mode")
    options = parser.parse_args()
    if "postgres" in options.db and not os.environ.get(services.POSTGRES):
        parser.error(f"{services.POSTGRES} is not set. Run `source .ci/services`, or pass --db sqlite.")
    started = time.monotonic()
    totals, faults = measure(options.points, options.db, options.seed, options.durability)
    for name, count in sorted(totals.items()):
        print(f"{name}: {count}")
    print(f"seconds: {time.monotonic() - started:.0f}", f"faults: {len(faults)}", *faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
