"""Find the table among the rows of a file or a sheet: its header, and which rows are data."""

import re
from collections import Counter
from collections.abc import Set
from itertools import count, groupby, pairwise, takewhile

from planloom.tools.tables.cells import (
    Typist,
    is_missing,
    is_named_as_text,
    looks_like_number,
    looks_like_value,
)
from planloom.tools.tables.dates import looks_like_date
from planloom.tools.tables.model import Column, ReadOptions, Row, Totals, Unreadable, show_rows
from planloom.tools.tables.totals import TOTAL, split_totals

_YEAR = re.compile(r"(?:19|20)\d\d")
_NEAR_A_YEAR = re.compile(r"[12]\d{3}")
_REMARK = re.compile(r".*:|# .*")
_COLUMN_RANGE = re.compile(r"([A-Z]{1,3}):([A-Z]{1,3})", re.IGNORECASE)
_SAMPLE_ROWS = 200


def split_sheet(options: ReadOptions) -> tuple[str | None, slice | None]:
    """Take `sheet` apart, as in Sales!A:C. Either part may be missing, and no sheet's name has a colon."""
    name, _, letters = (options.sheet or "").rpartition("!")
    if not (found := _COLUMN_RANGE.fullmatch(letters)):
        return options.sheet, None
    return name or None, slice(column_index(found[1]), column_index(found[2]) + 1)


def column_index(letters: str) -> int:
    """Give the place, from 0, of the column that a spreadsheet calls `letters`."""
    return sum(26**power * (ord(letter) - 64) for power, letter in enumerate(letters.upper()[::-1])) - 1


