"""Run one query in a database of its own, which can open only the files that the query names."""

import math
import re
import tempfile
import threading
from base64 import b64encode
from datetime import date, time
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
from langchain_core.tools import ToolException

from planloom.tools.tables.model import ReadOptions, quoted
from planloom.tools.tables.ranking import check_casts, check_ranking
from planloom.tools.tables.sources import Files, Source
from planloom.tools.tables.statement import Statement, nodes
from planloom.tools.tables.trials import Rows, Trials

_MEMORY_MB = 512
_MAX_CHARACTERS = 10_000_000
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": f"{_MEMORY_MB}MB",
    "temp_directory": "",
    "threads": 2,
}
# A plan may start dozens of queries at once, and each has a memory limit of its own.
_SLOTS = threading.BoundedSemaphore(4)
# Python needs pytz for the first of these, and would turn the months of the second into days.
_AS_TEXT = re.compile(r"TIMESTAMP WITH TIME ZONE|\bINTERVAL\b")


def run_query(
    root: Path, sql: str, params: dict[str, Any], options: ReadOptions, *, max_rows: int, timeout: float
) -> Rows:
    """Return the rows of `sql` over the files in `root`, or raise a ToolException that says why not."""
    with (
        _SLOTS,
        tempfile.TemporaryDirectory(prefix="planloom-") as scratch,
        duckdb.connect(config=_CONFIG) as database,
    ):
        ready: list[Source] = []
        try:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            statement = Statement(database, sql, params, options)
            files = Files(database, root, statement.sources, Path(scratch))
            database.execute("SET allowed_paths = ?", [[str(path) for path in files.paths.values()]])
            database.execute("SET allowed_directories = ?", [[scratch]])
            database.execute(f"SET max_execution_time = {math.ceil(timeout * 1000)}")
            database.execute("SET enable_external_access = false; SET lock_configuration = true")
            for source in statement.sources:
                source.table = files.table(source)
                database.execute(f"CREATE VIEW {source.view} AS {source.table.query}")
                ready.append(source)
            _check_counts(statement)
            statement.unquote_fractions()
            fetch = partial(_fetch, database, statement.params, max_rows)
            rows = Trials(statement, files, fetch, timeout).answer()
            check_casts(statement)
            check_ranking(statement)
            return rows
        except duckdb.InterruptException:
            raise ToolException(f"The query ran for more than {timeout:g} seconds and was stopped.") from None
        except (duckdb.OutOfMemoryException, MemoryError):
            raise ToolException(f"The query needs more than {_MEMORY_MB} MB of memory.") from None
        except duckdb.Error as error:
            raise ToolException(_explain(error, ready, database)) from None
        except RecursionError:
            raise ToolException("The query is nested too deeply.") from None
        except OSError as error:
            raise ToolException(f"A file cannot be read: {error}") from None


def _check_counts(statement: Statement) -> None:
    """Refuse to count the wrapper of a JSON list. Other queries show the nesting, or fail on a column."""
    functions = {str(node.get("function_name")).lower() for node in nodes(statement.tree)}
    if functions & {"count", "count_star"} and not functions & {"unnest", "json_each", "json_tree"}:
        joins = [node for node in nodes(statement.tree) if node.get("type") == "JOIN"]
        joined = {join[side].get("table_name") for join in joins for side in ("left", "right")}
        for source in statement.sources:
            if source.table.other_tables and source.view not in joined:
                raise ToolException(f"Cannot count the rows of {source.name!r}. {_choose_list(source)}")


def _choose_list(source: Source) -> str:
    return f"To read a list inside it as the table, pass sheet, one of {source.table.other_tables[:20]}."


def _fetch(database: duckdb.DuckDBPyConnection, params: dict[str, Any], max_rows: int, sql: str) -> Rows:
    database.execute(sql, params)
    types = {column[0]: str(column[1]) for column in database.description}
    if len(types) < len(database.description):
        names = [column[0] for column in database.description]
        raise ToolException(f"The result repeats a column name: {names}. Give each its own with AS.")
    if any(map(_AS_TEXT.search, types.values())):
        fields = ", ".join(f"{_fetchable(quoted(n), kind)} AS {quoted(n)}" for n, kind in types.items())
        database.execute(f"SELECT {fields} FROM ({sql})", params)
    rows: Rows = []
    size = 0
    while (row := database.fetchone()) is not None:
        size += len(str(row))
        if len(rows) == max_rows or size > _MAX_CHARACTERS:
            limit = f"{max_rows:,} rows" if len(rows) == max_rows else f"{_MAX_CHARACTERS:,} characters"
            raise ToolException(f"The result has more than {limit}. Aggregate, filter or add LIMIT.")
        rows.append({name: _plain(value, name) for name, value in zip(types, row, strict=True)})
    return rows


def _fetchable(name: str, kind: str) -> str:
    if kind == "TIMESTAMP WITH TIME ZONE":
        return f"replace({name}::VARCHAR, ' ', 'T') || ':00'"
    return f"{name}::{_AS_TEXT.sub('VARCHAR', kind)}" if _AS_TEXT.search(kind) else name


def _plain(value: Any, column: str) -> Any:
    match value:
        case float() if not math.isfinite(value):
            fix = "Divide by nullif(x, 0), or filter with isfinite(x)"
            raise ToolException(f"The column {column!r} holds {value}, as after a division by zero. {fix}.")
        case None | bool() | int() | float() | str():
            return value
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case date() | time():
            return value.isoformat()
        case bytes():
            return b64encode(value).decode()
        case list() | tuple():
            return [_plain(item, column) for item in value]
        case dict():
            return {str(_plain(key, column)): _plain(item, column) for key, item in value.items()}
    return str(value)


def _explain(error: duckdb.Error, sources: list[Source], database: duckdb.DuckDBPyConnection) -> str:
    """Give DuckDB's message, with the columns that a model needs to write a better query."""
    if not sources:
        return str(error)[:2_000]
    # The quoted line would be the rewritten query, which its author has never seen.
    message = str(error).partition("\n\nLINE ")[0].partition("\n\tCandidate functions")[0][:2_000]
    if (start := message.find("Cannot read ")) >= 0:
        return message[start:]
    for source in {source.table.query: source for source in sources}.values():
        if isinstance(error, duckdb.BinderException | duckdb.ConversionException):
            columns = database.execute(f"DESCRIBE {source.view}").fetchall()
            listed = ", ".join(f"{quoted(name)} {kind}" for name, kind, *_ in columns)
            message += f"\nThe columns of {source.name!r} are: {listed[:4_000]}."
            message += "".join(f"\nNote {fault}" for fault in [*source.table.faults.values()][:5])
            message += f"\n{_choose_list(source)}" if source.table.other_tables else ""
    return message
