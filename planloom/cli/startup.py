"""Keeps the garbage collector off the libraries that a command loads, which last as long as the process.

Left alone, it goes over them many times as they load, and again at exit. Only the `planloom` program does this,
because the process is its own.
"""

import gc

# More objects than loading makes. A command that never ends its loading still collects, though seldom.
_THRESHOLD = 1_000_000
_usual: list[tuple[int, int, int]] = []


def begin_loading() -> None:
    _usual.append(gc.get_threshold())
    gc.set_threshold(_THRESHOLD)


def end_loading() -> None:
    """Call this before the user's code loads: its objects must be collected, and closed at exit, as usual."""
    if _usual:
        gc.freeze()
        gc.set_threshold(*_usual.pop())
