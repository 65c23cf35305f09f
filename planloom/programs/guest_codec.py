"""Writes values as JSON, and reads them back, inside the sandbox. It is sent there as text, never imported.

A value that JSON has no form for is `{"$py": kind, "value": ...}`.
"""

import collections
import datetime
import json
import math
import re
from typing import Any

TAG = "$py"

texts: dict[int, tuple[Any, str]] = {}
"""Each value that arrived as JSON text, by its id, with that text."""


class Match:
    """Stands for an `re.Match` from an earlier statement, since the real one cannot be made again."""

    def __init__(self, parts: dict[str, Any]) -> None:
        self.parts = parts
        self.string = parts["string"]

    def __getitem__(self, group: Any) -> Any:
        return self.parts["named"][group] if isinstance(group, str) else self.parts["groups"][group]

    def __repr__(self) -> str:
        return f"<re.Match object; span={self.span()}, match={self[0]!r}>"

    def group(self, *groups: Any) -> Any:
        return tuple(self[group] for group in groups) if len(groups) > 1 else self[groups[0] if groups else 0]

    def groups(self, default: Any = None) -> Any:
        return tuple(default if text is None else text for text in self.parts["groups"][1:])

    def groupdict(self, default: Any = None) -> Any:
        return {name: default if text is None else text for name, text in self.parts["named"].items()}

    def span(self, group: int = 0) -> Any:
        return tuple(self.parts["spans"][group])

    def start(self, group: int = 0) -> Any:
        return self.span(group)[0]

    def end(self, group: int = 0) -> Any:
        return self.span(group)[1]


def tagged(kind: str, value: Any) -> dict[str, Any]:
    return {TAG: kind, "value": value}


def verbatim(value: Any) -> Any:
    """The JSON text that the value arrived as, if it has not changed since. Otherwise the value."""
    is_unchanged = id(value) in texts and repr(json.loads(texts[id(value)][1])) == repr(value)
    return texts[id(value)][1] if is_unchanged else value


def readable(value: Any) -> Any:
    r"""As `verbatim`, for text that may be read or searched: `Jos\u00e9` has its letter back, and is the same JSON."""
    text = verbatim(value)
    if text is value or "\\u" not in text:
        return text
    parts = re.split(r"(\\\\|\\u(?![dD][89a-fA-F]|00[0-7])[0-9a-fA-F]{4})", text)
    for index in range(1, len(parts), 2):
        parts[index] = chr(int(parts[index][2:], 16)) if parts[index][1] == "u" else parts[index]
    return "".join(parts)


def encode(value: Any, seen: dict[int, str] | None = None, path: str = "") -> Any:
    """With `seen`, a container that is met again is written as the path where it first was."""
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        return value if abs(value) < 2**63 else tagged("int", hex(value))
    if kind is float:
        return value if math.isfinite(value) else tagged("float", repr(value))
    is_counter = kind.__name__ == "Counter"
    if kind not in (list, dict, set, tuple, frozenset) and not is_counter:
        return encode_object(value)
    if seen is not None and kind not in (tuple, frozenset):
        if id(value) in seen:
            return tagged("same", seen[id(value)])
        seen[id(value)] = path
    if is_counter:
        return tagged("counter", {"keys": encode(list(value)), "values": encode(list(value.values()))})
    text = verbatim(value)
    if text is not value and seen is None:
        return tagged("json", text)
    items = [
        item if type(item) is str else encode(item, seen, path if seen is None else f"{path}/{index}")
        for index, item in enumerate(value.values() if kind is dict else value)
    ]
    # Text cannot say that one of its parts was met before.
    if text is not value and json.dumps({TAG: "same"})[:-1] not in json.dumps(items):
        return tagged("json", text)
    if kind is not dict:
        return items if kind is list else tagged(kind.__name__, items)
    if TAG in value or not all(type(key) is str for key in value):
        return tagged("dict", {"keys": [encode(key) for key in value], "values": items})
    return dict(zip(value, items))  # noqa: B905


