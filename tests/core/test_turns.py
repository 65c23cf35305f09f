"""Several turns on one thread, and redoing part of one."""

import asyncio

import pytest
from langchain.agents.middleware import PIIMiddleware, before_model
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from planloom import InputError, PlanError, aredo, create_agent, create_plan_agent, redo, show
from planloom.testing import ScriptedModel
from tests.support.harness import (
    REVISE,
    SATISFIED,
    THREAD,
    TOOLS,
    Spy,
    answer,
    call,
    ending,
    given,
    plan,
    results,
    statuses,
    tasks,
)


def agent_for(model=None, tools=TOOLS, **options):
    return create_plan_agent(model, tools, checkpointer=InMemorySaver(), **options)


def test_a_follow_up_uses_an_earlier_result_without_running_it_again(run):
    spy = Spy()
    model = ScriptedModel(
        [plan(call("t1", "add", a=20, b=1)), "21.", plan(call("t2", "multiply", a="${t1}", b=2)), "42."]
    )
    agent = agent_for(model, spy.tools, review="failures")
    run(agent, {"messages": "Add 20 and 1"})
    out = run(agent, {"messages": "Now double it"})
    assert (results(out), spy.names) == ({"t1": 21, "t2": 42}, ["add", "multiply"])
    assert all("user: Add 20 and 1" in made.text and "-> 21.0" in made.text for made in model.calls[2:])
    assert [message.text for message in out["messages"]] == ["Add 20 and 1", "21.", "Now double it", "42."]
    assert agent.get_state(THREAD).values["messages"] == out["messages"]


def test_tonights_report_never_returns_last_nights_numbers(run):
    agent = agent_for()
    report = given(
        call("n", "echo", value="${inputs.n}"), call("twice", "multiply", a="${n}", b=2), answer="${twice}"
    )
    outs = [run(agent, report | {"inputs": {"n": n}}) for n in (1, 2, 3)]
    assert list(map(answer, outs)) == ["2", "4", "6"]
    assert results(outs[2]) == {
        "n_turn1": 1,
        "twice_turn1": 2,
        "n_turn2": 2,
        "twice_turn2": 4,
        "n": 3,
        "twice": 6,
    }
    assert tasks(outs[2])["twice_turn1"]["args"]["a"] == "${n_turn1}"
    assert (tasks(outs[2])["n_turn1"]["blocks"], tasks(outs[2])["n"]["blocks"]) == (
        ["twice_turn1"],
        ["twice"],
    )
    assert agent.get_state(THREAD).values["tasks_context"] == outs[2]["tasks_context"]
    with pytest.raises(PlanError, match="needs the input 'n'"):
        run(agent, report)


def test_a_new_turn_inherits_no_status_revisions_usage_or_failures(run):
    script = [
        plan(call("t1", "fail")),
        REVISE,
        plan(),
        "No.",
        ConnectionError(),
        plan(call("t1", "echo")),
        SATISFIED,
        "Yes.",
    ]
    agent = agent_for(ScriptedModel(script))
    first = run(agent, {"messages": "One"})
    assert (*ending(first), first["revisions"]) == ("failed", "no_progress", 1)
    with pytest.raises(ConnectionError):
        run(agent, {"messages": "Two"})
    assert ending(agent.get_state(THREAD).values) == ("running", None)
    out = run(agent, None)
    assert (*ending(out), out["revisions"], answer(out), out["usage"]["model_calls"]) == (
        "completed",
        None,
        0,
        "Yes.",
        3,
    )


def test_a_bad_plan_leaves_the_thread_usable(run):
    agent = agent_for()
    run(agent, given(call("a", "echo", value=1)))
    with pytest.raises(PlanError):
        run(agent, given(call("a", "nope")))
    assert results(run(agent, given(call("b", "echo", value="${a}")))) == {"a": 1, "b": 1}


def test_an_output_can_be_passed_back_in_with_no_checkpointer(run):
    spy = Spy()
    agent = create_plan_agent(None, spy.tools)
    first = run(agent, given(call("a", "add", a=1, b=1), call("bad", "fail")))
    out = run(agent, given(*first["tasks_context"]["tasks"], call("b", "echo", value="${a}")))
    assert (results(out), out["status"], sorted(spy.names)) == (
        {"a": 2, "b": 2},
        "completed",
        ["add", "echo", "fail"],
    )


