"""Edits of the state that the run would pass over, and then end as if they had been carried out."""

from typing import Any, cast

from langgraph.graph import START
from langgraph.types import Command, StateSnapshot

from planloom.adapter.input_writes import writes_of
from planloom.errors import InputError
from planloom.graphs.entry import REDO
from planloom.plans.plan import read_plan
from planloom.state.admission import written_by_hand
from planloom.state.agent_state import AgentState, applied, turn_of
from planloom.state.reducers import waiting_plan

_WITHIN_A_TURN = ("planner", "executor", "reviewer", "replanner", "approval")
"""The run goes on after these nodes, and does not come to the planner again."""


def check_edit(snapshot: StateSnapshot, edit: Command[Any] | None, as_node: str | None) -> None:
    before = cast(AgentState, snapshot.values)
    writes = dict(writes_of(edit))
    if "tasks_context" not in writes:
        return
    after = applied(before, {"tasks_context": writes["tasks_context"]})
    waiting = waiting_plan(after.get("tasks_context"))
    is_whole_plan = bool(waiting) and waiting != waiting_plan(before.get("tasks_context"))
    # A fork that edits the planner's own output opens the turn with it.
    incoming = {} if "turn" in writes else turn_of(before).incoming or {}
    added = written_by_hand(after).keys() - written_by_hand(before).keys()
    # The planner has refused such an input, and a new one, which may be empty, will take its place.
    was_refused = any(task.error for task in snapshot.tasks) and as_node is None
    sent = incoming.get("plan")
    # The error is gone after one correction, which then stands in the state beside the refused input.
    is_overwritten = sent and _contradicts(after, sent) and not _contradicts(before, sent)
    stands_in = is_overwritten or (added and as_node in _WITHIN_A_TURN)
    if (is_whole_plan or stands_in) and (sent or REDO in incoming) and not was_refused:
        raise InputError(
            "The input that waits for the planner has its own plan, which an edit cannot replace. Send the new "
            'plan as a new input: {"tasks_context": ...}.'
        )
    goto = edit.goto if edit else ()
    if turn_of(before).is_unopened or "planner" in (goto if isinstance(goto, list | tuple) else [goto]):
        return
    is_mid_turn = as_node in _WITHIN_A_TURN if as_node else _is_past_the_planner(snapshot)
    if is_mid_turn and is_whole_plan:
        raise InputError(
            "Only the planner takes up a program or a whole plan, and this turn is past it. Edit the tasks by "
            'id, or send the plan as a new input: {"tasks_context": ...}.'
        )


def strands_a_plan(snapshot: StateSnapshot) -> bool:
    """Whether an edit has left a plan in a turn that is not open, and the run past the node that would open it."""
    state = cast(AgentState, snapshot.values)
    has_a_plan = bool(waiting_plan(state.get("tasks_context")) or written_by_hand(state))
    return has_a_plan and turn_of(state).is_unopened and _is_past_the_planner(snapshot)


def _contradicts(state: AgentState, plan: Any) -> bool:
    """Whether the plan sets a field of a task written by hand another way. The planner would write it over that."""
    if not (edits := written_by_hand(state)):
        return False
    sent = read_plan(plan, is_plain=True)[0].tasks
    return any(
        task.get(key, value) != value for task in sent for key, value in edits.get(task["id"], {}).items()
    )


def _is_past_the_planner(snapshot: StateSnapshot) -> bool:
    return any(task.name not in (START, "planner") for task in snapshot.tasks)
