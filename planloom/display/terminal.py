"""Plans and runs in the terminal."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

from rich.text import Text

from planloom.display.board import Board
from planloom.display.programs import Supplied
from planloom.display.progress import Progress
from planloom.display.screen import Screen, summary
from planloom.display.tasks import doer, place_of, programs_of, questions, rules, shown_revisions, shown_tasks
from planloom.display.text import changes, count, duration, exact, one_line, safe, spent, written
from planloom.display.usage import cost, model_lines
from planloom.tasks.records import TaskRecord, full

__all__ = ["Progress", "print_plan", "print_run", "safe"]

_MOST_ROWS = 60
_STATUS_STYLES = {"completed": "green", "failed": "red", "rejected": "red", "running": "cyan"}


def print_plan(tasks: Any, file: IO[str] | None = None) -> None:
    """Print a plan for a person to read or approve. Nothing is cut, and invisible characters show as codes."""
    screen, records = Screen(file or sys.stdout), shown_tasks(tasks)
    for title, source in programs_of(tasks):
        screen.print([Text(title, "bold"), *_listing(screen, source), Text()])
    screen.print([Text(f"Plan: {count(len(records), 'task')}", "bold"), *_planned(screen, records, "")])


def _listing(screen: Screen, source: str) -> Iterator[Text]:
    for number, line in enumerate(re.split(r"\r\n?|\n", source.rstrip()), 1):
        text = "\t".join(map(exact, line.split("\t")))
        yield from screen.block((f"{number:>4}  ", "dim"), text, f"    {screen.glyph('│', '|')} ")


def _planned(screen: Screen, tasks: Sequence[TaskRecord], indent: str) -> Iterator[Text]:
    inner = f"{indent}    "
    stage = None
    for task in tasks:
        if task.get("stage") != stage:
            yield Text(stage := task["stage"], "bold magenta")
        subject = f"{place}: {task['source']}" if (place := place_of(task)) else task["subject"]
        head = f"{indent}{screen.mark('pending')[0]} {exact(task['id'])}  "
        yield from screen.block((head, "bold"), exact(subject or doer(task)), f"{inner}  ")
        facts = {
            "tool": task["tool"] if task["subject"] else None,
            "after": ", ".join(task["blocked_by"]),
            **rules(task),
        }
        for name, text in facts.items():
            if text:
                yield from _field(screen, inner, (f"{name}: ", "dim"), exact(text))
        if task["description"]:
            yield from _field(screen, inner, ("description: ", "dim"), _by_line(task["description"]))
        for name, value in task.get("sketch", task["args"] or {}).items():
            is_long_text = isinstance(value, str) and "\n" in value
            text = (
                f"\n{_by_line(value)}"
                if is_long_text
                else exact(value if isinstance(value, Supplied) else written(value))
            )
            yield from _field(screen, inner, (f"{exact(str(name))} = ", "cyan"), text)
        if isinstance(task["subtasks"], list):
            yield from _planned(screen, list(map(full, task["subtasks"])), inner)


def _by_line(text: str) -> str:
    return "\n".join(map(exact, text.split("\n")))


def _field(screen: Screen, indent: str, name: tuple[str, str], text: str) -> Iterator[Text]:
    return screen.block((indent + name[0], name[1]), text, f"{indent}  {screen.glyph('│', '|')} ")


def print_run(run: Mapping[str, Any], file: IO[str] | None = None) -> None:
    """Print what `planloom.show()` returns: status, tasks, revisions, open questions and the answer."""
    screen = Screen(file or sys.stdout)
    screen.print(_run(screen, run))


def _run(screen: Screen, run: Mapping[str, Any]) -> Iterator[Text]:
    def note(head: str, text: str, style: str = "") -> Iterator[Text]:
        return screen.block((head, "dim"), text, " " * len(head), style, prose=True)

    status = "waiting for a person" if run.get("waiting_for") else run["status"]
    reason = f" ({run['stop_reason']})" if run.get("stop_reason") else ""
    usage = run.get("usage") or {}
    yield from note("Thread  ", f"{one_line(run['thread'])}, turn {run['turn']}")
    if run.get("goal"):
        yield from note("Goal    ", one_line(run["goal"], 1000))
    yield from note("Status  ", status + reason, f"bold {_STATUS_STYLES.get(status, 'yellow')}")
    yield from note(
        "Usage   ", ", ".join(filter(None, [duration(usage.get("seconds", 0)), spent(usage), cost(usage)]))
    )
    for line in model_lines(usage):
        yield from note("Model   ", line)
    if tasks := shown_tasks(run):
        yield Text()
        yield from _tasks(screen, Board(tasks))
    for revision in shown_revisions(run, tasks):
        yield Text()
        yield from note(f"Revision {revision['number']}: ", one_line(changes(revision)))
        yield from note("  because ", one_line(revision.get("reason") or "no reason was given", 1000))
    for question, _ in questions(run):
        yield Text()
        yield from note("Waiting: ", one_line(question, 1000))
    if run.get("answer"):
        yield Text()
        yield Text("Answer", "bold")
        yield from screen.block(("  ", ""), run["answer"], "  ", prose=True)


def _tasks(screen: Screen, board: Board) -> Iterator[Text]:
    rows = board.window(_MOST_ROWS)
    for before, (row, line, guides) in zip([None, *rows], screen.tree(rows), strict=False):
        yield from screen.heading(row, before)
        yield line
        if (edited := row.fields["edited_args"]) is not None:
            note = f"a person changed the arguments to {one_line(written(edited, 500))}"
            yield from screen.block((guides, "dim"), note, guides, "yellow", prose=True)
        if row.fields["error"] and not row.tally["failed"]:
            style = "red" if row.state == "failed" else "dim"
            yield from screen.block((guides, "dim"), one_line(row.fields["error"]), guides, style, prose=True)
        elif row.state == "completed" and row.parent is None and not row.is_block:
            result = one_line(written(row.fields["result"], 200), 200)
            yield screen.line((f"{guides}= {result}", "dim"), width=min(screen.width, 100))
    if hidden := len(board.rows) - len(rows):
        yield screen.line((f"  and {hidden:,} more; `planloom report` lists them", "dim"))
    yield screen.line((summary(board), "bold"))
