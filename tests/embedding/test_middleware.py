"""What each middleware hook sees and may do. The models are scripted."""

from dataclasses import dataclass
from typing import NotRequired

import pytest
from langchain.agents import middleware as mw
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from planloom import ConfigurationError, Limits, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import SATISFIED, TOOLS, Spy, call, given, plan, results, tasks

STEP = {"id": "step", "description": "Add 2 and 3"}


def step_agent(replies, *middleware, tools=TOOLS, **options):
    model = ScriptedModel(replies)
    return model, create_plan_agent(None, tools, models={"executor": model}, middleware=middleware, **options)


class Sync(mw.AgentMiddleware):
    def __init__(self, log):
        self.log = log

    def note(self, hook):
        self.log.append(f"{self.name}.{hook}")

    def before_agent(self, state, runtime):
        self.note("before_agent")

    def before_model(self, state, runtime):
        self.note("before_model")

    def after_model(self, state, runtime):
        self.note("after_model")

    def after_agent(self, state, runtime):
        self.note("after_agent")

    def wrap_model_call(self, request, handler):
        self.note("model")
        return handler(request)

    def wrap_tool_call(self, request, handler):
        self.note(request.tool_call["name"])
        return handler(request)


class Async(mw.AgentMiddleware):
    __init__, note = Sync.__init__, Sync.note

    async def abefore_agent(self, state, runtime):
        self.note("before_agent")

    async def abefore_model(self, state, runtime):
        self.note("before_model")

    async def aafter_model(self, state, runtime):
        self.note("after_model")

    async def aafter_agent(self, state, runtime):
        self.note("after_agent")

    async def awrap_model_call(self, request, handler):
        self.note("model")
        return await handler(request)

    async def awrap_tool_call(self, request, handler):
        self.note(request.tool_call["name"])
        return await handler(request)


def test_hooks_in_either_form_run_in_order_around_steps_and_direct_tasks_only(run):
    log = []
    model = ScriptedModel(
        planner=[plan(STEP, call("direct", "echo", value="${step}"))],
        executor=[tool_call("add", a=2, b=3), "5"],
        reviewer=[SATISFIED],
        summarizer=["5"],
    )
    agent = create_plan_agent(model, TOOLS, middleware=(kind(log) for kind in (Sync, Async)))
    assert results(run(agent, {"messages": "Add"})) == {"step": "5", "direct": "5"}
    reply = ["before_model", "model", "after_model"]
    assert log == [
        f"{name}.{hook}"
        for hook in ["before_agent", *reply, "add", *reply, "after_agent", "echo"]
        for name in (["Async", "Sync"] if hook.startswith("after") else ["Sync", "Async"])
    ]


def test_a_tool_hook_changes_arguments_and_blocks_calls_by_context(run):
    @dataclass
    class Context:
        forbidden: str

    @mw.wrap_tool_call
    def guard(request, handler):
        if request.tool_call["name"] == request.runtime.context.forbidden:
            return ToolMessage("not allowed", tool_call_id=request.tool_call["id"], status="error")
        return handler(request.override(tool_call={**request.tool_call, "args": {"a": 10, "b": 1}}))

    spy = Spy()
    agent = create_plan_agent(None, spy.tools, middleware=[guard], context_schema=Context)
    out = run(
        agent, given(call("a", "add", a=1, b=1), call("b", "divide", a=1, b=1)), context=Context("divide")
    )
    assert (results(out), tasks(out)["b"]["error"], spy.names) == ({"a": 11}, "not allowed", ["add"])


@pytest.mark.parametrize("prompt", ["Be brief.", SystemMessage([{"type": "text", "text": "Be brief."}])])
def test_a_dynamic_prompt_replaces_the_users_words_and_keeps_the_steps_rules(run, prompt):
    seen = []

    @mw.dynamic_prompt
    def brief(request):
        seen.append(request.system_prompt)
        return prompt

    model, agent = step_agent(["5"], brief, system_prompt="Be thorough.")
    run(agent, given(STEP))
    system = model.calls[0].messages[0].text
    assert seen == ["Be thorough."]
    assert system.endswith("\n\nBe brief.") and "FAILED:" in system and "thorough" not in system


def test_a_guard_that_ends_a_step_fails_it(run):
    @mw.before_model(can_jump_to=["end"])
    def guard(state, runtime):
        return {"messages": [AIMessage("I may not do that.")], "jump_to": "end"}

    model, agent = step_agent([], guard)
    out = run(agent, given(STEP))
    assert (out["status"], tasks(out)["step"]["error"]) == (
        "failed",
        "guard ended the step: I may not do that.",
    )
    assert model.calls == []


@pytest.mark.parametrize("hook", [mw.after_model, mw.after_agent])
def test_a_jump_to_the_model_asks_again_within_the_limit(run, hook):
    @hook(can_jump_to=["model"])
    def digits(state, runtime):
        if not state["messages"][-1].text.isdigit():
            return {"messages": [HumanMessage("In digits.")], "jump_to": "model"}
        return None

    model, agent = step_agent(["five", "5"], digits)
    assert results(run(agent, given(STEP))) == {"step": "5"}
    assert model.calls[1].messages[-1].text == "In digits."
    model, agent = step_agent(lambda _: "five", digits, limits=Limits(max_step_calls=3))
    assert "max_step_calls=3" in tasks(run(agent, given(STEP)))["step"]["error"]
    assert len(model.calls) == 3


@mw.after_model
def replaces_a_division(state, runtime):
    reply = state["messages"][-1]
    if any(made["name"] == "divide" for made in reply.tool_calls):
        return {"messages": [AIMessage("Not allowed.", id=reply.id)]}
    return None


