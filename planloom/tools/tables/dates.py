"""Read a column of dates in every way that fits all of it, so that the caller can see if they agree."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from itertools import product, takewhile

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = f"(?:sept|{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS)})"
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?")
_TIME = re.compile(r"(?:T|,? +(?:at )?)\d\d?:\d\d.*")
_TIME_FORMATS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%H:%M:%S %z")
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)(?:[a-z]*day|s|rs?)?\.?,? "
_DECORATION = re.compile(rf"{_WEEKDAY}|(?<=\d)(?:st|nd|rd|th)\b(?: of)?|(?<=sep)t\b", re.IGNORECASE)
# Each shape of date, with the orders that its day, month and year may come in.
_SHAPES = {
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}(?:[年년]|\.) ?\d\d?[月월.] ?\d\d?[日일.]?": ("Ymd",),
    r"\d\d?\. ?\d\d?\. ?\d{4}": ("dmY",),
    r"\d\d?[-/]\d\d?[-/]\d{4}": ("dmY", "mdY"),
    r"\d\d\.\d\d\.\d\d": ("dmy", "ymd"),
    r"\d\d?/\d\d?/\d\d|\d\d-\d\d-\d\d": ("dmy", "mdy", "ymd"),
    r"\d\d?\.?[-/ ]?MONTH\.?,?[-/ ]?(?:\d\d){1,2}": ("dbY", "dby"),
    r"MONTH\.?[-/ ]\d\d?,?[-/ ](?:\d\d){1,2}": ("bdY", "bdy"),
    r"\d{4}[-/ ]MONTH[-/ ]\d\d?": ("Ybd",),
    r"MONTH\.?,?[-/ ]?\d{4}": ("bY",),
    r"\d{4}[-/ ]MONTH": ("Yb",),
    r"\d{4}[年년] ?\d\d?[月월]": ("Ym",),
    r"MONTH(?:-| ?')\d\d": ("by",),
    r"MONTH\.?[-/ ]\d\d?|\d\d?[-/ ]MONTH": (),  # A day with no year.
    r"\d\d?\.?[-/ ](?:de )?[^\W\d]{3,}\.?[-/ ](?:de )?(?:19|20)\d\d(?: г\.)?": (),  # Another language.
    r"(?:0?[1-9][-/]|(?:0[1-9]|1[0-2])[-/.])(?:19|20)\d\d": (),  # A month, or an invoice's number.
}
_SHAPE = re.compile("|".join(f"({shape})" for shape in _SHAPES).replace("MONTH", _MONTH), re.IGNORECASE)
_ORDERS = list(_SHAPES.values())
_FIELD = re.compile(r"\d+|[a-z]+", re.IGNORECASE)


def looks_like_date(text: str) -> bool:
    """Tell whether a cell has the shape of a date, valid or not."""
    return len(text) < 60 and bool(_SHAPE.fullmatch(_day(text)))


def read_date(text: str, layout: str | None = None) -> datetime | None:
    """Read a date in a `strptime` format, or with no `layout` in ISO's, or return None."""
    with suppress(ValueError, re.error):
        if layout or _ISO.fullmatch(text):
            return datetime.strptime(text, layout) if layout else datetime.fromisoformat(text)
    return None


def read_dates(values: list[str]) -> tuple[dict[str, dict[str, datetime]], str]:
    """Return each reading of all `values` under its format, and the value that ruled out the last one."""
    readings: dict[str, dict[str, datetime]] = {}
    stopped = 0
    for order in ("ymd",) if all(map(_ISO.fullmatch, values)) else ("dmy", "mdy", "ymd"):
        moments = (read_date(value) or next(_read(value, order), ("", None))[1] for value in values)
        found = dict(zip(values, filter(None, takewhile(bool, moments)), strict=False))
        if len(found) < len(values):
            stopped = max(stopped, len(found))
        elif found not in readings.values() and not (order == "ymd" and readings and _year_is_last(values)):
            layouts = (layout for value in values for layout, _ in _read(value, order))
            readings[next(layouts, "%Y-%m-%d")] = found
    return readings, values[stopped]


def doubt(layout: str, dates: dict[str, datetime]) -> tuple[str, str] | None:
    """Return a value whose two-digit year is not certain, and why."""
    if "%y" not in layout:
        return None
    years = {moment.year for moment in dates.values()}
    if "%d" not in layout and all(0 < year % 100 <= 31 for year in years):
        # A list of months has few years, with none skipped. A list of days seldom looks like that.
        months = {moment.month for moment in dates.values()}
        if not max(years) - min(years) + 1 == len(years) <= len(months):
            return next(iter(dates)), "could end in a year or in a day"
    latest = max(dates, key=dates.__getitem__)
    # Beside a birthday in 1975, one in "35" is hardly in the future.
    limit = date.today().year + (15 if min(years) >= 2000 else 0)
    return (latest, "could be in either century") if max(years) > limit else None


def _day(text: str) -> str:
    return _DECORATION.sub("", _TIME.sub("", text))


def _read(text: str, order: str) -> Iterator[tuple[str, datetime]]:
    """Yield the formats that read `text`, with their dates. `order` settles a date that is all digits."""
    if not (shape := _SHAPE.fullmatch(day := _day(text))):
        return
    orders = _ORDERS[(shape.lastindex or 0) - 1]
    if len(orders) > 1 and "m" in orders[0]:
        orders = tuple(fields for fields in orders if fields.lower() == order)
    time = found[0] if (found := _TIME.search(text)) else ""
    gap = re.split(r"\d", time)[0]
    for fields, clock in product(orders, _TIME_FORMATS if time else ("",)):
        codes = [
            "%B" if code == "b" and len(field) > 3 else f"%{code}"
            for code, field in zip(fields, _FIELD.findall(day), strict=True)
        ]
        layout = _FIELD.sub("{}", day).format(*codes) + gap + clock
        if moment := read_date(day + time, layout):
            yield layout, moment


def _year_is_last(values: list[str]) -> bool:
    """Settle 24/09/26, which could begin with its year: in a list of dates, years vary less than days."""
    fields = [_FIELD.findall(_day(value)) for value in values]
    firsts, lasts = {found[0] for found in fields}, {found[-1] for found in fields}
    # That is too little proof if the other order makes every date more recent, and none far in the future.
    is_recent = max(lasts) < min(firsts) and max(firsts) <= f"{(date.today().year + 1) % 100:02}"
    return len(lasts) < len(firsts) and lasts != {"01"} and not is_recent
