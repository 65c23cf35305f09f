"""Finds the JSON in a model's text, making only repairs that cannot change its meaning.

Libraries that repair JSON also complete it, which turns a cut-off `450` into `45`. Here comments, trailing
commas, single quotes, bare keys and Python's constants are accepted, and nothing is ever added.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

# An opening bracket that is followed by what JSON would have there, unlike "[1]" or "{4, 5}" in prose.
_COMMENTS = r"(?:\s|//[^\n]*\n|/\*.*?\*/|\#[^\n]*\n)*+"
_OPENING = re.compile(rf"""\{{{_COMMENTS}(?:["']|\w+\s*:)|(?:\[{_COMMENTS}){{1,8}}\{{""", re.DOTALL)
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*+")|(?P<single>'(?:[^'\\]|\\.)*+')|(?P<comment>//[^\n]*|/\*.*?\*/|\#[^\n]*)"""
    r"""|(?P<key>[A-Za-z_]\w*+(?=\s*:))|(?P<word>[\w.+-]+)|(?P<space>\s+)|(?P<mark>.)""",
    re.DOTALL,
)
# A string that is an item of a list is matched whole, so that its brackets do not count.
_BRACKET = re.compile(r"""(?<=[\[,])\s*+(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')(?=\s*+[,\])])|[][]""")
_ITEM_END = re.compile(rf"{_COMMENTS}(?:[,\])]|\Z)", re.DOTALL)
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_DIVISION = re.compile(r"//\s*[\d.]+\s*(?:[,\]}]|$)")  # Read as a comment, `10 // 2` would become 10.
_MAX_BROKEN = 20


@dataclass(frozen=True)
class Span:
    """A stretch of text that starts like JSON: its value, or what is wrong with it."""

    start: int
    end: int
    value: Any = None
    fault: str | None = None
    is_open: bool = False
    """A bracket, quote or comment is never closed, so more text could make it sound."""


def spans(text: str, position: int = 0) -> Iterator[Span]:
    broken = 0
    while broken < _MAX_BROKEN and (opening := _OPENING.search(text, position)):
        span = _with_its_list(text, position, _read(text, opening.start()))
        broken += span.fault is not None
        position = span.end
        yield span
    if broken == _MAX_BROKEN:
        yield Span(position, len(text), fault="the reply holds many pieces of JSON that are not valid")


def _with_its_list(text: str, position: int, span: Span) -> Span:
    """A list whose first item holds no object, as in `[[], [{"n": 1}]]`, is first noticed at a later item.

    If the list is broken, so is the span: its item must not pass for the whole.
    """
    unclosed: list[int] = []
    for bracket in _BRACKET.finditer(text, position, span.start):
        if bracket[0] == "[":
            unclosed.append(bracket.start())
        elif bracket[0] == "]" and unclosed:
            unclosed.pop()
    for start in reversed(unclosed[-_MAX_BROKEN:]):
        if (
            not span.fault
            and _is_an_item(text, start, span)
            and (outer := _read(text, start)).end >= span.end
        ):
            span = outer
    return span


def _is_an_item(text: str, start: int, span: Span) -> bool:
    """Whether the bracket at `start` opens a list: it is sound up to the span, or is punctuated like one there."""
    before = text[start : span.start]
    if before.rstrip().endswith((",", "[")) and _ITEM_END.match(text, span.end):
        return True
    return _read(f"{before} null]", 0).fault is None


def _read(text: str, start: int) -> Span:
    pieces: list[str] = []
    depth, is_open = 0, False
    for token in _TOKEN.finditer(text, start):
        kind, piece = token.lastgroup, token[0]
        if kind == "space" or (kind == "comment" and not _DIVISION.match(piece)):
            continue
        if kind == "mark" and piece in "]}":
            depth -= 1
            if pieces[-1] == "," and pieces[-2] not in ("[", "{", ","):
                pieces.pop()
        depth += kind == "mark" and piece in "[{"
        is_open |= kind == "mark" and text.startswith(('"', "'", "/*"), token.start())
        pieces.append(_as_json(kind, piece))
        if depth == 0:
            return replace(_parse(" ".join(pieces), start, token.end()), is_open=is_open)
    fault = "the JSON is cut off, or a bracket or quote is never closed"
    return Span(start, len(text), fault=fault, is_open=True)


def _as_json(kind: str | None, piece: str) -> str:
    if kind == "single":
        body = re.sub(
            r'\\.|"', lambda m: {"\\'": "'", '"': '\\"'}.get(m[0], m[0]), piece[1:-1], flags=re.DOTALL
        )
        return f'"{body}"'
    if kind == "key":
        return f'"{piece}"'
    return _CONSTANTS.get(piece, piece)


def _parse(text: str, start: int, end: int) -> Span:
    try:
        return Span(start, end, loads(text))
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 30, 0) : error.pos + 30]
        return Span(start, end, fault=f"the JSON is not valid: {error.msg} near `{near}`")
    except (ValueError, RecursionError) as error:
        return Span(start, end, fault=f"the JSON is not valid: {error}")


def loads(text: str) -> Any:
    """Read JSON, refusing a repeated key, whose first value would be lost, and NaN, which is not JSON."""
    return json.loads(
        text, strict=False, object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite
    )


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r} appears twice in one object")
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
