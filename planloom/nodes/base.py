"""What the nodes have in common."""

from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime

from planloom.adapter.run_config import step_of
from planloom.runtime.driver import Driver
from planloom.runtime.meter import BudgetSpentError, Meter
from planloom.runtime.node import SyncAsyncNode
from planloom.session.session import Session
from planloom.session.settings import Settings
from planloom.state.agent_state import AgentState, Update, applied, current_tasks, turn_of
from planloom.state.progress import todos
from planloom.state.turn import Turn

_MOST_CUTS_LISTED = 100

NodeLogic = Callable[[Session], Coroutine[Any, Any, Update]]


def as_node(name: str, logic: NodeLogic, settings: Settings) -> SyncAsyncNode:
    """Give a node its session, and add to its update what every node reports: usage and the todo list."""

    async def run(state: AgentState, config: RunnableConfig, driver: Driver) -> Update:
        used = {} if turn_of(state).incoming else state.get("usage") or {}
        session = Session(settings, driver, state, config, get_runtime(), Meter(settings.limits, used))
        try:
            with session.as_current():
                update = await logic(session)
        except BudgetSpentError as spent:
            update = {"turn": Turn.stopped(spent.stop)}
        update["turn"] = Turn.visited(step_of(config), found_edited=session.was_edited) | update.get(
            "turn", {}
        )
        update["usage"] = session.meter.usage()
        if session.left_out or (turn_of(state).incoming and state.get("left_out")):
            update["left_out"] = _left_out(session)
        if "tasks_context" in update and "todos" not in update:
            update["todos"] = todos(current_tasks(applied(state, update)))
        return update

    return SyncAsyncNode(name, run)


def _left_out(session: Session) -> list[dict[str, Any]]:
    """The turn's results that a model was shown only in part, the latest of them."""
    earlier = [] if session.turn.incoming else session.state.get("left_out") or []
    cuts = [{"task": path, "shown": shown, "size": size} for path, (shown, size) in session.left_out.items()]
    return [*(cut for cut in earlier if cut["task"] not in session.left_out), *cuts][-_MOST_CUTS_LISTED:]
