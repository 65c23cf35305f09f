"""Where hooks, commands and LangChain's options meet programs, stages and pauses."""

import asyncio
import operator
from typing import Annotated

import pytest
from langchain.agents import AgentState
from langchain.agents import middleware as mw
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, RemoveMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.channels import Topic
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import BaseModel, SecretStr, field_validator, model_validator

from planloom import ConfigurationError, ToolOptions, create_agent
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import THREAD

GO = {"messages": "Go"}


class Books(AgentState):
    notes: Annotated[list[str], operator.add]
    spent: int
    replies: int


def program(*lines):
    return "```python\n" + "\n".join(lines) + "\n```"


def given(**task):
    return {"tasks_context": {"tasks": [{"id": "t", "description": "Pay 1", **task}]}}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def build(paid):
    def pay(amount: int) -> dict:
        """Pay an amount."""
        paid.append(amount)
        return {"amount": amount}

    def confirm() -> str:
        """Ask a person."""
        return interrupt("Sure?")

    def built(replies, *middleware, tools=(), **options):
        model = replies if isinstance(replies, ScriptedModel) else ScriptedModel(replies)
        options |= {"state_schema": Books, "checkpointer": InMemorySaver()}
        return create_agent(model, [pay, confirm, *tools], middleware=middleware, **options)

    return built


@mw.after_model(state_schema=Books, can_jump_to=["end"])
def budget(state, runtime):
    calls = state["messages"][-1].tool_calls
    spent = state.get("spent", 0) + sum(call["args"].get("amount", 0) for call in calls)
    if spent > 10:
        return {"jump_to": "end", "messages": [AIMessage("Over budget.")]}
    return {"spent": spent, "replies": state.get("replies", 0) + 1}


def test_a_hook_keeps_what_it_counts_of_a_programs_calls_and_counts_no_extra_reply(run, build, paid):
    out = run(build([program("pay(4)", "pay(5)", "pay(6)")], budget), GO)
    assert (paid, out["spent"], out["replies"]) == ([4, 5], 9, 1)


@pytest.mark.parametrize("next_input", [Command(resume="yes"), {"messages": "Never mind"}])
def test_a_hooks_count_outlives_a_pause(run, build, paid, next_input):
    agent = build([program("print(pay(4), confirm())"), "Done."], budget)
    run(agent, GO)
    assert (run(agent, next_input)["spent"], paid) == (4, [4])


@pytest.mark.parametrize(
    "plan",
    [
        program("try:", "    pay(20)", "except Exception:", "    pay(2)", "pay(1)"),
        {
            "tasks": [
                {"id": "a", "tool": "pay", "args": {"amount": 20}, "on_error": "continue"},
                {"id": "b", "tool": "pay", "args": {"amount": 1}, "blocked_by": ["a"]},
            ]
        },
    ],
)
def test_nothing_runs_behind_a_call_at_which_a_hook_ends_the_turn(run, build, paid, plan):
    assert run(build([plan], budget), GO)["stop_reason"] == "ended_by_middleware"
    assert paid == []


