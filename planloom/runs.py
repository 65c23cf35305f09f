"""Looking into a saved run, and redoing part of one."""

from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel

from planloom.adapter.checkpoints import Checkpoints
from planloom.display.usage import by_model
from planloom.errors import ConfigurationError, InputError
from planloom.execution.saved import read_saved
from planloom.graphs.answer_notes import unanswered
from planloom.graphs.entry import REDO
from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking
from planloom.runtime.meter import NO_USAGE, add_usage
from planloom.state.admission import redone
from planloom.state.agent_state import AgentState, all_tasks, current_tasks, turn_of
from planloom.state.reducers import merge_tasks

Agent = Pregel[Any, Any, Any, Any]


def show(agent: Agent, thread: str | RunnableConfig) -> dict[str, Any]:
    """The last turn on a thread, as plain JSON.

    Unlike `get_state`, it includes the tasks that a killed or paused batch had saved.

    Returns:
        `thread`, `turn`, `goal`, `status`, `stop_reason`, `answer`, `inputs`, `usage`, `usage_by_model`,
        `updated_at`; the turn's `tasks`, `revisions`, `programs` (their sources) and `left_out` (the results that
        a model saw cut); `earlier_tasks`; and `waiting_for`, the open interrupts as `id` and `value`.
    """
    return run_blocking(_show(BLOCKING, agent, thread))


async def ashow(agent: Agent, thread: str | RunnableConfig) -> dict[str, Any]:
    """The async form of `show`."""
    return await _show(AWAITING, agent, thread)


def redo(agent: Agent, thread: str | RunnableConfig, task_id: str, **options: Any) -> dict[str, Any]:
    """Run a task of a finished turn again, with everything that depends on it and nothing else.

    It is a new turn, so approvals are asked again and `at_most_once` calls may start again. `options` go to
    `invoke`. To stream it, pass `{"redo": task_id}` to `stream`.
    """
    return run_blocking(_redo(BLOCKING, agent, thread, task_id, options))


async def aredo(agent: Agent, thread: str | RunnableConfig, task_id: str, **options: Any) -> dict[str, Any]:
    """The async form of `redo`."""
    return await _redo(AWAITING, agent, thread, task_id, options)


def _config(thread: str | RunnableConfig) -> RunnableConfig:
    return thread if isinstance(thread, dict) else {"configurable": {"thread_id": str(thread)}}


async def _show(driver: Driver, agent: Agent, thread: str | RunnableConfig) -> dict[str, Any]:
    if not isinstance(agent.checkpointer, BaseCheckpointSaver):
        raise ConfigurationError("The agent has no checkpointer, so it has no saved runs.")
    config = _config(thread)
    thread_id = str(config["configurable"]["thread_id"])
    snapshot = await driver.method(agent, "get_state", config)
    if snapshot.created_at is None:
        raise InputError(f"There is no run with the thread id {thread_id!r}.")
    state = cast(AgentState, dict(snapshot.values))
    turn = turn_of(state)
    status = "running" if snapshot.next or snapshot.tasks else state.get("status", "running")
    usage = state.get("usage") or {}
    checkpoints = Checkpoints(agent.checkpointer, thread_id, driver)
    if status == "running":
        saved = await read_saved(checkpoints, turn.batch_key)
        patches = saved.patches(all_tasks(state))
        state["tasks_context"] = cast(Any, merge_tasks(state.get("tasks_context") or {}, [patches]))
        usage = add_usage(usage, saved.usage())
    is_named = config["configurable"].get("checkpoint_id")  # A named checkpoint shows answered requests too.
    pauses = snapshot.interrupts if is_named else await unanswered(checkpoints, snapshot)
    opening = turn.incoming  # The planner has not taken up the newest request yet.
    tasks = [] if opening else current_tasks(state)
    own = {task["id"] for task in tasks}
    revisions = [] if opening else (state.get("tasks_context") or {}).get("revisions", [])
    messages = state.get("messages", [])
    return {
        "thread": thread_id,
        "turn": turn.number + bool(opening),
        "goal": opening["goal"] if opening else turn.goal,
        "status": status,
        "stop_reason": None if status == "running" else state.get("stop_reason"),
        "answer": str(messages[-1].text) if status != "running" and messages else None,
        "inputs": state.get("inputs") or {},
        "usage": add_usage(NO_USAGE, {} if opening else usage),
        "usage_by_model": by_model({} if opening else usage),
        "updated_at": snapshot.created_at,
        "tasks": tasks,
        "revisions": [entry for entry in revisions if entry["turn"] == turn.number],
        "programs": [] if opening else [each["program"] for each in turn.rounds if each["program"]],
        "left_out": [] if opening else state.get("left_out") or [],
        "earlier_tasks": [task for task in all_tasks(state) if task["id"] not in own],
        "waiting_for": [{"id": pause.id, "value": pause.value} for pause in pauses],
    }


def check_redo(run: dict[str, Any], task_id: str) -> None:
    """Refuse a redo before it is sent, because any new input would cancel what the thread is waiting for."""
    if run["status"] == "running":
        raise InputError(
            f"The run on thread {run['thread']!r} has not ended. Resume it before you redo a task."
        )
    redone(run["tasks"], task_id, run["turn"] + 1)


async def _redo(
    driver: Driver, agent: Agent, thread: str | RunnableConfig, task_id: str, options: dict[str, Any]
) -> dict[str, Any]:
    check_redo(await _show(driver, agent, thread), task_id)
    out: dict[str, Any] = await driver.method(agent, "invoke", {REDO: task_id}, _config(thread), **options)
    return out
