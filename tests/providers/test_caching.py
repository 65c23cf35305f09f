"""Cache marks, as the real clients send them to scripted servers."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_plan_agent
from planloom.providers.requests import prepared
from tests.providers.servers import CLAUDE_ON_BEDROCK, Anthropic, Bedrock, BedrockInvoke, OpenAI
from tests.support.harness import THREAD, TOOLS, answer, given, plan
from tests.support.openai_server import Call

pytestmark = pytest.mark.slow

NOVA = "us.amazon.nova-pro-v1:0"
TURN = [
    SystemMessage("rules"),
    HumanMessage("request"),
    AIMessage("plan 1"),
    HumanMessage("record 1"),
    AIMessage("plan 2"),
    HumanMessage("record 2"),
]
TOOL_ROUND = [
    *TURN[:2],
    AIMessage("", tool_calls=[{"name": "add", "args": {}, "id": "c1"}]),
    ToolMessage("six", tool_call_id="c1"),
]


def marks(request):
    text = json.dumps(request)
    return text.count('"cache_control"') + text.count('"cachePoint"')


def marked(request):
    """The blocks after which the request asks for a cache entry, by their text."""
    groups = [request.get("system", ""), *(message["content"] for message in request["messages"])]
    blocks = [block for group in groups if isinstance(group, list) for block in group]
    found = [
        blocks[at - ("cachePoint" in b)]
        for at, b in enumerate(blocks)
        if {"cache_control", "cachePoint"} & set(b)
    ]
    return [block.get("text", "a tool's result") for block in found]


def test_only_anthropic_and_bedrock_get_marks(serve, provider, drive):
    server = serve(provider, [plan(answer="Hello")])
    agent = create_plan_agent(server.model(), TOOLS, checkpointer=InMemorySaver())
    assert answer(drive(agent, {"messages": "Hi"})) == "Hello"
    assert marks(server.requests[0]) == (2 if provider in (Anthropic, Bedrock) else 0)
    assert "cache_control" not in repr(agent.get_state(THREAD).values["messages"])


@pytest.mark.parametrize("provider", [Anthropic, Bedrock])
def test_the_front_and_the_last_two_ends_are_marked(serve, provider):
    server = serve(provider, lambda body: "ok")
    prepared(server.model()).invoke(TURN)
    prepared(server.model(), grows=False).invoke(TURN[:2])
    prepared(server.model().bind_tools(TOOLS), grows=False).invoke(TOOL_ROUND)
    assert list(map(marked, server.requests)) == [
        ["rules", "record 1", "record 2"],
        ["rules"],
        ["rules", "request", "a tool's result"],
    ]
    assert all(isinstance(message.content, str) for message in TURN)


def test_a_step_pays_to_cache_its_end_only_if_it_has_tools(serve):
    server = serve(Anthropic, ["ok", Call("add", {"a": 1, "b": 2}), "3"])
    agent = create_plan_agent(server.model(), TOOLS, review="failures", models={"summarizer": None})
    agent.invoke(given({"id": "t", "description": "Say ok", "tools": []}))
    agent.invoke(given({"id": "u", "description": "Add 1 and 2"}), {"configurable": {"thread_id": "other"}})
    assert list(map(marks, server.requests)) == [1, 2, 3]


@pytest.mark.parametrize("method", ["text", "json_schema"])
def test_each_fallback_gets_marks_of_its_own_kind(serve, run, method):
    down = [serve(kind, lambda body, kind=kind: kind.error(500, "Down.")) for kind in (Anthropic, Bedrock)]
    last = serve(OpenAI, [plan(answer="Hello")])
    first = down[0].model().bind(stop=["END"]).with_retry(stop_after_attempt=1)
    model = first.with_fallbacks([down[1].model(), last.model()])
    assert answer(run(create_plan_agent(model, structured_output=method), {"messages": "Hi"})) == "Hello"
    anthropic, bedrock, openai = (json.dumps(server.requests) for server in (*down, last))
    assert (anthropic.count("cache_control"), anthropic.count("cachePoint")) == (2, 0)
    assert (bedrock.count("cache_control"), bedrock.count("cachePoint")) == (0, 2)
    assert ("cache_control" in openai, "cachePoint" in openai) == (False, False)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (CLAUDE_ON_BEDROCK, ["rules", "request", "a tool's result"]),
        (NOVA, ["rules", "request"]),
        ("anthropic.claude-3-haiku-20240307-v1:0", []),
        ("meta.llama3-1-70b-instruct-v1:0", []),
    ],
)
def test_bedrock_is_marked_only_where_its_model_allows(serve, name, expected):
    server = serve(Bedrock, ["ok"])
    prepared(server.model(name).bind_tools(TOOLS)).invoke(TOOL_ROUND)
    assert marked(server.requests[0]) == expected


def test_bedrocks_older_api_gets_marks_too(serve):
    server = serve(BedrockInvoke, lambda body: "ok")
    prepared(server.model()).invoke(TURN)
    prepared(server.model().bind_tools(TOOLS)).invoke(TOOL_ROUND)
    assert list(map(marked, server.requests)) == [["rules", "record 1", "record 2"], ["rules", "request"]]


@pytest.mark.parametrize("provider", [Anthropic, Bedrock])
def test_a_mark_follows_text_and_never_a_picture(serve, provider):
    server = serve(provider, ["ok"])
    picture = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    prepared(server.model()).invoke([HumanMessage([{"type": "text", "text": "look"}, picture])])
    assert marked(server.requests[0]) == ["look"]


def test_a_users_own_marks_or_refusal_stand(serve):
    server = serve(Anthropic, lambda body: "ok")
    own = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    prepared(server.model()).invoke([SystemMessage([{"type": "text", "text": "rules", **own}]), *TURN[1:]])
    prepared(server.model().bind(**own)).invoke(TURN)
    prepared(server.model(metadata={"cache_marks": False})).invoke(TURN)
    assert list(map(marks, server.requests)) == [1, 1, 0]
