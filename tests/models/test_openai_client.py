"""The real OpenAI client against a scripted server on loopback."""

import json
import sqlite3
import traceback

import openai
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import IncompleteStreamError, ModelError
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from planloom import ConfigurationError, Limits, LLMPlanner, create_plan_agent
from tests.models.conftest import KEY
from tests.support.harness import (
    REVISE,
    SATISFIED,
    THREAD,
    TOOLS,
    Spy,
    add,
    answer,
    call,
    ending,
    plan,
    results,
    statuses,
)
from tests.support.openai_server import (
    PROFILES,
    Call,
    Cut,
    HttpError,
    Reply,
    Stall,
    rate_limited,
    unauthorized,
)

GOAL = {"messages": "Halve the sum of 2 and 4"}
SUM = call("t1", "add", a=2, b=4)
REPAIRED = [
    plan(SUM, call("t2", "divide", a="${t1}", b=0)),
    REVISE,
    plan(call("t3", "divide", a="${t1}", b=2)),
    SATISFIED,
    "Half of the sum is 3, as you asked.",
]
STEP = {"id": "t2", "description": "Double ${t1}", "tools": ["multiply"]}
WITH_A_STEP = [
    plan(SUM, STEP),
    Call("multiply", {"a": 6, "b": 2}),
    "It is twelve.",
    SATISFIED,
    "Twelve, in all.",
]


def test_plan_failure_review_revision_and_answer(serve, drive):
    server, model = serve([Reply(reply, usage=(100, 10)) for reply in REPAIRED])
    spy = Spy()
    out = drive(create_plan_agent(model, spy.tools), GOAL)
    assert (ending(out), out["revisions"], answer(out)) == (("completed", None), 1, REPAIRED[-1])
    assert spy.calls == [
        ("add", {"a": 2, "b": 4}),
        ("divide", {"a": 6, "b": 0}),
        ("divide", {"a": 6, "b": 2}),
    ]
    assert [out["usage"][key] for key in ("model_calls", "input_tokens", "output_tokens")] == [5, 500, 50]
    assert [bool(body.get("stream")) for body in server.requests] == [drive.streams] * 5
    assert all("division by zero" in body["messages"][-1]["content"] for body in server.requests[1:3])
    if drive.streams:
        assert "".join(drive.tokens) == REPAIRED[-1] and len(drive.tokens) > 3


@pytest.mark.parametrize("profile", PROFILES)
def test_the_default_way_of_asking_suits_every_server(serve, profile):
    name = "math.v2." + "very_long_" * 7 + "add"
    dotted = StructuredTool.from_function(add, name=name)
    tasks = [call("t1", name, a=1, b=2), {"id": "t2", "description": "Add 4 to ${t1}"}]
    replies = iter(
        [plan(*tasks), "call", "7", REVISE, plan(call("t3", name, a="${t2}", b=1)), SATISFIED, "8"]
    )

    def script(body):
        reply = next(replies)
        return Call(body["tools"][0]["function"]["name"], {"a": 3, "b": 4}) if reply == "call" else reply

    server, model = serve(script, profile)
    messages = [HumanMessage("Hello"), SystemMessage("Be terse."), HumanMessage("Add them up")]
    out = create_plan_agent(model, [dotted], system_prompt="You are exact.").invoke({"messages": messages})
    assert (ending(out), results(out)) == (("completed", None), {"t1": 3, "t2": "7", "t3": 8})
    assert server.requests[2]["messages"][-1]["content"] == "7.0"
    assert server.seen == server.requests  # Nothing was refused, and nothing fell out of the window.
    for body in server.requests:
        assert not body.keys() & {"response_format", "tool_choice"}
        assert [message["role"] for message in body["messages"]].count("system") == 1
        assert "You are exact.\n\nBe terse." in body["messages"][0]["content"]


def test_the_budgets_for_a_small_window_keep_every_prompt_inside_it(serve):
    def page(number: int) -> str:
        """Fetch a long page."""
        return f"page {number} " * 5000

    filler = [StructuredTool.from_function(add, name=f"tool_{number}") for number in range(300)]
    pages = plan(*(call(f"t{number}", "page", number=number) for number in range(40)))
    server, model = serve([pages, REVISE, plan(call("u", "page", number=99)), SATISFIED, "Read."], "ollama")
    agent = create_plan_agent(model, [page, *filler], limits=Limits(results_budget=4000, tools_budget=3000))
    assert ending(agent.invoke({"messages": "Read every page"})) == ("completed", None)
    assert server.seen == server.requests


