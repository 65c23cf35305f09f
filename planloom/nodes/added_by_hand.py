"""How a task joins a turn under way when an edit of the state adds it, or plans an ended one anew."""

from collections.abc import Iterator, Sequence

from planloom.plans.earlier_calls import ADDED_AFTER, running_plan
from planloom.plans.redoing import places_taken, taken_out_of_redo
from planloom.session.session import Session
from planloom.state.agent_state import current_tasks
from planloom.tasks.links import repointed
from planloom.tasks.records import UNFINISHED, Patch, TaskRecord, earlier_id, given_up


def added_by_hand(session: Session) -> list[Patch]:
    """Such a task joins the turn and the running plan, so it repeats no call of an earlier one."""
    tasks, turn = current_tasks(session.state), session.turn
    added = [task for task in tasks if task["turn"] is None]
    kept = [task for task in added if task["status"] != "deleted"]  # The next plan may have dropped one.
    places = _taking_old_places(kept, tasks, turn.number) if kept else ()
    has_a_later_plan = session.state.get("revisions") or turn.stages > 1
    listings = {} if has_a_later_plan else places_taken(taken_out_of_redo(tasks), kept)
    running, when = {"plan": running_plan(tasks)}, {ADDED_AFTER: turn.batches_ended}
    joined = (
        {"id": task["id"], "turn": turn.number, "listing": listings.get(task["id"], running) | when}
        for task in added
    )
    return [*joined, *places]


def _taking_old_places(
    added: Sequence[TaskRecord], tasks: Sequence[TaskRecord], turn: int
) -> Iterator[Patch]:
    """Once every task has ended, the reducer takes the turn for over, and sets aside a task that is planned anew.

    Its failure must not stand then, and what is still to run must read the new task.
    """
    ids, names = {task["id"] for task in tasks}, dict[str, str]()
    for task in added:
        # There is one for each time that it was planned anew.
        while (old := earlier_id(task | {"turn": turn}, names)) in ids:
            names[old] = task["id"]
    for task in tasks:
        if task["id"] in names and task["status"] in ("failed", "skipped"):
            yield given_up(task, "deleted", task["error"])
        elif task["status"] in UNFINISHED and not names.keys().isdisjoint(task["blocked_by"]):
            changed = repointed(task, names).items()
            yield {"id": task["id"]} | {key: value for key, value in changed if value != dict(task)[key]}
