"""The summarizer ends the turn: code sets the status, and the answer is delivered, or written from the record."""

import contextlib
import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import ensure_config

from planloom.adapter.run_config import follows_directly
from planloom.adapter.stream_readers import Relay, has_readers
from planloom.errors import ConfigurationError, PlanError
from planloom.execution.marks import unknown_outcomes
from planloom.execution.saved import passed_over
from planloom.models import prompts
from planloom.models.answering import answer_prompt
from planloom.models.asking import UnusableReplyError, ask
from planloom.models.endings import answer_so_far, check_is_no_plan, split_answer
from planloom.nodes.call_effects import apply_effects
from planloom.nodes.commit import announce
from planloom.people import answers
from planloom.people.notices import shortfall_notice
from planloom.programs.vocabulary import Vocabulary
from planloom.providers.replies import ending_fault, final_text
from planloom.providers.streams import may_stream_thoughts
from planloom.runtime.meter import BudgetSpentError
from planloom.session import early_calls
from planloom.session.journal import ENDED_BY_MIDDLEWARE
from planloom.session.session import Session
from planloom.session.settings import Settings
from planloom.state.admission import left_in_doubt
from planloom.state.agent_state import AgentState, RunStatus, Update, applied, current_tasks, turn_of
from planloom.state.progress import conclude, cut_short, failures
from planloom.state.rounds import user_has_spoken, wording_is_outdated
from planloom.state.turn import Approvals, Reply, Stop, Turn
from planloom.tasks.records import given_up, walk, with_calls_made
from planloom.tasks.references import UnresolvedError
from planloom.tasks.values import as_text

_CUT_SHORT = "(The model's answer was cut short.)"


@dataclass
class _Answer:
    text: str = ""
    remark: str = ""
    """Said after the answer, about how it came to be written."""
    is_by_model: bool = False
    streamed_as: str | None = None
    """The id of the message in which readers of the stream have had `text`."""
    details: dict[str, Any] = field(default_factory=dict)
    """Further fields of the message, such as its usage."""
    structured: Any = None
    stop: Stop | None = None


async def summarizer(session: Session) -> Update:
    settings = session.settings
    early_calls.keep_for(session, None)
    update = await _closed(session)
    closed = session.after(update)
    status, stop = _concluded(settings, closed.state)
    answer = await _answer(closed, shortfall_notice(closed.state, status, stop, quotes=True))
    if status == "completed" and answer.remark == _CUT_SHORT:  # Half an answer is no success.
        cut = Stop(reason="invalid_response", detail="the model's answer was cut short")
        answer = dataclasses.replace(answer, remark="", stop=cut)
    if answer.stop and stop is None:
        is_question = answer.stop["reason"] == "needs_input"
        change = Turn.asks_user(answer.text) if is_question else Turn.stopped(answer.stop)
        status, stop = _concluded(settings, applied(closed.state, {"turn": change}))
    added = prompts.join(answer.remark, _notice(settings, closed.state, status, stop, answer))
    empty = "Done. No task had anything to report." if status == "completed" else ""
    text = prompts.join(answer.text, added) or empty
    message = AIMessage(text, id=answer.streamed_as, name=settings.name, **answer.details)
    if status == "needs_input":
        message.response_metadata[prompts.QUESTION_MARK] = True
    update |= {"status": status, "stop_reason": stop and stop["reason"]}
    if not _has_been_said(session, status, answer.stop):
        update["messages"] = [message]
    if settings.response_format:
        # Some hosts show their model this in place of the answer, and it has no room to report a failure.
        update["structured_response"] = (
            _response(settings, answer.structured) if status == "completed" else None
        )
    if session.turn.was_planned and hasattr(settings.planner, "on_finish"):
        await session.driver.method(settings.planner, "on_finish", applied(session.state, update))
    if (
        answer.streamed_as and added
    ):  # LangGraph streams no message twice, so the rest goes the way the start did.
        relay = Relay(session.driver, ensure_config(), "summarizer", answer.streamed_as)
        relay.show(f"\n\n{added}")
        await relay.close()
    return update


