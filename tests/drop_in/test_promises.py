"""What hooks, state, handoffs and tool messages must never undo, and what is refused."""

import logging
import operator
import threading
from typing import Annotated

import pytest
from langchain.agents import AgentState
from langchain.agents import middleware as mw
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from planloom import ConfigurationError, InputError, Limits, create_agent, create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import THREAD, TOOLS, WAIT, given, plan

GO = {"messages": "Go"}


class Paid(AgentState):
    paid: Annotated[list[str], operator.add]


def program(*lines):
    return "```python\n" + "\n".join(lines) + "\n```"


@pytest.fixture
def log():
    return []


@pytest.fixture
def tools(log):
    @tool
    def pay(to: str, runtime: ToolRuntime) -> Command:
        """Pay someone."""
        log.append(to)
        return Command(
            update={"paid": [to], "messages": [ToolMessage(f"Paid {to}", tool_call_id=runtime.tool_call_id)]}
        )

    @tool
    def ledger(runtime: ToolRuntime) -> list[str]:
        """List who was paid."""
        return runtime.state["paid"]

    @tool
    def confirm() -> str:
        """Ask a person."""
        return interrupt("Sure?")

    @tool
    def broken() -> str:
        """Fail."""
        raise ValueError("down")

    return [pay, ledger, confirm, broken]


@pytest.fixture
def build(tools):
    def built(replies, *middleware, **options):
        model = replies if isinstance(replies, ScriptedModel) else ScriptedModel(replies)
        return create_agent(
            model, tools, middleware=middleware, state_schema=Paid, checkpointer=InMemorySaver(), **options
        )

    return built


def results(out):
    """The tools' messages, from a history in which every call is followed by its result and nothing else."""
    waiting = set()
    for message in out["messages"]:
        if message.type == "tool":
            waiting.remove(message.tool_call_id)
        else:
            assert not waiting
            waiting = {call["id"] for call in getattr(message, "tool_calls", ())}
    assert not waiting
    return [message.text for message in out["messages"] if message.type == "tool"]


def test_a_later_call_of_a_program_reads_what_earlier_ones_wrote(run, build):
    plan = program('for name in ["a", "b"]:', "    pay(name)", "    print(ledger())", 'answer("Done")')
    out = run(build([plan]), GO)
    assert results(out) == ["Paid a", '["a"]', "Paid b", '["a", "b"]']
    assert (out["paid"], out["status"]) == (["a", "b"], "completed")


def test_a_model_step_reads_its_own_writes_and_shows_its_calls(run, build):
    step = [tool_call("pay", to="a"), tool_call("ledger"), "Paid."]
    model = ScriptedModel([program('answer(ask("Pay a", None, tools=[pay, ledger]))')], executor=step)
    out = run(build(model), GO)
    assert (results(out), out["paid"]) == (["Paid a", '["a"]'], ["a"])


def test_a_revision_neither_repeats_a_call_nor_its_write(run, build, log):
    out = run(build([program('pay("a")', "broken()"), program('pay("a")', 'pay("b")'), "Done."]), GO)
    assert log == out["paid"] == ["a", "b"]
    assert results(out) == ["Paid a", "Error: ValueError: down", "Paid b"]


@pytest.mark.parametrize("once", [(), ["pay"]])
def test_a_resumed_batch_shows_and_writes_a_finished_call_once(run, build, log, once):
    agent = build([program('print(pay("a"), confirm())'), "Done."], at_most_once=once, store=InMemoryStore())
    run(agent, GO)
    out = run.resume(agent, "yes")
    assert log == out["paid"] == ["a"]
    assert sorted(results(out)) == ["Paid a", "yes"]


class Crash(BaseException):
    pass


def test_a_run_that_dies_in_a_batch_shows_and_writes_each_finished_call_once(tools, log):
    crashes = [Crash()]

    @tool
    def fragile() -> str:
        """Take the run down, once."""
        if crashes:
            raise crashes.pop()
        return "Survived"

    model = ScriptedModel([program("ledger()", 'print(pay("a"), fragile())', 'pay("b")'), "Done."])
    options = {"state_schema": Paid, "checkpointer": InMemorySaver(), "store": InMemoryStore()}
    agent = create_agent(model, [*tools, fragile], at_most_once=["pay"], max_concurrency=1, **options)
    with pytest.raises(Crash):
        agent.invoke(GO, THREAD)
    out = agent.invoke(None, THREAD)
    assert log == out["paid"] == ["a", "b"]
    assert results(out) == ["[]", "Paid a", "Survived", "Paid b"]


