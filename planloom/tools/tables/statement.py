"""Check a query with DuckDB's own parser, and swap each file that it names for a view."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import product
from pathlib import PurePath
from typing import Any

from duckdb import BinderException, DuckDBPyConnection
from langchain_core.tools import ToolException
from pydantic import ValidationError

from planloom.tools.tables.cells import composed
from planloom.tools.tables.model import ReadOptions
from planloom.tools.tables.sources import Source

Node = dict[str, Any]

_READERS = re.compile(r"read_(?:csv|json|ndjson)(?:_auto)?|read_parquet|parquet_scan")
_GENERATORS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
# The first few reveal the process. The rest build one value of any size, outside DuckDB's memory limit.
_REFUSED = {"getenv", "current_setting", "write_log", "sleep_ms", "json_serialize_plan"}
_REFUSED |= {"list_resize", "array_resize", "bitstring"}
_SIZED = {"repeat", "lpad", "rpad"}
_MAX_SIZE = 1_000
_FILTERS = ("where_clause", "having", "qualify", "filter", "condition")
_MATCHES = {"COMPARE_EQUAL", "COMPARE_IN", "~~", "~~*", "contains", "starts_with", "regexp_matches"}
_MISMATCHES = {"COMPARE_NOTEQUAL", "COMPARE_DISTINCT_FROM", "!~~", "!~~*"}
_FRACTION = re.compile(r"\s*[-+]?[0-9]*\.[0-9]+\s*")
_MAX_WITH_ENTRIES = 24
_DUCKDB_NAMES = {"delim": "delimiter", "sep": "delimiter", "skip": "skip_rows", "dateformat": "date_format"}
_DUCKDB_NAMES |= {"decimal_separator": "decimal", "null_padding": "pad_rows"}


class Statement:
    """One SELECT: its rewritten `tree`, the `params` left to bind, and a source for each mention of a file."""

    def __init__(self, database: DuckDBPyConnection, sql: str, params: Node, options: ReadOptions) -> None:
        self.sources: list[Source] = []
        self.database, self._given, self._options = database, params, options
        self.tree = tree = _parse(database, sql)
        if (before := {n["identifier"].lower() for n in nodes(tree) if "identifier" in n}) != params.keys():
            raise ToolException(
                f"The query has the placeholders {sorted(before)}, but params gives {sorted(params)}. "
                "Write $name or ? with no quotes round it."
            )
        self._visit(tree, set())

    @property
    def params(self) -> Node:
        left = {node["identifier"].lower() for node in nodes(self.tree) if "identifier" in node}
        return {name: composed(self._given[name]) for name in left}

    def sql(self, tree: Node | None = None) -> str:
        """Write the query as it now stands, or another `tree`."""
        found = self.database.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree or self.tree)])
        return str(found.fetchall()[0][0])

    def with_lossy_casts_as(self, expression: str) -> str:
        """Write the query with `expression` in place of each TRY_CAST of a column, and each cast of one to a time.

        In `expression`, `given` is the value and `converted` is its cast. `handled` is true where the query
        looks for the cast's nulls, or has another way to compute them.
        """
        tree = deepcopy(self.tree)
        handled: set[int] = set()
        for node in nodes(tree):
            if node.get("type") == "OPERATOR_IS_NULL":
                handled.add(id(node["children"][0]))
            elif node.get("type") == "OPERATOR_COALESCE":
                computed = [child for child in node["children"] if self._constant(child) is None]
                handled.update(map(id, computed[:-1]))
        for cast in reversed([node for node in nodes(tree) if node.get("class") == "CAST"]):
            is_time = re.search("TIME|INTERVAL", str(cast | {"child": None, "alias": ""}).upper())
            if (is_time or cast.get("try_cast")) and self._constant(cast) is None:
                values = {"given": cast["child"], "converted": cast | {"alias": ""}}
                values["handled"] = self._expression(str(id(cast) in handled))
                guard = self._expression(expression) | {"alias": cast.get("alias", "")}
                for node in [node for node in nodes(guard) if "column_names" in node]:
                    _replace(node, values[node["column_names"][0]])
                _replace(cast, guard)
        return self.sql(tree)

    def spell(self, keys: list[str]) -> list[str]:
        """DuckDB spells a result's keys as the file does, and a plan refers to them as the query does."""
        inner = {id(n) for node in nodes(self.tree) if node.get("class") == "SUBQUERY" for n in nodes(node)}
        items = [i for node in nodes(self.tree) if id(node) not in inner for i in node.get("select_list", ())]
        names = [item["alias"] or item.get("column_names", [""])[-1] for item in items]
        spelled = [next((name for name in names if name.lower() == key.lower()), key) for key in keys]
        return spelled if len(set(spelled)) == len(keys) else keys

    def unquote_fractions(self) -> None:
        """Make '1.5' a number where it is compared with one. DuckDB would round it to the other's type."""
        # A test that GROUP BY repeats is valid only while its copies are alike.
        copies: dict[str, list[Node]] = {}
        for node in nodes(self.tree):
            if any(map(self._fraction, _operands(node))):
                copies.setdefault(
                    re.sub(r"'query_location\w*': \d+", "", str(node | {"alias": ""})), []
                ).append(node)
        for tests in copies.values():
            others = [node for node in _operands(tests[0]) if node["class"] not in ("CONSTANT", "PARAMETER")]
            if not others:
                continue
            written = [dict(test) for test in tests]
            for test in tests:  # Only a number can be less than a number.
                _replace(test, self._expression("x < 0") | {"left": others[0], "alias": test["alias"]})
            with suppress(BinderException):
                self.database.execute(f"DESCRIBE {self.sql()}", self.params)
                for node in (node for test in written for node in _operands(test) if self._fraction(node)):
                    _replace(node, self._expression(self._constant(node)))
            for test, original in zip(tests, written, strict=True):
                _replace(test, original)

    def unmask_exclusions(self, is_label: Callable[[str], object], mark: str) -> str:
        """Make tests such as `region <> 'Total'` ignore `mark`. Return the text that may ask for a row."""
        others = {id(node): composed(str(self._constant(node) or "")) for node in nodes(self.tree)}
        # SELECT 'Total', sum(amount) FROM sales only writes the word.
        selects = [node for node in nodes(self.tree) if node.get("from_table", {}).get("type") != "EMPTY"]
        others |= {id(item): "" for node in selects for item in node.get("select_list", ())}
        for operands in [*_exclusions(self.tree)]:
            operand, *values = sorted(operands, key=lambda node: bool(self._constant(node)))
            if any(is_label(others[id(value)]) for value in values) and "COLLATE" not in str(operand):
                # The cast also lets the test stand on a column of years or dates.
                call = self._expression(f"replace(x::VARCHAR, '{mark}', '')")
                call["arguments"][0]["expression"]["child"] = dict(operand)
                _replace(operand, call)
                others.update((id(node), "") for value in values for node in (value, value.get("child")))
        return " ".join(others.values())

    def separate_uses(self) -> None:
        """Copy a WITH entry for each further use, so that each use mentions its files anew."""
        maps = [node["cte_map"]["map"] for node in nodes(self.tree) if "cte_map" in node]
        found = [(entry["key"].lower(), entry, entries) for entries in maps for entry in entries]
        keys = [key for key, *_ in found]
        if len(set(keys)) < len(keys) or re.search(r"RECURSIVE|SAMPLE|random\(|uuid", self.sql()):
            return  # A copy might not give the same rows.
        for key, entry, entries in reversed(found):
            uses = [node for node in nodes(self.tree) if node.get("table_name", "").lower() == key]
            for use in uses[1 : max(_MAX_WITH_ENTRIES - len(keys), 0)]:
                keys.append(name := f"planloom_with_{len(keys)}")
                entries.insert(entries.index(entry), copy := deepcopy(entry) | {"key": name})
                use.update(table_name=name, qualified_name={"path": [name]}, alias=use["alias"] or key)
                for node, source in product(nodes(copy), [*self.sources]):
                    if node.get("table_name") == source.view and source.table.totals.rows:
                        self._swap(node, source.name, source.options)
                        self.sources[-1].table = source.table

    def _visit(self, node: Any, ctes: set[str]) -> None:
        for child in node if isinstance(node, list) else ():
            self._visit(child, ctes)
        if not isinstance(node, dict):
            return
        ctes = ctes | {entry["key"].lower() for entry in node.get("cte_map", {}).get("map", [])}
        if node.get("type") == "BASE_TABLE":
            if (name := ".".join(node["qualified_name"]["path"])).lower() not in ctes:
                self._swap(node, name, self._options)
        elif node.get("type") == "TABLE_FUNCTION":
            function = (call := node["function"]).get("function_name", "").lower()
            if _READERS.fullmatch(function):
                self._swap(node, *self._reader_arguments(call))
            elif function in _GENERATORS:
                self._visit(call.get("arguments"), ctes)
            else:
                raise ToolException(f"{function}() is not allowed. Name a file, as in FROM 'sales.csv'.")
        else:
            if node.get("class") == "FUNCTION":
                self._check_function(node)
            node.update({key: composed(node[key]) for key in node.keys() & {"text", "column_names"}})
            self._visit([*node.values()], ctes)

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

    def _expression(self, sql: str) -> Node:
        return dict(_parse(self.database, f"SELECT {sql}")["statements"][0]["node"]["select_list"][0])

    def _fraction(self, node: Node) -> bool:
        is_bare = node["class"] == "PARAMETER" or node.get("literal", {}).get("kind") == "STRING"
        return is_bare and isinstance(text := self._constant(node), str) and bool(_FRACTION.fullmatch(text))

    def _constant(self, node: Node) -> Any:
        if node.get("class") == "PARAMETER":
            return self._given[node["identifier"].lower()]
        if node.get("class") == "CAST":
            return self._constant(node["child"])
        if node.get("function_name") == "list_value":
            return [self._constant(argument["expression"]) for argument in node.get("arguments", [])]
        return node.get("literal", {}).get("text")