async def _closed(session: Session) -> Update:
    """Close what is left. If an edit left nothing to run, the work that was saved before it goes on the record."""
    state, change, done = session.state, Approvals.questions_dropped(), []
    if (saved := await passed_over(session)).outcomes:
        done = saved.patches(current_tasks(state))
        state = applied(state, {"tasks_context": {"tasks": done}})
        session.meter.add(saved.usage())
        apply_effects(session, saved.effects())
        change |= session.turn.batch_ended() | session.turn.calls_shown()
    announce(session, current_tasks(state), left := cut_short(state))
    done += left
    skipped_by_hand = (
        task for task in current_tasks(state) if task["status"] == "skipped" and not task["error"]
    )
    done += (given_up(task, "skipped", None) for task in skipped_by_hand if with_calls_made(task, None))
    # An edit may have taken a call out of the plan before anyone said how it ended.
    is_settled = session.turn.approvals.was_settled
    if unknown := [call for call in await unknown_outcomes(session) if not is_settled(call["digest"])]:
        tasks = current_tasks(applied(session.state, {"tasks_context": {"tasks": done}}))
        done += left_in_doubt(tasks, unknown, "the task did not come back to it")
    return {"tasks_context": {"tasks": done}, "turn": change}


def _response(settings: Settings, value: Any) -> Any:
    """LangChain's agent gives an instance of the type, and Planloom's own gives JSON."""
    form = settings.response_format
    if value is None or form is None or not settings.like_create_agent:
        return value
    return form.as_instance(value)


def _words_of_a_hook(stop: Stop | None) -> str | None:
    return stop["detail"] if stop and stop["reason"] == ENDED_BY_MIDDLEWARE else None


def _has_been_said(session: Session, status: RunStatus, late_stop: Stop | None) -> bool:
    """Whether the messages end with a hook's or a tool's last word already."""
    turn, last = session.turn, session.journal.messages[-1:]
    if words := _words_of_a_hook(late_stop or turn.stop):
        return any(isinstance(one, AIMessage) and one.text in (words, "") for one in last)
    is_direct = turn.tool_answer is not None and status == "completed"
    return is_direct and any(one.type == "tool" and one.text == turn.tool_answer for one in last)


def _concluded(settings: Settings, state: AgentState) -> tuple[RunStatus, Stop | None]:
    return conclude(state, settings.max_plan_revisions, settings.limits.max_stages)


def _notice(
    settings: Settings, state: AgentState, status: RunStatus, stop: Stop | None, answer: _Answer
) -> str | None:
    if _words_of_a_hook(answer.stop or turn_of(state).stop) and not failures(current_tasks(state)):
        return None
    reply = turn_of(state).reply or Reply()
    says_it_all = (
        reply.get("gives_up") and answer.text == reply["text"] and not failures(current_tasks(state))
    )
    notice = None if says_it_all else shortfall_notice(state, status, stop, quotes=not answer.is_by_model)
    if notice is None or settings.notice is None:
        return notice and str(notice)
    if not isinstance(worded := settings.notice(notice), str | None):
        raise ConfigurationError(f"notice must give text or None, not {worded!r}.")
    return worded and str(worded)


async def _answer(session: Session, notice: str | None) -> _Answer:
    turn, settings = session.turn, session.settings
    if turn.handoff is not None:
        return _Answer()
    if (words := _words_of_a_hook(turn.stop) or turn.tool_answer) is not None:
        return _Answer(words)
    if turn.question:
        return (
            _from_reply(turn.reply)
            if turn.reply and turn.reply["text"] == turn.question
            else _Answer(turn.question)
        )
    model = settings.models.get("summarizer")
    worded = _from_reply(turn.reply) if turn.reply else _from_the_plan(session.state, model)
    has_news = any(
        task["status"] in ("completed", "failed") for _, task in walk(current_tasks(session.state))
    )
    plain = dataclasses.replace(worded, text=worded.text or answers.render_results(session.state))
    owes_a_response = settings.response_format is not None and notice is None
    is_due = _rewrites(settings, turn) if worded.text else has_news or owes_a_response
    # The user has spoken after the last review, so no model has heard it.
    is_unheard = user_has_spoken(session.state) and not follows_directly(session.config, turn.last_step)
    if model is None or not (is_due or is_unheard):
        return plain
    try:
        written = await _from_the_model(session, model, notice, worded)
    except BudgetSpentError as spent:
        return dataclasses.replace(plain, text=_words_of_a_hook(spent.stop) or plain.text, stop=spent.stop)
    except UnusableReplyError as error:
        what = "structured response" if settings.response_format else "answer"
        return dataclasses.replace(plain, stop=error.stop("invalid_response", what))
    if not written.text:
        is_cut = _CUT_SHORT in (plain.remark, written.remark)
        remark = _CUT_SHORT if is_cut else "(The model wrote no answer, so these are the results.)"
        return dataclasses.replace(plain, remark=remark, stop=written.stop)
    return written


