"""Tasks and their results as a model sees them, within a size budget."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from planloom.calls.media import Block, separate
from planloom.models.fitting import fit, shares
from planloom.models.record_lines import Line, LineWriter, Need
from planloom.programs.record import Printed, printed
from planloom.programs.values import as_parsed
from planloom.tasks.records import TaskRecord, top_id
from planloom.tasks.values import as_json

_SMALL = 300
_PREVIEW = 60
_NEARBY = 15
_MOST_MEDIA = 20
# A shorter value costs no more to repeat than to point at.
_WORTH_POINTING_AT = 60
_ABOVE = "<result above>"
_DEEPEST = 2
# The part of a path that tells the rounds or items of one call apart.
_ROUND = re.compile(r"/\d+(?=/|$)")


@dataclass
class RecordView:
    text: str = ""
    media: list[Block] = field(default_factory=list)
    left_out: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The needed values that were cut: for each task, the characters shown and those it has."""
    shown: set[str] = field(default_factory=set)
    """The paths of the tasks whose results are in the text."""


def describe_tasks(
    tasks: Sequence[TaskRecord],
    budget: int,
    writer: LineWriter | None = None,
    profile: Mapping[str, Any] | None = None,
    *,
    attaches_used: bool = True,
) -> RecordView:
    """A line for each call that fits, then what the program printed. `profile` is the reading model's.

    Results that another task used come whole while they fit in a quarter of the budget. The others, and the
    printed values, share the rest. Without `attaches_used`, the images and files in used results are only named.
    """
    writer = writer or LineWriter()
    lines = _lines_that_fit(tasks, writer, budget // 2)
    is_mid_run = bool(writer.focus) and not writer.editable
    kept = _most_needed(lines, _ages(tasks, lines), budget // 2, is_mid_run=is_mid_run)
    view = RecordView()
    shown = [lines[index] for index in sorted(kept)]
    results = [line for line in shown if line.has_value]
    view.shown = {line.path for line in results}
    for line in results if writer.by_variable else ():
        line.value = as_parsed(line.value)
    _drop_repeats(results)
    _attach_media(results, profile, view, attaches_used=attaches_used)
    texts = _written(shown, budget - sum(len(line.head) + 5 for line in shown), view)
    hidden = [line for index, line in enumerate(lines) if index not in kept]
    for line in (line for line in hidden if line.has_value and line.need is Need.FINAL and not writer.focus):
        view.left_out[line.path] = 0, len(as_json(line.value))
    if counts := Counter(line.status for line in hidden):
        texts.append(f"(not shown: {', '.join(f'{count} {status}' for status, count in counts.items())})")
    view.text = "\n".join(texts)
    return view


def _attach_media(
    results: Sequence[Line], profile: Mapping[str, Any] | None, view: RecordView, *, attaches_used: bool
) -> None:
    """Put a label in the place of each image and file, and attach the latest of them."""
    separated = [(line, separate(line.value, line.content, profile)) for line in results]
    for line, apart in separated:
        if attaches_used or line.need is not Need.USED:
            view.media += [block for block in apart.media if block not in view.media]
    del view.media[:-_MOST_MEDIA]
    for line, apart in separated:
        if not (missing := [block for block in apart.media if block not in view.media]):
            line.value = apart.whole
            continue
        if line.need is not Need.USED:
            size = len(as_json([line.value, line.content]))
            view.left_out[line.path] = max(size - len(as_json(missing)), 0), size
        line.value = separate(line.value, line.content, profile, only=view.media).whole


def _lines_that_fit(tasks: Sequence[TaskRecord], writer: LineWriter, budget: int) -> list[Line]:
    """A line for each call and print, turn by turn.

    Where those are too many, a line for each whole task, and then one for all the prints of a turn.
    """
    prints = printed(tasks)
    lines = _with_printed(list(writer.lines(tasks)), prints)
    if not writer.whole_tasks and sum(map(_least_size, lines)) > budget:
        lines = _with_printed(list(dataclasses.replace(writer, whole_tasks=True).lines(tasks)), prints)
    turns: dict[int, list[Line]] = {}
    for age, line in zip(_ages(tasks, lines), lines, strict=True):
        turns.setdefault(age, []).append(line)
    arranged = list if sum(map(_least_size, lines)) <= budget else _with_prints_joined
    return [line for age in sorted(turns, reverse=True) for line in arranged(turns[age])]


def _with_prints_joined(lines: list[Line]) -> list[Line]:
    said = [line for line in lines if line.status == "printed"]
    if len(said) < 2:
        return lines
    together = dataclasses.replace(said[0], head="printed, in order", value=[line.value for line in said])
    return [*(line for line in lines if line.status != "printed"), together]


def _with_printed(lines: list[Line], prints: Sequence[Printed]) -> list[Line]:
    """Add the printed values. A long result that was printed is shown once, beside the call that gave it."""
    if not prints:
        return lines
    results = [line for line in lines if line.has_value]
    whole = _printed_whole(results, prints)
    by_text = _by_text(whole)
    paths = {line.path for line in whole}
    has_others = {_tool_of(line) for line in results if line.call and line.path not in paths}

    def without_results(value: Any, depth: int) -> Any:
        found = _results_in(value, by_text)
        is_short = len(as_json(value)) <= _WORTH_POINTING_AT
        for line in found:
            if line.content or not is_short:  # Only the call's line has what came beside the value.
                line.need = min(line.need, Need.FINAL)
        if is_short:  # It may equal a result by chance, as a count does.
            return value
        if found:
            may_be_a_choice = len(found) == 1 and _tool_of(found[0]) in has_others
            return f"<result of {found[0].call}>" if may_be_a_choice else _ABOVE
        if depth == _DEEPEST or not isinstance(value, list | dict):
            return value
        if isinstance(value, dict):
            return {key: without_results(part, depth + 1) for key, part in value.items()}
        parts = [without_results(part, depth + 1) for part in value]
        return _ABOVE if all(part is _ABOVE for part in parts) else parts

    for one in prints:
        values = [without_results(value, 0) for value in one.values]
        if any(value is not _ABOVE for value in values):
            value = values[0] if len(values) == 1 else values
            lines.append(
                Line(one.path, f"line {one.line} printed", Need.UNDER_REVIEW, "printed", True, value)
            )
    return lines


def _printed_whole(results: Sequence[Line], prints: Sequence[Printed]) -> list[Line]:
    """The results of each call in the source whose results were all printed, in order.

    Where a program picked or sorted them, that is what it found out, and the calls' lines do not show it.
    """
    by_text = _by_text(results)

    def reached(value: Any, depth: int) -> Iterator[Line]:
        if found := _results_in(value, by_text):
            yield from found
        elif depth < _DEEPEST and isinstance(value, list | dict):
            for part in value.values() if isinstance(value, dict) else value:
                yield from reached(part, depth + 1)

    def by_call(lines: Iterable[Line]) -> dict[str, list[str]]:
        texts: dict[str, dict[str, None]] = {}
        for line in {line.path: line for line in lines}.values():
            texts.setdefault(_ROUND.sub("", line.path), {})[as_json(line.value)] = None
        return {call: list(own) for call, own in texts.items()}

    given = by_call(results)
    shown = by_call(line for one in prints for value in one.values for line in reached(value, 0))
    whole = {call for call, texts in shown.items() if texts == given[call]}
    return [line for line in results if _ROUND.sub("", line.path) in whole]


def _tool_of(line: Line) -> str:
    return line.call.partition("(")[0]


def _by_text(results: Iterable[Line]) -> dict[str, list[Line]]:
    found: dict[str, list[Line]] = {}
    for line in results:
        for form in {as_json(line.value), as_json(as_parsed(line.value))}:
            found.setdefault(form, []).append(line)
    return found


def _results_in(value: Any, by_text: Mapping[str, list[Line]]) -> list[Line]:
    """The lines whose result is this value, or whose results are all its items."""
    if found := by_text.get(as_json(value)):
        return found
    items = list(dict.fromkeys(map(as_json, value))) if isinstance(value, list) else []
    return [line for item in items for line in by_text[item]] if by_text.keys() >= set(items) else []


def _drop_repeats(lines: Sequence[Line]) -> None:
    """A long result is shown once for as long as the same call keeps giving it."""
    last: dict[str, tuple[str, Line]] = {}
    for line in (line for line in lines if line.call):
        text = as_json([line.value, line.content] if line.content else line.value)
        before, earlier = last.get(line.call, ("", line))
        if text == before and len(text) > _WORTH_POINTING_AT:
            earlier.need, line.value, line.content = min(earlier.need, line.need), _ABOVE, None
        else:
            last[line.call] = text, line


def _least_size(line: Line) -> int:
    return len(line.head) + (40 if line.has_value else 1)


def _ages(tasks: Sequence[TaskRecord], lines: Sequence[Line]) -> list[int]:
    """How many turns each line lies behind the latest."""
    latest = max((task["turn"] or 0 for task in tasks), default=0)
    ages = {task["id"]: latest - (task["turn"] or latest) for task in tasks}
    return [ages.get(top_id(line.path.partition("#")[0]), 0) for line in lines]


def _most_needed(lines: Sequence[Line], ages: Sequence[int], budget: int, *, is_mid_run: bool) -> set[int]:
    """The places of the lines that fit. Among a turn's results the latest stay, and among its other lines the first.

    A later turn comes before an earlier one, since a request may go on from it. But failures of any age, which may
    have acted, have the first claim on half of the budget. One whose call has completed since has no such claim, or
    it would outlast the success.
    """
    ranked = sorted(
        (ages[index], line.need, -index if line.need in (Need.FINAL, Need.USED) else index, index)
        for index, line in enumerate(lines)
    )
    last_made = {
        line.call: index
        for index, line in enumerate(lines)
        if line.call and line.need in (Need.FINAL, Need.USED)
    }
    failed = [
        index
        for age, need, _, index in ranked
        if need is Need.FAILED and (not age or last_made.get(lines[index].call, -1) < index)
    ]
    totals = itertools.accumulate(_least_size(lines[index]) for index in failed)
    kept = {index for index, total in zip(failed, totals, strict=True) if total <= budget // 2}
    budget -= sum(_least_size(lines[index]) for index in kept)
    # A review in the middle of a run is about a few tasks, and is made again at every step.
    room = {Need.NOT_RUN: _NEARBY, Need.USED: _NEARBY} if is_mid_run else {}
    for _, need, _, index in ranked:
        room[need] = room.get(need, len(lines)) - 1
        if room[need] >= 0 and index not in kept:
            budget -= _least_size(lines[index])
            if budget < 0 and kept:
                break
            kept.add(index)
    return kept


def _written(lines: Sequence[Line], budget: int, view: RecordView) -> list[str]:
    sizes = {index: len(as_json(line.value)) for index, line in enumerate(lines) if line.has_value}
    wanted = dict(sizes)
    quarter = budget // 4
    for index in sorted((index for index in sizes if lines[index].need is Need.USED), key=sizes.__getitem__):
        quarter -= sizes[index]
        if quarter < 0 and sizes[index] > _SMALL:
            wanted[index] = _PREVIEW
    rooms = dict(zip(wanted, shares(list(wanted.values()), budget), strict=True))
    texts = []
    for index, line in enumerate(lines):
        text = fit(line.value, rooms[index]) if line.has_value else None
        texts.append(line.head if text is None else f"{line.head} -> {text}")
        if text is not None and line.need is not Need.USED and text != as_json(line.value):
            view.left_out[line.path] = rooms[index], sizes[index]
    return texts
