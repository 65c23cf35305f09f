"""Find total rows, which would double every sum. Arithmetic finds them in any language."""

import math
import re
import statistics
from collections.abc import Callable, Collection
from functools import cache, partial
from itertools import accumulate, chain, pairwise

from planloom.tools.tables.cells import composed, is_missing, looks_like_value
from planloom.tools.tables.model import ReadOptions, Row, Totals, show_rows
from planloom.tools.tables.numbers import read_number

# A label is a second witness: it lets a total be dropped unasked, and betrays one that does not add up.
TOTAL = re.compile(
    r"\b(?:(?:grand |sub-?)?totals?|sum|summe|gesamt(?:summe)?|totale|totaal|итого)\b"
    r"|合计|总计|小计|合計|總計",
    re.IGNORECASE,
)
# These are enough only beside a near sum. They tell 10, 20 and their total from 10, 20 and 30.
_HINT = re.compile(
    r"^(?:(?:over)?all|totalt|sum[am]\w?|somm?[ae]?|insgesamt|razem|ogółem|celkem|spolu|ukupno|skupaj|összesen|kokku"
    r"|yhteensä|i alt|toplam|jumlah|tổng|всего|разом|всього|общо|σύνολο|المجموع|סה.כ|कुल|รวม|합계|총계|計)(?!\w)"
    rf"|{TOTAL.pattern}",
    re.IGNORECASE,
)
_AVERAGE = re.compile(
    r"\b(?:averages?|avg|mean|durchschnitt|mittelwert|moyenne|promedio)\b\.?|平均值?", re.IGNORECASE
)
_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    r"min(?:imum)?|lowest": min,
    r"max(?:imum)?|highest": max,
    "median": statistics.median,
    "count": len,
}
# A currency, a person and a grade have these names too.
_ALSO_DATA = re.compile(r"ALL|(?i:sum[am]\w?|somm?[ae]?|average)")
_TRIM = ":： *"
_WORD = re.compile(r"[^\W\d]{2,}|[^\W\d\x00-\x7f]")


def split_totals(
    rows: list[Row], options: ReadOptions, unit: str, *, headed: bool = False
) -> tuple[list[Row], Totals]:
    """Set totals apart from the data, and the first row too if it may be a heading (`headed`)."""
    if options.total_rows == "keep" or not rows:
        return rows, Totals()
    sums = _Sums(rows)
    suspects, is_sure = _suspects(rows, sums) if any(row.filled > 1 for row in rows) else (sums.lone(), False)
    suspects |= {0} if headed else set()
    data = [row for index, row in enumerate(rows) if index not in suspects]
    if options.total_rows or not suspects:
        return data, Totals()
    found = {index + 1: rows[index] for index in sorted(suspects)}
    words = {pair for row in found.values() for pair in enumerate(row.cells) if _WORD.search(pair[1])}
    words.difference_update(pair for row in data for pair in enumerate(row.cells))
    shown = [*found.values()]
    lines = ", ".join(str(row.line) for row in shown[:20]) + (" and more" if shown[20:] else "")
    kinds = "headings or totals" if headed else "totals"
    doubt = (
        f"there seem to be {kinds} among the data, by their sums or their labels, at {unit} {lines}. "
        f'{show_rows(shown[:3], unit)} Pass total_rows="drop" to leave them out, or total_rows="keep" if they '
        "are data. Leave out other figures under a total, such as an average, with skip_footer."
    )
    labels = {composed(cell).strip() for _, cell in words}
    return data, Totals(found, labels, None if is_sure and len(found) == 1 else doubt)


