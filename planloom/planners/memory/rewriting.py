"""Puts slots in a plan's tasks, and notes each value that neither a slot nor the fixed words account for."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from planloom.calls.toolbox import PreparedTool
from planloom.planners import language
from planloom.planners.memory import forms, vocabulary
from planloom.planners.memory.forms import NUMBER, Span
from planloom.tasks import references
from planloom.tasks.records import Patch
from planloom.tasks.values import as_json, preview

_SEPARATORS = " \n,.:;!?/_%-()'\"。、"
_REFERENCE = re.compile(r"((?<!\$)\$\{[^{}]*\})")
_ANY_NUMBER = re.compile(NUMBER)
_CODE_NUMBER = re.compile(r"(?<![\w.])[0-9]+(?:\.[0-9]+)?(?![\w.])")
_NO_LAST_ZERO = r"(?![-0-9,]*\.[0-9]+0(?![0-9]))"
"""For a number that goes into text, where version 3.10 would be written as 3.1."""
_IS_SQL = re.compile(r"\s*(?:select\b.*\bfrom|with\b.*\bselect|from|describe|summarize)\b", re.I | re.DOTALL)
# Strings, and numbers that are no values: those of GROUP BY 1, count(1) and round(x, 2).
_SQL_ASIDE = re.compile(
    r"('(?:[^']|'')*'|\"[^\"]*\"|\b(?:group|order) by [0-9]+(?: desc| asc)?(?:, ?[0-9]+(?: desc| asc)?)*"
    r"|\bcount\(1\)|\bround\((?:[^()']|\([^()']*\))*, ?[0-9]\))",
    re.IGNORECASE,
)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def numbers_in(text: str) -> Counter[float]:
    """The numbers that a text gives, in digits or in words such as "three" and "double"."""
    digits = [float(found.replace(",", "")) for found in _ANY_NUMBER.findall(language.folded(text))]
    spelt = (word for word in language.words(text) if not word.isdigit())
    named = (vocabulary.NUMBERS.get(word, language.read_number(word)) for word in spelt)
    return Counter([*digits, *(number for number in named if number is not None)])


class Rewriter:
    """Writes the tasks again with these spans as slots, and notes what does not fit."""

    def __init__(self, request: str, spans: Sequence[Span], tools: Mapping[str, PreparedTool]) -> None:
        self.slots = {f"slot_{number}": span for number, span in enumerate(spans, 1)}
        self.doubts: list[str] = []
        self.copies_text = False
        self._request = request
        self._tools = tools
        self._spans = dict(self.slots)
        self._fixed = "\n".join(part for part in forms.form_of(request, self.slots) if isinstance(part, str))
        self._words = language.words(self._fixed)
        self._numbers = numbers_in(self._fixed)
        self._names = {span.value: name for name, span in self.slots.items()}
        self._used: set[str] = set()
        self._left_in: set[str] = set()
        self._number_uses = Counter[float]()
        self._options: set[Any] = set()

    def unfit(self) -> list[Span]:
        """The spans that must stay fixed: the plan does not use them, or holds them where no slot can go."""
        for number, uses in self._number_uses.items():
            if uses > 1 and number in self._names:
                self.doubts.append(f"the request gives {number} once and the plan has it {uses} times")
        return [span for name, span in self._spans.items() if name in self._left_in or name not in self._used]

    def keep_counts(self, calls: Sequence[tuple[str | None, str]], lengths: Sequence[int] = ()) -> None:
        """`calls` are tools' names, each with its arguments as text. `lengths` are those of written lists.

        A number that no tool is given may be how many calls or items are written out, which no slot can change.
        """
        given = {number for _, args in calls for number in re.findall(r"\b[0-9]+\b", args)}
        counts = {str(count) for count in (*Counter(tool for tool, _ in calls).values(), *lengths)}
        self._stays(" ".join(counts - given))

    def task(self, task: Patch) -> Patch:
        written = dict(task)
        self._stays(as_json([task.get(key) for key in ("tool", "tools", "owner", "output")]))
        if re.search(r'[0-9]|"(?:enum|const|default|pattern|examples)":', as_json(task.get("output"))):
            self.doubts.append("an output schema holds values")
        if "args" in task:
            schema = self._tools[task["tool"]].arguments.schema
            self._options = set(options_in(schema))
            known = schema.get("properties", {})
            written["args"] = {
                key: self._value(key, item, known.get(key)) for key, item in task["args"].items()
            }
            self._stays(" ".join(task["args"].keys() - known.keys()))
            self._keep_defaults(schema, task["args"])
            self._options = set()
        if "for_each" in task:
            written["for_each"] = self._value("for_each", task["for_each"])
        if "when" in task:
            written["when"] = {
                key: item if key == "op" else self._value("when", item) for key, item in task["when"].items()
            }
        for key in {"subject", "description"} & task.keys():
            written[key] = self._in_prompt(partial(self._pieces, write=self._prose), task[key])
        if isinstance(task.get("subtasks"), list):
            written["subtasks"] = [self.task(subtask) for subtask in task["subtasks"]]
        return written

    def _keep_defaults(self, schema: Mapping[str, Any], given: Container[str]) -> None:
        """An argument may be left out because the request's value is its default, which no slot can change."""
        for default in defaults_in(schema, given):
            if not isinstance(default, bool | None):
                self._stays(str(default))

    def _in_prompt(self, write: Callable[[Any], Any], literal: Any) -> Any:
        """Telling a model a number does not make it a slot: the steps around the prompt may be laid out for it."""
        unused = {name for name, span in self._spans.items() if span.kind == "number"} - self._used
        written = write(literal)
        self._used -= unused
        return written

    def _value(self, key: str, value: Any, schema: Any = None) -> Any:
        if isinstance(value, dict):
            self._stays(" ".join(value))
            if odd := next((name for name in value if not self._is_field(name)), None):
                self._doubt(odd)
            return {name: self._value(name, item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._value(key, item) for item in value]
        if value is None or value == "":
            return value
        name = None if isinstance(value, bool) else self._names.get(value)
        if name and not self._may_be_verb(key, self._spans[name]):
            self._number_uses.update([] if isinstance(value, str) else [value])
            return self._slot(name)
        if isinstance(schema, dict) and "default" in schema and schema["default"] == value:
            self._stays(str(value))
        elif isinstance(value, str):
            return self._text(key, value)
        elif isinstance(value, bool):
            if not set(language.words(key.replace("_", " "))) & set(self._words):
                self._doubt({key: value})
        else:
            self._stays(str(value))
            if abs(value) not in self._numbers:
                self._doubt(value)
        return value

    def _may_be_verb(self, key: str, span: Span) -> bool:
        """Whether the value may say what to do, and not what to do it to."""
        if span.value in self._options or (span.kind != "number" and vocabulary.is_action(key)):
            return True
        # Chinese has no capitals to tell a name from a verb, and a request may open with either.
        opens = not self._request[: span.start].strip("请帮我你麻烦给")
        return span.kind == "word" and opens and not vocabulary.is_thing(key)

    def _text(self, key: str, text: str) -> str:
        if _IS_SQL.match(text) and (key in ("sql", "query", "statement")):
            pieces = _SQL_ASIDE.split(text)
            return "".join(
                self._sql_aside(piece) if index % 2 else self._pieces(piece, self._sql)
                for index, piece in enumerate(pieces)
            )
        literal = _REFERENCE.sub(" ", text)
        if vocabulary.is_arithmetic(literal) and (
            key in vocabulary.FORMULAS or re.search(r"[*^]|\s[-+/]\s", text)
        ):
            return self._pieces(text, self._code)
        # Quotes, brackets and the like are a sign of code, where text from a request must never be spliced.
        if key in vocabulary.PROSE and not re.search(r"""["'`(){}\[\]<>=;|&\\]""", literal):
            return self._pieces(text, self._prose)
        return self._pieces(text, self._constant)

    def _pieces(self, text: str, write: Any) -> str:
        pieces = _REFERENCE.split(text)
        return "".join(
            self._reference(piece) if index % 2 else write(piece) for index, piece in enumerate(pieces)
        )

    def _reference(self, text: str) -> str:
        for part in (part for found in references.find(text) for part in found.path):
            if part in (0, -1):  # Taking one item is right for "the top 1", and for no other count.
                self._stays("1")
            else:
                self._stays(str(part))
                if not self._is_field(str(part)):
                    self._doubt(text)
        return text

    def _constant(self, text: str) -> str:
        self._stays(text)
        if text.strip(_SEPARATORS):
            self.copies_text |= text.strip() in self._fixed
            said = language.words(text)
            if not any(self._words[at : at + len(said)] == said for at in range(len(self._words))):
                self._doubt(text)
        return text

    def _code(self, text: str) -> str:
        """Only a number with no sign is spliced into code. Nothing in one can change what the code is."""

        def write(found: re.Match[str]) -> str:
            number = float(found[0])
            if (name := self._names.get(number)) and str(self._spans[name].value) == found[0]:
                self._number_uses[self._spans[name].value] += 1
                if "." not in found[0] and re.search(r"(?:limit|offset)\s*$", text[: found.start()], re.I):
                    self.slots[name] = dataclasses.replace(self._spans[name], shape="[0-9]{1,18}")
                return self._slot(name)
            self._stays(found[0])
            if number not in self._numbers:
                self._doubt(number)
            return found[0]

        rest = _CODE_NUMBER.sub(" ", text)
        self._stays(rest)
        for word in re.findall(r"[\w.]*[0-9][\w.]*", rest):
            if word not in ("log10", "log2"):
                self._constant(word)
        return _CODE_NUMBER.sub(write, text)

    def _sql(self, text: str) -> str:
        if re.search(r"--|/\*|\$\$|['\"]", text):
            self.doubts.append("its SQL has a comment or a quotation that cannot be told from code")
        return self._code(text)

    def _sql_aside(self, text: str) -> str:
        if text[0] not in "'\"":
            inner = text[: text.rindex(",")] if text.lower().startswith("round") else ""
            return self._pieces(inner, self._sql) + text[len(inner) :]
        file = re.fullmatch(r"'(?:[a-z_]+/)*([a-z_]+)\.(?:csv|tsv|jsonl?|parquet)'", text)
        self._stays(text)
        self._pieces(file[1].replace("_", " ") if file else text[1:-1].strip("%"), self._constant)
        return text

    def _prose(self, text: str, plain: Container[str] = ()) -> str:
        if text.strip() and text.strip() in self._fixed:
            return self._constant(text)
        spelt = {str(span.value): name for name, span in self._spans.items()}
        either = "|".join(map(re.escape, sorted(spelt, key=len, reverse=True))) or "(?!)"
        pieces = re.split(rf"(?<![A-Za-z0-9_.,$-])({either})(?![A-Za-z0-9_-]|[.,][0-9])", text)
        for piece in pieces[::2]:
            self._stays(piece)
            for word in language.words(piece):
                if not any(word in known for known in (_SEPARATORS, self._words, vocabulary.PLAIN, plain)):
                    self._doubt(word)
        for name in map(spelt.__getitem__, pieces[1::2]):
            if (span := self.slots[name]).kind == "number" and not span.shape.startswith(_NO_LAST_ZERO):
                self.slots[name] = dataclasses.replace(span, shape=_NO_LAST_ZERO + span.shape)
        return "".join(self._slot(spelt[piece]) if index % 2 else piece for index, piece in enumerate(pieces))

    def _is_field(self, name: str) -> bool:
        """Whether a key reads as a field's name, and not as a value such as `EUR` or `2026`."""
        return bool(re.fullmatch("[a-z][A-Za-z_]*", name)) or language.folded(name) in self._words

    def _slot(self, name: str) -> str:
        self._used.add(name)
        return f"${{{references.INPUTS}.{name}}}"

    def _stays(self, text: str) -> None:
        """Note text that the plan keeps as it is. A value that shows in it, in any case, can be no slot."""
        folded = language.folded(text)
        numbers = {float(found.replace(",", "")) for found in _ANY_NUMBER.findall(folded)}
        squeezed = re.sub(r"[\W_]", "", folded)
        for name, span in self._spans.items():
            if span.kind == "number":
                shows = abs(span.value) in numbers
            else:
                value = re.sub(r"[\W_]", "", language.folded(span.value))
                is_short = len(value) < 4 and value.isascii()
                shows = value in re.split(r"[\W_]+", folded) if is_short else value in squeezed
            if shows:
                self._left_in.add(name)

    def _doubt(self, value: Any) -> None:
        self.doubts.append(f"the plan holds {preview(value)}, which the request does not")


def defaults_in(schema: Any, given: Container[str] = ()) -> Iterator[Any]:
    """A schema's defaults at any depth, but for those of the `given` arguments themselves."""
    if isinstance(schema, list):
        for item in schema:
            yield from defaults_in(item)
    elif isinstance(schema, dict):
        for key, item in schema.items():
            if key == "default":
                yield from leaves(item)
            elif key == "properties" and isinstance(item, dict):
                for name, part in item.items():
                    is_set = name in given and isinstance(part, dict)
                    yield from defaults_in(part | {"default": None} if is_set else part)
            else:
                yield from defaults_in(item)


def options_in(schema: Any) -> Iterator[Any]:
    """A schema's `enum` and `const` values. They choose what a tool does, as a verb would."""
    if isinstance(schema, dict):
        yield from leaves([schema.get("enum"), schema.get("const")])
    if isinstance(schema, dict | list):
        for item in schema.values() if isinstance(schema, dict) else schema:
            yield from options_in(item)
