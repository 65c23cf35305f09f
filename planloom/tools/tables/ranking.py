"""Refuse a query that ranks by text which does not sort as it reads: R900 above R1,200, or May above June."""

import json
import re
from contextlib import suppress
from importlib.resources import files
from itertools import chain, pairwise

from duckdb import ConstantExpression, ConversionException
from langchain_core.tools import ToolException

from planloom.tools.tables.cells import is_named_as_text
from planloom.tools.tables.dates import looks_like_date
from planloom.tools.tables.model import quoted
from planloom.tools.tables.sources import Source
from planloom.tools.tables.statement import Node, Statement, nodes

_LINES = files(__package__).joinpath("calendar.txt").read_text(encoding="utf-8").splitlines()
# For each language, the names of its months and weekdays, whole or cut short.
_CALENDARS = [{name[:end] for name in line.split() for end in range(3, 20)} for line in _LINES[1:]]
_YEAR_LAST = re.compile(r"(?!\D*\d{4})\D*\d.*?(?<![\d:])((?:19|20)?\d\d)\D*")
# Store 9, USB 2 hub and INV-9 begin with a name. 12 Main St has one after its number, where 12 kg has a unit.
_LABEL = re.compile(
    r"(?=\D)(?:[\W\d]*[^\W\d]){4}.*|\D+[-_#] ?\d+|[A-Z]+-[A-Z\d-]+"
    r"|\d+(?:st|nd|rd|th) [A-Z][a-z]{2}.*|\d+[A-Za-z]?,? (?=.*[A-Z][a-zß-ſ]{2})\D+ \D\D.*"
)
# Whatever word stands beside them, these are amounts or times: 1,200, 9%, $9, 9:30, a year, or Week 9.
_QUANTITY = re.compile(
    r"\d[,.]\d\d|\b\d{1,3} \d{3}\b|[%$€£¥]|\d:\d|\D(?:19|20|')\d\d$"
    r"|^(?:day|week|month|quarter|year|period|semana|semaine|woche|kw|wk|w|fy)\W*\d"
    r"|\b(?:[mb]illions?|dollars?|euros?|pounds?|birr|taka|naira|cedis?|rand|pesos?|dinars?|dirhams?|kshs|ushs)\b",
    re.IGNORECASE,
)
# These only name things: a phone number (not a range or an amount), a postcode, a hash, a serial number.
_CODE = re.compile(
    r"(?![1-9][\d ]*(?:-[\d ]+)?$)[+(]?\d(?:[ ()-]*\d){8,12}(?: ?(?:x|ext\.?) ?\d+)?"
    r"|[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z][A-Z\d]|(?=.*[a-f])[\da-f]{6,}|[A-Z]*\d+[A-Z]+\d[A-Z\d]{4,}"
)
_MONEY = re.compile(r"[$€£¥] ?[\d.,]+|[\d.,]+ ?[$€£¥%]")
_AFFIX = re.compile(r"^[A-Z]{1,2}(?=-?\d)|(?<=\d)[A-J]$|(?<=^\d{5})-\d{4}$")
_CLOCK = re.compile(r"\d+(?::[0-5]\d)+(?:\.\d+)?|[\d:.]+\s?[ap]\.?m\.?", re.IGNORECASE)
_HALF_DAY = r"(?i)\d:\d\d[^a-z0-9]?[ap]\.?m\b"
# CAST reads the hour alone, which is right only from 1 AM to 12:59 PM.
_MISREAD = r"(?i)(^|[^\d:])((0?[1-9]|1[01]):[\d:.]+[^a-z0-9]?p|12:[\d:.]+[^a-z0-9]?a)\.?m\b"
_RANKS = re.compile(r"[<>]=?|(?:arg_?)?(?:min|max).*|greatest|least|median|quantile.*|.*between|.*sort")
_TAKES_APART = re.compile(r"'(?:left|right|substr\w*|split_part|regexp_extract|len\w*|ARRAY_SLICE|CASE)'")


