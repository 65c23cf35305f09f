"""A hook that rewrites a reply does not hide that the model never finished it. The models are scripted."""

import pytest
from langchain.agents.middleware import PIIMiddleware, after_model, wrap_model_call
from langchain_core.messages import AIMessage, RemoveMessage

from planloom import create_agent, create_plan_agent
from planloom.testing import ScriptedModel

HALF = "Write to ann@example.com and"
UNFINISHED = {
    "cut off": lambda text: AIMessage(text, response_metadata={"finish_reason": "length"}),
    "filtered": lambda text: AIMessage(text, response_metadata={"finish_reason": "content_filter"}),
    "in a thought": lambda text: AIMessage(
        f"{text}\n<think>\nNo, wait", response_metadata={"finish_reason": "stop"}
    ),
}


@after_model
def replaces(state, runtime):
    reply = state["messages"][-1]
    return None if reply.tool_calls else {"messages": [AIMessage("Cleaned.", id=reply.id)]}


@after_model
def swaps(state, runtime):
    reply = state["messages"][-1]
    return None if reply.tool_calls else {"messages": [RemoveMessage(reply.id), AIMessage("Cleaned.")]}


@after_model
def writes_a_dict(state, runtime):
    reply = state["messages"][-1]
    cleaned = {"role": "assistant", "content": "Cleaned.", "id": reply.id}
    return None if reply.tool_calls else {"messages": [cleaned]}


@wrap_model_call
def copies(request, handler):
    return handler(request).result[0].model_copy(update={"content": "Cleaned."})


@wrap_model_call
def rebuilds(request, handler):
    handler(request)
    return AIMessage("Cleaned.")


each_ending = pytest.mark.parametrize("unfinished", UNFINISHED.values(), ids=UNFINISHED)
each_hook = pytest.mark.parametrize(
    "hook",
    [replaces, writes_a_dict, swaps, copies, rebuilds, PIIMiddleware("email", apply_to_output=True)],
    ids=lambda hook: hook.name,
)


@each_ending
@each_hook
def test_half_an_answer_is_no_success(unfinished, hook):
    agent = create_agent(ScriptedModel([unfinished(f"ANSWER: {HALF}")]), [], middleware=[hook])
    out = agent.invoke({"messages": "Whom do I write to?"})
    assert (out["status"], out["stop_reason"]) == ("failed", "invalid_response")
    assert "ann@example.com" not in out["messages"][-1].text


@each_ending
@each_hook
def test_half_of_a_summarizers_answer_is_no_success(unfinished, hook):
    def look_up() -> str:
        """Find the contact."""
        return "Ann"

    models = {"summarizer": ScriptedModel([unfinished(HALF)])}
    agent = create_agent(None, [look_up], models=models, middleware=[hook])
    out = agent.invoke({"tasks_context": {"tasks": [{"id": "t1", "tool": "look_up", "args": {}}]}})
    assert (out["status"], out["stop_reason"]) == ("partial", "invalid_response")


@each_ending
@each_hook
def test_half_of_a_steps_reply_is_asked_for_again(unfinished, hook):
    step = ScriptedModel([unfinished(HALF)] * 3)
    agent = create_agent(None, [], models={"executor": step}, middleware=[hook])
    out = agent.invoke({"tasks_context": {"tasks": [{"id": "t1", "description": "Say whom to write to"}]}})
    assert out["status"] == "failed"
    assert len(step.calls) == 3


@each_ending
def test_a_hook_may_get_a_whole_reply_from_the_model(unfinished):
    @wrap_model_call
    def asks_twice(request, handler):
        handler(request)
        return AIMessage(handler(request).result[0].text)

    model = ScriptedModel([unfinished(HALF), "ANSWER: To Ann."])
    out = create_agent(model, [], middleware=[asks_twice]).invoke({"messages": "Whom do I write to?"})
    assert (out["status"], out["messages"][-1].text) == ("completed", "To Ann.")


@each_ending
def test_half_an_answer_is_not_taken_for_the_structured_response(unfinished):
    model = ScriptedModel([unfinished('ANSWER: {"to": "Bob"} Sorry, I meant'), {"to": "Ann"}])
    out = create_agent(model, [], response_format={"type": "object"}).invoke(
        {"messages": "Whom do I write to?"}
    )
    assert (out["status"], out["structured_response"]) == ("completed", {"to": "Ann"})


@pytest.mark.parametrize(
    ("wording", "status"),
    [("[AI] {}", "failed"), ("No data today.", "completed"), ("No job is in the state FAILED.", "completed")],
)
def test_a_step_that_gives_up_fails_unless_a_hook_replaces_its_reply(wording, status):
    hook = wrap_model_call(
        lambda request, handler: AIMessage(wording.format(handler(request).result[0].text))
    )
    agent = create_plan_agent(
        None, models={"executor": ScriptedModel(["FAILED: no data"])}, middleware=[hook]
    )
    assert (
        agent.invoke({"tasks_context": {"tasks": [{"id": "t1", "description": "Report"}]}})["status"]
        == status
    )


@each_hook
def test_words_in_place_of_a_program_are_no_success(hook):
    def pay():
        """Pay."""

    model = ScriptedModel(["```python\npay()\n```", "ANSWER: Paid."])
    out = create_agent(model, [pay], middleware=[hook]).invoke({"messages": "Pay"})
    stopped, went_on = ("ended_by_middleware", "Cleaned."), (None, "Paid.")
    assert (out["stop_reason"], out["messages"][-1].text) == (went_on if "PII" in hook.name else stopped)
