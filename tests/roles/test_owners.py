"""Tasks that are handed to a role or a sub-agent. The models are scripted."""

import asyncio
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRetryMiddleware, after_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from planloom import Limits, PlanError, create_plan_agent
from planloom.roles import Action, Role, create_environment
from planloom.task_tools import TaskListMiddleware
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import (
    TOOLS,
    WAIT,
    Spy,
    add,
    call,
    ending,
    fail,
    given,
    plan,
    requests,
    results,
    statuses,
    tasks,
)

JOB = {"id": "job", "subject": "Add up", "owner": "helper"}
AFTER = call("after", "echo", value="${job}")
APPROVE = {"decisions": [{"type": "approve"}]}
REPEAT = Action("Repeat", run=lambda text: text.rsplit("Your task:\n")[-1])


def boss(helper, **options):
    return create_plan_agent(None, TOOLS, agents={"helper": helper}, checkpointer=InMemorySaver(), **options)


def careful(model, spy):
    return create_agent(model, spy.tools, middleware=[HumanInTheLoopMiddleware({"add": True})])


def test_a_role_gets_its_task_whatever_it_watches(run):
    role = Role("Ann", actions=[REPEAT], watch="Nothing", send_to="Bob")
    greet = JOB | {"subject": "Greet ${item} ${n} times", "for_each": ["Amy", "Bob"]}
    out = run(boss(role), given(call("n", "echo", value=2), greet))
    assert results(out)["job"] == ["Greet Amy 2 times", "Greet Bob 2 times"]


def test_the_planner_is_told_of_the_owners(run):
    model = ScriptedModel([plan(JOB, answer="${job}")])
    role = Role("Ann", "Clerk", "Do sums", [REPEAT])
    out = run(create_plan_agent(model, agents={"helper": role}, review="failures"), {"messages": "Go"})
    assert "Clerk: Do sums (actions: Repeat)" in model.calls[0].text
    assert results(out) == {"job": "Add up"}


def test_an_unknown_owner_is_a_fault_of_the_plan(run):
    with pytest.raises(PlanError, match="unknown owner 'helpr'; did you mean 'helper'"):
        run(boss(Role("Ann", actions=[REPEAT])), given(JOB | {"owner": "helpr"}))


def test_a_whole_environment_can_own_a_task(run):
    team = create_environment(
        [Role("Ann", actions=[REPEAT]), Role("Bob", actions=[Action("Shout", run=str.upper)], watch=REPEAT)]
    )
    assert results(run(boss(team), given(JOB))) == {"job": "ADD UP"}


def test_an_owners_reply_is_held_to_the_output_schema(run):
    def owned(value):
        job = JOB | {"output": {"type": "object", "required": ["total"]}}
        return tasks(run(boss(Role("Ann", actions=[Action("Sum", run=lambda text: value)])), given(job)))[
            "job"
        ]

    assert owned({"total": 3})["result"] == {"total": 3}
    assert "does not fit 'output'" in owned({"sum": 3})["error"]


@pytest.mark.parametrize(
    ("kind", "reply", "ends"),
    [
        ("object", '{"total": 0}\n\nFAILED: no figures', ("failed", "no figures")),
        ("object", 'I looked.\nFAILED: no figures\n{"total": 0}', ("failed", "no figures")),
        ("string", '"FAILED: no figures"', ("failed", "no figures")),
        ("object", 'The log has:\nFAILED: sum.o\n{"line": "FAILED: sum.o"}', ("completed", None)),
    ],
)
def test_an_owners_giving_up_is_not_lost_in_reading_its_output(run, kind, reply, ends):
    out = run(boss(create_agent(ScriptedModel([reply]))), given(JOB | {"output": {"type": kind}}))
    assert (out["status"], tasks(out)["job"].get("error")) == ends


def test_a_tool_that_returns_directly_has_the_last_word(run):
    helper = create_agent(ScriptedModel([tool_call("add", a=1, b=2)]), [tool(add, return_direct=True)])
    assert results(run(boss(helper), given(JOB))) == {"job": "3.0"}


def test_a_sub_agents_own_list_is_not_the_plan(run):
    script = [
        tool_call("TaskCreate", subject="A"),
        tool_call("TaskUpdate", task_id="1", status="completed"),
        "Done.",
    ]
    model = ScriptedModel(script)
    out = run(boss(create_agent(model, middleware=[TaskListMiddleware()])), given(JOB))
    assert model.calls[-1].messages[-1].text == "Updated:\n1 [completed] A"
    assert statuses(out) == {"job": "completed"}


def _failing_plan():
    return create_plan_agent(ScriptedModel([plan(call("a", "fail"))]), TOOLS, models=_PLANS_ONLY)


_PLANS_ONLY = dict.fromkeys(("reviewer", "replanner", "summarizer"))
_CUT_OFF = AIMessage("The sum is", response_metadata={"finish_reason": "length"})


