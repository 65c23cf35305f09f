"""The scripted server, as the real ChatOpenAI client sees it."""

import asyncio
import gc
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import openai
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from tests.support.openai_server import (
    Call,
    Cut,
    HttpError,
    OpenAIServer,
    Reply,
    Stall,
    rate_limited,
    unauthorized,
)


class Step(BaseModel):
    tool: str
    args: dict[str, Any]


class Plan(BaseModel):
    steps: list[Step]


PLAN = {"steps": [{"tool": "add", "args": {"a": 1}}]}


def chat(server, **options):
    return ChatOpenAI(
        model="scripted", base_url=server.url, api_key="made-up", **{"max_retries": 0, **options}
    )


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = set(threading.enumerate())
    yield
    gc.collect()
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("streaming", [False, True])
def test_replies_arrive_in_order(streaming):
    calls = [Call("add", {"a": 1, "b": "二"}), Call("now")]
    script = [
        "Hello,\n世界",
        PLAN,
        Reply(tool_calls=calls),
        Reply("45", finish_reason="length", usage=(7, 3)),
    ]
    with OpenAIServer(script) as server:
        model = chat(server, streaming=streaming, stream_usage=True)
        text, data, called, short = [model.invoke(f"call {n}") for n in range(4)]
        with pytest.raises(openai.BadRequestError, match="script is exhausted"):
            model.invoke("one more")
    assert text.content == "Hello,\n世界"
    assert json.loads(data.content) == PLAN
    assert [(c["name"], c["args"]) for c in called.tool_calls] == [(c.name, c.args) for c in calls]
    assert short.response_metadata["finish_reason"] == "length"
    assert short.usage_metadata["total_tokens"] == 10
    assert server.requests[1]["messages"] == [{"role": "user", "content": "call 1"}]


def test_a_stream_has_usage_only_when_asked():
    with OpenAIServer(["Hi"]) as server:
        assert chat(server, streaming=True, stream_usage=False).invoke("Hi").usage_metadata is None


def test_reasoning_is_sent_apart_from_the_content():
    with OpenAIServer([Reply("4", reasoning="Two and two.")]) as server:
        reply = chat(server).root_client.chat.completions.create(model="scripted", messages=[])
    assert reply.choices[0].message.reasoning_content == "Two and two."


def test_a_function_answers_requests_in_parallel():
    together = threading.Barrier(4, timeout=30)

    def shout(body):
        together.wait()
        return body["messages"][0]["content"].upper()

    with OpenAIServer(shout) as server:
        replies = asyncio.run(chat(server).abatch(list("abcd")))
    assert [reply.content for reply in replies] == list("ABCD")


def test_a_failure_in_the_script_fails_the_test():
    with (
        pytest.raises(KeyError, match="tools"),
        OpenAIServer(lambda body: body["tools"]) as server,
        pytest.raises(openai.BadRequestError, match="script raised"),
    ):
        chat(server).invoke("Hi")


def test_http_errors():
    with OpenAIServer([unauthorized(), HttpError(500), rate_limited(), "At last"]) as server:
        with pytest.raises(openai.AuthenticationError, match="made-up"):
            chat(server).invoke("Hi")
        with pytest.raises(openai.InternalServerError):
            chat(server).invoke("Hi")
        assert chat(server, max_retries=1).invoke("Hi").content == "At last"


def test_a_stall_and_an_idle_connection_end_with_the_server():
    with ThreadPoolExecutor() as pool, socket.socket() as idle:
        with OpenAIServer([Stall()]) as server:
            idle.connect(("127.0.0.1", urlsplit(server.url).port))
            call = pool.submit(chat(server).invoke, "Hi")
            assert server.stalled.wait(30)
            assert not call.done()
        assert isinstance(call.exception(), openai.APIConnectionError)


def test_cut_replies():
    text = "abcdefgh" * 4
    with OpenAIServer([Cut(text), Cut(text), Cut(text, clean=True)]) as server:
        with pytest.raises(openai.APIConnectionError):
            chat(server).invoke("Hi")
        received = []
        with pytest.raises(Exception, match=r"incomplete chunked read|Connection error"):
            received.extend(chunk.content for chunk in chat(server).stream("Hi"))
        quiet = chat(server, streaming=True).invoke("Hi")
    assert "".join(received) == quiet.content == text[:16]
    assert "finish_reason" not in quiet.response_metadata


@pytest.mark.parametrize(
    ("profile", "ask", "cause"),
    [
        ("deepseek", lambda m: m.with_structured_output(Plan).invoke("Hi"), "json_schema"),
        ("deepseek", lambda m: m.bind_tools([tool("a")], tool_choice="a").invoke("Hi"), "thinking"),
        ("qwen", lambda m: m.bind_tools([tool("a")], tool_choice="any").invoke("Hi"), "thinking"),
        ("qwen", lambda m: m.invoke([("user", "Hi"), ("system", "Late")]), "first message"),
        ("openai", lambda m: m.bind_tools([tool("math.add")]).invoke("Hi"), "tool name"),
        ("openai", lambda m: m.bind_tools([tool("a" * 65)]).invoke("Hi"), "tool name"),
    ],
)
def test_a_profile_refuses_what_a_plain_server_takes(profile, ask, cause):
    with OpenAIServer([PLAN]) as server:
        assert ask(chat(server))
    with OpenAIServer(["Kept"], profile) as server:
        with pytest.raises(openai.BadRequestError, match=cause):
            ask(chat(server))
        assert chat(server).invoke("Hi").content == "Kept"


def test_a_tool_can_be_forced_once_thinking_is_off():
    with OpenAIServer([Call("a")], "qwen") as server:
        model = chat(server, extra_body={"enable_thinking": False})
        assert model.bind_tools([tool("a")], tool_choice="a").invoke("Hi").tool_calls[0]["name"] == "a"


@pytest.mark.parametrize(
    ("method", "reply"), [("json_schema", PLAN), ("function_calling", Call("Plan", PLAN))]
)
@pytest.mark.parametrize(("profile", "args"), [("openai", {}), ("plain", {"a": 1})])
def test_strict_mode_empties_a_free_form_object(method, reply, profile, args):
    with OpenAIServer([reply], profile) as server:
        plan = chat(server).with_structured_output(Plan, method=method, strict=True).invoke("Hi")
    assert plan.steps == [Step(tool="add", args=args)]


def test_what_passes_the_window_is_dropped_silently():
    with OpenAIServer(["Fine"], "ollama", window=2) as server:
        assert chat(server).invoke([("system", "Rules"), ("user", "0123456789")]).content == "Fine"
    assert server.seen[0]["messages"] == [{"role": "user", "content": "23456789"}]
    assert len(server.requests[0]["messages"]) == 2
