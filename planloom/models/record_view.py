"""Tasks and their results as a model sees them, within a size budget."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from planloom.calls.media import Block, separate
from planloom.models.fitting import fit, shares
from planloom.models.record_lines import Line, LineWriter, Need
from planloom.programs.record import Printed, printed
from planloom.programs.values import as_parsed
from planloom.tasks.records import TaskRecord
from planloom.tasks.values import as_json

_SMALL = 300
_PREVIEW = 60
_NEARBY = 15
_MOST_MEDIA = 20
# A shorter value costs no more to repeat than to point at.
_WORTH_POINTING_AT = 60
_ABOVE = "<result above>"


@dataclass
class RecordView:
    text: str = ""
    media: list[Block] = field(default_factory=list)
    left_out: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The needed values that were cut: for each task, the characters shown and those it has."""


def describe_tasks(
    tasks: Sequence[TaskRecord],
    budget: int,
    writer: LineWriter | None = None,
    profile: Mapping[str, Any] | None = None,
) -> RecordView:
    """A line for each call that fits, then what the program printed. `profile` is the reading model's.

    Results that another task used come whole while they fit in a quarter of the budget. The others, and the
    printed values, share the rest.
    """
    writer = writer or LineWriter()
    lines = _lines_that_fit(tasks, writer, budget // 2)
    kept = _most_needed(lines, budget // 2, is_mid_run=bool(writer.focus) and not writer.editable)
    view = RecordView()
    shown = [lines[index] for index in sorted(kept)]
    for line in (line for line in shown if line.has_value):
        apart = separate(as_parsed(line.value) if writer.by_variable else line.value, line.content, profile)
        line.value = apart.whole
        view.media += [block for block in apart.media if block not in view.media]
    _drop_repeats(shown)
    del view.media[:-_MOST_MEDIA]
    texts = _written(shown, budget - sum(len(line.head) + 5 for line in shown), view)
    hidden = [line for index, line in enumerate(lines) if index not in kept]
    for line in (line for line in hidden if line.has_value and line.need is Need.FINAL and not writer.focus):
        view.left_out[line.path] = 0, len(as_json(line.value))
    if counts := Counter(line.status for line in hidden):
        texts.append(f"(not shown: {', '.join(f'{count} {status}' for status, count in counts.items())})")
    view.text = "\n".join(texts)
    return view


def _lines_that_fit(tasks: Sequence[TaskRecord], writer: LineWriter, budget: int) -> list[Line]:
    """A line for each call or, where those are too many, for each whole task."""
    prints = printed(tasks)
    lines = _with_printed(list(writer.lines(tasks)), prints)
    if writer.whole_tasks or sum(map(_least_size, lines)) <= budget:
        return lines
    return _with_printed(list(dataclasses.replace(writer, whole_tasks=True).lines(tasks)), prints)


def _with_printed(lines: list[Line], prints: Sequence[Printed]) -> list[Line]:
    """Add the printed values. A result that was printed is shown once, beside the call that gave it."""
    if not prints:
        return lines
    results: dict[str, list[Line]] = {}
    for line in (line for line in lines if line.has_value):
        for form in {as_json(line.value), as_json(as_parsed(line.value))}:
            results.setdefault(form, []).append(line)

    def without_results(value: Any, depth: int) -> Any:
        text = as_json(value)
        if text in results and (depth == 0 or len(text) > _WORTH_POINTING_AT):
            for line in results[text]:
                line.need = min(line.need, Need.FINAL)
            return _ABOVE
        if isinstance(value, list) and value and all(as_json(part) in results for part in value):
            for part in value:
                without_results(part, 0)
            return _ABOVE
        if depth == 2 or not value or not isinstance(value, list | dict):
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


def _drop_repeats(lines: Sequence[Line]) -> None:
    """A long result that the same call gave before is shown once."""
    first: dict[tuple[str, str], Line] = {}
    for line in (line for line in lines if line.has_value and line.call):
        earlier = first.setdefault((line.call, text := as_json(line.value)), line)
        if earlier is not line and len(text) > _WORTH_POINTING_AT:
            earlier.need, line.value = min(earlier.need, line.need), _ABOVE


def _least_size(line: Line) -> int:
    return len(line.head) + (40 if line.has_value else 1)


def _most_needed(lines: Sequence[Line], budget: int, *, is_mid_run: bool) -> set[int]:
    """The places of the lines that fit. Among results the latest stay, and among other lines the first."""
    # A review in the middle of a run is about a few tasks, and is made again at every step.
    room = {Need.NOT_RUN: _NEARBY, Need.USED: _NEARBY} if is_mid_run else {}
    kept: set[int] = set()
    for need, _, index in sorted(
        (line.need, -index if line.need in (Need.FINAL, Need.USED) else index, index)
        for index, line in enumerate(lines)
    ):
        room[need] = room.get(need, len(lines)) - 1
        if room[need] >= 0:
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