def _suspects(rows: list[Row], sums: "_Sums") -> tuple[set[int], bool]:
    """Find the totals. Only a last row that is called a total and adds up leaves no doubt."""
    suspects, last, is_sure = sums.find(), len(rows) - 1, False
    above: dict[str, int] = {}
    for index, row in enumerate(rows):
        label = next(filter(None, row.cells), "")
        named, bare = TOTAL.search(label), TOTAL.fullmatch(label.strip(_TRIM))
        if index == last and named and sums.agreeing(last, 0, last):
            suspects.add(index)
            is_sure = bool(bare)
        elif bare or (
            named and (row.filled < rows[index - 1].filled or _ends_a_section(label, index, above, sums))
        ):
            suspects.add(index)
        name = label.strip(_TRIM).casefold()
        if row.filled <= rows[above.get(name, index)].filled:
            above[name] = index
    # A total may be a little off, and its label in any column, as is Total beside Men and Women in statistics.
    names = set(filter(_HINT.search, {cell for row in rows for cell in row.cells if len(cell) < 50}))
    called = {index for index, row in enumerate(rows) if names.intersection(row.cells)}
    plain = {i for i in called if any(map(_HINT.fullmatch, rows[i].cells[1:]))}
    average = {last} if _AVERAGE.fullmatch(rows[-1].cell(0).strip(_TRIM)) else set()
    for group in (plain, called - plain, called - suspects, called & {last} if rows[-1].cell(0) else {last}):
        if len(group) <= max(len(rows) / 3, 1) and sums.nearly(group, without=suspects | average):
            suspects |= group
    suspects |= _means(rows, sums, suspects)
    suspects |= _statistics(rows, sums, suspects)
    if sums.columns and (margin := margin_label(rows)):
        # No arithmetic can check a pivot's margin, which is taken from rows that the file does not have.
        # But a label that may be data needs figures that could be means.
        column = next(index for index, cell in enumerate(rows[-1].cells) if margin in cell)
        is_alone = all(row.cell(column) != rows[-1].cell(column) for row in rows[:-1])
        rest = suspects | {last}
        if (
            (is_alone and not _ALSO_DATA.fullmatch(margin))
            or sums.nearly({last}, without=rest, times=len(rows) - len(rest))
            or sums.ends_in_between(once=is_alone and margin.lower() in ("all", "average"))
        ):
            suspects = rest
    return suspects, is_sure


def _ends_a_section(label: str, index: int, above: dict[str, int], sums: "_Sums") -> bool:
    """Tell whether a total is named for its section, as Total Rent and Total for Rent are for Rent.

    `above` gives each earlier label's emptiest row. A heading has fewer cells than its total, or else the rows from
    it on add up. Colgate and Colgate Total pass neither test.
    """
    name = TOTAL.sub("", label).strip(_TRIM).casefold()
    starts = (above[part] for part in (name, name.partition(" ")[2]) if part and part in above)
    return any(
        sums.rows[start].filled < sums.rows[index].filled
        or (index - start > 1 and sums.agreeing(index, start, index, least=1))
        for start in starts
    )


def _means(rows: list[Row], sums: "_Sums", totals: set[int]) -> set[int]:
    """Find the rows that are called an average, in any column, and hold the mean of their group or of all."""
    labels = set(filter(_AVERAGE.search, {cell for row in rows for cell in row.cells if len(cell) < 50}))
    called = [index for index, row in enumerate(rows) if labels.intersection(row.cells)]
    last = len(rows) - 1
    # A last row that alone has no name may be a mean too.
    if (
        not rows[last].cell(0)
        and all(row.cell(0) for row in rows[:-1])
        and not _WORD.search("".join(rows[last].cells))
    ):
        called.append(last)
    aside = totals.union(called)
    groups = {b: [i for i in range(a + 1, b) if i not in totals] for a, b in pairwise([-1, *called])}
    # Among many rows with the grade Average, one may hold a mean by chance. So every group must end in its own.
    if groups.get(last) == []:
        del groups[last]
    if len(groups) > 1 and all(sums.is_mean(index, parts) for index, parts in groups.items()):
        return set(called)
    found: set[int] = set()
    for index in (i for i in called if i == 0 or i >= last - 4):
        # Max and Min may follow a mean, but so may Poor follow the grade Average.
        own = set(range(index, last + 1)) if index else {0}
        is_grade = any(labels.intersection(rows[i].cells[1:], rows[index].cells) for i in set(called) - own)
        if not is_grade and sums.is_mean(index, {*range(len(rows))} - own - aside):
            found |= own
    return found


def _statistics(rows: list[Row], sums: "_Sums", totals: set[int]) -> set[int]:
    """Find the last rows, from the first that is named for a statistic of the rows above it and holds that."""
    for index in range(max(len(rows) - 6, 2), len(rows)):
        label = next(filter(None, rows[index].cells), "").strip(_TRIM + ".")
        for name, statistic in _STATISTICS.items():
            if re.fullmatch(name, label, re.IGNORECASE) and sums.holds(
                index, statistic, {*range(index)} - totals
            ):
                return set(range(index, len(rows)))
    return set()


