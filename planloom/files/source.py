"""A file's text, however it was saved, and what the YAML and JSON readers share: limits, places, hints."""

import codecs
import re
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from planloom.errors import InputError

MAX_DEPTH = 100
MAX_VALUES = 1_000_000
TOO_DEEP = f"Lists and mappings are nested more than {MAX_DEPTH} deep. Flatten them."
TOO_MANY = f"The file holds more than {MAX_VALUES:,} values. Keep bulk data in a file of its own."

CURLY_QUOTES = "“”„‘’‚"
# Word processors and web pages leave these where a space, or nothing, was meant.
FALSE_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u200b\u202f\u2060\u3000\ufeff"
SURROGATE = re.compile("[\ud800-\udfff]")
HALF_CHARACTER = "This text has an escape for half a character (a surrogate). Write the character itself."

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKS = {
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


class Spot(NamedTuple):
    """Where a value starts in the text (in a mapping, where its key does), and the spots of its parts."""

    offset: int
    parts: "dict[str | int, Spot] | None" = None


@dataclass
class Source:
    """The text of a file, with `\\n` for every line end."""

    name: str
    text: str

    @cached_property
    def _line_starts(self) -> Sequence[int]:
        return array("L", (match.start() for match in re.finditer("(?m)^", self.text)))

    def place(self, offset: int) -> str:
        line = bisect_right(self._line_starts, offset)
        return f"{self.name}:{line}:{offset - self._line_starts[line - 1] + 1}"

    def line_at(self, offset: int) -> str:
        start = self.text.rfind("\n", 0, offset) + 1
        return self.text[start:].partition("\n")[0]

    def error(self, offset: int, cause: str) -> InputError:
        return InputError(f"{self.place(offset)}: {cause}")

    def repeated_key(self, key: str, offset: int, first: int) -> InputError:
        cause = f"The key {show(key)} is given twice (first at {self.place(first)}). Remove or rename one."
        return self.error(offset, cause)


def read_source(path: Path, max_bytes: int) -> Source:
    """Read a file as text, or say why it is none."""
    name = str(path) if str(path).isprintable() else repr(str(path))
    raw = _read_bytes(path, name, max_bytes)
    encoding = _encoding_of(raw)
    binary = f"{name}: This is a binary file, not text. Save it as YAML or JSON, in UTF-8."
    if encoding is None:
        raise InputError(binary)
    try:
        source = Source(name, _tidy(raw.decode(encoding)))
    except UnicodeDecodeError as error:
        # Legacy encodings cannot be told apart, and a wrong guess would change the user's text unseen.
        before = Source(name, _tidy(raw[: error.start].decode(encoding)))
        cause = f"The byte 0x{raw[error.start]:02X} is not valid {encoding.upper()}. Save the file as UTF-8."
        raise before.error(len(before.text), cause) from None
    if control := _CONTROL.search(source.text):
        raise source.error(control.start(), stray_character(control[0]))
    return source


def _read_bytes(path: Path, name: str, max_bytes: int) -> bytes:
    raw = bytearray()
    try:
        if path.is_dir():
            raise InputError(f"{name}: This is a folder. Name a YAML or JSON file.")
        # Counting what arrives also bounds a pipe, which has no size to ask for.
        with path.open("rb") as file:
            while len(raw) <= max_bytes and (chunk := file.read(1 << 16)):
                raw += chunk
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{name}: There is no such file. Check the path.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{name}: The file cannot be read: {reason}.") from None
    if len(raw) > max_bytes:
        raise InputError(
            f"{name}: The file is larger than the limit of {max_bytes:,} bytes. "
            "Keep bulk data in a file of its own."
        )
    return bytes(raw)


def _encoding_of(raw: bytes) -> str | None:
    """Name the Unicode encoding of some bytes, or None if they are binary."""
    for encoding, mark in _MARKS.items():
        if raw.startswith(mark):
            return encoding
    if b"\0" not in raw:
        return "utf-8"
    # YAML's and JSON's punctuation is ASCII, and a wrong width or byte order turns it into something else.
    punctuation = {}
    for encoding in _MARKS:
        with suppress(UnicodeDecodeError):
            text = raw.decode(encoding)
            if not _CONTROL.search(text) and (count := sum(map(text.count, ' \n:"[]{}'))):
                punctuation[encoding] = count
    return max(punctuation, key=punctuation.__getitem__, default=None)


def _tidy(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def show(text: str) -> str:
    """Quote a user's text for a message: short, and with nothing in it that a terminal would obey."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def stray_character(character: str) -> str:
    return f"The control character U+{ord(character):04X} cannot be used here. Remove it."


def lookalike_hint(text: str) -> str | None:
    """Explain the first character in some text that only looks like the syntax that was meant."""
    match = re.search(f"[{FALSE_SPACES}{CURLY_QUOTES}：，]", text)
    if match is None:
        return None
    found = match[0]
    if found in CURLY_QUOTES:
        return f'Curly quotes ({found}) do not quote. Put straight quotes (") around the text.'
    name = f"{unicodedata.name(found).lower()} (U+{ord(found):04X})"
    if found in FALSE_SPACES:
        return f"There is a {name} here. Use an ordinary space, or quote the text if it belongs there."
    return f"There is a {name} here. Use {unicodedata.normalize('NFKC', found)!r} in its place."