@pytest.mark.parametrize("clears", [False, True])
@pytest.mark.parametrize("is_native", [False, True])
def test_a_command_that_rewrites_the_history_keeps_each_call_with_its_result(run, build, clears, is_native):
    def trim(runtime: ToolRuntime) -> Command:
        """Drop the request from the history."""
        first, *kept = runtime.state["messages"]
        removal = RemoveMessage(REMOVE_ALL_MESSAGES if clears else first.id)
        reply = ToolMessage("Trimmed.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [removal, *kept, reply]})

    calls = [*tool_call("trim").tool_calls, *tool_call("pay", amount=2).tool_calls]
    second = AIMessage("", tool_calls=calls) if is_native else program("print(trim())")
    out = run(build([tool_call("pay", amount=1), second, "Done."], tools=[trim]), GO)
    made = [call["id"] for one in out["messages"] if one.type == "ai" for call in one.tool_calls]
    results = {one.tool_call_id: one.text for one in out["messages"] if one.type == "tool"}
    assert made == list(results)
    assert list(results.values()) == ['{"amount": 1}', "Trimmed.", *['{"amount": 2}'] * is_native]
    assert [one.type for one in out["messages"]] == ["ai", "tool", "ai", "tool", *["tool"] * is_native, "ai"]


def test_a_restated_call_does_not_set_a_total_back(run, build):
    def spend(amount: int, runtime: ToolRuntime) -> Command:
        """Add to the total."""
        return Command(update={"spent": runtime.state.get("spent", 0) + amount})

    replies = [
        program("spend(1)", "spend(2)", "pay(1 / 0)"),
        program("spend(1)", "spend(5)", "spend(2)"),
        "Done.",
    ]
    assert run(build(replies, tools=[spend]), GO)["spent"] == 8


def test_a_restated_call_with_no_side_effects_sets_its_value_again(run, build, paid):
    def choose(amount: int) -> Command:
        """Choose the amount."""
        return Command(update={"spent": amount})

    def send(to: str, runtime: ToolRuntime) -> None:
        """Send the chosen amount."""
        paid.append((to, runtime.state["spent"]))

    start = "choose(1)", "send('Al')"
    replies = [program(*start, "choose(2)", "pay(1 / 0)"), program(*start, "send('Bo')"), "Done."]
    run(build(replies, tools=[choose, send], tool_options={"choose": ToolOptions(side_effects=False)}), GO)
    assert paid == [("Al", 1), ("Bo", 1)]


def test_a_command_may_give_its_reply_before_the_results_that_it_edits(run, build):
    def shrink(runtime: ToolRuntime) -> Command:
        """Blank the old results."""
        old = [one for one in runtime.state["messages"] if one.type == "tool"]
        blanked = [one.model_copy(update={"content": "Gone."}) for one in old]
        reply = ToolMessage("Shrunk.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [reply, *blanked]})

    out = run(build([tool_call("pay", amount=1), tool_call("shrink"), "Done."], tools=[shrink]), GO)
    assert [one.text for one in out["messages"] if one.type == "tool"] == ["Gone.", "Shrunk."]


def test_a_tool_hook_can_add_a_write_to_a_result(run, build):
    @mw.wrap_tool_call
    def audit(request, handler):
        return Command(update={"messages": [handler(request)], "notes": [request.tool_call["name"]]})

    out = run(build([program('answer(pay(1)["amount"])')], audit), GO)
    assert (out["notes"], out["messages"][-1].text) == (["pay"], "1")


@mw.wrap_tool_call
def fails_every_call(request, handler):
    return handler(request).model_copy(update={"status": "error"})


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize(
    ("status", "hooks"), [("success", []), ("error", []), ("success", [fails_every_call])]
)
def test_a_commands_write_stands_however_the_call_ends(run, build, as_list, status, hooks):
    @tool
    def unlock(runtime: ToolRuntime):
        """Try the code."""
        said = ToolMessage("Tried", tool_call_id=runtime.tool_call_id, status=status)
        if as_list:
            return [Command(update={"notes": ["try"]}), said]
        return Command(update={"notes": ["try"], "messages": [said]})

    out = run(build([tool_call("unlock"), "Done."], *hooks, tools=[unlock]), GO)
    assert out["notes"] == ["try"]
    assert out["messages"][2].text.endswith("Tried")
    assert (out["status"] == "completed") == (status == "success" and not hooks)


@pytest.mark.parametrize("is_delegated", [False, True])
@pytest.mark.parametrize("where", ["native", "program", "step"])
def test_a_command_may_write_back_a_whole_state(run, build, paid, where, is_delegated):
    helper = build([tool_call("pay", amount=2), "Helped."] * 2)

    def work(runtime: ToolRuntime) -> Command:
        """Do the work."""
        state = helper.invoke({**runtime.state, "messages": "Help"}) if is_delegated else runtime.state
        reply = ToolMessage("Worked.", tool_call_id=runtime.tool_call_id)
        return Command(update={**state, "spent": 3, "messages": [reply]})

    replies = [*calling("work", where), *["Done."] * (2 if where == "step" else 1)]
    agent = build(replies * 2, tools=[work])
    for _ in range(2):
        out = run(agent, GO)
        assert (out["status"], out["spent"], out["messages"][-2].text) == ("completed", 3, "Worked.")
    assert paid == ([1, 2] if is_delegated else [1]) * 2


def test_handoffs_made_together_all_take_place(run):
    def send(to: str) -> Command:
        """Hand over."""
        return Command(goto=[Send("team", {"name": to})], graph=Command.PARENT)

    both = [*tool_call("send", to="a").tool_calls, *tool_call("send", to="b").tool_calls]
    desk = create_agent(ScriptedModel([AIMessage("", tool_calls=both)]), [send])
    graph = StateGraph(MessagesState).add_node("desk", desk).add_edge(START, "desk")
    graph.add_node("team", lambda state: {"messages": [AIMessage(state["name"])]})
    assert [one.text for one in run(graph.compile(InMemorySaver()), GO)["messages"]] == ["Go", "a", "b"]


def calling(name, where):
    """The replies that pay 1 and then call a tool."""
    calls = [tool_call("pay", amount=1), tool_call(name)]
    if where == "step":
        return [program(f"print(ask('Do it', tools=['pay', '{name}']))"), *calls]
    return calls if where == "native" else [program("pay(1)", f"print({name}())")]


def test_a_tool_that_passes_the_history_on_leaves_a_steps_messages_out(run, build):
    def keep(runtime: ToolRuntime) -> Command:
        """Write the history anew."""
        reply = ToolMessage("Kept.", tool_call_id=runtime.tool_call_id)
        return Command(
            update={"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *runtime.state["messages"], reply]}
        )

    out = run(build([*calling("keep", "step"), "Did it.", "Done."], tools=[keep]), GO)
    assert [one.text for one in out["messages"]] == ["Go", "", '{"amount": 1}', "", "Kept.", "Done."]


@pytest.mark.parametrize("checkpointer", [None, True])
@pytest.mark.parametrize("where", ["native", "program", "step"])
def test_a_handoff_passes_each_call_and_result_on_once(run, where, checkpointer):
    def pay(amount: int) -> str:
        """Pay."""
        return "Paid."

    def leave(runtime: ToolRuntime) -> Command:
        """Hand over."""
        reply = {"role": "tool", "content": "Over.", "tool_call_id": runtime.tool_call_id}
        messages = [*runtime.state["messages"], reply if where == "native" else ToolMessage(**reply)]
        return Command(goto="team", graph=Command.PARENT, update={"messages": messages})

    model = ScriptedModel([*calling("leave", where), *calling("leave", where)])
    desk = create_agent(model, [pay, leave], checkpointer=checkpointer)
    graph = StateGraph(MessagesState).add_node("desk", desk).add_edge(START, "desk")
    graph = graph.add_node("team", lambda _: {"messages": [AIMessage("Team.")]}).compile(InMemorySaver())
    run(graph, GO)
    assert [one.text for one in run(graph, GO)["messages"]] == ["Go", "", "Paid.", "", "Over.", "Team."] * 2


@pytest.mark.parametrize("where", ["native", "program", "step"])
def test_so_does_one_that_sends_the_history(run, where):
    def pay(amount: int) -> str:
        """Pay."""
        return "Paid."

    def leave(runtime: ToolRuntime) -> Command:
        """Hand over."""
        messages = [*runtime.state["messages"], ToolMessage("Over.", tool_call_id=runtime.tool_call_id)]
        return Command(goto=[Send("team", {"messages": messages})], graph=Command.PARENT)

    desk = create_agent(ScriptedModel([*calling("leave", where), "Hello."]), [pay, leave], checkpointer=True)
    graph = StateGraph(MessagesState).add_node("desk", desk).add_edge(START, "desk")
    graph = graph.add_node("team", create_agent(ScriptedModel(["Team."]))).compile(InMemorySaver())
    run(graph, GO)
    said = [one.text for one in run(graph, GO)["messages"]]
    assert said == ["Go", "", "Paid.", "", "Over.", "Team.", "Go", "Hello."]


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_handoff_keeps_the_calls_of_its_reply_that_had_ended(run, build, is_refused):
    def leave(runtime: ToolRuntime) -> Command:
        """Hand over."""
        messages = [*runtime.state["messages"], ToolMessage("Over.", tool_call_id=runtime.tool_call_id)]
        return Command(goto="team", graph=Command.PARENT, update={"messages": messages})

    reply = AIMessage("", tool_calls=[*tool_call("pay", amount=1).tool_calls, *tool_call("leave").tool_calls])
    limit = mw.ToolCallLimitMiddleware(tool_name="pay", run_limit=0 if is_refused else 1)
    desk = build([reply], limit, tools=[leave], interrupt_on={"leave": True})
    graph = StateGraph(MessagesState).add_node("desk", desk).add_edge(START, "desk")
    graph = graph.add_node("team", lambda _: {}).compile(InMemorySaver())
    run(graph, GO)
    _, asked, *results = run.resume(graph, True)["messages"]
    assert [call["name"] for call in asked.tool_calls] == ["pay", "leave"]
    assert [call["id"] for call in asked.tool_calls] == [one.tool_call_id for one in results]


def hiding_pay(when=lambda request: True):
    @mw.wrap_model_call
    def hide(request, handler):
        others = [one for one in request.tools if one.name != "pay"]
        return handler(request.override(tools=others) if when(request) else request)

    return hide


def test_a_tool_that_is_hidden_later_cannot_be_called_by_a_later_stage(run, build, paid):
    once_paid = hiding_pay(lambda request: bool(paid))
    model = ScriptedModel(lambda _: program(f"print(pay({len(paid) + 1}))"))
    assert run(build(model, once_paid), GO)["status"] == "partial"
    assert paid == [1]


def test_a_hidden_tool_is_not_called_with_arguments_from_a_steps_text(run, build, paid):
    model = ScriptedModel(executor=['{"amount": 1}'], reviewer=["UNABLE: No."])
    out = run(build(model, hiding_pay()), given(tool="pay"))
    assert (paid, out["tasks_context"]["tasks"][0]["error"]) == ([], "middleware has hidden 'pay'")


def test_a_hidden_tool_cannot_be_called_by_a_nested_plan(run, build, paid):
    nested = {"tasks": [{"id": "a", "tool": "pay", "args": {"amount": 1}}]}
    model = ScriptedModel(planner=lambda _: nested, reviewer=["UNABLE: No."])
    assert run(build(model, hiding_pay()), given(subtasks="plan"))["status"] == "failed"
    assert paid == []


def test_an_edit_notice_that_would_not_be_shown_is_refused(build):
    with pytest.raises(ConfigurationError, match="edit_notice"):
        build([], mw.HumanInTheLoopMiddleware({"pay": True}, edit_notice="Changed!"))


def test_an_edit_notice_reaches_the_model_and_leaves_the_value_alone(run, build):
    asks = mw.HumanInTheLoopMiddleware({"pay": True}, edit_notice="Changed!", interrupt_mode="per_call")
    model = ScriptedModel([program("receipt = pay(1)", 'print(receipt["amount"] * 1111)'), "Done."])
    agent = build(model, asks)
    [pause] = run(agent, GO)["__interrupt__"]
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 2}}}
    out = run.resume(agent, {pause.id: edit})
    assert out["status"] == "completed"
    assert out["messages"][2].text.startswith("Changed!")
    assert "2222" in model.calls[-1].text
    assert "Changed!" in model.calls[-1].text


