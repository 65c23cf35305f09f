"""Find the table in a CSV or TSV file: its delimiter, its header, and which rows are data."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from planloom.tools.tables.cells import Typist, looks_like_value, read_number
from planloom.tools.tables.model import Column, ReadOptions, Unreadable

# On a tie the comma loses, since it also turns up inside numbers and names.
_DELIMITERS = "\t;|,"
_TOTAL = re.compile(
    r"\b(?:(?:grand |sub-?)?totals?|sum|summe|gesamt(?:summe)?|totale|totaal|итого)\b"
    r"|合计|总计|小计|合計|總計",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?:19|20)\d\d")


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def read_delimited(text: str, options: ReadOptions) -> list[Column]:
    """Read the text of a CSV or TSV file into typed columns."""
    lines = io.StringIO(text.rstrip("\x1a"), newline=None).readlines()
    start = options.skip_rows or 0
    delimiter = {"\\t": "\t", "tab": "\t"}.get(options.delimiter or "", options.delimiter)
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\n', lines[0])):
        delimiter, start = delimiter or declared[1], max(start, 1)
    if delimiter and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise Unreadable(f"the delimiter must be one character, not {delimiter!r}.")
    delimiter = delimiter or _find_delimiter(lines[start : start + 200])
    rows = list(_rows(lines[start:], delimiter, start))
    rows = rows[: max(len(rows) - (options.skip_footer or 0), 0)]
    if not rows:
        raise Unreadable("there are no rows, not even a header.")

    if options.column_names:
        header = _Row(start, options.column_names)
    else:
        header, *rows = rows if options.skip_rows is not None else _without_titles(rows)
        _check_header(header, rows, options)
        # Joined exports and printed reports repeat their header.
        if header.filled > 1:
            rows = [row for row in rows if row.cells != header.cells]
    if options.skip_footer is None:
        _check_footer(header, rows)
    rows = _without_totals(header, rows, options)
    _check_widths(header, rows, options)

    columns = []
    for index, name in enumerate(header.cells):
        cells = [(row.cells[index] or None) if index < len(row.cells) else None for row in rows]
        if name or any(cells):
            columns.append(Column(" ".join(name.split()) or f"column{index}", cells))
    typist = Typist(options, [row.line for row in rows], "line")
    typist.type_all(columns, usual_mark="." if delimiter == "," else None)
    return columns


def _rows(lines: list[str], delimiter: str, skipped: int = 0) -> Iterator[_Row]:
    """Yield the rows that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = skipped + 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield _Row(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(
            f"line {line} has broken quotes or an overlong cell ({error}). "
            "Pass the right delimiter, or correct the line."
        ) from None


def _find_delimiter(lines: list[str]) -> str:
    def agreeing_rows(delimiter: str) -> int:
        widths: list[int] = []
        with suppress(Unreadable):
            widths.extend(len(row.cells) for row in _rows(lines, delimiter))
        split = Counter(width for width in widths if width > 1)
        if not split or (widths[0] == 1 and 2 * split.total() < len(widths)):
            return 0
        return max(split.values())

    best = max(_DELIMITERS, key=agreeing_rows)
    return best if agreeing_rows(best) else ","


def _without_titles(rows: list[_Row]) -> list[_Row]:
    """Drop leading lines of one cell each, where they cannot be the header of a narrow table."""
    first = next((index for index, row in enumerate(rows) if row.filled > 1 or not row.cells[0]), 0)
    if not first or any(looks_like_value(row.cells[0]) for row in rows[1:first]):
        return rows
    title, header = rows[first - 1], rows[first]
    set_apart = header.line > title.line + 1 or len(title.cells) > 1
    return rows[first:] if set_apart or header.filled > 2 else rows


def _check_header(header: _Row, rows: list[_Row], options: ReadOptions) -> None:
    if options.skip_rows is not None:
        return  # The caller has said where the header is.
    values = [cell for cell in header.cells if looks_like_value(cell)]
    # A run of years is a usual header. One year alone is more likely data.
    if values and not (len(values) > 1 and all(map(_YEAR.fullmatch, values))):
        cause = f"holds the value {values[0]!r}"
    elif any(
        not name and any(index < len(row.cells) and row.cells[index] for row in rows)
        for index, name in islice(enumerate(header.cells), 1, None)
    ):
        cause = "leaves a column with no name"
    else:
        return
    raise Unreadable(
        f"line {header.line} may not be the header: it {cause}. Pass skip_rows, the number of lines above "
        f"the header ({header.line - 1} if this is it), or column_names if there is none. "
        f"{_opening([header, *rows[:4]])}"
    )


def _check_footer(header: _Row, rows: list[_Row]) -> None:
    notes = 0
    while notes < len(rows) and rows[-1 - notes].filled == 1 and rows[-1 - notes].cells[0]:
        notes += 1
    if header.filled == 1 or not 0 < notes < len(rows):
        return
    note, above = rows[-notes], rows[-notes - 1]
    if header.filled > 2 or len(note.cells) == 1 or note.line > above.line + 1:
        raise Unreadable(
            f"line {note.line}, {note.cells[0][:60]!r}, looks like a note under the table. "
            f"Pass skip_footer={notes} to leave it out, or skip_footer=0 if it is data."
        )


def _without_totals(header: _Row, rows: list[_Row], options: ReadOptions) -> list[_Row]:
    """Drop total rows, which would double every sum. Total is also a company, so a name is no proof."""
    if options.total_rows == "keep" or header.filled == 1 or not rows:
        return rows
    suspects: list[_Row] = []
    for row in rows:
        label = next(filter(None, row.cells))
        named = _TOTAL.search(label)
        bare = named and named[0] == label.strip(":： *")
        if row is rows[-1] and (named or not row.cells[0]) and _adds_up(row, rows[:-1]):
            if bare and not suspects:
                return rows[:-1]
            suspects.append(row)
        elif bare or (named and row.filled < header.filled):
            suspects.append(row)
    if suspects and options.total_rows is None:
        lines = ", ".join(str(row.line) for row in suspects[:20]) + (" and more" if suspects[20:] else "")
        raise Unreadable(
            f"there seem to be totals among the data, on line {lines}. {_opening(suspects[:3])} "
            'Pass total_rows="drop" to leave them out, or total_rows="keep" if they are data.'
        )
    dropped = {row.line for row in suspects}
    return [row for row in rows if row.line not in dropped]


def _adds_up(total: _Row, rows: list[_Row]) -> bool:
    for index, cell in enumerate(total.cells):
        for mark in ".,":
            if expected := float(read_number(cell, mark) or 0):
                parts = [read_number(row.cells[index], mark) for row in rows if index < len(row.cells)]
                numbers = [float(part) for part in parts if part]
                if len(numbers) > 1 and math.isclose(sum(numbers), expected):
                    return True
    return False


def _check_widths(header: _Row, rows: list[_Row], options: ReadOptions) -> None:
    width = len(header.cells)
    named = max((index + 1 for index, name in enumerate(header.cells) if name), default=width)
    # Spare empty cells are harmless on every row. On a few, they betray a stray delimiter.
    usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else width
    for row in rows:
        if len(row.cells) > max(width, usual) or any(row.cells[width:]):
            fix = "Put quotes round a cell that holds the delimiter"
        elif len(row.cells) < named and not options.pad_rows:
            fix = "Pass pad_rows=true if only its last cells are missing"
        else:
            continue
        raise Unreadable(
            f"line {row.line} has {len(row.cells)} cells, but the header has {width}. {fix}; or pass "
            f"skip_rows (the number of lines above the header) or the right delimiter. "
            f"{_opening(sorted([header, *rows[:3], *([] if row in rows[:3] else [row])]))}"
        )


def _opening(rows: list[_Row]) -> str:
    return " ".join(f"Line {row.line}: {str(row.cells)[:120]}." for row in rows if row.line)