def _are_times(values: list[str]) -> bool:
    return sum(map(bool, map(_CLOCK.fullmatch, values))) > (len(values) > 1)


def _moment(time: str) -> list[float]:
    """Give the hour out of 24, the minute and the second."""
    hour, *rest = [*map(float, re.findall(r"(?<=:)\d+\.\d+|\d+", time)), 0, 0, 0][:3]
    return [hour % 12 + 12 * ("p" in time.lower()) if "m" in time.lower() else hour, *rest]


def _times_misorder(statement: Statement, sql: str, columns: list[tuple[Source, str]]) -> bool:
    """Tell whether letters put the times of these columns, and those they meet, in another order than a clock."""
    plan = _plan(statement, sql, columns)
    # Each comparison with other text, as (a, b) in a < b. None is a marked column, and "" is computed.
    pairs: list[tuple[str | None, str | None]] = []
    for group in _rankings(plan).values():
        first, *rest = (None if _reads_mark(o) else _constant(o) for o in group if _is_text(o))
        pairs += [(other, first) if index else (first, other) for index, other in enumerate(rest)]
    others = {text for pair in pairs for text in pair if text is not None}
    texts: set[str] = set()
    is_open = "unknown" in plan or not all(map(_CLOCK.fullmatch, others))
    if is_open:  # Computed text may come from any constant of the query.
        literals = (node.get("literal", {}).get("text") for node in nodes(statement.tree))
        texts.update(map(str, (*literals, *statement.params.values())))
    for source, name in columns:
        # Past this many, times have fractions of a second, and a program wrote them all alike.
        found = statement.database.execute(f"SELECT DISTINCT {quoted(name)} FROM {source.view} LIMIT 100000")
        texts.update(str(text) for (text,) in found.fetchall())
    times = sorted(filter(_CLOCK.fullmatch, texts))
    # Beside text that cannot be seen, only two digits for 24 hours are safe.
    if is_open and not all(re.fullmatch(r"\d\d:[\d:.]+", time) for time in times):
        return True
    moments = {time: _moment(time) for time in (*times, *filter(_CLOCK.fullmatch, others))}
    tests = ((a or time, b or time) for a, b in {*pairs} if a in moments or b in moments for time in times)
    return any(
        (a < b) != (moments[a] < moments[b])
        for a, b in chain(pairwise(times), tests)
        if a in moments and b in moments
    )


def _is_text(operand: Node) -> bool:
    return "VARCHAR" in str(operand.get("return_type", operand.get("value")))


def _reads_mark(operand: Node) -> bool:
    return any(node.get("type") == "BOUND_REF" and _is_marked(node) for node in nodes(operand))


def _constant(operand: Node) -> str:
    """Give the text of a constant in a plan, or none if it is computed."""
    if operand.get("type") == "OPERATOR_CAST":
        return _constant(operand["children"][0])
    return str(operand["value"].get("value")) if operand.get("type") == "VALUE_CONSTANT" else ""


