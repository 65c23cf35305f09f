"""Asks a person, and does nothing else: on resume a node runs again from its start.

It asks once a visit. An answer that cannot be used sends the run back here through the graph, to a new
checkpoint, so that the answer is gone for good and cannot be replayed into a later visit.
"""

from collections.abc import Sequence

from langgraph.types import interrupt

from planloom.errors import InputError
from planloom.nodes.base import Update, applied, outline, plan_digest, remaining_plan
from planloom.nodes.replanner import after_revision, revision_rules
from planloom.people import approvals
from planloom.people.approvals import Decision, UnclearAnswerError
from planloom.plans.checks import checked_plan
from planloom.plans.revisions import revise
from planloom.session.session import Session
from planloom.state.agent_state import Request, Stop, Turn, all_tasks, current_tasks
from planloom.tasks.records import RUN_FIELDS
from planloom.tasks.values import digest, shorten, to_json


async def approval(session: Session) -> Update:
    await _refuse_a_second_answer(session)
    turn = session.turn
    about_plan = bool(turn.get("unapproved"))
    if about_plan and (now := plan_digest(session.state)) != turn["unapproved"]:
        # It was edited since it was shown, so no answer in hand is for it.
        return {"turn": Turn(unapproved=now)}
    requests = list({request["key"]: request for request in turn.get("requests", ())}.values())
    actions = (
        [approvals.plan_action(remaining_plan(session.state), session.state.get("inputs") or {})]
        if about_plan
        else list(map(approvals.call_action, requests))
    )
    answer = interrupt(approvals.question(actions, turn.get("reask")))
    if session.run_id is not None and session.run_id == turn.get("answered_by"):
        # A server sends a run's answer again when another worker takes the run over.
        return {
            "turn": Turn(
                reask="An answer came under a run_id that had been used, and was taken for a repeat."
            )
        }
    try:
        decisions = approvals.read_decisions(answer, actions)
        update = (
            _decide_plan(session, decisions[0]) if about_plan else _decide_calls(session, requests, decisions)
        )
    except InputError as error:
        return {"turn": Turn(reask=f"The last answer was not used: {shorten(str(error), 1000)}.")}
    update["turn"] |= Turn(reask=None, answered_by=session.run_id)
    return update


async def _refuse_a_second_answer(session: Session) -> None:
    """Resumed at a checkpoint that was answered before, LangGraph would replay that answer in place of the new."""
    if (visit := session.runtime.execution_info) is None:
        return
    saved = await session.saved_checkpoint(visit.checkpoint_ns.rpartition("|")[0], visit.checkpoint_id)
    if saved and any(write[:2] == (visit.task_id, "turn") for write in saved.pending_writes or ()):
        raise InputError(
            "This request has been answered already, so the new answer was not used. To decide it anew on a "
            "fork, run from this checkpoint with no input, and answer the request that comes."
        )


def _decide_plan(session: Session, decision: Decision) -> Update:
    settings = session.settings
    if decision["type"] == "approve":
        return {"turn": Turn(unapproved=None)}
    if decision["type"] == "edit":
        return _edit_plan(session, decision["args"])
    reason = "a person rejected the plan" + (f": {decision['message']}" if decision.get("message") else "")
    has_room = session.state.get("revisions", 0) < settings.max_plan_revisions
    if decision.get("message") and has_room and settings.models.get("replanner") is not None:
        return {"turn": Turn(revise=reason, plan_rejected=True)}
    return {"turn": Turn(stop=Stop(reason="plan_rejected", detail=reason))}


def _edit_plan(session: Session, edited: object) -> Update:
    turn = session.turn
    plan = checked_plan(edited, revision_rules(session))
    if not plan.tasks:
        raise UnclearAnswerError("the edited plan has no tasks; reject it to end the run")
    if any(key in task for task in plan.tasks for key in RUN_FIELDS):
        raise UnclearAnswerError("an edited plan lists tasks to run, without statuses or results")
    if plan.inputs:
        raise UnclearAnswerError("an edit cannot change 'inputs'; write the values into the tasks")
    revision = revise(all_tasks(session.state), plan.tasks, turn["number"])
    answer = revision.answer(plan.answer, turn.get("answer"))
    notes = after_revision(turn, revision) | Turn(unapproved=None, answer=answer)
    update: Update = {"turn": notes, "tasks_context": {"tasks": revision.patches}}
    session.emit("plan", goal=turn.get("goal"), tasks=outline(current_tasks(applied(session.state, update))))
    return update


def _decide_calls(session: Session, requests: Sequence[Request], decisions: Sequence[Decision]) -> Update:
    turn = session.turn
    decided = dict(turn.get("decisions", {}))
    refused = list(turn.get("refused", ()))
    for request, decision in zip(requests, decisions, strict=True):
        tool, args = request["tool"], request["args"]
        if decision["type"] == "edit":
            decision["args"] = to_json(decision["args"])
            if faults := session.settings.tools[tool].arguments.faults(decision["args"], resolved=True):
                raise UnclearAnswerError(f"{tool}: {'; '.join(faults)}")
        elif decision["type"] == "reject" and request["kind"] == "call":
            digests = [request["digest"], digest(tool, args)]
            refused.append(
                {"tool": tool, "args": args, "digests": digests, "message": decision.get("message", "")}
            )
        decided[request["key"]] = decision
    return {"turn": Turn(requests=[], decisions=decided, refused=refused)}
