"""Decide what the text in a column means: numbers, dates, truth values or just text."""

import re
import unicodedata
from collections.abc import Callable, Sequence, Set
from itertools import repeat, takewhile
from typing import Any

from planloom.tools.tables.dates import doubt, looks_like_date, read_date, read_dates
from planloom.tools.tables.model import Column, ReadOptions
from planloom.tools.tables.numbers import read_number, unit_of

# These mean "missing" only among numbers and dates. Among text, NA may be North America.
_MISSING = {"", "-", "--", "–", "—", "na", "n/a", "n.a.", "#n/a", "null", "none", "nan", "\\n"}

# A leading zero, a phone number, or more digits than a count has.
_CODE = re.compile(r"0[0-9]+(?:[.,][0-9]+)?|\+[0-9]{8,}|[0-9]{19,}")
_IP_ADDRESS = re.compile(r"\.".join([r"(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"] * 4))
_LETTERS_FIRST = re.compile(r"[A-Za-z]+-?[0-9]+")
_ID = re.compile(r"[0-9]+(?:-?(?:[A-Z]+|[a-z])|E[0-9]+)?|[A-Za-z]+-?[0-9]+[A-Z]?")


def is_missing(text: str) -> bool:
    """Tell whether a cell stands for no value, in a column of numbers or dates."""
    return text.lower() in _MISSING


def looks_like_value(text: str) -> bool:
    """Tell whether a cell is a number or a date, rather than a name."""
    number = not _LETTERS_FIRST.fullmatch(text) and (read_number(text, ".") or read_number(text, ","))
    return bool(number) or looks_like_date(text)


def looks_like_number(text: str) -> bool:
    """Tell whether a cell is a number or an amount, rather than a name or a date."""
    return looks_like_value(text) and not looks_like_date(text)


class Typist:
    """Types the columns of one file. `places` says where each row is, counted in `unit`s."""

    def __init__(self, options: ReadOptions, places: Sequence[int], unit: str) -> None:
        self.options, self.places, self.unit = options, places, unit

    def type_all(
        self, columns: list[Column], *, usual_mark: str | None, stored: Set[str] = frozenset()
    ) -> None:
        """Type columns in place. `usual_mark` settles `1,234` when nothing in the file speaks against it.

        `stored` has the cells that the file holds as numbers. Their points say nothing of how its text is written.
        """
        readings, proven, shown = [], set[str](), set[str]()
        for column in filter(self.prepare, columns):
            is_stored = stored >= {*(values := _values(column))}
            found = _readings(values, read_number, "." if is_stored else self.options.decimal or ".,")
            readings.append((column, found))
            if len(found) == 1 and not is_stored:
                proven.update(found)
                shown.update(mark for mark in found if any(mark in value for value in values))
        for column, found in readings:
            if not found:
                self.refuse_mixture(column)
            elif len(found) == 1 or found["."] == found[","]:
                self.set_numbers(column, next(iter(found.values())))
            else:
                value = next(text for text, number in found["."].items() if number != found[","][text])
                # Money seldom has three decimals, so €1.200 gets no benefit of the doubt.
                money = unit_of(value) not in ("", "%") and "," not in value
                # Only a decimal mark outweighs the usual one, since 12.345.678 may be an id.
                marks = proven | ({usual_mark} if usual_mark and not (money or shown) else set())
                if len(marks) == 1:
                    self.set_numbers(column, found[next(iter(marks))])
                else:
                    cause = f"could be {found['.'][value]} or {found[','][value]}"
                    self.refuse(column, value, cause, 'decimal="." or decimal=","')

    def prepare(self, column: Column) -> bool:
        """Settle everything but numbers, and tell whether the column may still hold them."""
        nulls = {None, *map(composed, self.options.null_values or ())}
        column.name = composed(column.name)
        column.cells = [None if cell in nulls else cell for cell in composed(column.cells)]
        values = _values(column)
        if is_named_as_text(column.name, self.options):
            return False
        if len({value.strip() for value in values}) < len(values):  # "North " beside "North" is one label.
            column.cells = [cell and cell.strip() for cell in column.cells]
            values = _values(column)
        if not values:  # With nothing in it, the column should still take part in sums and comparisons.
            column.type = "VARCHAR" if any(column.cells) else "NULL"
            return False
        if all(value.lower() in ("true", "false") for value in values):
            _convert(column, "BOOLEAN", {value: value.lower() for value in values})
            return False
        return not self.set_dates(column, values) and not _are_codes(values, self.options)

    def set_numbers(self, column: Column, numbers: dict[str, str]) -> None:
        nonzero = {text: plain for text, plain in numbers.items() if plain.strip("-0.")}
        units = {"" if text == plain else unit_of(text).rstrip("."): text for text, plain in nonzero.items()}
        if "%" in units and len(units) > 1:
            odd = next(text for unit, text in units.items() if unit != "%")
            self.refuse(column, odd, "has no percent sign, as others do")
        elif len(named := [unit for unit in units if unit]) > 1:
            self.refuse(column, units[named[1]], f"mixes currencies ({', '.join(named)})")
        else:
            scale = max(len(number.partition(".")[2]) for number in numbers.values())
            is_long = scale > 6 or any(len(n) > 19 or "e" in n.lower() for n in numbers.values())
            # Money adds up exactly as DECIMAL, where DOUBLE gives 0.30000000000000004.
            _convert(column, "DOUBLE" if is_long else f"DECIMAL(38, {scale})" if scale else "BIGINT", numbers)

    def refuse_mixture(self, column: Column) -> None:
        """Refuse a column that is mostly numbers, since whoever gets it as text would not expect that."""
        if _mostly(column, looks_like_value):
            values, marks = _values(column), self.options.decimal or ".,"
            odd = min(([v for v in values if not read_number(v, mark)] for mark in marks), key=len)[0]
            fix = "the right decimal" if looks_like_value(odd) else f"null_values=[{odd[:60]!r}] to omit it"
            self.refuse(column, odd, "is not a number written like the others", fix)

    def set_dates(self, column: Column, values: list[str]) -> bool:
        """Type or refuse a column of dates. Return False if it is something else."""
        given = self.options.date_format
        found = _readings(values, read_date, [given]).get(given) if given else None
        if not found:
            readings, odd = read_dates(values)
            if not readings:
                if _mostly(column, looks_like_date):
                    fix = "a date_format (as for strptime), or null_values to leave it out"
                    self.refuse(column, odd, "is not plainly a whole date in English, like the others", fix)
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


