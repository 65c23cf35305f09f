"""The summarizer ends the turn: code sets the status, and the answer is written from the record."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk

from planloom.models import prompts
from planloom.models.asking import UnusableReplyError, ask, call_model
from planloom.models.reviewing import record_of
from planloom.people import answers
from planloom.people.notices import shortfall_notice
from planloom.providers import structured
from planloom.providers.replies import ending_fault, final_text
from planloom.runtime.meter import BudgetSpentError
from planloom.session.session import Session
from planloom.state.agent_state import Update, applied, current_tasks
from planloom.state.progress import conclude, cut_short
from planloom.state.turn import Approvals, Stop, Turn
from planloom.tasks.records import walk
from planloom.tasks.references import UnresolvedError
from planloom.tasks.values import as_text


@dataclass
class _Answer:
    text: str = ""
    remark: str = ""
    """Said after the answer, about how it came to be written."""
    streamed: AIMessage | None = None
    structured: Any = None
    stop: Stop | None = None


async def summarizer(session: Session) -> Update:
    settings = session.settings
    update: Update = {
        "tasks_context": {"tasks": cut_short(session.state)},
        "turn": Approvals.questions_dropped(),
    }
    closed = session.after(update)
    status, stop = conclude(closed.state, settings.max_plan_revisions)
    answer = await _answer(closed, shortfall_notice(closed.state, status, stop, quotes=True) or "")
    if answer.stop and stop is None:
        stopped = applied(closed.state, {"turn": Turn.stopped(answer.stop)})
        status, stop = conclude(stopped, settings.max_plan_revisions)
    added = prompts.join(answer.remark, shortfall_notice(closed.state, status, stop, quotes=True) or "")
    text = prompts.join(answer.text, added) or "Done. No task had anything to report."
    message = answer.streamed.model_copy(update={"content": text}) if answer.streamed else AIMessage(text)
    message.name = settings.name
    if any(message.id == earlier.id for earlier in session.state.get("messages", ())):
        message.id = None  # Some servers give every reply one id, and messages merge by id.
    update |= {"messages": [message], "status": status, "stop_reason": stop and stop["reason"]}
    if settings.response_format:
        # Some hosts show their model this in place of the answer, and it has no room to report a failure.
        update["structured_response"] = answer.structured if status == "completed" else None
    if session.turn.was_planned and hasattr(settings.planner, "on_finish"):
        await session.driver.method(settings.planner, "on_finish", applied(session.state, update))
    if answer.streamed and added:
        # The model's tokens are out already. LangGraph streams any other message in an update, and
        # stores none under a key that the state lacks, so this lets a reader of tokens hear the rest.
        update["rest_of_answer"] = AIMessageChunk(content=f"\n\n{added}")
    return update


async def _answer(session: Session, notice: str) -> _Answer:
    turn, settings = session.turn, session.settings
    if question := turn.question:
        return _Answer(question)
    worded = _from_the_plan(session)
    model = settings.models.get("summarizer")
    has_news = any(
        task["status"] in ("completed", "failed") for _, task in walk(current_tasks(session.state))
    )
    plain = dataclasses.replace(worded, text=worded.text or answers.render_results(session.state))
    if model is None or not (has_news or worded.text) or (worded.text and not settings.response_format):
        return plain
    try:
        written = await _from_the_model(session, model, notice, worded.text)
    except BudgetSpentError as spent:
        return dataclasses.replace(plain, stop=spent.stop)
    except UnusableReplyError as error:
        return dataclasses.replace(plain, stop=error.stop("invalid_response", "structured response"))
    return (
        written
        if written.text
        else dataclasses.replace(plain, remark="(The model wrote no answer, so these are the results.)")
    )


def _from_the_plan(session: Session) -> _Answer:
    """The plan's own wording, if it gave one and it is still true."""
    template, tasks = session.turn.answer, current_tasks(session.state)
    if not template or session.turn.review.shortfall or not answers.still_holds(template, tasks):
        return _Answer()
    try:
        return _Answer(answers.render_template(template, session.state))
    except UnresolvedError as error:
        return _Answer(remark=f"(The plan's answer was not used: {error}.)") if tasks else _Answer(template)


async def _from_the_model(session: Session, model: Any, notice: str, draft: str) -> _Answer:
    settings, goal = session.settings, session.turn.goal
    form = settings.response_format
    prompt = prompts.prompt(
        prompts.join(
            prompts.SUMMARIZE,
            settings.instructions("summarizer", session.state),
            structured.asks_for(form.schema) if form else None,
        ),
        prompts.conversation(session.state.get("messages", []), goal),
        record_of(session),
        notice,
        prompts.section("The answer in prose", draft),
        prompts.section("Request", goal or "Report the results."),
    )
    if form is not None:
        value = await ask(session, "summarizer", model, prompt, form.read, form=form.form)
        return _Answer(as_text(value), structured=value)
    reply = await call_model(session, "summarizer", model, prompt, streamed=True)
    remark = "(The model's answer was cut short.)" if ending_fault(reply) else ""
    kept = AIMessage(
        "", id=reply.id, usage_metadata=reply.usage_metadata, response_metadata=reply.response_metadata
    )
    return _Answer(final_text(reply), remark, streamed=kept)
