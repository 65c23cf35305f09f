"""Where a turn stands: what can run, what is blocked for good, and how it ends."""

from collections.abc import Collection, Mapping, Sequence

from planloom.plans.nulls import leaned_on
from planloom.plans.redoing import behind_an_earlier_plan
from planloom.programs.record import is_background
from planloom.state.agent_state import AgentState, RunStatus, current_tasks, turn_of
from planloom.state.turn import Stop, Turn
from planloom.tasks import edges
from planloom.tasks.records import (
    UNFINISHED,
    Patch,
    TaskRecord,
    achieved,
    as_planned,
    failures_in,
    given_up,
    label,
    patched,
    top_id,
    unblocks_dependents,
    walk,
    with_calls_made,
    work_digest,
)
from planloom.tasks.values import digest, shorten

# LangGraph's cost for each call grows with the batch, and each batch's end is a barrier.
MAX_BATCH = 2500
_MAX_TODOS = 30


def _unfinished(state: AgentState) -> dict[str, TaskRecord]:
    return {task["id"]: task for task in current_tasks(state) if task["status"] in UNFINISHED}


def _held(state: AgentState) -> set[str]:
    asking = {top_id(request["task"]) for request in turn_of(state).approvals.requests}
    return asking | behind_an_earlier_plan(_unfinished(state))


def can_run(state: AgentState) -> bool:
    """Whether any task could start now, with no review or answer first."""
    turn, left, held = turn_of(state), _unfinished(state), _held(state)
    if turn.approvals.requests:  # The task that these wait for may itself be waiting for an answer.
        held.update(turn.behind)
    return any(name not in held and left.keys().isdisjoint(task["blocked_by"]) for name, task in left.items())


def is_in_doubt(state: AgentState) -> bool:
    """Whether a call's outcome is unknown. No review or revision may drop its task before a person is asked."""
    return bool(turn_of(state).approvals.unknown_outcomes)


def remaining_plan(state: AgentState) -> list[Patch]:
    """The tasks that have yet to run, as a person is shown them."""
    return list(map(as_planned, _unfinished(state).values()))


def plan_digest(state: AgentState) -> str | None:
    """Fingerprint what a person would be approving, or `None` if nothing is left to run."""
    tasks = remaining_plan(state)
    return digest(tasks, state.get("inputs") or {}) if tasks else None


def next_batch(
    state: AgentState, *, review_each: bool, without: Collection[str] = ()
) -> tuple[list[TaskRecord], dict[str, int]]:
    """Every task that may run before the next review or approval, in a fixed order, and their priorities.

    Tasks with nothing to wait for come first, and among equals those with the longest path ahead of them.
    """
    left, held = _unfinished(state), _held(state).union(without)
    graph = edges.graph_of(left.values())
    if review_each:  # One wave, which ends only when all of it has, so no task in it is more urgent.
        wave = [left[name] for name in graph if name not in held and left.keys().isdisjoint(graph[name])]
        return wave[:MAX_BATCH], {}
    levels = edges.levels(graph)
    ahead = edges.remaining_path(graph, levels)
    batch: list[TaskRecord] = []
    passable: set[str] = set()
    for level in levels:
        for name in sorted(level, key=lambda name: -ahead[name]):
            if name not in held and all(other in passable or other not in left for other in graph[name]):
                batch.append(left[name])
                if not left[name]["review"]:
                    passable.add(name)
    return batch[:MAX_BATCH], ahead


def skip_for(task: TaskRecord, blocker: TaskRecord) -> Patch:
    what = "was refused" if blocker["cause"] == "rejected" else f"is {blocker['status']}"
    return {
        "status": "skipped",
        "cause": "dependency",
        "error": with_calls_made(task, f"it waits for {blocker['id']}, which {what}"),
    }