def test_a_new_request_keeps_what_an_unfinished_batch_did(run, build):
    agent = build([program('print(pay("a"), confirm())'), "Dropped."])
    run(agent, GO)
    out = run(agent, {"messages": "Never mind"})
    assert (results(out), out["paid"]) == (["Paid a"], ["a"])
    assert [one.text for one in out["messages"][-2:]] == ["Never mind", "Dropped."]


def test_a_call_limit_counts_the_calls_before_a_pause(run, build, log):
    limit = mw.ToolCallLimitMiddleware(tool_name="pay", thread_limit=1)
    agent = build([program('print(pay("a"), confirm())', 'pay("b")'), "UNABLE: Limit."], limit)
    run(agent, GO)
    assert run.resume(agent, "yes")["status"] == "partial"
    assert log == ["a"]


def test_a_new_request_keeps_the_count_of_calls_that_paused(run, build):
    limit = mw.ToolCallLimitMiddleware(thread_limit=5)
    agent = build([program("x = [confirm() for _ in range(2)]"), "Dropped."], limit)
    first, _ = run(agent, GO)["__interrupt__"]
    run.resume(agent, {first.id: "yes"})
    run(agent, {"messages": "Never mind"})
    assert agent.get_state(THREAD).values["thread_tool_call_count"] == {"__all__": 2}


@pytest.mark.parametrize("edit", [False, True])
def test_a_call_that_a_limit_let_start_is_not_refused_after_a_crash(edit):
    first_has_started, saved, started = threading.Event(), threading.Event(), []

    class Saver(InMemorySaver):
        def put_writes(self, config, writes, *args, **kwargs):
            super().put_writes(config, writes, *args, **kwargs)
            if "Sent b" in repr(writes):
                saved.set()

    def send(to: str) -> str:
        """Send."""
        started.append(to)
        if to == "a" and not first_has_started.is_set():
            first_has_started.set()
            assert saved.wait(WAIT)
            raise Crash
        return f"Sent {to}"

    def second() -> str:
        """Name the second, once the first call has been counted."""
        assert first_has_started.wait(WAIT)
        return "b"

    model = ScriptedModel([program('x = [send(to) if to else send(second()) for to in ["a", ""]]'), "Done."])
    limit = mw.ToolCallLimitMiddleware(tool_name="send", thread_limit=2)
    agent = create_agent(model, [send, second], middleware=[limit], checkpointer=Saver())
    with pytest.raises(Crash):
        agent.invoke(GO, THREAD)
    if edit:
        agent.update_state(THREAD, {"messages": [("user", "Go on.")]})
    assert (agent.invoke(None, THREAD)["status"], started) == ("completed", ["a", "b", "a"])
    assert agent.get_state(THREAD).values["thread_tool_call_count"] == {"send": 2}


def test_a_tool_can_ask_after_a_kill_that_followed_a_hooks_question():
    killed, answers = threading.Event(), []

    class Saver(InMemorySaver):
        def put_writes(self, config, writes, *args, **kwargs):
            if "__error__" not in dict(writes):  # A task that is killed saves nothing.
                super().put_writes(config, writes, *args, **kwargs)

    @mw.after_model
    def ask(state, runtime):
        if state["messages"][-1].tool_calls:
            interrupt("Allow it?")

    def send() -> None:
        """Send."""
        if not killed.is_set():
            killed.set()
            raise Crash
        answers.append(interrupt("To whom?"))

    model = ScriptedModel([program("send()"), "Done."])
    limit = mw.ToolCallLimitMiddleware(thread_limit=1)
    agent = create_agent(model, [send], middleware=[limit, ask], checkpointer=Saver())
    agent.invoke(GO, THREAD)
    with pytest.raises(Crash):
        agent.invoke(Command(resume="yes"), THREAD)
    assert agent.invoke(None, THREAD)["__interrupt__"][0].value == "To whom?"
    out = agent.invoke(Command(resume="Ann"), THREAD)
    assert (out["status"], answers) == ("completed", ["Ann"])


@pytest.mark.parametrize("where", ["call", "reply"])
def test_an_answer_sent_twice_to_a_parent_does_not_answer_the_next_hook(run, where):
    answers = []

    def asking(name):
        def ask(state, runtime):
            has_calls = bool(state["messages"][-1].tool_calls)
            if has_calls == (where == "call"):
                answers.append((name, interrupt(name)))

        return mw.after_model(name=name)(ask)

    def send() -> None:
        """Send."""

    model = ScriptedModel([program("send()"), "Done."] if where == "call" else ["ANSWER: Done."])
    agent = create_agent(model, [send], middleware=[asking("second"), asking("first")])
    builder = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
    parent = builder.compile(checkpointer=InMemorySaver())
    [first] = run(parent, GO)["__interrupt__"]
    [second] = run.resume(parent, {first.id: "yes"})["__interrupt__"]
    assert run.resume(parent, {first.id: "yes"}).get("__interrupt__") == [second]
    assert "__interrupt__" not in run.resume(parent, {second.id: "no"})
    assert set(answers) == {("first", "yes"), ("second", "no")}


