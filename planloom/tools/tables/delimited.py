"""Split a CSV or TSV file into rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from planloom.tools.tables.layout import read_rows
from planloom.tools.tables.model import Column, ReadOptions, Row, Totals, Unreadable

# On a tie the comma loses, since it also turns up inside numbers and names.
_DELIMITERS = "\t;|,"


def read_delimited(text: str, options: ReadOptions) -> tuple[list[Column], Totals]:
    """Read the text of a CSV or TSV file into typed columns."""
    # Files that were joined keep a byte-order mark before each header.
    lines = io.StringIO(text.rstrip("\x1a").replace("\ufeff", ""), newline=None).readlines()
    start = options.skip_rows or 0
    delimiter = {"\\t": "\t", "tab": "\t"}.get(options.delimiter or "", options.delimiter)
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\n', lines[0])):
        delimiter, start = delimiter or declared[1], max(start, 1)
    if delimiter and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise Unreadable(f"the delimiter must be one character, not {delimiter!r}.")
    delimiter = delimiter or _find_delimiter(lines[start : start + 200])
    rows = list(_rows(lines[start:], delimiter, start))
    return read_rows(rows, options, usual_mark="." if delimiter == "," else None)


def _rows(lines: list[str], delimiter: str, skipped: int = 0) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = skipped + 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        fix = "Pass the right delimiter, or correct the line"
        raise Unreadable(f"line {line} has broken quotes or an overlong cell ({error}). {fix}.") from None


def _find_delimiter(lines: list[str]) -> str:
    def agreeing_rows(delimiter: str) -> int:
        widths: list[int] = []
        with suppress(Unreadable):
            widths.extend(len(row.cells) for row in _rows(lines, delimiter))
        split = Counter(width for width in widths if width > 1)
        # Lines with no delimiter may be titles. If they go on to the end, the table has one column.
        if not split or (widths[0] == 1 and 2 * split.total() < len(widths) and min(widths[-2:]) == 1):
            return 0
        return max(split.values())

    best = max(_DELIMITERS, key=agreeing_rows)
    return best if agreeing_rows(best) else ","