@pytest.mark.parametrize(
    ("helper", "message"),
    [
        (
            lambda: Role("Ann", actions=[Action("Break", run=lambda text: fail())]),
            "Break failed: RuntimeError",
        ),
        (_failing_plan, "helper ended as failed"),
        (lambda: create_agent(ScriptedModel([tool_call("fail")]), [fail]), "RuntimeError: it broke"),
        (
            lambda: create_agent(ScriptedModel([tool_call("add"), "It is 3."]), [add]),
            "every tool call by helper",
        ),
        (lambda: create_agent(ScriptedModel(["FAILED: no numbers"])), "no numbers"),
        (lambda: create_agent(ScriptedModel([_CUT_OFF])), "cut off"),
        (lambda: create_agent(ScriptedModel([""])), "the reply is empty"),
        (lambda: RunnableLambda(lambda request: request), "helper gave no reply"),
        (lambda: RunnableLambda(lambda request: None), "helper gave no reply"),
    ],
)
def test_an_owner_that_falls_short_fails_its_task(run, helper, message):
    out = run(boss(helper()), given(JOB, AFTER))
    assert statuses(out) == {"job": "failed", "after": "skipped"}
    assert message in tasks(out)["job"]["error"]


def test_a_sub_agent_pauses_twice_and_resumes_inside_its_task(run):
    spy = Spy()
    model = ScriptedModel([tool_call("add", a=1, b=2), tool_call("add", a=3, b=4), "It is 7."])
    agent = boss(careful(model, spy))
    assert requests(run(agent, given(JOB, AFTER))) == [("add", {"a": 1, "b": 2})]
    assert spy.calls == []
    assert requests(run.resume(agent, APPROVE)) == [("add", {"a": 3, "b": 4})]
    out = run.resume(agent, APPROVE)
    assert (results(out)["after"], spy.names) == ("It is 7.", ["add", "add"])
    for usage in (out["usage"], tasks(out)["job"]["usage"]):
        assert usage["model_calls"] == 3
    assert out["usage"]["tool_calls"] == 3


def test_a_refusal_inside_a_sub_agent_stops_what_depends_on_it(run):
    spy = Spy()
    agent = boss(careful(ScriptedModel([tool_call("echo"), tool_call("add", a=1, b=2), "All done."]), spy))
    run(agent, given(JOB, AFTER))
    out = run.resume(agent, {"decisions": [{"type": "reject", "message": "not today"}]})
    assert (out["status"], statuses(out), spy.names) == (
        "rejected",
        {"job": "failed", "after": "skipped"},
        ["echo"],
    )
    assert "not today" in tasks(out)["job"]["error"]


def test_parallel_tasks_of_one_role_each_get_their_own_answer(run):
    role = Role(
        "Ann", actions=[REPEAT, Action("Ask", run=lambda text: f"{text}={interrupt(text)}")], mode="by_order"
    )
    agent = boss(role)
    out = run(agent, given(JOB | {"subject": "${item}", "for_each": ["a", "b", "c"]}))
    out = run(agent, Command(resume={pause.id: pause.value.upper() for pause in out["__interrupt__"]}))
    assert results(out) == {"job": ["a=A", "b=B", "c=C"]}


def test_a_nested_plan_agent_keeps_its_own_tasks_and_asks_for_its_own_approvals(run):
    spy = Spy()
    inner = plan(
        call("job", "multiply", a=2, b=3), call("after", "add", a="${job}", b=1), answer="It is ${after}."
    )
    helper = create_plan_agent(
        ScriptedModel([inner]), spy.tools, review="failures", interrupt_on={"add": True}
    )
    agent = boss(helper)
    assert requests(run(agent, given(JOB, AFTER))) == [("add", {"a": 6, "b": 1})]
    out = run.resume(agent, APPROVE)
    assert (results(out), spy.names) == ({"job": "It is 7.", "after": "It is 7."}, ["multiply", "add"])
    assert (out["usage"]["model_calls"], out["usage"]["tool_calls"]) == (1, 3)


def test_an_owners_transport_error_leaves_the_run_resumable(run):
    model = ScriptedModel(["first", ConnectionError("down"), "second"])
    agent = boss(Role("Ann", actions=[Action("First"), Action("Second")], mode="by_order", model=model))
    with pytest.raises(ConnectionError):
        run(agent, given(JOB))
    out = run(agent, None)
    assert (results(out), out["usage"]["model_calls"]) == ({"job": "second"}, 3)


def _endless():
    return ScriptedModel(lambda asked: tool_call("add", a=1, b=2))


def _chain():
    steps = [call(f"t{n}", "add", a=f"${{t{n - 1}}}" if n else 0, b=1) for n in range(5)]
    return ScriptedModel([plan(*steps)])