def test_the_history_is_whole_while_one_of_a_replys_calls_waits(run, build, log):
    both = AIMessage(
        "On it.", tool_calls=[*tool_call("pay", to="a").tool_calls, *tool_call("ledger").tool_calls]
    )
    agent = build([both, "Done."], interrupt_on={"pay": {"allowed_decisions": ["approve"]}})
    assert results(run(agent, GO)) == ["[]"]
    again = run.resume(agent, {"decisions": [{"type": "respond", "message": "done"}]})
    assert "not 'respond'" in again["__interrupt__"][0].value["action_requests"][0]["description"]
    out = run.resume(agent, True)
    assert results(out) == ["[]", "Paid a"]
    assert [one.text for one in out["messages"] if one.type == "ai"] == ["On it.", "Done."]


def test_a_refused_call_is_not_run_when_it_comes_again_as_a_native_call(run, build, log):
    replies = [program('pay("a")'), tool_call("pay", to="a"), "UNABLE: Refused."]
    agent = build(replies, mw.HumanInTheLoopMiddleware({"pay": True}))
    run(agent, GO)
    assert run.resume(agent, {"decisions": [{"type": "reject", "message": "No"}]})["status"] == "rejected"
    assert log == []


def test_turn_hooks_run_once_and_not_when_a_request_is_only_checked(run, build):
    seen = []
    hooks = [
        getattr(mw, name)(lambda *_, name=name: seen.append(name), name=name)
        for name in ("before_agent", "after_agent")
    ]
    agent = build([ConnectionError(), program('pay("a")'), "Dropped."], *hooks, interrupt_on={"pay": True})
    with pytest.raises(ConnectionError):
        run(agent, GO)
    run(agent, None)
    with pytest.raises(InputError):
        run(agent, {"messages": ""})
    assert seen == ["before_agent"]
    run(agent, {"messages": "Never mind"})
    assert seen == ["before_agent", "before_agent", "after_agent"]


@mw.wrap_model_call
def without_pay(request, handler):
    return handler(request.override(tools=[one for one in request.tools if one.name != "pay"]))


@pytest.mark.parametrize(
    "attempt",
    [
        program('pay("a")'),
        tool_call("pay", to="a"),
        {"tasks": [{"id": "t", "tool": "pay", "args": {"to": "a"}}]},
    ],
)
def test_a_hidden_tool_cannot_be_planned(run, build, log, attempt):
    assert run(build(lambda _: attempt, without_pay), GO)["stop_reason"] == "invalid_plan"
    assert log == []


def test_a_hidden_tool_cannot_be_called_in_a_model_step(run, build, log):
    model = ScriptedModel(executor=[tool_call("pay", to="a"), "I could not."], reviewer=["UNABLE: No."])
    run(build(model, without_pay), {"tasks_context": {"tasks": [{"id": "t", "description": "Pay a"}]}})
    assert log == []


def test_a_tool_that_a_hook_shows_later_can_be_planned_then(run, build, log):
    @mw.wrap_model_call
    def once_looked(request, handler):
        has_looked = any(message.type == "tool" for message in request.messages)
        return handler(request) if has_looked else without_pay.wrap_model_call(request, handler)

    run(build([program("print(ledger())"), program('pay("a")'), "Done."], once_looked), GO)
    assert log == ["a"]


def test_nothing_runs_behind_a_handoff(run, tools, log):
    @tool
    def transfer() -> Command:
        """Hand over."""
        return Command(goto="sales", graph=Command.PARENT)

    desk = create_agent(ScriptedModel([program('pay("a")', "transfer()", 'pay("b")')]), [*tools, transfer])
    graph = StateGraph(MessagesState).add_node("desk", desk).add_edge(START, "desk")
    graph.add_node("sales", lambda state: {"messages": [AIMessage("Sales.")]})
    assert run(graph.compile(InMemorySaver()), GO)["messages"][-1].text == "Sales."
    assert log == ["a"]


def test_a_programs_own_answer_passes_the_output_hooks_and_the_stream_is_clean(run, build):
    model = ScriptedModel(
        [program('pay("a@example.com")', 'answer("Paid a@example.com")'), "Paid a@example.com"]
    )
    agent = build(model, mw.PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True))
    text = "".join(message.text for message, _ in run.stream(agent, GO, stream_mode="messages"))
    assert text == "Paid [REDACTED_EMAIL]" * 2
    assert agent.get_state(THREAD).values["paid"] == ["a@example.com"]


