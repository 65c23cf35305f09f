"""Shows a model what happened, and asks what follows from it."""

import functools
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AnyMessage

from planloom.models import conversation, prompts, sections
from planloom.models.next_step import NextStep, ask_next_step
from planloom.models.record_lines import LineWriter
from planloom.plans.checks import Rules
from planloom.programs.record import answer_of
from planloom.session.session import Session
from planloom.state.agent_state import current_tasks
from planloom.state.rounds import latest_tasks
from planloom.tasks.records import UNFINISHED
from planloom.tasks.values import shorten

_MID_RUN = """\
The tasks not run yet wait for your review. To let them go on, reply {"satisfied":false,"needs_revision":false}. \
A program replaces them, and ANSWER: drops them."""
_HELD_BACK = (
    "The program's answer was not sent, because of a failure, an error, an edit, a reused result or cut data. "
    "Answer anew."
)
_NO_MORE_PLANS = "No further program can run, so reply with ANSWER:, QUESTION: or UNABLE:."


async def review(
    session: Session, model: Any, rules: Rules, *, draft: str | None, plan_will_run: bool
) -> NextStep:
    """`draft` is the program's own answer, where it has one. `plan_will_run` says that another plan could."""
    prompt = functools.partial(_prompt, model=model, draft=draft, plan_will_run=plan_will_run)
    return await ask_next_step(session, "reviewer", model, prompt, rules, plan_will_run=plan_will_run)


def _prompt(session: Session, *, model: Any, draft: str | None, plan_will_run: bool) -> list[AnyMessage]:
    turn, tasks = session.turn, current_tasks(session.state)
    focus: Sequence[str] = turn.review.waiting
    finished = prompts.section("Just finished", shorten(", ".join(focus), 500))
    if session.settings.plan_format == "program":
        is_mid_run = any(task["status"] in UNFINISHED for task in tasks)
        prompt = conversation.so_far(
            session,
            "reviewer",
            model,
            prompts.section("The program's answer, which has not been sent", draft),
            _HELD_BACK if draft is None and answer_of(latest_tasks(session.state)) is not None else None,
            sections.refused_calls(session),
            prompts.join(finished, _MID_RUN) if is_mid_run else None,
            sections.lock(session) if plan_will_run else _NO_MORE_PLANS,
            focus=focus,
        )
    else:
        # Whether a change could help after a failure depends on what else there is to try.
        failed = any(task["status"] == "failed" for task in tasks)
        tools = shorten(", ".join(session.settings.usable_tools(turn.lock)), 400) if failed else None
        record = sections.record(session, model, LineWriter(focus=focus))
        prompt = prompts.prompt(
            prompts.join(prompts.REVIEW, session.settings.instructions("reviewer", session.state)),
            sections.conversation(session, turn.goal),
            prompts.goal_section(turn.goal),
            sections.said_since(session),
            record.text,
            prompts.section("Tools that a revision could use", tools),
            finished,
            attached=record.media,
        )
    return prompt
