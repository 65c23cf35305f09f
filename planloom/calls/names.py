"""Names for tools and parameters that can be written in Python."""

import keyword
import unicodedata
from collections.abc import Collection, Iterable

# A program needs these for itself, so a tool of the same name gives way.
PROGRAM_NAMES = frozenset(("answer", "ask", "print", "inputs", "json", "re", "math", "datetime"))


def python_names(names: Iterable[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """Give each name an identifier of its own: `files.read` is `files_read`, and `from` is `from_`.

    A name that is an identifier already keeps it, and the order of `names` changes nothing.
    """
    wanted = {name: _identifier(name) for name in names}
    taken = set(reserved)
    for name in sorted(wanted, key=lambda name: (wanted[name] != name or name in reserved, name)):
        while wanted[name] in taken:
            wanted[name] += "_"
        taken.add(wanted[name])
    return wanted


def _identifier(name: str) -> str:
    as_parsed = unicodedata.normalize("NFKC", name)  # Python's parser does the same.
    text = "".join(char if f"_{char}".isidentifier() else "_" for char in as_parsed)
    if keyword.iskeyword(text):
        return f"{text}_"
    return text if text.isidentifier() else f"_{text}"
