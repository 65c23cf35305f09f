"""The reviewer looks at what happened. One model call gives the verdict, and the next plan or the answer."""

from planloom.execution.recovery import keeping_failures
from planloom.execution.saved import passed_over
from planloom.models.asking import UnusableReplyError
from planloom.models.endings import split_answer
from planloom.models.next_step import Ending, NextStep, Proposal, Verdict
from planloom.models.reviewing import review
from planloom.nodes.commit import announce, ended_with, failures_if_dropped, revision_rules
from planloom.programs.record import is_background, only_prints, wording_tasks
from planloom.session.session import Session
from planloom.session.settings import Settings
from planloom.state.agent_state import AgentState, Update, current_tasks, turn_of
from planloom.state.progress import can_run, failures, is_in_doubt, not_run, unneeded, work_built_on
from planloom.state.rounds import anything_amiss, latest_tasks, program_answer, ran_clean, user_has_spoken
from planloom.state.turn import Approvals, Reply, Review, Stop, Turn, TurnChange
from planloom.tasks.records import UNFINISHED, Patch, TaskRecord, given_up, unblocks_dependents
from planloom.tasks.values import shorten


async def reviewer(session: Session) -> Update:
    settings, state, turn = session.settings, session.state, session.turn
    at_end = not can_run(state) and not turn.approvals.requests
    if turn.stop or turn.was_ended_by_a_tool or is_in_doubt(state) or not (at_end or turn.review.waiting):
        return {}
    if (await passed_over(session)).outcomes:
        return {}  # The record lacks these calls, so a new plan would make them again.
    if at_end and turn.approvals.was_refused_outright:
        return {"turn": Review.revision_wanted(None)}
    if not at_end and settings.review == "each" and _only_computations_remain(state):
        return {"turn": Review.put_off()}
    model = settings.models.get("reviewer")
    wording = program_answer(state) if at_end else None
    if model is not None and wording is not None and anything_amiss(latest_tasks(state)):
        wording = None  # It was written for a run in which every call works.
    if user_has_spoken(state) and (model is not None or settings.models.get("summarizer") is not None):
        wording = None
    worded = Turn.replied(Reply(text=wording, writer="program")) if wording is not None else TurnChange()
    # A program may give up or ask in its `answer(...)`, or only be quoting data. A review can tell.
    is_answered = wording is not None and not split_answer(wording)[0]
    if not _is_due(settings, state, is_answered=is_answered):
        return {"turn": worded}
    if model is None:
        errors = "; ".join(
            f"{path} failed: {shorten(task['error'] or '', 300)}" for path, task in _broken(state)[:5]
        )
        reason = errors if errors and settings.can_revise(turn) else None
        return {"turn": worded | Review.concluded(shortfall=turn.review.shortfall, reason_to_revise=reason)}
    rules, has_room = revision_rules(settings, state), _has_room_for_a_plan(settings, state)
    try:
        step = await review(session, model, rules, draft=wording, plan_will_run=has_room)
    except UnusableReplyError as error:
        return {"turn": Turn.stopped(error.stop("invalid_review", "review"))}
    verdict = _verdict_in(step, state)
    session.emit(
        "review", satisfied=verdict.satisfied, needs_revision=verdict.needs_revision, reason=verdict.reason
    )
    change = _concluded(settings, state, step, verdict, at_end)
    if not verdict.satisfied:
        return {"turn": change}
    change = worded | change
    failed = await failures_if_dropped(session)
    if not (dropped := keeping_failures(_reworded(state) or unneeded(state), failed)):
        return {"turn": change}
    announce(session, current_tasks(state), dropped)
    return {"turn": change | Approvals.questions_dropped(), "tasks_context": {"tasks": dropped}}


def _only_computations_remain(state: AgentState) -> bool:
    """There is no call to hold back, and a review would miss what is printed and take a stage for a revision."""
    return all(is_background(task) for task in current_tasks(state) if task["status"] in UNFINISHED)


def _reworded(state: AgentState) -> list[Patch]:
    """Drop a program's `answer(...)` or last `print` that failed, where nothing else did: the model's words replace it.

    The program had come to its end, so what the failure kept from running would not have run anyway.
    """
    failed, tasks = [task for _, task in failures(current_tasks(state))], latest_tasks(state)
    words, left = wording_tasks(tasks), not_run(tasks)
    prints = {task["id"] for task in tasks if only_prints(task)}
    if all(task["id"] in words | prints for task in left):
        words |= prints
    if len(failed) != 1 or failed[0]["id"] not in words:
        return []
    return [given_up(task, "deleted", task["error"]) for task in (*failed, *left)]


def _broken(state: AgentState) -> list[tuple[str, TaskRecord]]:
    """The failures that the plan did not allow for."""
    return failures([task for task in current_tasks(state) if not unblocks_dependents(task)])


def _is_due(settings: Settings, state: AgentState, *, is_answered: bool) -> bool:
    turn = turn_of(state)
    if turn.review.waiting or turn.review.shortfall or _broken(state):
        return True
    if not is_answered:  # A program that gives no answer has stopped so that the model can look.
        return settings.review != "failures" or turn.program is not None
    return settings.review in ("end", "each") or (
        settings.review == "auto" and settings.makes_own_call("reviewer", "planner")
    )


def _has_room_for_a_plan(settings: Settings, state: AgentState) -> bool:
    """Only so that the model is told. If it sends a plan all the same, routing holds the limit."""
    turn = turn_of(state)
    if not (settings.can_revise(turn) and settings.max_plan_revisions):
        return False
    if ran_clean(state):
        return turn.stages < settings.limits.max_stages
    return state.get("revisions", 0) < settings.max_plan_revisions


def _verdict_in(step: NextStep, state: AgentState) -> Verdict:
    if isinstance(step, Verdict):
        return step
    if isinstance(step, Ending):
        return Verdict(
            step.word == "ANSWER", False, "" if step.word == "ANSWER" else shorten(step.reply["text"], 2000)
        )
    if ran_clean(state):
        return Verdict(False, False, "there is more to do")
    failed = failures(latest_tasks(state))
    reason = (
        f"{failed[0][0]} failed: {shorten(failed[0][1]['error'] or '', 300)}"
        if failed
        else "the plan must change"
    )
    return Verdict(False, True, reason)


def _concluded(
    settings: Settings, state: AgentState, step: NextStep, verdict: Verdict, at_end: bool
) -> TurnChange:
    turn = turn_of(state)
    reason = verdict.reason or "no reason was given"
    if isinstance(step, Ending):
        change = ended_with(step)
        if step.word == "UNABLE" and not at_end:
            change |= Turn.stopped(
                Stop(reason="review_unsatisfied", detail=f"the review was not satisfied: {reason}")
            )
        return change
    can_revise = settings.can_revise(turn)
    is_stage = isinstance(step, Proposal) and not verdict.needs_revision and can_revise
    falls_short = not is_stage and (verdict.needs_revision or (at_end and not verdict.satisfied))
    change = Review.concluded(
        shortfall=reason if falls_short else None,
        reason_to_revise=reason if verdict.needs_revision and can_revise else None,
    )
    if verdict.needs_revision:
        change |= turn.review.found_fault(work_built_on(state, turn.review.waiting))
    if isinstance(step, Proposal) and can_revise:
        written = step.written if isinstance(step.written, dict) else {"tasks": step.written}
        change |= Review.proposed(written, current_tasks(state), as_stage=is_stage)
    return change
