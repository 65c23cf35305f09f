"""Reviews, revisions, and the status that a run ends with."""

import pytest

from planloom import Limits, create_plan_agent
from planloom.testing import ScriptedModel
from tests.support.harness import (
    GO_ON,
    REVISE,
    SATISFIED,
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

GOAL = {"messages": "Work it out"}
CHAIN = plan(call("a", "add", a=1, b=1), call("b", "add", a="${a}", b=1), call("c", "add", a="${b}", b=1))
BROKEN = plan(call("a", "add", a=1, b=1), call("b", "divide", a="${a}", b=0), call("c", "echo", value="${b}"))


@pytest.mark.parametrize(
    ("review", "verdicts"), [("end", [SATISFIED]), ("each", [GO_ON, GO_ON, SATISFIED]), ("failures", [])]
)
def test_each_mode_asks_the_model_when_it_should(run, review, verdicts):
    model = ScriptedModel([CHAIN, *verdicts, "It is 4."])
    out = run(create_plan_agent(model, TOOLS, review=review), GOAL)
    assert (answer(out), out["status"], out["usage"]["model_calls"]) == (
        "It is 4.",
        "completed",
        len(verdicts) + 2,
    )
    assert all("Work it out" in made.text for made in model.calls)


@pytest.mark.parametrize("review", ["end", "failures"])
def test_a_task_marked_for_review_holds_its_dependents(run, review):
    spy = Spy()
    seen = []
    steps = given(
        call("a", "add", a=1, b=1) | {"review": True}, call("b", "multiply", a="${a}", b=2), call("c", "echo")
    )
    model = ScriptedModel(
        reviewer=[lambda _: seen.extend(spy.names) or GO_ON, SATISFIED], summarizer=["Done."]
    )
    out = run(create_plan_agent(model, spy.tools, review=review), steps)
    assert (sorted(seen), out["status"]) == (["add", "echo"], "completed")


def test_a_review_ends_the_run_early_when_the_goal_is_met(run):
    out = run(create_plan_agent(ScriptedModel([CHAIN, SATISFIED, "Two."]), TOOLS, review="each"), GOAL)
    assert statuses(out) == {"a": "completed", "b": "deleted", "c": "deleted"}
    assert (*ending(out), answer(out)) == ("completed", None, "Two.")


@pytest.mark.parametrize(
    ("reply", "status"), [({"answer": "Hello!"}, "completed"), ({"question": "Hello!"}, "needs_input")]
)
def test_a_direct_reply_costs_one_call_and_no_tasks(run, reply, status):
    out = run(create_plan_agent(ScriptedModel([plan(**reply)]), TOOLS), {"messages": "Hi"})
    assert (answer(out), out["status"], tasks(out)) == ("Hello!", status, {})


@pytest.mark.parametrize("review", ["end", "failures"])
def test_a_revision_keeps_completed_work_and_records_what_changed(run, review):
    spy = Spy()
    fixed = plan(
        call("a", "add", a=1, b=1), call("b", "divide", a="${a}", b=4), call("c", "echo", value="${b}")
    )
    model = ScriptedModel(
        planner=[BROKEN], reviewer=[REVISE, SATISFIED], replanner=[fixed], summarizer=["Half."]
    )
    out = run(create_plan_agent(model, spy.tools, review=review), GOAL)
    assert spy.names == ["add", "divide", "divide", "echo"]
    assert (*ending(out), out["revisions"], results(out)["c"]) == ("completed", None, 1, 0.5)
    [revision] = out["tasks_context"]["revisions"]
    assert (revision["reason"], revision["changed"]) == (REVISE["reason"], ["b"])
    assert revision["before"][0]["error"].startswith("ZeroDivisionError")
    assert "ZeroDivisionError" in model.calls[2].text


def test_a_different_task_that_reuses_a_completed_id_gets_a_fresh_one(run):
    revision = plan(call("a", "add", a=10, b=10), call("d", "echo", value="${a}"))
    model = ScriptedModel([BROKEN, REVISE, revision, SATISFIED, "Twenty."])
    out = run(create_plan_agent(model, TOOLS), GOAL)
    assert results(out) == {"a": 2, "a_2": 20, "d": 20}
    assert (statuses(out)["b"], statuses(out)["c"], out["status"]) == ("deleted", "deleted", "completed")
    assert tasks(out)["b"]["error"] in model.calls[-1].text


def test_a_completed_task_runs_again_when_the_revision_changes_its_input(run):
    first = plan(call("a", "add", a=1, b=1), call("b", "echo", value="${a}"))
    second = plan(call("a", "add", a=5, b=5), call("b", "echo", value="${a}"))
    out = run(create_plan_agent(ScriptedModel([first, REVISE, second, SATISFIED, "Ten."]), TOOLS), GOAL)
    assert results(out) == {"a": 2, "b": 2, "a_2": 10, "b_2": 10}


def test_a_revision_that_leans_on_a_failed_task_is_asked_for_again(run):
    model = ScriptedModel(
        [BROKEN, REVISE, plan(call("d", "echo", value="${b}")), plan(call("d", "echo")), SATISFIED, "Ok."]
    )
    out = run(create_plan_agent(model, TOOLS), GOAL)
    assert "task 'b', which has no result (failed)" in model.calls[3].text
    assert (out["status"], out["revisions"]) == ("completed", 1)


@pytest.mark.parametrize("limit", [0, 1, 3])
def test_the_revision_limit_ends_the_run_with_a_true_status(run, limit):
    attempts = [plan(call(f"try{n}", "fail", message=f"try {n}")) for n in range(limit)]
    model = ScriptedModel(
        planner=[BROKEN], reviewer=lambda _: REVISE, replanner=attempts, summarizer=["Sorry."]
    )
    out = run(create_plan_agent(model, TOOLS, max_plan_revisions=limit), GOAL)
    assert (*ending(out), out["revisions"]) == ("partial", "max_plan_revisions", limit)
    assert answer(out).startswith("Sorry.\n\nThe run is only partly done")
    model.assert_finished()


def test_at_the_limit_whatever_can_still_run_does(run):
    model = ScriptedModel(planner=[CHAIN], reviewer=lambda _: REVISE, summarizer=["Four."])
    out = run(create_plan_agent(model, TOOLS, review="each", max_plan_revisions=0), GOAL)
    assert (results(out)["c"], *ending(out)) == (4, "partial", "max_plan_revisions")


@pytest.mark.parametrize(
    ("revision", "revisions", "divides"), [(plan(), 1, 1), (plan(BROKEN["tasks"][0]), 1, 1), (BROKEN, 2, 2)]
)
def test_a_revision_with_nothing_new_ends_the_loop(run, revision, revisions, divides):
    spy = Spy()
    model = ScriptedModel(
        planner=[BROKEN], reviewer=lambda _: REVISE, replanner=lambda _: revision, summarizer=["No."]
    )
    out = run(create_plan_agent(model, spy.tools, max_plan_revisions=9), GOAL)
    assert (*ending(out), out["revisions"]) == ("partial", "no_progress", revisions)
    assert (statuses(out)["b"], spy.names.count("divide"), spy.names.count("add")) == ("failed", divides, 1)


def test_a_revision_that_only_drops_the_remaining_work_is_no_success(run):
    model = ScriptedModel([CHAIN, REVISE, plan(), "I stopped."])
    out = run(create_plan_agent(model, TOOLS, review="each"), GOAL)
    assert ending(out) == ("partial", "review_unsatisfied")


def test_a_revision_may_ask_the_user(run):
    out = run(
        create_plan_agent(ScriptedModel([BROKEN, REVISE, plan(question="Divide by what?")]), TOOLS), GOAL
    )
    assert (answer(out), out["status"], statuses(out)["b"]) == ("Divide by what?", "needs_input", "failed")


def test_a_satisfied_review_cannot_turn_a_failure_into_a_success(run):
    model = ScriptedModel([BROKEN, SATISFIED, "All done!"])
    out = run(create_plan_agent(model, TOOLS), GOAL)
    assert ending(out) == ("partial", "task_failed")
    assert "ZeroDivisionError" in model.calls[-1].text
    assert "b (divide) failed" in answer(out) and "ZeroDivisionError" not in answer(out)


def test_an_unsatisfied_last_review_makes_the_run_partial(run):
    out = run(create_plan_agent(ScriptedModel([CHAIN, GO_ON, "Four."]), TOOLS), GOAL)
    assert ending(out) == ("partial", "review_unsatisfied")


@pytest.mark.parametrize(
    ("script", "expected", "revisions"),
    [
        (["?"] * 3, ("failed", "invalid_plan"), 0),
        ([plan()] * 3, ("failed", "invalid_plan"), 0),
        (
            [CHAIN, "Looks good!", {"satisfied": "maybe"}, {"satisfied": True, "needs_revision": True}, "."],
            ("partial", "invalid_review"),
            0,
        ),
        ([BROKEN, REVISE, "?", "?", "?", "."], ("partial", "invalid_revision"), 1),
    ],
)
def test_three_unusable_replies_end_the_run_with_the_cause(run, script, expected, revisions):
    model = ScriptedModel(script)
    out = run(create_plan_agent(model, TOOLS), GOAL)
    assert (ending(out), out["revisions"]) == (expected, revisions)
    assert "no usable" in answer(out)
    model.assert_finished()


def test_a_model_cannot_claim_that_a_task_is_done(run):
    claimed = plan(call("a", "add", a=1, b=1) | {"status": "completed", "result": 99})
    assert results(run(create_plan_agent(ScriptedModel([claimed, SATISFIED, "."]), TOOLS), GOAL)) == {"a": 2}


def test_an_empty_answer_falls_back_on_the_results(run):
    out = run(create_plan_agent(ScriptedModel([CHAIN, SATISFIED, "<think>hm</think>"]), TOOLS), GOAL)
    assert "- c (add): 4" in answer(out)


def test_models_see_final_results_whole_and_used_ones_cut_past_a_quarter_of_the_budget():
    def page(source: str):
        return source[:5] + "x" * 2000

    model = ScriptedModel([SATISFIED, "."])
    create_plan_agent(model, [page], limits=Limits(results_budget=6000)).invoke(
        given(call("a", "page", source="first"), call("b", "page", source="last ${a}"))
    )
    for made in model.calls:
        assert "last " + "x" * 2000 in made.text
        assert '-> "first' + "x" * 100 not in made.text
        assert "[cut, 2007 chars in all]" in made.text


def test_a_prompt_stays_within_its_budget_and_still_shows_the_failure():
    model = ScriptedModel([SATISFIED, "."])
    many = [call(f"t{n}", "echo", value="x" * 500) for n in range(400)]
    create_plan_agent(model, TOOLS).invoke(given(*many[:200], call("bad", "fail"), *many[200:]))
    for made in model.calls:
        assert len(made.text) < 28_000
        assert "bad fail() FAILED: RuntimeError: it broke" in made.text
        assert "(not shown: " in made.text
