"""What `task_calls.py`, `watched_saver.py` and `run_config.py` rely on in how LangGraph saves."""

import asyncio
import concurrent.futures
import threading
import time
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from planloom.adapter import run_config
from planloom.adapter.task_calls import start_at
from planloom.adapter.watched_saver import Saves, WatchedSaver
from planloom.runtime.node import SyncAsyncNode
from tests.support.harness import WAIT


class State(TypedDict, total=False):
    out: list


def graph_of(logic, checkpointer=None):
    node = SyncAsyncNode("node", logic)
    return StateGraph(State).add_node("node", node).add_edge(START, "node").compile(checkpointer)


def test_a_call_is_known_by_the_position_that_it_is_given(run):
    made, orders = [], [[0, 1], [1, 0]]

    async def logic(state, config, driver):
        found = {}
        for position in orders.pop(0):

            async def work(position=position):
                made.append(position)
                return position

            found[position] = await driver.wait(start_at(position, "call", work, driver))
        interrupt("go on?")
        return {"out": [found[0], found[1]]}

    graph = graph_of(logic, InMemorySaver())
    run(graph, {"out": []})
    assert (run.resume(graph, True)["out"], made) == ([0, 1], [0, 1]), (
        "LangGraph no longer takes a call's number from `schedule_task`; see adapter/task_calls.py"
    )


def test_a_position_is_the_number_that_task_itself_would_give(run):
    """Saved runs hold calls that were made through `@task`."""
    made = []

    def call():
        made.append("by @task")

    async def acall():
        call()

    async def work():
        made.append("again")

    async def logic(state, config, driver):
        if made:
            await driver.wait(start_at(0, "call", work, driver))
        else:
            await driver.wait(task(name="call")(acall if driver.is_async else call)())
        interrupt("go on?")
        return {}

    graph = graph_of(logic, InMemorySaver())
    run(graph, {"out": []})
    run.resume(graph, True)
    assert made == ["by @task"], "`@task` no longer numbers calls as adapter/task_calls.py does"


def test_a_subgraphs_task_is_saved_under_its_id_while_its_step_runs(run):
    saves, saver = Saves(), InMemorySaver()

    async def inner(state, config, driver):
        expected = []

        async def work():
            expected.append(saves.of_running_task())
            return "the result"

        await driver.wait(start_at(0, "call", work, driver))
        done, _ = await driver.call(lambda: concurrent.futures.wait(expected, WAIT), None)
        return {"out": [bool(done), "the result" in repr(saver.writes)]}

    async def outer(state, config, driver):
        watched = WatchedSaver(run_config.checkpointer_in(config), saves)
        return await driver.method(
            graph_of(inner), "invoke", state, run_config.with_checkpointer(config, watched)
        )

    assert run(graph_of(outer, saver), {"out": []})["out"] == [True, True], (
        "LangGraph no longer saves a `@task` by one `put_writes` under its task id, through the checkpointer in "
        "the subgraph's config; see adapter/watched_saver.py"
    )


def test_a_resume_finds_each_result_that_was_saved_with_others(run):
    made, puts, queued = [], [], threading.Semaphore(0)

    class Slow(InMemorySaver):
        def put_writes(self, config, writes, *args):
            if "result" in repr(writes):
                puts.append(len(writes))
                assert len(puts) > 1 or all(queued.acquire(timeout=WAIT) for _ in range(3))
            super().put_writes(config, writes, *args)

        async def aput_writes(self, *args):
            await asyncio.to_thread(self.put_writes, *args)

    class Watched(WatchedSaver):
        def put_writes(self, config, writes, task_id, task_path=""):
            super().put_writes(config, writes, task_id, task_path)
            if "result" in repr(writes):
                queued.release()

        async def aput_writes(self, config, writes, task_id, task_path=""):
            await super().aput_writes(config, writes, task_id, task_path)
            if "result" in repr(writes):
                queued.release()

    saves = Saves()

    async def inner(state, config, driver):
        async def work():
            made.append(saves.of_running_task())
            return {"result": len(made)}

        found = [await driver.wait(start_at(position, "call", work, driver)) for position in range(4)]
        interrupt("go on?")
        return {"out": found}

    async def outer(state, config, driver):
        watched = Watched(run_config.checkpointer_in(config), saves)
        return await driver.method(
            graph_of(inner), "invoke", state, run_config.with_checkpointer(config, watched)
        )

    graph = graph_of(outer, Slow())
    run(graph, {"out": []})
    assert puts == [1, 3]
    assert (run.resume(graph, True)["out"], len(made)) == ([{"result": n} for n in (1, 2, 3, 4)], 4), (
        "LangGraph no longer reads a `@task`'s result through `get_tuple`; see adapter/watched_saver.py"
    )


def test_a_node_can_learn_that_its_graph_failed_to_save(run):
    started, seen = threading.Event(), []

    class Full(InMemorySaver):
        def put(self, *args):
            assert started.wait(WAIT)
            raise OSError("the disk is full")

        async def aput(self, *args):
            return await asyncio.to_thread(self.put, *args)

    async def logic(state, config, driver):
        started.set()
        deadline = time.monotonic() + WAIT
        while not (error := run_config.failed_save(config)) and time.monotonic() < deadline:
            await driver.sleep(0.001)
        seen.append(str(error))

    with pytest.raises(OSError, match="disk is full"):
        run(graph_of(logic, Full()), {"out": []})
    assert seen == ["the disk is full"], (
        "LangGraph keeps a failed save elsewhere; see `run_config.failed_save`"
    )


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_call_that_has_ended_is_let_go_of_and_is_still_saved(run, durability):
    made, held = [], []

    async def logic(state, config, driver):
        async def work():
            made.append(True)
            return len(made)

        found = [await driver.wait(start_at(position, "call", work, driver)) for position in range(20)]
        loop = config["configurable"]["__pregel_call"].keywords["schedule_task"].__self__
        held.append(
            (sum(bool(call.proc) for call in loop.tasks.values()), len(loop.checkpoint_pending_writes))
        )
        interrupt("go on?")
        return {"out": found}

    graph = graph_of(logic, InMemorySaver())
    run(graph, {"out": []}, durability=durability)
    runnables, writes = held[0]
    assert runnables == 1 and (writes < 10 or durability == "exit"), (
        "LangGraph keeps its calls and their results elsewhere; see adapter/task_calls.py"
    )
    assert (run.resume(graph, True)["out"], len(made)) == (list(range(1, 21)), 20)
