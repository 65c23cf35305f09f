"""The order graph, as an Aegra worker loads it."""

import os
import threading
from pathlib import Path

from tests.durability import orders

_FOLDER = Path(os.environ["ORDERS_FOLDER"])
_LEDGER = orders.Ledger(_FOLDER / "ledger")


def _hold_if_asked(label):
    """A file named after a call makes the first worker that gets there stop in it, and say who it is."""
    try:
        (_FOLDER / label).unlink()
    except FileNotFoundError:
        return
    _LEDGER.write("worker held", pid=os.getpid())
    threading.Event().wait()


graph = orders.build(_LEDGER, _hold_if_asked)
