"""Imported by the process that `killing` forks from. It runs an order, so that no child pays for a first use."""

import gc
import tempfile
from pathlib import Path

from tests.durability import killing, orders
from tests.durability.storage import Sqlite

with tempfile.TemporaryDirectory() as folder:
    for order, mode in enumerate(["sync", "async"]):
        with killing.runner(mode) as run, Sqlite(Path(folder, "runs.db")).open(run) as saving:
            ledger = orders.Ledger(Path(folder, "ledger"))
            killing.finish(run, orders.build(ledger, **saving), ledger, order)
gc.freeze()  # A child's collector would otherwise copy every page that holds an object.
