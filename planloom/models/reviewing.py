"""Asks a model whether the results meet the goal."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage

from planloom.errors import PlanError
from planloom.models import prompts
from planloom.models.asking import ask
from planloom.models.planning import describe_inputs
from planloom.models.record_view import describe_tasks
from planloom.providers import native
from planloom.providers.replies import read_json
from planloom.session.session import Session
from planloom.state.agent_state import all_tasks, current_tasks
from planloom.tasks.records import TaskRecord, patched, walk
from planloom.tasks.spelling import fold
from planloom.tasks.values import as_text, clean_text, shorten

_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True)
class Verdict:
    satisfied: bool
    needs_revision: bool
    reason: str


def record_of(session: Session, focus: Collection[str] = ()) -> str:
    """The turn's tasks, after any earlier results that they used, and then the nested ones in `focus`."""
    tasks = current_tasks(session.state)
    used = {name for task in tasks for name in task["blocked_by"]} - {task["id"] for task in tasks}
    shown: list[TaskRecord] = [task for task in all_tasks(session.state) if task["id"] in used] + tasks
    if any("/" in path for path in focus):
        shown += [patched(task, {"id": path}) for path, task in walk(tasks) if "/" in path and path in focus]
    record = describe_tasks(shown, session.settings.limits.results_budget, focus=focus)
    return prompts.join(describe_inputs(session, used_in=record), prompts.section("Record", record))


async def review(session: Session, model: Any, focus: Collection[str]) -> Verdict:
    goal = session.turn.goal
    # Whether a change could help after a failure depends on what else there is to try.
    failed = any(task["status"] == "failed" for task in current_tasks(session.state))
    tools = shorten(", ".join(session.settings.usable_tools(session.turn.lock)), 400) if failed else None
    prompt = prompts.prompt(
        prompts.join(prompts.REVIEW, session.settings.instructions("reviewer", session.state)),
        prompts.conversation(session.state.get("messages", []), goal),
        prompts.goal_section(goal),
        record_of(session, focus),
        prompts.section("Tools that a revision could use", tools),
        prompts.section("Just finished", shorten(", ".join(focus), 500)),
    )
    return await ask(session, "reviewer", model, prompt, _read, form=native.REVIEW)


def _fits(value: Any) -> bool:
    return isinstance(value, dict) and any(fold(key) in ("satisfied", "needsrevision") for key in value)


def _read(reply: AIMessage) -> Verdict:
    fields = {fold(key): value for key, value in read_json(reply, _fits, "review").items()}
    satisfied = _TRUTH.get(as_text(fields.get("satisfied")).lower())
    needs_revision = _TRUTH.get(as_text(fields.get("needsrevision", False if satisfied else None)).lower())
    if satisfied is None or needs_revision is None:
        raise PlanError(['"satisfied" and "needs_revision" must each be true or false'])
    if satisfied and needs_revision:
        raise PlanError(['"satisfied" and "needs_revision" cannot both be true'])
    return Verdict(satisfied, needs_revision, shorten(clean_text(as_text(fields.get("reason") or "")), 2000))
