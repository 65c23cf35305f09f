"""A request that a provider will never accept fails what made it. Any other error leaves the run resumable."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.exceptions import ContextOverflowError
from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_plan_agent
from planloom.testing import ScriptedModel
from tests.providers.servers import KEY, Gemini, OpenAI
from tests.support.harness import (
    REVISE,
    SATISFIED,
    THREAD,
    TOOLS,
    call,
    ending,
    given,
    plan,
    results,
    statuses,
    tasks,
)

pytestmark = pytest.mark.slow

TOO_LONG = "prompt is too long: 210000 tokens > 200000 maximum"
SUM = call("sum", "add", a=2, b=4)
QUIET = {"review": "failures", "max_plan_revisions": 0, "models": {"reviewer": None, "summarizer": None}}


@pytest.mark.parametrize(("status", "said"), [(400, TOO_LONG), (400, "Bad image."), (413, "Too large.")])
def test_a_rejected_step_fails_alone(serve, provider, status, said):
    server = serve(
        provider, lambda body: provider.error(status, said) if "HUGE" in json.dumps(body) else "ok"
    )
    steps = [{"id": name, "description": name.upper(), "on_error": "continue"} for name in ("a", "huge", "b")]
    out = create_plan_agent(server.model(), **QUIET).invoke(given(*steps))
    assert statuses(out) == {"a": "completed", "huge": "failed", "b": "completed"}
    assert said in tasks(out)["huge"]["error"]


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, "Your credit balance is too low."),
        (400, "API key not valid."),
        (400, "The provided model identifier is invalid."),
        (400, "Model Not Exist"),
        (401, "Who?"),
        (429, "Slow down."),
    ],
)
def test_what_an_operator_can_cure_leaves_the_run_resumable(serve, provider, status, said):
    model = serve(provider, [provider.error(status, said), "ok"]).model()
    agent = create_plan_agent(model, checkpointer=InMemorySaver(), **QUIET)
    thread = {"configurable": {"thread_id": "1"}}
    with pytest.raises(Exception, match=said):
        agent.invoke(given({"id": "step", "description": "Say ok"}), thread)
    assert results(agent.invoke(None, thread)) == {"step": "ok"}


@pytest.fixture
def rejecting(serve):
    return serve(OpenAI, lambda body: OpenAI.error(400, f"{TOO_LONG} for {{key}}")).model()


@pytest.mark.parametrize("kind", [{"owner": "helper"}, {"subtasks": "plan"}], ids=["owner", "nested planner"])
def test_an_owner_or_a_nested_planner_fails_its_own_task(rejecting, run, kind):
    agent = create_plan_agent(rejecting, TOOLS, agents={"helper": create_agent(rejecting)}, **QUIET)
    out = run(agent, given({"id": "big", "description": "Read it all", **kind}, SUM))
    assert (out["status"], statuses(out)) == ("partial", {"big": "failed", "sum": "completed"})
    assert TOO_LONG in tasks(out)["big"]["error"]


@pytest.mark.parametrize("node", ["planner", "reviewer", "replanner", "summarizer"])
def test_a_rejected_node_ends_the_turn_and_keeps_its_results(rejecting, run, node):
    model = ScriptedModel(
        planner=[plan(SUM)], reviewer=[REVISE if node == "replanner" else SATISFIED], summarizer=["Six."]
    )
    agent = create_plan_agent(
        model, TOOLS, review="end", models={node: rejecting}, checkpointer=InMemorySaver()
    )
    out = run(agent, {"messages": "Add 2 and 4"})
    assert ending(out) == ("failed" if node == "planner" else "partial", "request_rejected")
    assert results(out) == ({} if node == "planner" else {"sum": 6})
    assert KEY not in repr(out)


class BlockingGemini(Gemini):
    def whole(self, reply):
        return {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 11}}

    def events(self, reply):
        yield self.whole(reply)


@pytest.mark.parametrize("mode", ["values", "messages"])
@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"messages": "Hi"}, "request_rejected"),
        (given({"id": "step", "description": "Say ok"}), "max_plan_revisions"),
    ],
)
def test_a_prompt_that_gemini_blocks_is_a_rejected_request(serve, run, mode, request_, reason):
    server = serve(BlockingGemini, lambda _: "unused")
    agent = create_plan_agent(server.model(), checkpointer=InMemorySaver(), **QUIET)
    run.stream(agent, request_, stream_mode=mode)
    out = agent.get_state(THREAD).values
    assert (out["status"], len(server.requests)) == ("failed", 1)
    assert "blocked (SAFETY)" in repr(out)
    assert out["stop_reason"] == reason


def test_middleware_sees_the_clients_own_error_first(rejecting):
    @wrap_model_call
    def use_a_larger_window(request, handler):
        try:
            return handler(request)
        except ContextOverflowError:
            return handler(request.override(model=ScriptedModel(["ok"])))

    agent = create_plan_agent(rejecting, middleware=[use_a_larger_window], **QUIET)
    assert results(agent.invoke(given({"id": "step", "description": "Say ok"}))) == {"step": "ok"}
