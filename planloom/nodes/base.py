"""What the nodes have in common."""

import copy
from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.runtime import get_runtime
from langgraph.types import Command, Send

from planloom.adapter.answers import drop_repeated_answer, step_answered_above
from planloom.adapter.run_config import follows_directly, step_of
from planloom.calls.effects import unpack
from planloom.errors import InputError
from planloom.plans.plan import plain
from planloom.runtime.driver import Driver
from planloom.runtime.meter import BudgetSpentError, Meter
from planloom.runtime.node import SyncAsyncNode
from planloom.session.journal import Journal, conversation_in
from planloom.session.session import Session
from planloom.session.settings import Settings
from planloom.state.agent_state import AgentState, Update, applied, current_tasks, turn_of
from planloom.state.progress import about_to_start, todos
from planloom.state.turn import Turn
from planloom.tasks.records import has_a_turn

_MOST_CUTS_LISTED = 100
_LEADS_TO_A_BATCH = ("planner", "replanner", "approval")

NodeLogic = Callable[[Session], Coroutine[Any, Any, Update]]


def as_node(name: str, logic: NodeLogic, settings: Settings) -> SyncAsyncNode:
    """Give a node its session, and add to its update what every node reports: usage and the todo list."""

    async def run(state: AgentState, config: RunnableConfig, driver: Driver) -> Update | Command[Any]:
        drop_repeated_answer()  # Several hooks may ask in this one node.
        if name != "planner":
            _check_was_opened(turn_of(state), config)
        used = {} if turn_of(state).incoming else state.get("usage") or {}
        journal = Journal(settings.app, state)
        journal.opens_a_turn = name == "planner"
        if settings.tool_messages:
            state = state | {"messages": conversation_in(journal.messages, turn_of(state))}
        meter = Meter(settings.limits, used)
        session = Session(settings, driver, state, config, get_runtime(), meter, journal=journal)
        try:
            with session.as_current():
                await _withdraw_a_parents_answer(session)
                update = await logic(session)
        except GraphInterrupt:
            await _withdraw_a_parents_answer(session)  # Again: the parent may have saved it only since.
            raise
        except BudgetSpentError as spent:
            update = {"turn": Turn.stopped(spent.stop)}
        visited = session.turn.visited(step_of(config), found_edited=session.was_edited)
        update["turn"] = visited | update.get("turn", {})
        update["turn"] |= journal.turn
        if (goal := journal.new_request()) and update["turn"].get("goal", session.turn.goal):
            update["turn"] |= Turn.restated(goal)
        inputs = update.get("inputs", state.get("inputs")) or {}
        update["turn"] |= turn_of(applied(state, {"turn": update["turn"]})).inputs_seen(inputs)
        update["usage"] = session.meter.usage()
        if session.left_out or (turn_of(state).incoming and state.get("left_out")):
            update["left_out"] = _left_out(session)
        if settings.tool_messages and name in _LEADS_TO_A_BATCH:
            update["todos"] = todos(about_to_start(applied(state, update)))
        elif "tasks_context" in update and "todos" not in update:
            update["todos"] = todos(current_tasks(applied(state, update)))
        if name == "summarizer" and session.turn.handoff is not None:
            return _handoff(unpack(session.turn.handoff), applied(state, update))
        return _joined(update, journal.changes())

    return SyncAsyncNode(name, run)


def _check_was_opened(turn: Turn, config: RunnableConfig) -> None:
    """The run would pass over the request, and end as completed. The edit itself is sound if an input follows it."""
    has_visited = turn.last_step > 0  # On a new thread, step 0 is the edit's own.
    if turn.is_unopened and not (has_visited and follows_directly(config, turn.last_step)):
        raise InputError(
            "An edit of the state has skipped the planner, which has yet to open the turn. Send a new input, or "
            'go back to the planner with update_state(config, {}, as_node="__start__").'
        )


def _handoff(handoff: dict[str, Any], state: AgentState) -> Command[Any]:
    """LangGraph gives the parent none of the agent's output, but it must learn how the turn ended.

    If it gave the plan or gets it, it must also learn that this has run.
    """
    update = handoff["update"]
    if isinstance(update, dict | None):
        update = dict(update or {})
        ending = {"status": state["status"], "stop_reason": state["stop_reason"]}
        # A tool that passes on the whole state saw it before the turn had ended.
        is_stale = update.get("status") == "running" and "stop_reason" in update
        update = update | ending if is_stale else ending | update
        if update.get("tasks_context") or not turn_of(state).was_planned:
            update["tasks_context"] = _with_next_plan(state["tasks_context"], update.get("tasks_context"))
    goto = _sent_with(state["tasks_context"], handoff["goto"])
    return Command(graph=Command.PARENT, goto=goto, update=update)


def _sent_with(ran: Any, goto: Any) -> Any:
    """A `Send` gives its node a state of its own, which may hold the plan too."""
    if isinstance(goto, list | tuple):
        return [_sent_with(ran, one) for one in goto]
    if isinstance(goto, Send) and isinstance(goto.arg, dict) and (handed := goto.arg.get("tasks_context")):
        goto = copy.copy(goto)
        goto.arg = goto.arg | {"tasks_context": _with_next_plan(ran, handed)}
    return goto


def _with_next_plan(ran: Any, handed: Any) -> Any:
    """A handoff may bring a plan for the next agent. Tasks that have a turn are only what its tool saw of this one."""
    if not handed:
        return ran
    if not isinstance(handed, dict) or handed.get("program"):
        return ran | {"plan": plain(handed)}
    tasks = handed.get("tasks") or ()
    new = [task for task in tasks if not has_a_turn(task)]
    ids = {task.get("id") if isinstance(task, dict) else getattr(task, "id", None) for task in new}
    kept = [task for task in ran["tasks"] if task["id"] not in ids]
    return handed | {"tasks": [*kept, *new]} if new else ran


async def _withdraw_a_parents_answer(session: Session) -> None:
    """An answer with no id serves the run that brought it. Left saved, it would approve a later run's request."""
    if (step := step_answered_above(session.config)) and session.checkpoints:
        await session.checkpoints.withdraw_bare_answer(step)


def _joined(update: Update, writes: list[tuple[str, Any]]) -> Update | Command[Any]:
    """A dict holds one write for each key, and a key with a reducer may have had several."""
    if len(dict(writes)) == len(writes) and not _holds_front_end_calls(dict(writes)):
        if "messages" in update and writes and writes[0][0] == "messages":
            writes = [("messages", writes[0][1] + update["messages"]), *writes[1:]]
        return update | dict(writes)
    return Command(update=[*update.items(), *writes])


def _holds_front_end_calls(writes: dict[str, Any]) -> bool:
    """CopilotKit announces the calls that it finds in a node's dict. The summarizer does, so they would run twice."""
    own = writes.get("copilotkit")
    return isinstance(own, dict) and bool(own.get("intercepted_tool_calls"))


def _left_out(session: Session) -> list[dict[str, Any]]:
    """The turn's results that a model was shown only in part, the latest of them."""
    earlier = [] if session.turn.incoming else session.state.get("left_out") or []
    cuts = [{"task": path, "shown": shown, "size": size} for path, (shown, size) in session.left_out.items()]
    return [*(cut for cut in earlier if cut["task"] not in session.left_out), *cuts][-_MOST_CUTS_LISTED:]
