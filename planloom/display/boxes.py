"""What a drawing of a plan shows: a box for each task or, in a large plan, for each group of like tasks."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from planloom.display.tasks import count_failed_parts, doer, state_of
from planloom.tasks import edges
from planloom.tasks.records import TaskRecord

MOST_BOXES = 60
_MOST_IN_LAYER = 8
_MOST_LAYERS = 30

Layer = list[TaskRecord]


@dataclass(eq=False)
class Box:
    tasks: list[TaskRecord]
    layer: int
    after: list["Box"] = field(default_factory=list)


def boxes_of(tasks: Sequence[TaskRecord]) -> list[Box]:
    """Boxes in the order of their layers. Each waits only for boxes of earlier layers."""
    stages = itertools.groupby(tasks, key=lambda task: task.get("stage"))
    layers = [layer for _, stage in stages for layer in _layers(list(stage))]
    is_large = len(tasks) > MOST_BOXES
    if is_large:
        layers = _fewer(layers)
    boxes = [
        Box(group, number)
        for number, layer in enumerate(layers)
        for group in (_groups(layer) if is_large else ([task] for task in layer))
    ]
    home = {task["id"]: box for box in boxes for task in box.tasks}
    for box in boxes:
        blockers = dict.fromkeys(home.get(name) for task in box.tasks for name in task["blocked_by"])
        box.after = [other for other in blockers if other is not None and other.layer < box.layer]
    if is_large:
        _drop_implied_edges(boxes)
    return boxes


def _layers(tasks: Sequence[TaskRecord]) -> list[Layer]:
    left = {task["id"]: task for task in tasks}
    layers = [[left.pop(name) for name in level] for level in edges.levels(edges.graph_of(tasks))]
    return [*layers, list(left.values())] if left else layers  # What is left is on or behind a cycle.


def _kind(task: TaskRecord) -> tuple[str, bool, str]:
    return state_of(task), bool(count_failed_parts(task)), doer(task)


def _fewer(layers: list[Layer]) -> list[Layer]:
    """Join the middle of each long run of like layers, and then neighbours until few enough are left."""
    joined: list[Layer] = []
    for _, alike in itertools.groupby(layers, key=lambda layer: set(map(_kind, layer))):
        run = list(alike)
        joined += run if len(run) < 5 else [run[0], list(itertools.chain(*run[1:-1])), run[-1]]
    step = math.ceil(len(joined) / _MOST_LAYERS)
    return [list(itertools.chain(*joined[start : start + step])) for start in range(0, len(joined), step)]


def _groups(layer: Layer) -> list[Layer]:
    """Tasks share a box only if they ended alike, so that no failure hides among successes."""
    if len(layer) <= 3:
        return [[task] for task in layer]
    kinds = [_kind(task) for task in layer]
    by_tool = len(set(kinds)) <= _MOST_IN_LAYER
    groups = defaultdict(list)
    for task, kind in zip(layer, kinds, strict=True):
        groups[kind if by_tool else kind[:2]].append(task)
    return list(groups.values())


def _drop_implied_edges(boxes: Sequence[Box]) -> None:
    before: dict[Box, set[Box]] = {}
    for box in boxes:
        implied = set().union(*(before[other] for other in box.after))
        before[box] = implied.union(box.after)
        box.after = [other for other in box.after if other not in implied]
