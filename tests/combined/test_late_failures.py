"""What must hold when something goes wrong, or is changed, after a part of the work has been done."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from planloom import Limits, ToolOptions, create_plan_agent
from planloom.testing import ScriptedModel
from tests.stages.scripts import GOAL, program
from tests.support.harness import THREAD, TOOLS, answer, call, given, tasks


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    def send(to: str) -> str:
        """Send a letter."""
        sent.append(to)
        return f"a letter went to {to}"

    return send


@wrap_tool_call
def raising(request, handler):
    handler(request)
    raise ValueError("the audit log is down")


@wrap_tool_call
def blocking(request, handler):
    return ToolMessage("the audit log is down", tool_call_id=handler(request).tool_call_id, status="error")


@pytest.mark.parametrize("hook", [raising, blocking])
def test_a_side_effect_that_middleware_then_fails_is_not_retried_or_revised(run, send, sent, hook):
    replies = [program("answer(send('Ada'))"), program("x = send('Ada')\nanswer(x)"), "UNABLE: No."]
    options = {"send": ToolOptions(side_effects=True, retries=2, backoff=0)}
    out = run(
        create_plan_agent(ScriptedModel(replies), [send], middleware=[hook], tool_options=options), GOAL
    )
    assert (sent, out["status"]) == (["Ada"], "failed")
    assert "the tool ran, but middleware failed the call" in str(out["tasks_context"])


def test_middleware_that_retries_does_not_repeat_a_call_whose_result_was_too_large(run, send, sent):
    retry = ToolRetryMiddleware(initial_delay=0)
    agent = create_plan_agent(None, [send], middleware=[retry], limits=Limits(max_result_size=10))
    assert "max_result_size" in tasks(run(agent, given(call("a", "send", to="Ada"))))["a"]["error"]
    assert sent == ["Ada"]


@pytest.mark.parametrize("cause", [{"limits": Limits(max_result_size=200)}, {"middleware": [raising]}])
@pytest.mark.parametrize("line", ["send('Ada')", "[send(to) for to in ['Ada']]"])
@pytest.mark.parametrize(("acts", "calls"), [(True, 1), (False, 3)])
def test_a_programs_own_retry_does_not_repeat_a_side_effect_that_took_place(
    run, sent, cause, line, acts, calls
):
    def send(to: str) -> str:
        """Send a letter."""
        sent.append(to)
        return "sent " * 100

    retry = program(
        "for _ in range(3):", "  try:", f"    {line}", "    break", "  except Exception:", "    pass"
    )
    model, options = ScriptedModel([retry, "UNABLE: No."]), {"send": ToolOptions(side_effects=acts)}
    run(create_plan_agent(model, [send], tool_options=options, **cause), GOAL)
    assert len(sent) == calls


@pytest.mark.parametrize("line", ["ask('Write to Ada', tools=[send])", "clerk('Write to Ada')"])
@pytest.mark.parametrize(
    ("acts", "first", "expected"),
    [(True, ["Ada"], ["Ada"]), (True, [], ["again"]), (False, ["Ada"], ["Ada", "again"])],
)
def test_try_does_not_catch_a_model_that_gave_up_after_a_side_effect(
    run, send, sent, line, acts, first, expected
):
    calls = [AIMessage("", tool_calls=[{"name": "send", "args": {"to": to}, "id": "c"}]) for to in first]
    work = [*calls, "FAILED: I am not sure that it went."]
    retry = program("try:", f"  {line}", "except Exception:", "  send('again')", "answer('Sent.')")
    agent = create_plan_agent(
        ScriptedModel([retry, *(work if line.startswith("ask") else []), "ANSWER: Sent."]),
        [send],
        agents={"clerk": create_agent(ScriptedModel(work), [send])},
        tool_options={"send": ToolOptions(side_effects=acts)},
    )
    out = run(agent, GOAL)
    assert sent == expected
    assert (out["status"] == "completed") == ("again" in sent)


def test_the_next_turn_is_shown_a_side_effect_of_a_loop_that_failed_in_its_first_round(run, send):
    loop = program("for to in ['Ada']:", "  ask(f'Write to {to}', tools=[send])")
    sending = AIMessage("", tool_calls=[{"name": "send", "args": {"to": "Ada"}, "id": "c"}])
    model = ScriptedModel([loop, sending, "FAILED: I am not sure.", "UNABLE: No.", "ANSWER: It went."])
    agent = create_plan_agent(model, [send], checkpointer=InMemorySaver())
    run(agent, GOAL, THREAD)
    run(agent, {"messages": "Try again"}, THREAD)
    assert "a letter went to Ada" in model.calls[-1].text


def test_what_a_saved_step_was_not_shown_is_still_reported_after_a_resume(run):
    def long() -> str:
        """Give a long text."""
        return "word " * 1000

    model = ScriptedModel(["Short.", ConnectionError("down"), "Shorter."])
    agent = create_plan_agent(
        model, [long], limits=Limits(results_budget=500), review="failures", checkpointer=InMemorySaver()
    )
    steps = [
        {"id": "first", "description": "Sum it up", "tools": [], "blocked_by": ["text"]},
        {"id": "second", "description": "Shorten it", "tools": [], "blocked_by": ["first"]},
    ]
    with pytest.raises(ConnectionError):
        run(agent, {"tasks_context": {"tasks": [call("text", "long"), *steps], "answer": "${second}"}})
    assert [cut["task"] for cut in run(agent, None)["left_out"]] == ["first"]


def test_with_no_model_the_answer_after_an_edit_says_what_ran(run, send):
    agent = create_plan_agent(None, [send, *TOOLS], interrupt_on={"send": True}, checkpointer=InMemorySaver())
    run(agent, {"tasks_context": {"program": "n = add(1, 2)\nr = send('Ada')\nanswer('Ada has it.')"}})
    edit = {"type": "edit", "edited_action": {"name": "send", "args": {"to": "Bo"}}}
    assert answer(run.resume(agent, {"decisions": [edit]})).splitlines() == [
        'A person changed the arguments of r (send) to {"to":"Bo"}.',
        "The results:",
        "- n (add): 3",
        "- r (send): a letter went to Bo",
    ]