def margin_label(rows: list[Row]) -> str | None:
    """Give the label of the last row, if it is one such as All or Mean and the row is not plainly a record."""
    cells = rows[-1].cells if rows[1:] else []
    # A unit may stand in every row, and a figure may have letters.
    own = [i for i, cell in enumerate(cells) if {row.cell(i) for row in rows[:-1]} - {""} != {cell}]
    own = [i for i in own if cells[i] and not is_missing(cells[i])]
    names = [i for i in own if _WORD.search(cells[i]) and not looks_like_value(cells[i])]
    if not names or any(read_number(cells[i], ".") is None for i in own if i < names[0]):
        return None  # A record may begin with its date.
    # In JSON, a label of two levels is ('All', '').
    label, *rest = (cells[i].strip(_TRIM + "()[],'\"") for i in names)
    before, may_be_data = "".join(cells[: names[0]]), _ALSO_DATA.fullmatch(label)
    is_bare = all(_HINT.search(cell) or _AVERAGE.fullmatch(cell) or cell[:1].isdigit() for cell in rest)
    if (may_be_data and _WORD.search(before)) or ((may_be_data or before) and not is_bare):
        return None
    return label if _HINT.fullmatch(label) or _AVERAGE.fullmatch(label) else None


class _Series:
    """The numbers of one column, with running sums so that any stretch of it adds up in one step."""

    def __init__(self, cells: list[str], mark: str) -> None:
        self.numbers = list(map(cache(partial(read_number, mark=mark)), cells))
        self.values = [float(number or 0) for number in self.numbers]
        self.unit = 0.1 ** max(len((number or "").partition(".")[2]) for number in self.numbers[:20])
        self.sums = list(accumulate(self.values, initial=0.0))
        self.counts = list(accumulate(map(bool, self.values), initial=0))
        # Among years, or copies of one number, every row is near the mean.
        self.varies = len(own := set(self.values) - {0}) > 1 and not own <= set(range(1900, 2100))

    def is_sum(self, index: int, start: int, stop: int, times: int, least: int) -> bool:
        """Tell whether the rows from `start` to `stop` add up to `times` the row at `index`."""
        value, parts = self.values[index], self.counts[stop] - self.counts[start]
        gap = abs((self.sums[stop] - self.sums[start]) / times - value)
        # The parts may have been rounded after they were added. A sum of all the rest is seldom chance.
        whole, number = parts > 2 and stop - start == len(self.values) - 1, self.numbers[index] or ""
        if not value or parts < least or gap > abs(value) / (99 if whole else 900):
            return False
        precise = len(number) >= 5 if "." in number else _digits(number) >= 5
        unit = max(precise * 0.1 ** len(number.partition(".")[2]), whole * self.unit)
        return gap <= unit * math.sqrt(parts) + abs(value) * 1e-9


