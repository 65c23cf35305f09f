import json
from xml.etree import ElementTree

import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st

from planloom import PlanError, Task, TaskContext, create_plan_agent
from tests.support.harness import TOOLS, call, given, results

STATUSES = ["pending", "in_progress", "completed", "failed", "skipped", "deleted"]
LEGAL = {
    *(("pending", new) for new in ("in_progress", "skipped")),
    *(("in_progress", new) for new in ("completed", "failed")),
    *((old, new) for old in STATUSES if old != "deleted" for new in ("pending", "deleted")),
}


def context_of(*tasks):
    return TaskContext.model_validate({"tasks": tasks})


def ready(context):
    return [task.id for task in context.ready()]


@pytest.mark.parametrize("old", STATUSES)
def test_the_status_machine(old):
    for new in [*STATUSES, "done"]:
        task = Task(id="a", status=old)
        if old == new or (old, new) in LEGAL:
            task.status = new
            assert task.status == new
        else:
            with pytest.raises(PlanError, match=f"task 'a' cannot go from {old} to {new}"):
                task.status = new
            assert task.status == old


@pytest.mark.parametrize("name", ["", "a.b", "a/b", "a\nb", "inputs", "item", "x" * 201])
def test_an_id_that_a_reference_could_not_name_is_refused(name):
    with pytest.raises(ValueError, match=r"an id is|reserved"):
        Task(id=name)


def test_a_misspelt_field_is_refused():
    with pytest.raises(ValueError, match="blocked_bye"):
        Task(id="a", blocked_bye=["b"])


def test_tasks_share_no_defaults():
    first = Task(id="a")
    first.metadata["key"] = 1
    first.blocks.append("b")
    assert (Task(id="b").metadata, Task(id="b").blocks) == ({}, [])


def test_edges_are_the_union_of_both_directions_and_of_references():
    context = context_of(
        {"id": "a", "blocks": ["d"]},
        {"id": "b"},
        {"id": "c"},
        call("d", "echo", value="${c.x}") | {"blocked_by": "b"},
    )
    assert sorted(context["d"].blocked_by) == ["a", "b", "c"]
    assert [context[name].blocks for name in "abcd"] == [["d"], ["d"], ["d"], []]


def test_duplicate_ids_are_refused():
    with pytest.raises(ValueError, match="duplicate task id 'a'"):
        context_of({"id": "a"}, {"id": "a"})


def test_looking_up_a_task():
    context = context_of({"id": "fetch"})
    assert ("fetch" in context, "fetc" in context, context.get("fetc")) == (True, False, None)
    with pytest.raises(PlanError, match="did you mean 'fetch'"):
        context["fetc"]


@pytest.mark.parametrize(
    ("blocker", "frees"),
    [
        ({"status": "in_progress"}, False),
        ({"status": "completed"}, True),
        ({"status": "deleted"}, True),
        ({"status": "failed"}, False),
        ({"status": "failed", "on_error": "continue"}, True),
        ({"status": "skipped", "cause": "dependency"}, False),
        ({"status": "skipped", "cause": "condition"}, True),
    ],
)
def test_which_endings_make_a_dependent_ready(blocker, frees):
    assert ready(context_of({"id": "a", **blocker}, {"id": "b", "blocked_by": ["a"]})) == (
        ["b"] if frees else []
    )


def test_working_through_a_list():
    context = context_of({"id": "a"}, {"id": "b", "blocked_by": ["a"]})
    for name in "ab":
        assert (ready(context), context.is_complete()) == ([name], False)
        context[name].status = "in_progress"
        assert (ready(context), context.is_complete()) == ([], False)
        context[name].status = "completed"
    assert context.is_complete()


def test_ready_sees_a_task_that_was_appended_by_hand():
    context = context_of({"id": "a"})
    context.tasks.append(Task(id="first", blocks=["a"]))
    assert ready(context) == ["first"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda context: context.add(Task(id="a")), "duplicate task id 'a'"),
        (lambda context: context.add(Task(id="c", blocked_by=["z"])), "no task 'z'"),
        (lambda context: context.add(Task(id="c", blocks=["z"])), "no task 'z'"),
        (lambda context: context.add(Task(id="c", description="Use ${z}")), "no task 'z'"),
        (lambda context: context.add(Task(id="c", blocked_by=["c"])), "cycle: c -> c"),
        (lambda context: context.add(Task(id="c", blocked_by=["b"], blocks=["a"])), "cycle"),
        (lambda context: context.link("b", "a"), "cycle: a -> b -> a"),
        (lambda context: context.link("z", "a"), "no task 'z'"),
        (lambda context: context.unlink("a", "b"), "has to wait for it"),
    ],
)
def test_a_refused_change_changes_nothing(change, message):
    context = context_of({"id": "a"}, call("b", "echo", value="${a}"))
    before = context.model_dump()
    with pytest.raises(PlanError, match=message):
        change(context)
    assert context.model_dump() == before


@for_all(st.lists(st.tuples(st.booleans(), st.sampled_from("abcde"), st.sampled_from("abcde")), max_size=15))
def test_edges_agree_and_leave_an_order_after_any_changes(changes):
    context = context_of(*({"id": name} for name in "abcde"))
    expected = set()
    for links, blocker, blocked in changes:
        try:
            (context.link if links else context.unlink)(blocker, blocked)
        except PlanError:
            continue
        (expected.add if links else expected.discard)((blocker, blocked))
    assert sorted((task.id, name) for task in context.tasks for name in task.blocks) == sorted(expected)
    assert sorted((name, task.id) for task in context.tasks for name in task.blocked_by) == sorted(expected)
    while found := context.ready():
        found[0].status = "deleted"
    assert context.is_complete()


def test_a_context_goes_into_a_run_and_comes_out_of_it(run):
    context = TaskContext(metadata={"ticket": 7})
    context.add(Task(id="sum", tool="add", args={"a": 1, "b": 2}))
    context.add(Task(id="each", tool="multiply", args={"a": "${sum}", "b": "${item}"}, for_each=[1, 2]))
    out = run(create_plan_agent(None, TOOLS), {"tasks_context": context})
    after = TaskContext.model_validate(json.loads(json.dumps(out["tasks_context"])))
    assert (after["each"].result, after.metadata, after.is_complete()) == ([3, 6], {"ticket": 7}, True)
    assert [child.result for child in after["each"].children] == [3, 6]
    assert after["sum"].seconds >= 0
    assert (context["sum"].status, context["sum"].seconds) == ("pending", None)


def test_a_failed_task_is_put_back_and_runs_again(run):
    agent = create_plan_agent(None, TOOLS)
    out = run(agent, given(call("sum", "add", a=1, b=2), call("part", "divide", a="${sum}", b=0)))
    context = TaskContext.model_validate(out["tasks_context"])
    context["part"].args["b"] = 2
    context["part"].status = "pending"
    assert results(run(agent, {"tasks_context": context})) == {"sum": 3, "part": 1.5}


def test_a_context_draws_itself():
    context = context_of(
        {"id": "a", "subject": "Dig <deep>"}, {"id": "b", "subject": "Plant", "blocked_by": "a"}
    )
    assert context.to_mermaid().count("-->") == 1
    assert "Plant" in context.to_mermaid()
    assert "Dig <deep>" in "".join(ElementTree.fromstring(context._repr_svg_()).itertext())
