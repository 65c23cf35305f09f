"""A turn's plans, each with its tasks, and how the latest one went."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from planloom.programs.record import answer_of, is_background
from planloom.state.agent_state import AgentState, current_tasks, turn_of
from planloom.state.progress import failures, not_run
from planloom.tasks.records import TaskRecord, walk


def rounds_of(state: AgentState) -> list[tuple[str | None, list[TaskRecord]]]:
    """Each plan's source, if it is a program, and its tasks. One that a tool or a person added joins the last."""
    rounds = turn_of(state).rounds
    homes = {name: index for index, one in enumerate(rounds) for name in one["ids"]}
    others = next((index for index, one in enumerate(rounds) if one["program"] is None), len(rounds) - 1)
    found: list[tuple[str | None, list[TaskRecord]]] = [(one["program"], []) for one in rounds]
    for task in current_tasks(state):
        found[homes.get(task["id"], others)][1].append(task)
    return found


def latest_tasks(state: AgentState) -> list[TaskRecord]:
    return rounds_of(state)[-1][1]


def ran_clean(state: AgentState) -> bool:
    """Whether the latest plan has run to its end with no failure or refusal, and no review has faulted it."""
    tasks = latest_tasks(state)
    return not (failures(tasks) or not_run(tasks) or turn_of(state).review.shortfall)


def has_failed_before(state: AgentState, program: str) -> bool:
    """Whether this turn has had the same program, and it fell short. Its tasks may have been dropped since."""
    return any(
        source is not None and source.strip() == program.strip() and any(map(_fell_short, tasks))
        for source, tasks in rounds_of(state)
    )


def _fell_short(task: TaskRecord) -> bool:
    return bool(failures([task]) or (task["status"] == "deleted" and task["error"]))


def program_answer(state: AgentState) -> str | None:
    """The text of the latest program's `answer(...)`, unless a person's edit has made its wording doubtful."""
    program, tasks = rounds_of(state)[-1]
    if program is None or any(task["edited_args"] is not None for _, task in walk(tasks)):
        return None
    return answer_of(tasks)


def anything_amiss(tasks: Iterable[TaskRecord]) -> bool:
    """Whether a call failed, even one that the program caught, or returned what looks like an error."""
    return any(call["status"] == "failed" or _looks_like_error(call["result"]) for call in _calls(tasks))


def _calls(tasks: Iterable[TaskRecord]) -> Iterator[TaskRecord]:
    return (task for _, task in walk(tasks) if not task["children"] and not is_background(task))


def _looks_like_error(result: Any) -> bool:
    if isinstance(result, str):
        if result.lstrip().lower().startswith("error"):
            return True
        with contextlib.suppress(ValueError, RecursionError):
            result = json.loads(result) if result.lstrip().startswith("{") else None
    return isinstance(result, dict) and bool(result.get("error"))
