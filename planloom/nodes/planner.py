"""The planner opens a turn, and turns its goal or the caller's tasks into a checked plan."""

from collections.abc import Mapping
from typing import Any

from planloom.errors import ConfigurationError, InputError
from planloom.execution.saved import batch_key, read_saved
from planloom.models.asking import UnusableReplyError
from planloom.nodes.base import Update, applied, outline, plan_digest
from planloom.planners.base import why_no_plan
from planloom.plans.checks import checked_plan
from planloom.plans.plan import Plan
from planloom.runtime.meter import BudgetSpentError
from planloom.session.session import Session
from planloom.state import turns
from planloom.state.agent_state import Stop, Turn, all_tasks, current_tasks
from planloom.state.progress import todos
from planloom.tasks.records import Patch, as_planned, top_id


async def planner(session: Session) -> Update:
    _check_setup(session)
    incoming = session.turn.get("incoming") or turns.incoming_from(session.state)
    closing = await _close_last_turn(session)
    update = _redo(session, incoming) if "redo" in incoming else await _plan(session, incoming, closing)
    tasks = current_tasks(session.state)
    if session.settings.approve_plan:
        update["turn"]["unapproved"] = plan_digest(session.state)
    if session.settings.response_format:
        update["structured_response"] = None
    session.emit("plan", goal=update["turn"]["goal"], tasks=outline(tasks))
    return update | {"status": "running", "stop_reason": None, "revisions": 0, "todos": todos(tasks)}


def _check_setup(session: Session) -> None:
    """A server or a parent graph may supply these, so only a run can tell that they are missing."""
    settings = session.settings
    if settings.asks_people and session.checkpointer is None:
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
    if not turns.cancelled(tasks):
        return []
    saved = await read_saved(session.driver, session.checkpointer, session.thread_id, batch_key(session.turn))
    done = saved.patches(tasks)
    return done + turns.cancelled(all_tasks(applied(session.state, {"tasks_context": {"tasks": done}})))


def _redo(session: Session, incoming: Mapping[str, Any]) -> Update:
    last, tasks = session.turn, current_tasks(session.state)
    if any(map(turns.is_unfinished, tasks)):
        raise InputError("The last turn has not ended. Resume it before you redo a task.")
    turn = turns.new_turn(incoming["id"], last.get("number", 0) + 1, last.get("goal", ""))
    kept = {
        key: value
        for key, value in last.items()
        if key in ("answer", "shortfall", "revisable", "given_inputs", "allowed_tools", "allowed_owners")
    }
    write = {"tasks": turns.redone(tasks, incoming["redo"], turn["number"])}
    standing = {patch["id"] for patch in write["tasks"] if "status" not in patch}
    kept["unreviewed"] = [path for path in last.get("unreviewed", ()) if top_id(path) in standing]
    update = {"turn": turn | kept, "tasks_context": write}
    session.state = applied(session.state, update)
    return update


async def _plan(session: Session, incoming: Mapping[str, Any], closing: list[Patch]) -> Update:
    given = incoming["plan"]
    if given is None:  # Tasks that were written into the state by hand are a plan too.
        given = [
            as_planned(t) for t in all_tasks(session.state) if t["turn"] is None and turns.is_unfinished(t)
        ]
    turn = turns.new_turn(incoming["id"], session.turn.get("number", 0) + 1, incoming["goal"])
    turn["given_inputs"] = list(session.state.get("inputs") or {})
    write: dict[str, Any] = {"tasks": closing}
    session.state = applied(session.state, {"turn": turn, "tasks_context": write})

    def take(plan: Plan) -> None:
        nonlocal write
        turn["number"] = max(
            [
                turn["number"],
                *((task.get("turn") or 0) + 1 for task in plan.tasks if not turns.is_unfinished(task)),
            ]
        )
        added = turns.admit(all_tasks(session.state), plan.tasks, turn["number"]) | {
            "metadata": plan.metadata
        }
        write = turns.followed_by(write, added)
        inputs = plan.inputs | (session.state.get("inputs") or {})
        session.state = applied(session.state, {"turn": turn, "tasks_context": added, "inputs": inputs})

    plan = _checked(session, given, is_plain=True)
    turn["goal"] = turn["goal"] or plan.goal or ""
    take(plan)  # Finished tasks that the caller passed in are history, which a new plan may draw on.
    if not any(map(turns.is_unfinished, plan.tasks)):
        if not turn["goal"]:
            raise InputError(turns.NOTHING_TO_DO)
        plan = await _ask_planner(session, turn)
        take(plan)
    turn |= Turn(answer=plan.answer, question=plan.question, revisable=plan.revisable)
    return {"turn": turn, "tasks_context": write, "inputs": session.state["inputs"]}


def _checked(session: Session, plan: Any, *, is_plain: bool = False) -> Plan:
    earlier = {task["id"]: task for task in all_tasks(session.state)}
    return checked_plan(plan, session.settings.rules(session.state, earlier), is_plain=is_plain)


async def _ask_planner(session: Session, turn: Turn) -> Plan:
    """The planner's checked plan; or an empty one, with the reason put in `turn`."""
    settings = session.settings
    tools = [tool.tool for tool in settings.tools.values()]
    try:
        made = await session.driver.method(
            settings.planner, "create_plan", turn["goal"], tools, session.state
        )
    except UnusableReplyError as error:
        turn["stop"] = Stop(reason="invalid_plan", detail=error.explain("plan"))
        return Plan()
    except BudgetSpentError as spent:
        turn["stop"] = spent.stop
        return Plan()
    plan = Plan() if made is None else _checked(session, made)
    if plan.tasks or plan.answer or plan.question:
        turn["planned"] = True
    else:
        turn["stop"] = Stop(reason="no_plan", detail=why_no_plan(settings.planner, turn["goal"]))
    return plan
