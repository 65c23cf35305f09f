"""The dependency graph of a list of tasks: both directions, order, cycles."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from planloom.tasks.records import TaskRecord, patched

Graph = Mapping[str, Sequence[str]]
"""Each id, with the ids that it waits for."""

_CYCLES_SHOWN = 10


def graph_of(tasks: Iterable[TaskRecord]) -> dict[str, list[str]]:
    return {task["id"]: task["blocked_by"] for task in tasks}


def invert(graph: Graph) -> dict[str, list[str]]:
    """Each id, with the ids that wait for it."""
    blocks: dict[str, list[str]] = {name: [] for name in graph}
    for name, blockers in graph.items():
        for blocker in blockers:
            if blocker in blocks:
                blocks[blocker].append(name)
    return blocks


def mirrored(tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """Rewrite `blocks` from `blocked_by`."""
    blocks = invert(graph_of(tasks))
    return [
        task if task["blocks"] == blocks[task["id"]] else patched(task, {"blocks": blocks[task["id"]]})
        for task in tasks
    ]


def _sorter(graph: Graph) -> TopologicalSorter[str]:
    return TopologicalSorter({name: [b for b in blockers if b in graph] for name, blockers in graph.items()})


def levels(graph: Graph) -> list[list[str]]:
    """Group ids so that each waits only for earlier groups. Ids on or behind a cycle are left out."""
    sorter = _sorter(graph)
    with contextlib.suppress(CycleError):
        sorter.prepare()
    position = {name: index for index, name in enumerate(graph)}
    found = []
    while ready := sorter.get_ready():
        found.append(sorted(ready, key=position.__getitem__))
        sorter.done(*ready)
    return found


def order(graph: Graph) -> list[str]:
    return [name for level in levels(graph) for name in level]


def remaining_path(graph: Graph, grouped: Sequence[Sequence[str]] | None = None) -> dict[str, int]:
    """For each id, the number of tasks on the longest chain that starts with it.

    `grouped` is the graph's `levels`, where the caller has them already.
    """
    length = dict.fromkeys(graph, 1)
    for name in (name for level in reversed(grouped or levels(graph)) for name in level):
        for blocker in graph[name]:
            if blocker in length:
                length[blocker] = max(length[blocker], length[name] + 1)
    return length


def cycles(graph: Graph) -> list[list[str]]:
    """Find separate cycles, each as ids that end where they start."""
    left = dict(graph)
    found: list[list[str]] = []
    while len(found) < _CYCLES_SHOWN:
        try:
            _sorter(left).prepare()
        except CycleError as error:
            found.append(error.args[1])
            for name in found[-1]:
                left.pop(name, None)
        else:
            break
    return found


def describe_cycle(cycle: Sequence[str]) -> str:
    shown = cycle if len(cycle) <= 12 else [*cycle[:8], "...", *cycle[-2:]]
    return f"dependency cycle: {' -> '.join(shown)}"


def downstream(graph: Graph, start: Iterable[str]) -> set[str]:
    """The given ids and everything that waits for them, directly or not."""
    blocks = invert(graph)
    reached = set(start)
    queue = list(reached)
    while queue:
        for name in blocks.get(queue.pop(), ()):
            if name not in reached:
                reached.add(name)
                queue.append(name)
    return reached
