"""The exception that a failed task stands for in a program, read from the error on its record."""

import ast
import builtins
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from planloom.programs.values import tag_of, tagged
from planloom.programs.vocabulary import EXCEPTIONS

_ERROR = re.compile(
    r"(?:line \d+: )?(?:(?:\w+\.)*(?P<name>_?[A-Z]\w+)(?:\((?P<parents>\w+(?:, \w+)*)\))?(?:: |$))?(?P<text>.*)",
    re.DOTALL,
)
_LINE = re.compile(r"^line \d+: ")
_RAISES = re.compile(r"^\s*(?:raise\b ?([A-Z]\w*)?|(assert)\b)", re.MULTILINE)
_VALUE_ERRORS = ("JSONDecodeError", "ValidationError")


class Raised(NamedTuple):
    kinds: frozenset[str]
    """The names by which `except` catches it."""
    value: Any
    """What `except ... as` binds: the nearest exception that the sandbox has, the message, and the error."""


def with_parents(error: BaseException, described: str) -> str:
    """Write `NotFound: ...` as `NotFound(ApiError, ValueError): ...`, so that `except` can go by the record."""
    kind = type(error)
    parents = [parent.__name__ for parent in kind.__mro__[1:] if parent not in Exception.__mro__]
    if not parents or _built_in(kind.__name__) is kind or described.partition(":")[0] != kind.__name__:
        return described
    return f"{kind.__name__}({', '.join(parents)}){described.removeprefix(kind.__name__)}"


def _built_in(name: str) -> type[Exception] | None:
    kind = ValueError if name in _VALUE_ERRORS else getattr(builtins, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, Exception) else None


def raised_by(error: str) -> Raised:
    found = _ERROR.fullmatch(error)
    assert found is not None
    name, text = found["name"] or "Exception", found["text"]
    own = [name, *(found["parents"].split(", ") if found["parents"] else ())]
    known = [kind for kind in map(_built_in, own) if kind]
    kind = known[0] if known else Exception
    if not known:
        if own == [name] and not re.search("[a-z][A-Z]", name):  # A message's first word, and not a class.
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
    aliases = ["IOError", "EnvironmentError"] if "OSError" in (*own, *family) else []
    return Raised(
        frozenset((*own, *family, *aliases)), tagged("error", [nearest, text, _LINE.sub("", error)])
    )


def is_on_purpose(error: str, code: str, given: Mapping[str, Any]) -> bool:
    """Whether the error is of a class that the computation raises, itself or in a helper that it was given."""
    helpers = (value["value"] for value in given.values() if tag_of(value) == "definition")
    raises = _RAISES.findall("\n".join([code, *helpers]))
    return any(error.startswith("AssertionError" if asserts else name) for name, asserts in raises)


def as_first_raised(error: str, code: str, given: Mapping[str, Any]) -> str:
    """The error of a computation. If it raised a caught exception again, that has its own class back."""
    for name in re.findall(r"\braise (\w+)(?: |$)", code, re.MULTILINE):
        parts = given[name]["value"] if tag_of(given.get(name)) == "error" else []
        if len(parts) == 3 and parts[:2] == raised_by(error).value["value"][:2]:
            return str(parts[2])
    return error
