"""A program's values outside the sandbox: JSON, in which `{"$py": kind, "value": ...}` is anything else."""

import contextlib
import datetime
import json
from collections.abc import Iterator, Mapping
from typing import Any, Final

from planloom.errors import InputError
from planloom.tasks.values import as_text, to_json

TAG: Final = "$py"

# The compiler's own variables. A program's names never begin with two underscores.
SHARED: Final = "__shared"
"""With a number after it, holds together a group of variables that may be changed through one another."""
PRINTED: Final = "__printed"
ANSWER: Final = "__answer"
SLEEP: Final = "__sleep"
EXIT: Final = "__exit"
"""Why a block's body ended early: "answer", "break", "continue", or "end" for a `while` that ran out."""
ERROR: Final = "__error"
RAISED: Final = "__raised"
"""In what a failed computation saves, if the program raised the error itself."""
THEN: Final = "__then"
ELSE: Final = "__else"
CASE: Final = "__case"
BROKE: Final = "__broke"
UNANSWERED: Final = "__unanswered"

MORE_ARGUMENTS: Final = "*"
MORE_KEYWORDS: Final = "**"
"""Keys in a call's `args`, whose values are spread out when it is made."""

_SEQUENCES = ("tuple", "set", "frozenset", "keys", "iterator")
_MAPPINGS = ("dict", "counter")
_LONGEST_RANGE = 100_000


class ProgramError(InputError):
    """An error that Python would have raised. Its text begins with the name of the exception."""


def is_group(name: str) -> bool:
    return name.rstrip("0123456789") == SHARED


def case(index: int) -> str:
    """The variable that is true when a `try` goes on to this one of its handlers."""
    return f"{CASE}{index}"


def tagged(kind: str, value: Any) -> dict[str, Any]:
    return {TAG: kind, "value": value}


def tag_of(value: Any) -> str | None:
    return value.get(TAG) if isinstance(value, dict) else None


def from_data(data: Any) -> Any:
    """Plain JSON as a program's value. Data that looks like a tag stays data."""
    if isinstance(data, list):
        return [from_data(item) for item in data]
    if not isinstance(data, dict):
        return data
    if TAG in data:
        return tagged("dict", {"keys": list(data), "values": from_data(list(data.values()))})
    return {key: from_data(item) for key, item in data.items()}


def from_result(result: Any) -> Any:
    """A tool's result as a program's value. Text that holds a JSON object or list arrives parsed."""
    return from_data(result) if as_parsed(result) is result else tagged("json", result)


def as_parsed(result: Any) -> Any:
    """The object or list that a result's text holds as JSON, or else the result itself."""
    if isinstance(result, str) and result.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return to_json(json.loads(result))
    return result


def part_of(value: Any, key: str | int) -> Any:
    """What `value[key]` gives in Python."""
    kind = tag_of(value)
    inner = value["value"] if kind else value
    try:
        if kind == "json":
            return from_data(to_json(json.loads(inner)[key]))
        if kind in _MAPPINGS:
            if key in inner["keys"]:
                return inner["values"][inner["keys"].index(key)]
            if kind == "counter":
                return 0
            raise KeyError(key)
        if kind == "match":
            return inner["named" if isinstance(key, str) else "groups"][key]
        if kind in ("range", "bytes"):
            return (range(*inner) if kind == "range" else bytes.fromhex(inner))[key]  # type: ignore[index]
        if kind not in (None, "tuple"):
            raise TypeError(f"{kind!r} object is not subscriptable")
        return inner[key]
    except (LookupError, TypeError) as error:
        raise ProgramError(f"{type(error).__name__}: {error}") from None


def lost_in(value: Any) -> Iterator[str]:
    """How Python writes each part of the value that has no form as data, such as a function."""
    if tag_of(value) in ("lost", "definition"):
        yield value["value"]
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from lost_in(item)


def to_data(value: Any, schema: Mapping[str, Any] | None = None) -> Any:
    """A program's value as plain JSON. Where `schema` asks for text, JSON text is given as it came."""
    return _plain(value, [schema] if schema else [], schema or {})


def _plain(value: Any, schemas: list[Any], root: Mapping[str, Any]) -> Any:
    if not isinstance(value, list | dict):
        return value
    options = [option for schema in schemas for option in _options(schema, root, 0)]
    kind = tag_of(value)
    inner: Any = value["value"] if kind and isinstance(value, dict) else value
    if kind == "json":
        parsed = to_json(json.loads(inner))
        types = {name for option in options for name in _as_list(option.get("type"))}
        fits = ("array" if isinstance(parsed, list) else "object") in types
        return inner if "string" in types and not fits else parsed
    if kind in _MAPPINGS:
        keys = [as_text(to_data(key)) for key in inner["keys"]]
        inner = dict(zip(keys, inner["values"], strict=True))
    elif kind is not None and kind not in _SEQUENCES:
        return _simple(kind, inner)
    if isinstance(inner, list):
        return [_plain(item, [option.get("items") for option in options], root) for item in inner]
    return {
        key: _plain(
            item, [o.get("properties", {}).get(key, o.get("additionalProperties")) for o in options], root
        )
        for key, item in inner.items()
    }


def _simple(kind: str, inner: Any) -> Any:
    if kind == "range":
        if range(*inner)[_LONGEST_RANGE:]:
            raise ProgramError(f"ValueError: a range of more than {_LONGEST_RANGE:,} numbers is too long")
        return list(range(*inner))
    if kind == "int":
        return to_json(int(inner, 16))
    if kind == "bytes":
        return to_json(bytes.fromhex(inner))
    if kind == "timedelta":
        return datetime.timedelta(*inner).total_seconds()
    if kind == "match":
        return inner["groups"][0]
    if kind == "error":
        return repr(inner[1]) if inner[0] == "KeyError" else inner[1]
    return inner[0] if kind == "pattern" else inner


def _options(schema: Any, root: Mapping[str, Any], depth: int) -> Iterator[Mapping[str, Any]]:
    """The schemas that a value may fit, through references and unions."""
    if not isinstance(schema, Mapping) or depth > 8:
        return
    yield schema
    if isinstance(pointer := schema.get("$ref"), str):
        target: Any = root
        for part in pointer.split("/")[1:]:
            target = target.get(part) if isinstance(target, Mapping) else None
        yield from _options(target, root, depth + 1)
    for key in ("anyOf", "oneOf", "allOf"):
        for option in _as_list(schema.get(key)):
            yield from _options(option, root, depth + 1)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
