"""Refuses an edit of the state that the run would pass over, and then end as if it had been carried out."""

from typing import cast

from langgraph.graph import START
from langgraph.types import StateSnapshot

from planloom.adapter.input_writes import Writes
from planloom.errors import InputError
from planloom.state.agent_state import AgentState, applied, turn_of
from planloom.state.reducers import waiting_plan

_WITHIN_A_TURN = ("planner", "executor", "reviewer", "replanner", "approval")
"""The run goes on after these nodes, and does not come to the planner again."""


def check_edit(snapshot: StateSnapshot, writes: Writes, as_node: str | None) -> None:
    before = cast(AgentState, snapshot.values)
    own = {key: value for key, value in writes if key in ("turn", "tasks_context")}
    after = applied(before, own)
    due = {task.name for task in snapshot.tasks}
    needs_a_turn = due & {START, "planner"} or (turn_of(before).id is None and "tasks_context" in own)
    # A fork that edits the planner's own output opens the turn with it.
    if as_node in _WITHIN_A_TURN and needs_a_turn and turn_of(after).id == turn_of(before).id:
        raise InputError(
            f"An edit as {as_node!r} would skip the planner, which has yet to open the turn. Leave out as_node, "
            "and the planner takes up any plan in the edit without asking a model."
        )
    is_mid_turn = as_node in _WITHIN_A_TURN if as_node else not due <= {START, "planner"}
    waiting = waiting_plan(after.get("tasks_context"))
    if is_mid_turn and waiting and waiting != waiting_plan(before.get("tasks_context")):
        raise InputError(
            "Only the planner takes up a program or a whole plan, and this turn is past it. Edit the tasks by "
            'id, or send the plan as a new input: {"tasks_context": ...}.'
        )
