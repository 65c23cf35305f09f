"""`structured_output`, through the real OpenAI client and a scripted server."""

import json

import openai
import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from planloom import ConfigurationError, create_plan_agent
from planloom.testing import ScriptedModel
from tests.support.harness import REVISE, SATISFIED, TOOLS, Spy, answer, call, ending, plan, results
from tests.support.openai_server import Call, HttpError, Reply

METHODS = ["json_mode", "json_schema", "function_calling"]
GOAL = {"messages": "Add 2 and 450"}
SUM = plan(call("t1", "add", a=2, b=450))


class Total(BaseModel):
    total: float
    parts: dict[str, float]


def sent(method, name, value, **options):
    """A reply as a server gives it under this method."""
    if method == "function_calling":
        return Reply(tool_calls=[Call(name, value)], **options)
    return Reply(value, **options)


def method_of(body):
    if "tool_choice" in body:
        return "function_calling"
    kind = body.get("response_format", {}).get("type", "text")
    return "json_mode" if kind == "json_object" else kind


@pytest.mark.parametrize("method", METHODS)
def test_plans_reviews_revisions_and_responses(serve, drive, method):
    total = {"total": 452, "parts": {"a": 2, "b": 450}}
    replies = [
        ("plan", plan(call("t1", "divide", a=1, b=0))),
        ("review", REVISE),
        ("plan", plan(call("t2", "add", a=2, b=450))),
        ("review", SATISFIED),
        ("response", total),
    ]
    server, model = serve([sent(method, *reply, usage=(100, 10)) for reply in replies], "openai")
    out = drive(create_plan_agent(model, TOOLS, structured_output=method, response_format=Total), GOAL)
    assert (ending(out), results(out), out["structured_response"]) == (
        ("completed", None),
        {"t2": 452},
        total,
    )
    assert list(map(method_of, server.requests)) == [method] * 5
    assert '"strict": true' not in json.dumps(server.requests)
    assert (out["usage"]["input_tokens"], out["usage"]["output_tokens"]) == (500, 50)


def test_strict_is_turned_off_in_words(serve):
    """OpenAI's Responses API takes silence to mean strict."""
    server, model = serve([plan(answer="Hello")])
    create_plan_agent(model, structured_output="function_calling").invoke(GOAL)
    assert server.requests[0]["tools"][0]["function"]["strict"] is False


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("reason", ["length", "content_filter", "stop"])
def test_a_cut_reply_is_asked_for_again_and_counted(serve, drive, method, reason):
    cut = json.dumps(SUM).partition("0}")[0]
    script = [
        sent(method, "plan", cut, finish_reason=reason, usage=(1000, 50)),
        sent(method, "plan", SUM),
        "452",
    ]
    server, model = serve(script)
    spy = Spy()
    out = drive(create_plan_agent(model, spy.tools, structured_output=method, review="failures"), GOAL)
    assert (spy.calls, out["usage"]["model_calls"]) == ([("add", {"a": 2, "b": 450})], 3)
    assert out["usage"]["input_tokens"] > 1000 or out["usage"]["estimated_tokens"] > 300
    assert method_of(server.requests[-1]) == "text"  # The answer is prose.


@pytest.mark.parametrize("method", METHODS)
def test_nothing_parsed_is_never_an_empty_plan(serve, run, method):
    server, model = serve([Reply(None), "I would rather not.", Reply("")])
    out = run(create_plan_agent(model, TOOLS, structured_output=method), GOAL)
    assert (ending(out), len(server.requests)) == (("failed", "invalid_plan"), 3)


def test_a_model_whose_structured_output_is_none_is_asked_again():
    class Silent(ScriptedModel):
        def with_structured_output(self, schema, **options):
            return self | RunnableLambda(lambda _: None)

    model = Silent(lambda _: SUM)
    out = create_plan_agent(model, TOOLS, structured_output="json_schema").invoke(GOAL)
    assert (ending(out), len(model.calls)) == (("failed", "invalid_plan"), 3)


def test_a_plan_in_text_is_read_where_a_call_was_forced(serve):
    _, model = serve([f"Here:\n```json\n{json.dumps(SUM)}\n```", SATISFIED, "452"])
    assert results(create_plan_agent(model, TOOLS, structured_output="function_calling").invoke(GOAL)) == {
        "t1": 452
    }


@pytest.mark.parametrize(
    ("profile", "method"),
    [("deepseek", "json_schema"), ("deepseek", "function_calling"), ("qwen", "function_calling")],
)
def test_a_refused_method_names_the_fix_and_loses_nothing(serve, drive, profile, method):
    _, model = serve([SUM, SATISFIED, "452"], profile)
    saver = InMemorySaver()
    with pytest.raises(
        ConfigurationError, match=f'refused structured_output="{method}".*structured_output="text"'
    ):
        drive(create_plan_agent(model, TOOLS, structured_output=method, checkpointer=saver), GOAL)
    assert answer(drive(create_plan_agent(model, TOOLS, checkpointer=saver), None)) == "452"


def test_another_error_is_not_blamed_on_the_method(serve):
    _, model = serve([HttpError(400, "The account has no credit.")])
    with pytest.raises(openai.BadRequestError):
        create_plan_agent(model, structured_output="json_schema").invoke(GOAL)


def test_a_model_with_no_native_method_says_so():
    agent = create_plan_agent(FakeListChatModel(responses=["{}"]), structured_output="json_schema")
    with pytest.raises(ConfigurationError, match='structured_output="text"'):
        agent.invoke(GOAL)


def test_a_response_that_is_no_object_is_asked_for_as_text(serve):
    server, model = serve([SUM, SATISFIED, [2, 450]])
    agent = create_plan_agent(model, TOOLS, structured_output="json_schema", response_format=list[int])
    assert (agent.invoke(GOAL)["structured_response"], method_of(server.requests[-1])) == ([2, 450], "text")


@pytest.mark.parametrize("method", METHODS)
def test_anthropic_is_never_asked_strictly(method):
    """The real class builds the request, and a scripted reply takes the place of sending it."""
    anthropic = pytest.importorskip("langchain_anthropic")
    asked = []

    class Unsent(anthropic.ChatAnthropic):
        def _generate(self, messages, stop=None, run_manager=None, **options):
            asked.append(options)
            reply = AIMessage("", tool_calls=[{"name": "plan", "args": plan(answer="Hello"), "id": "1"}])
            return ChatResult(generations=[ChatGeneration(message=reply)])

    model = Unsent(model="claude-scripted", api_key="made-up")
    assert answer(create_plan_agent(model, structured_output=method).invoke(GOAL)) == "Hello"
    assert "output_config" not in asked[0] and not asked[0]["tools"][0].get("strict")
