"""Reads what a model wants to happen next: a plan, the words that end the turn, or only a verdict."""

import contextlib
import contextvars
import dataclasses
import re
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.messages import AIMessage
from langchain_core.runnables import ensure_config

from planloom.adapter.stream_readers import Relay, has_readers
from planloom.errors import PlanError
from planloom.models.asking import UnusableReplyError, ask
from planloom.models.endings import (
    BARE_CODE,
    MARKER_IN_PROSE,
    MAY_BE_MARKER,
    at_marker,
    depends_on_a_kept_tag,
    is_prose,
    split_answer,
    split_reply,
    word_of_prose,
)
from planloom.models.hooked_call import Prompt
from planloom.models.native_calls import as_program
from planloom.people.answers import render_template
from planloom.plans.checks import Rules, checked_plan
from planloom.plans.plan import Plan, looks_like_plan
from planloom.programs.parsing import unindented
from planloom.providers import lenient_json, native
from planloom.providers.program_blocks import OPENS_PROGRAM, block_at
from planloom.providers.reasoning import (
    check_is_no_draft,
)
from planloom.providers.replies import ending_fault, final_text, read_json
from planloom.session import early_calls
from planloom.session.session import Session
from planloom.session.settings import Node
from planloom.state.turn import Reply, Turn
from planloom.tasks.references import UnresolvedError
from planloom.tasks.spelling import fold
from planloom.tasks.values import as_text, clean_text, shorten, to_json

_FORMS = "reply with one ```python block, or begin with ANSWER:, QUESTION: or UNABLE:"
_NO_PLAN = (
    "the reply holds no plan, so nothing was run; put code in one ```python block, or else begin with ANSWER:, "
    "QUESTION: or UNABLE:"
)
_THOUGHT_OR_EXAMPLE = (
    "a closing tag comes with a marker or a plan, and may end a thought or an example; put the tags that you "
    "talk about in backticks"
)
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True)
class Ending:
    word: Literal["ANSWER", "UNABLE", "QUESTION"]
    reply: Reply


@dataclass(frozen=True)
class Verdict:
    satisfied: bool
    needs_revision: bool
    reason: str


@dataclass(frozen=True)
class Proposal:
    plan: Plan
    written: dict[str, Any] | list[Any]
    """The plan as the model wrote it, to be saved until the replanner admits it."""


NextStep = Proposal | Ending | Verdict


async def ask_next_step(
    session: Session,
    node: Node,
    model: Any,
    prompt: Prompt,
    rules: Rules,
    *,
    plan_will_run: bool = True,
) -> NextStep:
    """Ask until a reply can be used. Meanwhile an answer streams to the run's readers, and look-ups start."""
    settings = session.settings
    streams = has_readers(ensure_config()) and not settings.makes_own_call("summarizer", node)
    streams = streams and not settings.middleware.answer_cleaners
    starts_early = plan_will_run and settings.plan_format == "program" and early_calls.is_possible(session)
    relay = Relay(session.driver, ensure_config(), "summarizer")
    context = contextvars.copy_context()
    lines_heard = 0
    early_calls.keep_for(session, None)  # A reply that broke off, however long ago, may have started some.

    def hear(text: str) -> None:
        nonlocal lines_heard
        _, word, words = at_marker(text)
        if word:
            if streams:
                relay.show(words)
        elif starts_early and text.count("\n") != lines_heard and (opener := OPENS_PROGRAM.search(text)):
            lines_heard = text.count("\n")
            early_calls.start(session, block_at(text, opener.end())[0], context)

    reader = _Reader(session, node, rules)
    form = native.REVIEW if node == "reviewer" else native.PLAN
    try:
        step = await ask(
            session,
            node,
            model,
            prompt,
            reader.read,
            form=form,
            hear=hear if streams or starts_early else None,
            split=split_reply,
        )
        if isinstance(step, Ending) and streams:
            relay.show(step.reply["text"])
            step.reply["streamed_as"] = relay.message_id
    finally:
        await relay.close()
    return step


