"""Edits of the state that the run would pass over, and then end as if they had been carried out."""

from typing import Any, cast

from langgraph.graph import START
from langgraph.types import Command, StateSnapshot

from planloom.adapter.input_writes import writes_of
from planloom.errors import InputError
from planloom.state.admission import is_unfinished
from planloom.state.agent_state import AgentState, all_tasks, applied, turn_of
from planloom.state.reducers import waiting_plan

_WITHIN_A_TURN = ("planner", "executor", "reviewer", "replanner", "approval")
"""The run goes on after these nodes, and does not come to the planner again."""


def check_edit(snapshot: StateSnapshot, edit: Command[Any] | None, as_node: str | None) -> None:
    before = cast(AgentState, snapshot.values)
    goto = edit.goto if edit else ()
    if turn_of(before).is_unopened or "planner" in (goto if isinstance(goto, list | tuple) else [goto]):
        return
    after = applied(before, {key: value for key, value in writes_of(edit) if key == "tasks_context"})
    is_mid_turn = as_node in _WITHIN_A_TURN if as_node else _is_past_the_planner(snapshot)
    waiting = waiting_plan(after.get("tasks_context"))
    if is_mid_turn and waiting and waiting != waiting_plan(before.get("tasks_context")):
        raise InputError(
            "Only the planner takes up a program or a whole plan, and this turn is past it. Edit the tasks by "
            'id, or send the plan as a new input: {"tasks_context": ...}.'
        )


def strands_a_plan(snapshot: StateSnapshot) -> bool:
    """Whether an edit has left a plan in a turn that is not open, and the run past the node that would open it."""
    state = cast(AgentState, snapshot.values)
    by_hand = (task for task in all_tasks(state) if task["turn"] is None)
    has_a_plan = bool(waiting_plan(state.get("tasks_context"))) or any(map(is_unfinished, by_hand))
    return has_a_plan and turn_of(state).is_unopened and _is_past_the_planner(snapshot)


def _is_past_the_planner(snapshot: StateSnapshot) -> bool:
    return any(task.name not in (START, "planner") for task in snapshot.tasks)
