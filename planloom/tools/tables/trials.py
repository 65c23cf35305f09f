"""Decide whether a query gets a file's total rows, by running it on chosen rows and comparing the results.

A mention of a file reads no total rows, unless the result changes when their labels are disguised. Then it
reads them, and each column of the result must be one that the data, or a total, gives without the other.
A test that only leaves a total out sees through the disguise, so it never asks for one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import combinations, filterfalse, zip_longest
from time import monotonic
from typing import Any

from duckdb import Error, InterruptException, OutOfMemoryException
from langchain_core.tools import ToolException

from planloom.tools.tables.cells import looks_like_value
from planloom.tools.tables.model import literal, quoted, show_rows
from planloom.tools.tables.sources import Files, Source
from planloom.tools.tables.statement import Statement, nodes

Rows = list[dict[str, Any]]
_Views = dict[Source, str]  # The query behind each mention that is not to read its data rows alone.

# Put inside words, this defeats = and LIKE but hardly moves a label in a sort. Results are read without it.
_MARK = "\U000f0000"
_INSIDE_WORDS = re.compile(r"(?<=\w\w)(?=\w)|(?=\w\b)")


class Trials:
    """Runs one statement, as often as its total rows need. `fetch` runs SQL on the views as they stand."""

    def __init__(self, statement: Statement, files: Files, fetch: Callable[[str], Rows], timeout: float):
        self._statement, self._files, self._fetch, self._time_left = statement, files, fetch, timeout
        self._results: dict[tuple[str, ...], Rows | Exception] = {}
        self._as_written = statement.sql()
        self._constants = statement.unmask_exclusions(self._named, _MARK)
        if self._named(self._constants):
            statement.separate_uses()
        self._sources = [source for source in statement.sources if source.table.totals.rows]
        self._sql = statement.sql()

    def answer(self) -> Rows:
        """Return the rows that were checked, and leave the views as they were for that run."""
        views = self._wanted()
        rows = self._run(views)
        # Rows that may be data are left out only if that changes nothing.
        kept = dict(views)
        for source in (one for one in self._sources if one.table.totals.doubt):
            kept[source] = self._all(source)
            if self._columns(kept) != self._columns(views):
                raise ToolException(f"Cannot read {source.name!r}: {source.table.totals.doubt}")
        # UNION can put one mention's total into a sum with another's data, so there all are judged as one.
        is_stacked = any("setop_type" in node or "union_all" in node for node in nodes(self._statement.tree))
        for source in [] if isinstance(rows, Exception) else [*views][: 1 if is_stacked else None]:
            if self._mixes(views, self._sources if is_stacked else [source]):
                raise ToolException(
                    f"The query names a total of {source.name!r}, and may count it together with its parts. "
                    f"{show_rows([*source.table.totals.rows.values()][:3], 'row')} Pass "
                    'total_rows="drop" to leave totals out, or total_rows="keep" if the query keeps them apart.'
                )
        self._show(views)
        for source in views:
            source.table = self._files.table(source, with_totals=True)
        if isinstance(rows, Exception):
            raise rows
        keys = [*rows[0]] if rows else []
        if self._sql != self._as_written:  # A column with no alias is named after its SQL.
            found = self._statement.database.execute(f"DESCRIBE {self._as_written}", self._statement.params)
            keys = [name for name, *_ in found.fetchall()]
        names = self._statement.spell(keys)
        return [dict(zip(names, row.values(), strict=True)) for row in rows]

    def _named(self, text: str) -> list[Source]:
        """Find the mentions with a label that `text` may mean. Two letters, as in LIKE '%al%', are chance."""
        words = set(re.findall(r"[^\W\d]{2,}", text.casefold())) - {"grand"}  # As in Grand Rapids.
        labels = {s: " ".join(s.table.totals.labels).casefold() for s in self._statement.sources}
        parts = {word for word in words if len(word) > 2 or not word.isascii()}
        return [s for s, own in labels.items() if any(p in own for p in parts) or words & {*own.split()}]

    def _is_own(self, label: str) -> bool:
        """Tell whether the query writes `label` on a row of its own making, and every test finds that row."""
        tests = [found.end() - 1 for found in re.finditer(re.escape(f" = {literal(label)}"), self._sql)]
        spoiled = (self._columns({}, self._sql[:end] + _MARK + self._sql[end:]) for end in tests)
        return 0 < len(tests) < self._sql.count(literal(label)) and self._columns({}) not in spoiled

    def _wanted(self) -> _Views:
        """Find the mentions whose totals the query tells by their labels. In a join it takes two, or all."""
        named = [s for s in self._named(self._constants) if not any(map(self._is_own, s.table.totals.labels))]
        wanted: _Views = {}
        for group in (*combinations(named, 1), *combinations(named, 2), named):
            rest = [source for source in group if source not in wanted]
            plain, disguised = ({s: self._disguised(s, m, copies=True) for s in rest} for m in ("", _MARK))
            if rest and self._columns(wanted | plain) != self._columns(wanted | disguised):
                wanted |= {source: self._all(source) for source in rest}
        return wanted

    def _mixes(self, views: _Views, group: list[Source]) -> bool:
        """Tell whether some column of the result needs both a total and another row of these mentions."""
        # Totals with different labels are tried apart, since one may be the sum of the others.
        levels: defaultdict[str | None, dict[Source, list[int]]] = defaultdict(lambda: defaultdict(list))
        for source in views.keys() & group:
            for place, row in source.table.totals.rows.items():
                levels[" ".join(filterfalse(looks_like_value, row.cells))][source].append(place)
        data = self._columns({source: view for source, view in views.items() if source not in group})
        # Totals that change nothing are not counted, as when one mention's total only removes another's.
        if (result := self._columns(views)) in (data, self._columns({})):
            return False
        disguised = self._columns(views | {s: self._disguised(s, _MARK) for s in views.keys() & group})
        picks = [{s: _pick(self._all(s), levels[label][s]) for s in group} for label in [None, *levels]]
        empty, *totals = (self._columns(views | pick) for pick in picks)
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

    def _disguised(self, source: Source, mark: str, *, copies: bool = False) -> str:
        """Give all the rows, with `mark` in the labels of the totals."""
        table, labels = self._files.table(source, with_totals=True), sorted(source.table.totals.labels)
        if not (names := [*map(quoted, table.texts)]) or not labels:
            return table.query
        cases = " ".join(f"WHEN {literal(s)} THEN {literal(_INSIDE_WORDS.sub(mark, s))}" for s in labels)
        fields = ", ".join(f"CASE trim({name}) {cases} ELSE {name} END AS {name}" for name in names)
        rows = f"SELECT * REPLACE ({fields}) FROM ({table.query})"
        # Without a copy of each total with no figures, `name = 'Total' OR n > 5` would not need the label.
        bare = f"SELECT {', '.join(names)} FROM ({_pick(rows, [*source.table.totals.rows])})"
        return f"{rows} UNION ALL BY NAME {bare}" if copies else rows

    def _columns(self, views: _Views, sql: str = "") -> list[Counter[str]]:
        """Give the values of each column in no order. All failures are alike, and unlike any rows."""
        rows = self._run(views, sql)
        if isinstance(rows, Exception):
            return [Counter(["failed"])]
        return [Counter(map(_comparable, column)) for column in zip(*map(dict.values, rows), strict=True)]

    def _run(self, views: _Views, sql: str = "") -> Rows | Exception:
        key = (sql, *(views.get(source, "") for source in self._sources))
        if key not in self._results:
            if self._time_left < 0:
                raise InterruptException
            start = monotonic()
            self._show(views)
            try:
                self._results[key] = self._fetch(sql or self._sql)
            except (InterruptException, OutOfMemoryException):
                raise
            except (Error, ToolException) as error:
                self._results[key] = error
            self._time_left -= monotonic() - start
        return self._results[key]

    def _show(self, views: _Views) -> None:
        for source in self._sources:
            query = views.get(source, source.table.query)
            self._statement.database.execute(f"CREATE OR REPLACE VIEW {source.view} AS {query}")


def _pick(query: str, places: list[int]) -> str:
    return f"FROM ({query}) QUALIFY row_number() OVER () IN {places}"


def _comparable(value: Any) -> str:
    """Write a value without the mark, and without the noise that the order of a sum leaves in a float."""
    return f"{value:.13g}" if type(value) in (int, float) else repr(value).replace(repr(_MARK)[1:-1], "")
