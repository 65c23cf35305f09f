"""Make a file into a query that reads it.

DuckDB's CSV sniffer skips rows and picks date orders without saying so. Text files are therefore read
here, and DuckDB is given a clean copy.
"""

import shutil
from collections import Counter
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from itertools import islice
from pathlib import Path

import orjson
from duckdb import DuckDBPyConnection
from langchain_core.tools import ToolException

from planloom.tools.folder import locate, walk
from planloom.tools.tables.cells import sample
from planloom.tools.tables.delimited import read_delimited
from planloom.tools.tables.encoding import detect_encoding
from planloom.tools.tables.model import Column, ReadOptions, Row, Totals, Unreadable, literal, quoted
from planloom.tools.tables.records import read_records
from planloom.tools.tables.totals import TOTAL, margin_label, split_totals
from planloom.tools.tables.workbook import read_workbook
from planloom.tools.text import decode

_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".parquet")
_MAX_TEXT_BYTES = 50_000_000
_MAX_COLUMNS = 2_000


@dataclass
class Table:
    """A file as it was read, with no total rows unless they were to be kept."""

    query: str
    totals: Totals
    faults: dict[str, str]
    texts: dict[str, list[str]]  # Some values of each text column.
    other_tables: list[str]


@dataclass(eq=False)
class Source:
    """One mention of a file in a query, and the name of the view that stands for it."""

    view: str
    name: str
    options: ReadOptions
    table: Table = field(init=False)


def _find_file(root: Path, name: str) -> Path:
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


class Files:
    """Reads the files of one query, each only once. Copies that they need go in `scratch`."""

    def __init__(self, database: DuckDBPyConnection, root: Path, sources: list[Source], scratch: Path):
        self.paths = {source.name: _find_file(root, source.name) for source in sources}
        self._database, self._scratch = database, scratch
        self._tables: dict[tuple[str, str, bool], Table] = {}

    def table(self, source: Source, *, with_totals: bool = False) -> Table:
        key = (source.name, source.options.model_dump_json(), with_totals)
        try:
            return self._tables.get(key) or self._tables.setdefault(key, self._make(source, with_totals))
        except (Unreadable, orjson.JSONEncodeError) as error:
            raise ToolException(f"Cannot read {source.name!r}: {error}") from None

    def _make(self, source: Source, with_totals: bool) -> Table:
        name, path, options = source.name, self.paths[source.name], source.options
        copy = self._scratch / str(len(self._tables))
        if with_totals:
            options = options.model_copy(update={"total_rows": "keep", "pad_rows": True})
        if name.lower().endswith(".parquet"):
            # DuckDB would take these characters for a pattern.
            path = shutil.copyfile(path, copy) if set(str(path)) & set("*?[") else path
            query, columns, totals = _parquet(self._database, path, options)
        else:
            columns, totals = _read(name, path, options)
            for column in columns:  # The word Total among years or dates makes their column text.
                if with_totals and column.name not in self.table(source).faults:
                    column.fault = None
            query = _load(self._database, name, columns, copy)
        texts = {c.name: sample([*dict.fromkeys(c.cells)]) for c in columns if c.type == "VARCHAR" and c.name}
        faults = {c.name: c.fault for c in columns if c.fault}
        return Table(query, totals, faults, texts, columns[0].other_tables if columns else [])


def _parquet(db: DuckDBPyConnection, path: Path, options: ReadOptions) -> tuple[str, list[Column], Totals]:
    """Return the query that reads the file in place, the first cells of its text columns, and its totals."""
    query, totals = f"FROM read_parquet({literal(str(path))}, hive_partitioning = false)", Totals()
    described = db.execute(f"DESCRIBE {query}").fetchall()
    head = db.execute(f"SELECT coalesce(COLUMNS(*)::VARCHAR, '') {query} LIMIT 1001").fetchall()
    columns = [Column(d[0], [row[i] for row in head]) for i, d in enumerate(described) if d[1] == "VARCHAR"]
    # Only a short report has totals, and with no label a row that adds up is chance.
    rows = [Row(number, list(cells)) for number, cells in enumerate(head, 1)]
    has_total = any(TOTAL.match(cell or "") for column in columns for cell in column.cells)
    if len(rows) <= 1000 and (has_total or margin_label(rows)):
        rows, totals = split_totals(rows, options, "row")
        query += f" QUALIFY row_number() OVER () IN {[row.line for row in rows]}"
    # As in text files, each label gets one Unicode form.
    fields = [f"replace(nfc_normalize({quoted(c.name)}), chr(160), ' ') AS {quoted(c.name)}" for c in columns]
    return f"SELECT * REPLACE ({', '.join(fields)}) {query}" if fields else query, columns, totals


def _read(name: str, path: Path, options: ReadOptions) -> tuple[list[Column], Totals]:
    if path.stat().st_size > _MAX_TEXT_BYTES:
        raise Unreadable(f"it is larger than {_MAX_TEXT_BYTES // 10**6} MB. Convert it to Parquet.")
    data, suffix = path.read_bytes(), "." + name.lower().rpartition(".")[2]
    if suffix == ".xlsx":
        columns, totals = read_workbook(data, options)
    else:
        read = partial(read_records, frames=suffix == ".json") if "json" in suffix else read_delimited
        columns, totals = read(decode(data, name, options.encoding or detect_encoding(data)), options)
    if not 0 < len(columns) <= _MAX_COLUMNS:
        raise Unreadable(f"it has {len(columns):,} columns, and a table needs 1 to {_MAX_COLUMNS:,}.")
    heading, count = Counter(column.name.lower() for column in columns).most_common(1)[0]
    if count > 1:
        raise Unreadable(f"{count} columns are named {heading!r} (SQL ignores case). Rename one.")
    return columns, totals


def _load(database: DuckDBPyConnection, name: str, columns: list[Column], copy: Path) -> str:
    """Write the columns to `copy`, and return the query that reads them back with their types."""
    keys = [f"c{index}" for index in range(len(columns))]
    with copy.open("wb") as stream:
        for cells in zip(*(column.cells for column in columns), strict=True):
            stream.write(orjson.dumps(dict(zip(keys, cells, strict=True)), option=orjson.OPT_APPEND_NEWLINE))
    layout = ", ".join(f"{key}: 'VARCHAR'" for key in keys)
    table = f"read_ndjson({literal(str(copy))}, records = true, columns = {{{layout}}})"
    fields = []
    for key, column in zip(keys, columns, strict=True):
        if column.fault:
            # DuckDB evaluates this only for a query that needs the column.
            message = literal(f"Cannot read {name!r}: {column.fault}")
            value = f"CASE WHEN {key} IS NOT NULL THEN error({message}) ELSE {key} END"
        elif column.type == "JSON":
            shapes = database.execute(f"SELECT json_group_structure({key}::JSON) FROM {table}").fetchall()
            value = f"json_transform({key}, {literal(shapes[0][0])})"
        else:
            value = "NULL" if column.type == "NULL" else f"{key}::{column.type}"
        fields.append(f"{value} AS {quoted(column.name or key)}")
    return f"SELECT {', '.join(fields)} FROM {table}"
