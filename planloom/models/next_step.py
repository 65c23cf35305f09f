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
from planloom.models.hooked_call import Prompt
from planloom.models.native_calls import as_program
from planloom.people.answers import render_template
from planloom.plans.checks import Rules, checked_plan
from planloom.plans.plan import Plan, looks_like_plan, read_plan
from planloom.programs.parsing import parse, unindented
from planloom.programs.vocabulary import ANSWER, Vocabulary
from planloom.providers import lenient_json, native
from planloom.providers.program_blocks import OPENS_PROGRAM, TEXT_OR_FENCE, block_at
from planloom.providers.reasoning import (
    after_closing_tag_in_prose,
    after_closing_tags,
    check_is_no_draft,
    is_between_tags,
)
from planloom.providers.replies import ending_fault, final_text, read_json
from planloom.session import early_calls
from planloom.session.session import Session
from planloom.session.settings import Node
from planloom.state.turn import Reply, Turn
from planloom.tasks.records import RUN_FIELDS
from planloom.tasks.references import UnresolvedError
from planloom.tasks.spelling import fold
from planloom.tasks.values import as_text, clean_text, shorten, to_json

_MARKER = re.compile(
    r"^[ \t#]*(\*\*)?(?P<word>ANSWER|UNABLE|QUESTION)(?(1)(?:\*\*:|:\*\*)|:)\s*", re.MULTILINE
)
_IN_PROSE = re.compile(r"^[ \t#]*(?:\*\*)?(ANSWER|UNABLE|QUESTION)(?:\*\*)?:", re.MULTILINE)
_OPENS_WITH_GIVING_UP = re.compile(r"[ \t#*`]*unable[*`]*:", re.IGNORECASE)
_MAY_OPEN_PROGRAM = re.compile(rf"{OPENS_PROGRAM.pattern}|`{{1,3}}\w*[ \t\r]*\Z", re.IGNORECASE)
# Backticks that are no word of a sentence, or tildes that begin a line.
_FENCE = re.compile(
    r"(?P<fence>```(?!(?<=\w ```)`* \w)`*|~~~(?<!.~~~)~*) ?(?P<language>[\w+-]*)(?P<eol>\r?\n)?"
)
_PLAN_KEY = re.compile(
    r"""[{,]\s*["']?(tasks|tool|answer|question|satisfied|needs_?revision)["']?\s*:""", re.IGNORECASE
)
_BARE_CODE = re.compile(r"^[ \t`]*(\w+ = )?\w+\(", re.MULTILINE)
# A line that begins as an assignment or a call, with the lines that continue it.
_STATEMENT = re.compile(r"^([ \t]*+)((?:\w+ = |\w+\().*(?:\n\1[ \t)\]}].*)*)", re.MULTILINE)
_DEFINES = re.compile(r"^[ \t]*+(?:async )?(?:def|function) (\w+)", re.MULTILINE)
_NO_LANGUAGE = ("", "tool_code")  # The last is Gemini's tag for the calls that it wants made.
_FORMS = "reply with one ```python block, or begin with ANSWER:, QUESTION: or UNABLE:"
_NO_PLAN = (
    "the reply holds no plan, so nothing was run; put code in one ```python block, or else begin with ANSWER:, "
    "QUESTION: or UNABLE:"
)
_NO_PROGRAM_NOW = (
    "the reply holds a program, and none will run; begin with ANSWER: and say what happened, or with UNABLE: if "
    "work remains"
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
        _, word, words = _at_marker(text)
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
            split=_split,
        )
        if isinstance(step, Ending) and streams:
            relay.show(step.reply["text"])
            step.reply["streamed_as"] = relay.message_id
    finally:
        await relay.close()
    return step


def _at_marker(text: str) -> tuple[str, str, str]:
    """What precedes a reply's marker, the marker's word, and the rest. With no marker, all of it is the rest.

    A marker counts only before any block: a model may go on to imagine how its program ended. Nor does one
    outweigh a line that gives up, before it or after.
    """
    marker = _MARKER.search(text)
    if marker is None or "```" in (before := text[: marker.start()]) or "{" in before:
        return "", "", text
    if _word_of_prose(before) == "UNABLE":
        return "", "", text
    words = text[marker.end() :]
    gives_up = "UNABLE" in words and _word_of_prose(words) == "UNABLE"
    return before, "UNABLE" if gives_up else marker["word"], words


def split_answer(text: str) -> tuple[str, str]:
    """The marker, if any, and the words of a model that was asked for the answer alone.

    Past its start, an answer may list questions, so only giving up counts there.
    """
    before, word, words = _at_marker(text)
    if word and not before:
        return f"{word}: ", words
    word, opening = _word_of_prose(text), _IN_PROSE.match(text)
    counts = word == "UNABLE" or (opening and opening[1] == word == "QUESTION")
    return f"{word}: " if counts else "", text


def _word_of_prose(text: str) -> str:
    """How plain words end the turn. Any line outside a code block counts, since quoted data may come first.

    A question that the reply goes on to answer, as a flashcard does, waits for nobody.
    """
    said = _IN_PROSE.findall(_without_blocks(text))
    gives_up = "UNABLE" in said or _OPENS_WITH_GIVING_UP.match(text)
    return "UNABLE" if gives_up else next(reversed(said), "ANSWER")


