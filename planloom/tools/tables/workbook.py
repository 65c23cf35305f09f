"""Read one sheet of an Excel workbook into rows."""

import io
import re
from datetime import date, time, timedelta
from itertools import chain
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from planloom.tools.tables.cell_marks import mark_cells
from planloom.tools.tables.cells import looks_like_number
from planloom.tools.tables.layout import read_rows, split_sheet
from planloom.tools.tables.model import Column, ReadOptions, Row, Totals, Unreadable

_MAX_UNPACKED_MB = 250


def read_workbook(data: bytes, options: ReadOptions) -> tuple[list[Column], Totals]:
    """Read the sheet that `options` names, or else the only visible one that holds a table."""
    from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

    try:
        with ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_MB * 10**6:
                raise Unreadable(f"it unpacks to over {_MAX_UNPACKED_MB} MB. Convert it to Parquet.")
        book = load_workbook(io.BytesIO(data))
        if (wanted := split_sheet(options)[0]) is None:
            visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            widths = {name: book.get_sheet_by_name(name).width for name in visible}
            # Beside a table, a sheet with one column is taken for notes.
            least = min(max(widths.values(), default=0), 2)
            names = [name for name in visible if widths[name] >= least]
        else:
            names = [name for name in book.sheet_names if name.casefold() == wanted.casefold()]
        if len(names) != 1:
            cause = "it has several sheets" if names else f"it has no sheet {wanted!r}"
            raise Unreadable(f"{cause}. Pass sheet, one of {names or book.sheet_names}.")
        sheet = book.get_sheet_by_name(names[0])
        values = sheet.to_python(skip_empty_area=False)
        grid = [[_text(cell) for cell in cells] for cells in values]
        pairs = zip(chain.from_iterable(values), chain.from_iterable(grid), strict=True)
        stored = {text for cell, text in pairs if isinstance(cell, int | float)}
        mark_cells(grid, data, names[0])
    except (BadZipFile, CalamineError, ParseError, KeyError) as error:
        raise Unreadable(f"it is damaged, has a password or is not a workbook ({error}).") from None
    margin = sheet.start[1] if sheet.start else 0
    # A label merged down several rows belongs to each that has a cell of its own. A merged amount must count
    # only once. In the first column a number is a label, such as a year or an order's number.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for cells in filter(any, grid[top + 1 : bottom + 1]):
            if left < len(cells) and (left == margin or not looks_like_number(grid[top][left])):
                cells[left] = grid[top][left]
    rows = [Row(line, cells) for line, cells in enumerate(grid, 1) if any(cells)]
    rows = [row for row in rows if row.line > (options.skip_rows or 0)]
    return read_rows(rows, options, usual_mark=None, margin=margin, stored=stored)


def _text(cell: str | float | date | time | timedelta) -> str:
    if isinstance(cell, float):
        # Excel shows 15 digits. The rest is binary noise, except in a whole number such as an id.
        number = f"{cell:.{16 if cell.is_integer() else 15}g}"
        # As text, 1.234 could be taken for a thousand. 1.2340 cannot.
        return f"{number}0" if re.fullmatch(r"-?\d+\.\d{3}", number) else number
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(abs(cell).total_seconds()), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return cell.isoformat() if isinstance(cell, date | time) else str(cell).strip()
