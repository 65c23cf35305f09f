"""Turn a file's bytes into text, or say which encodings it could be in."""

import codecs

from langchain_core.tools import ToolException

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_LEGACY = ("cp1252", "gbk", "shift_jis", "cp1251", "cp1250")


def decode(data: bytes, name: str, encoding: str | None) -> str:
    """Decode by the byte-order mark, else by `encoding`, else as UTF-8."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ToolException(f"{name!r} is a workbook or an archive, not text. Save it as CSV or unpack it.")
    marked = next((codec for mark, codec in _MARKS.items() if data.startswith(mark)), None)
    codec = marked or encoding or "utf-8"
    try:
        text = data.decode(codec)
    except LookupError:
        raise ToolException(f"{encoding!r} is not an encoding. Try utf-8, {', '.join(_LEGACY)}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fix = "The file is damaged." if marked else _readings(data, error.start)
        raise ToolException(f"{name!r} is not {codec} text (line {line}). {fix}") from None
    if "\0" in text:
        raise ToolException(
            f"{name!r} holds NUL bytes, so it is binary, damaged or UTF-16. "
            'For UTF-16, pass encoding="utf-16-le" or encoding="utf-16-be".'
        )
    return text.lstrip("\ufeff")


def _readings(data: bytes, position: int) -> str:
    """Show the place in each likely encoding: a reader can tell which is right, and code cannot."""
    start = max(data.rfind(b"\n", 0, position) + 1, position - 30)
    line = data[start : position + 30].splitlines()[0]
    readings = [f'encoding="{codec}" gives {line.decode(codec, "replace")!r}' for codec in _LEGACY]
    return f"Pass the encoding that reads well: {'; '.join(readings)}."
