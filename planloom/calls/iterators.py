"""Arguments from a hook's or an owner's code may hold iterators, which a look at them would use up."""

import io
from collections.abc import Callable, Iterator
from typing import Any

from planloom.tasks.values import to_json


def with_lists(args: dict[str, Any]) -> dict[str, Any]:
    """The arguments for a tool, with a list for each iterator but a file, so that a guard can read them first."""
    return dict(_replaced(args, lambda items: items if isinstance(items, io.IOBase) else list(items)))


def as_seen(args: Any) -> Any:
    """The arguments as JSON, in which an iterator is only named."""
    return to_json(_replaced(args, lambda items: f"<a {type(items).__name__}>"))


def holds_an_iterator(args: dict[str, Any]) -> bool:
    return _replaced(args, lambda _: None) is not args


def _replaced(value: Any, replace: Callable[[Iterator[Any]], Any], depth: int = 20) -> Any:
    """A value in which nothing is replaced stays the same object."""
    if isinstance(value, Iterator):
        return replace(value)
    if not depth or type(value) not in (dict, list, tuple):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [_replaced(one, replace, depth - 1) for one in old]
    if all(one is other for one, other in zip(old, new, strict=True)):
        return value
    return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)
