"""What the answer must say when a run fell short. Code writes it, so no model can leave it out."""

import re

from planloom.people.answers import task_name
from planloom.programs.record import is_background
from planloom.state.agent_state import AgentState, RunStatus, current_tasks
from planloom.state.progress import failures, not_run
from planloom.state.turn import Stop
from planloom.tasks.records import TaskRecord
from planloom.tasks.values import shorten

_FAILURES_LISTED = 10
_REFUSAL = re.compile("a person refused [^:;()]+")
_HEADLINES = {
    "partial": "The run is only partly done",
    "failed": "The run failed",
    "rejected": "The run was stopped",
}


class Notice(str):
    """The notice in English, with the facts that it was written from."""

    status: RunStatus
    stop_reason: str
    failed: list[TaskRecord]


def shortfall_notice(
    state: AgentState, status: RunStatus, stop: Stop | None, *, quotes: bool
) -> Notice | None:
    """With `quotes`, it repeats errors and reviews word for word, which suits an operator but not a customer."""
    if stop is None or status not in _HEADLINES:
        return None
    tasks = current_tasks(state)
    failed = failures(tasks)
    # A detail is our own clause, and then, after a colon or a semicolon, whatever it quotes.
    why = stop["detail"] if quotes else re.split("[:;]", stop["detail"])[0]
    lines = [f"{_HEADLINES[status]}: {why.rstrip('.')}."]
    for path, task in failed[:_FAILURES_LISTED]:
        error = f": {shorten(task['error'] or 'no reason given', 500)}" if quotes else ""
        if not quotes and task["cause"] == "rejected":  # Our own words, without the person's reason.
            error = f": {found[0]}" if (found := _REFUSAL.search(task["error"] or "")) else ""
        lines.append(f"- {task_name(path, task)} failed{error}")
    if len(failed) > _FAILURES_LISTED:
        lines.append(f"- and {len(failed) - _FAILURES_LISTED:,} more failed")
    if left := [task for task in not_run(tasks) if not is_background(task)]:
        lines.append(f"- Not run: {shorten(', '.join(task['id'] for task in left), 200)}")
    notice = Notice("\n".join(lines))
    notice.status, notice.stop_reason, notice.failed = status, stop["reason"], [task for _, task in failed]
    return notice