def test_tasks_passed_in_as_completed_are_not_run(run):
    spy = Spy()
    done = call("a", "add", a=1, b=1) | {"status": "completed", "result": 7}
    out = run(
        create_plan_agent(None, spy.tools),
        given(done, call("b", "echo", value="${a}") | {"status": "in_progress"}),
    )
    assert (results(out), spy.names) == ({"a": 7, "b": 7}, ["echo"])


def test_state_is_edited_by_task_id_before_the_executor(run):
    agent = agent_for()
    run(agent, given(call("a", "add", a=1, b=1), call("b", "echo", value=0)), interrupt_before=["executor"])
    agent.update_state(
        THREAD,
        {
            "tasks_context": {
                "tasks": [{"id": "b", "args": {"value": "${c}"}}, call("c", "echo", value="${a}")]
            }
        },
    )
    out = run(agent, None)
    assert (results(out), out["status"]) == ({"a": 2, "b": 2, "c": 2}, "completed")
    assert [tasks(out)[name]["blocks"] for name in "abc"] == [["c"], [], ["b"]]


@pytest.mark.parametrize("is_fork", [False, True])
@pytest.mark.parametrize("message_id", ["first", "another"])
def test_the_request_is_edited_before_the_planner(run, message_id, is_fork):
    model = ScriptedModel(lambda _: "ANSWER: Done.")
    agent = agent_for(model)
    run(agent, [HumanMessage("Pay Ann", id="first")], interrupt_before=[] if is_fork else ["planner"])
    [before] = (state for state in agent.get_state_history(THREAD) if state.next == ("planner",))
    run(
        agent, None, agent.update_state(before.config, {"messages": [HumanMessage("Pay Bob", id=message_id)]})
    )
    assert model.calls[-1].text.endswith("Request:\nPay Bob")
    assert show(agent, THREAD)["goal"] == "Pay Bob"


@pytest.mark.parametrize("plan_format", ["program", "json"])
@pytest.mark.parametrize("node", ["executor", "reviewer", "summarizer"])
@pytest.mark.parametrize("message_id", ["first", "another"])
def test_what_the_user_says_after_the_planner_follows_the_goal(run, message_id, node, plan_format):
    first = {
        "program": "```python\nanswer(echo('Paid.'))\n```",
        "json": plan(call("a", "echo"), answer="Paid."),
    }
    model = ScriptedModel(
        planner=[first[plan_format]],
        replies=lambda made: "ANSWER: Too late." if "Pay Bob" in made.text else "ANSWER: Paid.",
    )
    agent = agent_for(model, plan_format=plan_format)
    run(agent, [HumanMessage("Pay Ann", id="first")], interrupt_before=[node])
    agent.update_state(THREAD, {"messages": [HumanMessage("Pay Bob", id=message_id)]})
    assert run(agent, None)["messages"][-1].text == "Too late."
    [heard] = (made.text for made in model.calls if "Pay Bob" in made.text)
    assert (heard.count("Pay Ann"), heard.count("Pay Bob")) == (1, 1)
    assert heard.index("Pay Ann") < heard.index("Pay Bob")
    assert show(agent, THREAD)["goal"] == "Pay Ann"


@pytest.mark.parametrize(
    "planned", [plan(call("a", "echo"), answer="Paid."), {"program": "echo(1)\nanswer('Paid.')"}]
)
def test_a_later_message_leaves_the_answer_where_no_model_can_word_another(run, planned):
    agent = agent_for(approve_plan=True)
    run(agent, {"messages": "Pay Ann", "tasks_context": planned})
    out = run(agent, Command(resume="yes", update={"messages": [HumanMessage("Go ahead")]}))
    assert out["messages"][-1].text == "Paid."


def test_a_picture_that_a_hook_adds_is_not_the_users_word(run):
    @before_model
    def screenshot(state, runtime):
        return {"messages": [HumanMessage([{"type": "image", "base64": "aGk=", "mime_type": "image/png"}])]}

    model = ScriptedModel(["```python\nanswer(echo('Paid.'))\n```"])
    assert run(create_agent(model, TOOLS, middleware=[screenshot]), "Pay Ann")["messages"][-1].text == "Paid."
    assert "has since said" not in model.calls[0].text


def test_a_request_written_over_an_unanswered_one_is_redacted(run):
    model = ScriptedModel(["```python\necho(1)\n```", "ANSWER: Done."])
    agent = create_agent(model, TOOLS, middleware=[PIIMiddleware("email")], checkpointer=InMemorySaver())
    run(agent, "Pay Ann", interrupt_before=["executor"])
    agent.update_state(THREAD, {"messages": [HumanMessage("Tell bob@example.com")]}, as_node=START)
    run(agent, None)
    assert "bob@" not in model.calls[-1].text
    assert show(agent, THREAD)["goal"] == "Tell [REDACTED_EMAIL]"


