"""The one way in which a new or changed plan takes effect, whoever wrote it."""

import dataclasses
from collections.abc import Container, Iterable, Sequence
from typing import Any

from planloom.execution.recovery import failures_if_closed, off_the_record
from planloom.kinds.side_effects import known_side_effects
from planloom.models.next_step import Ending
from planloom.plans.checks import Rules
from planloom.plans.handover import failures_put_back
from planloom.plans.plan import Plan
from planloom.plans.revisions import Revision, follow, is_settled, referable, revise
from planloom.session.session import Session
from planloom.session.settings import Settings
from planloom.state.agent_state import AgentState, Update, all_tasks, applied, current_tasks, turn_of
from planloom.state.progress import plan_digest, todos
from planloom.state.rounds import first_restated, wording_is_outdated
from planloom.state.turn import Approvals, Review, Turn, TurnChange
from planloom.tasks.origin import origin
from planloom.tasks.records import Patch, TaskRecord, compact, given_up, label, patched, walk
from planloom.tasks.values import shorten


def commit_plan(
    session: Session, update: Update, *, by_person: bool = False, revision: dict[str, Any] | None = None
) -> Update:
    """Complete an update that changes the plan: hold the plan for approval if need be, and announce it.

    `revision` is the entry in the list of revisions, where the change is one.
    """
    after = applied(session.state, update)
    tasks = current_tasks(after)
    waiting = plan_digest(after) if session.settings.approve_plan and not by_person else None
    if revision is None:
        session.emit("plan", goal=turn_of(after).goal, stage=turn_of(after).stages, tasks=outline(tasks))
    else:
        session.emit("revision", **revision, tasks=outline(tasks))
    change = update["turn"] | Approvals.plan_replaced(waiting)
    if not _keeps_outdated_wording(session.state, turn_of(after)):
        change |= Turn.work_committed(tasks)
    return update | {"turn": change, "todos": todos(tasks)}


def _keeps_outdated_wording(before: AgentState, new: Turn) -> bool:
    """Noting the new work would hide an edit of the state, so that waits until a plan brings its own wording."""
    old = turn_of(before)
    is_kept = (old.id, old.answer, old.program) == (new.id, new.answer, new.program)
    return is_kept and wording_is_outdated(before)


def revision_rules(settings: Settings, state: AgentState) -> Rules:
    """What a revision is checked against, be it a model's or a person's."""
    rules = settings.rules(state, referable(all_tasks(state)))
    kept = sum(1 for _ in walk(filter(is_settled, current_tasks(state))))
    return dataclasses.replace(rules, max_tasks=max(rules.max_tasks - kept, 0))


def revised_by(state: AgentState, plan: Plan) -> Revision:
    """What a later plan of the turn changes. A program is added whole, and replaces all that has not completed."""
    compare = revise if plan.program is None else follow
    return compare(all_tasks(state), plan.tasks, turn_of(state).number, restates=first_restated(state, plan))


async def failures_if_dropped(session: Session, taken_over: Container[str | None] = ()) -> dict[str, Patch]:
    """`failures_if_closed`, where a retry that has not run holds the failure that it was to mend.

    It hands that on instead if another task has `taken_over` from it.
    """
    tasks, unseen = current_tasks(session.state), await off_the_record(session)
    side_effects = known_side_effects(session.settings)
    failed = failures_if_closed(tasks, unseen)
    for task in tasks:
        before = patched(task, patch := unseen.get(task["id"], {}))
        if task["id"] not in taken_over and (after := failures_put_back(before, side_effects)) != before:
            why, cause = (
                ("a part of it failed", None) if after["children"] else (after["error"], after["cause"])
            )
            closed = given_up(after, "failed", why)
            failed[task["id"]] = patch | compact(after) | closed | {"cause": cause}
    return failed


async def fail_left_out(session: Session, revision: Revision) -> list[Patch]:
    """Fail the unfinished tasks that a revision leaves out with a failure in them.

    Work the revision out anew after these changes, so that it weighs them like any other task that has failed.
    """
    tasks = current_tasks(session.state)
    failures = await failures_if_dropped(session, {patch.get("retry_of") for patch in revision.patches})
    failed = [failures[name] for name in revision.removed if name in failures]
    announce(session, tasks, failed)
    return failed


def after_revision(turn: Turn, revision: Revision, plan: Plan) -> TurnChange:
    """What a later plan changes in the turn."""
    return (
        Approvals.decisions_dropped()
        | turn.plan_added(plan.program, (task["id"] for task in plan.tasks))
        | turn.review.revised(revision.retried.values())
        | Turn.worded(revision.answer(plan.answer if plan.tasks else None, turn.answer))
    )


def ended_with(ending: Ending) -> TurnChange:
    """What a model's last words change in the turn. They never change a task, so a failure stays one."""
    text = ending.reply["text"]
    shortfall = shorten(text, 2000) if ending.word == "UNABLE" else None
    return (
        Turn.replied(ending.reply)
        | Turn.asks_user(text if ending.word == "QUESTION" else None)
        | Review.concluded(shortfall=shortfall, reason_to_revise=None)
    )


def announce(session: Session, tasks: Iterable[TaskRecord], patches: Sequence[Patch]) -> None:
    """Report the tasks that change without running: those that are skipped, replaced or no longer needed."""
    by_id = {task["id"]: task for task in tasks}
    for patch in patches:
        before = by_id[patch["id"]]
        statuses = {path: part["status"] for path, part in walk([before])}
        for path, part in walk([patched(before, patch)]):
            if part["status"] != statuses.get(path):
                session.emit("task", **outline([part])[0] | {"id": path}, error=part["error"])


def outline(tasks: Sequence[TaskRecord]) -> list[dict[str, Any]]:
    """Tasks as the `plan` and `revision` events list them."""
    return [
        {key: task[key] for key in ("id", "tool", "blocked_by", "status", "cause")}
        | {"subject": shorten(label(task), 200)}
        | origin(task)
        for task in tasks
    ]
