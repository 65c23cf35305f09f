"""Plain JSON values: making them from anything, writing them as text, and fingerprinting them."""

import base64
import dataclasses
import datetime
import enum
import hashlib
import json
import math
import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence, Set
from typing import Any

from pydantic import BaseModel

from planloom.errors import InputError

# The checkpoint serializer gives up at about 250 levels, and records wrap a result in several more.
MAX_VALUE_DEPTH = 100
_INT64 = range(-(2**63), 2**63)
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def clean_text(text: str) -> str:
    """Replace NUL and lone surrogates, which PostgreSQL and JSON clients refuse."""
    return text if text.isascii() and "\x00" not in text else _UNSTORABLE.sub("\ufffd", text)


def to_json(value: Any, max_size: float = math.inf) -> Any:
    """Copy `value` as plain JSON, so that a resumed run sees exactly what a fresh one sees.

    Raises `InputError` as soon as the copy passes `max_size` characters, so an endless generator or a
    huge shared structure is refused in bounded memory.
    """
    return Copier(max_size).copy(value, 0)


class ValueTooLargeError(InputError):
    """A value is too long or too deep to keep."""


class Copier:
    """Copies values as `to_json` does, under one limit for them all.

    `check` is called after each item of an iterator, and can raise to stop reading it.
    """

    def __init__(self, max_size: float, check: Callable[[], None] = lambda: None) -> None:
        self._max_size = max_size
        self._check = check
        self._size = 0
        self._open: set[int] = set()

    def copy(self, value: Any, depth: int) -> Any:
        if type(value) is str:
            self._grow(len(value) + 4)
            return clean_text(value)
        self._grow(4)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, enum.Enum):
            return self.copy(value.value, depth)
        if isinstance(value, str):
            return self.copy(str.__str__(value), depth)
        if isinstance(value, int):
            return int(value) if int(value) in _INT64 else self.copy(_digits(value), depth)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else json.dumps(float(value))
        if depth > MAX_VALUE_DEPTH:
            raise ValueTooLargeError(f"the value is nested more than {MAX_VALUE_DEPTH} levels deep")
        if id(value) in self._open:
            return "<circular reference>"
        self._open.add(id(value))
        try:
            return self._copy_object(value, depth + 1)
        finally:
            self._open.discard(id(value))

    def _copy_object(self, value: Any, depth: int) -> Any:
        if type(value) is list:
            return [self.copy(item, depth) for item in value]
        if isinstance(value, dict | Mapping):
            return self._copy_mapping(value, depth)
        if isinstance(value, bytes | bytearray | memoryview):
            return self.copy(_decode(bytes(value)), depth)
        if isinstance(value, Set):
            return _in_order([self.copy(item, depth) for item in value])
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return self._copy_mapping(value._asdict(), depth)
        if isinstance(value, Iterator):
            return self._copy_iterator(value, depth)
        if isinstance(value, Sequence) or type(value) is type({}.values()):
            return [self.copy(item, depth) for item in value]
        return self.copy(_simplify(value), depth)

    def _copy_iterator(self, value: Iterator[Any], depth: int) -> list[Any]:
        items = []
        try:
            for item in value:
                self._check()
                items.append(self.copy(item, depth))
        finally:
            if isinstance(value, Generator):  # One that is stopped early lets go of what it holds.
                value.close()
        return items

    def _copy_mapping(self, value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        copied: dict[str, Any] = {}
        for key, item in value.items():
            name = as_text(self.copy(key, depth))
            while name in copied:  # 1 and "1" are two keys in Python and one in JSON.
                name += "'"
            copied[name] = self.copy(item, depth)
        return copied

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > self._max_size:
            raise ValueTooLargeError(
                f"the value is larger than {self._max_size:,.0f} characters (max_result_size)"
            )


def _simplify(value: Any) -> Any:
    """Take an object one step closer to JSON."""
    if isinstance(value, type):
        return repr(value)
    if isinstance(value, BaseModel):
        return value.model_dump()
    if hasattr(type(value), "__custom_root_type__"):  # A model of Pydantic 1, which is slow to import.
        dumped = value.dict(by_alias=True)  # As its schema has it, and as it is read back.
        return dumped.get("__root__", dumped)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if hasattr(type(value), "columns") and hasattr(value, "to_dict"):  # a pandas DataFrame
        return _rows(value)
    if hasattr(type(value), "tolist"):  # NumPy's scalars and arrays
        kind = str(value.dtype) if type(value).__module__ == "numpy" and hasattr(value, "dtype") else ""
        # Python has no nanoseconds, so `tolist` would give a bare count of them.
        listed = (value.astype(kind.replace("[ns]", "[us]")) if kind.endswith("[ns]") else value).tolist()
        if type(listed) is not type(value):
            return listed
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _rows(frame: Any) -> list[dict[Any, Any]]:
    """A DataFrame's rows, each led by its labels. Bare numbers are row numbers as a rule, and are no column."""
    if not hasattr(frame, "index"):  # Polars
        return list(frame.to_dicts())
    if not getattr(frame.columns, "is_unique", True):  # As after a join. `to_dict` keeps only the last.
        columns: list[Any] = []
        for column in frame.columns:
            while column in columns:
                column = f"{column}_"
            columns.append(column)
        frame = frame.set_axis(columns, axis=1)
    rows: list[dict[Any, Any]] = frame.to_dict("records")
    names, labels = list(frame.index.names), frame.index.tolist()
    if names == [None] and all(type(label) is int for label in labels):
        return rows
    labelled = []
    for label, row in zip(labels, rows or [{}] * len(labels), strict=True):
        lead = {}
        for level, (name, part) in enumerate(zip(names, label if len(names) > 1 else [label], strict=True)):
            key = name if name is not None else f"level_{level}" if len(names) > 1 else "index"
            while key in lead or (key in row and repr(row[key]) != repr(part)):
                key = f"{key}_"
            lead[key] = part
        labelled.append(lead | row)
    return labelled


def labels_left_out(value: Any) -> list[Any] | None:
    """The index of a pandas Series or DataFrame, where it says something that the value's JSON lacks."""
    if not (
        hasattr(type(value), "index") and hasattr(type(value), "to_dict") and hasattr(value.index, "names")
    ):
        return None
    labels: list[Any] = value.index.tolist()
    are_numbers = list(value.index.names) == [None] and all(type(label) is int for label in labels)
    if are_numbers:
        return None if labels == list(range(len(labels))) else labels
    return None if hasattr(type(value), "columns") else labels


def parsed(value: Any) -> Any:
    """The object or list that a text holds as JSON. Any other value is given back as it is."""
    if not isinstance(value, str) or not re.match(r"\s*[\[{]", value):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def _digits(number: int) -> str:
    try:
        return str(int(number))
    except ValueError:  # Python refuses to write more than 4,300 decimal digits.
        return hex(number)


def _decode(data: bytes) -> str:
    try:
        if b"\x00" not in data:
            return data.decode()
    except UnicodeDecodeError:
        pass
    return "base64:" + base64.b64encode(data).decode()


def bytes_in(text: str) -> bytes | None:
    """The bytes that `to_json` writes as this `"base64:..."`. `None` for any other text."""
    if not text.startswith("base64:"):
        return None
    try:
        data = base64.b64decode(text.removeprefix("base64:"))
    except ValueError:
        return None
    return data if _decode(data) == text else None


def _in_order(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=as_text)


def as_text(value: Any) -> str:
    """Write a JSON value as text: a string as it is, anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_json(value: Any) -> str:
    """Write a JSON value in as few characters as possible, for a model to read."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def shorten(text: str, limit: int) -> str:
    """Cut text to about `limit` characters, and say that it was cut."""
    if len(text) <= limit + 30:
        return text
    return f"{text[:limit]}…[cut, {len(text)} chars in all]"


def preview(value: Any) -> str:
    """The start of any value, to quote in a message."""
    return shorten(as_json(to_json(value)), 60)


def digest(*values: Any) -> str:
    """Fingerprint JSON values. Key order does not count, and 2 equals 2.0."""
    text = _CANONICAL.encode(values)
    if ".0" in text or "e+" in text:
        text = _CANONICAL.encode(_whole_numbers(values))
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return value
