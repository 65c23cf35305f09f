"""`route`, called directly: where a run goes next, and the two limits on plans."""

import pytest

from planloom.graphs.routing import ANSWER, ASK, REVISE, RUN, route
from planloom.state.turn import Approvals, Request, Review, Stop, Turn
from planloom.tasks.records import full

OPENED = Turn.opened("id", 1, "goal", [], None)
TURN = Turn(OPENED)
WANTS_REVISION = Review.revision_wanted("it broke")
WANTS_STAGE = Review.proposed({"program": "x = 1"}, [], as_stage=True)


def held(task, kind="call"):
    return TURN.approvals.calls_held(
        [Request(kind=kind, key="k", task=task, tool="pay", args={}, digest="d")]
    )


@pytest.mark.parametrize(
    ("change", "pending", "revisions", "expected"),
    [
        ({}, "", 0, ANSWER),
        ({}, "a", 0, RUN),
        (Turn.stopped(Stop(reason="max_tokens", detail="")) | WANTS_REVISION, "a", 0, ANSWER),
        (Turn.asks_user("Which?"), "a", 0, ANSWER),
        (WANTS_REVISION, "a", 1, REVISE),
        (WANTS_REVISION, "a", 2, RUN),
        (WANTS_REVISION, "", 2, ANSWER),
        (WANTS_STAGE, "", 2, REVISE),
        (WANTS_STAGE | TURN.stage_begun(), "", 0, ANSWER),
        (Approvals.plan_replaced("digest"), "a", 0, ASK),
        (Approvals.plan_replaced("digest") | Approvals.plan_rejected() | WANTS_REVISION, "a", 1, REVISE),
        (Approvals.plan_replaced("digest") | Approvals.plan_rejected() | WANTS_REVISION, "a", 2, ANSWER),
        (held("a"), "a", 0, ASK),
        (held("a"), "ab", 0, RUN),
        (held("a", "unknown") | TURN.review.tasks_ended(["c"]), "ab", 0, ASK),
    ],
)
def test_route(change, pending, revisions, expected):
    tasks = [full({"id": name, "turn": 1}) for name in pending]
    state = {"turn": OPENED | change, "tasks_context": {"tasks": tasks}, "revisions": revisions}
    assert route(state, max_plan_revisions=2, max_stages=2) == expected


def test_with_no_revisions_there_is_one_plan():
    assert route({"turn": OPENED | WANTS_STAGE}, max_plan_revisions=0, max_stages=12) == ANSWER