def _misorders(values: list[str]) -> bool:
    """Tell whether these cells hold amounts or dates that an order by letters would get wrong."""
    # Parquet keeps dates as they were typed, and a query compares them with ISO's form.
    if 2 * sum(looks_like_date(value) and not re.match(r"\d{4}-", value) for value in values) > len(values):
        return True
    words = [set(re.findall(r"[^\d\s.,/'-]+", value[:60].casefold())) for value in values]
    every = set().union(*words)
    for names in (found for calendar in _CALENDARS if len(found := calendar & every) > 1):
        if 2 * sum(bool(names & own) for own in words) > len(values):
            return True
    numbered = [value for value in values if len(value) <= 30 and re.search(r"\d", value)]
    if 2 * len(numbered) < len(values):
        return sum(bool(_MONEY.fullmatch(value)) for value in numbered) > 1
    are_codes = 2 * sum(bool(_CODE.fullmatch(value)) for value in numbered) >= len(numbered)
    # Units are few. Names and addresses bring ever more words.
    if are_codes or len(set(re.findall(r"[^\W\d]{2,}", " ".join(numbered)))) > 30 or _are_labels(numbered):
        return False
    bands = [int(m[1]) for v in sorted(values) if (m := re.fullmatch(r"(\d+)(?: ?[-–] ?\d+|\+)", v))]
    if len(bands) == len(values) and bands == sorted(set(bands)):
        return False  # These ranges, such as 5-9 and 65+, happen to be in order.
    # Cells of one shape sort rightly, whatever letters tell codes apart, unless the year comes last.
    shapes = {re.sub(r"\d", "0", _AFFIX.sub("", value)) for value in numbered}
    years = {found[1] for found in map(_YEAR_LAST.fullmatch, numbered) if found}
    return len(shapes) > 1 or len(years) > 1 or any(value[0] in "-−(" for value in numbered)


def _are_labels(values: list[str]) -> bool:
    """Tell whether the numbers in these cells only name things, so that an order by letters misleads nobody."""
    units = [m[1] for value in values if (m := re.search(r"\d(?:st|nd|rd|th)? ?([^\W\d]{2,})", value))]
    has_one_unit = len(units) == len(values) and len(set(units)) == 1
    if has_one_unit or 2 * sum(bool(_QUANTITY.search(value)) for value in values) >= len(values):
        return False
    # A few letters and a number may be money (R900), unless numbers lie close (P9, P10) or letters vary (BA9, LH10).
    found = [m for value in values if (m := re.fullmatch(r"([^\W\d]{1,3}) ?(\d+)[A-J]?", value))]
    short, letters = [int(m[2]) for m in found], {m[1].upper() for m in found}
    is_count = len(letters) > 2 or (bool(short) and max(short) - min(short) < 10 * len(short))
    return sum(bool(_LABEL.fullmatch(value)) for value in values) + is_count * len(short) >= 0.7 * len(values)


def check_ranking(statement: Statement) -> None:
    """Raise a ToolException if `statement` sorts, compares or takes an extreme of such a column."""
    every = {(s, name): own for s in statement.sources for name, own in s.table.texts.items()}
    texts = [column for column, own in every.items() if _are_times(own) or _misorders(own)]
    # A query that sorts by a part of the text, as in ORDER BY right(quarter, 4), knows what it holds.
    keys = [str(node) for node in nodes(statement.tree) if "null_order" in node]
    parts = " ".join(key for key in keys if _TAKES_APART.search(key) and "try_cast': True" not in key).lower()
    suspects = [(source, name) for source, name in texts if f"{name.lower()!r}]" not in parts]
    suspects = [(source, name) for source, name in suspects if not is_named_as_text(name, source.options)]
    if not suspects or not _places(_plan(statement, sql := statement.sql(), suspects)):
        return
    if (strict := sql.replace("TRY_CAST(", "CAST(")) != sql:
        with suppress(ConversionException):  # If CAST works too, TRY_CAST has lost nothing.
            statement.database.execute(strict, statement.params).fetchall()
            sql = strict
    places = {column: _places(_plan(statement, sql, [column])) for column in suspects}
    for source, name in filter(places.get, suspects):
        met = [column for column in suspects if places[column] & places[source, name]]
        if _misorders(own := every[source, name]) or _times_misorder(statement, sql, met):
            means = "CAST, strptime(), replace() or CASE"
            if _are_times(own):
                means = "strptime() or split_part() (CAST ignores PM, and takes 3:45 for hours and minutes)"
            raise ToolException(
                f"The column {name!r} of {source.name!r} is text, such as {own[:3]}, which sorts by its "
                "letters (9 above 10) and not as numbers, dates or times do. Convert it in the query, with "
                f"{means}, or pass text_columns=[{name!r}] to use it as text."
            )


