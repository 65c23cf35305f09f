"""JSON, with the comments and trailing commas that editors allow in configuration files."""

import json
import math
import re
from itertools import accumulate
from typing import Any

from planloom.errors import InputError
from planloom.files.source import (
    HALF_CHARACTER,
    MAX_DEPTH,
    MAX_VALUES,
    SURROGATE,
    TOO_DEEP,
    TOO_MANY,
    Source,
    Spot,
    lookalike_hint,
    show,
)

# Closing marks are optional, so that text which lacks them is still scanned only once.
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|//.*|/\*(?s:.*?)(?:\*/|\Z)")
_STRING_OR_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")
_LAST_COMMA = re.compile(r",\s*+[\]}]")
_TOKEN = re.compile(rf'{_STRING}|[\[\]{{}}]|[^\s"\[\]{{}},:]+')
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def read_json(source: Source) -> Any:
    """Parse at the speed of the standard library, and look for a fault's place only once there is one."""
    text = _strict_text(source)
    if not text.strip():
        return None
    _check_size(source, text)
    try:
        data = json.loads(text, object_pairs_hook=_mapping, parse_float=_finite, parse_constant=_finite)
    except json.JSONDecodeError as error:
        raise _syntax_error(source, error) from None
    except ValueError as error:
        locate_json(source)
        raise source.error(0, f"This is not valid JSON: {error}.") from None
    if _SURROGATE_ESCAPE.search(text):
        locate_json(source)
    return data


def locate_json(source: Source) -> Spot:
    """Find where every value is. Raise at the first one that has good syntax and yet cannot be used."""
    top: dict[str | int, Spot] = {}
    enclosing = [(top, False)]
    key: tuple[str, int] | None = None
    for match in _TOKEN.finditer(_strict_text(source)):
        token, offset = match[0], match.start()
        parts, is_mapping = enclosing[-1]
        if token in ("]", "}"):
            enclosing.pop()
        elif is_mapping and key is None:
            name = _scalar(source, token, offset)
            if name in parts:
                raise source.repeated_key(name, offset, parts[name].offset)
            key = name, offset
        else:
            step, start = key or (len(parts), offset)
            key = None
            if token in ("[", "{"):
                inner: dict[str | int, Spot] = {}
                parts[step] = Spot(start, inner)
                enclosing.append((inner, token == "{"))
            else:
                _scalar(source, token, offset)
                parts[step] = Spot(start)
    return top[0]


def _strict_text(source: Source) -> str:
    """Write spaces over comments and trailing commas, so that everything else keeps its place."""

    def blank(match: re.Match[str]) -> str:
        found = match[0]
        unclosed = found.startswith("/*") and not found[2:].endswith("*/")
        return found if found.startswith('"') or unclosed else " " * len(found)

    text = source.text
    if "//" in text or "/*" in text:
        text = _STRING_OR_COMMENT.sub(blank, text)
    if _LAST_COMMA.search(text):
        text = _STRING_OR_LAST_COMMA.sub(blank, text)
    return text


def _check_size(source: Source, text: str) -> None:
    """Measure before parsing, since the parser recurses in C and builds whatever it is given."""
    skeleton = re.sub(_STRING, "", text)
    if sum(map(skeleton.count, ",[{")) > MAX_VALUES:
        raise InputError(f"{source.name}: {TOO_MANY}")
    steps = {"[": 1, "{": 1, "]": -1, "}": -1}
    if max(accumulate(steps[mark] for mark in skeleton if mark in steps), default=0) > MAX_DEPTH:
        depth = 0
        for match in _TOKEN.finditer(text):
            depth += steps.get(match[0], 0)
            if depth > MAX_DEPTH:
                raise source.error(match.start(), TOO_DEEP)


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a key is given twice")
    return mapping


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("a number is not finite")
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _scalar(source: Source, token: str, offset: int) -> Any:
    try:
        value = _DECODER.decode(token)
    except ValueError:
        cause = f"{show(token)} is not a number that JSON can hold. Use null, or put it in quotes."
        raise source.error(offset, cause) from None
    if isinstance(value, str) and SURROGATE.search(value):
        raise source.error(offset, HALF_CHARACTER)
    return value


def _syntax_error(source: Source, error: json.JSONDecodeError) -> InputError:
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    problem = problem[0].lower() + problem[1:]
    return source.error(error.pos, f"This is not valid JSON: {problem}. {_hint(error)}")


def _hint(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos :]
    if hint := lookalike_hint(rest[:1]):
        return hint
    if "escape" in error.msg:
        return "Write each backslash twice (\\\\)."
    if error.msg.startswith(("Invalid control", "Unterminated")):
        return "Close the quotes, and write a line break in text as \\n and a tab as \\t."
    if not rest.strip():
        return "The file ends too soon: close every bracket, or check that it was saved whole."
    if rest.startswith("${"):
        return 'Put quotes around the reference, as in "${t1}".'
    if rest.startswith("/*"):
        return "Close the comment with */."
    if error.msg == "Extra data":
        return "A file holds one value: remove what follows it, or put the values in a list."
    if rest.startswith(("True", "False", "None")):
        return "Write true, false or null."
    if "delimiter" in error.msg:
        return 'Look for a missing comma, colon or bracket, or a quote in text that is not written \\".'
    if rest[0] in ",]}":
        return "Remove the spare comma, or add the missing value."
    return "Keys and text need double quotes. If the file is YAML, end its name with .yaml."