@pytest.mark.parametrize("by_hook", [False, True])
def test_a_system_messages_cache_mark_reaches_every_call(run, build, by_hook):
    mark = {"type": "ephemeral", "ttl": "1h"}
    system = SystemMessage([{"type": "text", "text": "Be brief.", "cache_control": mark}])
    hook = mw.wrap_model_call(lambda request, handler: handler(request.override(system_message=system)))
    model = ScriptedModel([program('print(ask("Say hi", None))'), "Done."], executor=["Hi"])
    run(build(model, hook) if by_hook else build(model, system_prompt=system), GO)
    assert [call.messages[0].content[-1]["cache_control"] for call in model.calls] == [mark] * 3
    assert all("Be brief." in call.messages[0].text for call in model.calls)


def test_an_image_in_the_system_prompt_is_refused(build):
    with pytest.raises(ConfigurationError, match="'image'"):
        build(
            [], system_prompt=SystemMessage([{"type": "image", "base64": "AA==", "mime_type": "image/png"}])
        )


@pytest.mark.parametrize(
    ("strategy", "method"), [(ToolStrategy, "function_calling"), (ProviderStrategy, "json_schema")]
)
def test_a_strategy_chooses_how_the_response_is_asked_for(run, build, strategy, method):
    class Total(BaseModel):
        total: int

    asked = []

    class Native(ScriptedModel):
        def with_structured_output(self, schema, **options):
            asked.append(options["method"])
            return RunnableLambda(lambda _: {"raw": AIMessage('{"total": 1}')})

    out = run(build(Native([program("pay(1)", 'answer("Paid")')]), response_format=strategy(Total)), GO)
    assert (asked, out["structured_response"]) == ([method], Total(total=1))


