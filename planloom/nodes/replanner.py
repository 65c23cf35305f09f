"""The replanner admits a turn's next plan: the one that the review came with, or else one that it asks for.

A plan that follows a clean one is a stage. Any other visit uses up a revision, whatever comes of it.
"""

import contextlib
from typing import Any

from planloom.errors import PlanError
from planloom.models.asking import UnusableReplyError
from planloom.models.next_step import Ending
from planloom.models.planning import write_next_plan
from planloom.nodes.commit import (
    after_revision,
    commit_plan,
    ended_with,
    fail_left_out,
    outline,
    revised_by,
    revision_rules,
)
from planloom.plans.checks import checked_plan
from planloom.plans.plan import Plan
from planloom.plans.revisions import Revision
from planloom.session.session import Session
from planloom.state.agent_state import AgentState, Update, applied, current_tasks, turn_of
from planloom.state.progress import can_run, plan_digest
from planloom.state.rounds import has_failed_before
from planloom.state.turn import Approvals, Review, Stop, Turn, TurnChange


async def replanner(session: Session) -> Update:
    state, turn = session.state, session.turn
    reason = turn.review.reason_to_revise or ""
    entry: dict[str, Any] = {"turn": turn.number, "number": state.get("revisions", 0) + 1, "reason": reason}
    try:
        plan = await _next_plan(session)
        revision, change = _accepted(state, plan)
        if failed := await fail_left_out(session, revision):
            revision, change = _accepted(applied(state, {"tasks_context": {"tasks": failed}}), plan)
            revision.patches = failed + revision.patches
            change |= Approvals.questions_dropped()
    except UnusableReplyError as error:
        entry["error"] = error.explain("revision")
        revision, change = Revision(), Turn.stopped(error.stop("invalid_revision", "revision"))
    update: Update = {
        "turn": Review.revision_wanted(None) | change,
        "tasks_context": {"tasks": revision.patches},
    }
    if turn.review.wants_stage:
        update["turn"] |= turn.stage_begun()
        return commit_plan(session, update) if revision.patches else update
    entry |= revision.changes()
    update["revisions"] = entry["number"]
    update["tasks_context"]["revisions"] = [entry]
    after, approvals = applied(state, update), turn.approvals
    is_same = not revision.patches or plan_digest(after) in (None, approvals.waiting_plan)
    if approvals.plan_was_rejected and is_same and not turn_of(after).question:
        update["turn"] |= Turn.stopped(
            Stop(reason="plan_rejected", detail=f"{reason}; no other plan was found")
        )
    elif revision.patches:
        return commit_plan(session, update, revision=entry)
    session.emit("revision", **entry, tasks=outline(current_tasks(after)))
    return update


async def _next_plan(session: Session) -> Plan | Ending:
    settings, proposal = session.settings, session.turn.review.proposal_for(current_tasks(session.state))
    rules = revision_rules(settings, session.state)
    if not (proposal is None or settings.makes_own_call("replanner", "reviewer")):
        with contextlib.suppress(PlanError):  # It was sound, but the run has resumed with other tools.
            return checked_plan(proposal, rules, from_model=True)
    step = await write_next_plan(session, settings.models["replanner"], rules)
    return step if isinstance(step, Ending) else step.plan


def _accepted(state: AgentState, plan: Plan | Ending) -> tuple[Revision, TurnChange]:
    """What the plan changes. One that asks a question, or has nothing new to try, changes no task."""
    turn = turn_of(state)
    if isinstance(plan, Ending):
        if turn.review.wants_stage or plan.word == "QUESTION":
            return Revision(), ended_with(plan)
        # Words do not mend what a review found wanting, and what has not run is not run behind them.
        stop = Stop(reason="no_progress", detail="revising the plan found nothing new to try")
        return Revision(), Turn.replied(plan.reply) | Turn.stopped(stop)
    if plan.question:
        return Revision(), Turn.asks_user(plan.question)
    if plan.program is not None and (
        has_failed_before(state, plan.program)
        or (turn.approvals.plan_was_rejected and plan.program == turn.program)
    ):
        return Revision(), turn.review.stalled()
    revision = revised_by(state, plan)
    if not (revision.has_new_work(turn.review.retried) or (revision.removed and not revision.retried)):
        # While work is left, a later failure may still be worth a revision.
        return Revision(), TurnChange() if can_run(
            state
        ) or turn.approvals.requests else turn.review.stalled()
    change = after_revision(turn, revision, plan)
    # A program's answer was written with the failure in view. A JSON plan that drops one is reviewed.
    if revision.has_new_work(()) and (plan.program is not None or not revision.drops_a_failure):
        change |= Review.shortfall_addressed()
    return revision, change
