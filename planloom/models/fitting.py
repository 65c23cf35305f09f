"""Fits values into a budget of characters, so that every one of them gets a fair share."""

from collections.abc import Mapping, Sequence
from typing import Any

from planloom.tasks.values import as_json, shorten

# A share smaller than this would show little but the mark that says it was cut.
_LEAST_SHARE = 100
_DEEPEST = 3


def shares(sizes: Sequence[int], budget: int) -> list[int]:
    """The room for each: what it needs where that is little, and an equal part of the rest where it is not."""
    rooms = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        rooms[index] = min(sizes[index], max(budget, 0) // (len(sizes) - done))
        budget -= rooms[index]
    return rooms


def fit(value: Any, room: int, depth: int = 0) -> str:
    """The value as JSON. Where it is too long, each of its parts is cut, so that the last shows as the first does."""
    text = as_json(value)
    if shorten(text, room) == text or not isinstance(value, list | dict):
        return shorten(text, room)
    keys = [f"{as_json(key)}:" for key in value] if isinstance(value, dict) else [""] * len(value)
    parts = list(value.values()) if isinstance(value, dict) else value
    sizes = [len(as_json(part)) for part in parts]
    rooms = shares(sizes, room - sum(len(key) + 1 for key in keys))
    if depth == _DEEPEST or any(
        given < min(size, _LEAST_SHARE) for given, size in zip(rooms, sizes, strict=True)
    ):
        return f"{shorten(text, room)} ({len(value)} items)"
    inner = ",".join(
        key + fit(part, given if given == size else given - 30, depth + 1)
        for key, part, given, size in zip(keys, parts, rooms, sizes, strict=True)
    )
    return f"{text[0]}{inner}{text[-1]}"


def fit_all(values: Mapping[str, Any], budget: int) -> dict[str, str]:
    rooms = shares([len(as_json(value)) for value in values.values()], budget)
    return {name: fit(value, room) for (name, value), room in zip(values.items(), rooms, strict=True)}