def check_casts(statement: Statement) -> None:
    """Raise a ToolException if a cast in `statement` ignores AM or PM, or turns a time into null."""
    columns = [own for source in statement.sources for own in source.table.texts.values()]
    if not any(_are_times(own) or any(re.search(_HALF_DAY, cell or "") for cell in own) for own in columns):
        return
    # A cast that fails stops the query. error() would too, but the query could not then reuse an alias.
    guard = f"""CASE WHEN (CASE
        WHEN converted IS NOT NULL AND regexp_matches(typeof(converted), 'TIME|INTERVAL')
            AND regexp_matches(given::VARCHAR, '{_MISREAD}')
        THEN 'CAST ignores AM and PM. Use strptime(), with a format such as %I:%M:%S %p.'
        WHEN converted IS NULL AND NOT handled AND regexp_full_match(given::VARCHAR, '(?i){_CLOCK.pattern}')
        THEN 'TRY_CAST loses the time ' || given::VARCHAR || '. Use strptime() or split_part().'
        END)::BOOLEAN THEN NULL ELSE converted END"""
    if (guarded := statement.with_lossy_casts_as(guard)) != statement.sql():
        try:
            statement.database.execute(guarded, statement.params).fetchall()
        except ConversionException as error:
            if found := re.search(r"'((?:CAST ignores|TRY_CAST loses) .*?)'", str(error)):
                raise ToolException(found[1]) from None
            raise


def _plan(statement: Statement, sql: str, marked: list[tuple[Source, str]]) -> Node:
    """Plan the query with a collation on some columns. DuckDB carries it through aliases and subqueries."""
    database = statement.database.begin()
    try:
        for source in statement.sources:
            names = [quoted(name) for owner, name in marked if owner is source]
            marks = ", ".join(f"{name} COLLATE posix AS {name}" for name in names)
            fields = f"* REPLACE ({marks})" if marks else "*"
            database.execute(f"CREATE TEMP TABLE {source.view} AS SELECT {fields} FROM {source.view} LIMIT 0")
        # The planner takes no parameters, and this text is never run.
        values = {f"${name}": str(ConstantExpression(value)) for name, value in statement.params.items()}
        sql = re.sub(r"""'[^']*'|"[^"]*"|\$\w+""", lambda m: values.get(m[0].lower(), m[0]), sql)
        found = json.loads(database.execute("SELECT json_serialize_plan(?)", [sql]).fetchall()[0][0])
    finally:
        database.rollback()
    # With no plan to read, the columns count as ranked.
    return {"unknown": True} if found["error"] else dict(found["plans"][0])


def _places(plan: Node) -> set[int]:
    """Tell where a plan ranks its marked columns. Columns that share a place are ranked against each other."""
    return {-1} if "unknown" in plan else set(_rankings(plan))


def _rankings(plan: Node) -> dict[int, list[Node]]:
    """Number the sorts, comparisons and extremes, and give the operands of those with a marked column."""
    groups: list[list[Node]] = []
    for node in nodes(plan):
        function = node.get("qname", {}).get("path", [""])[-1]
        comparison = str(node.get("comparison"))
        # Both a > b and a <= b ask whether b < a.
        step = -1 if function in (">", "<=") or re.search("GREATERTHAN$|LESSTHANOR", comparison) else 1
        if "null_order" in node:
            groups.append([node["expression"]])
        elif re.search("LESSTHAN|GREATERTHAN", comparison):
            groups.append([node["left"], node["right"]][::step])
        # TRY_CAST would turn the amounts into nulls, which a sum leaves out.
        elif _RANKS.fullmatch(function) or (node.get("function_data") or {}).get("try_cast"):
            groups.append(
                node["children"][1:2] if re.match("arg|m.._by", function) else node["children"][::step]
            )
    return {place: group for place, group in enumerate(groups) if any(map(_is_marked, group))}


def _is_marked(node: Node) -> bool:
    return "'posix'" in str(node.get("return_type"))
