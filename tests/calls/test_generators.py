"""A generator does its work as it is read, so the limits of its call cover the reading."""

import asyncio
import itertools
import threading

import pytest

from planloom import Limits, ToolOptions, create_plan_agent
from tests.support.harness import WAIT, call, ending, given, results, tasks


@pytest.fixture(params=["sync", "nested", "async", "sync from async", "never waits"])
def stalling(request):
    release = threading.Event()

    def rows():
        yield 1
        release.wait(WAIT)

    def nested():
        return {"rows": rows()}

    async def async_rows():
        yield 1
        await asyncio.sleep(WAIT)

    async def opened():
        return rows()

    async def busy():
        while not release.wait(0.001):
            yield 1

    forms = {
        "sync": rows,
        "nested": nested,
        "async": async_rows,
        "sync from async": opened,
        "never waits": busy,
    }
    yield forms[request.param]
    release.set()


def test_a_timeout_covers_a_generator(run, stalling):
    name = stalling.__name__
    agent = create_plan_agent(None, [stalling], tool_options={name: ToolOptions(timeout=0.05)})
    assert tasks(run(agent, given(call("t", name))))["t"]["error"] == "timed out after 0.05 s"


def test_max_seconds_covers_a_generator(run, stalling):
    agent = create_plan_agent(None, [stalling], limits=Limits(max_seconds=0.1))
    assert ending(run(agent, given(call("t", stalling.__name__))))[1] == "max_seconds"


def test_a_generator_that_timed_out_stops_at_its_next_item(run):
    release, closed, seen = threading.Event(), threading.Event(), []

    def rows():
        try:
            release.wait(WAIT)
            for number in range(3):
                seen.append(number)
                yield number
        finally:
            closed.set()

    run(
        create_plan_agent(None, [rows], tool_options={"rows": ToolOptions(timeout=0.05)}),
        given(call("t", "rows")),
    )
    release.set()
    assert closed.wait(WAIT)
    assert seen == [0]


def test_each_item_is_kept_as_it_was_when_yielded(run):
    async def rows():
        row = {}
        for row["n"] in range(2):
            yield row

    assert results(run(create_plan_agent(None, [rows]), given(call("t", "rows")))) == {
        "t": [{"n": 0}, {"n": 1}]
    }


def test_an_endless_async_generator_is_stopped_by_size(run):
    async def rows():
        for _ in itertools.count():
            yield "x" * 100_000

    assert (
        "max_result_size"
        in tasks(run(create_plan_agent(None, [rows]), given(call("t", "rows"))))["t"]["error"]
    )
