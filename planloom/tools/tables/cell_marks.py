"""Read from a workbook's XML what calamine leaves out, and a sum would then get wrong without a word."""

import io
import re
from xml.etree.ElementTree import fromstring, iterparse
from zipfile import ZipFile

from planloom.tools.tables.layout import column_index
from planloom.tools.tables.model import Unreadable
from planloom.tools.tables.numbers import read_number, unit_of

_ERROR_OR_FORMULA = re.compile(rb't="e"|<(?:\w+:)?f[ >]')
# In a number format: a sign with its locale, quoted text, what shows nothing, and any other character.
_FORMAT_PART = re.compile(r'\[\$([^]-]*)[^]]*]|"([^"]*)"|\[[^]]*]|[_*].|[#0?,.()\\ +-]|(.)')
# Excel spells these formats out in the user's currency. A library such as openpyxl gives only the number, for dollars.
_BUILT_IN_AMOUNTS = ("5", "6", "7", "8", "42", "44")


def mark_cells(grid: list[list[str]], data: bytes, sheet: str) -> None:
    """Write in errors such as #DIV/0!, and the currencies of a column that has several. Refuse unsaved formulas."""
    with ZipFile(io.BytesIO(data)) as archive:
        xml, currencies = _sheet_xml(archive, sheet), _currencies(archive)
    if not (_ERROR_OR_FORMULA.search(xml) or len(set(currencies.values())) > 1):
        return
    amounts: dict[int, dict[int, str]] = {}
    for _, element in iterparse(io.BytesIO(xml)):
        if not element.tag.endswith("}row"):
            continue
        for cell in element:
            place, value = cell.get("r", ""), cell.findtext("{*}v")
            if cell.find("{*}f") is not None and not value and cell.get("t") != "str":
                fix = "Open the workbook in a spreadsheet program and save it"
                raise Unreadable(f"the formula in cell {place} has no saved result. {fix}.")
            if not (found := re.fullmatch(r"([A-Z]+)(\d+)", place)):
                continue
            row, column = int(found[2]) - 1, column_index(found[1])
            if row >= len(grid) or column >= len(grid[row]):
                continue
            if cell.get("t") == "e":
                grid[row][column] = value or "#ERROR"
            elif value and cell.get("t", "n") == "n" and (currency := currencies.get(cell.get("s", "0"))):
                amounts.setdefault(column, {})[row] = currency
        element.clear()
    for column, by_row in amounts.items():
        if len(set(by_row.values())) > 1:
            for row, currency in by_row.items():
                grid[row][column] += f" {currency}"


def _sheet_xml(archive: ZipFile, sheet: str) -> bytes:
    sheets = fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    ids = {v for s in sheets if s.get("name") == sheet for key, v in s.items() if key.endswith("}id")}
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next((link.get("Target", "") for link in links if link.get("Id") in ids), "")
    return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _currencies(archive: ZipFile) -> dict[str, str]:
    """The currency that each style shows, by the style's number."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = fromstring(archive.read("xl/styles.xml"))
    by_format: dict[str | None, str] = dict.fromkeys(_BUILT_IN_AMOUNTS, "$")
    for one in styles.iterfind("{*}numFmts/{*}numFmt"):
        parts = _FORMAT_PART.findall(one.get("formatCode", "").partition(";")[0])
        amount = "1 " + "".join(map("".join, parts))
        by_format[one.get("numFmtId")] = unit_of(amount) if read_number(amount, ".") == "1" else ""
    used = (by_format.get(style.get("numFmtId")) for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(number): currency for number, currency in enumerate(used) if currency}
