"""What the nodes have in common."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime

from planloom.runtime.driver import Driver
from planloom.runtime.meter import BudgetSpentError
from planloom.runtime.twin import Twin
from planloom.session.session import CURRENT, Session
from planloom.session.settings import Settings
from planloom.state.agent_state import AgentState, Turn, current_tasks
from planloom.state.progress import todos
from planloom.state.reducers import merge_fields, merge_tasks
from planloom.tasks.records import UNFINISHED, Patch, TaskRecord, as_planned, label
from planloom.tasks.values import digest, shorten

Update = dict[str, Any]
NodeLogic = Callable[[Session], Coroutine[Any, Any, Update]]


def as_node(name: str, logic: NodeLogic, settings: Settings) -> Twin:
    """Give a node its session, and add to its update what every node reports: usage and the todo list."""

    async def run(state: AgentState, config: RunnableConfig, driver: Driver) -> Update:
        session = Session(settings, driver, state, config, get_runtime())
        edited = session.was_edited
        token = CURRENT.set(session)
        try:
            update = await logic(session)
        except BudgetSpentError as spent:
            update = {"turn": Turn(stop=spent.stop)}
        finally:
            CURRENT.reset(token)
        update["turn"] = {
            "step": session.step,
            **({"edited": True} if edited else {}),
            **update.get("turn", {}),
        }
        update["usage"] = session.meter.usage()
        if "tasks_context" in update and "todos" not in update:
            update["todos"] = todos(current_tasks(applied(state, update)))
        return update

    return Twin(name, run)


def applied(state: AgentState, update: Update) -> AgentState:
    """The state as it will be once `update` is written, but for its messages."""
    after = {**state, **update, "messages": state.get("messages", [])}
    after["turn"] = merge_fields(state.get("turn") or {}, [update.get("turn", {})])
    if "tasks_context" in update:
        after["tasks_context"] = merge_tasks(state.get("tasks_context") or {}, [update["tasks_context"]])
    return cast(AgentState, after)


def remaining_plan(state: AgentState) -> list[Patch]:
    """The tasks that have yet to run, as a person is shown them."""
    return [as_planned(task) for task in current_tasks(state) if task["status"] in UNFINISHED]


def plan_digest(state: AgentState) -> str | None:
    """Fingerprint what a person would be approving, or `None` if nothing is left to run."""
    tasks = remaining_plan(state)
    return digest(tasks, state.get("inputs") or {}) if tasks else None


def outline(tasks: Sequence[TaskRecord]) -> list[dict[str, Any]]:
    """Tasks as the `plan` and `revision` events list them."""
    return [
        {key: dict(task)[key] for key in ("id", "tool", "blocked_by", "status", "cause")}
        | {"subject": shorten(label(task), 200)}
        for task in tasks
    ]
