"""Check a query with DuckDB's own parser, and swap each file that it names for a view."""

import copy
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from duckdb import DuckDBPyConnection
from langchain_core.tools import ToolException
from pydantic import ValidationError

from planloom.tools.tables.cells import composed
from planloom.tools.tables.model import ReadOptions
from planloom.tools.tables.totals import TOTAL, UNSURE

Node = dict[str, Any]

_READERS = re.compile(r"read_(?:csv|json|ndjson)(?:_auto)?|read_parquet|parquet_scan")
_GENERATORS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
# The first few reveal the process. The rest build one value of any size, outside DuckDB's memory limit.
_REFUSED = {
    *("getenv", "current_setting", "write_log", "sleep_ms", "json_serialize_plan"),
    *("list_resize", "array_resize", "bitstring"),
}
_AGGREGATES = {"sum", "avg", "mean", "median", "min", "max", "count", "count_star"}
_NEGATIONS = {"COMPARE_NOTEQUAL", "COMPARE_NOT_IN", "COMPARE_DISTINCT_FROM", "OPERATOR_NOT"}
_ASKED_FOR = "total (asked for)"
"""Among the labels that a query names, says that it wants a total's row, and does not only rule it out."""
_SIZED = {"repeat", "lpad", "rpad"}
_MAX_SIZE = 1_000
_DUCKDB_NAMES = {
    "delim": "delimiter",
    "sep": "delimiter",
    "skip": "skip_rows",
    "decimal_separator": "decimal",
    "dateformat": "date_format",
    "null_padding": "pad_rows",
}


@dataclass
class Source:
    """A file that the query reads, and the name of the view that stands for it."""

    view: str
    name: str
    options: ReadOptions
    faults: list[str] = field(default_factory=list)
    texts: dict[str, list[str]] = field(default_factory=dict)  # Some values of each text column.


@dataclass
class _Cte:
    """An entry of a WITH clause. Uses that name different totals need different rows, so each gets a copy."""

    entry: Node
    as_written: Node
    clause: list[Node]
    sees: "_Ctes"
    names: dict[frozenset[str], str] = field(default_factory=dict)  # Its name for each set of totals.


_Ctes = dict[str, _Cte | None]  # `None` is for an entry's own name and later ones, which are left as written.