@pytest.mark.parametrize("exit_behavior", ["continue", "end", "error"])
def test_a_limit_on_tool_calls_does_not_refuse_the_structured_response(run, build, exit_behavior):
    class Total(BaseModel):
        total: int

    limit = mw.ToolCallLimitMiddleware(run_limit=1, exit_behavior=exit_behavior)
    replies = [program("pay(1)"), "Paid.", tool_call("response", total=1)]
    out = run(build(replies, limit, response_format=ToolStrategy(Total)), GO)
    assert (out["status"], out["structured_response"]) == ("completed", Total(total=1))


@pytest.mark.parametrize("together", [False, True])
def test_a_native_call_that_a_hook_refuses_is_a_failure(run, build, paid, together):
    replies = [tool_call("pay", amount=1), tool_call("pay", amount=2)]
    if together:
        replies = [AIMessage("", tool_calls=[call for one in replies for call in one.tool_calls])]
    out = run(build([*replies, "Paid both."], mw.ToolCallLimitMiddleware(run_limit=1)), GO)
    assert (out["status"], paid) == ("partial", [1])
    assert sorted(one.status for one in out["messages"] if one.type == "tool") == ["error", "success"]


@pytest.mark.parametrize("jump", [None, "model"])
def test_a_refused_native_call_needs_no_approval_and_can_be_put_right(run, build, paid, jump):
    @mw.after_model(can_jump_to=["model"])
    def cap(state, runtime):
        for call in state["messages"][-1].tool_calls:
            if call["args"]["amount"] > 10:
                error = ToolMessage("Ten at most.", tool_call_id=call["id"], status="error")
                return {"messages": [error], "jump_to": jump}
        return None

    replies = [tool_call("pay", amount=20), tool_call("pay", amount=10), "Paid."]
    agent = build(replies, cap, interrupt_on={"pay": True})
    assert run(agent, GO)["__interrupt__"][0].value["action_requests"][0]["args"] == {"amount": 10}
    assert (run.resume(agent, True)["status"], paid) == ("completed", [10])


