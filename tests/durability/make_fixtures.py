"""Saves a paused, a killed and a finished run, which every later release must open and resume.

    python -m tests.durability.make_fixtures

It writes the folder of the current state format. Once a release has used that format, leave its folder alone.
"""

import contextlib
import shutil
from pathlib import Path

from planloom import create_plan_agent
from planloom.state.turn import STATE_FORMAT
from tests.durability import killing, orders
from tests.durability.storage import Sqlite

FIXTURES = Path(__file__).with_name("fixtures")
ORDER = 1


def paused(database, ledger):
    """At the second approval, which is inside a model step."""
    config = {"configurable": {"thread_id": str(ORDER)}}
    with killing.runner("sync") as run, database.open(run) as saving:
        agent = orders.build(ledger, **saving)
        [pause] = run(agent, orders.request(ORDER), config)["__interrupt__"]
        run.resume(agent, orders.decide(ledger, pause.value), config)


def killed(database, ledger):
    killing.kill_in_mid_batch(database, ledger, ORDER)


def killed_in_a_call(database, ledger):
    """With a mark in the store, and no outcome."""
    assert killing.in_child(killing.die_charging, database, ledger, ORDER)


def finished(database, ledger):
    with killing.runner("sync") as run, database.open(run) as saving:
        killing.finish(run, orders.build(ledger, **saving), ledger, ORDER)


def program_agent(ledger, **saving):
    def pay(amount: int):
        ledger.write(f"pay {amount}")
        return amount

    guard = {"pay": lambda args: args["amount"] > 20}
    return create_plan_agent(None, [pay], interrupt_on=guard, at_most_once=["pay"], **saving)


def paused_program(database, ledger):
    """In the third round of a loop. The first format has no programs."""
    source = "total = 0\nfor amount in [10, 20, 30]:\n    total += pay(amount)\nanswer(f'Paid {total}.')"
    with killing.runner("sync") as run, database.open(run) as saving:
        config = {"configurable": {"thread_id": str(ORDER)}}
        run(program_agent(ledger, **saving), {"tasks_context": {"program": source}}, config)


def main():
    folder = FIXTURES / f"format-{STATE_FORMAT}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for make in (paused, killed, killed_in_a_call, finished, paused_program):
        database = Sqlite(folder / f"{make.__name__}.sqlite")
        make(database, orders.Ledger(folder / f"{make.__name__}.jsonl"))
        with contextlib.closing(database.connect()) as connection:
            connection.executescript("PRAGMA journal_mode=DELETE; PRAGMA page_size=1024; VACUUM")


if __name__ == "__main__":
    main()
