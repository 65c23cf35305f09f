"""What a tool's Pydantic model makes of a call's arguments, as JSON. Guards judge this, and a call is known by it."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from planloom.tasks.values import as_json


def validated(model: type[BaseModel], args: dict[str, Any]) -> dict[str, Any]:
    """The arguments as the model dumps them, less any whose dump hides a part, as a mask or an excluded field does."""
    instance = model.model_validate(args)
    dumped = instance.model_dump(mode="json", by_alias=True, exclude_unset=True)
    held = _as_held(instance)

    def is_whole(name: str) -> bool:
        with contextlib.suppress(Exception):  # What cannot be read back is not whole.
            return bool(
                dumped[name] == to_jsonable_python(held[name], serialize_unknown=True)
                or _as_held(model.model_validate(args | {name: dumped[name]}))[name] == held[name]
            )
        return False

    whole = set(filter(is_whole, dumped))
    with contextlib.suppress(Exception):  # A set of models has no Python form.
        typed = instance.model_dump(by_alias=True, exclude_unset=True, warnings=False)
        dumped = _with_sets_sorted(dumped, typed)
    return {name: dumped[name] for name in whole}


def _as_held(value: Any) -> Any:
    """All that a validated value holds, read without its serializers."""
    if isinstance(value, RootModel):
        return _as_held(value.root)
    if isinstance(value, BaseModel):
        aliases = {name: field.serialization_alias for name, field in type(value).model_fields.items()}
        given = value.model_fields_set
        return {aliases.get(name) or name: _as_held(one) for name, one in value if name in given}
    if dataclasses.is_dataclass(value):
        return {field.name: _as_held(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "get_secret_value"):
        return _as_held(value.get_secret_value())
    if isinstance(value, Mapping):
        return {key: _as_held(one) for key, one in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(map(_as_held, value))
    return value


def _with_sets_sorted(plain: Any, typed: Any) -> Any:
    """`plain` is `typed` as JSON. A set's order differs between processes, and must not make a call another."""
    if isinstance(typed, set | frozenset) and isinstance(plain, list):
        return sorted(plain, key=lambda one: (one, "") if isinstance(one, int | float) else (0, as_json(one)))
    if isinstance(typed, dict) and isinstance(plain, dict):
        return dict(zip(plain, map(_with_sets_sorted, plain.values(), typed.values()), strict=True))
    if isinstance(typed, list | tuple) and isinstance(plain, list):
        return [_with_sets_sorted(*pair) for pair in zip(plain, typed, strict=True)]
    return plain