def encode_object(value: Any) -> Any:
    name = type(value).__name__
    if name in ("date", "datetime", "time"):
        return tagged(name, value.isoformat())
    if name == "timedelta":
        return tagged(name, [value.days, value.seconds, value.microseconds])
    if name == "timezone":
        return tagged(name, value.utcoffset(None).total_seconds())
    if name == "bytes":
        return tagged(name, value.hex())
    if name == "range":
        return tagged(name, [int(bound) for bound in repr(value)[6:-1].split(",")])
    if name == "Pattern":
        return tagged("pattern", [value.pattern, value.flags])
    if name == "Match":
        groups = [value.group(0), *value.groups()]
        spans = [list(value.span(index)) for index in range(len(groups))]
        return tagged(
            "match", {"string": value.string, "groups": groups, "named": value.groupdict(), "spans": spans}
        )
    if name in ("dict_keys", "dict_items"):
        return tagged("keys", encode(list(value)))
    if name == "dict_values":
        return encode(list(value))
    if name in ("map", "filter", "chain") or name.endswith("iterator"):
        return tagged("iterator", encode(list(value)))
    if isinstance(value, BaseException):
        text = value.args[0] if isinstance(value, KeyError) and value.args else str(value)
        return tagged("error", [name, str(text)])
    return tagged("lost", repr(value))


def decode(value: Any, seen: dict[str, Any] | None = None, path: str = "") -> Any:
    if type(value) is list:
        return fill([], None, value, seen, path)
    if type(value) is not dict:
        return value
    if TAG not in value:
        return fill({}, list(value), value.values(), seen, path)
    kind, inner = value[TAG], value["value"]
    if kind == "same" and seen is not None:
        return seen[inner]
    if kind == "dict":
        return fill({}, decode(inner["keys"]), inner["values"], seen, path)
    if kind == "tuple":
        return tuple(fill([], None, inner, seen, path))
    made = json.loads(inner) if kind == "json" else decode_object(kind, inner)
    if kind == "json":
        texts[id(made)] = (made, inner)
    if seen is not None:
        seen[path] = made
        if kind == "json":
            note_parts(made, seen, path)
    return made


def note_parts(value: Any, seen: dict[str, Any], path: str) -> None:
    """Another variable may hold a part of a value that was saved as text."""
    for index, item in enumerate(value.values() if type(value) is dict else value):
        if type(item) is dict or type(item) is list:
            seen[f"{path}/{index}"] = item
            note_parts(item, seen, f"{path}/{index}")


def fill(container: Any, keys: Any, values: Any, seen: dict[str, Any] | None, path: str) -> Any:
    if seen is not None:
        seen[path] = container
    items = [
        item if type(item) is str else decode(item, seen, path if seen is None else f"{path}/{index}")
        for index, item in enumerate(values)
    ]
    if keys is None:
        container.extend(items)
    else:
        container.update(dict(zip(keys, items)))  # noqa: B905
    return container


def decode_object(kind: str, inner: Any) -> Any:
    makers: dict[str, Any] = {
        "int": lambda: int(inner, 16),
        "float": lambda: float(inner),
        "set": lambda: set(decode(inner)),
        "frozenset": lambda: frozenset(decode(inner)),
        "date": lambda: datetime.date.fromisoformat(inner),
        "datetime": lambda: datetime.datetime.fromisoformat(inner),
        "time": lambda: datetime.time.fromisoformat(inner),
        "timedelta": lambda: datetime.timedelta(*inner),
        "timezone": lambda: datetime.timezone(datetime.timedelta(seconds=int(inner))),
        "bytes": lambda: bytes.fromhex(inner),
        "range": lambda: range(*inner),
        "pattern": lambda: re.compile(*inner),
        "match": lambda: Match(inner),
        "keys": lambda: keys_of(decode(inner)),
        "counter": lambda: collections.Counter(decode(tagged("dict", inner))),
        "iterator": lambda: iter(decode(inner)),
        "error": lambda: eval(
            "ValueError" if inner[0].endswith(("DecodeError", "PatternError")) else inner[0]
        )(inner[1]),
    }
    if kind not in makers:
        raise TypeError(
            f"{inner} cannot be kept from one statement to the next; make it in the statement that uses it, "
            "or define it with def, outside any loop"
        )
    return makers[kind]()


def keys_of(items: list[Any]) -> Any:
    try:
        return dict.fromkeys(items).keys()
    except TypeError:  # The items of a dict whose values cannot be hashed.
        return items