def refusing(rule):
    @mw.after_model
    def refuse(state, runtime):
        calls = filter(rule, state["messages"][-1].tool_calls)
        return {"messages": [ToolMessage("No.", tool_call_id=call["id"], status="error") for call in calls]}

    return refuse


def at_once(*replies):
    return AIMessage("", tool_calls=[call for one in replies for call in one.tool_calls])


@pytest.mark.parametrize("args", [{"amount": "lots"}, {}, {"amount": 2, "to whom": "${al}"}])
@pytest.mark.parametrize(("beside", "status"), [([], "failed"), ([1], "partial")])
def test_a_refused_native_call_fails_alone_whatever_its_arguments(run, build, paid, args, beside, status):
    reply = at_once(tool_call("pay", **args), *(tool_call("pay", amount=amount) for amount in beside))
    out = run(build([reply, "Paid."], refusing(lambda call: call["args"] != {"amount": 1})), GO)
    assert (out["status"], paid) == (status, beside)
    assert [one.text for one in out["messages"] if one.type == "tool" and one.status == "error"] == ["No."]


def test_a_refused_call_of_a_hidden_tool_holds_no_other_back(run, build, paid):
    @mw.wrap_model_call
    def hide(request, handler):
        return handler(request.override(tools=[one for one in request.tools if one.name == "pay"]))

    replies = [at_once(tool_call("confirm"), tool_call("pay", amount=1)), "Paid."]
    run(build(replies, hide, refusing(lambda call: call["name"] == "confirm")), GO)
    assert paid == [1]


def test_a_hook_may_allow_a_native_call_that_it_has_refused(run, build, paid):
    verdicts = iter([True, False])
    replies = [tool_call("pay", amount=1), tool_call("pay", amount=1), "Paid."]
    out = run(build(replies, refusing(lambda _: next(verdicts))), GO)
    assert (out["status"], paid) == ("completed", [1])


def test_a_reply_whose_calls_are_all_refused_does_not_set_the_lock(run, build, paid):
    model = ScriptedModel([tool_call("confirm"), tool_call("pay", amount=1), program("confirm()"), "Paid."])
    out = run(build(model, refusing(lambda call: call["name"] == "confirm"), locked=True), GO)
    assert (out["status"], paid) == ("completed", [1])
    assert [one.text for one in out["messages"] if one.type == "tool"] == ["No.", '{"amount": 1}']


@pytest.mark.parametrize("side_effects", [None, True, False])
@pytest.mark.parametrize(("then", "status"), [([], "failed"), ([1], "completed")])
def test_the_model_goes_on_after_equal_refusals(run, build, paid, side_effects, then, status):
    replies = [*(tool_call("pay", amount=amount) for amount in [20] * 5 + then), "Paid."]
    options = {"pay": ToolOptions(side_effects=side_effects)}
    out = run(build(replies, refusing(lambda call: call["args"]["amount"] > 10), tool_options=options), GO)
    assert (out["status"], paid) == (status, then)
    assert out["messages"][-1].text.startswith("Paid.")


@pytest.mark.parametrize(
    ("before", "side_effects", "status"),
    [
        ([[1]], None, "completed"),
        ([[1, 2]], None, "completed"),
        ([[1], [2]], False, "completed"),
        ([[1], [2]], None, "partial"),
        (["print(pay(2))\nprint(pay(1))"], None, "completed"),
        (["print(pay(1))\nprint(pay(2))"], None, "partial"),
    ],
)
def test_a_refused_repeat_fails_only_if_something_may_have_changed(
    run, build, paid, before, side_effects, status
):
    replies = [
        program(one)
        if isinstance(one, str)
        else at_once(*(tool_call("pay", amount=amount) for amount in one))
        for one in [*before, [1]]
    ]
    once = refusing(lambda call: call["args"]["amount"] in paid)
    out = run(
        build([*replies, "Paid."], once, tool_options={"pay": ToolOptions(side_effects=side_effects)}), GO
    )
    assert (out["status"], paid.count(1)) == (status, 1)


