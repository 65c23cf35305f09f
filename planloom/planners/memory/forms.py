"""The form of a request: its fixed words, and slots that take only values shaped like the first ones.

A template's author knows what a slot is for. Memory has one example, so it is far stricter.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from planloom.planners import language
from planloom.planners.language import HAN, QUOTES

Kind = Literal["number", "quoted", "code", "name", "word"]
Part = str | dict[str, str]
"""Fixed text; or a slot's `name`, `kind` and `shape`, which is a regular expression."""

NUMBER = r"[0-9]{1,30}(?:,[0-9]{3}){0,10}(?:\.[0-9]{1,30})?"
_LETTER = rf"[^\W\d_{HAN}]"
_WORD = rf"{_LETTER}{{1,40}}(?:['’-]{_LETTER}{{1,40}})?"
_EMAIL = r"[A-Za-z0-9._+-]{1,64}@[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){1,5}"
_URL = r"https?://[A-Za-z0-9._~:/?#@&=+%-]{0,500}[A-Za-z0-9/_=-]"
_FILE = r"(?:[A-Za-z0-9_-]{1,80}/){0,10}[A-Za-z0-9_][A-Za-z0-9_-]{0,80}\."
_INTRODUCES = re.compile(r"\b(?:in|for|of|about|from|at|named|called) $", re.IGNORECASE)
_OPENS_SENTENCE = re.compile(r"(?:^|[.!?:\n]|\bplease,?|\byou)\s*$", re.IGNORECASE)
# What can stand where a name does, and yet changes what is asked, or points at something else.
_NO_NAME = re.compile(
    r"\b(?:all|any|each|every\w*|some\w*|any\w+|none|nothing|nobody|nowhere|both|other|others|same|here|there"
    r"|me|us|him|her|them|it|this|that|these|those|mine|home|general|total|detail|short|brief|now|later|again"
    r"|today|tomorrow|yesterday|tonight|next|last|\w+days?|twice|please|in|on|at|to|for|from|with|by|via"
    r"|start|stop|restart|delete|remove|add|create|send|open|close|enable|disable|drop|update|run|buy|sell)\b"
    r"|[今明昨后前][天日年晚]|[上下本][周月]|周[一二三四五六日末]|现在|所有|全部|[我你他她它这那哪每各的和与跟及或把请查询看问找搜帮]"
    r"|删|启动|停止|重启|关闭|打开|创建|添加|发送|修改|更新|购买|出售|清空",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Span:
    """A value in a request, which could be a slot."""

    start: int
    end: int
    value: Any
    kind: Kind
    shape: str


def text_span(request: str, value: str) -> Span | None:
    """Where the request gives `value`, if it does so once, letter for letter, and not as one of its own words."""
    if not value.strip() or request.casefold().count(value.casefold()) != 1:
        return None
    found = re.search(
        rf"(?<![A-Za-z0-9_@/.-]){re.escape(value)}(?![A-Za-z0-9_@/-]|[.,:][A-Za-z0-9])", request
    )
    if found is None:
        return None
    shaped = _shape(value, request[: found.start()], request[found.end() :])
    return Span(found.start(), found.end(), value, *shaped) if shaped else None


def _shape(value: str, before: str, after: str) -> tuple[Kind, str] | None:
    closing = QUOTES.get(before[-1:])
    if closing and after.startswith(closing) and closing not in value:
        return "quoted", f"[^{closing}]{{1,1000}}"
    if re.fullmatch(_EMAIL, value):
        return "code", _EMAIL
    if re.fullmatch(_URL, value):
        return "code", _URL
    if file := re.fullmatch(f"{_FILE}([A-Za-z][A-Za-z0-9]{{0,7}})", value):
        return "code", _FILE + file[1]
    if re.fullmatch(r"[A-Za-z0-9]+(?:[-:/_][A-Za-z0-9]+)*", value) and re.search("[0-9]", value):
        return "code", _mask(value)
    if language.has_clause(value) or _NO_NAME.search(value):
        return None
    if re.fullmatch(f"[{HAN}]{{2,6}}", value):
        # Nothing marks where a Chinese name ends, so a longer one may be a name and more.
        return "word", f"[{HAN}]{{{len(value)}}}"
    if _OPENS_SENTENCE.search(before):  # That is where the verb is, and its capital means nothing.
        return None
    if re.fullmatch("[A-Z]{2,6}", value):
        return "word", f"[A-Z]{{{len(value)}}}" if len(value) == 2 else "[A-Z]{3,6}"
    if _is_name(value):
        return "name", f"{_WORD}(?: {_WORD}){{0,3}}"
    return ("word", _WORD) if re.fullmatch(_WORD, value) and _INTRODUCES.search(before) else None


def _mask(code: str) -> str:
    """`AB-12` stands for capitals, a dash and digits. A date or a time keeps the width of each part."""
    keeps_width = len(re.findall("[0-9]+", code)) > 1

    def widen(run: re.Match[str]) -> str:
        kind = "0-9" if run[0].isdigit() else "A-Z" if run[0].isupper() else "a-z"
        return f"[{kind}]{{{len(run[0]) if keeps_width else '1,30'}}}"

    # In `5pm` or `10kg` the letters are a unit, which the rest of the plan may depend on.
    return re.sub("[0-9]+" if code[0].isdigit() else "[0-9]+|[A-Z]+|[a-z]+", widen, code)


def _is_name(value: str) -> bool:
    parts = value.split(" ")
    return len(parts) <= 4 and all(
        re.fullmatch(_WORD, p) and p[0].isupper() and not p.isupper() for p in parts
    )


def form_of(request: str, slots: dict[str, Span]) -> list[Part]:
    parts: list[Part] = []
    position = 0
    for name, span in sorted(slots.items(), key=lambda item: item[1].start):
        parts += [request[position : span.start], {"name": name, "kind": span.kind, "shape": span.shape}]
        position = span.end
    return [*parts, request[position:]]


def has_fixed_clause(form: Sequence[Part]) -> bool:
    """Whether the request has several clauses, of which one has no slot to show that the plan heeds it."""
    clauses = language.clauses("".join(part if isinstance(part, str) else "0\0" for part in form))
    return len(clauses) > 1 and any("\0" not in clause for clause in clauses)


def match(form: Sequence[Part], request: str, *, exact: bool) -> dict[str, Any] | None:
    """The slots' values, if the request differs from the form in nothing else.

    Unless `exact`, case and a closing stop may differ too.
    """
    parts = list(form)
    if not exact:
        parts[-1], request = str(parts[-1]).rstrip(".?。？"), request.rstrip(".?。？")
    pattern = "".join(
        re.escape(part) if isinstance(part, str) else f"((?-i:{part['shape']}))" for part in parts
    )
    found = re.fullmatch(pattern, request, 0 if exact else re.IGNORECASE)
    if found is None:
        return None
    slots = [part for part in parts if isinstance(part, dict)]
    values = {
        slot["name"]: _read(slot["kind"], text) for slot, text in zip(slots, found.groups(), strict=True)
    }
    return None if None in values.values() else values


def _read(kind: str, text: str) -> Any:
    if kind == "number":
        return language.read_number(text)
    if kind in ("name", "word") and (language.has_clause(text) or _NO_NAME.search(text)):
        return None
    return text if kind != "name" or _is_name(text) else None
