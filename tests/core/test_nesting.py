"""`for_each`, `subtasks`, `when` and `on_error`."""

import re
import threading

import pytest

from planloom import Limits, create_plan_agent
from planloom.testing import ScriptedModel
from tests.support.harness import (
    GO_ON,
    REVISE,
    SATISFIED,
    TOOLS,
    WAIT,
    Spy,
    answer,
    call,
    echo,
    ending,
    given,
    plan,
    results,
    statuses,
    tasks,
)


def execute(run, *steps, **options):
    return run(create_plan_agent(None, TOOLS, **options), given(*steps))


def test_items_run_in_parallel_and_their_results_keep_the_lists_order(run):
    done = [threading.Event() for _ in range(4)]

    def last_first(n: int):
        assert n == 3 or done[n + 1].wait(WAIT)
        done[n].set()
        return n * 10

    steps = given(
        call("list", "echo", value=[0, 1, 2, 3]),
        call("each", "last_first", n="${item}") | {"for_each": "${list}"},
    )
    assert results(run(create_plan_agent(None, [echo, last_first]), steps))["each"] == [0, 10, 20, 30]


@pytest.mark.parametrize("count", [0, 300])
def test_a_fan_out_of_any_length(run, count):
    out = execute(
        run, call("each", "echo", value="${item.n}") | {"for_each": [{"n": n} for n in range(count)]}
    )
    assert (results(out)["each"], out["usage"]["tool_calls"]) == (list(range(count)), count)


def test_for_each_over_something_else_fails(run):
    out = execute(run, call("text", "echo", value="a, b"), call("each", "echo") | {"for_each": "${text}"})
    assert "needs a list" in tasks(out)["each"]["error"]


def test_subtasks_see_the_item_their_siblings_first_and_outer_tasks(run):
    lane = [call("a", "add", a="${item}", b="${base}"), call("b", "multiply", a="${a}", b=2)]
    out = execute(
        run,
        call("a", "echo", value=-1),
        {"id": "lanes", "for_each": [1, 2], "subtasks": lane},
        call("base", "echo", value=10),
    )
    assert results(out)["lanes"] == [22, 24]
    assert tasks(out)["lanes"]["blocked_by"] == ["base"]
    assert [child["result"] for child in tasks(out)["lanes"]["children"][1]["children"]] == [12, 24]


def test_a_nested_plan_with_several_ends_gives_them_by_id(run):
    out = execute(run, {"id": "n", "subtasks": [call("x", "echo", value=1), call("y", "echo", value=2)]})
    assert results(out)["n"] == {"x": 1, "y": 2}


def test_a_failed_subtask_fails_its_parent_and_is_named(run):
    out = execute(
        run,
        {"id": "n", "subtasks": [call("x", "fail"), call("y", "echo", value="${x}")]},
        call("z", "echo", value="${n}"),
    )
    assert statuses(out) == {"n": "failed", "z": "skipped"}
    assert "n/x (fail) failed: RuntimeError: it broke" in answer(out)


def test_subtasks_are_planned_when_reached_with_the_results_in_hand(run):
    model = ScriptedModel(planner=[plan(call("x", "multiply", a="${first}", b=2))], summarizer=["."])
    steps = given(
        call("first", "add", a=20, b=1), {"id": "n", "description": "Double ${first}", "subtasks": "plan"}
    )
    out = run(create_plan_agent(model, TOOLS, review="failures"), steps)
    assert (results(out)["n"], out["usage"]["model_calls"]) == (42, 2)
    assert "Double 21.0" in model.calls[0].text


def test_plans_that_keep_planning_stop_at_the_depth_limit(run):
    deeper = {"id": "n", "description": "Go deeper", "subtasks": "plan"}
    model = ScriptedModel(planner=lambda _: plan(deeper))
    agent = create_plan_agent(
        None, TOOLS, models={"planner": model, "replanner": None}, limits=Limits(max_depth=2)
    )
    out = run(agent, given(deeper))
    assert (out["status"], len(model.calls)) == ("failed", 4)
    assert "max_depth" in answer(out)


def test_max_tasks_is_shared_by_everything_that_appears_at_run_time(run):
    inner = call("x", "echo") | {"for_each": [1, 2, 3, 4]}
    out = execute(run, {"id": "n", "for_each": [1, 2, 3], "subtasks": [inner]}, limits=Limits(max_tasks=12))
    assert "max_tasks=12" in answer(out)
    assert out["usage"]["tool_calls"] <= 12


def test_a_subtask_marked_for_review_holds_its_dependents(run):
    spy = Spy()
    seen = []
    nested = {
        "id": "n",
        "subtasks": [call("x", "add", a=20, b=1) | {"review": True}, call("y", "multiply", a="${x}", b=2)],
    }
    model = ScriptedModel([lambda made: seen.extend(spy.names) or GO_ON, SATISFIED, "."])
    out = run(create_plan_agent(model, spy.tools), given(nested))
    assert (seen, spy.names, results(out)["n"]) == (["add"], ["add", "multiply"], 42)
    assert "n/x" in model.calls[0].text


