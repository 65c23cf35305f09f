"""Patterns such as `[the] (weather|forecast) in {city}`, which match a whole request or nothing.

A pattern is a graph over the request's tokens, and each pair of a node and a position is tried once. A regular
expression would try every way to split a long request between its slots.
"""

import bisect
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from planloom.errors import InputError
from planloom.planners import language
from planloom.planners.language import HAN, QUOTES, Token
from planloom.planners.templates.slots import MAX_LENGTH, Slot, Value

MAX_REQUEST = 20_000
_MAX_PATTERN = 150
"""Words and slots. Matching recurses once for each."""

_BEFORE = "[please [,]|(can|could|would) you [please]|请问[，]|[请|麻烦][你][帮我|帮忙]]"
_AFTER = "[[,] (please|thanks|thank you|谢谢)]"
_STOPS = frozenset(".?!。")
_PIECE = re.compile(r"\\(.)|\{\s*(\w+)\s*\}|([\[\]()|{}])|([^\\\[\]()|{}]+|\\)", re.DOTALL)
_CLOSERS = {"(": ")", "[": "]"}
_LATIN = re.compile(rf"[^\W{HAN}]")


@dataclass(frozen=True, eq=False)
class _Node:
    """A word to match or a slot to fill; or, with neither, a fork. With nothing onward it is the end."""

    onward: tuple["_Node", ...] = ()
    word: str | None = None
    slot: str | None = None


class _Gap(NamedTuple):
    slot: str


_Part = str | _Gap | list[list["_Part"]]


class Match(NamedTuple):
    values: dict[str, Value]
    open_length: int
    """How much of the request went into slots that take anything. The less, the closer the fit."""
    first: Slot | None = None
    """The slot that the match begins with, where no word comes before it."""


class Pattern:
    def __init__(self, text: str) -> None:
        self.text = text
        if re.search(r"\$\{inputs\.", text):
            raise InputError("a pattern's slot is written {name}; ${inputs.name} is for the tasks")
        parts = _parse(text.strip().rstrip(".?!。？！"))
        leaves = list(_leaves(parts))
        if len(leaves) > _MAX_PATTERN:
            raise InputError(f"it has more than {_MAX_PATTERN} words; split it into several patterns")
        self.slots = list(dict.fromkeys(leaf.slot for leaf in leaves if isinstance(leaf, _Gap)))
        self.language = language.language_of(" ".join(leaf for leaf in leaves if isinstance(leaf, str)))
        self._start = _link([*_parse(_BEFORE), *parts, *_parse(_AFTER)], _Node())

    def match(self, request: str, tokens: Sequence[Token], slots: Mapping[str, Slot]) -> Match | None:
        """Match all of `request`. Where it splits in several ways, earlier slots take as little as they can."""
        end = _end_of(tokens)

        @functools.cache
        def rest(node: _Node, at: int) -> Match | None:
            if not node.onward:
                return Match({}, 0) if at >= end else None
            if node.slot is not None:
                return fill(slots[node.slot], node.onward[0], at)
            if node.word is not None:
                after = at < len(tokens) and tokens[at].word == node.word and rest(node.onward[0], at + 1)
                return after._replace(first=None) if after else None
            return next(filter(None, (rest(branch, at) for branch in node.onward)), None)

        @functools.cache
        def resumes(node: _Node) -> list[int]:
            """Every position from which the pattern can go on to its end."""
            return [at for at in range(len(tokens) + 1) if rest(node, at)]

        def fill(slot: Slot, onward: _Node, at: int) -> Match | None:
            if at >= len(tokens):
                return None
            for stop in _stops(tokens, at, resumes(onward), is_prose=slot.type == "prose"):
                if not (after := rest(onward, stop)):
                    continue
                if slot.is_open and (_splits_word(tokens, at) or _splits_word(tokens, stop)):
                    continue
                if after.first and _splits_number(slot, tokens[stop - 1], after.first, tokens[stop]):
                    continue
                said = request[tokens[at].start : tokens[stop - 1].end]
                if (
                    slot.type == "prose" and stop > end > at
                ):  # The full stop after a quotation is no part of it.
                    quotation = request[tokens[at].start : tokens[end - 1].end]
                    said = quotation if language.unquoted(quotation) else said
                value = slot.read(said)
                if value is not None and after.values.get(slot.name, value) == value:
                    taken = len(said) if slot.is_open else 0
                    return Match({slot.name: value} | after.values, after.open_length + taken, slot)
            return None

        return rest(self._start, 0)


