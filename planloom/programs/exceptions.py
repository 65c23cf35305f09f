"""The exception that a failed task stands for in a program, read from the error on its record."""

import ast
import builtins
import re
from typing import Any, NamedTuple

from planloom.programs.values import tagged
from planloom.programs.vocabulary import EXCEPTIONS

_ERROR = re.compile(r"(?:line \d+: )?(?:(?:\w+\.)*(?P<name>[A-Z]\w+)(?:: |$))?(?P<text>.*)", re.DOTALL)
_VALUE_ERRORS = ("JSONDecodeError", "ValidationError")


class Raised(NamedTuple):
    kinds: frozenset[str]
    """The names by which `except` catches it."""
    value: Any
    """What `except ... as` binds: the nearest exception that the sandbox has, with the message."""


def raised_by(error: str) -> Raised:
    found = _ERROR.fullmatch(error)
    assert found is not None
    name, text = found["name"] or "Exception", found["text"]
    kind = ValueError if name in _VALUE_ERRORS else getattr(builtins, name, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        kind = Exception
        if not re.search("[a-z][A-Z]", name):  # The first word of a message, and not the name of a class.
            text = error[found.start("name") :]
    elif not found["name"] and text.startswith("timed out after"):
        kind = TimeoutError
    if kind is KeyError and text[:1] in ("'", '"') and len(text) < 1000:
        try:
            text = str(ast.literal_eval(text))
        except (ValueError, SyntaxError):
            text = text.strip("'\"")
    family = [parent.__name__ for parent in kind.__mro__]
    nearest = next(parent for parent in family if parent in EXCEPTIONS)
    return Raised(frozenset((name, *family)), tagged("error", [nearest, text]))