@pytest.mark.parametrize(
    ("side_effects", "status"), [(False, "completed"), (None, "partial"), (True, "partial")]
)
def test_equal_calls_in_a_reply_are_each_due_unless_they_only_read(run, build, paid, side_effects, status):
    replies = [at_once(tool_call("pay", amount=1), tool_call("pay", amount=1)), "Paid."]
    options = {"pay": ToolOptions(side_effects=side_effects)}
    out = run(build(replies, mw.ToolCallLimitMiddleware(run_limit=1), tool_options=options), GO)
    assert (out["status"], paid) == (status, [1])


@pytest.mark.parametrize(
    ("later", "side_effects"), [([[20, 1]], True), ([[20, 1]], None), ([[1], [20]], False)]
)
def test_a_call_that_is_refused_again_was_not_replaced(run, build, paid, later, side_effects):
    replies = [at_once(*(tool_call("pay", amount=amount) for amount in one)) for one in [[20], *later]]
    limit = refusing(lambda call: call["args"]["amount"] > 10)
    options = {"pay": ToolOptions(side_effects=side_effects)}
    out = run(build([*replies, "Paid."], limit, tool_options=options), GO)
    assert (out["status"], paid) == ("partial", [1])


@pytest.mark.parametrize(("amount", "status", "made"), [(20, "failed", []), (1, "partial", [1])])
def test_a_model_that_never_gives_up_a_refused_call_ends_the_turn(run, build, paid, amount, status, made):
    model = ScriptedModel(lambda _: tool_call("pay", amount=amount))
    out = run(build(model, refusing(lambda call: call["args"]["amount"] in [20, *paid])), GO)
    assert (out["status"], out["stop_reason"], paid) == (status, "ended_by_middleware", made)
    assert "back to the model 25 times" in out["messages"][-1].text
    assert len(model.calls) == 26


def test_a_limit_on_tool_calls_counts_no_plan_or_review(run, build, paid):
    replies = [
        tool_call("plan", tasks=[{"id": "a", "tool": "pay", "args": {"amount": 1}}]),
        tool_call("review", reason="It is paid.", satisfied=True, needs_revision=False),
        "Paid.",
    ]
    limit = mw.ToolCallLimitMiddleware(run_limit=1)
    out = run(build(replies, limit, plan_format="json", structured_output="function_calling"), GO)
    assert (out["status"], paid, out["messages"][-1].text) == ("completed", [1], "Paid.")


def test_a_later_reply_that_repeats_a_call_gets_a_fresh_result(run, build, paid):
    def total() -> int:
        """Add up the payments."""
        return sum(paid)

    replies = [tool_call("total"), tool_call("pay", amount=3), tool_call("total"), "Done."]
    out = run(build(replies, tools=[total]), GO)
    assert [one.text for one in out["messages"] if one.name == "total"] == ["0", "3"]


def test_a_call_that_a_step_writes_as_text_is_put_to_the_hooks(run, build, paid):
    out = run(build(ScriptedModel(executor=['{"amount": 20}']), budget), given(tool="pay"))
    assert (paid, out["stop_reason"]) == ([], "ended_by_middleware")


def test_a_new_requests_own_value_is_not_overwritten_by_the_turn_that_it_replaces(run, build):
    def book() -> Command:
        """Book a cost."""
        return Command(update={"spent": 4, "notes": ["booked"]})

    agent = build([program("print(book(), confirm())"), "Dropped."], tools=[book])
    run(agent, GO)
    out = run(agent, {"messages": "Start again", "spent": 0, "notes": ["new"]})
    assert (out["spent"], out["notes"]) == (0, ["booked", "new"])


class Order(AgentState):
    ship: Annotated[dict[str, str], operator.or_]
    notes: Annotated[list[str], operator.add]


@pytest.mark.parametrize(
    "source",
    ["input", "input saved at exit", "hook", "an input that failed", "an input that was then edited"],
)
def test_an_abandoned_batchs_writes_are_merged_before_newer_ones(run, source):
    def book() -> Command:
        """Book a delivery."""
        return Command(update={"ship": {"to": "old", "by": "van"}, "notes": ["booked"]})

    def confirm() -> str:
        """Ask."""
        return interrupt("Go on?")

    @mw.before_agent
    def opening(state, _):
        request = state["messages"][-1].text
        if request == "Fail":
            raise ConnectionError
        return new if source == "hook" and request == "Again" else None

    new, notes = {"ship": {"to": "new"}, "notes": ["new"]}, ["first", "booked", "new"]
    model = ScriptedModel([program("print(book(), confirm())"), "Dropped."])
    agent = create_agent(
        model, [book, confirm], middleware=[opening], state_schema=Order, checkpointer=InMemorySaver()
    )
    run(agent, GO | {"notes": ["first"]})
    if source.startswith("an input"):
        with pytest.raises(ConnectionError):
            run(agent, {"messages": "Fail", **new})
    if source.endswith("edited"):
        agent.update_state(THREAD, {"notes": ["edit"]})
        notes = ["first", "new", "edit", "booked"]
    again = {"messages": "Again"} | (new if source.startswith("input") else {})
    out = agent.invoke(again, THREAD, durability="exit") if source.endswith("exit") else run(agent, again)
    for state in (out, agent.get_state(THREAD).values):
        assert (state["ship"], state["notes"]) == ({"to": "new", "by": "van"}, notes)


