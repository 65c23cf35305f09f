"""Reads the keys and texts of a template as people spell them, and notes each fault with its place."""

from collections.abc import Mapping, Sequence
from typing import Any

from planloom.planners.language import Wording
from planloom.plans.plan import Fault, Location
from planloom.tasks.spelling import fold, suggest

_ALIASES = {
    "intent": "name",
    "pattern": "patterns",
    "example": "examples",
    "steps": "tasks",
    "plan": "tasks",
    "question": "ask",
}


def known_keys(
    data: Mapping[Any, Any], keys: Sequence[str], at: Location, faults: list[Fault]
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in data.items():
        name = _ALIASES.get(fold(key), fold(key))
        if name not in keys:
            faults.append(Fault.at((*at, key), f"unknown key {key!r}; {suggest(str(key), keys, 'keys')}"))
        elif name in found:
            faults.append(Fault.at((*at, key), f"{key!r} gives {name!r} a second time; keep one"))
        elif value is not None:
            found[name] = value
    return found


def read_texts(value: Any, at: Location, faults: list[Fault]) -> list[str]:
    """One text or a list of them."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    for index, item in enumerate(items):
        if not (isinstance(item, str) and item.strip()):
            faults.append(Fault.at((*at, index), f"{at[-1]!r} takes text, not {item!r}; put it in quotes"))
    return [item for item in items if isinstance(item, str) and item.strip()]


def read_wording(value: Any, at: Location, faults: list[Fault]) -> Wording | None:
    if value is None or isinstance(value, str):
        return value or None
    if isinstance(value, Mapping) and value and all(isinstance(text, str) for text in value.values()):
        return known_keys(value, ("en", "zh"), at, faults) or None
    faults.append(Fault.at(at, f"{at[-1]!r} must be text, or texts under 'en' and 'zh', not {value!r}"))
    return None
