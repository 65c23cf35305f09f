"""An answer that is cut off before its first word is no more a success than half of one. The model is scripted."""

import pytest
from langchain_core.messages import AIMessage

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.support.harness import SATISFIED, add, answer, call, ending, plan


def summarized(run, text, reason):
    reply = AIMessage(text, response_metadata={"finish_reason": reason})
    model = ScriptedModel([plan(call("t", "add", a=1, b=2)), SATISFIED, reply])
    return run(create_plan_agent(model, [add], plan_format="json"), {"messages": "Add 1 and 2"})


@pytest.mark.parametrize(
    ("text", "reason"), [("", "length"), ("", "content_filter"), ("<think>The sum", "length")]
)
def test_the_turn_falls_short_and_gives_the_results(run, text, reason):
    out = summarized(run, text, reason)
    assert ending(out) == ("partial", "invalid_response")
    assert answer(out).startswith("3")


def test_a_model_that_chose_to_say_nothing_was_not_cut_off(run):
    assert ending(summarized(run, "", "stop")) == ("completed", None)
