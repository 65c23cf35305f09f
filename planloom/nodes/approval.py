"""Asks a person, and does nothing else: on resume a node runs again from its start.

It asks once a visit. An answer that cannot be used sends the run back here through the graph, to a new
checkpoint, so that the answer is gone for good and cannot be replayed into a later visit.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.config import get_config
from langgraph.types import interrupt

from planloom.adapter.answers import step_answered_above, with_bare_answer_for
from planloom.adapter.run_config import as_current
from planloom.calls.toolbox import PreparedTool
from planloom.errors import InputError
from planloom.execution.policy import DELEGATION
from planloom.nodes.commit import after_revision, commit_plan, fail_left_out, revised_by, revision_rules
from planloom.people import approvals
from planloom.people.approvals import Decision, UnclearAnswerError
from planloom.plans.checks import checked_plan
from planloom.plans.redoing import still_redone
from planloom.session.session import Session
from planloom.state.agent_state import Update, applied, current_tasks
from planloom.state.progress import plan_digest, remaining_plan
from planloom.state.turn import Approvals, Request, Review, Stop, Turn
from planloom.tasks.records import RUN_FIELDS
from planloom.tasks.values import shorten


async def approval(session: Session) -> Update:
    await _refuse_a_second_answer(session)
    state, waiting = session.state, session.turn.approvals
    if waiting.waiting_plan and (now := plan_digest(state)) != waiting.waiting_plan:
        # It was edited since it was shown, so no answer in hand is for it.
        return {"turn": Approvals.plan_replaced(now)}
    requests = waiting.distinct_requests
    actions = (
        [approvals.plan_action(remaining_plan(state), state.get("inputs") or {}, session.turn.program)]
        if waiting.waiting_plan
        else [
            approvals.guarded_action(
                one, session.settings.interrupt_on.get(one["tool"]), session.journal.state, session.runtime
            )
            for one in requests
        ]
    )
    asked = approvals.question(actions, waiting.unusable_answer_note)
    answer = await _answer_to(session, asked)
    if waiting.was_answered_by(session.run_id):
        # A server sends a run's answer again when another worker takes the run over.
        note = "An answer came under a run_id that had been used, and was taken for a repeat."
        return {"turn": Approvals.answer_not_used(note)}
    try:
        decisions = approvals.read_decisions(answer, actions)
        if fault := approvals.why_not_allowed(asked, decisions):
            raise UnclearAnswerError(fault)
        if waiting.waiting_plan:
            update = await _decide_plan(session, decisions[0])
        else:
            _check_edits(session.settings.tools, requests, decisions)
            update = {"turn": waiting.calls_decided(zip(requests, decisions, strict=True))}
    except InputError as error:
        return {
            "turn": Approvals.answer_not_used(f"The last answer was not used: {shorten(str(error), 1000)}.")
        }
    update["turn"] |= Approvals.answer_used(session.run_id)
    return update


async def _answer_to(session: Session, asked: dict[str, Any]) -> Any:
    """In a parent graph, an answer with no id may be left from any question. It is not for one that nobody saw."""
    if DELEGATION.get() is not None:
        return interrupt(asked | {approvals.FROM_BELOW: True})
    thread = session.checkpoints
    is_unseen = (
        thread is not None
        and step_answered_above(session.config)
        and not (session.was_edited or await thread.node_has_asked(session.runtime))
    )
    with as_current(with_bare_answer_for(get_config(), lambda _: not is_unseen)):
        return interrupt(asked)


async def _refuse_a_second_answer(session: Session) -> None:
    """Resumed at a checkpoint that was answered before, LangGraph would replay that answer in place of the new."""
    if session.checkpoints and await session.checkpoints.node_has_written(session.runtime, "turn"):
        raise InputError(approvals.ANSWERED_AT_THIS_CHECKPOINT)


async def _decide_plan(session: Session, decision: Decision) -> Update:
    if decision["type"] == "approve":
        return {"turn": Approvals.plan_replaced(None)}
    if decision["type"] == "edit":
        return await _edit_plan(session, decision["args"])
    reason = "a person rejected the plan" + (f": {decision['message']}" if decision.get("message") else "")
    if decision.get("message") and session.settings.models.get("replanner") is not None:
        return {"turn": Approvals.plan_rejected() | Review.revision_wanted(reason)}
    return {"turn": Turn.stopped(Stop(reason="plan_rejected", detail=reason))}


async def _edit_plan(session: Session, edited: Mapping[str, Any]) -> Update:
    """A form sends back both the program and its tasks. A changed program wins, and is compiled anew."""
    turn = session.turn
    given = {key: value for key, value in edited.items() if key != "program"}
    program = edited.get("program")
    if program is not None and (program != turn.program or "tasks" not in edited):
        given = {key: value for key, value in edited.items() if key != "tasks"}
    plan = checked_plan(given, revision_rules(session.settings, session.state))
    if not plan.tasks:
        raise UnclearAnswerError("the edited plan has no tasks; reject it to end the run")
    if any(key in task for task in plan.tasks for key in RUN_FIELDS):
        raise UnclearAnswerError("an edited plan lists tasks to run, without statuses or results")
    if plan.inputs:
        raise UnclearAnswerError("an edit cannot change 'inputs'; write the values into the tasks")
    revision = revised_by(session.state, plan)
    has_changed = revision.added or revision.changed or revision.removed
    if failed := await fail_left_out(session, revision):
        revision = revised_by(applied(session.state, {"tasks_context": {"tasks": failed}}), plan)
    change = after_revision(turn, revision, plan)
    if plan.program is None and turn.program is not None:
        change |= turn.program_outdated(revision.added) if has_changed else turn.program_kept()
    patches = failed + still_redone(current_tasks(session.state), revision.patches)
    return commit_plan(session, {"turn": change, "tasks_context": {"tasks": patches}}, by_person=True)


def _check_edits(
    tools: Mapping[str, PreparedTool], requests: Sequence[Request], decisions: Sequence[Decision]
) -> None:
    for request, decision in zip(requests, decisions, strict=True):
        if (tool := tools.get(request["tool"])) is not None:
            approvals.check_edit(decision, tool.name, tool.arguments.faults)