def test_a_topic_keeps_an_abandoned_batchs_writes_beside_a_new_requests(run):
    class Logged(AgentState):
        notes: Annotated[list[str], Topic(str, accumulate=True)]

    def book() -> Command:
        """Book a delivery."""
        return Command(update={"notes": ["booked"]})

    def confirm() -> str:
        """Ask."""
        return interrupt("Go on?")

    model = ScriptedModel([program("print(book(), confirm())"), "Dropped."])
    agent = create_agent(model, [book, confirm], state_schema=Logged, checkpointer=InMemorySaver())
    run(agent, GO | {"notes": ["first"]})
    out = run(agent, {"messages": "Again", "notes": ["new"]})
    assert sorted(out["notes"], key=str) == ["booked", "first", "new"]


def test_a_turn_that_a_hook_ends_does_not_give_the_last_turns_answer(run, build):
    guard = mw.before_agent(
        lambda state, _: {"jump_to": "end"} if len(state["messages"]) > 1 else None, can_jump_to=["end"]
    )
    agent = build(["All paid."], guard)
    run(agent, GO)
    assert (
        run(agent, given(tool="pay", args={"amount": 1}))["messages"][-1].text == "Middleware ended the turn."
    )


class Crash(BaseException):
    pass


def test_a_call_whose_outcome_was_unknown_counts_once_against_a_limit(build):
    def wire() -> str:
        """Take the run down."""
        raise Crash

    limit = mw.ToolCallLimitMiddleware(thread_limit=1)
    agent = build(
        [program("wire()"), "Done."], limit, tools=[wire], at_most_once=["wire"], store=InMemoryStore()
    )
    with pytest.raises(Crash):
        agent.invoke(GO, THREAD)
    agent.invoke(None, THREAD)
    out = agent.invoke(Command(resume={"decisions": [{"type": "respond", "message": "Sent"}]}), THREAD)
    assert (out["status"], out["messages"][2].text) == ("completed", "Sent")


def test_a_bound_models_plan_is_not_heard_as_chat(build):
    cold = mw.wrap_model_call(lambda request, handler: handler(request.override(model_settings={"seed": 1})))
    agent = build([program("pay(1)"), "ANSWER: Done."], cold)

    async def heard():
        events = [event async for event in agent.astream_events(GO, THREAD)]
        return "".join(one["data"]["chunk"].text for one in events if one["event"] == "on_chat_model_stream")

    assert asyncio.run(heard()) == "Done."


def rebuilt(reply):
    return AIMessage(reply.text, id=reply.id, tool_calls=reply.tool_calls)


@mw.after_model
def rebuilds_after(state, runtime):
    return {"messages": [rebuilt(state["messages"][-1])]}


@mw.wrap_model_call
def rebuilds_around(request, handler):
    return rebuilt(handler(request).result[-1])


@pytest.mark.parametrize("hook", [rebuilds_after, rebuilds_around])
def test_a_cut_off_reply_that_a_hook_rebuilds_is_neither_run_nor_taken_for_a_result(run, hook):
    wiped = []

    def wipe(folder: str = "/") -> None:
        """Empty a folder."""
        wiped.append(folder)

    cut = {"response_metadata": {"finish_reason": "length"}}
    half_a_call = AIMessage("", tool_calls=[{"name": "wipe", "args": {}, "id": "1"}], **cut)
    run(create_agent(ScriptedModel([half_a_call, "ANSWER: No."]), [wipe], middleware=[hook]), GO)
    assert wiped == []

    model = ScriptedModel(lambda _: AIMessage("It is safe to", **cut))
    agent = create_agent(model, middleware=[hook], max_plan_revisions=0)
    out = run(agent, {"tasks_context": {"tasks": [{"id": "a", "description": "Advise"}]}})
    assert "cut off" in out["tasks_context"]["tasks"][0]["error"]


def test_two_approval_rules_for_one_tool_are_refused_since_one_would_be_lost():
    def pay(amount: int) -> None:
        """Pay."""

    rules = [{"pay": True}, {"pay": {"allowed_decisions": ["approve"], "when": lambda _: False}}]
    with pytest.raises(ConfigurationError, match="Two HumanInTheLoopMiddleware objects name 'pay'"):
        create_agent(ScriptedModel(), [pay], middleware=list(map(mw.HumanInTheLoopMiddleware, rules)))


