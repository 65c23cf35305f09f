"""Tells a model which table files the working folder has, so that its first plan can name real columns."""

import json
import tempfile
import time
from itertools import islice
from pathlib import Path

from langchain_core.tools import ToolException

from planloom.tools import table_tool
from planloom.tools.folder import walk

# The likeliest to be data come first.
_KINDS = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl", ".ndjson", ".json")
_FILES_SEEN = 5_000
_FILES_LISTED = 20
_COLUMNS_LISTED = 40
_CHARACTERS = 3_000
_SAMPLE_BYTES = 200_000
_SECONDS = 3


def describe_tables(folder: Path) -> str:
    """The files' names, and their columns' names and types. No row is shown."""
    names = [name for name in islice(walk(folder, folder), _FILES_SEEN) if _kind(name) in _KINDS]
    names.sort(key=lambda name: (_KINDS.index(_kind(name)), name.count("/")))
    deadline = time.monotonic() + _SECONDS
    lines: list[str] = []
    for name in names[:_FILES_LISTED]:
        columns = _columns(folder, name) if time.monotonic() < deadline else []
        more = [f"and {len(columns) - _COLUMNS_LISTED} more"] if len(columns) > _COLUMNS_LISTED else []
        line = f"- {_quoted(name)}: {', '.join([*columns[:_COLUMNS_LISTED], *more]) or 'columns not read'}"
        if sum(map(len, lines)) + len(line) <= _CHARACTERS:
            lines.append(line)
    if len(names) > len(lines):
        lines.append(f"- and {len(names) - len(lines):,} more files")
    return "\n".join(["Files that query_table can read, with their columns:", *lines]) if lines else ""


def _kind(name: str) -> str:
    return Path(name).suffix.lower()


def _columns(folder: Path, name: str) -> list[str]:
    try:
        if _kind(name) in (".parquet", ".xlsx") or (folder / name).stat().st_size <= _SAMPLE_BYTES:
            return _describe(folder, name)
        # A text file is read whole for each query, so a large one is described by its first lines.
        with tempfile.TemporaryDirectory() as scratch, (folder / name).open("rb") as file:
            sample = Path(scratch, f"sample{_kind(name)}")
            sample.write_bytes(file.read(_SAMPLE_BYTES).rpartition(b"\n")[0])
            return _describe(sample.parent, sample.name)
    except (ToolException, OSError):
        return []  # A query will meet the same fault, and say which option mends it.


def _describe(folder: Path, name: str) -> list[str]:
    literal = name.replace("'", "''")
    rows = table_tool(folder, timeout=_SECONDS).invoke({"sql": f"DESCRIBE SELECT * FROM '{literal}'"})
    return [f"{_quoted(row['column_name'][:60])} {row['column_type'][:40]}" for row in rows]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
