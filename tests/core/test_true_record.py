"""However a run is revised or cut short, its status and answer match what really ran."""

import functools

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from planloom import ConfigurationError, Limits, PlanError, ToolOptions, create_plan_agent, redo
from planloom.testing import ScriptedModel, tool_call
from tests.support.harness import (
    GO_ON,
    REVISE,
    SATISFIED,
    THREAD,
    TOOLS,
    Spy,
    answer,
    call,
    echo,
    ending,
    given,
    plan,
    results,
    tasks,
)


def pay(amount: int):
    return f"paid {amount}"


@pytest.fixture
def spy():
    return Spy(pay, *TOOLS)


def agent_for(spy, reviews=(), revisions=(), **options):
    """The model reviews and revises by script, and the answer is rendered by code."""
    model = ScriptedModel(reviewer=reviews, replanner=revisions, executor=options.pop("steps", ()))
    return create_plan_agent(
        model, spy.tools, models={"summarizer": None}, checkpointer=InMemorySaver(), **options
    )


def edit(name, **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


def test_the_plans_wording_does_not_outlive_a_revision_or_return_with_a_redo(spy):
    agent = agent_for(spy, [REVISE, SATISFIED, SATISFIED], [plan(call("t1", "echo", value="right"))])
    out = agent.invoke(given(call("t1", "echo", value="wrong"), answer="It is ${t1}"), THREAD)
    assert "right" in answer(out)
    assert "It is" not in answer(out) + answer(redo(agent, THREAD, "t1_2"))


@pytest.mark.parametrize(
    ("options", "decision"),
    [
        ({"interrupt_on": {"pay": True}}, edit("pay", amount=90)),
        ({"approve_plan": True}, edit("approve_plan", tasks=[call("t", "pay", amount=90)])),
    ],
)
def test_the_plans_wording_does_not_outlive_a_persons_edit(run, spy, options, decision):
    agent = agent_for(spy, [SATISFIED], **options)
    run(agent, given(call("t", "pay", amount=250), answer="I paid 250."))
    assert answer(run.resume(agent, decision)) == "paid 90"


def test_an_edit_of_the_inputs_is_refused_and_not_dropped(run, spy):
    agent = agent_for(spy, approve_plan=True)
    task = call("t", "pay", amount="${inputs.n}")
    run(agent, given(task) | {"inputs": {"n": 250}})
    out = run.resume(agent, edit("approve_plan", tasks=[task], inputs={"n": 5}))
    assert ("an edit cannot change" in str(out["__interrupt__"]), spy.calls) == (True, [])


def test_a_task_that_was_given_a_fresh_id_is_still_known_by_its_old_one(run, spy):
    agent = agent_for(spy, lambda _: REVISE, lambda _: plan(call("t1", "pay", amount=5)))
    out = run(agent, given(call("t1", "echo")))
    assert (spy.names, out["stop_reason"]) == (["echo", "pay"], "no_progress")


def test_a_call_that_a_person_edited_is_not_repeated_as_edited(run, spy):
    agent = agent_for(
        spy,
        [REVISE],
        [plan(call("t", "pay", amount=90))],
        interrupt_on={"pay": lambda args: args["amount"] > 100},
    )
    run(agent, given(call("t", "pay", amount=250)))
    run.resume(agent, edit("pay", amount=90))
    assert spy.calls == [("pay", {"amount": 90})]


def test_a_failure_stands_while_a_result_built_on_its_null_does(run, spy):
    agent = agent_for(spy, [REVISE, SATISFIED], [plan(call("t1", "divide", a=1, b=1))])
    steps = given(
        call("t1", "divide", a=1, b=0) | {"on_error": "continue"}, call("t2", "echo", value="got ${t1}")
    )
    out = run(agent, steps)
    assert (results(out), out["status"]) == ({"t2": "got null", "t1_2": 1}, "partial")


def test_mending_one_subtask_that_was_allowed_to_fail_repeats_no_other(run, spy):
    def nested(b):
        return {
            "id": "n",
            "subtasks": [
                call("p", "pay", amount=5),
                call("q", "divide", a=1, b=b) | {"on_error": "continue"},
            ],
        }

    out = run(agent_for(spy, [REVISE, SATISFIED], [plan(nested(1))]), given(nested(0)))
    assert (spy.names.count("pay"), out["status"]) == (1, "completed")


@pytest.mark.parametrize(("again", "divisors"), [([1, 4], [0, 1, 4]), ([2], [0, 1, 2, 4])])
def test_a_revision_that_changes_the_list_repeats_and_loses_no_item(run, spy, again, divisors):
    each = call("each", "divide", a=100, b="${item}")
    out = run(
        agent_for(spy, [REVISE, SATISFIED], [plan(each | {"for_each": again})]),
        given(each | {"for_each": [1, 0, 4]}),
    )
    assert (sorted(args["b"] for _, args in spy.calls), out["status"]) == (divisors, "completed")
    assert "25" in answer(out)


def test_a_review_that_ends_the_run_early_erases_no_failure_inside_a_task(run, spy):
    parts = [
        call("a", "echo", value="found") | {"review": True},
        call("x", "fail"),
        call("b", "echo", value="${a}"),
    ]
    out = run(agent_for(spy, [SATISFIED]), given({"id": "n", "subtasks": parts}))
    assert out["status"] == "partial"
    assert all(text in answer(out) for text in ("found", "n/x (fail) failed"))


def test_in_failures_mode_a_standing_objection_gets_a_last_review(run, spy):
    first = call("a", "echo") | {"review": True}
    agent = agent_for(
        spy, [REVISE, REVISE], [plan(call("c", "echo", value="${a}")), plan()], review="failures"
    )
    out = run(agent, given(first, call("b", "pay", amount="${a}"), call("c", "echo", value="${a}")))
    assert (ending(out), "pay" in spy.names) == (("partial", "no_progress"), False)


@pytest.mark.parametrize("limits", [Limits(max_model_calls=1), Limits()])
def test_a_step_that_ends_short_says_what_it_had_called(run, spy, limits):
    agent = agent_for(spy, [SATISFIED], steps=[tool_call("pay", amount=5), "FAILED: lost"], limits=limits)
    out = run(agent, given({"id": "s", "subject": "Settle"}))
    assert 'It had called pay({"amount":5}) -> "paid 5"' in answer(out)
    assert "Not run" not in answer(out)


def test_a_call_whose_retries_the_budget_cut_keeps_its_error(run, spy):
    agent = agent_for(
        spy, limits=Limits(max_tool_calls=2), tool_options={"fail": ToolOptions(retries=5, backoff=0)}
    )
    out = run(agent, given(call("t", "fail")))
    assert (tasks(out)["t"]["error"], out["stop_reason"]) == ("RuntimeError: it broke", "max_tool_calls")


def test_an_unknown_outcome_is_not_reported_as_not_run(run):
    def charge():
        raise TimeoutError

    agent = create_plan_agent(
        None,
        [charge],
        at_most_once=["charge"],
        limits=Limits(max_tool_calls=1),
        checkpointer=InMemorySaver(),
        store=InMemoryStore(),
    )
    run(agent, given(call("t", "charge")))
    out = run.resume(agent, True)
    assert (out["stop_reason"], tasks(out)["t"]["status"]) == ("max_tool_calls", "failed")
    assert "Not run" not in answer(out)


def test_a_rejected_plan_is_rejected_though_the_budget_stops_the_next(run, spy):
    agent = agent_for(spy, approve_plan=True, limits=Limits(max_model_calls=0))
    run(agent, given(call("t", "pay", amount=5)))
    assert ending(run.resume(agent, {"type": "reject", "message": "less"})) == ("rejected", "plan_rejected")


def test_an_async_tool_behind_a_sync_decorator_really_runs(run):
    def logged(function):
        return functools.wraps(function)(lambda **args: function(**args))

    @logged
    async def send(to: str):
        return f"sent to {to}"

    async def pages():
        yield 1
        yield 2

    out = run(create_plan_agent(None, [send, pages]), given(call("a", "send", to="ops"), call("b", "pages")))
    assert results(out) == {"a": "sent to ops", "b": [1, 2]}


def test_a_function_gets_every_argument_or_is_refused():
    def anything(first: int, **rest):
        return [first, rest]

    def deploy(config: dict):
        return config

    assert results(
        create_plan_agent(None, [anything]).invoke(given(call("t", "anything", first="1", x=2)))
    ) == {"t": [1, {"x": 2}]}
    with pytest.raises(ConfigurationError, match="reserves the parameter name 'config'"):
        create_plan_agent(None, [deploy])


def test_answers_that_share_a_message_id_do_not_replace_each_other(run):
    model = ScriptedModel(summarizer=[AIMessage("One.", id="same"), AIMessage("Two.", id="same")])
    agent = create_plan_agent(model, TOOLS, review="failures", checkpointer=InMemorySaver())
    run(agent, given(call("t", "echo")))
    assert [message.text for message in run(agent, given(call("t", "echo")))["messages"]] == ["One.", "Two."]


@pytest.mark.parametrize(
    ("written", "expected"), [("$$${n}", "$7"), ("$$$${n}", "$${n}"), ("$$ {n} $", "$$ {n} $")]
)
def test_dollar_signs_before_a_brace(written, expected):
    steps = given(call("n", "echo", value=7), call("t", "echo", value=written))
    assert results(create_plan_agent(None, [echo]).invoke(steps))["t"] == expected


def test_what_would_be_silently_ignored_is_a_fault_or_a_failure():
    agent = create_plan_agent(None, TOOLS)
    with pytest.raises(PlanError, match="only values are resolved"):
        agent.invoke(given(call("n", "echo"), call("t", "echo", value={"${n}": 1})))
    money = call("m", "echo") | {"when": {"value": "1,000", "op": "<", "to": "200"}}
    typed = {"id": "n", "subtasks": [call("s", "echo", value="text")], "output": {"type": "integer"}}
    errors = [task["error"] for task in tasks(agent.invoke(given(money, typed))).values()]
    assert "cannot compare" in errors[0]
    assert "does not fit 'output'" in errors[1]


@pytest.mark.parametrize(("verdict", "status"), [(GO_ON, "partial"), (SATISFIED, "completed")])
def test_a_failure_that_a_revision_only_leaves_out_is_reviewed_again(run, verdict, status):
    note = call("note", "echo", value="all sent")
    model = ScriptedModel(reviewer=[REVISE, verdict], replanner=[plan(note)], summarizer=["."])
    agent = create_plan_agent(model, TOOLS, review="failures")
    assert run(agent, given(call("send", "fail"), note | {"blocked_by": ["send"]}))["status"] == status
    model.assert_finished()


def test_a_redo_makes_the_review_that_the_last_turn_could_not():
    model = ScriptedModel(reviewer=["no JSON"] * 3 + [GO_ON], summarizer=lambda _: ".")
    agent = create_plan_agent(model, TOOLS, review="failures", checkpointer=InMemorySaver())
    out = agent.invoke(given(call("a", "echo"), call("b", "echo") | {"review": True}), THREAD)
    assert ending(out) == ("partial", "invalid_review")
    assert ending(redo(agent, THREAD, "a")) == ("partial", "review_unsatisfied")


@pytest.mark.parametrize("has_ids", [True, False])
def test_completed_work_is_known_when_a_revision_numbers_it_afresh(run, has_ids):
    def numbered(*steps):
        ids = [{"id": f"t{n}"} if has_ids else {} for n in range(1, len(steps) + 1)]
        return plan(
            *({"tool": tool, "args": args} | name for (tool, args), name in zip(steps, ids, strict=True))
        )

    pay = ("add", {"a": 5, "b": 0})
    spy = Spy()
    model = ScriptedModel(
        planner=[numbered(("echo", {}), pay, ("divide", {"a": "${t2}", "b": 0}))],
        reviewer=[REVISE, SATISFIED],
        replanner=[numbered(pay, ("divide", {"a": "${t1}", "b": 2}))],
        summarizer=["."],
    )
    out = run(create_plan_agent(model, spy.tools), {"messages": "Pay, then halve"})
    assert (out["status"], spy.names.count("add"), spy.calls[-1]) == (
        "completed",
        1,
        ("divide", {"a": 5, "b": 2}),
    )