def _end_of(tokens: Sequence[Token]) -> int:
    """Where the request ends, but for its closing stops. After a number, `!` may be a factorial."""
    end = len(tokens)
    while end > 1 and tokens[end - 1].word in _STOPS:
        if tokens[end - 1].word == "!" and re.fullmatch(r"\d+|\)", tokens[end - 2].word):
            break
        end -= 1
    return end


def _stops(tokens: Sequence[Token], at: int, resumes: Sequence[int], *, is_prose: bool) -> Iterator[int]:
    """Where, among `resumes`, a value that starts at `at` may end."""
    if is_prose and resumes and resumes[-1] == len(tokens):
        yield len(tokens)  # Prose that ends the request keeps its last stop, and its "please".
    for index in range(bisect.bisect_right(resumes, at), len(resumes)):
        if is_prose or tokens[resumes[index] - 1].end - tokens[at].start <= MAX_LENGTH:
            yield resumes[index]
            continue
        if closing := language.folded(QUOTES.get(tokens[at].word, "")):  # A quotation may be any length.
            yield from islice(
                (end + 1 for end in range(at + 1, len(tokens)) if _closes(tokens, end, closing)), 1
            )
        return


def _closes(tokens: Sequence[Token], at: int, quote: str) -> bool:
    is_apostrophe = at + 1 < len(tokens) and tokens[at].end == tokens[at + 1].start and quote == "'"
    return tokens[at].word == quote and not (is_apostrophe and tokens[at + 1].word.isalpha())


def _splits_word(tokens: Sequence[Token], at: int) -> bool:
    """Whether a cut before `at` falls inside something like `report.now` or `a1`."""
    if not 0 < at < len(tokens) or tokens[at - 1].end != tokens[at].start:
        return False
    before, after = tokens[at - 1].word, tokens[at].word
    if _LATIN.match(after):
        return bool(_LATIN.match(before)) or before in (".", "-")
    return after == "-" and bool(_LATIN.match(before))


def _splits_number(left: Slot, last: Token, right: Slot, first: Token) -> bool:
    """Whether two slots that meet between these tokens would share a number, as 2 and `.5 lamps` would."""
    touches = last.end == first.start
    if left.is_number and right.is_number:
        return touches
    if left.is_number and right.is_open:
        return language.belongs_to_number(first.word, last.word, touches=touches)
    return (
        left.is_open
        and right.is_number
        and language.belongs_to_number(last.word, first.word, touches=touches)
    )


def _parse(text: str) -> list[_Part]:
    groups: list[tuple[str, list[list[_Part]]]] = [("", [[]])]
    for escaped, slot, mark, literal in _PIECE.findall(text):
        opener, branches = groups[-1]
        if slot:
            branches[-1].append(_Gap(slot))
        elif not mark:
            branches[-1] += language.words(escaped or literal)
        elif mark in _CLOSERS:
            groups.append((mark, [[]]))
        elif mark == "|" and opener:
            branches.append([])
        elif mark == _CLOSERS.get(opener):
            groups.pop()
            if branches == [[]] or (mark == ")" and len(branches) == 1):
                raise InputError(
                    f"{opener}...{mark} offers no choice; write (a|b), [optional], or \\{opener} for the character"
                )
            groups[-1][1][-1].append([*branches, []] if mark == "]" else branches)
        else:
            raise InputError(
                f"{mark!r} is out of place; write {{slot}}, (a|b), [optional], or \\{mark} for the character"
            )
    if len(groups) > 1:
        raise InputError(f"{groups[-1][0]!r} is never closed")
    return groups[0][1][0]


def _leaves(parts: Sequence[_Part]) -> Iterator[str | _Gap]:
    for part in parts:
        if isinstance(part, list):
            for branch in part:
                yield from _leaves(branch)
        else:
            yield part


def _link(parts: Sequence[_Part], node: _Node) -> _Node:
    for part in reversed(parts):
        if isinstance(part, list):
            node = _Node(tuple(_link(branch, node) for branch in part))
        else:
            node = _Node((node,), slot=part.slot) if isinstance(part, _Gap) else _Node((node,), word=part)
    return node
