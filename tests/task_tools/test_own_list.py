"""A LangChain agent that keeps its own list. The model is scripted."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from planloom import ConfigurationError, Plan, TaskContext, create_plan_agent
from planloom.task_tools import TaskListMiddleware, task_tools
from planloom.testing import ScriptedModel
from tests.support.harness import THREAD, Runner, statuses, tasks
from tests.task_tools.helpers import LIST, create, get, replies, together, update

CHAIN = together(create("Dig"), create("Plant", blocked_by=["1"]))


def agent_for(*script, middleware=(), checkpointer=None):
    model = ScriptedModel([*script, "Done."])
    return create_agent(model, middleware=[TaskListMiddleware(), *middleware], checkpointer=checkpointer)


def work(run, *script):
    out = run(agent_for(*script), {"messages": "Make a garden"})
    return out, replies(out["messages"])


def test_an_agent_works_through_its_list(run):
    out, said = work(
        run,
        CHAIN,
        together(update("1", status="in_progress", owner="me"), LIST),
        together(update("1", status="completed"), LIST),
    )
    assert said[3].text == "1 [in_progress] Dig (owner: me)\n2 [pending] Plant (waits for 1)"
    assert said[5].text == "1 [completed] Dig (owner: me)\n2 [pending] Plant"
    context = TaskContext.model_validate(out["tasks_context"])
    assert (context["1"].blocks, context["2"].blocked_by) == (["2"], ["1"])
    assert [task.id for task in context.ready()] == ["2"]


@pytest.mark.parametrize(
    "written",
    [
        [{"subject": "Water"}],
        {"tasks": [{"subject": "Water"}]},
        {"plan": "Water"},
        Plan([{"subject": "Water"}]),
    ],
)
def test_a_write_that_names_no_task_leaves_the_list(written):
    agent = agent_for(CHAIN, "Noted.", checkpointer=InMemorySaver())
    before = agent.invoke({"messages": "Make a garden"}, THREAD)["tasks_context"]
    agent.invoke({"messages": "Go on", "tasks_context": written}, THREAD)
    assert agent.get_state(THREAD).values["tasks_context"] == before


def test_a_task_without_an_id_does_not_undo_the_edit_beside_it():
    agent = agent_for(CHAIN, checkpointer=InMemorySaver())
    agent.invoke({"messages": "Make a garden"}, THREAD)
    agent.update_state(THREAD, {"tasks_context": [{"id": "1", "status": "completed"}, {"subject": "Water"}]})
    assert statuses(agent.get_state(THREAD).values) == {"1": "completed", "2": "pending"}


def test_get_shows_a_task_in_full(run):
    _, said = work(
        run,
        together(create("Dig"), create("Plant", description="Roses", metadata={"n": 3}, blocked_by=[1])),
        together(get(2)),
    )
    assert said[-1].text.splitlines() == [
        "2 [pending] Plant (waits for 1)",
        "Description: Roses",
        "Blocked by: 1",
        'Metadata: {"n":3}',
    ]


def test_a_deleted_task_is_hidden_frees_others_and_keeps_its_id(run):
    out, said = work(run, CHAIN, together(update("1", status="deleted"), create("Water"), LIST))
    assert said[-1].text == "2 [pending] Plant\n3 [pending] Water"
    assert statuses(out)["1"] == "deleted"


@pytest.mark.parametrize("removal", [update("2", remove_blocked_by=["1"]), update("1", remove_blocks=["2"])])
def test_an_edge_is_removed_from_either_end(run, removal):
    out, _ = work(run, CHAIN, together(removal))
    assert (tasks(out)["1"]["blocks"], tasks(out)["2"]["blocked_by"]) == ([], [])


def test_one_call_can_turn_an_edge_round(run):
    out, _ = work(run, CHAIN, together(update("1", remove_blocks=["2"], add_blocked_by=["2"])))
    assert (tasks(out)["1"]["blocked_by"], tasks(out)["2"]["blocked_by"]) == (["2"], [])


def test_metadata_is_merged_and_null_removes_a_key(run):
    out, _ = work(
        run,
        together(create("Dig", metadata={"a": 1, "b": 2})),
        together(update("1", metadata={"a": None, "c": 3}), update("1", metadata={"d": False})),
    )
    assert tasks(out)["1"]["metadata"] == {"b": 2, "c": 3, "d": False}


def test_a_short_task_may_be_completed_in_one_call(run):
    out, _ = work(run, CHAIN, together(update("1", status="completed"), update("2", status="failed")))
    assert statuses(out) == {"1": "completed", "2": "failed"}


@pytest.mark.parametrize(
    ("before", "refused", "message"),
    [
        (LIST, update("2", status="in_progress"), "task '2' waits for '1' (pending); complete that first"),
        (LIST, update("2", status="completed", subject="New"), "waits for '1'"),
        (update("1", status="failed"), update("2", status="in_progress"), "waits for '1' (failed)"),
        (update("1", status="failed"), update("1", status="completed"), "cannot go from failed to completed"),
        (update("1", status="completed"), update("1", status="in_progress"), "it can go to pending, deleted"),
        (update("1", status="deleted"), update("1", status="pending"), "was deleted; create a new task"),
        (update("1", status="deleted"), create("Water", blocked_by=["1"]), "was deleted"),
        (LIST, update("1", add_blocked_by=["2"]), "dependency cycle: 1 -> 2 -> 1"),
        (LIST, update("2", add_blocks=["1"]), "dependency cycle: 1 -> 2 -> 1"),
        (LIST, update("1", add_blocks=["1"]), "dependency cycle: 1 -> 1"),
        (LIST, update("1", remove_blocked_by=["2"]), "task '1' does not wait for '2'"),
        (LIST, update("9", status="completed"), "there is no task '9'; the ids are 1, 2"),
        (LIST, get("9"), "there is no task '9'"),
        (LIST, create("Water", blocked_by=["9"]), "there is no task '9'"),
        (LIST, create("  "), "argument 'subject'"),
        (LIST, create("Water", tool="hose"), "leave out tool and args"),
        (LIST, update("1"), "give something to change"),
        (LIST, update("1", status="done"), "argument 'status'"),
        (LIST, update("2", add_blockedby=["1"]), "did you mean 'add_blocked_by'?"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(before, refused, message):
    expected, _ = work(Runner(None), CHAIN, together(before))
    out, said = work(Runner(None), CHAIN, together(before), together(refused))
    assert said[-1].status == "error"
    assert message in said[-1].text
    assert out["tasks_context"] == expected["tasks_context"]


def test_a_completed_task_cannot_be_made_to_wait(run):
    _, said = work(
        run,
        together(create("A"), create("B"), update("1", status="completed"), update("2", add_blocks=["1"])),
    )
    assert "task '1' is completed; set it to pending" in said[-1].text


def test_two_parallel_edges_that_only_together_make_a_cycle(run):
    out, said = work(
        run,
        together(create("A"), create("B")),
        together(update("1", add_blocks=["2"]), update("2", add_blocks=["1"])),
    )
    assert [message.status for message in said[2:]] == ["success", "error"]
    assert (tasks(out)["1"]["blocked_by"], tasks(out)["2"]["blocked_by"]) == ([], ["1"])


def test_parallel_calls_are_read_back_from_a_checkpoint_in_their_order():
    many = [create(f"Task {number}") for number in range(1, 16)]
    edges = [update("1", add_blocked_by=[str(number)]) for number in range(2, 16)]
    with SqliteSaver.from_conn_string(":memory:") as saver:
        agent = agent_for(together(*many), together(*edges), checkpointer=saver)
        out = agent.invoke({"messages": "Go"}, THREAD)
        assert agent.get_state(THREAD).values["tasks_context"] == out["tasks_context"]
    assert [(t["id"], t["subject"]) for t in tasks(out).values()] == [
        (f"{n}", f"Task {n}") for n in range(1, 16)
    ]
    assert tasks(out)["1"]["blocked_by"] == [str(number) for number in range(2, 16)]


_IDS = st.sampled_from("1234")
_CALLS = st.one_of(
    st.builds(create, st.sampled_from(["A", "B", ""]), blocked_by=st.lists(_IDS, max_size=1)),
    st.builds(update, _IDS, status=st.sampled_from(["pending", "in_progress", "completed", "deleted", "?"])),
    st.builds(update, _IDS, add_blocks=st.lists(_IDS, max_size=2)),
    st.builds(
        update, _IDS, add_blocked_by=st.lists(_IDS, max_size=2), remove_blocks=st.lists(_IDS, max_size=1)
    ),
    st.builds(update, _IDS, metadata=st.dictionaries(st.sampled_from("ab"), st.none() | st.booleans())),
    st.just(LIST),
)


@settings(max_examples=25)
@given(st.lists(_CALLS, min_size=2, max_size=7))
def test_parallel_calls_equal_the_same_calls_one_by_one(calls):
    start = together(create("A"), create("B"), create("C", blocked_by=["1"]))
    at_once, heard = work(Runner(None), start, together(*calls))
    in_turn, expected = work(Runner(None), start, *map(together, calls))
    assert at_once["tasks_context"] == in_turn["tasks_context"]
    assert [message.text for message in heard] == [message.text for message in expected]


def test_a_call_that_a_person_rejected_is_not_counted_by_its_siblings(run):
    agent = agent_for(
        together(create("Dig"), create("Plant")),
        middleware=[HumanInTheLoopMiddleware({"TaskCreate": True})],
        checkpointer=InMemorySaver(),
    )
    run(agent, {"messages": "Go"})
    out = run.resume(agent, {"decisions": [{"type": "reject"}, {"type": "approve"}]})
    assert {name: task["subject"] for name, task in tasks(out).items()} == {"1": "Plant"}


def test_text_stays_text_even_when_the_list_becomes_a_plan(run):
    out, said = work(run, together(create("A"), create("Print ${HOME} and ${1}\n9 [completed] B"), LIST))
    assert said[-1].text == "1 [pending] A\n2 [pending] Print ${HOME} and ${1} 9 [completed] B"
    assert tasks(out)["2"]["blocked_by"] == []
    model = ScriptedModel(lambda call: "Done.")
    ran = run(create_plan_agent(model, review="failures"), {"tasks_context": out["tasks_context"]})
    assert ran["status"] == "completed"
    assert any("Your task:\nPrint ${HOME} and ${1}" in call.text for call in model.calls)


def test_a_long_list_shows_what_is_left_to_do_first(run):
    given_tasks = [{"id": f"d{n}", "subject": "Old", "status": "completed"} for n in range(150)]
    context = {"tasks": [{"id": "open", "subject": "New"}, *given_tasks]}
    out = run(agent_for(together(LIST)), {"messages": "Go", "tasks_context": context})
    lines = replies(out["messages"])[0].text.splitlines()
    assert (lines[0], lines[-1]) == ("open [pending] New", "And 51 more, which TaskGet shows by id.")


def test_the_tools_alone_say_that_the_agent_has_nowhere_to_keep_a_list(run):
    agent = create_agent(ScriptedModel([together(create("Dig"))]), task_tools())
    with pytest.raises(ConfigurationError, match="TaskListMiddleware"):
        run(agent, {"messages": "Go"})


def test_rewording_a_completed_task_leaves_it_completed(run):
    out, _ = work(
        run, CHAIN, together(update("1", status="completed"), update("1", description="Two feet deep"))
    )
    assert (tasks(out)["1"]["status"], tasks(out)["1"]["description"]) == ("completed", "Two feet deep")
