"""Runs inside the sandbox, around a computation. It is sent there as text, never imported."""

import datetime
import itertools
import json
import math
import re
from typing import Any

SHARED = "__shared"
ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
MICROSECONDS = {
    "days": 86_400_000_000,
    "seconds": 1_000_000,
    "microseconds": 1,
    "milliseconds": 1000,
    "minutes": 60_000_000,
    "hours": 3_600_000_000,
    "weeks": 604_800_000_000,
}
"""In each of the units of `timedelta`, which are in the order of its parameters."""
ISO_TIME = (
    r"(\d{4})-?(\d\d)-?(\d\d)"
    r"(?:[T ](\d\d)(?::?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)?(?:(Z|[+-]\d\d)(?::?(\d\d))?)?)?"
)
# The sandbox cannot look a method up by its name.
METHODS: dict[str, Any] = {
    "search": lambda owner, *args, **named: owner.search(*args, **named),
    "match": lambda owner, *args, **named: owner.match(*args, **named),
    "findall": lambda owner, *args, **named: owner.findall(*args, **named),
    "finditer": lambda owner, *args, **named: owner.finditer(*args, **named),
    "sub": lambda owner, *args, **named: owner.sub(*args, **named),
}

codec: dict[str, Any] = {}
definitions: dict[str, Any] = {}
printed: list[Any] = []
caught: dict[str, None] = {}
"""The errors that handlers took, and that the sandbox may be to blame for."""
space: dict[str, Any] = {
    "json": json,
    "re": re,
    "math": math,
    "datetime": datetime,
    "__zip": zip,
    "__len": len,
    "__length": lambda items, at_first: length(items, at_first),
    "__text": lambda *values: str(values[0] if len(values) == 1 else values),
    "__iter": iter,
    "__lazily": lambda each, items: itertools.chain.from_iterable(map(each, items)),
    "__listed": lambda items: items if isinstance(items, list) else list(items),
    "__no_text": lambda items: no_text(items),
    "__loads": lambda text, **named: loads(text, named),
    "__verbatim": lambda value, taker=str: verbatim(value, taker),
    "__verbatim_format": lambda *args, **named: formatted(args[0], args[1:], named),
    "__regex": lambda name, owner, *args, **named: regex(name, owner, list(args), named),
    "__strptime": lambda kind, text, layout: strptime(kind, text, layout),
    "__fromiso": lambda kind, text: from_iso(kind, text),
    "__timedelta": lambda kind, *args, **named: timedelta(kind, args, named),
    "__hasattr": lambda value, name, kinds: type(value).__name__ in kinds or hasattr(value, name),
    "__note": lambda error: note(error),
    "__now": lambda: datetime.datetime.now(),
    "__today": lambda: datetime.date.today(),
    "__today_as": lambda kind: kind.now() if kind is datetime.datetime else kind.today(),
    "__print": lambda *values, **_: printed.append([encoded(value) for value in values]),
}


def from_codec(name: str) -> Any:
    """Loading the codec takes longer than most computations, and plain JSON needs none."""
    if name not in codec:
        exec(codec["source"], codec)
    return codec[name]


def length(items: Any, at_first: int) -> int:
    """How many items a loop now has to go through. Only a list may gain or lose some on the way."""
    if len(items) != at_first and not isinstance(items, list):
        raise RuntimeError(
            f"{'Set' if isinstance(items, set) else 'dictionary'} changed size during iteration"
        )
    return len(items)


def no_text(items: Any) -> Any:
    """A tool may return text where a list was expected. A loop would then make a call for each character."""
    if isinstance(items, str) and items:
        raise TypeError(f"the loop needs a list, and got the text {items[:40]!r}; split it first")
    return items


def loads(text: Any, named: dict[str, Any]) -> Any:
    """`json.loads`, for text that may have arrived parsed."""
    if id(text) in codec.get("texts", ()):
        return json.loads(codec["texts"][id(text)][1], **named)
    return json.loads(json.dumps(text) if isinstance(text, (dict, list)) else text, **named)


def verbatim(value: Any, taker: Any) -> Any:
    """JSON text as it came, for `str` or `format`. A program's own function of that name gets the value."""
    return codec["readable"](value) if codec.get("texts") and (taker is str or taker is format) else value


def formatted(layout: Any, args: Any, named: dict[str, Any]) -> Any:
    """`str.format`, with JSON text as it came, unless a field such as `{0[name]}` takes a part of its value."""
    if codec.get("texts") and isinstance(layout, str) and not re.search(r"\{\w*\[", layout):
        args = [codec["readable"](value) for value in args]
        named = {name: codec["readable"](value) for name, value in named.items()}
    return layout.format(*args, **named)


def regex(name: str, owner: Any, args: list[Any], named: dict[str, Any]) -> Any:
    """Call the method `name` of a pattern, or of the module, which is given the pattern first."""
    if (kind := type(owner).__name__) != "module" and not isinstance(owner, re.Pattern):
        raise AttributeError(f"{kind!r} object has no attribute {name!r}")
    pattern = owner if kind != "module" else args.pop(0) if args else named.pop("pattern", None)
    if name == "sub":
        args.insert(0, replacement(args.pop(0) if args else named.pop("repl", None)))
    place = 1 if name == "sub" else 0
    text = args[place] if place < len(args) else named.get("string")
    if isinstance(text, str) and text.endswith("\n"):
        place = 3 if name == "sub" else 1
        flags = args[place] if kind == "module" and place < len(args) else named.get("flags", 0)
        pattern = ending_before_newline(pattern, flags)
    return METHODS[name](*([owner, pattern] if kind == "module" else [pattern]), *args, **named)


