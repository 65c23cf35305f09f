import pytest

from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import add


def test_it_fails_on_a_call_that_was_not_scripted():
    model = ScriptedModel(["one"])
    assert model.invoke("first").text == "one"
    with pytest.raises(AssertionError, match=r"Unexpected model call 2.*\nsecond"):
        model.invoke("second")


def test_it_fails_when_replies_are_left_over():
    with pytest.raises(AssertionError, match="never asked for"):
        ScriptedModel(reviewer=["unused"]).assert_finished()


def test_it_streams_and_calls_tools():
    model = ScriptedModel(["two words", tool_call("add", a=1, b=2)])
    assert [chunk.text for chunk in model.stream("hi") if chunk.text] == ["two ", "words"]
    [made] = model.bind_tools([add]).invoke("hi").tool_calls
    assert (made["name"], made["args"], model.calls[1].tools) == ("add", {"a": 1, "b": 2}, ["add"])
