"""The executor runs one batch: every task that may run before the next review or approval."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from planloom.adapter import interrupts
from planloom.calls.effects import changes_the_plan
from planloom.errors import InputError, PlanError
from planloom.execution.batch import Batch
from planloom.execution.edits import check_types, checked_edits
from planloom.execution.outcome import Outcome, failed, gathered, status_of
from planloom.execution.private_graph import run_batch
from planloom.execution.recovery import keeping_failures
from planloom.execution.saved import Saved
from planloom.execution.scheduler import needs_review
from planloom.execution.scope import Scope
from planloom.execution.tool_calls import still_has
from planloom.kinds import KINDS
from planloom.kinds.foresight import behind_undecided, calls_spelled_out, outdated_tasks, work_now
from planloom.kinds.perform import NOT_TAKEN, perform, standing
from planloom.kinds.side_effects import known_side_effects
from planloom.nodes.added_by_hand import added_by_hand
from planloom.nodes.call_effects import apply_effects, recall_hook_writes
from planloom.nodes.commit import announce, commit_plan
from planloom.plans.mending import mended
from planloom.programs.record import is_background, is_handler, is_try
from planloom.session import early_calls
from planloom.session.session import Session
from planloom.state.agent_state import AgentState, Update, all_tasks, applied, current_tasks, turn_of
from planloom.state.progress import barred_by_review, next_batch, skips, unneeded
from planloom.state.reducers import merge_tasks
from planloom.state.turn import Approvals, Lock, Turn, TurnChange
from planloom.tasks import edges
from planloom.tasks.records import (
    UNFINISHED,
    Patch,
    TaskRecord,
    kind_of,
    named,
    patched,
    top_id,
    unblocks_dependents,
    walk,
)
from planloom.tasks.references import INPUTS
from planloom.tasks.values import digest


async def executor(session: Session) -> Update:
    if session.turn.approvals.was_answered_by(session.run_id):
        # A server that takes over a run sends its answer again. No tool's own interrupt may receive it.
        interrupts.discard_answers()
    if session.was_edited:
        check_types(task for task in current_tasks(session.state) if task["status"] in UNFINISHED)
    await recall_hook_writes(session)
    lock = _lock(session)
    joined = added_by_hand(session)
    locked = session.after({"turn": lock} | ({"tasks_context": {"tasks": joined}} if joined else {}))
    early_calls.keep_for(session, session.turn.program)
    with locked.as_current():
        batch = Batch(locked, perform, standing)
        sitting_out = await batch.recovery.begin(
            outdated_tasks(batch), functools.partial(calls_spelled_out, batch)
        )
        behind = behind_undecided(batch)
        outcomes = await _run_next_batch(batch, sitting_out, behind)
    early_calls.keep_for(session, None)
    sat_out = await _saved_before_an_edit(batch, outcomes)
    update = _fold(locked, outcomes | sat_out, batch.recovery.failures(outcomes | sat_out))
    update["tasks_context"]["tasks"][:0] = joined
    left_over = batch.recovery.still_left_over(sat_out, update["tasks_context"]["tasks"])
    ran = batch.recovery.ran(outcomes)
    change = session.turn.work_left_over(left_over, ran) | session.turn.tasks_put_behind(behind)
    batch.idempotency_keys.note(gathered(sat_out.values()))
    change |= session.turn.keys_used(batch.idempotency_keys.uses)
    return update | {"turn": lock | update["turn"] | change}


def _lock(session: Session) -> TurnChange:
    """In locked mode the plan is fixed as it starts to run, with whatever a person has made of it by then."""
    if not session.settings.locked or session.turn.lock.tools is not None:
        return TurnChange()
    tasks = [task for task in current_tasks(session.state) if task["status"] in UNFINISHED]
    native = session.turn.native_calls
    is_refused = native and native.get("refusals", {}).keys() >= set(native["call_ids"])
    if is_refused and all(task["line"] for task in tasks):
        # Hooks have refused every call, so there will be no result to steer the next plan.
        return TurnChange()
    return Lock.set_to(named(tasks, "tool", "tools"), named(tasks, "owner"))


async def _run_next_batch(batch: Batch, sitting_out: set[str], behind: set[str]) -> dict[str, Outcome]:
    session = batch.session
    review_each = session.settings.review == "each"
    tasks, batch.scope.priority = next_batch(session.state, review_each=review_each, without=behind)
    barred = barred_by_review(session.state)
    # A review that waited for an unknown outcome to be settled still holds its task's dependents back.
    unreviewed = map(top_id, session.turn.review.waiting)
    if waiting := {*sitting_out, *unreviewed, *barred}:
        held = edges.downstream(edges.graph_of(current_tasks(session.state)), waiting)
        tasks = [task for task in tasks if task["id"] not in held]
    outcomes = await run_batch(batch, tasks)
    return outcomes | {name: Outcome(patch=patch) for name, patch in barred.items()}


async def _saved_before_an_edit(batch: Batch, outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """The outcome of each task that sat the batch out: its whole saved one if it is due, or else what it had done.

    Nothing starts here, so edited work still goes to approval first.
    """
    if not (sat_out := batch.recovery.sat_out(outcomes)):
        return {}
    batch.recovery.edited |= sat_out
    scope, found = batch.scope, {}
    tasks = {task["id"]: task for task in current_tasks(batch.session.state)}
    for name in edges.order(edges.graph_of(tasks.values())):
        task, outcome = tasks[name], outcomes.get(name)
        blockers = map(scope.find, task["blocked_by"])
        is_due = task["status"] in UNFINISHED and all(one and unblocks_dependents(one) for one in blockers)
        if name in sat_out and is_due:
            whole = batch.recovery.saved_whole(name, work_now(batch, task))
            if whole is not None and await still_has(batch, name, whole):
                outcome = found[name] = whole
        if outcome and outcome.get("patch"):
            scope.records[name] = patched(task, outcome["patch"])
    return {name: found.get(name) or batch.recovery.so_far(tasks[name]) for name in tasks if name in sat_out}


def _fold(session: Session, outcomes: Mapping[str, Outcome], failures: Mapping[str, Patch]) -> Update:
    turn = session.turn
    tasks = {task["id"]: task for task in all_tasks(session.state)}
    patches: list[Patch] = []
    for name, outcome in outcomes.items():
        if patch := outcome.get("patch"):
            if tasks[name]["children"]:  # After an edit, a part may replace one that had made another call.
                patch = patch | Saved([Outcome(patch=tasks[name])]).missing_calls(patched(tasks[name], patch))
            patches += keeping_failures([{"id": name, **patch}], failures)
            tasks[name] = patched(tasks[name], patches[-1])
    whole = gathered(outcomes.values())
    session.left_out.update(
        (path, (shown, size)) for path, (shown, size) in whole.get("left_out", {}).items()
    )
    edits = _apply_edits(
        session, tasks, [pair for pair in whole.get("updates", []) if changes_the_plan(pair[1])]
    )
    skipped = keeping_failures(skips(tasks), failures)
    each = session.settings.review == "each"
    ended = [
        name
        for name, outcome in outcomes.items()
        if needs_review(tasks[name], outcome)
        or (each and status_of(outcome) in ("completed", "failed") and not is_background(tasks[name]))
    ]
    change = turn.batch_ended() | turn.review.tasks_ended(ended + whole.get("review", []))
    if session.was_edited and (visit := session.runtime.execution_info):
        change |= Turn.branched(digest(visit.checkpoint_id)[:8])
    # If this run brought an answer, a tool's interrupt had it.
    change |= Approvals.answer_used(session.run_id)
    if "requests" in whole:
        change |= turn.approvals.calls_held(whole["requests"])
    if "stop" in whole:
        change |= Turn.stopped(whole["stop"])
    change |= apply_effects(session, whole)
    of_this_turn = [task for task in tasks.values() if turn.holds(task)]
    replaced = mended(of_this_turn, known_side_effects(session.settings), session.state.get("inputs"))
    closed = skipped + replaced
    update: Update = {
        "turn": change,
        "tasks_context": {"tasks": patches + keeping_failures(edits, failures) + closed},
    }
    if Turn(change).was_ended_by_a_tool or turn.was_ended_by_a_tool:
        # Nothing more starts, but a call that waits for a person is still put to them.
        held = {
            top_id(request["task"]) for request in Turn(change).approvals.requests or turn.approvals.requests
        }
        left = _ended_by_a_tool(applied(session.state, update))
        left = keeping_failures((patch for patch in left if patch["id"] not in held), failures)
        update["tasks_context"]["tasks"] += left
        closed += left
    announce(session, tasks.values(), closed)
    return commit_plan(session, update) if edits else update


def _ended_by_a_tool(state: AgentState) -> list[Patch]:
    """Close what is left. A handoff passes the work on, but a tool's answer leaves the plan's later calls undone."""
    undone = {
        "status": "skipped",
        "cause": "stopped",
        "error": "a tool with return_direct ended the turn first",
    }
    due = set(_maybe_due(state)) if turn_of(state).handoff is None else ()
    return [patch | undone if patch["id"] in due else patch for patch in unneeded(state)]


def _maybe_due(state: AgentState) -> Iterator[str]:
    """The unfinished tasks, but for those of which the record shows that they had no call left to make."""
    scope = Scope({task["id"]: task for task in all_tasks(state)}, {INPUTS: state.get("inputs") or {}})
    left = {task["id"]: task for task in current_tasks(state) if task["status"] in UNFINISHED}
    for name in edges.order(edges.graph_of(left.values())):
        task = left[name]
        try:
            is_pending = task["status"] == "pending"
            is_due = KINDS[kind_of(task)].is_taken(scope, task) if is_pending else _may_go_on(scope, task)
        except InputError:
            # Its condition has not been worked out. A `try` that broke off has caught nothing.
            is_due = not is_handler(task)
        if not is_due and task["status"] == "pending":
            scope.records[name] = task | NOT_TAKEN
        if is_due and not is_background(task):
            yield name


def _may_go_on(scope: Scope, task: TaskRecord) -> bool:
    """For a task that has begun. The record has no count of rounds for a `while`, or for a loop inside another task."""
    parts = [part for _, part in walk(task["children"]) if part["status"] in UNFINISHED]
    if task["for_each"] is None:
        parts.append(task)
    elif len(task["children"]) < len(scope.resolve(task["for_each"])):
        return True
    return any(
        not is_background(part) if part["status"] == "pending" else part["block"] and not is_try(part)
        for part in parts
    )


def _apply_edits(
    session: Session, tasks: dict[str, TaskRecord], updates: list[tuple[str, dict[str, Any]]]
) -> list[Patch]:
    """Apply each task's edits to `tasks`, or fail the task if they would make the plan unsound."""
    by_task: dict[str, list[dict[str, Any]]] = {}
    for path, update in updates:
        by_task.setdefault(top_id(path), []).append(update)
    patches: list[Patch] = []
    for name, own in by_task.items():
        try:
            accepted = checked_edits(session, tasks, own)
        except PlanError as error:
            accepted = [{"id": name, **failed(f"its changes to the plan were refused: {error}")["patch"]}]
        patches += accepted
        tasks.update(
            (task["id"], task) for task in merge_tasks({"tasks": tasks.values()}, [accepted])["tasks"]
        )
    return patches
