"""Writes an answer with no model: from the plan's own wording, or from the results as they are."""

from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

from planloom.calls.media import separate
from planloom.programs.record import holds_variables, printed
from planloom.state.agent_state import AgentState, all_tasks, current_tasks
from planloom.tasks import edges, references
from planloom.tasks.links import value_of
from planloom.tasks.records import TaskRecord, achieved, failures_in, label, unblocks_dependents, walk
from planloom.tasks.values import as_json, as_text, shorten

_LISTED = 50
_MAX_RESULT = 20_000


def still_holds(template: str, tasks: Sequence[TaskRecord]) -> bool:
    """Whether a plan's wording can be used. "The email was sent" was written for a run that sends it."""
    if any(task["status"] == "deleted" or not unblocks_dependents(task) for task in tasks):
        return False
    if any(task["edited_args"] is not None for _, task in walk(tasks)):
        return False
    shown = {found.name for found in references.find(template)}
    graph = edges.graph_of(tasks)
    return all(shown & edges.downstream(graph, [task["id"]]) for task in tasks if failures_in(task))


def render_template(template: str, state: AgentState) -> str:
    """Fill in the plan's `answer`. Raises `UnresolvedError` if a result that it needs is missing."""
    tasks = {task["id"]: task for task in all_tasks(state)}

    def lookup(name: str) -> Any:
        if name == references.INPUTS:
            return state.get("inputs") or {}
        if name not in tasks:
            raise references.UnresolvedError(f"there is no task {name!r}")
        return value_of(tasks[name])

    return references.fill_text(template, lambda found: readable(references.follow(found, lookup))).strip()


def render_results(state: AgentState) -> str:
    tasks = current_tasks(state)
    old = [task_name(task["id"], task) for task in tasks if task["listing"].get("predates_redo")]
    if not old:
        return _results(tasks)
    names = ", ".join(old[:_LISTED]) + (f" and {len(old) - _LISTED:,} more" if old[_LISTED:] else "")
    return f"{_results(tasks)}\n\nNot run again, so their results are from before the redo: {names}.".lstrip()


def _results(tasks: Sequence[TaskRecord]) -> str:
    if prints := printed(tasks):  # A program has said what it wants seen.
        texts = (" ".join(map(readable, one.values)) for one in prints[-_LISTED:])
        return "\n".join(shorten(text, _MAX_RESULT) for text in texts)
    done = [(path, task) for path, task in achieved(tasks) if not holds_variables(task)]
    if len(tasks) == 1 and tasks[0]["status"] == "completed" and done:
        return shorten(readable(separate(tasks[0]["result"]).value), _MAX_RESULT)
    ends = [(path, task) for path, task in done if not task["blocks"]]
    shown = done if len(done) <= _LISTED else (ends or done)[-_LISTED:]
    lines = [_entry(path, task) for path, task in shown]
    if len(done) > len(shown):
        lines.append(f"- and {len(done) - len(shown):,} more results")
    return "\n".join([*_edits(tasks), *lines]).strip()


def _edits(tasks: Sequence[TaskRecord]) -> list[str]:
    """An edit drops the plan's own wording, which may name the old arguments. This says what ran in its place."""
    edited = [(path, task) for path, task in walk(tasks) if task["edited_args"] is not None]
    lines = [
        f"A person changed the arguments of {task_name(path, task)} to {shorten(as_json(task['edited_args']), 500)}."
        for path, task in edited[:_LISTED]
    ]
    return [*lines, "The results:"] if lines else []


def _entry(path: str, task: TaskRecord) -> str:
    title = task["subject"] if task["subject"] and path == task["id"] else task_name(path, task)
    text = shorten(readable(separate(task["result"]).value), _MAX_RESULT)
    return f"- {title}:\n\n{text}\n" if "\n" in text else f"- {title}: {text}"


def task_name(path: str, task: TaskRecord) -> str:
    return f"{path} ({shorten(label(task), 60)})" if label(task) else path


def readable(value: Any) -> str:
    """Write a value for a person: rows as a Markdown table, and numbers without binary noise."""
    if isinstance(value, list) and value and all(isinstance(row, dict) and row for row in value):
        return _table(value)
    if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        return ", ".join(map(readable, value)) or "(none)"
    if isinstance(value, float):
        return f"{value:.15g}"
    return as_text(value)


def _table(rows: Sequence[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [list(map(_cell, columns)), *([_cell(row.get(key)) for key in columns] for row in rows)]
    widths = [min(max(3, *(cell_len(row[index]) for row in cells)), 40) for index in range(len(columns))]
    numeric = [all(isinstance(row.get(key), int | float | None) for row in rows) for key in columns]
    rule = ["-" * (width - 1) + (":" if right else "-") for width, right in zip(widths, numeric, strict=True)]

    def line(row: Sequence[str]) -> str:
        return f"| {' | '.join(map(_padded, row, widths, numeric))} |"

    return "\n".join(map(line, [cells[0], rule, *cells[1:]]))


def _padded(text: str, width: int, right: bool) -> str:
    gap = " " * (width - cell_len(text))  # A Chinese character takes two cells.
    return gap + text if right else text + gap


def _cell(value: Any) -> str:
    text = "" if value is None else as_json(value) if isinstance(value, dict | list) else readable(value)
    return " ".join(text.replace("|", "\\|").split())