@pytest.mark.parametrize(
    ("budget", "model", "helper"),
    [
        ("model_calls", _endless, lambda model: create_agent(model, [add])),
        ("tool_calls", _endless, lambda model: create_agent(model, [add])),
        (
            "model_calls",
            _endless,
            lambda model: create_agent(model, [add], middleware=[ModelRetryMiddleware(max_retries=0)]),
        ),
        (
            "model_calls",
            lambda: ScriptedModel(lambda asked: "text"),
            lambda model: Role("Ann", actions=[Action(name) for name in "abc"], mode="by_order", model=model),
        ),
        ("tool_calls", _chain, lambda model: create_plan_agent(model, TOOLS, models=_PLANS_ONLY)),
    ],
    ids=["agent", "agent-tools", "agent-that-retries", "role", "plan-agent"],
)
def test_an_owner_shares_the_turns_budgets(run, caplog, budget, model, helper):
    out = run(boss(helper(model()), limits=Limits(**{f"max_{budget}": 2})), given(JOB, AFTER))
    assert (ending(out), out["usage"][budget]) == (("failed", f"max_{budget}"), 2)
    assert out["usage"]["input_tokens"] > 0
    assert caplog.records == []


def test_an_owner_that_a_budget_stops_lists_its_calls(run):
    adding = tool(add).model_copy(update={"metadata": {"side_effects": True}})
    helper = create_agent(ScriptedModel([tool_call("add", a=1, b=2)]), [adding])
    job = tasks(run(boss(helper, limits=Limits(max_model_calls=1)), given(JOB)))["job"]
    assert (job["status"], job["cause"]) == ("failed", "stopped")
    assert "It had started these calls: add(" in job["error"]
    assert [(made["tool"], made["status"]) for made in job["calls"]] == [("add", "completed")]


@pytest.mark.parametrize(
    "job",
    [JOB, {"id": "job", "subject": "Both", "subtasks": [JOB, AFTER]}],
    ids=["task", "subtask"],
)
def test_a_role_that_a_budget_stops_is_not_passed_off_as_unrun(run, job):
    posted = []
    actions = [Action("Post", run=posted.append), Action("Sum"), Action("Check")]
    role = Role("Ann", actions=actions, mode="by_order", model=ScriptedModel(["text"]))
    out = run(boss(role, limits=Limits(max_model_calls=1)), given(job))
    assert (len(posted), statuses(out), ending(out)) == (1, {"job": "failed"}, ("failed", "max_model_calls"))


def test_an_agent_that_a_budget_stops_before_any_call_is_not_run(run):
    helper = create_agent(ScriptedModel(["3"]), [add])
    again = JOB | {"id": "again", "subject": "Check", "blocked_by": ["job"]}
    out = run(boss(helper, limits=Limits(max_model_calls=1)), given(JOB, again))
    assert statuses(out) == {"job": "completed", "again": "skipped"}


def test_a_pause_does_not_refill_the_budget(run):
    model = _endless()
    agent = boss(careful(model, Spy()), limits=Limits(max_model_calls=2))
    run(agent, given(JOB))
    run.resume(agent, APPROVE)
    assert (ending(run.resume(agent, APPROVE)), len(model.calls)) == (("failed", "max_model_calls"), 2)


def test_an_owner_that_hangs_is_left_at_max_seconds(run):
    released = threading.Event()

    class Hanging:
        def invoke(self, request, config):
            released.wait(WAIT)

        async def ainvoke(self, request, config):
            await asyncio.Event().wait()

    try:
        assert ending(run(boss(Hanging(), limits=Limits(max_seconds=0.3)), given(JOB))) == (
            "failed",
            "max_seconds",
        )
    finally:
        released.set()


def test_a_role_that_is_left_there_starts_no_further_action(run):
    released, ended, sent = threading.Event(), threading.Event(), []
    actions = [
        Action("wait", run=lambda _: released.wait(WAIT) and "waited"),
        Action("send", run=sent.append),
    ]
    role = Role("clerk", actions=actions, mode="by_order")

    def to_its_end(request, config):
        try:
            return role.invoke(request, config)
        finally:
            ended.set()

    out = run(boss(RunnableLambda(to_its_end), limits=Limits(max_seconds=0.3)), given(JOB))
    released.set()
    ended.wait(WAIT)
    assert (ending(out), sent) == (("failed", "max_seconds"), [])


def test_an_owner_whose_retries_never_gave_its_response_format_has_failed(run):
    class Count(BaseModel):
        n: int

    retry = ModelRetryMiddleware(max_retries=0)
    helper = create_agent(
        ScriptedModel(["not JSON"]), response_format=ProviderStrategy(Count), middleware=[retry]
    )
    out = run(boss(helper), given(JOB, AFTER))
    assert out["status"] == "failed"
    assert "StructuredOutputValidationError" in tasks(out)[JOB["id"]]["error"]


def test_an_owner_that_pauses_after_its_model_failed_has_still_failed(run):
    def down(asked):
        raise ConnectionError("down")

    @after_agent
    def sign_off(state, runtime):
        interrupt("Sign off?")

    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0)
    agent = boss(create_agent(ScriptedModel(down), middleware=[retry, sign_off]))
    run(agent, given(JOB, AFTER))
    assert run.resume(agent, "yes")["status"] == "failed"
