"""What the readers are told, and what they hand back."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field


class ReadOptions(BaseModel, extra="forbid"):
    """How to read a file. Each option is needed only when an error asks for it."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    skip_rows: int | None = Field(default=None, ge=0)
    skip_footer: int | None = Field(default=None, ge=0)
    total_rows: Literal["drop", "keep"] | None = None
    pad_rows: bool | None = None
    column_names: list[str] | None = None
    text_columns: list[str] | None = None
    null_values: list[str] | None = None
    sheet: str | None = None


class Row(NamedTuple):
    """A row that is not blank, and the line of its file or sheet where it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


def show_rows(rows: list[Row], unit: str = "line") -> str:
    """Quote rows in an error, so that its reader can choose an option without opening the file."""
    return " ".join(f"{unit.title()} {row.line}: {str(row.cells)[:120]}." for row in rows if row.line)


def quoted(name: str) -> str:
    """Write a column's name for SQL."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Write text for SQL."""
    return "'" + text.replace("'", "''") + "'"


@dataclass
class Column:
    """A column's cells, as text that DuckDB casts to `type`.

    A column with a `fault` fails only the queries that use it, so that one odd column does not lock
    up the rest of its file.
    """

    name: str
    cells: list[str | None] = field(repr=False)
    type: str = "VARCHAR"
    fault: str | None = None
    other_tables: list[str] = field(default_factory=list)  # Lists in a JSON file that may be the rows meant.


@dataclass
class Totals:
    """The rows of a file that seem to be totals, by their place among its data rows, from 1."""

    rows: dict[int, Row] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)  # The words in them that no other row has.
    doubt: str | None = None  # What to tell the caller, if they may be data after all.


class Unreadable(Exception):
    """A file cannot be read as it is. The message gives the cause and the fix, but not the file's name."""
