"""Read JSON and JSON Lines into columns."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from planloom.tools.tables.cells import Typist, is_missing
from planloom.tools.tables.model import Column, ReadOptions, Row, Totals, Unreadable
from planloom.tools.tables.totals import split_totals

_SPACE = re.compile(r"\s*")
# Python and pandas write NaN for a missing number.
_CONSTANTS = {"NaN": None, "Infinity": math.inf, "-Infinity": -math.inf}
_MAX_CELLS = 20_000_000
_USUAL_KEYS = {"data", "result", "results", "items", "records", "rows", "value", "content", "features"}
_ASIDE = re.compile(
    r"_?(?:links|meta|metadata|paging|pagination|pageable|sort|filters|facets|tags|schema"
    r"|(?:next|prev|previous|cursors?)(?:_?(?:page|cursor|token|url|link|offset))*)"
)


def read_records(text: str, options: ReadOptions, *, frames: bool) -> tuple[list[Column], Totals]:
    """Read a list of objects, an object that wraps one such list, one object to a line, or a data frame."""
    others: list[str] = []
    records = _documents(text)
    # In JSON Lines an object is a record, even if it is the only one and holds a list.
    if len(records) == 1 and (frames or options.sheet or not isinstance(records[0], dict)):
        records, others = _unwrap(records[0], options.sheet, frames)
    if not records:
        raise Unreadable("there are no records, so there are no columns to query.")
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise Unreadable(f'record {number} is not an object. A table is a list such as [{{"a": 1}}].')
    names = dict.fromkeys(name for record in records for name in record)
    if len(names) * len(records) > _MAX_CELLS:
        raise Unreadable(f"its {len(names):,} different keys make more than {_MAX_CELLS:,} cells.")
    rows = [Row(n, [_text(record.get(name)) or "" for name in names]) for n, record in enumerate(records, 1)]
    rows, totals = split_totals(rows, options, "record")
    typist = Typist(options, [row.line for row in rows], "record")
    columns = [_column(key, [records[n - 1].get(key) for n in typist.places], typist) for key in names]
    return [replace(column, other_tables=others) for column in columns], totals


def _documents(text: str) -> list[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_CONSTANTS.get)
    documents, position = [], 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            document, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise Unreadable(f"{place} is not valid JSON ({error.msg}). Correct the file.") from None
        except (RecursionError, ValueError):
            raise Unreadable("it is nested too deeply, or holds a number that is too long.") from None
        documents.append(document)
    return documents


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise Unreadable(f"an object has the key {twice!r} twice. Remove one.")
    return found


def _unwrap(document: Any, sheet: str | None, frames: bool) -> tuple[list[Any], list[str]]:
    """Give the records. If no list is plainly the table, give the document and the paths of its lists."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document], []
    lists = dict(_lists(document))
    if sheet in lists:
        return lists[sheet], []
    filled = [path for path in lists if lists[path]]
    if sheet and len(filled) > 1:
        raise Unreadable(f"it has no list {sheet!r}. Pass sheet, one of {[*lists][:20]}.")
    # An empty or nested list may be the table too, as on an API's last page, beside a list of links.
    outer = [path for path in filled if path in document]
    if len(outer) == 1 and (outer[0].lower() in _USUAL_KEYS or not _has_rival(outer[0], document, lists)):
        rows, peers = lists[outer[0]], [path for path in lists if _claim(path) == 2]
        return rows, [] if all(len(lists[path]) <= len(rows) for path in peers) else [*lists]
    # A frame may have lists in its cells. Unlike a wrapper's, its parts have keys in common.
    keys = [set(part) if isinstance(part, dict) else set() for part in document.values()]
    may_be_frame = frames and (not filled or (len(keys) > 1 and set.intersection(*keys)))
    records = _data_frame(document, sheet) if may_be_frame else None
    return (records, []) if records else ([document], [*lists] if frames else [])


def _has_rival(name: str, document: dict[str, Any], lists: dict[str, list[Any]]) -> bool:
    """Tell whether another part of `document` may be the table, as well as its list `name`."""
    claim = _claim(name)
    # The others are empty or lie deeper. Beside a list that may be the rows, deeper ones need a usual name.
    rivals = {path for path in lists if path.lower() in _USUAL_KEYS or claim < 2 or path in document}
    for key, value in document.items():
        has_rows = isinstance(value, list) and bool(value) and isinstance(value[0], list)
        # Under data, or beside links or errors, the rows may be null or have any shape.
        may_be_rows = (key == "data" or claim < _claim(key) == 2) and isinstance(value, list | dict | None)
        if has_rows or may_be_rows:
            rivals.add(key)
    return any(_claim(path) >= max(claim, 1) for path in rivals - {name})


