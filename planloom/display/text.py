"""The wording that every view shares, and how text from users, models and tools is made harmless."""

import itertools
import json
import math
import re
from collections.abc import Container, Mapping
from typing import Any

from rich.cells import cell_len, set_cell_size

# Controls but for tab and newline, the marks that reorder or break lines, and what no encoder or XML takes.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
CHANGES = ("added", "changed", "retried", "removed")


def safe(text: str) -> str:
    """Write escape sequences, control characters and bidi marks as visible codes. Newlines and tabs stay."""
    return _UNSAFE.sub(_code, text.replace("\r\n", "\n"))


def _code(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def exact(text: str) -> str:
    """Write every invisible character as a code, for a person who has to approve what is really there."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def one_line(text: object, limit: int = 500) -> str:
    whole = str(text)
    return " ".join(safe(whole[:limit]).split()) + ("..." if len(whole) > limit else "")


def fit(text: str, cells: int, ellipsis: str = "…") -> str:
    """Cut a line to a width in terminal cells, of which a Chinese character takes two."""
    if cell_len(text) <= cells:
        return text
    return set_cell_size(text, max(cells - len(ellipsis), 0)).rstrip() + ellipsis[: max(cells, 0)]


def written(value: Any, limit: int | None = None, indent: int | None = None) -> str:
    """A value as JSON. With `limit`, the text is right only that far, and a huge value costs no more."""
    left = math.inf if limit is None else limit

    def start_of(part: Any) -> Any:
        nonlocal left
        left -= 1 if isinstance(part, list | dict) else 2  # The least: a bracket, or a digit and a comma.
        if isinstance(part, str):
            kept = part[: max(int(left), 0) + 4]
            left -= len(kept)
            return kept
        if isinstance(part, list):
            return [start_of(item) for item in itertools.takewhile(lambda _: left >= -2, part)]
        if isinstance(part, dict):
            return {key: start_of(part[key]) for key in itertools.takewhile(lambda _: left >= -2, part)}
        return part

    shown = value if limit is None else start_of(value)
    return json.dumps(shown, ensure_ascii=False, indent=indent, default=str)


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.0005:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} m {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} m"


def tokens(usage: Mapping[str, float]) -> int:
    return int(usage.get("input_tokens", 0) + usage.get("output_tokens", 0))


def spent(usage: Mapping[str, float]) -> str:
    """Such as `2 model calls, 1 tool call, 1,204 tokens`, leaving out what is zero."""
    amounts = {
        "model call": usage.get("model_calls", 0),
        "tool call": usage.get("tool_calls", 0),
        "token": tokens(usage),
    }
    return ", ".join(count(amount, noun) for noun, amount in amounts.items() if amount)


def some(names: list[str], most: int = 6) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def about_shown(revision: Mapping[str, Any], hidden: Container[str]) -> dict[str, Any]:
    """The revision, without its changes to the computations that no view lists."""
    listed = {kind: [name for name in revision.get(kind, ()) if name not in hidden] for kind in CHANGES}
    return {**revision, **listed}


def changes(revision: Mapping[str, Any]) -> str:
    """What a revision did, such as `added t3; removed t2`."""
    done = "; ".join(f"{kind} {some(revision[kind])}" for kind in CHANGES if revision.get(kind))
    return str(revision.get("error") or done or "no change")