def _operands(node: Node) -> list[Node]:
    """Give what `node` compares, if it is a comparison."""
    keys = ("left", "right", "input", "lower", "upper")
    found = node.get("children") or [node[key] for key in keys if key in node]
    return found if str(node.get("type")).startswith("COMPARE_") else []


def _replace(node: Node, new: Node) -> None:
    node.clear()
    node.update(new)


def _exclusions(tree: Node) -> Iterator[list[Node]]:
    """Yield the operands of each test that can only leave out what it matches."""
    tests = [(node[key], False) for node in nodes(tree) for key in _FILTERS if node.get(key)]
    # A CASE with 0 or NULL on one side is a filter too.
    for node in (node for node in nodes(tree) if len(node.get("case_checks", ())) == 1):
        for side, negated in ((node["else_expr"], False), (node["case_checks"][0]["then_expr"], True)):
            if side["class"] == "CONSTANT" and side["literal"].get("text", "") in ("", "0"):
                tests.append((node["case_checks"][0]["when_expr"], negated))
    for test, negated in tests:
        kind = test.get("function_name") or test["type"]
        if kind in ("CONJUNCTION_AND", "CONJUNCTION_OR", "OPERATOR_NOT"):
            tests += [(child, negated != (kind == "OPERATOR_NOT")) for child in test["children"]]
        elif kind in (_MATCHES if negated else _MISMATCHES):
            arguments = [argument["expression"] for argument in test.get("arguments", ())]
            yield arguments or test.get("children") or [test["left"], test["right"]]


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


def nodes(value: Any) -> Iterator[Node]:
    """Yield every object in a tree of JSON."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from nodes(child)