def skips(tasks: Mapping[str, TaskRecord]) -> list[Patch]:
    """Skip every unfinished task that waits, however indirectly, for one that failed."""
    queue = [
        task for task in tasks.values() if task["status"] not in UNFINISHED and not unblocks_dependents(task)
    ]
    patches: dict[str, Patch] = {}
    while queue:
        blocker = queue.pop()
        for name in blocker["blocks"]:
            if name not in patches and tasks[name]["status"] in UNFINISHED:
                patches[name] = {"id": name, **skip_for(tasks[name], blocker)}
                queue.append(patched(tasks[name], patches[name]))
    return list(patches.values())


def _built_on(task: TaskRecord, source: str) -> str:
    return digest(work_digest(task), source)


def work_built_on(state: AgentState, paths: Collection[str]) -> list[str]:
    """Digests of the unfinished work that waits for those of these tasks that are marked `review`."""
    marked = {top_id(path) for path, task in walk(current_tasks(state)) if task["review"] and path in paths}
    return [
        _built_on(task, source)
        for task in _unfinished(state).values()
        for source in marked.intersection([task["id"], *task["blocked_by"]])
    ]


def still_faulted(state: AgentState, kept: Collection[str], redone: str) -> list[str]:
    """What stays barred in a redo: work on a result that is kept, unless it is the very task that was asked for."""
    tasks = (task for task in current_tasks(state) if task["id"] != redone)
    on_kept = {_built_on(task, source) for task in tasks for source in task["blocked_by"] if source in kept}
    return [work for work in turn_of(state).review.faulted if work in on_kept]


def barred_by_review(state: AgentState) -> dict[str, Patch]:
    """Skip the work that waited for a result which a review then faulted, even if a revision lists it again."""
    faulted = set(turn_of(state).review.faulted)
    return {
        name: given_up(task, "skipped", f"a review found fault with the result of {source}")
        | {"cause": "dependency"}
        for name, task in (_unfinished(state) if faulted else {}).items()
        for source in (name, *task["blocked_by"])
        if _built_on(task, source) in faulted
    }


def _why_stopped(turn: Turn) -> Stop | None:
    """For a turn that is ending. A rejected plan that was not sent for revision ends it too."""
    if turn.stop is None and turn.approvals.plan_was_rejected and turn.review.reason_to_revise:
        return Stop(reason="plan_rejected", detail=turn.review.reason_to_revise)
    return turn.stop


def cut_short(state: AgentState) -> list[Patch]:
    """Close the tasks that the turn's end leaves unfinished. One that had begun is not passed off as unrun."""
    turn = turn_of(state)
    stop = _why_stopped(turn)
    why = stop["detail"] if stop else "the turn ended first"
    unknown = {top_id(r["task"]): r["tool"] for r in turn.approvals.unknown_outcomes}
    patches = []
    for name, task in _unfinished(state).items():
        if name in unknown:
            patch = given_up(
                task, "failed", f"{unknown[name]} was started, and its outcome is unknown; {why}"
            )
        elif _may_have_acted(task) and (task["status"] == "in_progress" or not task["attempts"]):
            patch = given_up(task, "failed", f"it was started, and did not end: {why}")
        else:
            patch = given_up(task, "skipped", why)
        patches.append(patch | {"cause": "stopped"})
    return patches


def _may_have_acted(task: TaskRecord) -> bool:
    """What an owner does need not be a tool call."""
    parts = (part for _, part in walk(task["children"]))
    return bool(task["usage"].get("tool_calls")) or any(part["owner"] and part["attempts"] for part in parts)


def unneeded(state: AgentState) -> list[Patch]:
    """Close the unfinished tasks of a turn whose goal is met. A failure inside one of them stands."""
    return [
        given_up(task, "failed", "a part of it failed")
        if failures_in(task)
        else given_up(task, "deleted", "not needed once the goal was met" if task["children"] else None)
        for task in _unfinished(state).values()
    ]


def failures(tasks: Sequence[TaskRecord]) -> list[tuple[str, TaskRecord]]:
    """The failed tasks and parts that nothing has replaced, each with its path."""
    replaced = {task["retry_of"] for task in tasks} - {None}
    replaced -= leaned_on(tasks) if replaced else set()
    return [hole for task in tasks if task["id"] not in replaced for hole in failures_in(task)]


