"""Runs that earlier releases saved still open and resume. `make_fixtures` made them, with a scripted model."""

import shutil
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from planloom import create_plan_agent
from planloom.graphs import lease
from planloom.state.turn import STATE_FORMAT
from tests.durability import killing, orders, owned_payment
from tests.durability.make_fixtures import FIXTURES, ORDER, program_agent
from tests.durability.storage import Sqlite, show
from tests.support.harness import THREAD, TOOLS, answer, call, given, requests, results

CONFIG = {"configurable": {"thread_id": str(ORDER)}}


@pytest.fixture(params=range(1, STATE_FORMAT + 1), ids="format-{}".format)
def saved(request, name, run, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.1)  # A killed run's claim is from another machine.
    folder = shutil.copytree(FIXTURES / f"format-{request.param}", tmp_path / "copy")
    ledger = orders.Ledger(folder / f"{name}.jsonl")
    before = ledger.counts()
    with Sqlite(folder / f"{name}.sqlite").open(run) as saving:
        agent = orders.build(ledger, **saving)
        yield SimpleNamespace(
            agent=agent, ledger=ledger, new=lambda: set(ledger.counts() - before), old=set(before)
        )


@pytest.mark.parametrize(
    ("name", "completed", "asks", "again"),
    [
        ("paused", 6, ["notify"], set()),
        ("killed", 3, [], {"1 price washer"}),
        ("killed_in_a_call", 5, [], set()),
        ("finished", 8, [], set()),
    ],
)
def test_a_saved_run_opens_and_ends_right(saved, run, completed, asks, again):
    shown = show(run, saved.agent, CONFIG)
    assert [task["status"] for task in shown["tasks"]].count("completed") == completed
    assert [pause["value"]["action_requests"][0]["name"] for pause in shown["waiting_for"]] == asks

    ended = killing.finish(run, saved.agent, saved.ledger, ORDER)
    assert orders.faults(saved.ledger.read(), ORDER, ended["answer"]) == []
    assert (ended["status"], saved.new() & saved.old) == ("completed", again)


@pytest.mark.parametrize("name", ["killed_in_a_call"])
def test_a_saved_mark_still_holds_its_call(saved, run):
    [(name, about)] = requests(run(saved.agent, None, CONFIG))
    assert (name, about["tool"], saved.new()) == ("unknown_outcome", "charge", set())


def test_so_does_one_that_an_owner_filed_under_its_own_turn(run, tmp_path):
    saved, paid = shutil.copy(FIXTURES / "format-1" / "killed_in_an_owner.sqlite", tmp_path / "copy"), []
    with Sqlite(saved).open(run) as saving:
        out = run(owned_payment.build(lambda: paid.append(1), **saving), None, owned_payment.THREAD)
    assert ([name for name, _ in requests(out)], paid) == (["unknown_outcome"], [])


def test_an_answer_goes_on_with_a_run_whose_release_noted_no_answers(run, tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1", tmp_path / "copy")
    with Sqlite(folder / "killed_in_a_call.sqlite").open(run) as saving:
        agent = orders.build(orders.Ledger(folder / "killed_in_a_call.jsonl"), **saving)
        assert [name for name, _ in requests(run.resume(agent, True, CONFIG))] == ["unknown_outcome"]


@pytest.mark.parametrize("name", ["finished"])
def test_a_finished_run_can_be_redone_and_followed(saved, run):
    assert answer(run(saved.agent, {"redo": "ship"}, CONFIG)) == orders.right_answer(ORDER)
    assert saved.new() == {"1 ship road"}
    assert requests(run(saved.agent, orders.request(2), CONFIG)) == [("charge", {"order": 2, "amount": 37})]


@pytest.mark.parametrize("number", range(2, STATE_FORMAT + 1))
def test_a_program_that_was_saved_in_a_loop_goes_on(number, run, tmp_path):
    folder = shutil.copytree(FIXTURES / f"format-{number}", tmp_path / "copy")
    ledger = orders.Ledger(folder / "paused_program.jsonl")
    with Sqlite(folder / "paused_program.sqlite").open(run) as saving:
        assert answer(run.resume(program_agent(ledger, **saving), True, CONFIG)) == "Paid 60."
    assert ledger.counts() == {"pay 10": 1, "pay 20": 1, "pay 30": 1}


def test_a_run_that_goes_on_moves_to_todays_format_so_that_an_earlier_release_refuses_it(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1", tmp_path / "copy")
    with killing.runner("sync") as run, Sqlite(folder / "killed.sqlite").open(run) as saving:
        agent = orders.build(orders.Ledger(folder / "killed.jsonl"), **saving)
        run(agent, None, CONFIG)
        assert agent.get_state(CONFIG).values["turn"]["format"] == STATE_FORMAT


def test_a_snapshot_of_tasks_that_lack_later_fields_goes_on(run):
    """A thread stores its whole list of tasks if an edit begins it, and after every thousand writes."""
    saver = InMemorySaver()
    agent = create_plan_agent(None, TOOLS, checkpointer=saver)
    agent.update_state(THREAD, given(call("a", "echo", value=1)))
    saved = saver.get_tuple(THREAD)
    [task] = saved.checkpoint["channel_values"]["tasks_context"].value["tasks"]
    del task["listing"], task["block"]
    root = {"configurable": THREAD["configurable"] | {"checkpoint_ns": ""}}
    saver.put(root, saved.checkpoint, saved.metadata, saved.checkpoint["channel_versions"])
    assert results(run(agent, None)) == {"a": 1}
