"""The replanner replaces the unfinished part of the plan. Every visit uses up a revision."""

from typing import Any

from planloom.models.asking import UnusableReplyError
from planloom.models.planning import write_revision
from planloom.nodes.commit import after_revision, commit_plan, outline, revision_rules
from planloom.plans.plan import Plan
from planloom.plans.revisions import Revision, revise
from planloom.session.session import Session
from planloom.state.agent_state import AgentState, Update, all_tasks, applied, current_tasks, turn_of
from planloom.state.progress import plan_digest
from planloom.state.turn import Review, Stop, Turn, TurnChange


async def replanner(session: Session) -> Update:
    settings, state, turn = session.settings, session.state, session.turn
    reason = turn.review.reason_to_revise or ""
    entry: dict[str, Any] = {"turn": turn.number, "number": state.get("revisions", 0) + 1, "reason": reason}
    try:
        plan = await write_revision(
            session, settings.models["replanner"], revision_rules(settings, state), reason
        )
    except UnusableReplyError as error:
        entry["error"] = error.explain("revision")
        revision, change = Revision(), Turn.stopped(error.stop("invalid_revision", "revision"))
    else:
        revision, change = _accepted(state, plan)
    entry |= revision.changes()
    update: Update = {
        "turn": Review.revision_wanted(None) | change,
        "revisions": entry["number"],
        "tasks_context": {"tasks": revision.patches, "revisions": [entry]},
    }
    after = applied(state, update)
    is_still_rejected = turn.approvals.plan_was_rejected and plan_digest(after) in (
        None,
        turn.approvals.waiting_plan,
    )
    if is_still_rejected and not turn_of(after).question:
        update["turn"] |= Turn.stopped(
            Stop(reason="plan_rejected", detail=f"{reason}; no other plan was found")
        )
    elif revision.patches:
        return commit_plan(session, update, revision=entry)
    session.emit("revision", **entry, tasks=outline(current_tasks(after)))
    return update


def _accepted(state: AgentState, plan: Plan) -> tuple[Revision, TurnChange]:
    """What the revised plan changes. One that asks a question, or has nothing new to try, changes no task."""
    if plan.question:
        return Revision(), Turn.asks_user(plan.question)
    turn = turn_of(state)
    revision = revise(all_tasks(state), plan.tasks, turn.number)
    if not (revision.has_new_work(turn.review.retried) or (revision.removed and not revision.retried)):
        return Revision(), Review.stalled()
    change = after_revision(turn, revision, plan.answer if plan.tasks else None)
    if revision.has_new_work(()) and not revision.drops_a_failure:
        change |= Review.shortfall_addressed()
    return revision, change