def not_run(tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The tasks that were needed and never ended."""
    return [
        task
        for task in tasks
        if task["status"] in UNFINISHED or (task["status"] == "skipped" and task["cause"] != "condition")
    ]


def conclude(state: AgentState, max_revisions: int, max_stages: int) -> tuple[RunStatus, Stop | None]:
    """Decide how the turn ended, from the record alone."""
    turn, tasks = turn_of(state), current_tasks(state)
    if question := turn.question:
        return "needs_input", Stop(reason="needs_input", detail=question)
    failed = failures(tasks)
    stop = _why_stopped(turn)
    if stop and stop["reason"] == "plan_rejected":
        return "rejected", stop
    if stop and turn.approvals.plan_was_rejected:
        return "rejected", Stop(
            reason="plan_rejected", detail=f"a person rejected the plan, and {stop['detail']}"
        )
    if any(task["cause"] == "rejected" for _, task in failed):
        return "rejected", Stop(reason="call_rejected", detail="a person refused a call")
    shortfall = turn.review.shortfall
    if not (stop or failed or shortfall or not_run(tasks) or turn.review.wants_stage):
        return "completed", None
    status: RunStatus = "partial" if any(achieved(tasks)) else "failed"
    review = f"; the last review said: {shortfall}" if shortfall else ""
    if stop:
        return status, stop
    if turn.review.is_stalled:
        return status, Stop(
            reason="no_progress", detail=f"revising the plan found nothing new to try{review}"
        )
    # Routing passes over a wanted stage or revision only at a limit.
    if turn.review.wants_stage and max_revisions:
        return status, Stop(reason="max_stages", detail=f"the limit of {max_stages} stages was reached")
    if turn.review.reason_to_revise or turn.review.wants_stage:
        return status, Stop(
            reason="max_plan_revisions", detail=f"the limit of {max_revisions} revisions was reached{review}"
        )
    if shortfall and not failed:
        return status, Stop(reason="review_unsatisfied", detail=f"the review was not satisfied: {shortfall}")
    return status, Stop(reason="task_failed", detail=f"not every task completed{review}")


def about_to_start(state: AgentState) -> list[TaskRecord]:
    """The turn's tasks, with those that the next batch begins with shown as `in_progress`."""
    turn, left, held = turn_of(state), _unfinished(state), _held(state)
    if turn.stop or turn.question or turn.approvals.waiting_plan:
        return current_tasks(state)
    ready = {
        name for name, task in left.items() if name not in held and left.keys().isdisjoint(task["blocked_by"])
    }
    return [
        patched(task, {"status": "in_progress"}) if task["id"] in ready else task
        for task in current_tasks(state)
    ]


def todos(tasks: Sequence[TaskRecord]) -> list[dict[str, str]]:
    """The plan as chat UIs draw it. They know three statuses, so a failure stays `pending` and says why."""
    shown = [task for task in tasks if task["status"] != "deleted" and task["cause"] != "condition"]
    shown = [task for task in shown if not is_background(task) or task["status"] == "failed"]
    first_open = next(
        (index for index, task in enumerate(shown) if task["status"] != "completed"), len(shown)
    )
    start = max(0, min(first_open - _MAX_TODOS // 3, len(shown) - _MAX_TODOS))
    items = [_todo(task) for task in shown[start : start + _MAX_TODOS]]
    if start:
        items.insert(0, {"content": f"{start} earlier tasks", "status": "completed"})
    if (more := len(shown) - start - _MAX_TODOS) > 0:
        items.append({"content": f"{more} more tasks", "status": "pending"})
    return items


def _todo(task: TaskRecord) -> dict[str, str]:
    content = shorten(label(task) or task["id"], 100)
    if task["status"] in ("failed", "skipped"):
        return {"content": f"{content} ({task['status']})", "status": "pending"}
    return {"content": content, "status": task["status"]}
