"""A plan or a run drawn as a graph, in SVG that needs no style sheet, script or font of its own."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from planloom.display.boxes import Box, boxes_of
from planloom.display.layout import Spot, place
from planloom.display.tasks import (
    STATES,
    count_failed_parts,
    doer,
    place_of,
    rules,
    seconds_of,
    shown_tasks,
    state_of,
)
from planloom.display.templating import render
from planloom.display.text import count, duration, fit, one_line, some
from planloom.tasks.records import TaskRecord

__all__ = ["to_svg"]

_NARROWEST, _WIDEST, _HEIGHT = 196, 290, 52
_MARGIN = 18
_BETWEEN_LAYERS = 44
_BETWEEN_BOXES = 22
_ARROW = 7
_TITLE_CELL, _DETAIL_CELL = 6.6, 5.8  # Pixels for a Latin letter, or for half a Chinese character.
_CAPTION_CELL = 5.2
_PAGE = 1200


def to_svg(tasks: Any) -> str:
    """Draw tasks as a graph. Past 60 tasks, like tasks share a box.

    `tasks` is a list of dicts or `Task` objects, or a `Plan`, `TaskContext` or run that holds one.
    """
    return str(draw(shown_tasks(tasks)))


def draw(
    tasks: Sequence[TaskRecord], critical: Sequence[str] = (), anchors: Mapping[str, str] | None = None
) -> Markup:
    """The drawing, with the chain of ids in `critical` picked out, and boxes linked to their tasks' anchors."""
    if not tasks:
        return render("graph.svg", width=120, height=40, boxes=[], edges=[], label="No tasks")
    boxes = boxes_of(tasks)
    frame = _frame_for(boxes)
    trails = place(boxes, frame.breadth + _BETWEEN_BOXES)
    home = {task["id"]: box for box in boxes for task in box.tasks}
    on_path = {(home[first], home[second]) for first, second in itertools.pairwise(critical)}
    edges = [
        frame.edge(trails[source][: box.layer - source.layer], trails[box][0])
        | {"critical": (source, box) in on_path, "dashed": all(task["when"] for task in box.tasks)}
        for box in boxes
        for source in box.after
    ]
    openers = {
        box.tasks[0].get("stage"): box
        for box in sorted(boxes, key=lambda b: (-b.layer, -trails[b][0].middle))
    }
    drawn = [
        _words(box.tasks, frame.box_width)
        | frame.corner(trails[box][0])
        | {"anchor": (anchors or {}).get(box.tasks[0]["id"])}
        | {"caption": _caption(box, frame.box_width, opens_stage=box in openers.values())}
        for box in boxes
    ]
    width, height = frame.point(
        frame.start(boxes[-1].layer) + frame.length + _MARGIN,
        max(spot.middle + spot.size / 2 for trail in trails.values() for spot in trail) + _MARGIN,
    )
    return render(
        "graph.svg",
        width=round(width + _MARGIN),
        height=round(height + _MARGIN),
        box_width=frame.box_width,
        box_height=_HEIGHT,
        boxes=drawn,
        edges=sorted(edges, key=lambda edge: edge["critical"]),
        label=f"A plan of {count(len(tasks), 'task')}",
    )


@dataclass
class _Frame:
    """Turns places along the flow and across it into x and y, for a graph that runs rightward or downward."""

    rightward: bool
    box_width: int

    @property
    def length(self) -> int:
        return self.box_width if self.rightward else _HEIGHT

    @property
    def breadth(self) -> int:
        return _HEIGHT if self.rightward else self.box_width

    def start(self, layer: int) -> int:
        return layer * (self.length + _BETWEEN_LAYERS)

    def point(self, along: float, across: float) -> tuple[float, float]:
        return (along, across) if self.rightward else (across, along)

    def corner(self, spot: Spot) -> dict[str, Any]:
        x, y = self.point(self.start(spot.layer), spot.middle - self.breadth / 2)
        return {"x": round(x) + _MARGIN, "y": round(y) + _MARGIN}

    def edge(self, trail: Sequence[Spot], target: Spot) -> dict[str, Any]:
        def at(along: float, across: float) -> str:
            return ",".join(str(round(value) + _MARGIN) for value in self.point(along, across))

        path = ""
        for here, there in itertools.pairwise([*trail, target]):
            leave = self.start(here.layer) + self.length
            arrive = self.start(there.layer) - (_ARROW if there is target else 0)
            half = (leave + arrive) / 2
            path += f"{'L' if path else 'M'}{at(leave, here.middle)}"
            path += f"C{at(half, here.middle)} {at(half, there.middle)} {at(arrive, there.middle)}"
        tip, middle = self.start(target.layer), target.middle
        head = f"M{at(tip, middle)} {at(tip - _ARROW, middle - 4)} {at(tip - _ARROW, middle + 4)}Z"
        return {"path": path, "head": head}


def _frame_for(boxes: Sequence[Box]) -> _Frame:
    """Rightward where that fits a page, and otherwise whichever way is the narrower."""
    layers, widest = boxes[-1].layer + 1, max(Counter(box.layer for box in boxes).values())
    rightward = layers * (_NARROWEST + _BETWEEN_LAYERS) <= _PAGE or layers < widest
    room = _PAGE // (layers if rightward else widest) - 2 * _BETWEEN_LAYERS
    return _Frame(rightward, min(max(room, _NARROWEST), _WIDEST))


def _caption(box: Box, width: int, *, opens_stage: bool) -> str:
    """What stands above a box: the stage that it begins, and the branch that it is in."""
    task = box.tasks[0]
    guard = task.get("guard") if len(box.tasks) == 1 else None
    parts = [task.get("stage") if opens_stage else None, guard and f"if {guard}"]
    return fit(one_line(" · ".join(filter(None, parts))), int(width / _CAPTION_CELL))


def _words(tasks: Sequence[TaskRecord], width: int) -> dict[str, Any]:
    task, state = tasks[0], state_of(tasks[0])
    broken = sum(map(count_failed_parts, tasks))
    note = "" if state in ("pending", "completed") else STATES[state]
    if len(tasks) > 1:
        doers = list(dict.fromkeys(map(doer, tasks)))
        title, detail = count(len(tasks), "task"), some(doers, 2)
        hint = [some([each["id"] for each in tasks], 20), STATES[state]]
    else:
        title = task["subject"] or task["id"]
        detail = f"{task['id']} · {doer(task)}" if task["subject"] else doer(task)
        if place := place_of(task):
            title = task["id"] if doer(task) in task["id"] else f"{task['id']} · {doer(task)}"
            detail = f"{place}: {task['subject']}"
        how = [f"{name}: {text}" for name, text in rules(task).items()]
        hint = [f"{task['id']} {task['subject']}", STATES[state], *how, task["error"] or ""]
        if state == "completed" and (seconds := seconds_of(task)) is not None:
            note = duration(seconds)
        elif state == "pending":
            note = "for each" if task["for_each"] is not None else "if" if task["when"] and not place else ""
    note = f"{broken:,} failed" if broken and state != "deleted" else note
    return {
        "state": state,
        "title": fit(one_line(title), int((width - 36) / _TITLE_CELL)),
        "detail": fit(one_line(detail), int((width - 30) / _DETAIL_CELL) - len(note)),
        "note": note,
        "has_failed_parts": bool(broken) and state != "deleted",
        "hint": "\n".join(one_line(line, 300) for line in hint if line),
        "stacked": len(tasks) > 1 or task["for_each"] is not None or bool(task["subtasks"]),
    }