@pytest.mark.parametrize(
    ("value", "op", "to", "taken"),
    [
        (150, ">", 100, True),
        (100, ">", 100, False),
        ("9", "<", "10", True),
        ("19.90", ">=", 19.9, True),
        ("2026-03-01", "<=", "2026-02-01", False),
        (None, ">", 0, False),
        ("5", "==", 5, True),
        (1, "==", True, False),
        ("a", "!=", "b", True),
        ("a", "in", ["a", "b"], True),
        ("a", "not_in", ["a", "b"], False),
        ("rain later", "contains", "rain", True),
        ([], "empty", None, True),
        (0, "not_empty", None, True),
        ("__import__('os')", "==", "x", False),
    ],
)
def test_conditions(value, op, to, taken):
    when = {"value": "${v}", "op": op, "to": to}
    out = create_plan_agent(None, TOOLS).invoke(
        given(call("v", "echo", value=value), call("t", "echo") | {"when": when})
    )
    assert (statuses(out)["t"], out["status"]) == ("completed" if taken else "skipped", "completed")


def test_a_condition_that_cannot_be_decided_fails_its_task(run):
    out = execute(run, call("t", "echo") | {"when": {"value": "many", "op": ">", "to": 1}})
    assert 'cannot compare "many" > 1' in tasks(out)["t"]["error"]


def test_a_branch_not_taken_is_null_and_blocks_nothing(run):
    big = call("big", "echo", value={"say": "big"}) | {"when": {"value": "${n}", "op": ">", "to": 100}}
    small = call("small", "echo", value={"say": "small"}) | {"when": {"value": "${n}", "op": "<=", "to": 100}}
    out = execute(
        run,
        call("n", "add", a=1, b=1),
        big,
        small,
        call("join", "echo", value=["${big.say}", "${small.say}"]),
    )
    assert (results(out)["join"], *ending(out)) == ([None, "small"], "completed", None)


def test_a_condition_on_the_item_filters_items(run):
    each = call("t", "echo", value="${item}") | {
        "for_each": [1, 5, 9],
        "when": {"value": "${item}", "op": ">", "to": 3},
    }
    assert results(execute(run, each))["t"] == [None, 5, 9]


def test_a_report_goes_ahead_when_one_of_thirty_lookups_fails(run):
    lookups = call("look", "divide", a=60, b="${item}") | {
        "for_each": list(range(30)),
        "on_error": "continue",
    }
    out = execute(run, lookups, call("report", "echo", value="${look}"))
    assert results(out)["report"][:3] == [None, 60, 30]
    assert ending(out) == ("partial", "task_failed")
    assert "look/0 (0) failed: ZeroDivisionError" in answer(out)


def test_a_task_that_may_fail_is_null_for_its_dependents(run):
    out = execute(run, call("t", "fail") | {"on_error": "continue"}, call("next", "echo", value=["${t.x}"]))
    assert (results(out), out["status"]) == ({"next": [None]}, "partial")


@pytest.mark.parametrize(
    ("on_error", "again_as"), [("fail", "each"), ("fail", "retry"), ("continue", "each")]
)
def test_a_revision_reruns_only_the_items_that_failed(run, on_error, again_as):
    calls = []

    def flaky(n: int):
        calls.append(n)
        if calls.count(n) == 1 and n == 2:
            raise ConnectionError
        return n

    lane = [call("get", "flaky", n="${item}")]
    each = {"id": "each", "for_each": [1, 2, 3], "subtasks": lane, "on_error": on_error}
    revision = plan(each | {"id": again_as}, call("report", "echo", value=f"${{{again_as}}}"))
    out = run(
        create_plan_agent(ScriptedModel([REVISE, revision, SATISFIED, "."]), [flaky, echo]), given(each)
    )
    assert (sorted(calls), results(out)["report"], out["status"]) == ([1, 2, 2, 3], [1, 2, 3], "completed")


def test_a_revised_nested_plan_keeps_its_unchanged_subtasks(run):
    spy = Spy()

    def nested(divisor):
        return {"id": "n", "subtasks": [call("x", "add", a=4, b=4), call("y", "divide", a="${x}", b=divisor)]}

    out = run(
        create_plan_agent(ScriptedModel([REVISE, plan(nested(2)), SATISFIED, "."]), spy.tools),
        given(nested(0)),
    )
    assert (spy.names, results(out)["n"]) == (["add", "divide", "divide"], 4)


def test_a_first_subtask_sees_its_parents_dependency_though_a_sibling_has_the_same_id(run):
    model = ScriptedModel(["Read."])
    nested = {"id": "n", "blocked_by": ["t1"], "subtasks": [{"id": "t1", "description": "Read it"}]}
    agent = create_plan_agent(None, TOOLS, models={"executor": model})
    assert run(agent, given(call("t1", "echo", value="the outer result"), nested))["status"] == "completed"
    assert "the outer result" in model.calls[0].text


def test_the_items_that_completed_are_not_lost_with_a_parent_that_failed(run):
    steps = given(call("look", "divide", a=777, b="${item}") | {"for_each": [1, 0]})
    out = run(create_plan_agent(None, TOOLS), steps)
    assert (out["status"], answer(out).splitlines()[0]) == ("partial", "- look/0 (1): 777")
    model = ScriptedModel([GO_ON, "."])
    run(create_plan_agent(model, TOOLS), steps)
    assert re.search(r"look/0 .*-> 777\.0", model.calls[1].text)


@pytest.mark.parametrize(
    "reply", [plan(answer="Which file?"), plan(answer="FAILED: no"), plan(question="Who?")]
)
def test_a_nested_plan_with_no_tasks_is_no_result(run, reply):
    agent = create_plan_agent(None, TOOLS, models={"planner": ScriptedModel([reply] * 3), "replanner": None})
    out = run(
        agent,
        given({"id": "n", "description": "Find it", "subtasks": "plan"}, call("z", "echo", value="${n}")),
    )
    assert (out["status"], results(out)) == ("failed", {})