def test_a_result_is_in_a_later_prompt_once_whoever_keeps_the_history(run, build):
    model = ScriptedModel([program('pay("a")', 'answer("Done")'), "Yes.", "Yes."])
    agent = build(model)
    history = run(agent, GO)["messages"]
    run(agent, {"messages": "Did you?"})
    run(build(model), {"messages": [*history, ("user", "Did you?")]})
    assert [call.text.count("Paid a") for call in model.calls] == [0, 1, 1]


def test_an_answer_that_code_writes_is_cleaned_too(run, build):
    cleaner = mw.PIIMiddleware("email", apply_to_output=True)
    plan = program('pay("a@example.com")', 'answer("Paid a@example.com")')
    out = run(build([plan], cleaner, limits=Limits(max_model_calls=1)), GO)
    assert out["messages"][-1].text.startswith("Paid [REDACTED_EMAIL]")


@pytest.mark.parametrize("slip", ['pay("a")', '```\nx = pay("a")\n```', 'for to in ["a"]:\n    pay(to)'])
def test_a_program_without_its_fence_does_not_pass_for_an_answer(run, build, log, slip):
    model = ScriptedModel([slip, program('pay("a")'), "Done (at last)."])
    run(build(model), GO)
    assert "nothing was run; put code in one" in model.calls[1].messages[-1].text
    assert log == ["a"]


def test_a_failure_that_middleware_words_as_a_reply_is_no_success(run, build):
    agent = build(lambda _: ConnectionError("down"), mw.ModelRetryMiddleware(max_retries=0))
    assert run(agent, GO)["status"] == "failed"


@pytest.mark.parametrize("response_format", [None, {"type": "object"}])
@pytest.mark.parametrize(
    "reply",
    [ConnectionError("503 - {'error': {'message': 'Overloaded'}}"), "UNABLE: The record does not say."],
)
def test_a_summarizer_that_is_down_or_gives_up_is_no_success(run, build, reply, response_format):
    script = [program('pay("a")', 'answer("Paid.")'), reply]
    out = run(build(script, mw.ModelRetryMiddleware(max_retries=0), response_format=response_format), GO)
    assert (out["status"], out["stop_reason"]) == ("partial", "review_unsatisfied")
    assert out.get("structured_response") is None
    assert "UNABLE" not in out["messages"][-1].text


@pytest.mark.parametrize("response_format", [None, {"type": "object"}])
def test_a_summarizer_may_give_up_after_some_words(run, build, response_format):
    script = [program('pay("a")', 'answer("Paid.")'), "I checked.\n\nUNABLE: The bank said {}."]
    out = run(build(script, mw.ModelRetryMiddleware(), response_format=response_format), GO)
    assert (out["status"], out["stop_reason"]) == ("partial", "review_unsatisfied")
    assert out.get("structured_response") is None


@pytest.mark.parametrize("response_format", [None, {"type": "object"}])
def test_a_summarizers_question_needs_input(run, build, response_format):
    script = [program('pay("a")', 'answer("Paid.")'), "QUESTION: Which account is next?"]
    out = run(build(script, mw.ModelRetryMiddleware(), response_format=response_format), GO)
    assert (out["status"], out["stop_reason"]) == ("needs_input", "needs_input")
    assert out["messages"][-1].text == "Which account is next?"


@mw.after_model
def label_after(state, runtime):
    reply = state["messages"][-1]
    return {"messages": [AIMessage(f"[AI] {reply.text}", id=reply.id)]} if reply.text else None


@mw.wrap_model_call
def label_around(request, handler):
    [reply] = handler(request).result
    return AIMessage(f"[AI] {reply.text}") if reply.text else reply


@pytest.mark.parametrize("hook", [label_after, label_around])
@pytest.mark.parametrize(
    ("word", "status", "response_format"),
    [
        ("ANSWER", "completed", None),
        ("UNABLE", "partial", None),
        ("UNABLE", "partial", {"type": "object"}),
        ("QUESTION", "needs_input", None),
        ("QUESTION", "needs_input", {"type": "object"}),
    ],
)
def test_a_summarizers_marker_outlasts_a_hook_that_rewords_the_answer(
    run, build, hook, word, status, response_format
):
    script = [program('pay("a")', 'answer("Paid.")'), f"{word}: The bank said {{}}."]
    out = run(build(script, hook, response_format=response_format), GO)
    assert out["status"] == status
    assert out["messages"][-1].text.startswith("[AI] The bank said {}.")
    assert out.get("structured_response") is None