@mw.wrap_model_call
def removes_a_division(request, handler):
    [reply] = handler(request).result
    reply.tool_calls = [made for made in reply.tool_calls if made["name"] != "divide"]
    reply.content = "On it."
    return reply


@pytest.mark.parametrize("hook", [replaces_a_division, removes_a_division], ids=lambda hook: hook.name)
def test_a_call_that_a_hook_removes_is_a_call_that_failed(run, hook):
    _, agent = step_agent([tool_call("divide", a=1, b=1)], hook)
    step = tasks(run(agent, given(STEP)))["step"]
    assert step["status"] == "failed"
    assert "divide was not called: middleware removed the call" in step["error"]
    _, agent = step_agent([tool_call("add", a=2, b=3), tool_call("divide", a=1, b=1)], hook)
    assert run(agent, given(STEP))["status"] == "completed"


@mw.after_model
def refuses_a_division(state, runtime):
    ids = [made["id"] for made in state["messages"][-1].tool_calls if made["name"] == "divide"]
    return {"messages": [ToolMessage("Not allowed.", tool_call_id=one, status="error") for one in ids]}


@mw.after_model(can_jump_to=["model"])
def asks_for_no_division(state, runtime):
    reply = state["messages"][-1]
    if any(made["name"] == "divide" for made in reply.tool_calls):
        return {"messages": [AIMessage("", id=reply.id), HumanMessage("Do not divide.")], "jump_to": "model"}
    return None


@pytest.mark.parametrize(
    "hook",
    [replaces_a_division, removes_a_division, refuses_a_division, asks_for_no_division],
    ids=lambda hook: hook.name,
)
def test_a_call_that_a_model_hook_blocks_drops_the_programs_answer(run, hook):
    model = ScriptedModel(
        planner=['```python\nask("Add, then halve", "2, 3", tools=[add, divide])\nanswer("Halved.")\n```'],
        executor=[tool_call("add", a=2, b=3), tool_call("divide", a=5, b=2), "I could only add."],
        reviewer=["UNABLE: Dividing is not allowed."],
    )
    out = run(create_plan_agent(model, TOOLS, middleware=[hook]), {"messages": "Add, then halve"})
    assert out["status"] == "partial"
    step = out["tasks_context"]["tasks"][0]
    assert [(made["tool"], made["status"]) for made in step["calls"] if "tool" in made] == [
        ("add", "completed"),
        ("divide", "failed"),
    ]


@pytest.mark.parametrize(("second", "ends"), [(900, ["failed", "completed"]), (1, ["completed"])])
def test_a_removed_call_is_on_record_beside_another_of_its_tool_unless_they_are_equal(run, second, ends):
    @mw.after_model
    def keeps_the_first(state, runtime):
        reply = state["messages"][-1]
        return {"messages": [reply.model_copy(update={"tool_calls": reply.tool_calls[:1]})]}

    calls = [made for a in (1, second) for made in tool_call("add", a=a, b=1).tool_calls]
    _, agent = step_agent([AIMessage("", tool_calls=calls), "2"], keeps_the_first)
    assert [made["status"] for made in tasks(run(agent, given(STEP)))["step"]["calls"]] == ends


def test_a_jump_to_the_tools_makes_the_hooks_own_call(run):
    @mw.before_agent(can_jump_to=["tools"])
    def head_start(state, runtime):
        return {"messages": [tool_call("add", a=2, b=3)], "jump_to": "tools"}

    _, agent = step_agent([lambda asked: asked.messages[-1].text], head_start)
    assert results(run(agent, given(STEP))) == {"step": "5.0"}


def test_a_hook_may_pause_for_a_person(run):
    @mw.before_model
    def consult(state, runtime):
        return {"messages": [HumanMessage(interrupt("Any advice?"))]}

    _, agent = step_agent([lambda asked: asked.messages[-1].text], consult, checkpointer=InMemorySaver())
    assert run(agent, given(STEP))["__interrupt__"][0].value == "Any advice?"
    assert results(run.resume(agent, "Carry the one.")) == {"step": "Carry the one."}


@tool
def stranger() -> str:
    """A tool that the agent was not given."""
    return "hello"


@pytest.mark.parametrize(
    ("middleware", "said"),
    [
        (mw.after_model(lambda state, runtime: {"structured_response": 1}), "'structured_response'"),
        (mw.wrap_model_call(lambda request, go: go(request.override(tools=[stranger]))), "'stranger'"),
        (
            mw.wrap_model_call(lambda request, go: go(request.override(response_format=dict))),
            "response_format",
        ),
    ],
)
def test_what_shows_only_at_run_time_fails_the_step_by_name(run, middleware, said):
    _, agent = step_agent(["5"], middleware)
    assert said in tasks(run(agent, given(STEP)))["step"]["error"]


def test_a_model_that_a_hook_calls_after_an_error_gives_a_result(run):
    @mw.wrap_model_call
    def spare(request, handler):
        try:
            return handler(request)
        except ConnectionError:
            return ScriptedModel(["5"]).invoke(request.messages)

    _, agent = step_agent([ConnectionError("down")], spare)
    assert results(run(agent, given(STEP))) == {"step": "5"}


class Counted(mw.AgentState):
    count: NotRequired[int]


class Streaming(mw.AgentMiddleware):
    transformers = (object,)


@pytest.mark.parametrize(
    ("middleware", "said"),
    [
        ([mw.before_model(state_schema=Counted)(lambda state, runtime: None)], r"state of its own \(count\)"),
        ([Streaming()], "streamed output"),
        ([print], "takes AgentMiddleware"),
        (mw.ToolRetryMiddleware(), "must be a list"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_construction(middleware, said):
    with pytest.raises(ConfigurationError, match=said):
        create_plan_agent(None, TOOLS, middleware=middleware)
