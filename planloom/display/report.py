"""A run as one HTML page, which needs no network and runs no script."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from planloom.display.boxes import MOST_BOXES
from planloom.display.details import Details, Entry
from planloom.display.svg import draw
from planloom.display.tasks import doer, programs_of, questions, seconds_of, shown_tasks, state_of
from planloom.display.templating import render
from planloom.display.timeline import critical_path, timeline_of
from planloom.display.usage import model_lines
from planloom.errors import InputError
from planloom.tasks.records import TaskRecord, failures_in

__all__ = ["render_report"]

_COUNTED = ("model_calls", "tool_calls", "input_tokens", "output_tokens")
# What a person is asked to approve is shown at greater length than a result.
_LONGEST_QUESTION = 200_000


def render_report(run: Mapping[str, Any]) -> str:
    """Write what `planloom.show()` returns as a page. Save it as UTF-8."""
    if not isinstance(run, Mapping) or not {"thread", "turn", "status", "tasks"} <= run.keys():
        raise InputError("render_report takes the run that planloom.show(agent, thread) returns.")
    tasks = shown_tasks(run)
    details = Details(run, tasks)
    path = critical_path(tasks)
    critical = [task["id"] for task in path]
    # A retry alone may leave a failure standing. Older runs keep on the record even those that it mended.
    replaced = {task["retry_of"] for task in tasks if run["status"] == "completed"}
    usage = dict.fromkeys((*_COUNTED, "seconds"), 0) | dict(run.get("usage") or {})

    def subplan(entry: Entry) -> str:
        return draw(
            [part.task for part in entry.parts], (), {part.task["id"]: part.anchor for part in entry.parts}
        )

    page = render(
        "report.html",
        run=dict.fromkeys(("goal", "answer", "stop_reason", "updated_at")) | dict(run),
        usage=usage,
        models=list(model_lines(usage)),
        tally=Counter(map(state_of, tasks)),
        failures=[hole for task in tasks if task["id"] not in replaced for hole in failures_in(task)],
        inputs=details.value(run["inputs"]) if run.get("inputs") else None,
        questions=[(text, args and details.value(args, _LONGEST_QUESTION)) for text, args in questions(run)],
        programs=[(title, re.split(r"\r\n?|\n", source.rstrip())) for title, source in programs_of(run)],
        graph=draw(tasks, critical, details.anchors),
        is_grouped=len(tasks) > MOST_BOXES,
        subplan=subplan,
        critical=critical,
        critical_seconds=sum(seconds_of(task) or 0 for task in path),
        timeline=timeline_of(tasks, critical),
        anchors=details.anchors,
        entries=details.entries(),
        revisions=details.revisions(),
        spenders=_spenders(tasks, usage),
    )
    return str(page)


def _spenders(
    tasks: Sequence[TaskRecord], total: Mapping[str, float]
) -> list[tuple[str, Mapping[str, float]]]:
    """Usage by tool or owner, the slowest first, and then what was spent outside any task."""
    rows: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys((*_COUNTED, "tasks", "seconds"), 0))
    for task in tasks:
        if task["attempts"] or task["usage"]:
            spent = {key: task["usage"].get(key, 0) for key in _COUNTED}
            for key, amount in (spent | {"tasks": 1, "seconds": seconds_of(task) or 0}).items():
                rows[doer(task)][key] += amount
    found: list[tuple[str, Mapping[str, float]]] = sorted(rows.items(), key=lambda row: -row[1]["seconds"])
    rest = {key: max(total[key] - sum(row[key] for row in rows.values()), 0) for key in _COUNTED}
    if any(rest.values()):
        found.append(
            (
                "Unfinished tasks and planning" if rest["tool_calls"] else "Planning, reviews and the answer",
                rest,
            )
        )
    return found