class Statement:
    """One SELECT: its rewritten `sql`, the `params` left to bind, and its `sources`."""

    def __init__(self, database: DuckDBPyConnection, sql: str, params: Node, options: ReadOptions) -> None:
        self.sources: list[Source] = []
        self._given, self._options = params, options
        self.tree = tree = _parse(database, sql)
        if (before := _parameters(tree)) != params.keys():
            raise ToolException(
                f"The query has the placeholders {sorted(before)}, but params gives {sorted(params)}. "
                "Write $name or ? with no quotes round it."
            )
        self._copies = itertools.count()
        self._visit(tree, {})
        self.params = {name: _composed(params[name]) for name in _parameters(tree)}
        rewritten = database.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)])
        self.sql: str = rewritten.fetchall()[0][0]

    def _visit(self, node: Any, ctes: _Ctes, sought: frozenset[str] = frozenset()) -> None:
        """`sought` are the values in the WHERE clauses that filter the rows of `node`."""
        if isinstance(node, list):
            for child in node:
                self._visit(child, ctes, sought)
        if not isinstance(node, dict):
            return
        clause, own = node.get("cte_map", {}).get("map", []), list[_Cte]()
        ctes = ctes | dict.fromkeys(entry["key"].lower() for entry in clause)
        for entry in clause:
            own.append(_Cte(entry, copy.deepcopy(entry), clause, ctes))
            ctes = ctes | {entry["key"].lower(): own[-1]}
        if node.get("type") == "BASE_TABLE":
            name = ".".join(node["qualified_name"]["path"])
            if name.lower() not in ctes:
                self._swap(node, name, self._options, sought)
            elif (cte := ctes[name.lower()]) and (used := self._use(cte, sought)) != cte.entry["key"]:
                node.update(alias=node.get("alias") or name, table_name=used, qualified_name={"path": [used]})
            return
        if node.get("type") == "TABLE_FUNCTION":
            call = node["function"]
            function = call.get("function_name", "").lower()
            if _READERS.fullmatch(function):
                self._swap(node, *self._reader_arguments(call), sought)
                return
            if function not in _GENERATORS:
                raise ToolException(f"{function}() is not allowed. Name a file, as in FROM 'sales.csv'.")
            self._visit(call.get("arguments"), ctes)
            return
        if node.get("class") == "FUNCTION":
            self._check_function(node)
        for key in node.keys() & {"text", "column_names"}:
            node[key] = _composed(node[key])
        for item in node.get("select_list", ()):
            # DuckDB would spell the key as the file does, and a plan refers to it as the query does.
            if item.get("class") == "COLUMN_REF" and not item.get("alias"):
                item["alias"] = item["column_names"][-1]
        above = frozenset() if node.get("class") == "SUBQUERY" or _adds_up_all_rows(node) else sought
        if any(map(TOTAL.search, above)) and _mixes_rows(node, ctes):
            above = above | {UNSURE} if _ASKED_FOR in above else frozenset()
        filtered = above | self._values_in([node.get("where_clause")])
        for key, child in list(node.items()):
            if key != "cte_map":
                self._visit(child, ctes, filtered if key == "from_table" else above)
        for unused in (one for one in reversed(own) if not one.names):
            self._use(unused, frozenset())

    def _use(self, cte: _Cte, sought: frozenset[str]) -> str:
        """Check the entry, or a copy of it, for a use that is filtered by `sought`, and give its name."""
        totals = frozenset(filter(TOTAL.search, sought))
        if totals not in cte.names:
            entry = cte.entry
            if cte.names:
                entry = copy.deepcopy(cte.as_written) | {"key": f"planloom_copy_{next(self._copies)}"}
                cte.clause.insert(cte.clause.index(cte.entry) + 1, entry)
            cte.names[totals] = entry["key"]
            self._visit(entry, cte.sees, totals)
        return cte.names[totals]

    def _values_in(self, clauses: list[Any]) -> frozenset[str]:
        """The constants in these clauses, less those of their subqueries."""
        found = [(one, composed(str(self._constant(one)))) for one in _outside_subqueries(clauses)]
        ruled_out: set[int] = set()
        for one, _ in found:
            if one.get("type") in _NEGATIONS:
                ruled_out ^= set(map(id, nodes(one)))
        is_asked_for = any(TOTAL.search(text) and id(one) not in ruled_out for one, text in found)
        return frozenset([text for _, text in found] + [_ASKED_FOR] * is_asked_for)

    def _check_function(self, call: Node) -> None:
        name = call["function_name"].lower()
        if name in _REFUSED:
            raise ToolException(f"{name}() is not allowed in a query.")
        if name in _GENERATORS - {"unnest"}:
            raise ToolException(f"{name}() is allowed only after FROM, as in FROM {name}(...).")
        if name in _SIZED:
            size = self._constant(call["arguments"][1]["expression"]) if call["arguments"][1:] else None
            if not str(size).isdecimal() or int(str(size)) > _MAX_SIZE:
                raise ToolException(f"{name}() needs a fixed size of at most {_MAX_SIZE:,}.")

    def _swap(self, node: Node, name: str, options: ReadOptions, sought: frozenset[str]) -> None:
        options = options.model_copy()
        options._sought = frozenset(filter(TOTAL.search, sought))
        source = next((s for s in self.sources if (s.name, s.options) == (name, options)), None)
        if source is None:
            source = Source(f"planloom_file_{len(self.sources)}", name, options)
            self.sources.append(source)
        kept: Node = {key: node[key] for key in ("sample", "column_name_alias") if key in node}
        kept["alias"] = node.get("alias") or PurePath(name).stem
        node.clear()
        node.update(kept, type="BASE_TABLE", table_name=source.view, qualified_name={"path": [source.view]})

    def _reader_arguments(self, call: Node) -> tuple[str, ReadOptions]:
        """Read `read_csv('file', option=value)`, whose options are the tool's own, for that file alone."""
        first, *rest = call.get("arguments") or [{"expression": {}}]
        name = self._constant(first["expression"])
        if not isinstance(name, str):
            raise ToolException(f"{call['function_name']}() takes one file name. Join files with UNION ALL.")
        options = self._options.model_dump()
        for argument in rest:
            value = argument["expression"]
            key = argument.get("name") or value.get("alias", "")
            if value.get("type") == "COMPARE_EQUAL":
                key, value = value["left"].get("column_names", [""])[0], value["right"]
            key, value = key.lower(), self._constant(value)
            if value is None:
                raise ToolException(f"The option {key!r} of {call['function_name']}() needs a fixed value.")
            if key not in ("header", "auto_detect") or str(value).lower() not in ("true", "t", "1"):
                options[_DUCKDB_NAMES.get(key, key)] = value
        try:
            return name, ReadOptions.model_validate(options)
        except ValidationError as error:
            fault = error.errors()[0]
            raise ToolException(
                f"The option {fault['loc'][0]!r} cannot be used: {fault['msg']}. "
                f"The options are: {', '.join(ReadOptions.model_fields)}."
            ) from None

    def _constant(self, node: Node) -> Any:
        if node.get("class") == "PARAMETER":
            return self._given[node["identifier"].lower()]
        if node.get("class") == "CAST":
            return self._constant(node["child"])
        if node.get("function_name") == "list_value":
            return [self._constant(argument["expression"]) for argument in node.get("arguments", [])]
        return node.get("literal", {}).get("text")


