"""What tells a program's call from equal ones that run beside it, and stays the same when it is restated."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from planloom.tasks import edges

Position = tuple[Any, ...]
"""Which of its statement's calls this is, with its rounds if they overlap, or else with the statement's text."""

_ROUND = re.compile(r"/\d+(?=/|$)")


def going_ahead(block: Mapping[str, Any]) -> set[str]:
    """The tasks of a block's round that do not wait for the round before it."""
    if not block["block"].get("overlaps"):
        return set()
    graph = {part["id"]: part.get("blocked_by", []) for part in block["subtasks"]}
    return graph.keys() - edges.downstream(graph, [block["block"]["state"]])


class Positions:
    """The positions of the calls in a turn's programs."""

    def __init__(self, tasks: Iterable[Mapping[str, Any]]) -> None:
        self._written: dict[str, tuple[str | None, int]] = {}
        self._overlapping: set[str] = set()
        self._read(tasks, "", ())

    def at(self, path: str) -> Position | None:
        """`None` unless a program spells out the call at `path`."""
        place = _ROUND.sub("", path)
        if place in self._overlapping:
            return self._written[place][1], *_ROUND.findall(path)
        return self._written.get(place)

    def _read(self, tasks: Iterable[Mapping[str, Any]], prefix: str, ahead: Collection[str]) -> None:
        counts: Counter[tuple[int, int]] = Counter()
        for task in tasks:
            place, overlaps = prefix + task["id"], task["id"] in ahead
            if task.get("block") is not None:
                inner = {part["id"] for part in task["subtasks"]} if overlaps else going_ahead(task)
                self._read(task["subtasks"], f"{place}/", inner)
            elif task.get("line") and task.get("code") is None:
                statement = task.get("listing", {}).get("plan", 0), task["line"]
                counts[statement] += 1
                self._written[place] = task.get("source"), counts[statement]
                if overlaps:
                    self._overlapping.add(place)
