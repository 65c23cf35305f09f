"""The summarizer's own call: asks a model to write the answer from the record."""

from typing import Any

from langchain_core.messages import AnyMessage

from planloom.models import conversation, prompts, sections
from planloom.models.record_lines import LineWriter
from planloom.providers import structured
from planloom.session.session import Session

_ANSWER_NOW = "No further program will run. Write the answer now, from what happened."


def answer_prompt(session: Session, model: Any, notice: str | None, draft: str | None) -> list[AnyMessage]:
    settings, turn = session.settings, session.turn
    form = settings.response_format
    closing = notice, prompts.section("The answer in prose", draft)
    has_a_cached_front = settings.plan_format == "program" and turn.program is not None
    if has_a_cached_front and not settings.makes_own_call("summarizer", "reviewer"):
        return conversation.so_far(session, "summarizer", model, *closing, _ANSWER_NOW)
    record = sections.record(session, model, LineWriter())
    return prompts.prompt(
        prompts.join(
            prompts.SUMMARIZE,
            settings.instructions("summarizer", session.state),
            structured.asks_for(form.schema) if form else None,
        ),
        sections.conversation(session, turn.goal),
        record.text,
        *closing,
        prompts.section("Request", turn.goal or "Report the results."),
        sections.said_since(session),
        attached=record.media,
    )
