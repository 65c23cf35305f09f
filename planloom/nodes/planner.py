"""The planner opens a turn, and turns its goal or the caller's tasks into a checked plan."""

from collections.abc import Mapping
from typing import Any

from planloom.errors import ConfigurationError, InputError
from planloom.execution.marks import unknown_and_completed_calls
from planloom.execution.saved import read_saved
from planloom.models.asking import UnusableReplyError
from planloom.models.planning import DirectReply
from planloom.models.prompts import join, time_of
from planloom.nodes.call_effects import apply_saved_effects
from planloom.nodes.commit import commit_plan, ended_with
from planloom.planners.base import why_no_plan
from planloom.planners.llm import checked_for_thread
from planloom.plans.plan import Plan, plain
from planloom.plans.redoing import Redo
from planloom.plans.revisions import Revision
from planloom.runtime.meter import BudgetSpentError
from planloom.session.journal import request_in
from planloom.session.session import Session
from planloom.state import admission
from planloom.state.admission import GO_ON
from planloom.state.agent_state import AgentState, Update, all_tasks, applied, current_tasks, turn_of
from planloom.state.progress import still_faulted
from planloom.state.reducers import waiting_plan
from planloom.state.rounds import latest_tasks, rounds_of, wording_is_outdated
from planloom.state.turn import Review, Stop, Turn
from planloom.tasks.records import Patch


async def planner(session: Session) -> Update:
    _check_setup(session)
    incoming = session.turn.incoming or admission.incoming_from(session.state)
    now = time_of(session.settings.now())
    update = await (_redo if "redo" in incoming else _plan)(session, incoming, now)
    if session.settings.response_format:
        update["structured_response"] = None
    return commit_plan(session, update) | {"status": "running", "stop_reason": None, "revisions": 0}


def _check_setup(session: Session) -> None:
    """A server or a parent graph may supply these, so only a run can tell that they are missing."""
    settings = session.settings
    if settings.asks_people and session.checkpoints is None:
        raise ConfigurationError(
            "approve_plan, interrupt_on and at_most_once pause the run for a person, and a pause needs a "
            "checkpointer. Pass checkpointer= to create_plan_agent, and a thread_id in the config."
        )
    if settings.at_most_once and session.runtime.store is None:
        raise ConfigurationError(
            "at_most_once keeps its marks in a store. Pass a durable store= to create_plan_agent, or to the "
            "parent graph if there is one."
        )


async def _close_last_turn(session: Session) -> list[Patch]:
    """If the last turn never ended, put on the record what it saved, and cancel the rest."""
    tasks = all_tasks(session.state)
    was_closed_by_hand = not all(
        task["finished_at"] or task["cause"] for task in current_tasks(session.state)
    )
    if not (admission.cancelled(tasks) or was_closed_by_hand):
        return []
    saved = await read_saved(session.checkpoints, session.turn.batch_key)
    apply_saved_effects(session, saved.outcomes)
    done = saved.patches(tasks)
    left = all_tasks(applied(session.state, {"tasks_context": {"tasks": done}}))
    unknown, completed = await unknown_and_completed_calls(session)
    return done + admission.cancelled(left, unknown, completed)


async def _redo(session: Session, incoming: Mapping[str, Any], now: str) -> Update:
    state = session.state
    last, tasks = turn_of(state), current_tasks(state)
    # An edit may have closed the tasks of a half-done batch, whose calls are not on the record yet.
    if any(map(admission.is_unfinished, tasks)) or (
        state.get("status") == "running" and (await read_saved(session.checkpoints, last.batch_key)).outcomes
    ):
        raise InputError("The last turn has not ended. Resume it before you redo a task.")
    readers = session.settings.read_only_tools
    task_id = incoming["redo"]
    redo = Redo(tasks, [own for _, own in rounds_of(state)], task_id)
    patches = redo.as_written(admission.redone(redo.linked_by_use(readers), task_id, last.number + 1))
    kept = {patch["id"] for patch in patches if "status" not in patch}
    change = last.reopened(incoming["id"], kept, now) | Review.barring(still_faulted(state, kept, task_id))
    is_earlier = all(task["id"] != task_id for task in latest_tasks(state))
    # The new turn forgets the decisions, and keeps the results of the calls that they changed.
    if was_changed := wording_is_outdated(state):
        change |= Turn.worded(None)
    if last.program is not None and (is_earlier or was_changed or redo.outdates_the_answer(patches)):
        change |= last.program_outdated()
    # What the tasks gave is kept where no reference can reach it, as the last revision of the turn that it is from.
    entry = {"turn": last.number, "number": _last_revision(state) + 1, "reason": f"redo of {task_id}"}
    before = redo.overwritten(patches)
    entry |= Revision(changed=[task["id"] for task in before], before=before).changes()
    return {"turn": change, "tasks_context": {"tasks": patches, "revisions": [entry]}}