def composed(text: Any) -> Any:
    """Give text, or a list of it, one Unicode form. Accents and spaces each have two that look the same."""
    if isinstance(text, str):
        return unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return [composed(item) for item in text] if isinstance(text, list) else text


def is_named_as_text(name: str, options: ReadOptions) -> bool:
    """Tell whether the caller has asked for this column as plain text."""
    return name.casefold() in (composed(text).casefold() for text in options.text_columns or ())


def _are_codes(values: list[str], options: ReadOptions) -> bool:
    """Tell ids from numbers. 1002A beside 1002 is an id, but 5k beside 900 is an amount."""
    ids = all(map(_ID.fullmatch, values)) and not all(re.fullmatch(r"\d+[kKmM]?", v) for v in values)
    # Amounts are seldom written as both 1.1 and 1.10, and no section is 1.05.
    sections = {v[:-1] for v in values if v.endswith(".10")} & {*values} and ".0" not in " ".join(values)
    ids = ids or all(map(_IP_ADDRESS.fullmatch, values))
    return ids or bool(sections and not options.decimal) or any(map(_CODE.fullmatch, values))


def _values(column: Column) -> list[str]:
    return [cell for cell in dict.fromkeys(column.cells) if cell and not is_missing(cell)]


def sample(cells: Sequence[str | None]) -> list[str]:
    """Pick at most 1,000 cells that have a value, evenly from the whole column."""
    filled = [cell for cell in cells if cell and not is_missing(cell)]
    return filled[:: 1 + len(filled) // 1_000]


def _mostly(column: Column, test: Callable[[str], bool]) -> bool:
    cells = sample(column.cells)
    return 2 * sum(bool(re.search(r"\d", cell)) and test(cell) for cell in cells) >= len(cells)


def _readings(values: list[str], read: Callable[[str, str], Any], ways: Sequence[str]) -> dict[str, Any]:
    """Read `values` in each of `ways` (decimal marks or date formats) that makes sense of them all."""
    found = {way: [*takewhile(bool, map(read, values, repeat(way)))] for way in ways}
    return {way: dict(zip(values, own, strict=True)) for way, own in found.items() if len(own) == len(values)}


def _convert(column: Column, kind: str, converted: dict[str, str]) -> None:
    column.type = kind
    column.cells = [converted.get(cell or "") for cell in column.cells]
