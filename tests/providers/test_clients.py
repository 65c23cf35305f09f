"""Each provider's real client, against a scripted server on loopback."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from planloom import create_plan_agent
from planloom.models.resolve import resolve_model
from planloom.testing import ScriptedModel
from tests.providers.servers import (
    PROVIDERS,
    Anthropic,
    Bedrock,
    BedrockInvoke,
    DeepSeek,
    Gemini,
    Ollama,
    OpenAI,
    Responses,
    WithCommentary,
)
from tests.support.harness import SATISFIED, TOOLS, Spy, answer, call, ending, given, plan, results, tasks
from tests.support.openai_server import Call, Cut, Reply, Stall

pytestmark = pytest.mark.slow

GOAL = {"messages": "Add 2 and 4, and double it"}
SUM = call("t1", "add", a=2, b=4)
STEP = {"id": "step", "description": "Work it out"}
UNFINISHED = {
    OpenAI: ["length", "content_filter", "a_reason_from_next_year"],
    DeepSeek: ["insufficient_system_resource"],
    Responses: ["max_output_tokens", "max_messages", "reasoning_deadline_exceeded"],
    Anthropic: ["max_tokens", "pause_turn", "refusal", "compaction", "server_timeout"],
    Gemini: ["MAX_TOKENS", "SAFETY", "OTHER", "CONTINUATION", "MODEL_ARMOR", "TOO_MANY_TOOL_CALLS"],
    Ollama: ["length", "unload"],
    Bedrock: ["max_tokens", "guardrail_intervened", "malformed_model_output"],
}


def steps_only(model, tools=(), **options):
    return create_plan_agent(
        model, tools, review="failures", models={"reviewer": None, "summarizer": None}, **options
    )


def parts(value):
    """Every object in a request, those in JSON text included."""
    if isinstance(value, str) and value.startswith('{"'):
        value = json.loads(value)
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from parts(inner)


def test_a_whole_turn(serve, provider, drive):
    step = STEP | {"blocked_by": ["t1"]}
    said = "<think>Or is it 13?</think>It is twelve."
    server = serve(provider, [plan(SUM, step), Call("multiply", {"a": 6, "b": 2}), "12", SATISFIED, said])
    spy = Spy()
    out = drive(create_plan_agent(server.model(), spy.tools), GOAL)
    assert (ending(out), answer(out)) == (("completed", None), "It is twelve.")
    assert spy.calls == [("add", {"a": 2, "b": 4}), ("multiply", {"a": 6, "b": 2})]
    assert out["usage"]["model_calls"] == len(server.requests) == 5
    assert drive.heard in (None, "It is twelve.")


@pytest.mark.parametrize("stream_mode", [["values"], ["values", "messages"]], ids=["whole", "streamed"])
@pytest.mark.filterwarnings("ignore:.* is not a valid FinishReason")
def test_only_a_known_good_finish_reason_counts(serve, provider, stream_mode):
    ending_now = []
    server = serve(provider, lambda body: Reply("The dose is 2", finish_reason=ending_now[-1]))
    agent = steps_only(server.model())
    for reason in UNFINISHED[provider]:
        ending_now.append(reason)
        out = list(agent.stream(given(STEP), stream_mode=stream_mode))[-1][1]
        assert tasks(out)["step"]["status"] == "failed", reason
        assert "cut off" in tasks(out)["step"]["error"] or "stopped by" in tasks(out)["step"]["error"]


@pytest.mark.parametrize(
    "metadata",
    [
        {"finish_reason": "stopstop", "normalized_finish_reason": "stopstop"},
        {"finish_reason": "eos", "normalized_finish_reason": "other"},
        {"finish_reason": "stop", "stop_reason": 128009},
        {"finish_reason": "COMPLETE"},
        {"stop_reason": "stop_sequence"},
    ],
)
def test_other_ways_to_say_finished(metadata):
    model = ScriptedModel([AIMessage("2", response_metadata=metadata)])
    assert results(steps_only(model).invoke(given(STEP))) == {"step": "2"}


@pytest.mark.parametrize("provider", [Responses, Anthropic, Gemini, Ollama, Bedrock])
@pytest.mark.parametrize("has_fallback", [False, True])
def test_a_first_stream_that_is_cut_is_an_error_and_resumes(serve, provider, has_fallback, run):
    text = "The dose is 250 mg, taken twice a day with water."
    model = serve(provider, [Cut(text, clean=True), text]).model()
    if has_fallback:
        model = model.with_fallbacks([ScriptedModel([])], exceptions_to_handle=(TimeoutError,))
    agent = steps_only(model, checkpointer=InMemorySaver())
    with pytest.raises(ConnectionError if provider is Bedrock else IncompleteStreamError):
        run.stream(agent, given(STEP), stream_mode="messages")
    assert results(run(agent, None)) == {"step": text}


@pytest.mark.parametrize("provider", [OpenAI, Responses, Anthropic])
@pytest.mark.parametrize("remark", ["The sum is six, as it should be, so I will now multiply it.", None])
def test_an_owners_cut_stream_is_an_error_and_resumes(serve, provider, remark, run):
    reply = Reply(remark, [Call("multiply", {"a": 6, "b": 450_000_000_000_000_000_000_000})])
    script = [Call("add", {"a": 2, "b": 4}), Cut(reply, clean=True), Call("multiply", {"a": 6, "b": 2}), "12"]
    spy = Spy()
    owner = create_agent(serve(provider, script).model(), spy.tools)
    agent = create_plan_agent(None, agents={"helper": owner}, checkpointer=InMemorySaver())
    with pytest.raises(IncompleteStreamError):
        run.stream(agent, given(STEP | {"owner": "helper"}), stream_mode="messages")
    assert ending(run(agent, None)) == ("completed", None)
    assert spy.calls == [("add", {"a": 2, "b": 4}), ("multiply", {"a": 6, "b": 2})]


def test_an_owners_cut_stream_is_noticed_after_a_pause(serve, run):
    server, spy = (
        serve(OpenAI, [Call("add", {"a": 2, "b": 4}), Cut("The sum is 6000", clean=True), "6"]),
        Spy(),
    )
    owners = {"helper": create_agent(server.model(), spy.tools)}
    agent = create_plan_agent(
        None, spy.tools, agents=owners, interrupt_on={"add": True}, checkpointer=InMemorySaver()
    )
    run.stream(agent, given(STEP | {"owner": "helper"}), stream_mode="messages")
    with pytest.raises(IncompleteStreamError):
        run.stream(agent, Command(resume=True), stream_mode="messages")
    assert (results(run(agent, None)), len(spy.calls)) == ({"step": "6"}, 1)


def test_an_owners_server_may_send_no_finish_reason(serve, run):
    trusted = serve(Anthropic, [Cut("Six", clean=True)]).model(require_finish_signal=False)
    with OpenAI([Call("add", {"a": 2, "b": 4}), "Six"], "terse") as terse:
        for model in (terse.model(), trusted):
            agent = create_plan_agent(None, agents={"helper": create_agent(model, TOOLS)})
            request = given(STEP | {"owner": "helper"})
            *_, (_, out) = run.stream(agent, request, stream_mode=["messages", "values"])
            assert results(out) == {"step": "Six"}


@pytest.mark.parametrize("provider", [OpenAI, DeepSeek])
def test_a_cut_stream_is_noticed_beside_a_fallback_of_the_same_class(serve, provider, run):
    text = "The dose is 250 mg, taken twice a day with water."
    server = serve(provider, [text, Cut(text, clean=True)])
    agent = steps_only(server.model().with_fallbacks([server.model("other")]))
    run.stream(agent, given(STEP), stream_mode="messages")
    with pytest.raises(IncompleteStreamError):
        run.stream(agent, given(STEP), stream_mode="messages")


def test_a_fallback_that_sends_no_finish_reason_is_not_taken_for_cut(serve, run):
    first = serve(OpenAI, ["One", OpenAI.error(500, "down")])
    with OpenAI(["Two"], "terse") as second:
        agent = steps_only(first.model().with_fallbacks([second.model()]))
        for text in ("One", "Two"):
            *_, (_, out) = run.stream(agent, given(STEP), stream_mode=["messages", "values"])
            assert results(out) == {"step": text}


def test_ollama_streams_even_when_nobody_listens(serve, run):
    server = serve(Ollama, [Cut("The dose is 250 mg, taken twice a day.", clean=True)])
    with pytest.raises(IncompleteStreamError):
        run(steps_only(server.model()), given(STEP))


def test_commentary_is_no_part_of_a_plan_a_result_or_the_answer(serve, drive):
    draft = json.dumps(plan(call("t1", "add", a=0, b=0)))
    script = [plan(STEP), "6", SATISFIED, "It is six."]
    server = serve(Responses, [WithCommentary(reply, commentary=f"Perhaps {draft}") for reply in script])
    out = drive(create_plan_agent(server.model(), TOOLS), GOAL)
    assert (results(out), answer(out)) == ({"step": "6"}, "It is six.")
    assert drive.heard in (None, "It is six.")


@pytest.mark.parametrize("method", ["json_mode", "json_schema", "function_calling"])
@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("provider", [*PROVIDERS, BedrockInvoke])
def test_no_native_method_closes_args(serve, provider, method, wrapped):
    def reply(body):
        made = plan(SUM, answer="${t1}")
        return Call("plan", made) if body.keys() & {"tools", "toolConfig"} else made

    server = serve(provider, reply)
    model = server.model()
    if wrapped:
        model = serve(OpenAI, lambda body: OpenAI.error(503, "Down.")).model().with_fallbacks([model])
        model = model.with_retry(stop_after_attempt=1)
    out = create_plan_agent(model, TOOLS, structured_output=method, review="failures").invoke(GOAL)
    assert results(out) == {"t1": 6}
    [request] = server.requests
    for part in parts(request):
        assert part.get("strict") is not True
        if args := part.get("properties", {}).get("args"):
            assert (args["type"].lower(), args.get("additionalProperties")) == ("object", True)


class Address(BaseModel):
    city: str


def ship(to: Address, via: Address | None = None) -> str:
    """Ship a parcel."""
    return f"sent to {to.city}"


def test_a_tool_reaches_the_provider_with_a_legal_name_and_its_nested_types(serve, provider):
    def reply(body):
        if len(server.requests) > 1:
            return "Sent."
        [spec] = [part for part in parts(body) if part.get("description") == "Ship a parcel."]
        assert spec["name"].startswith("_3pl_ship_")
        [arguments] = [part["properties"] for part in parts(spec) if "to" in part.get("properties", ())]
        assert arguments["to"]["type"].lower() == "object"
        assert "city" in json.dumps(arguments["to"])
        assert "city" in json.dumps(arguments["via"])
        return Call(spec["name"], {"to": {"city": "Oslo"}})

    server = serve(provider, reply)
    out = steps_only(server.model(), [StructuredTool.from_function(ship, name="3pl.ship")]).invoke(
        given(STEP)
    )
    assert results(out) == {"step": "Sent."}
    assert "sent to Oslo" in json.dumps(server.requests[1])


def test_deepseek_gets_its_reasoning_back(serve, drive):
    thought = Reply(tool_calls=[Call("add", {"a": 2, "b": 4}, id="c1")], reasoning="I should add.")
    server = serve(DeepSeek, [thought, "6"])
    model = server.model(extra_body={"thinking": {"type": "enabled"}})
    assert results(drive(steps_only(model, TOOLS), given(STEP))) == {"step": "6"}
    first, second = server.requests
    *front, asked, answered = second["messages"]
    assert (front, second["thinking"]) == (first["messages"], {"type": "enabled"})
    assert (asked["reasoning_content"], asked["tool_calls"][0]["id"]) == ("I should add.", "c1")
    assert (answered["role"], answered["tool_call_id"], float(answered["content"])) == ("tool", "c1", 6)


@pytest.mark.parametrize("provider", [*PROVIDERS, BedrockInvoke])
def test_a_model_named_by_a_string_gives_up_on_a_silent_server(serve, provider, monkeypatch):
    server = serve(provider, lambda body: Stall())
    monkeypatch.setenv("PLANLOOM_MODEL_TIMEOUT", "0.2")
    model = resolve_model(f"{provider.prefix}:{provider.name}", **server.options())
    with pytest.raises(Exception, match=r"(?i)timed? ?out"):
        create_plan_agent(model).invoke(GOAL)


@pytest.mark.parametrize("provider", [Responses, Anthropic, Bedrock])
def test_cut_arguments_are_refused_from_the_cache_too(serve, provider, run):
    cut, whole = Call("add", '{"a": 1, "b": 45'), Call("add", {"a": 1, "b": 450})
    server, spy = serve(provider, [cut, whole, "451", "451"]), Spy()
    agent = steps_only(server.model(cache=InMemoryCache()), spy.tools)
    for _ in range(2):
        run.stream(agent, given(STEP), stream_mode="messages")
    assert spy.calls == [("add", {"a": 1, "b": 450})] * 2


@pytest.mark.parametrize("provider", [Anthropic, Gemini, Ollama])
def test_a_configurable_models_cut_stream_is_noticed(serve, provider, run):
    text = "The dose is 250 mg, taken twice a day with water."
    server = serve(provider, [Cut(text, clean=True), text, Cut(text, clean=True)])
    agent = steps_only(server.model(configurable_fields=("temperature",)), checkpointer=InMemorySaver())
    with pytest.raises(IncompleteStreamError):
        run.stream(agent, given(STEP), stream_mode="messages")
    *_, (_, out) = run.stream(agent, None, stream_mode=["messages", "values"])
    assert results(out) == {"step": text}

    trusted = steps_only(server.model(configurable_fields=("temperature",), require_finish_signal=False))
    *_, (_, out) = run.stream(trusted, given(STEP), stream_mode=["messages", "values"])
    assert out["status"] == "completed"
