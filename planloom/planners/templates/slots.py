"""A slot: one value that a template takes from the request."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from planloom.planners import language
from planloom.planners.language import Language, Wording
from planloom.planners.templates.keys import known_keys, read_wording
from planloom.plans.plan import Fault, Location
from planloom.tasks.spelling import suggest

Value = str | int | float

MAX_LENGTH = 200
"""The most characters in a value that is neither quoted nor prose."""
_MAX_WORDS = 8
_KEYS = ("type", "choices", "regex", "default", "ask", "description")
_TYPES = ("text", "prose", "number", "integer", "choice")
_TYPE_ALIASES = {"str": "text", "string": "text", "float": "number", "int": "integer"}
_ABBREVIATION = re.compile(
    r"(?<![\w'’@/-])(?:[^\W\d_]|ste?|sta|[mfp]t|dr|mrs?|ms|prof|rev|[js]r|inc|ltd|co|corp|bros|ave|rd|blvd)"
    r"\.(?=\s|$)",
    re.IGNORECASE,
)
_PARTICLES = frozenset(("de", "du", "da", "la", "le", "van", "von", "of"))
_WANTED = {
    "number": {"en": "a number", "zh": "数字"},
    "integer": {"en": "a whole number", "zh": "整数"},
    "text": {"en": "in the right form", "zh": "有效的值"},
}


@dataclass
class Slot:
    name: str
    type: str = "text"
    choices: dict[Value, list[str]] = field(default_factory=dict)
    """Each value, with the other ways to say it."""
    regex: re.Pattern[str] | None = None
    default: Any = None
    ask: Wording | None = None
    description: str = ""

    @property
    def is_open(self) -> bool:
        """Whether any text could be its value."""
        return self.type in ("text", "prose") and self.regex is None

    @property
    def is_number(self) -> bool:
        return self.type in ("number", "integer")

    def read(self, said: str) -> Value | None:
        """The value that a part of a request stands for. Only quotes let plain text hold a second clause."""
        if (quoted := language.unquoted(said)) is not None:
            return self.convert(quoted)
        if self.type == "text" and self.is_open:
            is_phrase = len(said.split()) <= _MAX_WORDS and not language.has_clause(
                without_abbreviations(said)
            )
            return said if is_phrase and any(map(str.isalnum, said)) else None
        return self.convert(said)

    def convert(self, text: str) -> Value | None:
        """The value of a text that is known to be meant for this slot, if it is a valid one."""
        if not text.strip() or (self.type != "prose" and not self.is_open and len(text) > MAX_LENGTH):
            return None
        if self.regex and not self.regex.fullmatch(text):
            return None
        if self.type == "choice":
            said = language.words(text)
            spelt = ((value, name) for value, names in self.choices.items() for name in (str(value), *names))
            return next((value for value, name in spelt if language.words(name) == said), None)
        if self.is_number:
            number = language.read_number(text)
            if self.type == "integer" and isinstance(number, float):
                return int(Decimal(str(number))) if number.is_integer() else None  # int(1e23) is not 10**23.
            return number
        return text

    def question(self, spoken: Language) -> str:
        name = self.description or self.name.replace("_", " ")
        text = language.worded(self.ask or {"en": f"What is the {name}?", "zh": f"请提供 {name}。"}, spoken)
        return f"{text} ({self._listed(spoken)})" if self.choices else text

    def wanted(self, spoken: Language) -> str:
        if self.choices:
            return language.worded({"en": "one of the choices", "zh": "可选的值"}, spoken)
        return language.worded(_WANTED.get(self.type, _WANTED["text"]), spoken)

    def _listed(self, spoken: Language) -> str:
        return ", ".join(
            next((name for name in (str(value), *names) if language.language_of(name) == spoken), str(value))
            for value, names in self.choices.items()
        )


def without_abbreviations(text: str) -> str:
    """Drop the full stops that end no sentence, as in "St. Louis", "J. K. Rowling" and "Acme Inc.".

    In "Baker St. Wipe the disk" one does, so what follows a stop has to read as the rest of a name.
    """

    def drop(match: re.Match[str]) -> str:
        rest = text[match.end() :]
        words = rest.split()
        is_name = len(words) <= 1 or all(not word[0].islower() or word in _PARTICLES for word in words)
        return match[0][:-1] if is_name and not language.is_request(rest) else match[0]

    return _ABBREVIATION.sub(drop, text)


def read_slot(name: str, given: Any, at: Location, faults: list[Fault]) -> Slot:
    """Read a slot from a type's name, a list of choices, or a mapping of its keys."""
    own: list[Fault] = []
    slot = Slot(name)

    def fault(key: str, message: str) -> None:
        own.append(Fault.at((*at, key), message))

    if not isinstance(given, Mapping):
        given = {"choices" if isinstance(given, list | tuple) else "type": given}
    spec = known_keys(given, _KEYS, at, own)
    kind = spec.get("type", "choice" if "choices" in spec else "text")
    kind = str(getattr(kind, "__name__", kind)).strip().lower()
    slot.type = _TYPE_ALIASES.get(kind, kind)
    slot.choices = _read_choices(spec.get("choices"))
    slot.ask = read_wording(spec.get("ask"), (*at, "ask"), own)
    slot.description = str(spec.get("description", ""))
    if slot.type not in _TYPES:
        fault("type", f"unknown type {kind!r}; {suggest(kind, _TYPES, 'types')}")
    elif slot.type == "choice" and not slot.choices:
        fault("choices", "'choices' must list texts or numbers, or map each to the other ways to say it")
    elif slot.type != "choice" and "choices" in spec:
        fault("type", f"has 'choices', so its type is 'choice', not {kind!r}")
    try:
        slot.regex = re.compile(spec["regex"]) if "regex" in spec else None
    except (re.error, TypeError) as error:
        fault("regex", f"'regex' is not a regular expression: {error}")
    if "default" in spec and not own:
        default = spec["default"]
        slot.default = default if slot.is_open else slot.convert(str(default))
        if slot.default is None:
            fault("default", f"its default {default!r} is not {slot.wanted('en')}")
    faults += [Fault.at(found.location, f"slot {name!r}: {found}") for found in own]
    return slot


def _read_choices(given: Any) -> dict[Value, list[str]]:
    def is_value(item: Any) -> bool:
        return isinstance(item, Value) and not isinstance(item, bool)

    if isinstance(given, list | tuple) and all(map(is_value, given)):
        return {value: [] for value in given}
    if not isinstance(given, Mapping):
        return {}
    named = {
        value: list(names) if isinstance(names, list | tuple) else [] if names is None else [names]
        for value, names in given.items()
    }
    if not all(is_value(item) for value, names in named.items() for item in (value, *names)):
        return {}
    return {value: list(map(str, names)) for value, names in named.items()}
