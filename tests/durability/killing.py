"""Runs an order in a process of its own, which SIGKILL can end at a chosen moment."""

import asyncio
import contextlib
import functools
import inspect
import multiprocessing
import os
import signal
import threading
import time

from langgraph.types import Command

from planloom import InputError
from tests.durability import orders
from tests.durability.storage import show, wait_until
from tests.support.harness import Runner

# Children are forked from a server that has run everything once and has no threads, so they start at once.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["tests.durability.warm"])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def in_child(function, *args):
    """Call `function` in a new process. Gives `True` if SIGKILL ended it."""
    child = _PROCESSES.Process(target=function, args=args)
    child.start()
    child.join(300)
    code = child.exitcode
    if code is None:
        child.kill()
        child.join()
    child.close()
    if code not in (0, -signal.SIGKILL):
        raise RuntimeError(
            "the child process hung" if code is None else f"the child process exited with {code}"
        )
    return code != 0


@contextlib.contextmanager
def runner(mode):
    with asyncio.Runner() if mode == "async" else contextlib.nullcontext() as loop:
        yield Runner(loop)


def finish(run, agent, ledger, order, **options):
    """Take an order from wherever it stands to its end, and give the finished run."""
    config = {"configurable": {"thread_id": str(order)}}
    for _ in range(20):
        try:
            shown = show(run, agent, config)
        except InputError:  # Not even the request was saved.
            run(agent, orders.request(order), config, **options)
            continue
        if shown["status"] != "running":
            return shown
        answers = {pause["id"]: orders.decide(ledger, pause["value"]) for pause in shown["waiting_for"]}
        run(agent, Command(resume=answers) if answers else None, config, **options)
    raise RuntimeError(f"order {order} does not end")


def kill_in_mid_batch(database, ledger, order):
    """Leave an order killed while it prices the washer, with all that does not wait for that price saved."""
    assert in_child(_die_pricing, database, ledger, order)
    database.settle()


def _die_pricing(database, ledger, order):
    def has_saved_the_rest():
        tasks = {task["id"]: task for task in show(run, agent, str(order))["tasks"]}
        others = [tasks["parts"], tasks["stock"], tasks["fees"], *tasks["prices"]["children"]]
        return [task["status"] for task in others] == ["completed"] * 5

    def during(label):
        if label == f"{order} price washer":
            # A thread of its own, so that `show` is not taken for a part of the run.
            threading.Thread(target=lambda: wait_until(has_saved_the_rest) and die()).start()
            threading.Event().wait()

    with runner("sync") as run, database.open(run) as saving:
        agent = orders.build(ledger, during, **saving)
        finish(run, agent, ledger, order)


def die_charging(database, ledger, order):
    with runner("sync") as run, database.open(run) as saving:
        agent = orders.build(ledger, lambda label: label == f"{order} charge" and die(), **saving)
        finish(run, agent, ledger, order)


def watch_writes(saving, before, after, failed=lambda: None):
    """Hook every write to the checkpointer, and every use of the store. `before` gives seconds to lag by."""

    @contextlib.contextmanager
    def watched():
        try:
            yield
        except Exception:
            failed()
            raise
        after()

    def hooked(write):
        if inspect.iscoroutinefunction(write):

            async def hook(*args, **kwargs):
                await asyncio.sleep(before())
                with watched():
                    return await write(*args, **kwargs)
        else:

            def hook(*args, **kwargs):
                time.sleep(before())
                with watched():
                    return write(*args, **kwargs)

        return functools.wraps(write)(hook)

    for kind, target in saving.items():
        for method in {"checkpointer": ("put", "put_writes"), "store": ("batch",)}[kind]:
            for name in (method, f"a{method}"):
                setattr(target, name, hooked(getattr(target, name)))
