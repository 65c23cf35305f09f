"""Lines of styled text for one stream, whatever its width and encoding."""

import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from planloom.display.board import Board, Row
from planloom.display.tasks import MARKS, STATES, place_of, seconds_of
from planloom.display.text import count, duration, fit, one_line, safe, tokens

_ASCII_MARKS = dict(zip(STATES, "+x>o!-~", strict=True))
_STYLES = {"completed": "green", "failed": "red", "in_progress": "cyan", "skipped": "yellow"}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_WIDEST_TREE = 100
_UNWRAPPED = 10**9


class Screen:
    def __init__(self, file: IO[str]) -> None:
        self.console = Console(file=file, markup=False, emoji=False, highlight=False, force_jupyter=False)
        self.is_live = self.console.is_terminal and not self.console.is_dumb_terminal
        self._encoding = self.console.encoding
        self._is_unicode = self._encoding.startswith("utf")

    @property
    def width(self) -> int:
        """Lines in a file or a pipe stay whole, for `grep`."""
        return self.console.width if self.console.is_terminal else _UNWRAPPED

    def print(self, lines: Iterable[Text]) -> None:
        if not (lines := list(lines)):
            return
        if self.console.is_terminal:
            self.console.print(Text("\n").join(lines), soft_wrap=True)
        else:
            self.console.file.write("".join(f"{line.plain}\n" for line in lines))
            self.console.file.flush()

    def glyph(self, unicode: str, ascii_only: str) -> str:
        return unicode if self._is_unicode else ascii_only

    def mark(self, state: str, moving: bool = False) -> tuple[str, str]:
        unicode = MARKS[state]
        if moving and state == "in_progress":
            unicode = _SPINNER[int(time.monotonic() * 8) % len(_SPINNER)]
        return self.glyph(unicode, _ASCII_MARKS[state]), _STYLES.get(state, "dim")

    def encodable(self, text: str) -> str:
        """Done before any measuring, since a code is wider than the character that it stands for."""
        return (
            text
            if self._is_unicode
            else text.encode(self._encoding, "backslashreplace").decode(self._encoding)
        )

    def line(self, *pieces: tuple[str, str], width: int | None = None) -> Text:
        """One line of (text, style) pieces, cut where it would pass the width."""
        line, left = Text(), self.width if width is None else width
        for text, style in pieces:
            whole = self.encodable(text)
            shown = fit(whole, left, self.glyph("…", "..."))
            line.append(shown, style)
            left -= cell_len(shown)
            if shown != whole:
                break
        return line

    def block(
        self, head: tuple[str, str], text: str, indent: str, style: str = "", *, prose: bool = False
    ) -> Iterator[Text]:
        """Text in full. Every line after the first starts with `indent`, so none can pass for a line of ours."""
        lead = (self.encodable(head[0]), head[1])
        if cell_len(lead[0]) > self.width * 2 // 3:  # A long name wraps like the text after it.
            name = lead[0].lstrip()
            lead, text = (lead[0].removesuffix(name), ""), name + text
        for paragraph in self.encodable(safe(text)).expandtabs(4).split("\n"):
            room = max(self.width - max(cell_len(lead[0]), cell_len(indent)), 8)
            parts = textwrap.wrap(paragraph, room) if prose and cell_len(paragraph) > room else [paragraph]
            for part in parts or [""]:
                for piece in chop_cells(part, room) or [""]:
                    yield Text.assemble(lead, (piece, style))
                    lead = (indent, "dim")

    def tree(self, rows: Sequence[Row], *, moving: bool = False) -> Iterator[tuple[Row, Text, str]]:
        """Each row with its line, and the guides that go before anything shown under it."""
        last = {row.parent: row for row in rows}
        under: dict[Row | None, str] = {}
        for row in rows:
            guides = under[row] = ""
            if row.parent is not None:
                is_last = last[row.parent] is row
                guides = under[row.parent] + (self.glyph("└ ", "` ") if is_last else self.glyph("├ ", "| "))
                under[row] = under[row.parent] + ("  " if is_last else self.glyph("│ ", "| "))
            onward = self.glyph("│ ", "| ") if row in last else "  "
            yield row, self._row(row, guides, moving), under[row] + onward

    def heading(self, row: Row, before: Row | None) -> Iterator[Text]:
        """The name of the stage that a top-level row begins."""
        *_, top = before.lineage() if before else [None]
        if (stage := row.fields.get("stage")) and not (top and top.fields.get("stage") == stage):
            yield self.line((stage, "bold magenta"))

    def _row(self, row: Row, guides: str, moving: bool) -> Text:
        width = min(self.width, _WIDEST_TREE if self.console.is_terminal else 80)
        right = "  ".join(took(row, moving))
        room = width - len(right) - 2
        left = self.line(
            (guides, "dim"),
            self.mark(row.state, moving),
            *title(row, row.path.rpartition("/")[2]),
            width=room,
        )
        if right:
            left.append(" " * (room - left.cell_len + 2) + right, "dim")
        return left


def title(row: Row, name: str) -> list[tuple[str, str]]:
    subject, tool = one_line(row.fields.get("subject") or ""), one_line(row.fields.get("tool") or "")
    is_absent = row.state in ("deleted", "not_taken")
    pieces = [(f" {one_line(name)}", "dim" if row.state == "deleted" else "bold")]
    if place := place_of(row.fields):
        source = one_line(row.fields.get("source") or "")
        return [*pieces, (f"  {place}{_round_of(row)}: ", "dim"), (source, "dim" if is_absent else "")]
    if subject:
        pieces.append((f"  {subject}", "dim" if is_absent else ""))
    if tool and tool != subject and not (row.parent and row.parent.fields.get("tool")):
        pieces.append((f"  {tool}", "dim"))
    return pieces


def _round_of(row: Row) -> str:
    block = row.parent
    if block is None or not block.is_block or str(block.fields.get("source")).startswith("try"):
        return ""
    return f", round {row.order[-2] + 1}"


def took(row: Row, moving: bool = False) -> list[str]:
    """What goes at the end of a row: its parts, tokens and time, or why it has none."""
    notes = []
    if row.parts and row.state != "deleted":
        done = f"{row.tally['completed']:,} done"
        word = "caught" if row.is_block and row.state == "completed" else "failed"
        notes.append(f"{done}, {row.tally['failed']:,} {word}" if row.tally["failed"] else done)
    if used := tokens(row.fields.get("usage") or {}):
        notes.append(count(used, "token"))
    if row.state == "in_progress":
        notes.append(duration(time.monotonic() - row.since) if moving else "unfinished")
    elif row.state in ("skipped", "not_taken", "deleted"):
        notes.append(STATES[row.state])
    elif (seconds := seconds_of(row.fields)) is not None:
        notes.append(duration(seconds))
    return notes


def summary(board: Board, *, moving: bool = False) -> str:
    """Such as `3 of 5 tasks completed, 1 failed`. Removed tasks are no part of the total."""
    tally, broken = board.tally, board.count_failed_parts()
    words = STATES if moving else STATES | {"in_progress": "unfinished"}
    rest = (
        f"{tally[state]:,} {words[state]}"
        for state in STATES
        if tally[state] and state not in ("completed", "pending")
    )
    parts = [f"{count(broken, 'part')} failed"] if broken else []
    total = count(tally.total() - tally["deleted"], "task")
    return ", ".join([f"{tally['completed']:,} of {total} completed", *rest, *parts])
