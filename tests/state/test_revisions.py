"""`revise`, called directly: what a revised list of tasks keeps, replaces and drops."""

from planloom.plans.mending import mended
from planloom.plans.revisions import revise
from planloom.state.reducers import merge_tasks
from tests.support.harness import call

DONE = call("done", "add", a=1, b=2)
BROKEN = call("broken", "divide", a=1, b=0)
WAITING = call("waiting", "echo", value=3)
BEFORE = merge_tasks(
    {},
    [
        [
            DONE | {"turn": 1, "status": "completed", "result": 3},
            BROKEN | {"turn": 1, "status": "failed", "error": "division by zero"},
            WAITING | {"turn": 1},
        ]
    ],
)


def revised(*listed):
    revision = revise(BEFORE["tasks"], listed, 1)
    return revision, {task["id"]: task for task in merge_tasks(BEFORE, [revision.patches])["tasks"]}


def test_a_completed_task_is_kept_whether_or_not_it_is_listed():
    for listed in ([], [DONE]):
        revision, tasks = revised(*listed)
        assert (tasks["done"]["status"], tasks["done"]["result"], revision.added) == ("completed", 3, [])


def test_a_failed_task_that_is_changed_runs_again_in_place():
    revision, tasks = revised(call("broken", "divide", a=1, b=2), WAITING)
    assert (revision.changed, revision.removed) == (["broken"], [])
    assert (tasks["broken"]["status"], tasks["broken"]["error"]) == ("pending", None)
    assert revision.before[0]["error"] == "division by zero"


def test_the_same_failed_call_is_new_work_once():
    revision, _ = revised(BROKEN)
    assert revision.has_new_work(())
    assert not revision.has_new_work(revision.retried.values())


def test_a_failure_stays_on_the_record_until_a_call_is_made_in_its_place():
    _, tasks = revised()
    assert (tasks["broken"]["status"], tasks["waiting"]["status"]) == ("failed", "deleted")
    revision, tasks = revised(call("other", "add", a=1, b=0))
    assert (mended(list(tasks.values()), {}), revision.drops_a_failure) == ([], True)
    tasks["other"] |= {"status": "completed", "finished_at": 1.0}
    assert [(one["id"], one["status"]) for one in mended(list(tasks.values()), {})] == [("broken", "deleted")]


def test_other_work_under_a_completed_id_gets_a_fresh_one_and_its_dependents_follow():
    _, tasks = revised(
        call("done", "add", a=5, b=5), call("use", "echo", value="${done}") | {"blocked_by": ["done"]}
    )
    assert (tasks["done"]["result"], tasks["done_2"]["status"]) == (3, "pending")
    assert tasks["use"]["args"] == {"value": "${done_2}"}