def _claim(path: str) -> int:
    """Rank a list by its name: complaints, then what describes a page, then what may be its rows."""
    key = path.partition(".")[0].lower()
    return 0 if key.startswith(("error", "warning", "failure")) else 1 if _ASIDE.fullmatch(key) else 2


def _lists(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield each empty list or list of objects that is inside no other list, with its path."""
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _lists(value, f"{prefix}{key}.")
        elif isinstance(value, list) and (not value or isinstance(value[0], dict)):
            yield prefix + key, value


def _data_frame(document: dict[str, Any], sheet: str | None) -> list[dict[str, Any]] | None:
    """Read the shapes in which pandas writes a table, other than a list of records."""
    parts, kinds = list(document.values()), set(map(type, document.values()))
    if kinds == {list} and document.keys() - {"index"} == {"columns", "data"}:
        names, rows = list(map(str, document["columns"])), document["data"]
        labels = document.get("index", range(len(rows)))
        fits = all(isinstance(row, list) and len(row) == len(set(names)) == len(names) for row in rows)
        if not fits or len(labels) != len(rows):
            raise Unreadable('"data" needs one cell for each distinct name in "columns" and each "index".')
        records = [dict(zip(names, row, strict=True)) for row in rows]
    elif kinds == {list} and len(parts) > 1 and len(set(map(len, parts))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    elif kinds == {dict} and _are_alike(parts):
        labels = list(dict.fromkeys(key for part in parts for key in part))
        if _is_keyed_by_row(document, sheet):
            labels, records = list(document), parts
        else:
            records = [{name: part.get(label) for name, part in document.items()} for label in labels]
    else:
        return None
    if list(map(str, labels)) == list(map(str, range(len(records)))):
        return records
    name = "index" if all("index" not in record for record in records) else "_index"
    return [{name: label, **record} for label, record in zip(labels, records, strict=True)]


def _are_alike(parts: list[dict[str, Any]]) -> bool:
    """Tell the rows or columns of a table, which share most keys or all mix kinds, from a wrapper's parts."""
    counts = Counter(key for part in parts for key in part)
    shared = sum(count for count in counts.values() if count > 1)
    return len(parts) == 1 or 2 * shared > counts.total() or _mixing(part.values() for part in parts) == 2


def _is_keyed_by_row(document: dict[str, dict[str, Any]], sheet: str | None) -> bool:
    """Tell {row: {column: value}} from pandas' default, {column: {row: value}}."""
    if sheet in ("rows", "columns"):
        return sheet == "rows"
    if all(key.isdecimal() for part in document.values() for key in part):
        return False
    if list(document) == list(map(str, range(len(document)))):
        return True
    # A column holds one kind of value, where a row mixes text and numbers.
    across = defaultdict(list)
    for part in document.values():
        for key, value in part.items():
            across[key].append(value)
    outer, inner = _mixing(part.values() for part in document.values()), _mixing(across.values())
    if outer == inner and len(document) > 1:
        raise Unreadable(
            f"its keys, such as {next(iter(document))!r}, may name rows or columns. "
            "Pass sheet = 'rows' or sheet = 'columns'."
        )
    return outer > inner


def _mixing(groups: Iterable[Iterable[Any]]) -> int:
    """Tell whether none (0), some (1) or all (2) of `groups` hold both text and other values. N/A is neither."""
    mixed = [len({isinstance(v, str) for v in group if _has_value(v)}) > 1 for group in groups]
    return any(mixed) + all(mixed)


def _has_value(cell: Any) -> bool:
    return not is_missing(cell) if isinstance(cell, str) else cell is not None


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _column(name: str, values: list[Any], typist: Typist) -> Column:
    kinds = set(map(type, values))
    if kinds & {list, dict}:
        return Column(name, [None if value is None else json.dumps(value) for value in values], "JSON")
    column = Column(name, list(map(_text, values)))
    # Many exports quote their numbers, in any style. Those with no quotes have JSON's own.
    if str not in kinds:
        plain = typist.options.model_copy(update={"decimal": ".", "date_format": None})
        typist = Typist(plain, typist.places, typist.unit)
    typist.type_all([column], usual_mark=None)
    return column
