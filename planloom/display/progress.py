"""A run as it happens: a live tree on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import IO, Any, Self

from rich.live import Live
from rich.text import Text

from planloom.display.board import Board, Row
from planloom.display.screen import Screen, summary, took
from planloom.display.tasks import STATES, place_of, shown_tasks
from planloom.display.text import about_shown, changes, count, duration, one_line
from planloom.tasks.records import UNFINISHED

_MOST_ROWS = 30
# A log gets this many lines for failures and as many for other endings, then a count every few seconds.
_MOST_LINES = 50
_SECONDS_BETWEEN_COUNTS = 5.0


def _is_outline(tasks: list[Any]) -> bool:
    return all(isinstance(task, dict) and {"id", "status"} <= task.keys() for task in tasks)


class Progress:
    """Shows the events of `stream_mode="custom"`.

    ```python
    with Progress() as progress:
        for event in agent.stream(request, stream_mode="custom"):
            progress.event(event)
    ```

    Args:
        file: Where to write; standard error by default.
        tasks: The `tasks` of `planloom.show()`, for a resumed run, which does not announce its plan again.
    """

    def __init__(self, file: IO[str] | None = None, tasks: Any = None) -> None:
        self._screen = Screen(file or sys.stderr)
        self._board = Board(shown_tasks(tasks or ()))
        self._lock = threading.Lock()  # Rich draws from a thread of its own.
        self._live: Live | None = None
        self._is_closed = False
        self._began = self._counted = time.monotonic()
        self._lines = {"failed": 0, "other": 0}

    def __enter__(self) -> Self:
        if self._screen.is_live:
            self._live = Live(
                console=self._screen.console,
                get_renderable=lambda: Text("\n", no_wrap=True).join(self._frame(moving=True)),
                refresh_per_second=8,
                transient=True,
                # What tools print goes above the tree, unless it was bound for a pipe or a file.
                redirect_stdout=sys.stdout.isatty(),
                redirect_stderr=sys.stderr.isatty(),
            )
            self._live.start(refresh=True)
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Leave the last state on the screen. Call it before writing the answer; a second call does nothing."""
        if self._is_closed:
            return
        self._is_closed = True
        if self._live is not None:
            self._live.stop()
        if self._board.rows:
            self._screen.print(self._frame(moving=False) if self._live else [self._footer(moving=False)])

    def event(self, event: Any) -> None:
        """Take one custom event. Tools write to the same stream, so whatever is not Planloom's is ignored."""
        with self._lock:
            lines = list(self._take(event))
        self._screen.print(lines)

    def _take(self, event: Any) -> Iterator[Text]:
        match event:
            case {"event": "task", "id": str(path), "status": str(), "subject": str()}:
                before = self._board.rows[path].state if path in self._board.rows else None
                row = self._board.report(path, event)
                if row and self._live is None and row.state not in (*UNFINISHED, before):
                    yield from self._ending(row)
            case {"event": "plan", "goal": _, "tasks": list(tasks)} if _is_outline(tasks):
                yield from self._plan(tasks, event.get("stage", 1))
            case {"event": "review", "satisfied": _, "needs_revision": _}:
                yield from self._review(event)
            case {"event": "revision", "number": int(number), "tasks": list(tasks)} if _is_outline(tasks):
                self._board.outline(tasks, f"Revision {number}")
                event = about_shown(event, {task["id"] for task in tasks} - self._board.rows.keys())
                yield from self._note(f"Revision {number}: ", "bold magenta", changes(event))
                yield from self._note("  because ", "dim", event.get("reason") or "no reason was given")

    def _plan(self, tasks: list[Any], stage: int) -> Iterator[Text]:
        name = f"Stage {stage}" if stage != 1 else None
        before = set(self._board.rows) if name else ()
        self._board.outline(tasks, name)
        listed = (task for task in tasks if task["id"] in self._board.rows and task["id"] not in before)
        if tasks and self._live is None:
            yield Text(f"{name or 'Plan'}: {count(sum(t['status'] != 'deleted' for t in listed), 'task')}")

    def _review(self, event: Mapping[str, Any]) -> Iterator[Text]:
        verdict = "satisfied" if event["satisfied"] else "not satisfied yet"
        verdict = "needs a revision" if event["needs_revision"] else verdict
        reason = f". {event['reason']}" if event.get("reason") else ""
        return self._note(
            "Review: ", "bold green" if verdict == "satisfied" else "bold yellow", verdict + reason
        )

    def _note(self, head: str, style: str, text: str) -> Iterator[Text]:
        return self._screen.block((head, style), one_line(text), "  ", prose=True)

    def _ending(self, row: Row) -> Iterator[Text]:
        kind = "failed" if row.state == "failed" else "other"
        self._lines[kind] += 1
        if self._lines[kind] <= _MOST_LINES:
            notes = ", ".join(note for note in took(row) if note != STATES[row.state])
            place = place_of(row.fields)
            subject = f"{place}: {row.fields.get('source')}" if place else row.fields["subject"]
            text = f"{row.path}  {one_line(subject, 80)}".rstrip() + (f" ({notes})" if notes else "")
            if error := row.fields.get("error"):
                text += f": {one_line(error, 300)}"
            yield self._screen.line((f"{STATES[row.state]:<9} {one_line(text, 700)}", ""))
        elif self._lines[kind] == _MOST_LINES + 1:
            yield Text(
                f"Further {'failures' if kind == 'failed' else 'tasks that do not fail'} are only counted."
            )
        elif time.monotonic() - self._counted >= _SECONDS_BETWEEN_COUNTS:
            self._counted = time.monotonic()
            *_, top = row.lineage()
            inside = (
                f"; {one_line(top.path)}: {took(top)[0]}"
                if top is not row and top.state in UNFINISHED
                else ""
            )
            yield self._screen.line((summary(self._board, moving=True) + inside, ""))

    def _frame(self, *, moving: bool) -> list[Text]:
        screen = self._screen
        height = max(min(screen.console.height - 2, _MOST_ROWS), 6)
        with self._lock:
            board = self._board
            if not board.rows:
                return [
                    screen.line(screen.mark("in_progress", moving), (f" Planning  {self._elapsed()}", "dim"))
                ]
            stages = {row.fields.get("stage") for row in board.window(height - 2)} - {None}
            headed = len(stages) <= height // 4
            height -= len(stages) * headed
            rows = board.window(height - 2)
            spare = min(sum(row.state == "failed" for row in rows), height // 4)  # Lines for their errors.
            rows = board.window(height - 2 - spare)
            spare = height - 2 - len(rows)
            lines: list[Text] = []
            for before, (row, line, guides) in zip(
                [None, *rows], screen.tree(rows, moving=moving), strict=False
            ):
                lines += screen.heading(row, before) if headed else ()
                lines.append(line)
                if row.state == "failed" and not row.tally["failed"] and spare > 0:
                    spare -= 1
                    lines.append(
                        screen.line((guides, "dim"), (one_line(row.fields.get("error") or ""), "red"))
                    )
            if hidden := len(board.rows) - len(rows):
                lines.append(screen.line((f"  and {hidden:,} more", "dim")))
            return [*lines, self._footer(moving=moving)]

    def _footer(self, *, moving: bool) -> Text:
        used = f", {count(self._board.tokens, 'token')} in tasks" if self._board.tokens else ""
        return self._screen.line(
            (summary(self._board, moving=moving), "bold"), (f"  {self._elapsed()}{used}", "dim")
        )

    def _elapsed(self) -> str:
        return duration(time.monotonic() - self._began)
