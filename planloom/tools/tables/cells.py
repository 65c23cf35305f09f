"""Decide what the text in a column means: numbers, dates, truth values or just text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from planloom.tools.tables.dates import are_foreign_dates, doubt, looks_like_date, read_date, read_dates
from planloom.tools.tables.model import Column, ReadOptions
from planloom.tools.tables.numbers import is_currency, read_number, split_number

T = TypeVar("T")

# These mean "missing" only among numbers and dates. Among text, NA may be North America.
_MISSING = {"", "-", "--", "–", "—", "na", "n/a", "n.a.", "#n/a", "null", "none", "nan", "\\n"}
_TRUTHS = {"true", "false"}

# A leading zero, a phone number, or more digits than a count has.
_CODE = re.compile(r"0[0-9]+(?:[.,][0-9]+)?|\+[0-9]{8,}|[0-9]{19,}")
_EXPONENT_CODE = re.compile(r"[0-9]+[eE][0-9]+")
_LETTERS_FIRST = re.compile(r"[A-Za-z]+-?[0-9]+")
_ID = re.compile(r"[0-9]+(?:-?(?:[A-Z]+|[a-z])|E[0-9]+)?|[A-Za-z]+-?[0-9]+[A-Z]?")
_MULTIPLIER = re.compile(r"[kKmM]|bn")
# An ordinal, a seat or a version.
_NAME = re.compile(r"\d+(?:st|nd|rd|th|\.|-?[A-Z]+|[^\W\d]|(?:\.\d+){2,})")
_COUNTED = re.compile(r"([0-9]+) ([^\W\d]+)")
_MONTH_AND_YEAR = re.compile(r"(?:0?[1-9]|1[0-2])[/.-](?:19|20)\d\d")


def is_missing(text: str) -> bool:
    """Tell whether a cell stands for no value, in a column of numbers or dates."""
    return text.lower() in _MISSING


def looks_like_value(text: str) -> bool:
    """Tell whether a cell is a number or a date, rather than a name."""
    if _LETTERS_FIRST.fullmatch(text):
        return looks_like_date(text)
    return bool(read_number(text, ".") or read_number(text, ",") or looks_like_date(text))


class Typist:
    """Types the columns of one file. `places` says where each row is, counted in `unit`s."""

    def __init__(self, options: ReadOptions, places: Sequence[int], unit: str) -> None:
        self.options, self.places, self.unit = options, places, unit

    def type_all(self, columns: list[Column], *, usual_mark: str | None) -> None:
        """Type columns in place. `usual_mark` settles `1,234` when nothing in the file speaks against it."""
        readings = [(column, self.numbers(column)) for column in columns if self.prepare(column)]
        proven = {next(iter(found)) for _, found in readings if len(found) == 1}
        for column, found in readings:
            if not found:
                self.refuse_mixture(column)
            elif len(found) == 1 or found["."] == found[","]:
                self.set_numbers(column, next(iter(found.values())))
            else:
                value = next(text for text, number in found["."].items() if number != found[","][text])
                # Money seldom has three decimals, so €1.200 gets no benefit of the doubt.
                money = _unit(value) not in ("", "%") and "," not in value
                marks = proven or ({usual_mark} if usual_mark and not money else set())
                if len(marks) == 1:
                    self.set_numbers(column, found[next(iter(marks))])
                else:
                    cause = f"could be {found['.'][value]} or {found[','][value]}"
                    self.refuse(column, value, cause, 'decimal="." or decimal=","')

    def prepare(self, column: Column) -> bool:
        """Settle everything but numbers, and tell whether the column may still hold them."""
        nulls = {None, *map(composed, self.options.null_values or ())}
        cells = (cell and composed(cell) for cell in column.cells)
        column.name, column.cells = composed(column.name), [None if cell in nulls else cell for cell in cells]
        values = _values(column)
        if column.name.casefold() in (composed(name).casefold() for name in self.options.text_columns or ()):
            return False
        if not values:
            # With nothing in it, the column should still take part in sums and comparisons.
            column.type = "VARCHAR" if any(column.cells) else "NULL"
            return False
        if all(value.lower() in _TRUTHS for value in values):
            _convert(column, "BOOLEAN", {value: value.lower() for value in values})
            return False
        return not self.set_dates(column, values) and not self.keep_codes(column, values)

    def keep_codes(self, column: Column, values: list[str]) -> bool:
        """Leave a column of codes as text, or refuse it. Return False if it is something else."""
        if all(map(_EXPONENT_CODE.fullmatch, values)):
            return True
        if all(map(_LETTERS_FIRST.fullmatch, values)):
            # USD900 is an amount, and CAD101 is a course. R12 is far more often a name than rand.
            if len({*map(_unit, values)}) > 1 or _unit(values[0]) == "R" or not read_number(values[0], "."):
                return True
            code = values[0]
        elif code := next(filter(_CODE.fullmatch, values), ""):
            if not any(re.search(r"\d[.,]\d", value) for value in values):
                return True
        else:
            lettered = [value for value in values if not value.isdecimal()]
            amounts = all(_MULTIPLIER.fullmatch(_unit(value)) for value in lettered)
            return not amounts and all(map(_ID.fullmatch, values))
        # Text sorts as numbers do only when the whole parts have one length.
        if len({len(re.split("[.,]", value)[0]) for value in values}) == 1:
            return True
        if self.options.decimal or not self.numbers(column):
            return False
        self.refuse(column, code, "could be a code or a number", 'decimal="." or decimal="," for numbers')
        return True

    def numbers(self, column: Column) -> dict[str, dict[str, str]]:
        """Read the column with each decimal mark under which all of it makes sense."""
        values = _values(column)
        marks = self.options.decimal or ".,"
        return {
            mark: found for mark in marks if (found := _read_all(values, partial(read_number, mark=mark)))
        }

    def set_numbers(self, column: Column, numbers: dict[str, str]) -> None:
        units = {
            "" if text == plain else _unit(text).rstrip("."): text
            for text, plain in numbers.items()
            if plain.strip("-0.")
        }
        if "%" in units and len(units) > 1:
            odd = next(text for unit, text in units.items() if unit != "%")
            self.refuse(column, odd, "has no percent sign, as others do")
        elif len(named := [unit for unit in units if unit]) > 1:
            self.refuse(column, units[named[1]], f"mixes currencies ({', '.join(named)})")
        else:
            scale = max(len(number.partition(".")[2]) for number in numbers.values())
            if scale > 6 or any(len(number) > 19 or "e" in number.lower() for number in numbers.values()):
                _convert(column, "DOUBLE", numbers)
            else:
                # Money adds up exactly as DECIMAL, where DOUBLE gives 0.30000000000000004.
                _convert(column, f"DECIMAL(38, {scale})" if scale else "BIGINT", numbers)

    def refuse_mixture(self, column: Column) -> None:
        """Refuse a column that is mostly quantities: as text, it would sort 9 above 10 without a word."""
        values = _values(column)
        units = _units(values)
        if not _mostly(column, lambda value: _is_quantity(value) or (bool(units) and _unit(value) in units)):
            return
        marks = self.options.decimal or ".,"
        odd = min(([v for v in values if not read_number(v, mark)] for mark in marks), key=len)[0]
        leave_out = f"null_values=[{odd[:60]!r}] to leave it out"
        if _unit(odd) and not looks_like_value(odd):
            self.refuse(column, odd, "has a unit or other text beside its number", leave_out)
        elif looks_like_value(odd):
            self.refuse(column, odd, "is not written like the other numbers", "the right decimal")
        else:
            self.refuse(column, odd, "is not a number, as the others are", leave_out)

    def set_dates(self, column: Column, values: list[str]) -> bool:
        """Type or refuse a column of dates. Return False if it is something else."""
        given = self.options.date_format
        found = _read_all(values, partial(read_date, layout=given)) if given else None
        if not found:
            if all(map(_MONTH_AND_YEAR.fullmatch, values)) and not read_number(values[0], "."):
                layout = re.sub(r"\d+(.)\d+", r"%m\1%Y", values[0])
                self.refuse(column, values[0], "could be a month or a code", f'date_format="{layout}"')
                return True
            readings, odd = read_dates(values)
            if not readings:
                if are_foreign_dates(values) and not looks_like_date(odd):
                    self.refuse(column, odd, "seems to be a date, but only English month names are read")
                elif _mostly(column, looks_like_date):
                    fix = "a date_format (as for strptime), or null_values to leave it out"
                    self.refuse(column, odd, "is not a whole date in one clear format with the others", fix)
                return column.fault is not None
            (layout, found), *others = readings.items()
            unclear = [value for value in values for _, other in others if other[value] != found[value]]
            problem = (unclear[0], "could have its day, month and year in another order") if unclear else None
            if given and "%Y" not in layout[:2] and "%b" not in layout.lower():
                problem = (next(v for v in values if not read_date(v, given)), f"does not fit {given!r}")
            if problem := problem or doubt(layout, found):
                self.refuse(column, *problem, " or ".join(f'date_format="{name}"' for name in readings))
                return True
        timed = any(":" in text or date.hour or date.minute for text, date in found.items())
        zoned = any(date.tzinfo for date in found.values())
        kind = "TIMESTAMPTZ" if zoned else "TIMESTAMP" if timed else "DATE"
        _convert(column, kind, {text: date.isoformat() for text, date in found.items()})
        return True

    def refuse(self, column: Column, value: str, cause: str, fix: str | None = None) -> None:
        place = self.places[column.cells.index(value)]
        as_text = f"text_columns=[{column.name!r}] to read the column as text (which sorts 9 above 10)"
        column.fault = (
            f"{self.unit} {place}, column {column.name!r}: {value[:60]!r} {cause}. "
            f"Pass {f'{fix}, or ' if fix else ''}{as_text}."
        )


def composed(text: str) -> str:
    """Give text one Unicode form. An accented letter has two that look the same, and so has a space."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _unit(text: str) -> str:
    return parts.unit if (parts := split_number(text)) else ""


