"""Make a file into a view.

DuckDB's CSV sniffer skips rows and picks date orders without saying so. Text files are therefore read
here, and DuckDB is given a clean copy.
"""

import shutil
from collections import Counter
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

import orjson
from duckdb import DuckDBPyConnection
from langchain_core.tools import ToolException

from planloom.tools.folder import locate, walk
from planloom.tools.tables.cells import is_named_as_text, sample
from planloom.tools.tables.delimited import read_delimited
from planloom.tools.tables.encoding import detect_encoding
from planloom.tools.tables.model import Column, Row, Unreadable, quoted
from planloom.tools.tables.records import read_records
from planloom.tools.tables.statement import Source
from planloom.tools.tables.totals import TOTAL, without_totals
from planloom.tools.tables.workbook import read_workbook
from planloom.tools.text import decode

_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".parquet")
_MAX_TEXT_BYTES = 50_000_000
_MAX_COLUMNS = 2_000


def find_file(root: Path, name: str) -> Path:
    """Return the path of a table file in `root`, or say which ones there are."""
    path = locate(root, name)
    if not path.is_file():
        tables = [file for file in islice(walk(root, root), 5_000) if file.lower().endswith(_SUFFIXES)]
        nearest = ", ".join(map(repr, get_close_matches(name, tables, n=20, cutoff=0))) or "none"
        hint = " Patterns are not allowed: join files with UNION ALL." if set(name) & set("*?[") else ""
        raise ToolException(f"There is no file {name!r}.{hint} Table files in the working folder: {nearest}.")
    if not name.lower().endswith(_SUFFIXES):
        raise ToolException(f"{name!r} is not a table file. Save it as one of: {', '.join(_SUFFIXES)}.")
    return path


def create_view(database: DuckDBPyConnection, source: Source, path: Path, scratch: Path) -> None:
    """Create the view that stands for `source`. Copies that it needs go in `scratch`."""
    copy = scratch / source.view
    try:
        if source.name.lower().endswith(".parquet"):
            # DuckDB would take these characters for a pattern.
            path = shutil.copyfile(path, copy) if set(str(path)) & set("*?[") else path
            query, columns = _parquet(database, source, path)
        else:
            query = _load(database, source, columns := _read(source, path), copy)
    except (Unreadable, orjson.JSONEncodeError) as error:
        raise ToolException(f"Cannot read {source.name!r}: {error}") from None
    database.execute(f"CREATE VIEW {source.view} AS {query}")
    for column in columns:
        if column.type == "VARCHAR" and column.name and not is_named_as_text(column.name, source.options):
            source.texts[column.name] = sample(list(dict.fromkeys(column.cells)))


def _parquet(database: DuckDBPyConnection, source: Source, path: Path) -> tuple[str, list[Column]]:
    """Return the query that reads the file in place, and the first cells of its text columns."""
    query = f"FROM read_parquet({_text(str(path))}, hive_partitioning = false)"
    described = database.execute(f"DESCRIBE {query}").fetchall()
    head = database.execute(f"SELECT coalesce(COLUMNS(*)::VARCHAR, '') {query} LIMIT 1001").fetchall()
    columns = [Column(d[0], [row[i] for row in head]) for i, d in enumerate(described) if d[1] == "VARCHAR"]
    # Only a short report has totals, and with no label a row that adds up is chance.
    if len(head) <= 1000 and any(TOTAL.match(cell or "") for column in columns for cell in column.cells):
        rows = [Row(number, list(cells)) for number, cells in enumerate(head, 1)]
        kept = [row.line for row in without_totals(len(described), rows, source.options, "row")]
        query += f" QUALIFY row_number() OVER () IN {kept}"
    # As in text files, each label gets one Unicode form.
    fields = [f"replace(nfc_normalize({quoted(c.name)}), chr(160), ' ') AS {quoted(c.name)}" for c in columns]
    return f"SELECT * REPLACE ({', '.join(fields)}) {query}" if fields else query, columns


def _read(source: Source, path: Path) -> list[Column]:
    if path.stat().st_size > _MAX_TEXT_BYTES:
        raise Unreadable(f"it is larger than {_MAX_TEXT_BYTES // 10**6} MB. Convert it to Parquet.")
    data, options, suffix = path.read_bytes(), source.options, "." + source.name.lower().rpartition(".")[2]
    text = "" if suffix == ".xlsx" else decode(data, source.name, options.encoding or detect_encoding(data))
    if suffix == ".xlsx":
        columns = read_workbook(data, options)
    elif "json" in suffix:
        columns = read_records(text, options, frames=suffix == ".json")
    else:
        columns = read_delimited(text, options)
    if not 0 < len(columns) <= _MAX_COLUMNS:
        raise Unreadable(f"it has {len(columns):,} columns, and a table needs 1 to {_MAX_COLUMNS:,}.")
    name, count = Counter(column.name.lower() for column in columns).most_common(1)[0]
    if count > 1:
        raise Unreadable(f"{count} columns are named {name!r} (SQL ignores case). Rename one.")
    return columns


def _load(database: DuckDBPyConnection, source: Source, columns: list[Column], copy: Path) -> str:
    """Write the columns to `copy`, and return the query that reads them back with their types."""
    keys = [f"c{index}" for index in range(len(columns))]
    with copy.open("wb") as stream:
        for cells in zip(*(column.cells for column in columns), strict=True):
            stream.write(orjson.dumps(dict(zip(keys, cells, strict=True)), option=orjson.OPT_APPEND_NEWLINE))
    layout = ", ".join(f"{key}: 'VARCHAR'" for key in keys)
    table = f"read_ndjson({_text(str(copy))}, records = true, columns = {{{layout}}})"
    fields = []
    for key, column in zip(keys, columns, strict=True):
        if column.fault:
            # DuckDB evaluates this only for a query that needs the column.
            message = _text(f"Cannot read {source.name!r}: {column.fault}")
            source.faults.append(column.fault)
            value = f"CASE WHEN {key} IS NOT NULL THEN error({message}) ELSE {key} END"
        elif column.type == "JSON":
            shapes = database.execute(f"SELECT json_group_structure({key}::JSON) FROM {table}").fetchall()
            value = f"json_transform({key}, {_text(shapes[0][0])})"
        else:
            value = "NULL" if column.type == "NULL" else f"{key}::{column.type}"
        fields.append(f"{value} AS {quoted(column.name or key)}")
    return f"SELECT {', '.join(fields)} FROM {table}"


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"