def test_a_turn_that_a_hook_ends_is_not_completed(run, build):
    out = run(build([program('pay("a")')], mw.ModelCallLimitMiddleware(run_limit=1)), GO)
    assert (out["status"], out["stop_reason"]) == ("partial", "ended_by_middleware")


def test_a_providers_tool_is_bound_for_a_model_step(run):
    bound = []

    class Searching(ScriptedModel):
        def bind_tools(self, tools, **options):
            bound.append(tools)
            return self

    model = Searching([program('answer(ask("Find the news", None))')], executor=["No news."])
    assert run(create_agent(model, [{"type": "web_search"}]), GO)["messages"][-1].text == "No news."
    assert bound == [[{"type": "web_search"}]] * 2


def test_stored_bytes_grow_with_the_turns_and_not_with_their_square(tools):
    saver = InMemorySaver()
    model = ScriptedModel(planner=lambda _: program('pay("a")'), reviewer=lambda _: "Done.")
    rewrites_all = mw.before_model(lambda state, runtime: {"messages": state["messages"]})
    agent, sizes = create_agent(model, tools, middleware=[rewrites_all], checkpointer=saver), []
    for _ in range(2):
        for _ in range(6):
            agent.invoke({"messages": "Go " * 500}, THREAD)
        sizes.append(len(repr((saver.storage, saver.writes, saver.blobs))))
    assert sizes[1] < 2.1 * sizes[0]


class Clash(AgentState):
    status: str


class Custom(mw.HumanInTheLoopMiddleware):
    def after_model(self, state, runtime):
        return None


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"state_schema": Clash}, "'status'"),
        ({"state_schema": int}, "TypedDict"),
        ({"transformers": [object]}, "transformers"),
        ({"interrupt_before": ["tool"]}, "'tool'"),
        ({"response_format": ToolStrategy({"type": "object"}, handle_errors=False)}, "handle_errors"),
        ({"tools": [{"name": "f", "parameters": {}}]}, "'f'"),
        ({"tools": [{"type": "web_search"}], "locked": True}, "locked"),
        (
            {"middleware": [mw.after_agent(lambda *_: None, can_jump_to=["model"], name="again")]},
            "again can jump",
        ),
        ({"middleware": [mw.TodoListMiddleware()]}, "TodoListMiddleware"),
        ({"middleware": [Custom({"f": True})]}, "after_model"),
        ({"middleware": [mw.HumanInTheLoopMiddleware({"f": True})]}, "'f'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(options, named):
    with pytest.raises(ConfigurationError, match=named):
        create_agent(ScriptedModel(), **options)


def test_the_preset_draws_the_same_five_nodes(build):
    drawn = build([], without_pay).get_graph()
    plain = create_plan_agent(ScriptedModel()).get_graph()
    assert (set(drawn.nodes), set(drawn.edges)) == (set(plain.nodes), set(plain.edges))


def test_create_plan_agent_warns_of_a_hook_that_would_miss_direct_tasks(caplog):
    with caplog.at_level(logging.WARNING, "planloom"):
        create_plan_agent(ScriptedModel(), middleware=[mw.ToolRetryMiddleware()])
        assert not caplog.text
        create_plan_agent(ScriptedModel(), middleware=[mw.before_agent(lambda *_: None, name="guard")])
    assert "guard.before_agent" in caplog.text


@pytest.mark.parametrize("status", ["skipped", "deleted"])
@pytest.mark.parametrize("shape", [{}, {"for_each": [1]}], ids=["step", "nested step"])
def test_a_redacted_result_stays_hidden_after_an_edit_closes_its_step(run, shape, status):
    @mw.before_model
    def redacts(state, runtime):
        results = [one for one in state["messages"] if isinstance(one, ToolMessage)]
        return {"messages": [one.model_copy(update={"content": "hidden"}) for one in results]}

    model = ScriptedModel(
        planner=[plan({"id": "settle", "description": "Settle", "tools": ["add", "echo"]} | shape), "Done."],
        executor=[tool_call("add", a=7000, b=654), tool_call("echo")],
    )
    agent = create_agent(
        model, TOOLS, middleware=[redacts], interrupt_on={"echo": True}, checkpointer=InMemorySaver()
    )
    assert "__interrupt__" in run(agent, GO)
    agent.update_state(THREAD, given({"id": "settle", "status": status}))
    run(agent, {"messages": "Go on"})
    assert "It had called add(" in model.calls[-1].text
    assert "7654" not in model.calls[-1].text
