"""References, and results made into JSON."""

import collections
import dataclasses
import datetime
import decimal
import enum
import itertools
import json
import pathlib
import sqlite3
from contextlib import closing

import numpy
import pydantic
import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from planloom import Limits, create_plan_agent
from tests.support.harness import THREAD, TOOLS, Spy, answer, call, echo, given, results, statuses, tasks

DATA = {"items": [{"url": "a"}, {"url": "b"}], "n": 2, "a b.c": True, "none": None, "trap": "${src.n}"}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("${src}", DATA),
        ("${src.n}", 2),
        ("${ src.n }", 2),
        ("${src.none}", None),
        ("${src.items[1].url}", "b"),
        ("${src.items.0.url}", "a"),
        ("${src.items[-1].url}", "b"),
        ('${src["a b.c"]}', True),
        ("n=${src.n}, ${src.items[0]}", 'n=2, {"url": "a"}'),
        ("${src.n}${src.n}", "22"),
        ({"deep": [{"er": "${src.n}"}]}, {"deep": [{"er": 2}]}),
        ("$${src.n} costs $5", "${src.n} costs $5"),
        ("${src.trap}", "${src.n}"),
        ("<${inputs.text}>", "<${src.n}>"),
    ],
)
def test_references_resolve_in_one_pass_and_keep_their_types(written, expected):
    def source():
        return DATA

    plan = given(call("use", "echo", value=written), call("src", "source")) | {"inputs": {"text": "${src.n}"}}
    assert results(create_plan_agent(None, [echo, source]).invoke(plan))["use"] == expected


@pytest.mark.parametrize(
    ("written", "error"),
    [
        ("${src.m}", 'no key \'m\' among ["n","list"]'),
        ("${src.list[3]}", "no item 3"),
        ("x ${src.n.x}", "has no part"),
    ],
)
def test_an_unresolved_reference_fails_its_task_and_never_reaches_the_tool(run, written, error):
    spy = Spy()
    plan = given(call("src", "echo", value={"n": 1, "list": []}), call("use", "echo", value=written))
    out = run(create_plan_agent(None, spy.tools), plan)
    assert error in tasks(out)["use"]["error"]
    assert len(spy.calls) == 1


def test_a_reference_reaches_into_json_text_and_the_text_stays_as_it_was(run):
    text = json.dumps({"open": [{"body": json.dumps({"n": 7, "big": 2**70})}]})
    paths = {"n": "${src.open[0].body.n}", "big": "${src.open[0].body.big}", "whole": "${src}"}
    plan = given(call("src", "echo", value=text), call("use", "echo", value=paths))
    out = run(create_plan_agent(None, [echo]), plan)
    assert results(out) == {"src": text, "use": {"n": 7, "big": str(2**70), "whole": text}}


def test_a_tool_that_changes_its_arguments_changes_no_result(run):
    def spoil(value):
        value["list"].clear()

    plan = given(call("src", "echo", value={"list": [1]}), call("spoil", "spoil", value="${src}"))
    assert results(run(create_plan_agent(None, [echo, spoil]), plan))["src"] == {"list": [1]}


@dataclasses.dataclass
class Point:
    x: int
    seen: datetime.date


class Order(pydantic.BaseModel):
    total: decimal.Decimal
    key: pydantic.SecretStr


class Colour(enum.StrEnum):
    RED = "red"


class Opaque:
    def __str__(self):
        return "an opaque thing"


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        (2**70, "1180591620717411303424"),
        (2**62, 2**62),
        ([float("nan"), float("-inf")], ["NaN", "-Infinity"]),
        (b"text", "text"),
        (b"\xff\x00", "base64:/wA="),
        (datetime.datetime(2026, 3, 1, 12, tzinfo=datetime.UTC), "2026-03-01T12:00:00+00:00"),
        ({3, 1, 2}, [1, 2, 3]),
        ((1, (2,)), [1, [2]]),
        (collections.namedtuple("Row", "a b")(1, 2), {"a": 1, "b": 2}),
        ([numpy.float64(1.5), numpy.int8(2), numpy.bool_(True), numpy.float32("nan")], [1.5, 2, True, "NaN"]),
        (numpy.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
        (Point(1, datetime.date(2026, 3, 1)), {"x": 1, "seen": "2026-03-01"}),
        (Order(total="19.90", key="hidden"), {"total": "19.90", "key": "**********"}),
        ({"nul\x00": "lone\ud800"}, {"nul\ufffd": "lone\ufffd"}),
        ({1: "a", "1": "b", (2, 3): "c"}, {"1": "a", "1'": "b", "[2, 3]": "c"}),
        ([Colour.RED, pathlib.PurePosixPath("a/b"), Opaque()], ["red", "a/b", "an opaque thing"]),
        (circular(), ["<circular reference>"]),
        (range(2), [0, 1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_result_is_the_same_plain_json_fresh_and_from_a_checkpoint(returned, expected):
    def make():
        return returned

    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        agent = create_plan_agent(None, [make, echo], checkpointer=SqliteSaver(connection))
        out = agent.invoke(given(call("made", "make"), call("seen", "echo", value="${made}")), THREAD)
        stored = agent.get_state(THREAD).values
    assert json.dumps(results(out), allow_nan=False) == json.dumps({"made": expected, "seen": expected})
    assert stored["tasks_context"] == out["tasks_context"]


def test_an_endless_result_fails_its_task_in_bounded_memory(run):
    def endless():
        return itertools.count()

    agent = create_plan_agent(None, [endless, echo], limits=Limits(max_result_size=1000))
    out = run(agent, given(call("big", "endless"), call("small", "echo", value=1)))
    assert statuses(out) == {"big": "failed", "small": "completed"}
    assert "max_result_size" in tasks(out)["big"]["error"]


def test_an_error_is_stored_clean_and_without_secrets(monkeypatch):
    monkeypatch.setenv("BILLING_API_KEY", "made-up-key-123")
    message = "nul\x00 made-up-key-123 at postgresql://app:hunter2@db/x"

    def leak():
        raise OSError(message)

    out = create_plan_agent(None, [leak]).invoke(given(call("t", "leak")))
    assert tasks(out)["t"]["error"] == "OSError: nul\ufffd *** at postgresql://app:***@db/x"


def test_the_plans_answer_is_rendered_for_people():
    rows = [{"region": "North|East", "total": 10.5}, {"region": "South", "total": 2}]
    plan = given(
        call("rows", "echo", value=rows),
        call("sum", "add", a=0.1, b=0.2),
        call("names", "echo", value=["a", "b"]),
        answer="${sum} for ${names}\n${rows}",
    )
    assert answer(create_plan_agent(None, TOOLS).invoke(plan)).splitlines() == [
        "0.3 for a, b",
        "| region      | total |",
        "| ----------- | ----: |",
        "| North\\|East |  10.5 |",
        "| South       |     2 |",
    ]


@pytest.mark.parametrize("on_error", ["fail", "continue"])
def test_wording_that_claims_success_is_not_used_when_a_task_it_ignores_failed(on_error):
    out = create_plan_agent(None, TOOLS).invoke(
        given(call("send", "fail") | {"on_error": on_error}, answer="It was sent.")
    )
    assert "It was sent" not in answer(out)
    assert "send (fail) failed: RuntimeError: it broke" in answer(out)
