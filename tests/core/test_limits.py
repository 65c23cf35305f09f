"""Budgets, time limits, retries and caps."""

import asyncio
import json
import threading

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from planloom import (
    ConfigurationError,
    Limits,
    PlanloomError,
    ToolOptions,
    create_plan_agent,
    idempotency_key,
)
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import (
    REVISE,
    SATISFIED,
    TOOLS,
    WAIT,
    Spy,
    answer,
    call,
    echo,
    ending,
    given,
    plan,
    results,
    statuses,
    tasks,
)


@pytest.fixture(params=["sync tool", "async tool"])
def hang(request):
    released = threading.Event()

    def hang():
        released.wait(WAIT)

    async def hang_async():
        await asyncio.Event().wait()

    hang_async.__name__ = "hang"
    yield hang if request.param == "sync tool" else hang_async
    released.set()


def test_a_timeout_fails_only_its_task(run, hang):
    agent = create_plan_agent(
        None, [hang, echo], tool_options={"hang": ToolOptions(timeout=0.02)}, max_concurrency=1
    )
    out = run(agent, given(call("slow", "hang"), call("quick", "echo")))
    assert (statuses(out), tasks(out)["slow"]["error"]) == (
        {"slow": "failed", "quick": "completed"},
        "timed out after 0.02 s",
    )


def test_the_time_budget_cuts_a_call_off_and_ends_the_run(run, hang):
    agent = create_plan_agent(ScriptedModel(), [hang, echo], limits=Limits(max_seconds=0.5))
    out = run(agent, given(call("slow", "hang"), call("next", "echo", value="${slow}")))
    assert (ending(out), statuses(out)["next"]) == (("failed", "max_seconds"), "skipped")


@pytest.mark.parametrize(
    ("options", "status", "attempts"),
    [
        (ToolOptions(), "failed", 1),
        (ToolOptions(retries=1, backoff=0), "failed", 2),
        (ToolOptions(retries=5, backoff=0.001), "completed", 3),
        (ToolOptions(retries=5, retry_on=TimeoutError), "failed", 1),
    ],
)
def test_retries_are_opt_in_and_share_one_idempotency_key(run, options, status, attempts):
    keys = []

    def flaky():
        keys.append(idempotency_key())
        if len(keys) < 3:
            raise ConnectionError

    out = run(create_plan_agent(None, [flaky], tool_options={"flaky": options}), given(call("t", "flaky")))
    assert (statuses(out)["t"], tasks(out)["t"]["attempts"], out["usage"]["tool_calls"]) == (
        status,
        attempts,
        attempts,
    )
    assert len(set(keys)) == 1


def test_idempotency_keys_differ_between_tasks_and_turns(run):
    def key():
        return idempotency_key()

    agent = create_plan_agent(None, [key], checkpointer=InMemorySaver())
    run(agent, given(call("a", "key"), call("b", "key")))
    assert len(set(results(run(agent, given(call("a", "key")))).values())) == 3
    with pytest.raises(PlanloomError, match="only inside a tool"):
        idempotency_key()


def test_a_tools_cap_holds_and_its_waiters_take_no_slot_from_others(run):
    busy, peak, other_ran = [], [], threading.Event()

    def capped():
        busy.append(1)
        peak.append(len(busy))
        assert other_ran.wait(WAIT)
        busy.pop()

    def other():
        other_ran.set()

    agent = create_plan_agent(
        None, [capped, other], max_concurrency=2, tool_options={"capped": ToolOptions(max_concurrency=1)}
    )
    out = run(agent, given(*(call(f"c{n}", "capped") for n in range(4)), call("o", "other")))
    assert (out["status"], max(peak)) == ("completed", 1)


def test_parallel_and_nested_calls_share_the_tool_budget_exactly(run):
    spy = Spy()
    steps = given(
        call("each", "echo") | {"for_each": list(range(20))}, *(call(f"t{n}", "echo") for n in range(20))
    )
    out = run(create_plan_agent(None, spy.tools, limits=Limits(max_tool_calls=25)), steps)
    assert (len(spy.calls), out["usage"]["tool_calls"], ending(out)) == (
        25,
        25,
        ("partial", "max_tool_calls"),
    )
    assert "max_tool_calls=25 is spent" in answer(out)
    assert not {"pending", "in_progress"} & set(statuses(out).values())


def test_a_budget_that_is_met_exactly_stops_nothing(run):
    model = ScriptedModel([plan(call("t", "echo")), SATISFIED, "Done."])
    out = run(
        create_plan_agent(model, TOOLS, limits=Limits(max_model_calls=3, max_tool_calls=1)),
        {"messages": "Go"},
    )
    assert ending(out) == ("completed", None)


@pytest.mark.parametrize("budget", range(7))
def test_the_model_budget_holds_wherever_it_runs_out(run, budget):
    step = {"id": "s", "subject": "Add"}
    model = ScriptedModel(
        [
            plan(call("t", "fail")),
            REVISE,
            plan(step),
            tool_call("add", a=1, b=1),
            "Two.",
            SATISFIED,
            "It is two.",
        ]
    )
    out = run(create_plan_agent(model, TOOLS, limits=Limits(max_model_calls=budget)), {"messages": "Go"})
    assert (len(model.calls), out["usage"]["model_calls"], out["stop_reason"]) == (
        budget,
        budget,
        "max_model_calls",
    )
    assert ("Two." in answer(out), out["status"]) == ((True, "partial") if budget >= 5 else (False, "failed"))


def test_tokens_are_counted_per_task_and_per_run_and_bounded(run):
    model = ScriptedModel(executor=lambda _: tool_call("echo"))
    out = run(
        create_plan_agent(model, TOOLS, limits=Limits(max_tokens=1000)), given({"id": "s", "subject": "Loop"})
    )
    usage = out["usage"]
    assert (out["stop_reason"], tasks(out)["s"]["usage"]["input_tokens"]) == (
        "max_tokens",
        usage["input_tokens"],
    )
    assert 1000 <= usage["input_tokens"] + usage["output_tokens"] < 2000


def test_a_budget_is_kept_across_a_pause_inside_a_batch(run):
    def ask():
        interrupt("Go on?")

    spy = Spy()
    agent = create_plan_agent(
        None, [ask, *spy.tools], limits=Limits(max_tool_calls=4), checkpointer=InMemorySaver()
    )
    run(agent, given(*({"tool": name} for name in ("echo", "echo", "ask", "echo", "echo"))))
    out = run.resume(agent, "yes")
    assert (len(spy.calls), out["stop_reason"]) == (3, "max_tool_calls")


@pytest.mark.parametrize(
    "make",
    [
        lambda: Limits(max_tokens=-1),
        lambda: Limits(max_tasks=None),
        lambda: ToolOptions(timeout=0),
        lambda: ToolOptions(retries=1.5),
    ],
)
def test_a_senseless_limit_is_refused(make):
    with pytest.raises(ConfigurationError, match="must be"):
        make()


def test_a_large_budget_is_reported_as_it_was_given():
    usage = {"input_tokens": 2_000_000, "output_tokens": 0, "total_tokens": 2_000_000}
    model = ScriptedModel([AIMessage(json.dumps(plan(call("t1", "echo"))), usage_metadata=usage)])
    out = create_plan_agent(model, TOOLS, limits=Limits(max_tokens=1_234_567)).invoke({"messages": "Echo"})
    assert "max_tokens=1234567 is spent" in answer(out)
