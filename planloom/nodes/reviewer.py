"""The reviewer judges the results, when the review mode says that it is time to."""

from planloom.models.asking import UnusableReplyError
from planloom.models.reviewing import review
from planloom.session.session import Session
from planloom.state.agent_state import Update, current_tasks
from planloom.state.progress import can_run, failures, is_in_doubt, unneeded
from planloom.state.turn import Approvals, Review, Turn
from planloom.tasks.records import unblocks_dependents
from planloom.tasks.values import shorten


async def reviewer(session: Session) -> Update:
    turn, settings = session.turn, session.settings
    tasks = current_tasks(session.state)
    at_end = not can_run(session.state) and not turn.approvals.requests
    broken = failures([task for task in tasks if not unblocks_dependents(task)])
    focus = turn.review.waiting
    if is_in_doubt(session.state):
        return {}
    has_reason = broken or turn.review.shortfall or settings.review != "failures"
    if turn.stop or not (focus or (at_end and has_reason)):
        return {}
    if at_end and turn.approvals.was_refused_outright:
        return {"turn": Review.revision_wanted(None)}
    if (model := settings.models.get("reviewer")) is None:
        reason = "; ".join(f"{path} failed: {shorten(task['error'] or '', 300)}" for path, task in broken[:5])
        wanted = reason if broken and settings.can_revise(turn) else None
        return {"turn": Review.concluded(shortfall=turn.review.shortfall, reason_to_revise=wanted)}
    try:
        verdict = await review(session, model, focus)
    except UnusableReplyError as error:
        return {"turn": Turn.stopped(error.stop("invalid_review", "review"))}
    session.emit(
        "review", satisfied=verdict.satisfied, needs_revision=verdict.needs_revision, reason=verdict.reason
    )
    reason = verdict.reason or "no reason was given"
    notes = Review.concluded(
        reason_to_revise=reason if verdict.needs_revision and settings.can_revise(turn) else None,
        shortfall=reason if verdict.needs_revision or (at_end and not verdict.satisfied) else None,
    )
    if not (dropped := unneeded(session.state) if verdict.satisfied else []):
        return {"turn": notes}
    return {"turn": notes | Approvals.questions_dropped(), "tasks_context": {"tasks": dropped}}
