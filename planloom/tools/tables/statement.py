"""Check a query with DuckDB's own parser, and swap each file that it names for a view."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from duckdb import DuckDBPyConnection
from langchain_core.tools import ToolException
from pydantic import ValidationError

from planloom.tools.tables.cells import composed
from planloom.tools.tables.model import ReadOptions, Source

Node = dict[str, Any]

_READERS = re.compile(r"read_(?:csv|json|ndjson)(?:_auto)?|read_parquet|parquet_scan")
_GENERATORS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
# The first few reveal the process. The rest build one value of any size, outside DuckDB's memory limit.
_REFUSED = {
    *("getenv", "current_setting", "write_log", "sleep_ms", "json_serialize_plan"),
    *("list_resize", "array_resize", "bitstring"),
}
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


class Statement:
    """One SELECT: its rewritten `sql`, the `params` left to bind, and a source for each mention of a file."""

    def __init__(self, database: DuckDBPyConnection, sql: str, params: Node, options: ReadOptions) -> None:
        self.sources: list[Source] = []
        self._given, self._options = params, options
        self.tree = tree = _parse(database, sql)
        if (before := _parameters(tree)) != params.keys():
            raise ToolException(
                f"The query has the placeholders {sorted(before)}, but params gives {sorted(params)}. "
                "Write $name or ? with no quotes round it."
            )
        self._visit(tree, set())
        self.params = {name: _composed(params[name]) for name in _parameters(tree)}
        rewritten = database.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)])
        self.sql: str = rewritten.fetchall()[0][0]

    def constants(self) -> str:
        """The values that the query spells out or is given, as one text."""
        return composed(" ".join(map(str, filter(None, map(self._constant, nodes(self.tree))))))

    def _visit(self, node: Any, ctes: set[str]) -> None:
        if isinstance(node, list):
            for child in node:
                self._visit(child, ctes)
        if not isinstance(node, dict):
            return
        ctes = ctes | {entry["key"].lower() for entry in node.get("cte_map", {}).get("map", [])}
        if node.get("type") == "BASE_TABLE":
            if (name := ".".join(node["qualified_name"]["path"])).lower() not in ctes:
                self._swap(node, name, self._options)
            return
        if node.get("type") == "TABLE_FUNCTION":
            call = node["function"]
            function = call.get("function_name", "").lower()
            if _READERS.fullmatch(function):
                self._swap(node, *self._reader_arguments(call))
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
        for child in node.values():
            self._visit(child, ctes)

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

    def _swap(self, node: Node, name: str, options: ReadOptions) -> None:
        self.sources.append(source := Source(f"planloom_file_{len(self.sources)}", name, options))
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
