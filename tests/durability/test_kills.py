"""Real processes, ended by SIGKILL. The models are scripted."""

import functools
import time
import uuid

import pytest
from langchain_core.messages import ToolMessage

from benchmarks import crashes
from planloom import create_plan_agent
from planloom.testing import ScriptedModel, tool_call
from tests.durability import fans, killing, orders
from tests.durability.storage import Sqlite, show
from tests.support import services
from tests.support.harness import call, given, requests, results

on_disk = pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def ledger(tmp_path):
    return orders.Ledger(tmp_path / "ledger")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize(("runs", "count"), [("order", 6), ("fan", 8), ("full disk", 2)])
def test_runs_cut_short_at_seeded_points_end_right(kind, runs, count):
    if kind == "postgres":
        services.require(services.POSTGRES)
    findings = crashes.measure({runs: count}, [kind])
    assert findings.faults == []
    assert findings.totals[f"crashes: {runs}, {kind}"] >= count


def test_the_judge_of_a_fan_sees_each_kind_of_fault():
    entries = [{"label": label, "value": 1} for label in ("send 0", "use 0", "send 0", "use 0", "send 0")]
    kills = [(2, {"send 0"}), (4, set())]
    assert crashes.repeats_by_kill(entries, kills) == {0: 2, 1: 1}
    faults = fans.Fan("flat", 2, 1, False).faults(
        [*entries, {"label": "run ended", "pairs": [[2, 1]]}], kills
    )
    assert {fault.split(":")[0] for fault in faults} == {
        "saved, and run again",
        "given another result of its source",
        "never run",
    }


def test_the_judge_sees_each_kind_of_fault():
    labels = ["1 parts", "1 parts", "1 charge", "1 charge"]
    entries = [{"label": label, "key": index} for index, label in enumerate(labels)]
    assert {fault.split(":")[0] for fault in orders.faults(entries, 1, "Done.", [(1, {"1 parts"})])} == {
        "wrong answer",
        "saved, and run again",
        "at_most_once, and started twice",
        "run without approval",
        "idempotency key changed",
        "never run",
    }


@on_disk
def test_show_has_what_a_killed_batch_saved(database, run, ledger):
    killing.kill_in_mid_batch(database, ledger, 1)
    with database.open(run) as saving:
        agent = orders.build(ledger, **saving)
        shown = show(run, agent, "1")
        found = {task["id"]: task for task in shown["tasks"]}
        assert (shown["status"], shown["answer"], shown["usage"]["tool_calls"]) == ("running", None, 8)
        assert [found[name]["status"] for name in ("parts", "prices", "total")] == [
            "completed",
            "in_progress",
            "pending",
        ]
        assert {child["id"]: child["result"]["value"] for child in found["prices"]["children"]} == {
            "0": 4,
            "2": 5,
        }
        ended = killing.finish(run, agent, ledger, 1)

    assert orders.faults(ledger.read(), 1, ended["answer"]) == []
    assert {label for label, count in ledger.counts().items() if count > 1} == {"1 price washer"}


def _pay_agent(ledger, after_paying, saving):
    """Neither `quote` nor the model says the same thing twice."""

    def quote():
        """Quote a price."""
        return uuid.uuid4().hex

    def pay(memo: str):
        """Pay."""
        ledger.write("pay", memo=memo)
        after_paying()
        return "paid"

    def step(asked):
        return "paid" if isinstance(asked.messages[-1], ToolMessage) else tool_call("pay", memo=quote())

    model = ScriptedModel(executor=step, summarizer=["Done."])
    return create_plan_agent(model, [quote, pay], review="failures", at_most_once=["pay"], **saving)


def _die_paying(database, ledger, tasks, lagging):
    """Pay and die, while the checkpointer's `lagging` method has not caught up."""
    with killing.runner("sync") as run, database.open(run) as saving:
        saver = saving["checkpointer"]
        write = getattr(saver, lagging)

        @functools.wraps(write)
        def lag(config, *args, **kwargs):
            if lagging == "put" or config["configurable"]["checkpoint_ns"]:
                time.sleep(0.1 if lagging == "put" else 0.5)
            return write(config, *args, **kwargs)

        setattr(saver, lagging, lag)
        run(_pay_agent(ledger, killing.die, saving), given(*tasks))


@pytest.mark.parametrize(
    ("tasks", "lagging"),
    [
        ([call("p", "pay", memo="rent")], "put"),
        ([call("q", "quote"), call("p", "pay", memo="${q}")], "put_writes"),
        ([{"id": "p", "subject": "Pay the rent"}], "put_writes"),
    ],
    ids=["the turn", "a result", "a model reply"],
)
def test_a_slow_save_of_what_led_to_a_call_does_not_repeat_it(tmp_path, run, ledger, tasks, lagging):
    database = Sqlite(tmp_path / "runs.db")
    assert killing.in_child(_die_paying, database, ledger, tasks, lagging)
    [first] = ledger.read()
    with database.open(run) as saving:
        agent = _pay_agent(ledger, lambda: None, saving)
        [(name, about)] = requests(run(agent, None))
        assert (name, about["args"]) == ("unknown_outcome", {"memo": first["memo"]})
        edited = {"name": name, "args": {"result": "paid"}}
        out = run.resume(agent, {"decisions": [{"type": "edit", "edited_action": edited}]})
    assert (results(out)["p"], ledger.read()) == ("paid", [first])


def test_a_new_request_keeps_what_the_killed_turn_saved(tmp_path, run, ledger):
    database = Sqlite(tmp_path / "runs.db")
    killing.kill_in_mid_batch(database, ledger, 1)
    with database.open(run) as saving:
        agent = orders.build(ledger, **saving)
        run(agent, orders.request(2), {"configurable": {"thread_id": "1"}})
        earlier = show(run, agent, "1")["earlier_tasks"]
    assert "parts" in [task["tool"] for task in earlier if task["status"] == "completed"]
    assert ledger.counts()["1 price washer"] == 1
