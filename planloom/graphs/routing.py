"""Where a run goes next. This is the only place that decides, and the only one that holds the limits on plans."""

from planloom.state.agent_state import AgentState, turn_of
from planloom.state.progress import can_run, is_in_doubt

RUN = "run tasks"
REVISE = "revise the plan"
ASK = "ask a person"
ANSWER = "write the answer"


def route(state: AgentState, max_plan_revisions: int, max_stages: int) -> str:
    turn = turn_of(state)
    review, approvals = turn.review, turn.approvals
    if turn.stop or turn.question:
        return ANSWER
    if review.wants_stage:
        return REVISE if max_plan_revisions and turn.stages < max_stages else ANSWER
    if review.reason_to_revise:
        if state.get("revisions", 0) < max_plan_revisions:
            return REVISE
        if approvals.plan_was_rejected:
            return ANSWER
    if approvals.waiting_plan or (review.waiting and is_in_doubt(state)):
        return ASK
    if can_run(state):  # Independent work finishes before anyone is asked about a call.
        return RUN
    return ASK if approvals.requests else ANSWER
