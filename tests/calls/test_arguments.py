"""Arguments as models and other tools write them, against schemas as servers write them."""

import datetime

import pytest
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from planloom import PlanError, create_plan_agent
from planloom.tasks.schemas import schema_fault
from tests.support.harness import THREAD, call, echo, given, requests, results, tasks

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def shape(**properties):
    return {"type": "object", "properties": properties}


def declared(schema, calls=None, **more):
    def act(**args):
        if calls is not None:
            calls.append(args)
        return args

    return StructuredTool(name="act", description="Act.", args_schema=schema, func=act, **more)


class Line(BaseModel):
    sku: str
    count: int = 1


def order(code: str, limit: int = 10, lines: list[Line] | None = None, note: str | None = "none"):
    return [code, limit, lines, note]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"code": "a", "limit": None}, ["a", 10, None, "none"]),
        ({"code": "a", "note": None}, ["a", 10, None, None]),
        ({"code": 4711, "note": '{"a": 1}'}, ["4711", 10, None, '{"a": 1}']),
        (
            {"code": "a", "lines": '[{"sku": 7, "count": null}]'},
            ["a", 10, [{"sku": "7", "count": 1}], "none"],
        ),
        ({"code": "${inputs.whole}", "note": "${inputs.price}"}, ["12", 10, None, "19.5"]),
        ({"code": "a", "lines": "${inputs.text}"}, ["a", 10, [], "none"]),
    ],
)
def test_a_value_with_one_meaning_is_taken(run, args, expected):
    inputs = {"inputs": {"whole": 12.0, "price": 19.5, "text": "[]"}}
    assert results(run(create_plan_agent(None, [order]), given(call("t", "order", **args)) | inputs)) == {
        "t": expected
    }


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"code": None}, "'code'"),
        ({"code": True}, "'code'"),
        ({"code": 3.10}, "'code'"),
        ({"code": "a", "lines": "[{"}, "'lines'"),
        ({"code": "a", "lines": '[{"sku": "${inputs.sku}"}]'}, "write it as JSON, not as text"),
    ],
)
def test_a_value_that_would_be_a_guess_is_refused(args, expected):
    with pytest.raises(PlanError, match=expected):
        create_plan_agent(None, [order]).invoke(given(call("t", "order", **args)) | {"inputs": {"sku": "x"}})


def test_a_rule_for_approval_sees_the_mended_arguments(run):
    rule = {"order": lambda args: args["lines"] != [{"sku": "7"}]}
    agent = create_plan_agent(None, [order], interrupt_on=rule, checkpointer=InMemorySaver())
    out = run(
        agent, given(*(call(f"t{n}", "order", code=1, lines=f'[{{"sku": {n}}}]') for n in (7, 8))), THREAD
    )
    assert [args["lines"] for _, args in requests(out)] == ['[{"sku": 8}]']


def test_a_json_schema_tool_gets_the_same_mending():
    schema = shape(
        a=TEXT, b=NUMBER, c=shape(d={"anyOf": [NUMBER, {"type": "null"}]}), e={"$ref": "#/properties/c"}
    )
    args = {"a": 7, "b": None, "c": '{"d": "2.5"}', "e": {"d": None}}
    out = create_plan_agent(None, [declared(schema)]).invoke(given(call("t", "act", **args)))
    assert results(out)["t"] == {"a": "7", "c": {"d": 2.5}, "e": {"d": None}}


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
NEEDS_A = shape(a=NUMBER) | {"required": ["a"]}
PAIR = {"type": "array", "items": [NUMBER, TEXT], "additionalItems": False}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (shape(a=TEXT | {"pattern": r"^\p{L}+$"}), "Zoë", "Zoë1"),
        (shape(a=TEXT | {"pattern": r"^(?<n>\d)\k<n>$"}) | DRAFT_7, "22", "23"),
        (shape(a=TEXT | {"pattern": r"^(?P<n>\d)$"}), "2", "x"),
        (
            shape(a={"patternProperties": {r"^\p{Lu}": NUMBER}, "additionalProperties": False}),
            {"É": 1},
            {"é": 1},
        ),
        (shape(a=TEXT | {"nullable": True, "enum": ["x"]}) | {"required": ["a"]}, None, "y"),
        (shape(a={"nullable": True, "allOf": [NEEDS_A]}), None, {}),
        (shape(a=NUMBER | {"minimum": 0, "exclusiveMinimum": True}), 0.5, 0),
        (shape(a=PAIR), [1, "x"], ["x", "x"]),
        (shape(a=PAIR), [1, "x"], [1, "x", 2]),
        (shape(a=PAIR) | DRAFT_7, [1, "x"], ["x", "x"]),
        (shape(b=TEXT) | {"allOf": [NEEDS_A]}, 1, "x"),
        (shape(b=TEXT) | {"oneOf": [NEEDS_A, shape(c=TEXT) | {"required": ["c"]}]}, 1, "x"),
        ({"type": "object", "$ref": "#/$defs/A", "$defs": {"A": NEEDS_A}}, 1, "x"),
    ],
)
def test_schemas_from_other_languages_are_read_and_enforced(schema, good, bad):
    agent = create_plan_agent(None, [declared(schema)])
    assert results(agent.invoke(given(call("t", "act", a=good)))) == {"t": {"a": good}}
    with pytest.raises(PlanError):
        agent.invoke(given(call("t", "act", a=bad)))


def test_an_output_schema_may_use_them_too():
    assert schema_fault(shape(a=PAIR, b=TEXT | {"pattern": r"\p{L}"})) is None
    assert "regex" in schema_fault(TEXT | {"pattern": "("})


@pytest.mark.parametrize(("side_effects", "made"), [(True, []), (None, [{"amount": -5}])])
def test_resolved_arguments_are_checked_before_a_side_effect(run, side_effects, made):
    calls = []
    pay = declared(shape(amount=NUMBER | {"minimum": 0}), calls, metadata={"side_effects": side_effects})
    out = run(
        create_plan_agent(None, [pay, echo]),
        given(call("n", "echo", value=-5), call("t", "act", amount="${n}")),
    )
    assert calls == made
    assert made or "act was not called: argument amount: -5 is less than" in tasks(out)["t"]["error"]


def test_mending_one_argument_leaves_another_that_the_tool_takes_as_it_is(run):
    def remind(after: datetime.timedelta, note: str = "none"):
        """Remind."""
        return [after, note]

    out = run(create_plan_agent(None, [remind]), given(call("t", "remind", after=3600, note=None)))
    assert results(out) == {"t": [3600, "none"]}
