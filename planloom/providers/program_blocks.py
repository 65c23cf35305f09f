"""Finds where a program begins and ends in a reply."""

import re

OPENS_PROGRAM = re.compile(r"```(?:python3?|py)[ \t]*\r?\n", re.IGNORECASE)
_CLOSES_BLOCK = re.compile(r"```[ \t\r]*$", re.MULTILINE)
TEXT_OR_FENCE = re.compile(
    r"""(?P<long>"{3}|'{3})(?:\\.|[^\\])*?(?:(?P=long)|\\?\Z)|(?P<short>["'])(?:\\.|[^\\\n])*?(?P=short)"""
    rf"|(?P<comment>#[^\n]*)|(?P<fence>{_CLOSES_BLOCK.pattern})",
    re.MULTILINE | re.DOTALL,
)


def block_at(text: str, start: int) -> tuple[str, int | None]:
    """The code from `start` to its closing fence, and where that ends.

    A fence inside a string is text. So is one that ends a comment, unless no other closes the block.
    """
    fence = None
    for found in TEXT_OR_FENCE.finditer(text, start):
        if found["fence"] or found["comment"]:
            fence = _CLOSES_BLOCK.search(text, *found.span()) or fence
        if found["fence"]:
            break
    return (text[start : fence.start()], fence.end()) if fence else (text[start:], None)