def _letters(index: int) -> str:
    return _letters(index // 26 - 1) + chr(65 + index % 26) if index >= 0 else ""


def read_rows(
    rows: list[Row],
    options: ReadOptions,
    usual_mark: str | None,
    margin: int = 0,
    stored: Set[str] = frozenset(),
) -> tuple[list[Column], Totals]:
    """Turn rows into typed columns. `usual_mark` is the decimal mark that this kind of file mostly has.

    `margin` is the number of empty columns to the left of the table, and `stored` has the cells that the file
    holds as numbers.
    """
    sheet, wanted = split_sheet(options)
    margin = wanted.start if wanted else margin
    kept = wanted or slice(margin, None)
    rows = [Row(row.line, row.cells[kept]) for row in rows if any(row.cells[kept])]
    rows = every_row = rows[: max(len(rows) - (options.skip_footer or 0), 0)]
    if not rows:
        raise Unreadable("there are no rows, not even a header.")
    if options.column_names:
        header = Row(options.skip_rows or 0, options.column_names)
    else:
        if options.skip_rows is None:
            rows = rows[_count_titles(rows[:_SAMPLE_ROWS]) :]
            _check_header(rows[0], rows[1:], options)
        header, *rows = rows
        # Joined exports and printed reports repeat their header.
        if header.filled > 1:
            names = [name.casefold() for name in header.cells]
            rows = [row for row in rows if [cell.casefold() for cell in row.cells] != names]
    side_list, ambiguity = (len(header.cells), None) if wanted else _side_list(header, rows, sheet, margin)
    if options.skip_footer is None:
        _refuse_footer(_note(header, rows), every_row)
        if _other_table(header, rows, every_row, options):  # It may be only a total.
            data, _ = split_totals(rows, options.model_copy(update={"total_rows": "drop"}), "line")
            _refuse_footer(_other_table(header, data, every_row, options), every_row)
    rows, totals = split_totals(rows, options, "line", headed=_names_the_index(header, rows))
    _check_widths(header, rows, options)

    named = enumerate(_names(header))
    every = [Column(name, [row.cell(index) or None for row in rows]) for index, name in named]
    columns = [column for column, name in zip(every, header.cells, strict=True) if name or any(column.cells)]
    Typist(options, [row.line for row in rows], "line").type_all(
        columns, usual_mark=usual_mark, stored=stored
    )
    for column in every[side_list:]:
        column.fault = ambiguity
    return columns, totals


def _side_list(header: Row, rows: list[Row], sheet: str | None, margin: int) -> tuple[int, str | None]:
    """Find where a shorter list starts, past an empty column, and what to tell a query that uses it.

    An empty column between parts that end together is only spacing. If the first part is not the longest,
    even the number of rows is in doubt.
    """
    width = len(header.cells)
    used = [bool(name) or any(row.cell(index) for row in rows) for index, name in enumerate(header.cells)]
    parts = [[*part] for is_used, part in groupby(range(width), used.__getitem__) if is_used]
    # A total may be worked out for only some of the columns.
    data = [row for row in rows[::-1] if not TOTAL.match(next(filter(None, row.cells)))] if parts[1:] else []
    ends = [next((row.line for row in data if any(map(row.cell, part))), 0) for part in parts]
    if len(set(ends) - {0}) < 2:
        return width, None
    spans = [(part[0], part[-1]) for part in parts] + [(parts[0][0], parts[-1][-1])]
    prefix = f"{sheet}!" if sheet else ""
    *each, whole = (f'sheet="{prefix}{_letters(margin + a)}:{_letters(margin + b)}"' for a, b in spans)
    ambiguity = (
        "there seem to be tables side by side, which end on different lines. Pass "
        f"{' or '.join(each)} to read the columns of one, or {whole} if they are one table. "
        f"{show_rows([header, *rows[:2]])}"
    )
    if ends[0] < max(ends):
        raise Unreadable(ambiguity)
    return next(part[0] for part, end in zip(parts, ends, strict=True) if 0 < end < ends[0]), ambiguity


def _names(header: Row) -> list[str]:
    """Name each column. A heading that comes again, in any case, is numbered: name, name_1, name_2."""
    names = [" ".join(name.split()) or f"column{index}" for index, name in enumerate(header.cells)]
    taken, seen = {name.lower() for name in names}, set()
    for index, name in enumerate(names):
        if name.lower() in seen:
            names[index] = next(new for n in count(1) if (new := f"{name}_{n}").lower() not in taken)
            taken.add(names[index].lower())
        seen.add(name.lower())
    return names


def _count_titles(rows: list[Row]) -> int:
    """Count the lines above the header: those narrower than the table, if something sets them apart."""
    # Lines with no number in them, above a gap and a plain header, are titles however wide they are.
    for first, (above, header) in enumerate(pairwise(rows[:10]), 1):
        if any(map(looks_like_number, above.cells)):
            break
        plain = header.filled >= max(2, *(row.filled for row in rows)) and not _value_in(header, [])
        # One such line alone may be the header itself, above a row that says "tbd".
        gap = first > 1 and header.line > above.line + 1
        if gap and plain and _heads_values(header, rows[first + 1 :]):
            cells = [cell for row in rows[:first] for cell in row.cells]
            is_titled = any(_REMARK.fullmatch(cell) or looks_like_date(cell) for cell in cells)
            if rows[0].filled < header.filled or is_titled:
                return first
            raise Unreadable(
                f"the header could be line {rows[0].line} or line {header.line}. Pass skip_rows="
                f"{rows[0].line - 1} or skip_rows={header.line - 1}. {show_rows(rows[: first + 2])}"
            )
    widths = Counter(row.filled for row in rows if row.filled > 1)
    width = max(widths, key=lambda filled: (widths[filled], filled), default=2)
    # A header may leave its first cell empty, above the names of the rows.
    wide = (index for index, row in enumerate(rows) if row.filled + (not row.cells[0]) >= width)
    first = next((index for index in wide if not _REMARK.fullmatch(rows[index].cells[0])), 0)
    titles, header, below = rows[:first], rows[first], rows[first + 1 :]
    gap, lone = bool(titles) and header.line > titles[-1].line + 1, all(row.filled == 1 for row in titles)
    if not titles or (gap and lone):
        return first
    numbered = any(looks_like_number(row.cells[0]) for row in titles[1:])
    upper_header = (last := titles[-1]).filled > 1 and not last.cells[0]
    is_title = lone and (header.filled > 2 or len(last.cells) > 1)
    set_apart = is_title or (gap and last.filled < header.filled - 1)
    is_header = set_apart or (not upper_header and _heads_values(header, below))
    return first if is_header and not numbered and not _value_in(header, below) else 0


def _heads_values(header: Row, rows: list[Row]) -> int:
    """Count the names in `header` that stand above a column of numbers or dates."""
    found = 0
    for index, name in enumerate(header.cells):
        below = [row.cell(index) for row in rows[:_SAMPLE_ROWS] if row.cell(index)]
        if not is_missing(name) and not _value_in(Row(0, [name]), [Row(0, [cell]) for cell in below]):
            found += 2 * sum(map(looks_like_value, below)) > len(below)
    return found


def _value_in(header: Row, rows: list[Row]) -> str | None:
    """Find a cell that makes `header` look like data. A year or a date can head a column of amounts."""
    years = sum(bool(_YEAR.fullmatch(cell)) for cell in header.cells)
    for index, cell in enumerate(header.cells):
        below = [row.cell(index) for row in rows[:_SAMPLE_ROWS] if row.cell(index)]
        if _YEAR.fullmatch(cell):
            is_heading = years > 1 or 2 * sum(bool(_NEAR_A_YEAR.fullmatch(v)) for v in below) < len(below)
        elif looks_like_date(cell):
            is_heading = bool(below) and not any(map(looks_like_date, below))
        else:
            is_heading = not looks_like_value(cell)
        if not is_heading:
            return cell
    return None


def _check_header(header: Row, rows: list[Row], options: ReadOptions) -> None:
    used = [i for i, name in enumerate(header.cells) if not name and any(row.cell(i) for row in rows)]
    # The first column of the table may go unnamed, and the table need not start in the sheet's first.
    start = next(index for index, name in enumerate(header.cells) if name)
    if value := _value_in(header, rows):
        cause = f"holds the value {value!r}"
    elif len(used) > 1 or (used and used[0] > start):
        cause = "leaves a column with no name"
    elif last := _last_heading(header, rows, options):
        fix = f"to replace them all, pass column_names with skip_rows={last.line}"
        cause = f"has more headings or units under it ({fix})"
    else:
        return
    raise Unreadable(
        f"line {header.line} may not be the header: it {cause}. Pass skip_rows, the number of lines above "
        f"the header ({header.line - 1} if this is it), or column_names if there is none. "
        f"{show_rows([header, *rows[:4]])}"
    )


def _last_heading(header: Row, rows: list[Row], options: ReadOptions) -> Row | None:
    """Find the last row of a header that has several. pandas ends one with the names of its index."""
    if not header.cells[0] and len(set(header.cells) - {""}) < header.filled:
        start = header.cells.index(next(filter(None, header.cells)))
        for place, row in enumerate(rows[1:4], 1):
            if not any(row.cells[start:]) and all(any(other.cells[start:]) for other in rows[place + 1 :]):
                return row
    is_explained = options.null_values or options.text_columns
    return rows[0] if rows and not is_explained and _is_second_header(header, rows) else None


def _names_the_index(header: Row, rows: list[Row]) -> bool:
    """Tell whether the first row may name the labels under it, as `region,,` does in a pivot table."""
    if len(rows) < 3 or looks_like_value(name := rows[0].cells[0]):
        return False
    width, below = rows[0].filled, rows[1:_SAMPLE_ROWS]
    figures = [[cell for cell in row.cells[width:] if cell] for row in below]
    if any(rows[0].cells[width:]) or not all(own and all(map(looks_like_number, own)) for own in figures):
        return False
    # A row of data may lack its figures too, but it is named like the others, under a plain header.
    is_unlike = name.islower() and not any(row.cells[0].islower() for row in below)
    return header.filled > width + 1 and (is_unlike or all(map(looks_like_value, header.cells[width:])))


def _is_second_header(header: Row, rows: list[Row]) -> bool:
    first = rows[0]
    repeats = [cell.casefold() for cell in first.cells] == [name.casefold() for name in header.cells]
    if repeats:
        return False
    if first.cells[0] and first.cells[0] == header.cells[0]:  # A heading merged down, beside years or units.
        return not _value_in(first, rows[1:]) and _heads_values(first, rows[1:]) > 0
    if any(map(looks_like_value, first.cells)):
        return False
    # One word among numbers may be a stray cell, unless its row also lacks a name.
    return _heads_values(first, rows[1:]) > (1 if first.cells[0] else 0)


def _refuse_footer(first: Row | None, rows: list[Row]) -> None:
    if first:
        text = ", ".join(filter(None, first.cells))[:60]
        raise Unreadable(
            f"line {first.line}, {text!r}, looks like a note or another table under the table. Pass "
            f"skip_footer={len(rows) - rows.index(first)} to leave out the rest, or skip_footer=0 if it is data."
        )


def _other_table(header: Row, rows: list[Row], every_row: list[Row], options: ReadOptions) -> Row | None:
    """Find a row under a blank line that breaks the pattern above it, as a closing balance or a heading does."""
    gaps = {b.line for a, b in pairwise(every_row) if b.line > a.line + 1 + "".join(a.cells).count("\n")}
    is_double_spaced = len(gaps) > len(rows) / 2
    for place, row in enumerate(rows):
        if header.filled > 2 and row.cells[1:] == header.cells[1:]:
            return row
        if place > 1 and row.line in gaps and not is_double_spaced:
            above = rows[max(place - _SAMPLE_ROWS, 0) : place]
            is_whole = row.filled >= max(o.filled for o in above) and any(map(looks_like_value, row.cells))
            for index, name in enumerate(header.cells):
                cell = row.cell(index)
                is_known = is_missing(cell) or looks_like_value(cell) or cell in (options.null_values or ())
                is_odd = not (is_known or is_named_as_text(name, options)) if cell else index == 0
                # A whole row with one stray cell, such as a postcode with letters, is data if the pattern goes on.
                goes_on = is_whole and any(
                    looks_like_value(o.cell(index)) for o in rows[place + 1 : place + 9]
                )
                is_odd = (is_odd and not goes_on) or (not cell and row.filled == 1)
                if is_odd and all(looks_like_value(other.cell(index)) for other in above):
                    return row
    return None


def _note(header: Row, rows: list[Row]) -> Row | None:
    """Find the first of the notes, of one cell each, that end a table."""
    start = next((index for index, name in enumerate(header.cells) if name), 0)
    notes = len([*takewhile(lambda row: row.filled == 1 and any(row.cells[: start + 1]), reversed(rows))])
    if header.filled == 1 or not 0 < notes < len(rows):
        return None
    note, above = rows[-notes], rows[-notes - 1]
    text = max(note.cells)
    # A row with only a name is data if the name is like those above it.
    names = [row.cell(note.cells.index(text)) for row in rows[:-notes]]
    like_the_others = all(
        len(name := max(row.cells)) <= max(map(len, names))
        and re.fullmatch(r"\w[^:]*", name)
        and looks_like_value(name) == looks_like_value(names[-1])
        for row in rows[-notes:]
    )
    set_apart = len(note.cells) == 1 or note.line > above.line + 1
    return note if set_apart or (not like_the_others and (header.filled > 2 or ":" in text)) else None


def _check_widths(header: Row, rows: list[Row], options: ReadOptions) -> None:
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
            f"{show_rows(sorted([header, *rows[:3], *([] if row in rows[:3] else [row])]))}"
        )
