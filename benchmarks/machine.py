"""The machine: what it is, and child processes and scratch databases on it."""

import contextlib
import gc
import multiprocessing
import os
import platform
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_PACKAGES = ("planloom", "langgraph", "langchain", "deepagents", "langchain-quickjs", "agentscope")
_PRELOADED = ["planloom.graphs.agent", "benchmarks.sections.scale", "benchmarks.sections.workflows"]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    processor = named[1] if named else platform.machine()
    return f"{processor}, {cores()} cores, {memory:.0f} GiB, {platform.system()}, Python {platform.python_version()}"


def versions() -> str:
    found = []
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    return ", ".join(found)


def is_busy() -> bool:
    """Whether other work takes processor time from this thread."""
    started, used = time.perf_counter(), time.thread_time()
    while time.perf_counter() - started < 0.2:
        pass
    return time.thread_time() - used < 0.8 * (time.perf_counter() - started)


def peak_memory() -> int:
    """The most bytes that this process has held in RAM."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def in_children(work: Callable[..., T], cases: Sequence[Sequence[Any]], *, at_once: int = 1) -> list[T]:
    """Call `work(*case)` for each case in a new process, so that none inherits another's heap.

    They are forked from a server that has done the imports and nothing else, which saves seconds on each.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with ProcessPoolExecutor(at_once, context, initializer=gc.collect, max_tasks_per_child=1) as pool:
        return list(pool.map(work, *zip(*cases, strict=True)))


@contextlib.contextmanager
def scratch_database() -> Iterator[Path]:
    """A path for SQLite. Once its connection is closed, the file's size is all that was stored."""
    with tempfile.TemporaryDirectory(prefix="planloom-benchmark-") as folder:
        yield Path(folder) / "runs.db"
