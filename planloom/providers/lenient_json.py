"""Finds the JSON in a model's text, making only repairs that cannot change its meaning.

Libraries that repair JSON also complete it, which turns a cut-off `450` into `45`. Here comments, trailing
commas, single quotes, bare keys and Python's constants are accepted, and nothing is ever added.

Only an outermost pair of brackets is read. What is inside a broken pair never passes for a value.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

# An opening bracket that is followed by what JSON would have there, unlike "[1]" or "{4, 5}" in prose.
_COMMENTS = r"(?:\s|//[^\n]*\n|/\*.*?\*/|\#[^\n]*\n)*+"
_OPENING = re.compile(rf"""\{{{_COMMENTS}(?:["']|\w+\s*:)|\[{_COMMENTS}\{{""", re.DOTALL)
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*+")|(?P<single>'(?:[^'\\]|\\.)*+')|(?P<comment>//[^\n]*|/\*.*?\*/|\#[^\n]*)"""
    r"""|(?P<key>[A-Za-z_]\w*+(?=\s*:))|(?P<word>[\w.+-]+)|(?P<space>\s+)|(?P<mark>.)""",
    re.DOTALL,
)
_WORDS = r"""(?:[^][{}()"'\n]|(?<=\w)["'])*+"""
# Brackets of prose, as in "[Bob's #1]", "[0, 5)" or "`{`", are matched whole. They hold no other bracket.
_BRACKET = re.compile(
    rf"""(?P<prose>[\[{{]{_WORDS}(?:\({_WORDS}\){_WORDS})*+[]}})]|\({_WORDS}\]|(?P<quote>["'`])[][{{}}](?P=quote)(?!\w))"""
    r"|(?P<closes>[]}](?:\s*+[]}])*+)|[\[{]"
)
# A subscript, a citation or a checkbox. Unless words cite it, a number in brackets may be a list of one.
_NO_VALUE = re.compile(
    r"(?<=[A-Za-z0-9_\])])\[|(?:(?<=\bas in )|(?<=\baccording to ))\[+\d+\]|(?<=[-*] )\[ \]",
    re.IGNORECASE,
)
_MOST_WRAPPERS = 4
_BEFORE_AN_ITEM = (",", "]", "}", '"', "'")
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_DIVISION = re.compile(r"//\s*[\d.]+\s*(?:[,\]}]|$)")  # Read as a comment, `10 // 2` would become 10.
UNBALANCED = "the JSON goes on after its last bracket; one is closed too early or missing"


@dataclass(frozen=True)
class Span:
    """An outermost pair of brackets, or closing ones that close nothing: its value, or what is wrong with it."""

    start: int
    end: int
    value: Any = None
    fault: str | None = None
    is_open: bool = False
    """A bracket, quote or comment is never closed, so more text could make it sound."""


def spans(text: str, position: int = 0, *, with_flat: bool = False) -> Iterator[Span]:
    """`with_flat` adds those that look like prose and yet are JSON, such as `[]` and `[1, 2]`."""
    while bracket := _BRACKET.search(text, position):
        start, position = bracket.span()
        if bracket["closes"]:
            yield Span(start, position, fault=UNBALANCED)
        elif not bracket["prose"] or _OPENING.match(text, start):
            span = _read(text, start)
            position = span.end
            yield span
        elif with_flat and text[start] in "[{" and (span := _read(bracket[0], 0)).fault is None:
            yield replace(span, start=start, end=position)


def rivals(text: str, depth: int = 0) -> list[Any]:
    """The values that hold no object. Prose has many, so none is taken, but one may be the real answer."""
    found = []
    for span in spans(text, with_flat=True):
        if _OPENING.search(text, span.start, span.end) or _NO_VALUE.match(text, span.start):
            continue
        if span.fault is None:
            found.append(span.value)
        elif depth < _MOST_WRAPPERS:  # Brackets that are no JSON may wrap some, as in `\[ \boxed{[1]} \]`.
            found += rivals(text[span.start + 1 : span.end], depth + 1)
    return found


def candidates(text: str) -> list[Span]:
    """The spans that hold an object. If a bracket then closes nothing, they are parts of one broken value."""
    found: list[Span] = []
    for span in spans(text):
        if _OPENING.search(text, span.start, span.end):
            found.append(span)
        elif span.fault == UNBALANCED and found and not _is_surplus(text, span, found[-1]):
            return [Span(found[0].start, len(text), fault=UNBALANCED)]
    return found


def _is_surplus(text: str, closing: Span, value: Span) -> bool:
    """Whether the brackets are merely too many: they end a value that follows no other item or key."""
    follows_an_item = text[: value.start].rstrip().removesuffix(":").endswith(_BEFORE_AN_ITEM)
    return not (value.fault or follows_an_item or text[value.end : closing.start].strip())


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
            if pieces[:2] == ["{", "{"] and piece == "}":  # Doubled, as in a format string.
                pieces = pieces[1:-1]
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