def _units(values: list[str]) -> set[str]:
    """Find the words that act as units: they go with a number such as 1,200, or follow both 900 and 1200."""
    units = {_unit(value) for value in values if re.search(r"\d[,. ']\d{3}\b|\d[.,]\d+ \w+$", value)}
    counted = {(len(found[1]), found[2]) for value in values if (found := _COUNTED.fullmatch(value))}
    units.update(word for word, lengths in Counter(word for _, word in counted).items() if lengths > 1)
    return units - {""}


def _is_quantity(text: str) -> bool:
    """Tell a number that measures something (12 kg, <5, $1.2M) from one in a name (Room 12, 3rd, 12A)."""
    parts = split_number(text)
    if not parts or _LETTERS_FIRST.fullmatch(text):
        return False
    if before := parts.before.strip("'<>=~≈≤≥ "):
        return is_currency(before)
    name = not looks_like_value(text) and _NAME.fullmatch(text)
    short = len(parts.after) <= 3 and not name
    return short or bool(_MULTIPLIER.fullmatch(parts.after)) or is_currency(parts.after[-1:])


def _values(column: Column) -> list[str]:
    return [cell for cell in dict.fromkeys(column.cells) if cell and not is_missing(cell)]


def _mostly(column: Column, test: Callable[[str], bool]) -> bool:
    """Tell whether half of the cells pass `test`, judging a long column by an even sample."""
    cells = [cell for cell in column.cells if cell and not is_missing(cell)]
    sample = cells[:: 1 + len(cells) // 1_000]
    return 2 * sum(bool(re.search(r"\d", cell)) and test(cell) for cell in sample) >= len(sample)


def _read_all(values: list[str], read: Callable[[str], T | None]) -> dict[str, T] | None:
    found = {}
    for value in values:
        if (result := read(value)) is None:
            return None
        found[value] = result
    return found


def _convert(column: Column, kind: str, converted: dict[str, str]) -> None:
    column.type = kind
    column.cells = [converted.get(cell or "") for cell in column.cells]
