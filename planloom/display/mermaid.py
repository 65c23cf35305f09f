"""A plan or a run as a Mermaid flowchart."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from planloom.display.tasks import (
    COLOURS,
    STATES,
    as_records,
    count_failed_parts,
    doer,
    place_of,
    rules,
    shown_tasks,
    state_of,
)
from planloom.display.text import count, fit, one_line
from planloom.tasks.records import TaskRecord, full

# Mermaid, and the Markdown and HTML in its labels, give a meaning to most punctuation, so little is left as
# it is. Its lexer finds `direction TB` even between quotes.
_MEANINGFUL = re.compile(
    r"[^\w ,?'\-\x80-\U0010ffff]|^\W|(?<![^\W_])_|_(?![^\W_])|(?<=direction) ",
)
# Mermaid 11 acts on these after it has decoded a label: maths, icons, line breaks, and its own marks for
# entities. A zero-width space splits each.
_SPLIT_HERE = re.compile(r"(?<=\$)(?=\$)|(?<=:)(?=fa-)|(?<=\\)(?=n)|(?<=\ufb02)(?=°)|(?<=¶)(?=ß)")


def to_mermaid(tasks: Any) -> str:
    """Write tasks as a flowchart, with subtasks as subgraphs and statuses as colours.

    `tasks` is a list of dicts or `Task` objects, or a `Plan`, `TaskContext` or run that holds one.
    """
    styled: dict[str, list[str]] = defaultdict(list)
    # Nodes get names of our own, since an id may be anything, such as `end`.
    names = (f"n{number}" for number in itertools.count(1))
    lines = ["flowchart TD", *_chart(shown_tasks(tasks), names, styled, "    ")]
    for state, nodes in styled.items():
        if state != "pending":
            ink, tint = COLOURS[state]
            lines.append(f"    classDef {state} fill:{tint},stroke:{ink},color:#1c2330")
            lines.append(f"    class {','.join(nodes)} {state}")
    return "\n".join(lines) + "\n"


def _chart(
    tasks: Sequence[TaskRecord], names: Iterator[str], styled: dict[str, list[str]], indent: str
) -> Iterator[str]:
    nodes = {task["id"]: next(names) for task in tasks}
    for stage, members in itertools.groupby(tasks, key=lambda task: task.get("stage")):
        inner = f"{indent}    " if stage else indent
        lines = [line for task in members for line in _node(task, nodes[task["id"]], names, styled, inner)]
        yield from (
            [f'{indent}subgraph {next(names)}["{_text(stage)}"]', *lines, f"{indent}end"] if stage else lines
        )
    for task in tasks:
        arrow = "-->" if task["when"] is None else "-.->"
        for name in task["blocked_by"]:
            if name in nodes:
                yield f"{indent}{nodes[name]} {arrow} {nodes[task['id']]}"


def _node(
    task: TaskRecord, node: str, names: Iterator[str], styled: dict[str, list[str]], indent: str
) -> Iterator[str]:
    lines = [_text(line) for line in _label(task)]
    styled[state_of(task)].append(node)
    if parts := _parts(task):
        yield f'{indent}subgraph {node}["{" · ".join(lines)}"]'
        yield from _chart(parts, names, styled, f"{indent}    ")
        yield f"{indent}end"
    else:
        shape = '["{}"]' if task["for_each"] is None else '[["{}"]]'
        yield indent + node + shape.format("<br>".join(lines))


def _parts(task: TaskRecord) -> list[TaskRecord]:
    planned = task["subtasks"] if isinstance(task["subtasks"], list) else []
    if task["block"] is None:
        return as_records((task["children"] if task["for_each"] is None else []) or planned)
    # A loop's body is drawn once. Of a call's rounds, a failure counts the most and a skip the least.
    ran = sorted(task["children"], key=lambda part: (part["status"] == "failed", part["status"] != "skipped"))
    telling = {part["id"].partition("/")[2]: part for part in ran}
    body: list[TaskRecord] = planned
    return [
        full(part | {key: telling.get(part["id"], part)[key] for key in ("status", "cause", "children")})
        for part in body
    ]


def _label(task: TaskRecord) -> Iterator[str]:
    if place := place_of(task):
        yield from (task["id"], f"{place}: {task['source']}")
    else:
        yield f"{task['id']} · {task['subject']}" if task["subject"] else task["id"]
        if not task["subtasks"]:
            yield doer(task)
    yield from (f"{name} {text}" for name, text in rules(task).items() if name in ("for each", "when"))
    if (state := state_of(task)) != "pending":
        broken = count_failed_parts(task)
        yield STATES[state] + (f", {count(broken, 'part')} failed" if broken else "")


def _text(text: str) -> str:
    line = _SPLIT_HERE.sub("\u200b", fit(one_line(text), 200))
    return _MEANINGFUL.sub(lambda match: f"#{ord(match[0])};", line)