def may_ask_the_model(settings: Settings, state: AgentState) -> bool:
    """Whether the answer may come out otherwise if the summarizer runs again."""
    turn = turn_of(state)
    is_worded = turn.reply is not None and bool(turn.reply["text"]) and not user_has_spoken(state)
    return settings.models.get("summarizer") is not None and (not is_worded or _rewrites(settings, turn))


def _rewrites(settings: Settings, turn: Turn) -> bool:
    """Whether the summarizer makes its own call although the answer has been worded. A person's wording stands."""
    writer: Any = turn.reply["writer"] if turn.reply else None
    hooks = settings.middleware
    judges_replies = settings.like_create_agent and (hooks.has("after_model") or hooks.has("wrap_model_call"))
    if judges_replies and writer in ("program", None):  # Words from inside a plan have passed no such hook.
        return True
    if writer == "program":
        writer = "planner" if turn.was_planned or len(turn.rounds) > 1 else None
    return (
        settings.response_format is not None
        if writer is None
        else settings.makes_own_call("summarizer", writer)
    )


def _from_reply(reply: Reply) -> _Answer:
    return _Answer(
        reply["text"],
        _CUT_SHORT if reply.get("is_cut_short") else "",
        is_by_model=reply["writer"] != "program",
        streamed_as=reply.get("streamed_as"),
        details={"usage_metadata": reply.get("usage")},
    )


def _from_the_plan(state: AgentState, model: Any) -> _Answer:
    """A JSON plan's own wording, if it gave one and it is still true."""
    turn, tasks = turn_of(state), current_tasks(state)
    is_doubtful = (
        turn.review.shortfall or wording_is_outdated(state) or (model is not None and user_has_spoken(state))
    )
    if not turn.answer or is_doubtful or not answers.still_holds(turn.answer, tasks):
        return _Answer()
    try:
        return _Answer(answers.render_template(turn.answer, state))
    except UnresolvedError as error:
        return (
            _Answer(remark=f"(The plan's answer was not used: {error}.)") if tasks else _Answer(turn.answer)
        )


async def _from_the_model(session: Session, model: Any, notice: str | None, worded: _Answer) -> _Answer:
    draft = worded.text
    prompt = functools.partial(answer_prompt, model=model, notice=notice, draft=draft)
    read = functools.partial(_read, session.settings, draft)
    if (form := session.settings.response_format) is not None:
        if (
            session.settings.like_create_agent
            and draft.startswith("{")
            and worded.remark != _CUT_SHORT
            and not session.settings.hooks_every_call
        ):
            with contextlib.suppress(PlanError):  # The answer may be the response already.
                return _Answer(draft, is_by_model=True, structured=form.read(AIMessage(draft)))
        return await ask(session, "summarizer", model, prompt, read, form=form.form, split=split_answer)
    relay = Relay(session.driver, ensure_config(), "summarizer")
    is_held_back = session.settings.middleware.answer_cleaners or may_stream_thoughts(model)
    streams = has_readers(ensure_config()) and not is_held_back
    hear = (lambda text: relay.show(answer_so_far(text))) if streams else None
    try:
        written = await ask(session, "summarizer", model, prompt, read, hear=hear, split=split_answer)
        if streams:
            relay.show(written.text)
    finally:
        await relay.close()
    is_streamed = relay.sent and relay.sent == written.text  # A try that was sent back may have said more.
    return dataclasses.replace(written, streamed_as=relay.message_id if is_streamed else None)


def _read(settings: Settings, draft: str, reply: AIMessage) -> _Answer:
    marker, words = split_answer(final_text(reply))
    if not marker and words != draft:
        names = Vocabulary(settings.tools, settings.agents.keys())
        check_is_no_plan(words, names, expects_json=settings.response_format is not None)
    stop = {
        "QUESTION: ": Stop(reason="needs_input", detail=words),
        "UNABLE: ": Stop(reason="review_unsatisfied", detail="the model could not write the answer"),
    }.get(marker)
    if (form := settings.response_format) is None:
        details = {"usage_metadata": reply.usage_metadata, "response_metadata": reply.response_metadata}
        remark = _CUT_SHORT if ending_fault(reply) else ""
        return _Answer(words, remark, is_by_model=True, details=details, stop=stop)
    if stop:  # Any JSON in it, such as a server's error, is not the response.
        return _Answer(words, is_by_model=True, stop=stop)
    value = form.read(reply)
    return _Answer(as_text(value), is_by_model=True, structured=value)
