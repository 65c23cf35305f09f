"""Decide whether a query gets a file's total rows, by running it on chosen rows and comparing the results.

A mention of a file reads no total rows, unless the result changes when their labels are disguised. Then it
reads them, and each column of the result must be one that the data, or a total, gives without the other.
"""

import re
from collections import Counter
from collections.abc import Callable
from itertools import combinations, filterfalse, zip_longest
from time import monotonic
from typing import Any

from duckdb import DuckDBPyConnection, Error, InterruptException, OutOfMemoryException
from langchain_core.tools import ToolException

from planloom.tools.tables.cells import looks_like_value
from planloom.tools.tables.model import Source, literal, quoted, show_rows
from planloom.tools.tables.sources import Files
from planloom.tools.tables.statement import Statement, nodes

Rows = list[dict[str, Any]]
_Fetch = Callable[[], Rows]
_Views = dict[Source, str]  # The query behind each mention that is not to read its data rows alone.

# Put inside words, this defeats = and LIKE but hardly moves a label in a sort. Results are read without it.
_MARK = "\U000f0000"
_INSIDE_WORDS = re.compile(r"(?<=\w\w)(?=\w)|(?=\w\b)")


class Trials:
    """Runs one statement, as often as its total rows need. `fetch` runs it on the views as they stand."""

    def __init__(
        self, database: DuckDBPyConnection, statement: Statement, files: Files, fetch: _Fetch
    ) -> None:
        self._database, self._statement, self._files, self._fetch = database, statement, files, fetch
        self._sources = [source for source in statement.sources if source.table.totals.rows]
        self._results: dict[tuple[str, ...], Rows | Exception] = {}
        self._shown: _Views = {}

    def answer(self, timeout: float) -> Rows:
        """Return the rows that were checked, and leave the views as they were for that run."""
        self._time_left = timeout
        wanted = self._wanted()
        views = {source: self._all(source) for source in wanted}
        rows = self._run(views)
        # Rows that may be data are left out only if that changes nothing.
        kept = dict(views)
        for source in (one for one in self._sources if one.table.totals.doubt):
            kept[source] = self._all(source)
            if self._columns(kept) != self._columns(views):
                raise ToolException(f"Cannot read {source.name!r}: {source.table.totals.doubt}")
        # UNION can put one mention's total into a sum with another's data, so there all are judged as one.
        is_stacked = any("setop_type" in node or "union_all" in node for node in nodes(self._statement.tree))
        for source in [] if isinstance(rows, Exception) else wanted[: 1 if is_stacked else None]:
            if self._mixes(views, self._sources if is_stacked else [source]):
                raise ToolException(
                    f"The query names a total of {source.name!r}, and may count it together with its parts. "
                    f"{show_rows([*source.table.totals.rows.values()][:3], 'row')} Pass "
                    'total_rows="drop" to leave totals out, or total_rows="keep" if the query keeps them apart.'
                )
        self._show(views)
        for source in wanted:
            source.table = self._files.table(source, with_totals=True)
        if isinstance(rows, Exception):
            raise rows
        return rows

    def _wanted(self) -> list[Source]:
        """Find the mentions whose totals the query tells by their labels. In a join it takes two, or all."""
        words = set(re.findall(r"\w{2,}", self._statement.constants().casefold())) if self._sources else set()
        labels = {source: " ".join(source.table.totals.labels).casefold() for source in self._sources}
        named = [source for source in labels if any(word in labels[source] for word in words)]
        wanted: _Views = {}
        for group in (*combinations(named, 1), *combinations(named, 2), named):
            rest = [source for source in group if source not in wanted]
            plain, disguised = (wanted | {s: self._probe(s, mark) for s in rest} for mark in ("", _MARK))
            if rest and self._columns(plain) != self._columns(disguised):
                wanted |= {source: self._all(source) for source in rest}
        return list(wanted)

    def _mixes(self, views: _Views, group: list[Source]) -> bool:
        """Tell whether some column of the result needs both a total and another row of these mentions."""

        levels = {source: _levels(source) for source in group if source in views}

        def columns_with(label: str | None) -> list[Counter[str]]:
            places = {source: levels.get(source, {}).get(label, []) for source in group}
            return self._columns(views | {s: _pick(self._all(s), places[s]) for s in group})

        result = self._columns(views)
        data = self._columns({source: view for source, view in views.items() if source not in group})
        if result == data:
            return False
        empty = columns_with(None)
        disguised = self._columns(views | {s: self._disguised(s, _MARK) for s in levels})
        # Totals with different labels are tried apart, since one may be the sum of the others.
        totals = [columns_with(label) for label in set().union(*levels.values())]

        every = zip_longest(result, data, empty, disguised, *totals, fillvalue=Counter[str]())
        for column, of_data, of_none, unnamed, *of_totals in every:
            side_by_side = sum((one - of_none for one in of_totals), of_data)
            # A total stands alone only where its label is the cause, and it has pushed no row out.
            is_total = column in of_totals and column not in (of_none, unnamed)
            if column not in (of_data, side_by_side) and not (is_total and column.total() >= of_data.total()):
                return True
        return False

    def _all(self, source: Source) -> str:
        return self._files.table(source, with_totals=True).query

    def _disguised(self, source: Source, mark: str) -> str:
        """Give all the rows, with `mark` in the labels of the totals."""
        labels, rows = sorted(source.table.totals.labels), f"FROM ({self._all(source)})"
        cases = " ".join(
            f"WHEN {literal(one)} THEN {literal(_INSIDE_WORDS.sub(mark, one))}" for one in labels
        )
        fields = [f"CASE trim({name}) {cases} ELSE {name} END AS {name}" for name in self._texts(source)]
        return f"SELECT * REPLACE ({', '.join(fields)}) {rows}" if fields else rows

    def _probe(self, source: Source, mark: str) -> str:
        """Add a copy of each total with no figures, or `name = 'Total' OR n > 5` would not need the label."""
        rows, fields = self._disguised(source, mark), ", ".join(self._texts(source))
        copies = _pick(rows, [*source.table.totals.rows])
        return f"{rows} UNION ALL BY NAME SELECT {fields} FROM ({copies})" if fields else rows

    def _texts(self, source: Source) -> list[str]:
        return [quoted(name) for name in self._files.table(source, with_totals=True).texts]

    def _columns(self, views: _Views) -> list[Counter[str]]:
        """Give the values of each column in no order. All failures are alike, and unlike any rows."""
        rows = self._run(views)
        if isinstance(rows, Exception):
            return [Counter(["failed"])]
        return [Counter(map(_comparable, column)) for column in zip(*map(dict.values, rows), strict=True)]

    def _run(self, views: _Views) -> Rows | Exception:
        key = tuple(views.get(source, "") for source in self._sources)
        if key not in self._results:
            if self._time_left < 0:
                raise InterruptException
            start = monotonic()
            self._show(views)
            try:
                self._results[key] = self._fetch()
            except (InterruptException, OutOfMemoryException):
                raise
            except (Error, ToolException) as error:
                self._results[key] = error
            self._time_left -= monotonic() - start
        return self._results[key]

    def _show(self, views: _Views) -> None:
        for source in self._sources:
            if (query := views.get(source, source.table.query)) != self._shown.get(
                source, source.table.query
            ):
                self._database.execute(f"CREATE OR REPLACE VIEW {source.view} AS {query}")
        self._shown = dict(views)


def _pick(query: str, places: list[int]) -> str:
    return f"FROM ({query}) QUALIFY row_number() OVER () IN {places}"


def _levels(source: Source) -> dict[str | None, list[int]]:
    """Group the places of the total rows by their words."""
    levels: dict[str | None, list[int]] = {}
    for place, row in source.table.totals.rows.items():
        levels.setdefault(" ".join(filterfalse(looks_like_value, row.cells)), []).append(place)
    return levels


def _comparable(value: Any) -> str:
    """Write a value without the mark, and without the noise that the order of a sum leaves in a float."""
    return f"{value:.13g}" if type(value) in (int, float) else repr(value).replace(repr(_MARK)[1:-1], "")