class _Reader:
    def __init__(self, session: Session, node: Node, rules: Rules) -> None:
        self._session, self._node, self._given_rules = session, node, rules
        self._asks_for_programs = session.settings.plan_format == "program"
        self._faulty_programs: set[str] = set()

    @property
    def _rules(self) -> Rules:
        """The tools are those that middleware has just offered, which may not be those of the last plan."""
        session, rules = self._session, self._given_rules
        if not session.settings.hooks_every_call:
            return rules
        hidden = Turn(session.journal.turn).lock.hidden_tools
        known = session.settings.tools
        tools = {
            **rules.tools,
            **{name: known[name] for name in session.turn.lock.hidden_tools if name in known},
        }
        return dataclasses.replace(rules, tools={name: tools[name] for name in tools if name not in hidden})

    def read(self, reply: AIMessage) -> NextStep:
        text, settings = final_text(reply), self._session.settings
        reads_calls = settings.like_create_agent and not ending_fault(reply)
        if reads_calls and (calls := as_program(reply, settings.tools)):
            written = {"program": calls["program"]}
            plan = checked_plan(written, self._rules, from_model=True)
            self._session.journal.turn |= Turn.called_natively(calls)
            return Proposal(plan, written)
        if settings.like_create_agent and settings.response_format and len(reply.tool_calls) == 1:
            [call] = reply.tool_calls
            if call["name"] == settings.response_format.schema.get("title"):
                return self._ending("ANSWER", as_text(to_json(call["args"])), reply)
        before, word, words = at_marker(text)
        if depends_on_a_kept_tag(text, before, word, words):
            raise PlanError([_THOUGHT_OR_EXAMPLE])
        if word:
            return self._ending(word, words, reply)
        takes_prose = settings.like_create_agent or MARKER_IN_PROSE.match(text)  # As in `**ANSWER: Three.**`
        if takes_prose and is_prose(text) and not (reply.tool_calls or reply.invalid_tool_calls):
            return self._ending(word_of_prose(text), text, reply)
        if fault := ending_fault(reply):
            raise PlanError([fault])
        opener = OPENS_PROGRAM.search(text)
        if opener and not text[opener.end() :].lstrip().startswith("{"):
            return self._program(text, opener.end())
        try:
            data = read_json(reply, self._fits, "review" if self._node == "reviewer" else "plan")
        except PlanError:
            if opener:
                return self._program(text, opener.end())
            if (
                self._asks_for_programs
                and text
                and (BARE_CODE.search(text) or not re.search(r'[{\[]\s*["\'{]', text))
                and not reply.tool_calls
            ):
                raise PlanError([_NO_PLAN]) from None
            raise
        if self._node == "reviewer" and _is_verdict(data):
            return _verdict(data)
        data = with_task_list(data)
        plan = checked_plan(data, self._rules, from_model=True)
        if self._node != "replanner" and not (
            plan.tasks or (self._node == "planner" and (plan.answer or plan.question))
        ):
            raise PlanError(['the plan is empty; give "tasks", an "answer" or a "question"'])
        if plan.tasks:
            spans = (span for span in lenient_json.candidates(text) if self._fits(span.value))
            before, after = next(((text[: span.start], text[span.end :]) for span in spans), ("", ""))
            _check_is_not_only_shown(before, after, "plan", "send one of them alone")
        marker, words = split_answer((plan.answer or "").strip())
        if (word := marker.removesuffix(": ")) in ("UNABLE", "QUESTION") and not plan.tasks:
            with contextlib.suppress(UnresolvedError):
                words = render_template(words, self._session.state)
            return self._ending(word, words, reply)
        return Proposal(plan, data)

    def _fits(self, value: Any) -> bool:
        if self._node != "reviewer":
            return looks_like_plan(value)
        return _is_verdict(value) or (isinstance(value, dict) and bool(value.get("tasks")))

    def _ending(self, word: Any, text: str, reply: AIMessage) -> Ending:
        if not text:
            raise PlanError([ending_fault(reply) or f"nothing follows {word}:"])
        return Ending(
            word,
            Reply(
                text=text,
                writer=self._node,
                gives_up=word == "UNABLE",
                is_cut_short=ending_fault(reply) is not None,
                usage=to_json(reply.usage_metadata),
            ),
        )

    def _program(self, text: str, start: int) -> Proposal:
        source, end = block_at(text, start)
        if end is None:
            raise PlanError(["the python block is not closed, so it may have been cut off"])
        if (second := OPENS_PROGRAM.search(text, end)) and block_at(text, second.end())[0] != source:
            raise PlanError(["the reply holds more than one python block; send one"])
        _check_is_not_only_shown(text[:start], text[end:], "program", _FORMS)
        check_is_no_draft(text[end:])
        written = {"program": unindented(source)}
        try:
            plan = checked_plan(written, self._rules, from_model=True)
            if not plan.tasks:
                raise PlanError([f"the program does nothing; {_FORMS}"])
        except PlanError as error:
            if source in self._faulty_programs:
                raise RepeatedFaultError(error.faults) from None
            self._faulty_programs.add(source)
            raise
        return Proposal(plan, written)


class RepeatedFaultError(UnusableReplyError):
    def explain(self, what: str) -> str:
        return f"the model sent the same faulty program twice: {shorten('; '.join(self.faults), 600)}"


def _check_is_not_only_shown(before: str, after: str, what: str, advice: str) -> None:
    """Beside a marker, it may be there for the user to read or agree to. An answer after it is only imagined."""
    later = (found for found in MAY_BE_MARKER.finditer(after) if "ANSWER" not in found[0].upper())
    if marker := MAY_BE_MARKER.search(before) or next(later, None):
        raise PlanError([f"the reply holds both {marker[0].strip()} and a {what}; {advice}"])


def with_task_list(data: Any) -> Any:
    """In a tool call's arguments, the list of tasks often comes as JSON text."""
    if isinstance(data, dict) and isinstance(data.get("tasks"), str):
        tasks = read_json(AIMessage(data["tasks"]), lambda value: isinstance(value, list), 'list for "tasks"')
        return data | {"tasks": tasks}
    return data


def _is_verdict(value: Any) -> bool:
    return isinstance(value, dict) and any(fold(key) in ("satisfied", "needsrevision") for key in value)


def _verdict(data: dict[str, Any]) -> Verdict:
    fields = {fold(key): value for key, value in data.items()}
    satisfied = _TRUTH.get(as_text(fields.get("satisfied")).lower())
    needs_revision = _TRUTH.get(as_text(fields.get("needsrevision", False if satisfied else None)).lower())
    if satisfied is None or needs_revision is None:
        raise PlanError(['"satisfied" and "needs_revision" must each be true or false'])
    if satisfied and needs_revision:
        raise PlanError(['"satisfied" and "needs_revision" cannot both be true'])
    return Verdict(satisfied, needs_revision, shorten(clean_text(as_text(fields.get("reason") or "")), 2000))
