"""`planloom prune`, on SQLite and PostgreSQL."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from planloom import AgentState, create_plan_agent
from planloom.adapter.claims import NAMESPACE
from planloom.cli import pruning
from planloom.cli.database import open_database
from planloom.execution.marks import marks_namespace
from planloom.testing import ScriptedModel

NOTE = ("a", "note", {"text": "one"})


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, monkeypatch):
    location = "runs.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    monkeypatch.setenv("PLANLOOM_DB", location)
    return location


@pytest.fixture
def a_month_later(monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=31)

    monkeypatch.setattr(pruning, "datetime", Later)


def on(thread):
    return {"configurable": {"thread_id": thread}}


def threads(result):
    return sorted(row["thread"] for row in result.json)


def test_only_old_finished_runs_go_and_nothing_of_them_stays(planloom, plan, db, a_month_later):
    planloom(*plan(NOTE), "--at-most-once", "note", "--ask-before", "note")
    planloom("resume", "job", "--approve")
    planloom(*plan(NOTE), "--thread", "paused", "--ask-before", "note")
    planloom(*plan(NOTE), "--thread", "planned", "--plan-only")
    planloom(*plan(("a", "fail", {"text": "no"})), "--thread", "failed")
    with open_database(db) as database:
        assert database.store.search(marks_namespace("job"))
        assert database.checkpointer.get_tuple(
            {"configurable": {"thread_id": "job", "checkpoint_ns": NAMESPACE}}
        )

    assert planloom("prune", "--older-than", "32d", "--yes", "--json").json == []
    listed = planloom("prune", "--older-than", "30d", "--dry-run", "--yes")
    assert [line.split()[0] for line in listed.out.splitlines()] == ["THREAD", "job", "failed"]
    unasked = planloom("prune", "--older-than", "30d")
    assert (unasked.code, unasked.out, "--yes" in unasked.err) == (2, listed.out, True)
    assert threads(planloom("prune", "--older-than", "30d", "--yes", "--json")) == ["failed", "job"]

    with open_database(db) as database:
        assert sorted(database.threads()) == ["paused", "planned"]
        assert not database.store.search(marks_namespace("job"))
        if database.lock_folder:  # One for each run that is left, and one for the setup.
            assert len(list(database.lock_folder.iterdir())) == 3
        assert not list(database.checkpointer.list(on("job")))
    assert [planloom("resume", "paused", "--approve").code, planloom("resume", "planned").code] == [0, 0]


def test_an_apps_runs_go_too_but_no_question_and_no_other_graphs(planloom, db, a_month_later):
    with open_database(db, create=True) as database:
        saver = database.checkpointer
        agent = create_plan_agent(ScriptedModel(["ANSWER: Hi.", "QUESTION: Who?"]), checkpointer=saver)
        for thread in ("done", "asks"):
            agent.invoke({"messages": "Hi"}, on(thread))
        other = StateGraph(MessagesState).add_node("node", lambda _: {}).add_edge(START, "node")
        other.compile(saver).invoke({"messages": "Hi"}, on("other"))
        inner = create_plan_agent(ScriptedModel(["ANSWER: Hi."]))
        parent = StateGraph(AgentState).add_sequence([("agent", inner), ("after", lambda _: {})])
        parent = parent.add_edge(START, "agent").compile(saver, interrupt_before=["after"])
        assert parent.invoke({"messages": "Hi", "turn": {"number": 0}}, on("parent"))["status"] == "completed"
    assert threads(planloom("prune", "--older-than", "4w", "--yes", "--json")) == ["done"]


def test_a_run_that_another_process_holds_is_kept(planloom, plan, db, a_month_later):
    planloom(*plan(NOTE))
    with open_database(db) as database, database.claim("job"):
        assert "Kept job, which is in use" in planloom("prune", "--older-than", "1d", "--yes").err
    assert planloom("show", "job").code == 0


@pytest.mark.parametrize(("reply", "pauses", "left"), [("", False, 1), ("y", False, 0), ("y", True, 1)])
def test_a_person_is_asked_and_a_run_taken_up_meanwhile_is_kept(
    planloom, plan, a_month_later, monkeypatch, reply, pauses, left
):
    def answer(prompt):
        assert "1 finished run" in prompt
        if pauses:
            planloom(*plan(NOTE), "--ask-before", "note")
        return reply

    planloom(*plan(NOTE))
    monkeypatch.setattr(pruning, "at_terminal", lambda: True)
    monkeypatch.setattr(pruning, "read_line", answer)
    assert planloom("prune", "--older-than", "1d").code == 0
    assert len(planloom("runs", "--json").json) == left


@pytest.mark.parametrize("age", ["30", "-1d", "1y", "6m", "", "1.5d", "9" * 20 + "d"])
def test_an_age_that_is_not_clear_is_refused(planloom, age):
    result = planloom("prune", f"--older-than={age}", "--yes")
    assert (result.code, "--older-than" in result.err) == (2, True)


def test_no_database_is_made(planloom):
    assert planloom("prune", "--older-than", "30d", "--json").json == []
    assert not Path(".planloom").exists()
