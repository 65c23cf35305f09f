"""Decide what the text in a column means: numbers, dates, truth values or just text."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import TypeVar

from planloom.tools.tables.model import Column, ReadOptions

T = TypeVar("T")

# These mean "missing" only among numbers and dates. Among text, NA may be North America.
_MISSING = {"", "-", "--", "–", "—", "na", "n/a", "n.a.", "#n/a", "null", "none", "nan", "\\n"}
_TRUTHS = {"true", "false"}

_CURRENCY = re.compile(r"(?:US|R|A|C|HK)?[$€£¥￥₹₩元]|(?:^|(?<=\s))(?:USD|EUR|GBP|CNY|JPY|CHF)(?=\s|$)")
_ASCII = str.maketrans("０１２３４５６７８９．，－−", "0123456789.,--")
_PLAIN = re.compile(r"-?[0-9]+")
_CODE = re.compile(r"0[0-9]+|\+[0-9]{8,}|[0-9]{19,}")
_NUMBERS = {
    mark: re.compile(
        rf"([-+]?)([0-9]*|[1-9][0-9]{{0,2}}(?:[{group} '’\xa0\u202f][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"  # Indian grouping: 12,34,567
        rf"(?:[{mark}]([0-9]+))?([eE][-+]?[0-9]{{1,2}})?"
    )
    for mark, group in (".,", ",.")
}
_NUMBER_LIKE = re.compile(r"[-+(']?[0-9.,]*[0-9](?:\s?%|\s[^\W\d]{1,3})?\)?")

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?")
_DATE_LIKE = re.compile(
    r"(?:\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    r"|\d\d?[- ](?:MONTH)[- ]\d{2,4}|(?:MONTH) \d\d?, \d{4})(?:[T ]\d\d?:\d\d.*)?".replace(
        "MONTH", "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
    ),
    re.IGNORECASE,
)
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def read_number(text: str, mark: str) -> str | None:
    """Rewrite a number whose decimal mark is `mark` in plain form, or return None if it is not one."""
    if _PLAIN.fullmatch(text):
        return text
    text = _CURRENCY.sub("", text, count=1).strip().translate(_ASCII)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1].strip()
    elif text.endswith("-"):
        text = "-" + text[:-1]
    found = _NUMBERS[mark].fullmatch(text)
    if not found or not (found[2] or found[3]) or (mark == "," and "," in found[2]):
        return None
    sign, whole, fraction, exponent = found.groups("")
    return sign.strip("+") + (re.sub(r"\D", "", whole) or "0") + (fraction and f".{fraction}") + exponent


def looks_like_value(text: str) -> bool:
    """Tell whether a cell is a number or a date, rather than a name."""
    return bool(_DATE_LIKE.fullmatch(text) or read_number(text, ".") or read_number(text, ","))


class Typist:
    """Types the columns of one file. `places` says where each row is, counted in `unit`s."""

    def __init__(self, options: ReadOptions, places: Sequence[int], unit: str) -> None:
        self.options, self.places, self.unit = options, places, unit

    def type_all(self, columns: list[Column], *, usual_mark: str | None) -> None:
        """Type columns in place. `usual_mark` settles `1.234` when nothing in the file speaks against it."""
        readings = [(column, self.numbers(column)) for column in columns if self.prepare(column)]
        proven = {next(iter(found)) for _, found in readings if len(found) == 1}
        for column, found in readings:
            if not found:
                self.refuse_mixture(column)
            elif len(found) == 1 or found["."] == found[","]:
                self.set_numbers(column, next(iter(found.values())))
            else:
                value = next(text for text, number in found["."].items() if number != found[","][text])
                marks = proven or ({usual_mark} if usual_mark and usual_mark in value else set())
                if len(marks) == 1:
                    self.set_numbers(column, found[next(iter(marks))])
                else:
                    cause = f"could be {found['.'][value]} or {found[','][value]}"
                    self.refuse(column, value, cause, 'decimal="." or decimal=","')

    def prepare(self, column: Column) -> bool:
        """Settle everything but numbers, and tell whether the column may still hold them."""
        if nulls := self.options.null_values:
            column.cells = [None if cell in nulls else cell for cell in column.cells]
        values = _values(column)
        if column.name.casefold() in map(str.casefold, self.options.text_columns or ()):
            return False
        if not values:
            # With nothing in it, the column should still take part in sums and comparisons.
            column.type = "VARCHAR" if any(column.cells) else "NULL"
            return False
        if all(value.lower() in _TRUTHS for value in values):
            _convert(column, "BOOLEAN", {value: value.lower() for value in values})
            return False
        if self.set_dates(column, values):
            return False
        return not any(map(_CODE.fullmatch, values)) or any(map(re.compile(r"\d[.,]\d").search, values))

    def numbers(self, column: Column) -> dict[str, dict[str, str]]:
        """Read the column with each decimal mark under which all of it makes sense."""
        values = _values(column)
        marks = self.options.decimal or ".,"
        return {
            mark: found for mark in marks if (found := _read_all(values, partial(read_number, mark=mark)))
        }

    def set_numbers(self, column: Column, numbers: dict[str, str]) -> None:
        currencies = {
            found[0]: text
            for text, plain in numbers.items()
            if text != plain and (found := _CURRENCY.search(text))
        }
        if len(currencies) > 1:
            self.refuse(column, [*currencies.values()][1], f"mixes currencies ({', '.join(currencies)})")
            return
        scale = max(len(number.partition(".")[2]) for number in numbers.values())
        if scale > 6 or any(len(number) > 19 or "e" in number.lower() for number in numbers.values()):
            _convert(column, "DOUBLE", numbers)
        else:
            # Money adds up exactly as DECIMAL, where DOUBLE gives 0.30000000000000004.
            _convert(column, f"DECIMAL(38, {scale})" if scale else "BIGINT", numbers)

    def refuse_mixture(self, column: Column) -> None:
        """Refuse a column that is mostly numbers: as text, it would sort 9 above 10 without a word."""
        values = _values(column)
        if not _mostly(
            column,
            [v for v in values if _NUMBER_LIKE.fullmatch(v) or read_number(v, ".") or read_number(v, ",")],
        ):
            return
        marks = self.options.decimal or ".,"
        odd = min(([v for v in values if not read_number(v, mark)] for mark in marks), key=len)[0]
        if odd.endswith("%"):
            self.refuse(column, odd, "is a percentage, which could mean a fraction or a number of points")
        elif _NUMBER_LIKE.fullmatch(odd) and odd[-1].isalpha():
            self.refuse(column, odd, "is a number with a unit")
        elif looks_like_value(odd):
            self.refuse(column, odd, "is not written like the other numbers", "the right decimal")
        else:
            self.refuse(
                column,
                odd,
                "is not a number, as the others are",
                f"null_values=[{odd[:60]!r}] to leave it out",
            )

    def set_dates(self, column: Column, values: list[str]) -> bool:
        """Type or refuse a column of dates. Return False if it is something else."""
        given = self.options.date_format
        found = _read_all(values, partial(_read_date, layout=given)) if given else None
        if not found and not _mostly(column, filter(_DATE_LIKE.fullmatch, values)):
            return False
        found = found or _read_all(values, _read_iso)
        if not found:
            layouts = [given] if given else [day + time for day in _DAYS for time in _TIMES]
            readings = {
                layout: dates
                for layout in layouts
                if (dates := _read_all(values, partial(_read_date, layout=layout)))
            }
            if not readings:
                fitting = [layout for layout in layouts if _read_date(values[0], layout)]
                odd = max(
                    (
                        next(i for i, v in enumerate(values) if not _read_date(v, layout))
                        for layout in fitting
                    ),
                    default=0,
                )
                fix = 'a date_format such as "%d/%m/%y", or null_values to leave it out'
                self.refuse(column, values[odd], "is not a date in one clear format with the others", fix)
                return True
            found, *others = readings.values()
            if unclear := [value for value in values for other in others if other[value] != found[value]]:
                fix = " or ".join(f'date_format="{layout}"' for layout in readings)
                self.refuse(column, unclear[0], "could have the day or the month first", fix)
                return True
        if any(date.tzinfo for date in found.values()):
            kind = "TIMESTAMPTZ"
        else:
            kind = (
                "TIMESTAMP"
                if any(":" in text or date.hour or date.minute for text, date in found.items())
                else "DATE"
            )
        _convert(column, kind, {text: date.isoformat() for text, date in found.items()})
        return True

    def refuse(self, column: Column, value: str, cause: str, fix: str | None = None) -> None:
        place = self.places[column.cells.index(value)]
        as_text = f"text_columns=[{column.name!r}] to read the column as text"
        column.fault = (
            f"{self.unit} {place}, column {column.name!r}: {value[:60]!r} {cause}. "
            f"Pass {f'{fix}, or ' if fix else ''}{as_text}."
        )


def _values(column: Column) -> list[str]:
    return [cell for cell in dict.fromkeys(column.cells) if cell and cell.lower() not in _MISSING]


def _mostly(column: Column, chosen: Iterable[str]) -> bool:
    wanted = set(chosen)
    cells = [cell for cell in column.cells if cell and cell.lower() not in _MISSING] if wanted else []
    return bool(cells) and 2 * sum(cell in wanted for cell in cells) >= len(cells)


def _read_all(values: list[str], read: Callable[[str], T | None]) -> dict[str, T] | None:
    found = {}
    for value in values:
        if (result := read(value)) is None:
            return None
        found[value] = result
    return found


def _read_iso(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if _ISO.fullmatch(text) else None
    except ValueError:
        return None


def _read_date(text: str, layout: str) -> datetime | None:
    try:
        return datetime.strptime(text, layout)
    except (ValueError, re.error):
        return None


def _convert(column: Column, kind: str, converted: dict[str, str]) -> None:
    column.type = kind
    column.cells = [converted.get(cell or "") for cell in column.cells]