@pytest.mark.parametrize("place", range(5), ids=["planner", "step", "step again", "reviewer", "summarizer"])
def test_an_outage_at_any_call_leaves_the_run_resumable(serve, run, place):
    server, model = serve([*WITH_A_STEP[:place], HttpError(500), *WITH_A_STEP[place:]])
    spy = Spy()
    agent = create_plan_agent(model, spy.tools, checkpointer=InMemorySaver())
    with pytest.raises(openai.InternalServerError):
        run(agent, GOAL)
    out = run(agent, None)
    assert (ending(out), answer(out), spy.names) == (
        ("completed", None),
        "Twelve, in all.",
        ["add", "multiply"],
    )
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(rate_limited(), openai.RateLimitError), (Cut("It is twelve."), openai.APIConnectionError)],
    ids=["429", "dropped"],
)
def test_other_faults_in_a_model_step_reach_the_caller(serve, drive, fault, raised):
    _, model = serve([*WITH_A_STEP[:2], fault, *WITH_A_STEP[2:]])
    spy = Spy()
    agent = create_plan_agent(model, spy.tools, checkpointer=InMemorySaver())
    with pytest.raises(raised):
        drive(agent, GOAL)
    assert (results(drive(agent, None))["t2"], spy.names) == ("It is twelve.", ["add", "multiply"])


def test_a_stall_in_a_model_step_reaches_the_caller(serve, drive):
    _, stalling = serve([Stall()], timeout=0.05)
    _, model = serve(WITH_A_STEP)
    spy = Spy()
    agent = create_plan_agent(model, spy.tools, models={"executor": stalling}, checkpointer=InMemorySaver())
    with pytest.raises(openai.APITimeoutError):
        drive(agent, GOAL)
    out = drive(create_plan_agent(model, spy.tools, checkpointer=agent.checkpointer), None)
    assert (ending(out), spy.names) == (("completed", None), ["add", "multiply"])


def test_half_a_body_in_a_model_step_is_no_failure_of_the_task(serve, run):
    _, model = serve([WITH_A_STEP[0], Cut("Twelve", clean=True), *WITH_A_STEP[1:]])
    agent = create_plan_agent(model, TOOLS, checkpointer=InMemorySaver())
    with pytest.raises(json.JSONDecodeError):
        run(agent, GOAL)
    assert ending(run(agent, None)) == ("completed", None)


def test_the_client_retries_first_and_its_retries_are_one_call(serve, run):
    again = HttpError(500, headers={"Retry-After": "0.01"})
    server, model = serve([rate_limited(), again, plan(answer="Hello")], max_retries=2)
    out = run(create_plan_agent(model), GOAL)
    assert (answer(out), len(server.requests), out["usage"]["model_calls"]) == ("Hello", 3, 1)


def test_a_model_named_by_string_needs_no_local_key_and_gives_up_on_a_stall(serve, drive, monkeypatch):
    server, _ = serve(lambda body: Stall())
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("PLANLOOM_MODEL_TIMEOUT", "0.05")
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    agent = create_plan_agent("openai:scripted", checkpointer=InMemorySaver())
    with pytest.raises(openai.APITimeoutError):
        drive(agent, GOAL)
    monkeypatch.setenv("OPENAI_BASE_URL", serve([Reply(plan(answer="Hello"), usage=(11, 7))])[0].url)
    monkeypatch.delenv("PLANLOOM_MODEL_TIMEOUT")
    out = drive(create_plan_agent("openai:scripted", checkpointer=agent.checkpointer), None)
    assert (answer(out), out["usage"]["input_tokens"], out["usage"]["output_tokens"]) == ("Hello", 11, 7)


