"""Where the command line's words go: results to standard output, and all else to standard error."""

import contextlib
import importlib
import json
import os
import sys
import traceback
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, TextIO

from planloom.display.terminal import safe
from planloom.errors import PlanloomError
from planloom.tasks.secrets import redact

_LONGEST_ERROR = 600


class Exit(IntEnum):
    COMPLETED = 0
    FELL_SHORT = 1
    BAD_INPUT = 2
    WAITING = 3
    INTERRUPTED = 130
    TERMINATED = 143


@contextlib.contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Give the real standard output, and send to standard error what a tool or its subprocess prints."""
    sys.stdout.flush()
    original = sys.stdout
    with os.fdopen(os.dup(1), "w", encoding=original.encoding, errors="backslashreplace") as out:
        os.dup2(2, 1)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield out
        finally:
            original.flush()
            os.dup2(out.fileno(), 1)


def say(text: str = "", file: TextIO | None = None) -> None:
    """Write a line, by default to standard error. Nothing in it can control a terminal."""
    print(safe(text), file=file or sys.stderr, flush=True)


def write_json(value: Any, file: TextIO) -> None:
    print(json.dumps(value, indent=2 if file.isatty() else None), file=file, flush=True)


def at_terminal() -> bool:
    """Whether there is a person who can see a question and answer it."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def read_line(prompt: str) -> str:
    """Only a person is shown the prompt. Raises `EOFError` when the input has ended."""
    if at_terminal():
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # It gives input() line editing and history.
        # input() edits only on descriptor 1, which `reserved_stdout` has pointed at standard error.
        with contextlib.redirect_stdout(sys.__stdout__):
            return input(prompt).strip()
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.strip()


def explain(error: BaseException) -> str:
    """One message for an error, with no secret in it. Planloom's own errors say their cause already."""
    if isinstance(error, PlanloomError):
        return redact(str(error))
    text = " ".join(redact(str(error)).split())
    return f"{type(error).__name__}: {text[:_LONGEST_ERROR]}".removesuffix(": ")


def complain(error: BaseException, message: str | None = None) -> None:
    if os.environ.get("PLANLOOM_DEBUG"):
        say(redact("".join(traceback.format_exception(error))))
    say(f"Error: {message or explain(error)}")
