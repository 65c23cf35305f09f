"""`query_table`: read-only SQL over the table files of one folder."""

import os
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, tool
from pydantic import BaseModel

from planloom.options import require_number
from planloom.tools.folder import existing_folder
from planloom.tools.tables.model import ReadOptions

__all__ = ["query_table", "table_tool"]


class _Sql(BaseModel):
    sql: str
    params: dict[str, Any] | list[Any] | None = None


class _Query(ReadOptions, _Sql):
    # Pydantic lists the last base's fields first, so a model reads `sql` before the rare options.
    pass


def table_tool(
    folder: str | os.PathLike[str] | None = None, *, max_rows: int = 10_000, timeout: float = 30
) -> BaseTool:
    """Make a `query_table` tool for `folder`, or for the working folder at the time of each call.

    A result of more than `max_rows` rows, or a query that runs for more than `timeout` seconds, is an error.
    """
    root = None if folder is None else existing_folder(folder)
    require_number("max_rows", max_rows, least=1)
    require_number("timeout", timeout, least=0.001, whole=False)

    @tool(args_schema=_Query)
    def query_table(
        sql: str, params: dict[str, Any] | list[Any] | None = None, **options: Any
    ) -> list[dict[str, Any]]:
        """Run one read-only DuckDB SELECT over CSV, TSV, XLSX, JSON or Parquet files in the working
        folder, and return a list of rows: `SELECT region, sum(amount) AS total FROM 'sales.csv'
        WHERE year = $year GROUP BY 1`. Put values in `params`. `DESCRIBE 'sales.csv'` lists columns.
        A cell of 9% is 0.09. Leave the other arguments out unless an error asks for one."""
        # Importing DuckDB is slow, and many runs never query a table.
        from planloom.tools.tables.engine import run_query

        pairs = enumerate(params, 1) if isinstance(params, list) else (params or {}).items()
        named = {str(key).lstrip("$").lower(): value for key, value in pairs}
        here = root or Path.cwd().resolve()
        return run_query(here, sql, named, ReadOptions(**options), max_rows=max_rows, timeout=timeout)

    query_table.description = " ".join(query_table.description.split())
    query_table.metadata = {"side_effects": False}
    return query_table


query_table = table_tool()