def test_a_later_message_that_a_hook_redacts_is_not_the_goal(run):
    model = ScriptedModel(["```python\necho(1)\n```", "ANSWER: Done."])
    agent = create_agent(model, TOOLS, middleware=[PIIMiddleware("email")], checkpointer=InMemorySaver())
    run(agent, "Pay Ann", interrupt_before=["executor"])
    agent.update_state(THREAD, {"messages": [HumanMessage("Tell bob@example.com")]})
    run(agent, None)
    assert "Tell [REDACTED_EMAIL]" in model.calls[-1].text
    assert "bob@" not in model.calls[-1].text
    assert show(agent, THREAD)["goal"] == "Pay Ann"


@pytest.mark.parametrize(
    "new", [[HumanMessage("Pay Cy", id="first")], given(call("a", "echo"), goal="Pay Cy")]
)
def test_a_cancelled_request_does_not_pass_for_a_later_message(run, new):
    model = ScriptedModel(lambda _: "ANSWER: Done.")
    agent = agent_for(model)
    run(agent, [HumanMessage("Pay Ann", id="first")])
    run(agent, "Pay Bob", interrupt_after=["planner"])
    run(agent, new)
    assert "Request:\nPay Cy" in model.calls[-1].text
    assert "has since said" not in model.calls[-1].text


def test_removing_the_request_does_not_bring_back_an_answered_one(run):
    agent = agent_for(ScriptedModel(lambda _: "ANSWER: Done."))
    run(agent, "Pay Ann")
    run(agent, [HumanMessage("Pay Bob", id="second")], interrupt_before=["planner"])
    agent.update_state(THREAD, {"messages": [RemoveMessage("second")]})
    run(agent, None)
    assert show(agent, THREAD)["goal"] != "Pay Ann"


def test_a_request_in_the_place_of_an_older_one_is_the_goal(run):
    agent = agent_for(ScriptedModel(lambda _: "ANSWER: Done."))
    run(agent, [HumanMessage("Pay Ann", id="first")])
    run(agent, "Pay Bob", interrupt_after=["planner"])
    run(agent, [HumanMessage("Pay Cy", id="first")])
    assert show(agent, THREAD)["goal"] == "Pay Cy"


@pytest.mark.parametrize("as_node", ["planner", "executor"])
@pytest.mark.parametrize("requests", [0, 1, 2])
def test_a_plan_written_as_a_node_does_not_skip_the_planner(run, requests, as_node):
    agent = agent_for(ScriptedModel(lambda _: "ANSWER: Done."))
    for left in reversed(range(requests)):
        run(agent, f"Echo {left}", interrupt_before=[] if left else ["planner"])
    agent.update_state(THREAD, given(call("a", "echo", value=1)), as_node=as_node)
    assert agent.get_state(THREAD).next == ("planner",)
    assert results(run(agent, None)) == {"a": 1}
    assert not requests or show(agent, THREAD)["goal"] == "Echo 0"


def test_a_subgraphs_planner_is_not_skipped_either():
    model = ScriptedModel(planner=[OSError("down")], replies=lambda _: "ANSWER: Done.")
    spy = Spy()
    graph = StateGraph(MessagesState).add_node("agent", create_plan_agent(model, spy.tools))
    parent = graph.add_edge(START, "agent").compile(InMemorySaver())
    with pytest.raises(OSError, match="down"):
        parent.invoke({"messages": "Echo"}, THREAD)
    inner = parent.get_state(THREAD, subgraphs=True).tasks[0].state.config
    asyncio.run(parent.aupdate_state(inner, given(call("a", "echo")), as_node="planner"))
    parent.invoke(None, THREAD)
    assert spy.names == ["echo"]


def test_results_may_be_written_before_the_first_input(run):
    agent = agent_for()
    agent.update_state(THREAD, given(call("a", "echo") | {"status": "completed", "result": 1}), "executor")
    assert results(run(agent, given(call("b", "echo", value="${a}")))) == {"a": 1, "b": 1}


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_run_does_not_go_on_past_a_skipped_request(run, is_resumed):
    agent = agent_for(ScriptedModel(["ANSWER: Done."]))
    run(agent, "Pay Ann", interrupt_before=["planner"])
    agent.update_state(THREAD, {"messages": [("ai", "One moment.")]}, as_node="planner")
    if is_resumed:
        with pytest.raises(InputError, match="skipped the planner"):
            run(agent, None)
        agent.update_state(THREAD, {}, as_node=START)
    assert run(agent, None if is_resumed else "Pay Bob")["messages"][-1].text == "Done."
    assert show(agent, THREAD)["goal"] == ("Pay Ann" if is_resumed else "Pay Bob")


