"""YAML, built from the parser's events so that its size is bounded and no scalar is retyped unseen."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import yaml

from planloom.errors import InputError
from planloom.files.source import (
    CURLY_QUOTES,
    FALSE_SPACES,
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
    stray_character,
)

_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", "")),
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,599}")  # Python can be set to refuse more than 640 digits.
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?P<fraction>\.[0-9]+)?(?P<exponent>[eE][-+]?[0-9]{1,3})?")
_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": int, "bool": bool, "null": type(None)}
# What YAML forbids, and U+0085, which it would silently take for a line end.
_UNPRINTABLE = re.compile("[\x7f-\x9f\ufffe\uffff]")
_FALSE_SPACE = re.compile(rf"(?:^-?|:)[{FALSE_SPACES}]|[{FALSE_SPACES}]$")
_CURLY_QUOTED = re.compile(rf"[{CURLY_QUOTES}](?:.*[{CURLY_QUOTES}]|[^{CURLY_QUOTES}]*)", re.DOTALL)


def read_yaml(source: Source, max_characters: int) -> tuple[Any, Spot]:
    """Give the data, and where each part of it is. With its aliases written out, it is within the limits."""
    if stray := _UNPRINTABLE.search(source.text):
        raise source.error(stray.start(), stray_character(stray[0]))
    try:
        if len(source.text) > 2 * MAX_VALUES:
            _count_values(source)
        return _Builder(source, _events(source), max_characters).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error) from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # Escapes and tags that name no character.
        raise InputError(f"{source.name}: This is not valid YAML: {error}.") from None


def _events(source: Source) -> Iterator[Any]:
    events: Iterator[Any] = yaml.parse(
        source.text, Loader=yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    )
    return events


def _count_values(source: Source) -> None:
    """Refuse a file of too many values before any is built, which would take five times as long."""
    values = 0
    # For each open list `None`, and for each open mapping whether its next node is a key.
    enclosing: list[bool | None] = [None]
    for event in _events(source):
        if isinstance(event, yaml.NodeEvent):
            is_key = enclosing[-1]
            enclosing[-1] = None if is_key is None else not is_key
            if (values := values + (not is_key)) > MAX_VALUES:
                raise source.error(_offset(event), TOO_MANY)
            if isinstance(event, yaml.CollectionStartEvent):
                enclosing.append(isinstance(event, yaml.MappingStartEvent) or None)
            if len(enclosing) > MAX_DEPTH + 1:
                raise source.error(_offset(event), TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            enclosing.pop()


def _plain_value(text: str) -> Any:
    """Read an unquoted scalar. It is a number only if JSON spells it so and nothing written is lost.

    Versions and codes look like numbers: `1.10` is not `1.1`, and `1e3` may be part of a hash. They stay
    text, from which the number can still be had. `2.0`, `1e-6` and `1.5e3` are numbers.
    """
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if match := _DECIMAL.fullmatch(text):
        fraction, exponent = match["fraction"] or "", match["exponent"] or ""
        spare_zero = len(fraction) > 2 and fraction.endswith("0") and not exponent
        looks_decimal = fraction or "-" in exponent or "+" in exponent
        if looks_decimal and not spare_zero and Decimal(repr(float(text))) == Decimal(text):
            return float(text)
    return text


class _Node(NamedTuple):
    data: Any
    parts: dict[str | int, Spot] | None = None
    height: int = 0


class _Anchor(NamedTuple):
    node: _Node
    values: int
    characters: int


class _Builder:
    """Aliases share their anchor's data and are only counted, so a file past a limit is never expanded."""

    def __init__(self, source: Source, events: Iterator[Any], max_characters: int) -> None:
        self.source = source
        self.events = events
        self.max_characters = max_characters
        self.anchors: dict[str, _Anchor] = {}
        self.values = 0
        self.characters = 0

    def document(self) -> tuple[Any, Spot]:
        data, spot = None, Spot(0)
        for event in self.events:
            if not isinstance(event, yaml.NodeEvent) or _is_blank(event):
                continue
            if self.values:
                raise self.error(
                    event, "A second YAML document starts here. Keep one to a file, with no ---."
                )
            node = self.node(event, 0)
            data, spot = node.data, Spot(_offset(event), node.parts)
        return _unshared(data) if self.anchors else data, spot

    def node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, depth)
        values, characters = self.values, self.characters
        self.values += 1
        if self.values > MAX_VALUES:
            raise self.error(event, TOO_MANY)
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(self.scalar(event))
        elif depth >= MAX_DEPTH:
            raise self.error(event, TOO_DEEP)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self.sequence(event, depth + 1)
        else:
            node = self.mapping(event, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = _Anchor(node, self.values - values, self.characters - characters)
        return node

    def alias(self, event: Any, depth: int) -> _Node:
        anchor = self.anchors.get(event.anchor)
        if anchor is None:
            raise self.error(
                event,
                f"The alias {show('*' + event.anchor)} names no anchor that ends before it. "
                "Define the anchor first, or quote the text if it is no alias.",
            )
        self.values += anchor.values
        self.characters += anchor.characters
        if self.values > MAX_VALUES or self.characters > self.max_characters:
            raise self.error(
                event,
                f"Aliases expand the file past the limit of {MAX_VALUES:,} values or "
                f"{self.max_characters:,} characters. Repeat less.",
            )
        if depth + anchor.node.height > MAX_DEPTH:
            raise self.error(event, TOO_DEEP)
        return anchor.node

    def sequence(self, start: Any, depth: int) -> _Node:
        self.check_tag(start, "seq")
        items: list[Any] = []
        parts: dict[str | int, Spot] = {}
        height = 0
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            item = self.node(event, depth)
            parts[len(items)] = Spot(_offset(event), item.parts)
            items.append(item.data)
            height = max(height, item.height)
        return _Node(items, parts, height + 1)

    def mapping(self, start: Any, depth: int) -> _Node:
        self.check_tag(start, "map")
        data: dict[str, Any] = {}
        parts: dict[str | int, Spot] = {}
        written: dict[str, int] = {}
        height = 0
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key, offset = self.key(event, depth), _offset(event)
            if key in written:
                raise self.source.repeated_key(key, offset, written[key])
            written[key] = offset
            value_event = next(self.events)
            if start.flow_style and _is_blank(value_event):
                self.check_colon(key, event, value_event)
            value = self.node(value_event, depth)
            height = max(height, value.height)
            if key == "<<" and _is_plain(event):
                self.merge(event, value, data, parts)
            else:
                data[key], parts[key] = value.data, Spot(offset, value.parts)
        return _Node(data, parts, height + 1)

    def merge(self, event: Any, value: _Node, data: dict[str, Any], parts: dict[str | int, Spot]) -> None:
        """Add the keys that a mapping lacks. Its own keys win, and then those merged first."""
        others = [(value.data, value.parts)]
        if isinstance(value.data, list):
            others = [(value.data[int(index)], spot.parts) for index, spot in (value.parts or {}).items()]
        for other, spots in others:
            if not isinstance(other, dict) or spots is None:
                raise self.error(event, "Only mappings can be merged. Write <<: *name, or <<: [*one, *two].")
            for key, item in other.items():
                if key not in data:
                    data[key], parts[key] = item, spots[key]

    def key(self, event: Any, depth: int) -> str:
        if isinstance(event, yaml.ScalarEvent):
            self.check_tag(event, "str")
            if event.anchor:
                self.node(event, depth)
            return self.text(event)
        if isinstance(event, yaml.AliasEvent) and isinstance(key := self.alias(event, depth).data, str):
            return key
        raise self.error(event, "A key must be text. If this is a value that starts with { or [, quote it.")

    def scalar(self, event: Any) -> Any:
        text = self.text(event)
        if event.tag is None:
            return _plain_value(text) if _is_plain(event) else text
        tag = self.check_tag(event, "str", "float", *_TAGGED_TYPES)
        if tag in ("str", "!"):
            return text
        if tag == "float" and _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
            return float(text)
        if type(value := _plain_value(text)) is _TAGGED_TYPES.get(tag):
            return value
        raise self.error(event, f"{show(text)} is no !!{tag} as JSON spells it. Correct it, or drop the tag.")

    def text(self, event: Any) -> str:
        text: str = event.value
        self.characters += len(text)
        if text.isascii():
            return text
        if SURROGATE.search(text):
            raise self.error(event, HALF_CHARACTER)
        # To YAML these are letters, so the file would parse, with other keys and values than it shows.
        if _is_plain(event) and (slip := _FALSE_SPACE.search(text) or _CURLY_QUOTED.fullmatch(text)):
            raise self.error(event, f"{show(text)} would be misread. {lookalike_hint(slip[0])}")
        return text

    def check_colon(self, key: str, key_event: Any, value_event: Any) -> None:
        """YAML takes `{say: Hello, world}` for two keys, the second with no value."""
        if ":" not in self.source.text[key_event.end_mark.index : value_event.end_mark.index]:
            raise self.error(
                key_event,
                f"{show(key)} stands alone inside {{ }}. Quote text that holds a comma or braces, "
                "and put a colon and a space after each key.",
            )

    def check_tag(self, event: Any, *allowed: str) -> str:
        tag: str = event.tag or "!"
        if tag != "!" and tag not in (_STANDARD_TAG + name for name in allowed):
            written = show(tag.replace(_STANDARD_TAG, "!!"))
            raise self.error(event, f"The tag {written} is not supported here. Remove it, or quote the text.")
        return tag.removeprefix(_STANDARD_TAG)

    def error(self, event: Any, cause: str) -> InputError:
        return self.source.error(_offset(event), cause)


def _offset(event: Any) -> int:
    return int(event.start_mark.index)


def _is_plain(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.style


def _is_blank(event: Any) -> bool:
    return _is_plain(event) and not event.value and event.tag is None


def _unshared(data: Any) -> Any:
    """Copy what aliases share, so that a change to one task's arguments changes no other's."""
    if isinstance(data, dict):
        return {key: _unshared(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_unshared(item) for item in data]
    return data


def _syntax_error(source: Source, error: yaml.MarkedYAMLError) -> InputError:
    offset = error.problem_mark.index if error.problem_mark else 0
    opened = error.context_mark.index if error.context_mark else offset
    problem, context = error.problem or "", error.context or ""
    if "nesting depth" in problem:  # Some builds of libyaml have a limit too, and scan ahead to it.
        return source.error(offset, TOO_DEEP)
    if reference := re.match(r"\$\{[^{}\n]{0,50}\}?", source.text[max(offset - 1, 0) :]):
        cause = "A reference inside { } or [ ] needs quotes. Quote the whole value, as in"
        example = reference[0] if reference[0].isprintable() else "${t1}"
        return source.error(offset - 1, f'{cause} "{example}".')
    # The parser notices these only further on, often at the end of the file.
    if "simple key" in context or "end of stream" in problem or not source.text[offset:].strip():
        offset = opened
    return source.error(
        offset, f"This is not valid YAML: {problem}. {_hint(source, offset, problem, context)}"
    )


def _hint(source: Source, offset: int, problem: str, context: str) -> str:
    line = source.line_at(offset)
    if re.match(r"[ -]*\t", line) or source.text.startswith("\t", offset):
        return "YAML does not allow a tab here. Indent with spaces."
    if "escape" in problem or "hex" in problem:
        return "Write each backslash twice (\\\\), or use single quotes."
    if "quoted scalar" in context:
        return "Close the quotes."
    if hint := lookalike_hint(line):
        return hint
    if "flow" in context:
        return "Close each { and [, put commas between items, and quote text that holds any of , : { } [ ]."
    if "simple key" in context:
        return "Put a colon and a space after the key."
    if "mapping values" in problem:
        return "Quote text that holds a colon, and check the indentation and the colon of the line above."
    return "Check the indentation, and quote text that starts with punctuation."
