"""A task's `when`: a comparison of two values, never evaluated as code."""

import math
import operator
from collections.abc import Callable
from typing import Any, Literal

from planloom.errors import InputError
from planloom.tasks.values import as_json, preview

Operator = Literal["==", "!=", ">", ">=", "<", "<=", "in", "not_in", "contains", "empty", "not_empty"]

UNARY = ("empty", "not_empty")
_ORDER: dict[str, Callable[[Any, Any], bool]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


def holds(value: Any, op: str, to: Any) -> bool:
    """Decide a condition. Values that cannot be compared are an error, not a branch quietly dropped."""
    if op in UNARY:
        return (value in (None, "", [], {})) == (op == "empty")
    if op in ("==", "!="):
        return _equal(value, to) == (op == "==")
    if op == "contains":
        return _within(to, value)
    if op in ("in", "not_in"):
        return _within(value, to) == (op == "in")
    if value is None or to is None:  # The result of a branch that was not taken.
        return False
    left, right = _number(value), _number(to)
    if left is not None and right is not None:
        return _ORDER[op](left, right)
    if isinstance(value, str) and isinstance(to, str) and left is None and right is None:
        return _ORDER[op](value, to)
    raise InputError(f"'when' cannot compare {preview(value)} {op} {preview(to)}")


def _equal(left: Any, right: Any) -> bool:
    # Inputs from a command line or a slot are text, so "5" must equal 5 and "true" must equal true.
    if isinstance(left, str) != isinstance(right, str):
        text, other = (left, right) if isinstance(left, str) else (right, left)
        if isinstance(other, bool):
            return bool(text.lower() == as_json(other))
        return _number(text) is not None and _number(text) == _number(other)
    if isinstance(left, str) and "." in left + right and _number(left) is not None:
        return _number(left) == _number(right)  # "19.90" is "19.9", but the postcode "01234" is not "1234".
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _within(item: Any, container: Any) -> bool:
    if container is None:
        return False
    if isinstance(container, list | dict):
        return any(_equal(item, member) for member in container)
    if isinstance(container, str) and isinstance(item, str | None):
        return item is not None and item in container
    raise InputError(f"'when' cannot look for {preview(item)} in {preview(container)}")


def _number(value: Any) -> int | float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    if not isinstance(value, str):
        return value
    try:
        number = int(value) if value.strip().lstrip("-").isdecimal() else float(value)
    except ValueError:
        return None
    return number if isinstance(number, int) or math.isfinite(number) else None
