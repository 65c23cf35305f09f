"""Turns a request and its plan into a form and a plan with slots, or says why that would be a guess.

Every value in the plan must be accounted for. It is a slot, or it is in the request's fixed words, or it is the
tool's default. Any other value may have been worked out from a slot, from the date or from the conversation,
and would be wrong the next time.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from planloom.calls.toolbox import PreparedTool
from planloom.planners import language
from planloom.planners.memory import forms
from planloom.planners.memory.forms import NUMBER, Part, Span
from planloom.planners.memory.programs import ProgramRewriter, texts_in
from planloom.planners.memory.rewriting import Rewriter, leaves, numbers_in
from planloom.tasks.links import dependencies, repointed
from planloom.tasks.records import Patch, as_planned, is_direct

_MAX_SLOTS = 12
_LONE_NUMBER = re.compile(rf"(?<![A-Za-z0-9_.@-])(?<![0-9][,:])-?{NUMBER}(?![A-Za-z0-9_@-]|[.,:][0-9])")
_A_TENTH = re.compile(r"10 ?(?:[%％]|per ?cent)", re.IGNORECASE)
"""A plan may divide by this rate, which is right for no other."""


class UnsureError(Exception):
    """The plan may not be right for another request of the same form."""


@dataclass
class General:
    form: list[Part]
    plan: dict[str, Any]
    """Its `tasks`, or its `program`."""
    exact: bool
    """Whether the plan copies text from the fixed words, so that their case and punctuation matter."""


def generalise(
    request: str, planned: Sequence[Patch], program: str | None, tools: Mapping[str, PreparedTool]
) -> General:
    """`planned` are the plan's tasks, be they compiled from `program`. Raises `UnsureError` with the reason."""
    tasks = _bare(planned, {}, (f"t{number}" for number in itertools.count(1)))
    values = (leaf for task in _walk(tasks) for leaf in leaves(_values_of(task)))
    texts = texts_in(program) if program else {value for value in values if isinstance(value, str)}
    spans = _candidates(request, texts)
    while True:  # A value that cannot be a slot joins the fixed words, where it may account for others.
        if len(spans) > _MAX_SLOTS:
            raise UnsureError(f"the request has more than {_MAX_SLOTS} values")
        writer = (ProgramRewriter if program else Rewriter)(request, spans, tools)
        plan: dict[str, Any]
        if program and isinstance(writer, ProgramRewriter):
            plan = {"program": writer.program(program)}
        else:
            writer.keep_counts([(one["tool"], str(_values_of(one))) for one in _walk(tasks) if "tool" in one])
            plan = {"tasks": [writer.task(task) for task in tasks]}
        if kept := writer.unfit():
            spans = [span for span in spans if span not in kept]
        elif writer.doubts:
            raise UnsureError(writer.doubts[0])
        else:
            return General(forms.form_of(request, writer.slots), plan, writer.copies_text)


def _bare(tasks: Sequence[Patch], outer: Mapping[str, str], ids: Iterator[str]) -> list[Patch]:
    """The tasks without what does no work, as ids and labels such as `weather_paris` hold old values too."""
    names = {**outer, **{task["id"]: next(ids) for task in tasks}}
    bare = []
    for task in tasks:
        subtasks = task.get("subtasks")
        own = as_planned({**task, "metadata": {}})
        if is_direct(task) or isinstance(subtasks, list):
            own = as_planned(own | {"subject": "", "description": "", "subtasks": None})
        if any(name not in names for name in dependencies(own)):
            raise UnsureError("it uses a result of an earlier turn")
        own = repointed(own, names) | {"id": names[task["id"]]}
        bare.append(own | {"subtasks": _bare(subtasks, names, ids)} if isinstance(subtasks, list) else own)
    return bare


def _candidates(request: str, texts: set[str]) -> list[Span]:
    found = [span for text in sorted(texts) if (span := forms.text_span(request, text))]
    mentions = numbers_in(request)
    for number in _LONE_NUMBER.finditer(request):
        value = language.read_number(number[0])
        # Of two alike numbers, nothing tells which the plan means.
        if value is not None and mentions[abs(value)] == 1 and not _A_TENTH.match(request, number.start()):
            found.append(Span(*number.span(), value, "number", f"-{NUMBER}" if value < 0 else NUMBER))
    spans: list[Span] = []
    for span in sorted(found, key=lambda span: (span.start, -span.end)):
        if not spans or span.start >= spans[-1].end:
            spans.append(span)

    def is_joined(left: Span, right: Span) -> bool:
        """In "John Smith Paris" nothing shows where one value ends."""
        are_words = {left.kind, right.kind} <= {"name", "word"}
        return left.end == right.start or (are_words and not request[left.end : right.start].strip())

    joined = {span for pair in itertools.pairwise(spans) if is_joined(*pair) for span in pair}
    return [span for span in spans if span not in joined]


def _walk(tasks: Sequence[Patch]) -> Iterator[Patch]:
    for task in tasks:
        yield task
        if isinstance(task.get("subtasks"), list):
            yield from _walk(task["subtasks"])


def _values_of(task: Patch) -> list[Any]:
    return [task.get("args"), task.get("for_each"), (task.get("when") or {}).get("to")]