def _last_revision(state: AgentState) -> int:
    entries = state["tasks_context"].get("revisions", ())
    return max(
        (entry["number"] or 0 for entry in entries if entry["turn"] == turn_of(state).number), default=0
    )


async def _plan(session: Session, incoming: Mapping[str, Any], now: str) -> Update:
    listed, waiting = _given(session.state, incoming["plan"])
    inputs = session.state.get("inputs") or {}
    given = inputs if session.turn.incoming else session.turn.inputs_to_keep(inputs)
    goal = incoming["goal"] and (session.journal.new_request() or _as_edited(session, incoming["goal"]))
    if waiting and admission.is_answered(session.journal.messages):
        goal = ""  # A parent graph hands over every message, also when it was given only a plan.
    if goal == GO_ON:
        goal = join(request_in(session.journal.messages), GO_ON)
    update: Update = {
        "turn": Turn.opened(incoming["id"], session.turn.number + 1, goal, given, now),
        "tasks_context": {"tasks": await _close_last_turn(session)},
        # Tasks written by hand may read the last plan's own.
        "inputs": inputs if listed or waiting else given,
    }
    has_work = False
    for written in (listed, waiting) if waiting else (listed,):
        plan = checked_for_thread(session.after(update), written, is_plain=True)
        update = _with_plan(session.state, update, plan, by_planner=False)
        has_work = has_work or any(map(admission.is_unfinished, plan.tasks))
    if has_work:
        return update
    # Finished tasks that the caller passed in are history, which the planner may draw on.
    opened = session.after(update)
    if not opened.turn.goal:
        raise InputError(admission.NOTHING_TO_DO)
    with opened.as_current():
        made = await _ask_planner(opened)
    if isinstance(made, Plan):
        return _with_plan(session.state, update, made, by_planner=True)
    update = _with_plan(session.state, update, Plan(), by_planner=False)
    return update | {"turn": update["turn"] | Turn.stopped(made)}


def _as_edited(session: Session, sent: str) -> str:
    """The request as the messages now have it. An edit of the state may have reworded it, or added a later one."""
    messages = session.journal.messages
    latest = request_in(messages)
    if sent == GO_ON or not latest or admission.is_answered(messages):
        return sent
    # An input that takes the place of an older message stands before the last turn's request.
    if latest == session.turn.goal and any(request_in([one]) == sent for one in messages):
        return sent
    return latest


def _given(state: AgentState, passed: Any) -> tuple[Any, Any]:
    """What the caller has listed, and any plan that waits behind it in a shared `tasks_context`."""
    if passed is None:  # What was written into the state by hand is a plan too.
        listed = list(admission.written_by_hand(state).values())
        return listed, plain(waiting_plan(state.get("tasks_context")))
    if waiting := waiting_plan(passed):
        return {key: value for key, value in passed.items() if key != "plan"}, waiting
    return passed, None


def _with_plan(before: AgentState, update: Update, plan: Plan, *, by_planner: bool) -> Update:
    """The update that opens the turn, with `plan` added to it."""
    state = applied(before, update)
    turn = turn_of(state)
    history = (task.get("turn") or 0 for task in plan.tasks if not admission.is_unfinished(task))
    number = max(turn.number, max(history, default=0) + 1)
    added = admission.admit(all_tasks(state), plan.tasks, number) | {"metadata": plan.metadata}
    opened = Turn.opened(str(turn.id), number, turn.goal or plan.goal or "", turn.given_inputs, turn.began_at)
    change = (
        opened
        | Turn(opened).plan_added(plan.program, (task["id"] for task in plan.tasks))
        | Turn.planned(by_planner=by_planner, revisable=plan.revisable)
        | Turn.worded(plan.answer)
        | Turn.asks_user(plan.question)
    )
    if isinstance(plan, DirectReply) and plan.ending:
        change |= ended_with(plan.ending)
    return {
        "turn": change,
        "tasks_context": admission.followed_by(update["tasks_context"], added),
        "inputs": plan.inputs | (state.get("inputs") or {}),
    }


async def _ask_planner(session: Session) -> Plan | Stop:
    """The planner's checked plan, or the reason why there is none."""
    settings, goal = session.settings, session.turn.goal
    if stop := Turn(session.journal.turn).stop:  # A hook has ended the turn before it began.
        return stop
    tools = [tool.tool for tool in settings.tools.values()]
    try:
        made = await session.driver.method(settings.planner, "create_plan", goal, tools, session.state)
    except UnusableReplyError as error:
        return error.stop("invalid_plan", "plan")
    except BudgetSpentError as spent:
        return spent.stop
    if isinstance(made, DirectReply) and made.is_unchanged():
        return made
    plan = Plan() if made is None else checked_for_thread(session, made)
    if plan.tasks or plan.answer or plan.question:
        return plan
    return Stop(reason="no_plan", detail=why_no_plan(settings.planner, goal))
