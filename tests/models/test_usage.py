"""Usage by model, from scripted replies that carry the fields which providers' clients fill in."""

import socket
import sys
from collections import Counter

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import create_plan_agent, show
from planloom.display.usage import cost, model_lines
from planloom.testing import ScriptedModel
from tests.support.harness import add

GPT, CLAUDE = "gpt-5-2025-08-07", "claude-sonnet-4-5"


def reply(text, model=GPT, provider="openai", sent=None, received=None, calls=()):
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    usage |= {"input_token_details": sent or {}, "output_token_details": received or {}}
    metadata = {"model_name": model, "model_provider": provider}
    return AIMessage(text, usage_metadata=usage, response_metadata=metadata, tool_calls=list(calls))


def usage_after(message):
    return create_plan_agent(ScriptedModel([message])).invoke({"messages": "Hi"})["usage"]


def test_each_model_is_counted_and_priced_through_a_pause_in_a_sub_agent(run, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("pricing needs no network"))
    adding = [{"name": "add", "args": {"a": 1, "b": 2}, "id": "1"}]
    written = {"cache_creation": 0, "ephemeral_5m_input_tokens": 400}
    inner = ScriptedModel(
        [reply("", CLAUDE, "anthropic", written, calls=adding), reply("3", CLAUDE, "anthropic")]
    )
    model = ScriptedModel(
        [
            reply("```python\nprint(clerk('Add'))\n```", received={"reasoning": 60}),
            reply("ANSWER: 3", sent={"cache_read": 800}),
        ]
    )
    agent = create_plan_agent(
        model,
        [add],
        agents={"clerk": create_agent(inner, [add])},
        interrupt_on={"add": True},
        checkpointer=InMemorySaver(),
    )
    config = {"configurable": {"thread_id": "t"}}
    assert run(agent, {"messages": "Add"}, config)["__interrupt__"]
    usage = run(agent, Command(resume="yes"), config)["usage"]

    both = {"model_calls": 2, "priced_calls": 2, "input_tokens": 2000, "output_tokens": 200}
    # From the list prices for a million tokens: 1.25, 0.125 cached and 10; and 3, 3.75 to cache and 15.
    assert show(agent, config)["usage_by_model"] == {
        GPT: both | {"cache_read_tokens": 800, "reasoning_tokens": 60, "cost_usd": pytest.approx(0.0036)},
        CLAUDE: both | {"cache_write_tokens": 400, "cost_usd": pytest.approx(0.0093)},
    }
    assert (usage["model_calls"], usage["input_tokens"], cost(usage)) == (4, 4000, "$0.0129")
    assert (Counter(usage) + Counter(usage))[f"input_tokens:{GPT}"] == 4000
    assert list(model_lines(usage))[1] == (
        f"{GPT}: 2 calls, 2,000 tokens in (800 read from cache), 200 out (60 reasoning), $0.0036"
    )


@pytest.mark.parametrize(
    "message",
    [
        reply("ANSWER: Hi", "qwen3:8b"),
        reply("ANSWER: Hi", provider="ollama"),
        reply("ANSWER: Hi", "gpt-oss-20b"),
        reply("ANSWER: Hi", sent={"cache_read": 5000}),
    ],
    ids=["unknown model", "local server", "open weights", "counts that contradict"],
)
def test_no_price_is_guessed(message):
    usage = usage_after(message)
    assert usage[f"input_tokens:{message.response_metadata['model_name']}"] == 1000
    assert "cost_usd" not in usage


def test_without_the_extra_tokens_are_still_counted(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    usage = usage_after(reply("ANSWER: Hi", GPT * 2, sent={"flex_cache_read": 10}))
    assert (usage[f"cache_read_tokens:{GPT}"], "cost_usd" in usage) == (10, False)


def test_a_total_that_leaves_out_a_call_says_so():
    usage = Counter(usage_after(reply("ANSWER: Hi"))) + Counter(usage_after(AIMessage("ANSWER: Hi")))
    assert cost(usage).startswith("at least $0.002")