def ending_before_newline(pattern: Any, flags: int) -> Any:
    """The sandbox's `$` does not match before a last newline. The look-ahead is slower, so only such text gets it."""
    if isinstance(pattern, re.Pattern):
        return re.compile(ending_before_newline(pattern.pattern, pattern.flags), pattern.flags)
    if flags & re.MULTILINE or re.match(r"\(\?[a-z]*m[a-z]*\)", pattern):  # There it ends any line.
        return pattern
    parts = re.split(r"(\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\$)", pattern)
    return "".join(r"(?:$|(?=\n\Z))" if part == "$" else part for part in parts)


def replacement(text: Any) -> Any:
    r"""What `sub` is to put in. The sandbox would take `\1_` for a group called `1_`, and leave `\n` as it is."""
    if not isinstance(text, str):
        return text
    parts = re.split(r"\\([1-9][0-9]?|.)", text)
    for index in range(1, len(parts), 2):
        word = parts[index]
        parts[index] = f"\\g<{word}>" if word[0] in "123456789" else ESCAPES.get(word, f"\\{word}")
    return "".join(parts)


def strptime(kind: Any, text: str, layout: str) -> Any:
    """The sandbox's `%Y` takes fewer than four digits too, so a program would not go on to try `%y`."""
    found = kind.strptime(text, layout)
    if "%Y" in layout.replace("%%", "") and f"{found.year:04d}" not in text:
        raise ValueError(f"time data {text!r} does not match format {layout!r}")
    return found


def from_iso(kind: Any, text: str) -> Any:
    """The sandbox refuses `20240305`, `T10`, `+02` and seven decimals, which a handler would take for bad data."""
    try:
        return kind.fromisoformat(text)
    except ValueError:
        if not (found := re.fullmatch(ISO_TIME, text)):
            raise
        year, month, day, hour, minute, second, fraction, zone, zone_minutes = [
            part or "00" for part in found.groups()
        ]
        full = f"{year}-{month}-{day}"
        if found[4]:
            full += f"T{hour}:{minute}:{second}.{fraction[:6]}"
        if found[8]:
            full += zone if zone == "Z" else f"{zone}:{zone_minutes}"
        try:
            return kind.fromisoformat(full)
        except ValueError:
            pass
        raise


def timedelta(kind: Any, args: Any, named: dict[str, Any]) -> Any:
    """The sandbox's `timedelta` takes only whole numbers."""
    amounts = [*zip(MICROSECONDS, args), *named.items()]  # noqa: B905
    fits = all(unit in MICROSECONDS and isinstance(amount, (int, float)) for unit, amount in amounts)
    if kind is not datetime.timedelta or not fits or all(isinstance(amount, int) for _, amount in amounts):
        return kind(*args, **named)
    whole = sum(int(amount) * MICROSECONDS[unit] for unit, amount in amounts)
    rest = sum((amount - int(amount)) * MICROSECONDS[unit] for unit, amount in amounts)
    return kind(microseconds=whole + round(rest))


def note(error: BaseException) -> None:
    if isinstance(error, (AttributeError, ImportError, NotImplementedError, TypeError)):
        caught[f"{type(error).__name__}: {error}"] = None


def encoded(value: Any) -> Any:
    if not codec.get("texts"):
        try:
            text = json.dumps(value, allow_nan=False)
            copy = json.loads(text)
            if '"$py"' not in text and repr(copy) == repr(value) and not has_long_number(value, text):
                return copy
        except (TypeError, ValueError):
            pass
    return from_codec("encode")(value)


def has_long_number(value: Any, text: str) -> bool:
    return len(text) > 18 and not isinstance(value, str) and bool(re.search(r"(^|[ \[])-?[0-9]{19}", text))


def groups_in(names: Any) -> list[str]:
    return [name for name in names if name.rstrip("0123456789") == SHARED]


def prepare(plain: str, tagged: dict[str, Any], codec_source: str) -> None:
    codec["source"] = codec_source
    space.update(json.loads(plain))
    for name, value in tagged.items():
        if isinstance(value, dict) and value.get("$py") == "definition":
            definitions[name] = value
        else:
            space[name] = from_codec("decode")(value, {} if name.startswith(SHARED) else None)
    for group in groups_in(space):
        space.update(space[group])
    for name, value in list(definitions.items())[::-1]:  # What a function needs is listed after it.
        exec(value["value"], space)
        definitions[name] = (space[name], value)


def collect(names: list[str]) -> str:
    groups = groups_in(names)
    found = {name: encoded(space[name]) for name in names if name in space and name not in groups}
    for name, (defined, source) in definitions.items():
        if name in found and space[name] is defined:
            found[name] = source
    for group in groups:
        bound = [name.partition(".")[2] for name in names if name.startswith(f"{group}.")]
        members = [*space.get(group, ()), *bound]
        found[group] = from_codec("encode")({name: space[name] for name in members if name in space}, {})
    if caught:
        found["__caught"] = list(caught)
    if printed:
        found["__printed"] = printed
    return json.dumps(found, ensure_ascii=False, separators=(",", ":"))
