"""References such as `${t1.items[0].url}`: finding, renaming and resolving them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final

from planloom.errors import InputError
from planloom.tasks.values import as_json, as_text, parsed, shorten, to_json

INPUTS: Final = "inputs"
ITEM: Final = "item"

# Before a brace, each pair of dollar signs stands for one. An odd one left over starts a reference.
_TOKEN = re.compile(r"(?<!\$)(?P<pairs>(?:\$\$)*+)(?:\$(?P<open>\{)(?:(?P<body>[^{}]*)\})?|(?<=\$)(?=\{))")
_NAME = re.compile(r"[^.\[\]]+")
_PART = re.compile(r"""\.([^.\[\]]+)|\[(-?\d{1,18})\]|\["([^"]*)"\]|\['([^']*)'\]""")
_ESCAPE_HINT = "write $${ for a literal ${"


class UnresolvedError(InputError):
    """A reference is malformed, or points at nothing."""


class _NoResult:
    """Stands for a task that was not taken or was allowed to fail: it is null, and so is any part of it."""


NO_RESULT: Final = _NoResult()

Lookup = Callable[[str], Any]
"""Gives the value behind a reference's first name, or raises `UnresolvedError`."""


@dataclass(frozen=True)
class Reference:
    text: str
    name: str
    path: tuple[str | int, ...]


def _parse(match: re.Match[str]) -> Reference:
    body = (match["body"] or "").strip()
    name = _NAME.match(body)
    path: list[str | int] = []
    position = name.end() if name else 0
    while part := _PART.match(body, position):
        path.append(int(part[2]) if part[2] else part[1] or part[3] or part[4] or "")
        position = part.end()
    if name is None or position < len(body):
        shown = match[0] if match["body"] is not None else match.string[match.start() :][:30]
        raise UnresolvedError(f"{shown!r} is not a reference like ${{t1.items[0]}}; {_ESCAPE_HINT}")
    return Reference(match[0][len(match["pairs"]) :], name[0], tuple(path))


def _templates(value: Any, found: list[str]) -> list[str]:
    """Add to `found` the strings that may hold a reference."""
    if isinstance(value, str):
        if "${" in value:
            found.append(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _templates(item, found)
    return found


def _map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, str):
        return change(value) if "${" in value else value
    if isinstance(value, dict):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return value


def find(value: Any, faults: list[str] | None = None) -> list[Reference]:
    """List the references at any depth of `value`. Malformed ones are described in `faults`."""
    found = []
    for text in _templates(value, []):
        for match in _TOKEN.finditer(text):
            if not match["open"]:
                continue
            try:
                found.append(_parse(match))
            except UnresolvedError as error:
                if faults is not None:
                    faults.append(str(error))
    return found


def resolve(value: Any, lookup: Lookup, render: Callable[[Any], str] = as_text) -> Any:
    """Fill in references in one pass. Alone in a string one keeps its type; inside text it is rendered."""

    def fill(text: str) -> Any:
        if (whole := _TOKEN.fullmatch(text)) and whole["open"] and not whole["pairs"]:
            return follow(_parse(whole), lookup)
        return fill_text(text, lambda reference: render(follow(reference, lookup)))

    return _map_strings(value, fill)


def fill_text(text: str, write: Callable[[Reference], str]) -> str:
    """Replace each reference in `text` with what `write` makes of it."""

    def fill(match: re.Match[str]) -> str:
        return match["pairs"][::2] + (write(_parse(match)) if match["open"] else "")

    return _TOKEN.sub(fill, text)


def follow(reference: Reference, lookup: Lookup) -> Any:
    """Give the value that one reference points at."""
    try:
        value = lookup(reference.name)
    except UnresolvedError as error:
        raise UnresolvedError(f"cannot resolve {reference.text}: {error}") from None
    if value is NO_RESULT:
        return None
    is_from_text = False
    for part in reference.path:
        is_from_text |= isinstance(value, str)
        value = _descend(parsed(value), part, reference)
    try:
        return to_json(value) if is_from_text else value  # Text can hold what a checkpoint cannot.
    except InputError as error:
        raise UnresolvedError(f"cannot resolve {reference.text}: {error}") from None


def _descend(value: Any, part: str | int, reference: Reference) -> Any:
    if isinstance(value, dict):
        if str(part) in value:
            return value[str(part)]
        problem = f"there is no key {str(part)!r} among {shorten(as_json(list(value)), 200)}"
    elif isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,18}", str(part)):
        if -len(value) <= int(part) < len(value):
            return value[int(part)]
        problem = f"there is no item {part} in a list of {len(value)}"
    else:
        problem = f"{shorten(as_json(value), 80)} has no part {part!r}"
    raise UnresolvedError(f"cannot resolve {reference.text}: {problem}")


def rename(value: Any, names: Mapping[str, str]) -> Any:
    """Point references at their tasks' new ids."""

    def swap(match: re.Match[str]) -> str:
        body = (match["body"] or "").strip()
        name = _NAME.match(body)
        if name is None or name[0] not in names:
            return match[0]
        return f"{match['pairs']}${{{names[name[0]]}{body[name.end() :]}}}"

    return _map_strings(value, lambda text: _TOKEN.sub(swap, text))


def escape(value: Any) -> Any:
    """Protect literal text, so that resolving it gives it back unchanged."""
    return _map_strings(value, lambda text: re.sub(r"(?<!\$)\$++(?=\{)", r"\g<0>\g<0>", text))


def unescape(text: str) -> str:
    """Give literal text its own spelling again, and leave references as they are."""
    return _TOKEN.sub(lambda match: match["pairs"][::2] + match[0][len(match["pairs"]) :], text)


def in_keys(value: Any) -> list[str]:
    """The keys that hold a reference, which would reach a tool as it is written."""
    if isinstance(value, dict):
        return [key for key in value if "${" in key and find(key)] + in_keys(list(value.values()))
    return [key for item in value for key in in_keys(item)] if isinstance(value, list) else []
