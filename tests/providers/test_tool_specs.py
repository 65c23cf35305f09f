"""Tool names and schemas as they are sent to providers."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from planloom.providers.tool_specs import wire_name, wire_schema


def sent(schema):
    return wire_schema("tool", "A tool.", schema)["function"]["parameters"]


@given(st.sets(st.text("a1_-./ é", min_size=1, max_size=70), max_size=6))
def test_names_are_legal_and_stay_distinct(names):
    on_the_wire = {wire_name(name) for name in names}
    assert len(on_the_wire) == len(names)
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in on_the_wire)


def test_a_recursive_type_keeps_its_meaning():
    class Tree(BaseModel):
        value: int
        branches: list["Tree"]

    schema = sent(Tree.model_json_schema())
    assert schema["properties"]["value"]["type"] == "integer"
    checker = Draft202012Validator(schema)
    assert checker.is_valid({"value": 1, "branches": [{"value": 2, "branches": []}]})
    assert not checker.is_valid({"value": 1, "branches": [{"value": "two", "branches": []}]})


def test_shared_parts_do_not_multiply_without_end():
    levels = {
        f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}} for n in range(30)
    }
    schema = {"properties": {"x": {"$ref": "#/$defs/d0"}}, "$defs": levels | {"d30": {"type": "string"}}}
    assert len(json.dumps(sent(schema))) < 10_000


def test_an_argument_may_be_named_like_a_keyword():
    arguments = {"$ref": {"type": "string"}, "title": {"type": "string"}}
    assert sent({"type": "object", "properties": arguments})["properties"] == arguments