@pytest.mark.parametrize("as_node", ["planner", "executor"])
def test_nor_past_a_request_that_an_edit_wrote_into_a_new_thread(run, as_node):
    agent = agent_for(ScriptedModel(["ANSWER: Done."]))
    agent.update_state(THREAD, {"messages": [HumanMessage("Pay Ann")]}, as_node=as_node)
    with pytest.raises(InputError, match="skipped the planner"):
        run(agent, None)
    agent.update_state(THREAD, {}, as_node=START)
    assert run(agent, None)["messages"][-1].text == "Done."


def test_a_fork_may_edit_what_the_planner_wrote(run):
    agent = agent_for()
    run(agent, given(call("a", "echo", value=1)))
    [before] = (state for state in agent.get_state_history(THREAD) if state.next == ("planner",))
    written = before.tasks[0].result | given(call("a", "echo", value=2))
    assert results(run(agent, None, agent.update_state(before.config, written, "planner"))) == {"a": 2}


NEW_PROGRAM = {"tasks_context": {"program": "answer(echo('new'))"}}


@pytest.mark.parametrize("node", ["executor", "reviewer", "summarizer"])
def test_a_program_written_in_mid_turn_is_refused(run, node):
    agent = agent_for()
    run(agent, given(call("a", "echo", value=1)), interrupt_before=[node])
    before = agent.get_state(THREAD)
    with pytest.raises(InputError, match="Only the planner"):
        agent.update_state(THREAD, NEW_PROGRAM)
    assert agent.get_state(THREAD) == before
    assert run(agent, NEW_PROGRAM)["messages"][-1].text == "new"


def test_a_program_that_comes_with_an_approval_is_refused(run):
    spy = Spy()
    agent = agent_for(tools=spy.tools, approve_plan=True)
    run(agent, given(call("a", "echo", value=1)))
    with pytest.raises(InputError, match="Only the planner"):
        run(agent, Command(resume="yes", update=NEW_PROGRAM))
    assert not spy.names
    assert results(run(agent, Command(resume="yes"))) == {"a": 1}


def test_a_program_may_come_with_a_jump_to_the_planner(run):
    spy = Spy()
    agent = agent_for(tools=spy.tools)
    run(agent, given(call("a", "echo", value=1)), interrupt_before=["summarizer"])
    run(agent, Command(update=NEW_PROGRAM, goto="planner"))
    assert spy.calls == [("echo", {"value": 1}), ("echo", {"value": "new"})]


@pytest.mark.parametrize("sent", [given(call("a", "echo", value=1)), {"redo": "a"}])
@pytest.mark.parametrize(
    ("edit", "as_node"), [(NEW_PROGRAM, None), (given(call("b", "echo", value="new")), "planner")]
)
def test_a_plan_written_over_that_of_a_waiting_input_is_refused(run, sent, edit, as_node):
    spy = Spy()
    agent = agent_for(tools=spy.tools)
    run(agent, given(call("a", "echo", value=1)))
    run(agent, sent, interrupt_before=["planner"])
    with pytest.raises(InputError, match="has its own plan"):
        agent.update_state(THREAD, edit, as_node)
    run(agent, edit)
    assert spy.calls == [("echo", {"value": 1}), ("echo", {"value": "new"})]


@pytest.mark.parametrize("patch", [{"id": "a", "args": {"value": "new"}}, call("a", "echo", value="new")])
def test_so_is_a_change_to_one_of_its_tasks(run, patch):
    agent = agent_for()
    run(agent, given(call("a", "echo", value=1)), interrupt_before=["planner"])
    with pytest.raises(InputError, match="has its own plan"):
        agent.update_state(THREAD, given(patch))
    agent.update_state(THREAD, given(call("b", "echo", value=2)))
    assert results(run(agent, None)) == {"a": 1, "b": 2}


def test_an_edit_may_add_a_field_to_a_waiting_inputs_task(run):
    agent = agent_for()
    run(agent, given(call("a", "echo", value=1)), interrupt_before=["planner"])
    agent.update_state(THREAD, given({"id": "a", "subject": "Say one"}))
    [task] = run(agent, None)["tasks_context"]["tasks"]
    assert (task["subject"], task["result"]) == ("Say one", 1)


