"""A process that answers a paused payment: `python -m tests.durability.answering DATABASE LEDGER ID AMOUNT`.

It says "ready", answers when it is sent a line, and then says how that went. An amount of 0 is a crash in the call.
"""

import os
import sys
from pathlib import Path

from langgraph.types import Command

from planloom import InputError, create_plan_agent
from tests.durability.storage import Postgres, Sqlite
from tests.support.harness import THREAD, Runner


def paying_agent(ledger, saver, *, crashes=False):
    def pay(amount: int) -> str:
        """Pay."""
        with Path(ledger).open("a") as file:
            print(amount, file=file)
        if crashes:
            os._exit(9)
        return "paid"

    return create_plan_agent(None, [pay], interrupt_on={"pay": True}, checkpointer=saver)


def paying(amount):
    return {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": amount}}}


def main(address, ledger, request, amount):
    with (Postgres if "://" in address else Sqlite)(address).open(Runner(None)) as opened:
        agent = paying_agent(ledger, opened["checkpointer"], crashes=amount == "0")
        print("ready", flush=True)
        input()
        try:
            print(agent.invoke(Command(resume={request: paying(int(amount))}), THREAD)["status"])
        except InputError:
            print("told")


if __name__ == "__main__":
    main(*sys.argv[1:])