def test_a_model_named_by_string_has_a_timeout_by_default(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert LLMPlanner("gpt-5").model.request_timeout == 300
    monkeypatch.setenv("PLANLOOM_MODEL_TIMEOUT", "soon")
    with pytest.raises(ConfigurationError, match="PLANLOOM_MODEL_TIMEOUT"):
        LLMPlanner("gpt-5")


@pytest.mark.parametrize(
    ("name", "said"), [("openai:gpt-5", "OPENAI_API_KEY"), ("nobody:x", "nobody"), ("openai:", "empty")]
)
def test_a_model_that_cannot_be_set_up_says_why(name, said):
    with pytest.raises(ConfigurationError, match=said):
        create_plan_agent(name)


def test_max_seconds_ends_a_stalled_call_with_a_true_status(serve, run):
    _, model = serve([Stall()])
    out = run(create_plan_agent(model, limits=Limits(max_seconds=0.3)), GOAL)
    assert ending(out) == ("failed", "max_seconds")


def stream(run, agent, given):
    return run.stream(agent, given, stream_mode=["values", "messages"])


@pytest.mark.parametrize("place", range(1, 5), ids=["step", "step again", "reviewer", "summarizer"])
def test_a_stream_closed_cleanly_midway_is_an_error(serve, run, place):
    _, model = serve([*WITH_A_STEP[:place], Cut(WITH_A_STEP[place], clean=True), *WITH_A_STEP[place:]])
    spy = Spy()
    agent = create_plan_agent(model, spy.tools, checkpointer=InMemorySaver())
    with pytest.raises(IncompleteStreamError):
        stream(run, agent, GOAL)
    out = run(agent, None)
    assert (results(out)["t2"], answer(out)) == ("It is twelve.", "Twelve, in all.")
    assert spy.calls[1:] == [("multiply", {"a": 6, "b": 2})]


def resumed_from_a_cache(serve, run, script, tools):
    _, model = serve(script)
    model.cache = InMemoryCache()
    agent = create_plan_agent(model, tools, checkpointer=InMemorySaver())
    with pytest.raises(IncompleteStreamError):
        stream(run, agent, GOAL)
    return run(agent, None)


def test_a_cut_call_does_not_run_from_the_models_cache(serve, run):
    step = {"id": "t1", "tools": ["echo"], "description": "Echo the account"}
    whole, spy = Call("echo", {"value": "1234567890" * 5}), Spy()
    script = [plan(step), Cut(Reply(tool_calls=[whole]), clean=True), whole, "Echoed.", "ANSWER: Done."]
    assert ending(resumed_from_a_cache(serve, run, script, spy.tools)) == ("completed", None)
    assert spy.calls == [("echo", whole.args)]


def test_a_cut_answer_from_the_models_cache_is_no_success(serve, run):
    script = [plan(SUM), Cut("ANSWER: The dose is 250 mg, taken twice a day.", clean=True)]
    assert ending(resumed_from_a_cache(serve, run, script, TOOLS)) == ("partial", "invalid_response")


def test_a_first_stream_that_is_cut_is_asked_for_again(serve, run):
    _, model = serve([Cut(plan(SUM), clean=True), plan(SUM), SATISFIED, "6"])
    assert results(stream(run, create_plan_agent(model, TOOLS), GOAL)[-1][1]) == {"t1": 6}


def test_a_server_that_never_sends_a_finish_reason_works(serve, drive):
    script = [Reply(tool_calls=[step]) if isinstance(step, Call) else Reply(step) for step in WITH_A_STEP]
    _, model = serve(script, "terse")
    out = drive(create_plan_agent(model, TOOLS), GOAL)
    assert (ending(out), answer(out)) == (("completed", None), "Twelve, in all.")
    assert out["usage"]["estimated_tokens"] > 0


def test_cut_arguments_are_never_completed(serve, drive):
    step = {"id": "t1", "tool": "add", "description": "Add 2 and 450"}
    _, model = serve(
        [plan(step), Call("add", '{"a": 2, "b": 45'), Call("add", {"a": 2, "b": 450}), SATISFIED, "452"]
    )
    spy = Spy()
    assert statuses(drive(create_plan_agent(model, spy.tools), GOAL)) == {"t1": "completed"}
    assert spy.calls == [("add", {"a": 2, "b": 450})]


def test_an_answer_cut_at_the_token_limit_says_so(serve, drive):
    _, model = serve([plan(SUM), SATISFIED, Reply("The sum is", finish_reason="length")])
    out = drive(create_plan_agent(model, TOOLS), GOAL)
    assert answer(out).startswith("The sum is") and "cut short" in answer(out)
    assert (out["status"], out["stop_reason"]) == ("partial", "invalid_response")


@pytest.mark.parametrize(
    ("key", "wrap"),
    [
        (KEY, lambda model: model),
        ("sk-1234", lambda model: model),
        (lambda: KEY, lambda model: model),
        (KEY, lambda model: model.with_fallbacks([model], exceptions_to_handle=(KeyError,))),
    ],
    ids=["plain", "short", "from a function", "with fallbacks"],
)
@pytest.mark.parametrize("before", [[], [plan(SUM, STEP)]], ids=["planner", "step"])
def test_a_key_that_the_server_echoes_reaches_no_error_or_checkpoint(serve, tmp_path, key, wrap, before):
    _, model = serve([*before, unauthorized()], api_key=key)
    connection = sqlite3.connect(tmp_path / "runs.db", check_same_thread=False)
    agent = create_plan_agent(wrap(model), TOOLS, checkpointer=SqliteSaver(connection))
    with pytest.raises(ModelError, match=r"Incorrect API key provided: \*\*\*") as caught:
        agent.invoke(GOAL, THREAD)
    connection.close()
    error = caught.value
    told = "".join(traceback.format_exception(error)) + repr(error) + error.message + json.dumps(error.body)
    saved = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    secret = key() if callable(key) else key
    assert b"Incorrect API key" in saved
    assert secret not in told and secret.encode() not in saved


def test_a_cut_answer_that_the_summarizer_does_not_rewrite_is_still_cut(serve, drive):
    _, model = serve([plan(SUM), Reply("ANSWER: The sum is", finish_reason="length"), Reply("")])
    out = drive(create_plan_agent(model, TOOLS, prompts={"summarizer": "Be brief."}), GOAL)
    assert answer(out).startswith("The sum is") and "cut short" in answer(out)
    assert (out["status"], out["stop_reason"]) == ("partial", "invalid_response")