def test_an_edit_may_correct_a_plan_that_was_refused(run):
    agent = agent_for()
    with pytest.raises(PlanError, match="unknown tool"):
        run(agent, given(call("a", "eco", value=1)))
    agent.update_state(THREAD, given(call("a", "echo", value=2)))
    assert results(run(agent, {})) == {"a": 2}


def test_a_second_edit_of_a_waiting_inputs_task_is_checked_too(run):
    agent = agent_for()
    run(agent, given(call("a", "echo", value=1)), interrupt_before=["planner"])
    agent.update_state(THREAD, given({"id": "a", "subject": "Say one"}))
    with pytest.raises(InputError, match="has its own plan"):
        agent.update_state(THREAD, given({"id": "a", "args": {"value": 2}}))


def test_a_refused_plan_may_be_corrected_in_two_edits(run):
    agent = agent_for()
    with pytest.raises(PlanError, match="unknown tool"):
        run(agent, given(call("a", "eco", value=1), call("b", "eco", value=2)))
    agent.update_state(THREAD, given(call("a", "echo", value=1)))
    agent.update_state(THREAD, given(call("b", "echo", value=2)))
    assert results(run(agent, {})) == {"a": 1, "b": 2}


def test_a_program_written_before_the_planner_runs(run):
    agent = agent_for()
    run(agent, "Echo", interrupt_before=["planner"])
    agent.update_state(THREAD, NEW_PROGRAM)
    assert run(agent, None)["messages"][-1].text == "new"


def test_an_edit_that_makes_a_cycle_ends_the_run_and_is_no_success(run):
    agent = agent_for()
    run(agent, given(call("a", "echo"), call("b", "echo", value="${a}")), interrupt_before=["executor"])
    agent.update_state(THREAD, {"tasks_context": {"tasks": [{"id": "a", "blocked_by": ["b"]}]}})
    out = run(agent, None)
    assert (statuses(out), out["status"]) == ({"a": "skipped", "b": "skipped"}, "failed")


def test_redo_reruns_one_task_and_what_depends_on_it(run):
    price = [1]

    def fetch():
        return price[0]

    spy = Spy(fetch, *TOOLS)
    agent = agent_for(tools=spy.tools)
    steps = given(
        call("n", "echo", value="${inputs.n}"),
        call("p", "fetch"),
        call("total", "multiply", a="${n}", b="${p}"),
        answer="${total}",
    )
    run(agent, steps | {"inputs": {"n": 3}})
    price[0], spy.calls[:] = 5, []
    out = redo(agent, "thread", "p") if run.loop is None else run.loop.run(aredo(agent, "thread", "p"))
    assert (spy.names, answer(out), out["status"]) == (["fetch", "multiply"], "15", "completed")
    assert [task["id"] for task in show(agent, "thread")["tasks"]] == ["n", "p", "total"]


def test_a_redo_that_cannot_work_is_refused_and_changes_nothing():
    agent = agent_for(interrupt_on={"add": True})
    agent.invoke(given(call("bad", "fail"), call("next", "echo", value="${bad}")), THREAD)
    for task_id, expected in (("nxt", "did you mean 'next'"), ("next", "Redo that one")):
        with pytest.raises(InputError, match=expected):
            redo(agent, THREAD, task_id)
    assert show(agent, THREAD)["status"] == "failed"
    agent.invoke(given(call("sum", "add", a=1, b=1)), THREAD)
    with pytest.raises(InputError, match="has not ended"):
        redo(agent, THREAD, "sum")
    assert len(show(agent, THREAD)["waiting_for"]) == 1
    with pytest.raises(InputError, match="no run with the thread id 'other'"):
        show(agent, "other")


def test_each_turn_of_a_long_thread_keeps_its_own_edges(run):
    agent = agent_for()
    for number in range(1, 13):
        out = run(agent, given(call("a", "echo", value=number), call("b", "add", a="${a}", b=100)))
    kept = tasks(agent.get_state(THREAD).values)
    assert kept == tasks(out)
    for number in range(1, 12):
        first, second = kept[f"a_turn{number}"], kept[f"b_turn{number}"]
        assert (first["blocks"], second["blocked_by"]) == ([second["id"]], [first["id"]])
        assert (second["args"]["a"], second["result"]) == (f"${{a_turn{number}}}", number + 100)