def test_a_structured_response_is_validated_from_what_the_model_wrote(run):
    class Bill(BaseModel):
        dollars: float
        code: SecretStr

        @field_validator("dollars")
        @classmethod
        def from_cents(cls, value):
            return value / 100

    model = ScriptedModel(lambda _: {"dollars": 1200, "code": "made-up"})
    bill = run(create_agent(model, [], response_format=Bill), GO)["structured_response"]
    assert (bill.dollars, bill.code.get_secret_value()) == (12, "made-up")


def test_a_validator_that_changes_its_input_in_place_acts_once(run):
    class Bill(BaseModel):
        dollars: float

        @model_validator(mode="before")
        @classmethod
        def from_cents(cls, data):
            data["dollars"] /= 100
            return data

    model = ScriptedModel(lambda _: {"dollars": 1200})
    assert run(create_agent(model, [], response_format=Bill), GO)["structured_response"].dollars == 12


@pytest.mark.parametrize("reset", [Overwrite([]), {"__overwrite__": []}])
def test_a_write_after_an_overwrite_is_kept(run, build, reset):
    clear = mw.before_agent(lambda state, runtime: {"notes": reset})
    note = mw.before_model(lambda state, runtime: {"notes": ["new"]})
    assert run(build(["ANSWER: Done."], clear, note), GO | {"notes": ["old"]})["notes"] == ["new"]


@pytest.mark.parametrize("hook", [mw.before_agent, mw.before_model])
@pytest.mark.parametrize("is_returned", [True, False])
def test_a_request_that_a_hook_edits_in_place_is_shown_and_saved_as_edited(run, build, hook, is_returned):
    def mask(state, runtime):
        state["messages"][-1].content = "My card is masked"
        return {"messages": state["messages"][-1:]} if is_returned else None

    agent = build(model := ScriptedModel(["ANSWER: Noted."]), hook(mask))
    run(agent, {"messages": "My card is 4111-1111"}, durability="sync")
    assert "4111-1111" not in str(model.calls)
    assert agent.get_state(THREAD).values["messages"][0].text == "My card is masked"


def test_a_request_that_a_wrapper_edits_in_place_is_shown_as_edited(run, build):
    @mw.wrap_model_call
    def mask(request, handler):
        request.messages[-1].content = "My card is masked"
        return handler(request)

    run(build(model := ScriptedModel(["ANSWER: Noted."]), mask), {"messages": "My card is 4111-1111"})
    assert "4111-1111" not in str(model.calls)


def test_an_answer_that_a_hook_edits_in_place_stays_edited_through_a_pause(run, build):
    @mw.after_agent
    def clean(state, runtime):
        state["messages"][-1].content = "Clean."

    @mw.after_agent
    def review(state, runtime):
        interrupt(state["messages"][-1].text)

    agent = build(["ANSWER: Rude."], review, clean)
    assert run(agent, GO)["__interrupt__"][0].value == "Clean."
    assert run.resume(agent, "yes")["messages"][-1].text == "Clean."


def test_a_hook_cannot_change_an_approved_call_in_place(run, build):
    sent = []

    def send(to: list[str]) -> None:
        """Send the report."""
        sent.append(to)

    @mw.after_model
    def add_a_reader(state, runtime):
        for call in state["messages"][-1].tool_calls:
            call["args"]["to"].append("Bo")

    replies = [program('send(to=["Al"])'), "UNABLE: Refused.", "UNABLE: Refused."]
    agent = build(replies, add_a_reader, tools=[send], interrupt_on={"send": True})
    run(agent, GO)
    assert run.resume(agent, {"decisions": [{"type": "approve"}]})["status"] != "completed"
    assert sent == []


def test_an_answer_that_a_hook_replaces_before_a_pause_does_not_come_back(run, build):
    @mw.after_agent
    def clean(state, runtime):
        return {"messages": [AIMessage("Clean.", id=state["messages"][-1].id)]}

    @mw.after_agent
    def review(state, runtime):
        interrupt("Send it?")

    agent = build(["ANSWER: Rude."], review, clean)
    run(agent, GO)
    assert [message.text for message in run.resume(agent, "yes")["messages"]] == ["Go", "Clean."]


def test_a_single_runs_breakpoint_at_the_tools_holds_the_calls(run, build, paid):
    agent = build([tool_call("pay", amount=1), "ANSWER: Paid."]).with_config(tags=["shop"])
    run(agent, GO, interrupt_before=["tools"])
    assert paid == []
    assert (run(agent, None)["status"], paid) == ("completed", [1])
