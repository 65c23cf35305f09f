"""Tells the words that end a turn from a plan, and reads the marker that says how they end it."""

import re
from typing import Any

from planloom.errors import PlanError
from planloom.plans.plan import looks_like_plan, read_plan
from planloom.programs.parsing import parse
from planloom.programs.vocabulary import ANSWER, Vocabulary
from planloom.providers import lenient_json
from planloom.providers.program_blocks import OPENS_PROGRAM, TEXT_OR_FENCE, block_at
from planloom.providers.reasoning import (
    after_closing_tag_in_prose,
    after_closing_tags,
    is_between_tags,
)
from planloom.providers.replies import CALL_IN_TEXT
from planloom.tasks.records import RUN_FIELDS

MARKER = re.compile(
    r"^[ \t#]*(\*\*)?(?P<word>ANSWER|UNABLE|QUESTION)(?(1)(?:\*\*:|:\*\*)|:)\s*", re.MULTILINE
)
_COLON = r"[^\S\n]?[:\uff1a]"  # French puts a space before it, and Chinese and Japanese have a wide one.
_NO_COLON = r"[^\S\n]*$| [-\u2013\u2014] "
# It begins a line or a sentence. As a heading, it needs no colon, but a question still needs words.
MARKER_IN_PROSE = re.compile(
    rf"(?:^[ \t#]*|(?<=[.!?\u3002])[ \t]*(?=[*_`A-Z]{{1,14}}{_COLON}))[*_`]{{0,3}}"
    rf"(ANSWER|UNABLE|QUESTION(?![*_`\s]*\Z))[*_`]*(?:{_COLON}|{_NO_COLON})",
    re.MULTILINE,
)
# A sentence in these is data: a block quote, a table's row, quotation marks, or one of a list of questions.
_QUOTED = re.compile(
    r'^[ \t]*(?:[>|].*|\d+\.(?= [*_`]*QUESTION))|"[^"\n]*"|\u201c[^\u201c\u201d\n]*\u201d', re.MULTILINE
)
# Looser than the others, since a false match costs one more try and a miss runs code that was only shown.
MAY_BE_MARKER = re.compile(
    rf"(?:^[ \t#>*_`]*(?i:answer|unable|question)|\b(?:ANSWER|UNABLE|QUESTION))[*_`]*{_COLON}"
    rf"|(?:^[ \t#]*|(?<=[.!?\u3002])[ \t]*)[*_`]{{0,3}}(?:ANSWER|UNABLE|QUESTION)[*_`]*(?:{_COLON}|{_NO_COLON})",
    re.MULTILINE,
)
_OPENS_WITH_GIVING_UP = re.compile(rf"[ \t#*_`]*unable[*_`]*{_COLON}", re.IGNORECASE)
_MAY_OPEN_PROGRAM = re.compile(rf"{OPENS_PROGRAM.pattern}|`{{1,3}}\w*[ \t\r]*\Z", re.IGNORECASE)
# Backticks that are no word of a sentence, or tildes that begin a line.
_FENCE = re.compile(
    r"(?P<fence>```(?!(?<=\w ```)`* \w)`*|~~~(?<!.~~~)~*) ?(?P<language>[\w+-]*)(?P<eol>\r?\n)?"
)
_PLAN_KEY = re.compile(
    r"""[{,]\s*["']?(tasks|tool|answer|question|satisfied|needs_?revision)["']?\s*:""", re.IGNORECASE
)
BARE_CODE = re.compile(r"^[ \t`]*(?:(?<=```)py\w* )?(\w+ ?= ?)?\[?\w+\(", re.MULTILINE)
# A line that begins as an assignment, a call or a list of calls, with the lines that continue it.
_STATEMENT = re.compile(r"^([ \t]*+)((?:\w+ ?= ?|\[?\w+\().*(?:\n\1[ \t)\]}].*)*)", re.MULTILINE)
_DEFINES = re.compile(r"^[ \t]*+(?:async )?(?:def|function) (\w+)", re.MULTILINE)
_NO_LANGUAGE = ("", "tool_code")  # The last is Gemini's tag for the calls that it wants made.
_NO_PROGRAM_NOW = (
    "the reply holds a program, and none will run; begin with ANSWER: and say what happened, or with UNABLE: if "
    "work remains"
)


def at_marker(text: str) -> tuple[str, str, str]:
    """What precedes a reply's marker, the marker's word, and the rest. With no marker, all of it is the rest.

    A marker counts only before any block: a model may go on to imagine how its program ended. Nor does one
    outweigh a line that gives up, before it or after.
    """
    marker = MARKER.search(text)
    if marker is None or "```" in (before := text[: marker.start()]) or "{" in before:
        return "", "", text
    if word_of_prose(before) == "UNABLE":
        return "", "", text
    words = text[marker.end() :]
    gives_up = "UNABLE" in words and word_of_prose(words) == "UNABLE"
    return before, "UNABLE" if gives_up else marker["word"], words


def split_answer(text: str) -> tuple[str, str]:
    """The marker, if any, and the words of a model that was asked for the answer alone.

    Past its start, an answer may list questions, so only giving up counts there.
    """
    before, word, words = at_marker(text)
    if word and not before:
        return f"{word}: ", words
    word, opening = word_of_prose(text), MARKER_IN_PROSE.match(text)
    counts = word == "UNABLE" or (opening and opening[1] == word == "QUESTION")
    return f"{word}: " if counts else "", text


def word_of_prose(text: str) -> str:
    """How plain words end the turn. Any line outside a code block counts, since quoted data may come first.

    A question that the reply goes on to answer, as a flashcard does, waits for nobody.
    """
    said = MARKER_IN_PROSE.findall(_QUOTED.sub("quote", _without_blocks(text)))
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


def depends_on_a_kept_tag(text: str, before: str, word: str, words: str) -> bool:
    """Whether the reply would be read another way if a closing tag in it ended a thought."""
    if any(MARKER.match(rest) or OPENS_PROGRAM.match(rest) for rest in after_closing_tags(text)):
        return True
    rest = after_closing_tag_in_prose(words)
    if not word:  # A brace or a fence in the thought may be why no marker counts.
        return bool(MARKER.search(rest))
    return is_between_tags(text, len(before)) or any(
        form.search(rest) for form in (MARKER, OPENS_PROGRAM, _PLAN_KEY)
    )


def is_prose(text: str) -> bool:
    """Whether a reply with no marker is plain words, and no attempt at a call, a plan or a verdict."""
    return bool(text) and not any(
        form.search(text) for form in (OPENS_PROGRAM, BARE_CODE, CALL_IN_TEXT, _PLAN_KEY)
    )


def split_reply(text: str) -> tuple[str, str]:
    _, word, words = at_marker(text)
    if word:
        return f"{word}: ", words
    if not is_prose(text):
        return text, ""
    return "" if (word := word_of_prose(text)) == "ANSWER" else f"{word}: ", text
