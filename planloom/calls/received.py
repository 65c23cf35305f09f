"""What a tool's Pydantic model makes of a call's arguments, as JSON. Guards judge this, and a call is known by it."""

import contextlib
import dataclasses
import re
from collections import deque
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from planloom.tasks.values import as_json


def validated(model: type[BaseModel], args: dict[str, Any]) -> dict[str, Any]:
    """The arguments as the model dumps them. A part that the dump masks or leaves out is taken as it was written."""
    instance = model.model_validate(args)
    dumped = instance.model_dump(mode="json", by_alias=True, exclude_unset=True)
    with contextlib.suppress(Exception):  # A set of models has no Python form.
        typed = instance.model_dump(by_alias=True, exclude_unset=True, warnings=False)
        dumped = _with_sets_sorted(dumped, typed)
    held = _as_held(instance)

    def reads_back(name: str) -> bool:
        with contextlib.suppress(Exception):
            return bool(_as_held(model.model_validate(args | {name: dumped[name]}))[name] == held[name])
        return False

    return {
        name: one if _shows(one, held[name]) or reads_back(name) else _unhidden(one, held[name], args[name])
        for name, one in dumped.items()
        if name in held and (name in args or _shows(one, held[name]))
    }


def without_trailing_zeros(model: type[BaseModel], args: dict[str, Any]) -> dict[str, Any]:
    """`validated`, with one spelling for each `Decimal`. A result has "19.90" where a model writes 19.9."""

    def trimmed(plain: Any, held: Any) -> Any:
        if isinstance(held, Decimal) and isinstance(plain, str) and re.fullmatch(r"-?\d+\.\d+", plain):
            return plain.rstrip("0").removesuffix(".")
        if isinstance(plain, dict) and isinstance(held, dict):
            return {key: trimmed(one, held.get(key)) for key, one in plain.items()}
        if isinstance(plain, list) and isinstance(held, list) and len(plain) == len(held):
            return list(map(trimmed, plain, held))
        return plain

    return dict(trimmed(validated(model, args), _as_held(model.model_validate(args))))


def in_one_form(model: type[BaseModel], args: dict[str, Any]) -> dict[str, Any]:
    """`args`, each under its alias, and without those that only spell out a default."""
    try:
        instance = model.model_validate(args)
    except Exception:
        return args
    args = dict(args)
    for name, field in model.model_fields.items():
        key = field.validation_alias if isinstance(field.validation_alias, str) else name
        is_read_by_both = name in instance.model_fields_set and model.model_config.get(
            "validate_by_alias", True
        )
        if is_read_by_both and name in args and key not in args:
            args[key] = args.pop(name)
        # Any other factory may give a new value each time.
        makes_empty = field.default_factory in (list, dict, set)
        default = field.get_default(call_default_factory=True) if makes_empty else field.default
        held = getattr(instance, name)
        if (makes_empty or isinstance(held, Decimal)) and type(held) is type(default) and held == default:
            args.pop(key, None)
    return args


def _shows(dumped: Any, held: Any) -> bool:
    with contextlib.suppress(Exception):  # Not every value has a JSON form.
        return bool(dumped == to_jsonable_python(held, serialize_unknown=True))
    return False


def _unhidden(dumped: Any, held: Any, written: Any) -> Any:
    """Put back only the hidden parts, so that those beside them keep what validators made of them."""
    if _shows(dumped, held):
        return dumped
    if all(isinstance(one, dict) for one in (dumped, held, written)):
        return dumped | {
            key: _unhidden(dumped[key], held[key], one) if key in dumped and key in held else one
            for key, one in written.items()
        }
    if all(isinstance(one, list) and len(one) == len(dumped) for one in (dumped, held, written)):
        return list(map(_unhidden, dumped, held, written))
    return written


def unmask(value: Any) -> Any:
    """What a secret or a model holds, one level down and without its serializers. Any other value is as it was."""
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if isinstance(value, RootModel):
        return value.root
    # `dict` would take a model with a field named "keys" for a mapping.
    return dict(iter(value)) if isinstance(value, BaseModel) else value


def _as_held(value: Any) -> Any:
    """All that a validated value was given, under the names that its dump uses."""
    if isinstance(value, BaseModel) and not isinstance(value, RootModel):
        aliases = {name: field.serialization_alias for name, field in type(value).model_fields.items()}
        given = value.model_fields_set
        return {aliases.get(name) or name: _as_held(one) for name, one in value if name in given}
    if (inner := unmask(value)) is not value:
        return _as_held(inner)
    if dataclasses.is_dataclass(value):
        return {field.name: _as_held(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _as_held(one) for key, one in value.items()}
    if isinstance(value, set | frozenset):  # No list, since its items do not line up with those written.
        return tuple(sorted(map(_as_held, value), key=_rank))
    if isinstance(value, list | tuple | deque):
        return list(map(_as_held, value))
    return value


def _with_sets_sorted(plain: Any, typed: Any) -> Any:
    """`plain` is `typed` as JSON. A set's order differs between processes, and must not make a call another."""
    if isinstance(typed, set | frozenset) and isinstance(plain, list):
        return sorted(plain, key=_rank)
    if isinstance(typed, dict) and isinstance(plain, dict):
        return dict(zip(plain, map(_with_sets_sorted, plain.values(), typed.values()), strict=True))
    if isinstance(typed, list | tuple) and isinstance(plain, list):
        return [_with_sets_sorted(*pair) for pair in zip(plain, typed, strict=True)]
    return plain


def _rank(item: Any) -> tuple[float, str]:
    plain = to_jsonable_python(item, serialize_unknown=True)
    return (plain, "") if isinstance(plain, int | float) else (0, as_json(plain))
