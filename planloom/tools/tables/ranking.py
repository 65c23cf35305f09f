"""Refuse a query that ranks by text which does not sort as it reads: R900 above R1,200, or May above June."""

import json
import re
from contextlib import suppress

from duckdb import ConstantExpression, ConversionException, DuckDBPyConnection
from langchain_core.tools import ToolException

from planloom.tools.tables.dates import MONTHS
from planloom.tools.tables.model import quoted
from planloom.tools.tables.statement import Node, Source, Statement, nodes

_CALENDAR = (*MONTHS, "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_YEAR_LAST = re.compile(r"(?!\D*\d{4})\D*\d.*?(?<![\d:])((?:19|20)?\d\d)\D*")
# Store 9, USB 2 hub, INV-9, A9 and 1002A. R900 and Birr 1,200 may be amounts.
_LABEL = re.compile(r"(?!.*\d[,. ]\d{3})(?:(?=\D)(?:[\W\d]*[^\W\d]){4}.*|\D+[-_#]\d+|[A-QS-Z]?\d+[A-J]?)")
_RANKS = re.compile(r"[<>]=?|(?:arg_?)?(?:min|max).*|greatest|least|median|quantile.*|.*between|.*sort")
_TAKES_APART = re.compile(r"'(?:left|right|substr\w*|split_part|regexp_extract|len\w*|ARRAY_SLICE|CASE)'")


def _misorders(values: list[str]) -> bool:
    """Tell whether these cells hold numbers or dates that an order by letters would get wrong."""
    # Months in other languages often begin as English ones do. So do Mary and Jane, but seldom four names.
    for length, least in ((3, 4), (None, 2)):
        starts = {value.lower().rstrip(".")[:length] for value in values if len(value) > 2}
        if len(values) <= 12 and sum(name.startswith(tuple(starts)) for name in _CALENDAR) >= least:
            return True
    numbered = [value for value in values if len(value) <= 30 and re.search(r"\d", value)]
    # Units and months are few. Names and addresses bring ever more words.
    if 2 * len(numbered) < len(values) or len(set(re.findall(r"[^\W\d]{2,}", " ".join(numbered)))) > 30:
        return False
    by_value = sorted(values, key=lambda value: re.sub(r"\d+", lambda digits: digits[0].zfill(30), value))
    if _are_labels(values) and by_value == sorted(values):
        return False
    # Cells of one shape sort rightly, whatever letters tell codes apart, unless the year comes last.
    shapes = {re.sub(r"\d", "0", re.sub(r"^[A-Z]{1,2}(?=-?\d)|(?<=\d)[A-J]$", "", v)) for v in numbered}
    years = {found[1] for found in map(_YEAR_LAST.fullmatch, numbered) if found}
    return len(shapes) > 1 or len(years) > 1 or any(shape[0] in "-−(" for shape in shapes)


def _are_labels(values: list[str]) -> bool:
    numbered = [value for value in values if re.search(r"\d", value)]
    dated = all(re.search(r"\d\d$", value) for value in numbered) and len({v[:3] for v in numbered}) > 1
    return bool(numbered) and not dated and all(map(_LABEL.fullmatch, numbered))


def check_ranking(database: DuckDBPyConnection, statement: Statement) -> None:
    """Raise a ToolException if `statement` sorts, compares or takes an extreme of such a column."""
    suspects = [(s, name) for s in statement.sources for name in s.texts if _misorders(s.texts[name])]
    # A query that sorts by a part of the text, as in ORDER BY right(quarter, 4), knows what it holds.
    keys = [str(node) for node in nodes(statement.tree) if "null_order" in node]
    parts = " ".join(key for key in keys if _TAKES_APART.search(key) and "try_cast': True" not in key).lower()
    suspects = [(source, name) for source, name in suspects if f"{name.lower()!r}]" not in parts]
    if not suspects or not _ranks(_plan(database, statement, suspects)):
        return
    if (strict := statement.sql.replace("TRY_CAST(", "CAST(")) != statement.sql:
        with suppress(ConversionException):  # If CAST works too, TRY_CAST has lost nothing.
            database.execute(strict, statement.params).fetchall()
            statement.sql = strict
    for source, name in suspects:
        plan = top = _plan(database, statement, [(source, name)])
        while top["type"] == "LOGICAL_PROJECTION":
            top = top["children"][0]
        # Nothing is hidden when labels only break ties, or put a whole result in alphabetical order.
        if _are_labels(source.texts[name]):
            if any(node.get("show_type") == "SUMMARY" for node in nodes(statement.tree)):
                continue
            for node in [node for node in nodes(plan) if "orders" in node]:
                first = [] if node is top else node["orders"][:1]
                node["orders"] = first + [key for key in node["orders"] if key["type"] == "DESCENDING"]
        if _ranks(plan):
            raise ToolException(
                f"The column {name!r} of {source.name!r} is text, such as {source.texts[name][:3]}, which sorts "
                "by its letters (9 above 10) and not as numbers or dates do. Convert it in the query, with CAST, "
                f"replace() or CASE, or pass text_columns=[{name!r}] to use it as text."
            )


def _plan(database: DuckDBPyConnection, statement: Statement, marked: list[tuple[Source, str]]) -> Node:
    """Plan the query with a collation on some columns. DuckDB carries it through aliases and subqueries."""
    database.begin()
    try:
        for source in statement.sources:
            names = [quoted(name) for owner, name in marked if owner is source]
            marks = ", ".join(f"{name} COLLATE posix AS {name}" for name in names)
            fields = f"* REPLACE ({marks})" if marks else "*"
            database.execute(f"CREATE TEMP TABLE {source.view} AS SELECT {fields} FROM {source.view} LIMIT 0")
        # The planner takes no parameters, and this text is never run.
        values = {f"${name}": str(ConstantExpression(value)) for name, value in statement.params.items()}
        sql = re.sub(r"""'[^']*'|"[^"]*"|\$\w+""", lambda m: values.get(m[0].lower(), m[0]), statement.sql)
        found = json.loads(database.execute("SELECT json_serialize_plan(?)", [sql]).fetchall()[0][0])
    finally:
        database.rollback()
    # With no plan to read, the columns count as ranked.
    return {"type": "", "unknown": True} if found["error"] else dict(found["plans"][0])


def _ranks(plan: Node) -> bool:
    ranked: list[Node] = []
    for node in nodes(plan):
        function = node.get("qname", {}).get("path", [""])[-1]
        if "null_order" in node:
            ranked.append(node["expression"])
        elif re.search("LESSTHAN|GREATERTHAN", str(node.get("comparison"))):
            ranked += node["left"], node["right"]
        # TRY_CAST would turn the amounts into nulls, which a sum leaves out.
        elif _RANKS.fullmatch(function) or (node.get("function_data") or {}).get("try_cast"):
            ranked += node["children"][1:2] if re.match("arg|m.._by", function) else node["children"]
    return "unknown" in plan or any("'posix'" in str(node.get("return_type")) for node in ranked)
