"""The replanner replaces the unfinished part of the plan. Every visit uses up a revision."""

import dataclasses
from typing import Any

from planloom.models.asking import UnusableReplyError
from planloom.models.planning import write_revision
from planloom.nodes.base import Update, applied, outline, plan_digest
from planloom.plans.checks import Rules
from planloom.plans.revisions import Revision, is_settled, referable, revise
from planloom.session.session import Session
from planloom.state.agent_state import Stop, Turn, all_tasks, current_tasks
from planloom.tasks.records import walk


async def replanner(session: Session) -> Update:
    state, turn = session.state, session.turn
    reason = turn.get("revise") or ""
    entry: dict[str, Any] = {
        "turn": turn["number"],
        "number": state.get("revisions", 0) + 1,
        "reason": reason,
    }
    notes = Turn(revise=None)
    revision = Revision()
    try:
        plan = await write_revision(
            session, session.settings.models["replanner"], revision_rules(session), reason
        )
    except UnusableReplyError as error:
        entry["error"] = error.explain("revision")
        notes["stop"] = Stop(reason="invalid_revision", detail=entry["error"])
    else:
        revision = revise(all_tasks(state), plan.tasks, turn["number"])
        if plan.question:
            revision, notes["question"] = Revision(), plan.question
        elif revision.has_new_work(turn.get("retried", ())) or (revision.removed and not revision.retried):
            notes |= after_revision(turn, revision)
            notes["answer"] = revision.answer(plan.answer if plan.tasks else None, turn.get("answer"))
            if revision.has_new_work(()) and not revision.drops_a_failure:
                notes["shortfall"] = None
        else:
            revision, notes["stalled"] = Revision(), True
    entry |= revision.changes()
    update: Update = {
        "turn": notes,
        "revisions": entry["number"],
        "tasks_context": {"tasks": revision.patches, "revisions": [entry]},
    }
    after = applied(state, update)
    if (
        turn.get("plan_rejected")
        and plan_digest(after) in (None, turn.get("unapproved"))
        and not notes.get("question")
    ):
        notes["stop"] = Stop(reason="plan_rejected", detail=f"{reason}; no other plan was found")
    elif session.settings.approve_plan and revision.patches:
        notes |= Turn(unapproved=plan_digest(after), plan_rejected=False)
    session.emit("revision", **entry, tasks=outline(current_tasks(after)))
    return update


def revision_rules(session: Session) -> Rules:
    """What a revision is checked against, be it a model's or a person's."""
    rules = session.settings.rules(session.state, referable(all_tasks(session.state)))
    kept = sum(1 for _ in walk(task for task in current_tasks(session.state) if is_settled(task)))
    return dataclasses.replace(rules, max_tasks=max(rules.max_tasks - kept, 0))


def after_revision(turn: Turn, revision: Revision) -> Turn:
    """Approvals do not carry over: a call that a revision tries again is asked about again."""
    return Turn(requests=[], decisions={}, retried=[*turn.get("retried", ()), *revision.retried.values()])