def _outside_subqueries(value: Any) -> list[Node]:
    inner = {id(part) for node in nodes(value) for part in nodes(node.get("subquery"))}
    return [node for node in nodes(value) if id(node) not in inner]


def _adds_up_all_rows(node: Node) -> bool:
    """Whether a SELECT makes one row of all its rows, so that no WHERE above it can pick out a total."""
    if node.get("group_expressions") or node.get("aggregate_handling") == "FORCE_AGGREGATES":  # GROUP BY ALL
        return False
    calls = (one for one in _outside_subqueries(node.get("select_list")) if one.get("class") == "FUNCTION")
    return any(call["function_name"].lower() in _AGGREGATES for call in calls)


def _mixes_rows(node: Node, ctes: _Ctes) -> bool:
    """Whether a total that a WHERE above names may also go into another file's rows, a window, a rollup or a LIMIT."""
    if node.get("type") != "JOIN":
        parts = _outside_subqueries([node.get("select_list"), node.get("qualify")])
        is_cut = any("LIMIT" in one["type"] for one in node.get("modifiers", ()))
        return is_cut or len(node.get("group_sets", ())) > 1 or any(p.get("class") == "WINDOW" for p in parts)

    def is_one_row(side: Node) -> bool:
        cte = ctes.get(side.get("table_name", "").lower())
        query = cte.as_written if cte else side.get("subquery")
        return _adds_up_all_rows(next((one for one in nodes(query) if "select_list" in one), {}))

    return not (is_one_row(node["left"]) or is_one_row(node["right"]))


def _composed(value: Any) -> Any:
    """Give a query's text the Unicode form that the cells have."""
    if isinstance(value, list):
        return [_composed(item) for item in value]
    return composed(value) if isinstance(value, str) else value


def _parse(database: DuckDBPyConnection, sql: str) -> Node:
    if re.search(r"[\0\ud800-\udfff]", sql):
        raise ToolException("The query holds a NUL or half of a Unicode character. Remove it.")
    # This raises a syntax error with its place marked, which the JSON form of the error lacks.
    count = len(database.extract_statements(sql))
    tree: Node = json.loads(database.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()[0][0])
    if count != 1 or tree["error"]:
        hint = " A PIVOT must list its values: ON column IN ('a', 'b')." if "pivot" in sql.lower() else ""
        raise ToolException(f"Only one read-only SELECT statement is allowed.{hint}")
    return tree


def _parameters(tree: Node) -> set[str]:
    return {node["identifier"].lower() for node in nodes(tree) if node.get("class") == "PARAMETER"}


def nodes(value: Any) -> Iterator[Node]:
    """Yield every object in a tree of JSON."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from nodes(child)