def _without_blocks(text: str, but: tuple[str, ...] = ()) -> str:
    """The text less its fenced blocks, `but` for those of some languages. One of Markdown may quote others.

    If a fence is left over, what looks like a block may be the prose between two, so all the text is kept.
    """
    kept, end = "", 0
    opened: list[re.Match[str]] = []
    for found in _FENCE.finditer(text):
        if opened and not found["fence"].startswith(opened[-1]["fence"]):
            continue
        if not opened or (
            opened[-1]["language"] in ("markdown", "md") and found["language"] and found["eol"]
        ):
            opened.append(found)
        elif (opener := opened.pop())["language"] not in but and not opened:
            kept, end = f"{kept}{text[end : opener.start()]}code", found.end("fence")
    return text if opened else kept + text[end:]


def answer_so_far(text: str) -> str:
    """What can be shown of such a reply while it streams. What may become a marker or a program is held."""
    if any(f"{word}:".startswith(text.strip("*")) for word in ("ANSWER", "UNABLE", "QUESTION")):
        return ""
    marker, words = split_answer(text)
    return words if marker else _MAY_OPEN_PROGRAM.split(words, maxsplit=1)[0].rstrip()


def check_is_no_plan(text: str, names: Vocabulary, *, expects_json: bool) -> None:
    """An answer may show code or JSON. If that calls what only the agent can call, it was meant to run."""
    programs = [block_at(text, opener.end())[0] for opener in OPENS_PROGRAM.finditer(text)]
    untagged = _without_blocks(text, but=_NO_LANGUAGE)
    programs += [found[2] for found in _STATEMENT.finditer(untagged) if _is_python(found[2])]
    for span in [] if expects_json else lenient_json.candidates(text):
        if looks_like_plan(span.value):
            plan, faults = read_plan(span.value)
            programs.append(plan.program or "")
            has_sound_tasks = all(len(fault.location) < 2 for fault in faults)  # Notes may stand beside them.
            if has_sound_tasks and _has_work_for(names, plan.tasks):
                raise PlanError([_NO_PROGRAM_NOW])
    # A comment or a string calls nothing, unless it has the braces of an f-string.
    code = TEXT_OR_FENCE.sub(lambda found: found[0] if "{" in found[0] else " ", "\n".join(programs))
    called = set(re.findall(r"(?<![\w.])(\w+)\(", code)) - set(_DEFINES.findall(text))
    if not called.isdisjoint({*names.tools, *names.owners, ANSWER}):
        raise PlanError([_NO_PROGRAM_NOW])


def _is_python(text: str) -> bool:
    try:
        parse(text)
    except PlanError:
        return False
    return True


def _has_work_for(names: Vocabulary, tasks: Any) -> bool:
    """Whether a task names a tool or an owner of the agent. One with a status or a result is a report."""
    return isinstance(tasks, list) and any(
        task.get("tool") in (*names.tools, *names.signatures)
        or task.get("owner") in names.owners.values()
        or _has_work_for(names, task.get("subtasks"))
        for task in tasks
        if task.keys().isdisjoint(RUN_FIELDS)
    )


def _depends_on_a_kept_tag(text: str, before: str, word: str, words: str) -> bool:
    """Whether the reply would be read another way if a closing tag in it ended a thought."""
    if any(_MARKER.match(rest) or OPENS_PROGRAM.match(rest) for rest in after_closing_tags(text)):
        return True
    rest = after_closing_tag_in_prose(words)
    if not word:  # A brace or a fence in the thought may be why no marker counts.
        return bool(_MARKER.search(rest))
    return is_between_tags(text, len(before)) or any(
        form.search(rest) for form in (_MARKER, OPENS_PROGRAM, _PLAN_KEY)
    )


def _is_prose(text: str) -> bool:
    """Whether a reply with no marker is plain words, and no attempt at a plan or a verdict."""
    return bool(text) and not (
        OPENS_PROGRAM.search(text) or _BARE_CODE.search(text) or _PLAN_KEY.search(text)
    )


def _split(text: str) -> tuple[str, str]:
    _, word, words = _at_marker(text)
    if word:
        return f"{word}: ", words
    if not _is_prose(text):
        return text, ""
    return "" if (word := _word_of_prose(text)) == "ANSWER" else f"{word}: ", text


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
        before, word, words = _at_marker(text)
        if _depends_on_a_kept_tag(text, before, word, words):
            raise PlanError([_THOUGHT_OR_EXAMPLE])
        if word:
            return self._ending(word, words, reply)
        takes_prose = settings.like_create_agent or _IN_PROSE.match(text)  # As in `**ANSWER: Three.**`
        if takes_prose and _is_prose(text) and not (reply.tool_calls or reply.invalid_tool_calls):
            return self._ending(_word_of_prose(text), text, reply)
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
                and (_BARE_CODE.search(text) or not re.search(r'[{\[]\s*["\'{]', text))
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
        if marker := _MARKER.search(text, 0, start):
            raise PlanError([f"the reply holds both {marker['word']}: and a program; {_FORMS}"])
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
