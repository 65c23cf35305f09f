"""Where a run goes next. This is the only place that decides, and the only one that holds the revision limit."""

from planloom.state.agent_state import AgentState, turn_of
from planloom.state.progress import can_run, is_in_doubt

RUN = "run tasks"
REVISE = "revise the plan"
ASK = "ask a person"
ANSWER = "write the answer"


def route(state: AgentState, max_plan_revisions: int) -> str:
    turn = turn_of(state)
    if turn.get("stop") or turn.get("question"):
        return ANSWER
    if turn.get("revise") and state.get("revisions", 0) < max_plan_revisions:
        return REVISE
    if turn.get("unapproved") or (turn.get("unreviewed") and is_in_doubt(state)):
        return ASK
    if can_run(state):  # Independent work finishes before anyone is asked about a call.
        return RUN
    return ASK if turn.get("requests") else ANSWER
