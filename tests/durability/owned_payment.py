"""A run that died in a payment by its owner, where both agents name the tool in `at_most_once`.

The first release filed that mark under the owner's turn. Its fixture was saved by running this file under that
release, with the database's path as the argument.
"""

import contextlib
import sqlite3
import sys

from langchain_core.tools import StructuredTool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore

from planloom import Plan, Planner, create_plan_agent

THREAD = {"configurable": {"thread_id": "1"}}


class Pays(Planner):
    def create_plan(self, goal, tools, state):
        return Plan([{"id": "pay", "tool": "pay", "args": {}}])


def build(pay, **saving):
    tools = [StructuredTool.from_function(pay, name="pay", description="Pay.")]
    clerk = create_plan_agent(None, tools, planner=Pays(), at_most_once=["pay"])
    return create_plan_agent(None, tools, agents={"clerk": clerk}, at_most_once=["pay"], **saving)


def save(path):
    def die():
        raise KeyboardInterrupt

    def connect():
        return sqlite3.connect(path, check_same_thread=False, isolation_level=None)

    with contextlib.closing(connect()) as checkpoints, contextlib.closing(connect()) as marks:
        (store := SqliteStore(marks)).setup()
        agent = build(die, checkpointer=SqliteSaver(checkpoints), store=store)
        with contextlib.suppress(KeyboardInterrupt):
            agent.invoke(
                {"tasks_context": {"tasks": [{"id": "a", "subject": "Pay", "owner": "clerk"}]}}, THREAD
            )
    with contextlib.closing(connect()) as connection:
        connection.executescript("PRAGMA journal_mode=DELETE; PRAGMA page_size=1024; VACUUM")


if __name__ == "__main__":
    save(sys.argv[1])