class _Sums:
    """Finds the rows that are sums of other rows. The further from the end, the more proof one needs."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.columns: list[list[_Series]] = []
        sample = rows[:20] + rows[-20:]
        for index in range(max(len(row.cells) for row in sample)):
            # 1.200 can be read in two ways, and either may be the one that adds up.
            # A workbook's own numbers have points, whatever `decimal` says of its text.
            readings = {tuple(read_number(row.cell(index), mark) for row in sample): mark for mark in ".,"}
            if most := max(sum(map(bool, reading)) for reading in readings):
                cells = [row.cell(index) for row in rows]
                fitting = [mark for reading, mark in readings.items() if sum(map(bool, reading)) == most]
                self.columns.append([_Series(cells, mark) for mark in fitting])

    def find(self) -> set[int]:
        """Look for totals under their parts, and then above them, where a pivot table puts them."""
        if (last := len(self.rows) - 1) < 2:
            return set()
        # With subtotals among them, the other rows add up to twice the grand total.
        for total, start, stop in ((last, 0, last), (0, 1, last + 1)):
            if self.agreeing(total, start, stop, times=2):
                for order in (range(start, stop), range(start, stop)[::-1]):
                    if len(found := self.subtotals(order, least=1)) > 1 and order[-1] in found:
                        return {total, *found}
        # Subtotals are believed on little proof when they run on to the end of the table.
        for order in (range(last + 1), range(last, -1, -1)):
            if len(found := self.subtotals(order)) > 1 and order[-1] in found:
                return found
        # An average or a tax may follow the total.
        for index in range(last, max(last - 4, 1), -1):
            if self.is_total(index, 0, index, least=2 if index == last else 3):
                return {index}
        if self.is_total(0, 1, last + 1, sure=last < 3):
            return {0}
        found = self.subtotals(range(last + 1), sure=True)
        return {*found, last} if found and self.agreeing(last, 0, last, times=2) else found

    def lone(self) -> set[int]:
        """Find the total of a single column, which has no label. That 10 and 20 make 30 is chance."""
        last = len(self.rows) - 1
        numbers = self.agreeing(last, 0, last)
        return {last} if any(len(n) > 1 and (last > 2 or _digits(n) > 1) for n in numbers) else set()

    def subtotals(self, order: range, *, least: int = 2, sure: bool = False) -> set[int]:
        """Find, in `order`, each row that is the sum of `least` or more rows since the one before."""
        found, first = set(), order[0]
        for index in order:
            start, stop = (first, index) if order.step > 0 else (index + 1, first + 1)
            if self.is_total(index, start, stop, sure=sure, least=least):
                found.add(index)
                first = index + order.step
        return found

    def is_total(self, index: int, start: int, stop: int, *, sure: bool = False, least: int = 2) -> bool:
        numbers = self.agreeing(index, start, stop, least=least)
        if not numbers or not _stands_out(self.rows[index], self.rows[start]):
            return False
        if sure:
            return 2 * len(numbers) >= len(self.columns) and sum(map(_digits, numbers)) >= 3
        # That 1 and 2 make 3 is chance, as is a table of 10, 20 and 30, or one small sum among many numbers.
        own = sum(bool(readings[0].values[index]) for readings in self.columns)
        if 2 * len(numbers) <= own and max(map(len, numbers)) < 2:
            return False
        steps = {3 * s.values[0] for s in chain.from_iterable(self.columns) if len(self.rows) == 3}
        is_chance = sum(map(len, numbers)) < 2 or steps.issuperset(map(float, numbers))
        return stop - start != 2 or not is_chance or not self.rows[index].cells[0]

    def nearly(self, indexes: set[int], *, without: set[int], times: int = 1) -> bool:
        """Tell whether, in some column, the other rows add up to about `times` these."""
        every = [s for s in chain.from_iterable(self.columns) if any(s.values[i] for i in indexes)]
        for series in [series for series in every if series.varies] or every:
            own, skipped = (sum(series.values[i] for i in some) for some in (indexes, indexes | without))
            if own and math.isclose(own * times, series.sums[-1] - skipped, rel_tol=0.05):
                return True
        return False

    def holds(self, index: int, statistic: Callable[[list[float]], float], parts: Collection[int]) -> bool:
        """Tell whether the row at `index` has figures, and each is this statistic of its column's `parts`."""
        agrees = [
            any(
                math.isclose(series.values[index], statistic(values))
                for series in readings
                if (values := [series.values[i] for i in parts if series.numbers[i]])
            )
            for readings in self.columns
            if any(series.numbers[index] for series in readings)
        ]
        return bool(agrees) and all(agrees)

    def is_mean(self, index: int, parts: Collection[int]) -> bool:
        """Tell whether, in some column, the row at `index` holds the mean of `parts`, however it was rounded."""
        every = [series for series in chain.from_iterable(self.columns) if series.values[index]]
        for series in [series for series in every if series.varies] or every:
            values = [series.values[i] for i in parts if series.numbers[i]]
            places = len((series.numbers[index] or "").partition(".")[2].rstrip("0"))
            is_near = partial(math.isclose, series.values[index], rel_tol=0.005, abs_tol=0.501 * 0.1**places)
            # A spreadsheet leaves empty cells out of a mean, and a person may count them as zero.
            if values[1:] and any(is_near(sum(values) / count) for count in (len(values), len(parts))):
                return True
        return False

    def ends_in_between(self, *, once: bool) -> bool:
        """Tell whether the last row lies among the others as a mean does: `once`, or in all of several columns."""
        columns = [[s.values for s in own] for own in self.columns if own[0].varies and own[0].values[-1]]
        fits = [any(min(v[:-1]) <= v[-1] <= max(v[:-1]) for v in readings) for readings in columns]
        return any(fits) if once else len(fits) > 1 and all(fits)

    def agreeing(self, index: int, start: int, stop: int, times: int = 1, least: int = 2) -> list[str]:
        """Return the numbers in the row at `index` that are sums of the rows from `start` to `stop`."""
        found = ([s for s in own if s.is_sum(index, start, stop, times, least)] for own in self.columns)
        return [max(s.numbers[index] or "" for s in readings) for readings in found if readings]


def _stands_out(row: Row, other: Row) -> bool:
    """Tell whether a row has a word or a gap of its own. One that differs only in its id is data."""
    pairs = [(cell, other.cell(index)) for index, cell in enumerate(row.cells)]
    worded = (cell for pair in pairs if _WORD.findall(pair[0]) != _WORD.findall(pair[1]) for cell in pair)
    return any(b and not a for a, b in pairs) or not all(looks_like_value(w) or is_missing(w) for w in worded)


def _digits(number: str) -> int:
    """Count the digits that are unlikely to agree by chance: 1200 has two."""
    return len(re.sub(r"\D", "", number).strip("0"))
