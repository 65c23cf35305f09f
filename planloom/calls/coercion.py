"""Mends an argument that has the wrong JSON type but only one meaning, such as "2.5" for a number."""

import json
from typing import Any

from planloom.errors import InputError
from planloom.tasks import references, schemas
from planloom.tasks.values import to_json

_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_MAX_UNIONS = 10
_EXACT_FLOATS = 2**53


class Coercion:
    """One pass over a call's arguments. A value that its schema allows is never changed.

    Args:
        written: The arguments are as somebody wrote them. A decimal is then not taken for text, because its
            spelling is gone: the version 3.10 has become 3.1.
        unresolved: They may still hold references.
    """

    def __init__(self, root: schemas.Schema, *, written: bool = False, unresolved: bool = False) -> None:
        self._root, self._written, self._unresolved = root, written, unresolved
        self.changed = False
        self.faults: list[str] = []

    def mend(self, value: Any, spec: Any, path: tuple[str | int, ...] = ()) -> Any:
        if not isinstance(value, dict | list) and _is_plainly(value, spec):
            return value
        choices = self._choices(spec)
        if not _fitting(value, choices):
            value = self._converted(value, choices, path)
        if not isinstance(value, dict | list) or len(fitting := _fitting(value, choices)) != 1:
            return value  # Between two kinds of object, a repair would be a guess.
        if isinstance(value, dict):
            return self._mend_object(value, fitting[0], path)
        first, rest = schemas.item_schemas(fitting[0])
        if not (first or rest):
            return value
        return [
            self.mend(item, first[at] if at < len(first) else rest, (*path, at))
            for at, item in enumerate(value)
        ]

    def _mend_object(self, value: dict[str, Any], spec: schemas.Schema, path: tuple[str | int, ...]) -> Any:
        properties = spec.get("properties") or {}
        others = None if "patternProperties" in spec else spec.get("additionalProperties")
        mended = {}
        for name, item in value.items():
            is_optional = name in properties and name not in schemas.required(spec)
            if item is None and is_optional and not _fitting(None, self._choices(properties[name])):
                self.changed = True  # Models write null for an argument that they mean to leave out.
            elif own := properties.get(name, others):
                mended[name] = self.mend(item, own, (*path, name))
            else:
                mended[name] = item
        return mended

    def _choices(self, spec: Any, depth: int = 0) -> list[dict[str, Any]]:
        flat = schemas.flattened(spec, self._root)
        found = [flat]
        if (options := schemas.branches(flat)) and depth < _MAX_UNIONS and "properties" not in flat:
            shared = {"type": flat["type"]} if "type" in flat else {}
            found = [shared | choice for option in options for choice in self._choices(option, depth + 1)]
        return [*found, {"type": "null"}] if flat.get("nullable") is True else found

    def _converted(self, value: Any, choices: list[dict[str, Any]], path: tuple[str | int, ...]) -> Any:
        if not isinstance(value, str):
            other = self._number_as_text(value)
        elif self._unresolved and references.find(value):
            if value.lstrip().startswith(("{", "[")):  # A quote in the result would rewrite the JSON.
                place = ".".join(map(str, path))
                self.faults.append(f"argument {place!r} holds references, so write it as JSON, not as text")
            return value
        else:
            other = _read_json(value)
        if other is None or not _fitting(other, choices):
            return value
        self.changed = True
        return other

    def _number_as_text(self, value: Any) -> str | None:
        if type(value) is float and not self._written and abs(value) < _EXACT_FLOATS:
            return str(int(value) if value.is_integer() else value)
        return str(value) if type(value) is int else None


def _is_plainly(value: Any, spec: Any) -> bool:
    """Whether the schema names the value's own type, as it does for most arguments."""
    return isinstance(spec, dict) and spec.get("type", "") == _KINDS.get(type(value))


def _fitting(value: Any, choices: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The choices that allow a value of this JSON type."""
    kind = _KINDS.get(type(value))
    if kind is None:  # Not JSON, so a middleware put it there.
        return choices
    is_whole = kind == "integer" or (kind == "number" and value.is_integer())
    kinds = {"integer", "number"} if is_whole else {kind}
    return [choice for choice in choices if not (allowed := _allowed(choice)) or kinds & allowed]


def _allowed(spec: schemas.Schema) -> set[str]:
    """The JSON types that a schema names. None means any."""
    if kind := spec.get("type"):
        return {kind} if isinstance(kind, str) else set(kind)
    values = [spec["const"]] if "const" in spec else spec.get("enum") or ()
    return {_KINDS.get(type(value), "") for value in values}


def _read_json(text: str) -> Any:
    try:
        value = json.loads(text, parse_constant=str)
        if isinstance(value, dict | list):
            return to_json(value)
    except (ValueError, RecursionError, InputError):
        return None
    return None if isinstance(value, str) else value
