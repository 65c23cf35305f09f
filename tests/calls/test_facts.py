"""What is known of a tool before it is called."""

import pytest
from langchain_core.tools import StructuredTool

from planloom import ConfigurationError, Limits, ToolOptions
from planloom.calls.toolbox import prepare_tools
from planloom.tools import calculator, file_tools, python_tool


def made(name="act", metadata=None, **schema):
    schema = {"type": "object", "properties": {}, **schema}
    return StructuredTool(name=name, description="", args_schema=schema, func=dict, metadata=metadata)


def hinted(**hints):
    return {"mcp": {"tool": {"annotations": hints}}}


@pytest.mark.parametrize(
    ("metadata", "option", "once", "expected"),
    [
        (None, None, False, None),
        (None, None, True, True),
        ({"side_effects": True}, None, False, True),
        ({"side_effects": False}, None, False, False),
        ({"side_effects": False}, None, True, True),
        ({"side_effects": True}, False, False, False),
        (hinted(read_only_hint=True), True, False, True),
        (hinted(read_only_hint=True), None, False, False),
        (hinted(read_only_hint=False), None, False, True),
        (hinted(destructive_hint=True), None, False, True),
        (hinted(destructive_hint=False), None, False, None),
        ({"readOnlyHint": True}, None, False, False),
        ({"mcp": "shop"}, None, False, None),
    ],
)
def test_side_effects(metadata, option, once, expected):
    options = {"act": ToolOptions(side_effects=option)}
    tools = prepare_tools([made(metadata=metadata)], options, ["act"] if once else [])
    assert tools["act"].side_effects is expected


def test_the_built_in_tools_say_whether_they_have_side_effects(tmp_path):
    tools = prepare_tools([calculator, *file_tools(tmp_path), python_tool(tmp_path)])
    assert [tool.side_effects for tool in tools.values()] == [False, False, True, False, True]


def test_returns_is_a_type_or_a_schema():
    schema = {"type": "array", "items": {"type": "integer"}}
    for returns in (list[int], schema):
        assert prepare_tools([made()], {"act": ToolOptions(returns=returns)})["act"].returns == schema


@pytest.mark.parametrize("returns", [{"type": "nothing"}, "a list", 3])
def test_returns_of_another_kind_is_refused(returns):
    with pytest.raises(ConfigurationError, match=r"tool_options\['act'\].returns"):
        prepare_tools([made()], {"act": ToolOptions(returns=returns)})


def test_bad_options_are_refused():
    with pytest.raises(ConfigurationError, match="side_effects must be"):
        ToolOptions(side_effects="no")
    with pytest.raises(ConfigurationError, match="max_stages"):
        Limits(max_stages=0)


def test_every_tool_and_parameter_has_a_python_name_of_its_own():
    names = ["a.b", "a-b", "a_b", "import", "2fa", "answer", "天气"]
    schema = {"properties": {"page-size": {}, "from": {}, "to": {}}, "required": ["to", "from"]}
    tools = prepare_tools([made(name, **schema) for name in names])
    expected = ["a_b__", "a_b_", "a_b", "import_", "_2fa", "answer_", "天气"]
    assert [tool.python_name for tool in tools.values()] == expected
    assert tools["a.b"].parameters == ["from", "to", "page-size"]
    assert tools["a.b"].keywords == {"from_": "from", "to": "to", "page_size": "page-size"}
