"""Finds a statement of one program in another that restates it, and the statements whose values it used."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from planloom.execution.batch import Batch
from planloom.plans.earlier_calls import plan_of
from planloom.programs.record import handled, is_try
from planloom.programs.values import ERROR
from planloom.state.agent_state import current_tasks
from planloom.tasks import references

Part = Mapping[str, Any]
Statement = tuple[str, int]
"""A part's wording, and how many parts of its program have had that wording so far."""

_ROUND = re.compile(r"/\d+(?=/|$)")


def place_of(path: str) -> str:
    """Where a task is written in its program: its path, less the rounds and items."""
    return _ROUND.sub("", path)


class Programs:
    """The programs of the turn. Work that `redo` starts anew knows nothing of what it left as it was."""

    def __init__(self, batch: Batch, *, is_anew: bool) -> None:
        tasks = [task for task in current_tasks(batch.session.state) if task["line"]]
        self.tasks = [task for task in tasks if not (is_anew and "is_carried" in task["listing"])]
        self.parts = dict(_planned(self.tasks))
        """By place, in the order in which they were written."""
        self.plans = {place: plan_of(top) for top in self.tasks for place, _ in _planned([top])}
        # A variable passes through blocks and shared groups under its name, so names are followed as well as ids.
        # A caught error is the value of the part that failed.
        self._by_name = {ERROR: [place_of(path) for path, _ in handled(self.tasks)]}
        for place, part in self.parts.items():
            for name in (part["id"], *(part.get("binds") or ())):
                self._by_name.setdefault(name, []).append(place)

    def numbered(self, wording: Callable[[Part], str | None]) -> dict[str, Statement]:
        """By place, the statement that each part with a wording is."""
        counts: Counter[tuple[int, str]] = Counter()
        found = {}
        for place, part in self.parts.items():
            if (words := wording(part)) is not None:
                counts[self.plans[place], words] += 1
                found[place] = words, counts[self.plans[place], words]
        return found

    def rounds_of(self, path: str) -> list[str]:
        """The round of each loop around a task. A `try` has one, and a statement is the same without it."""
        rounds = _ROUND.finditer(path)
        return [one[0] for one in rounds if not is_try(self.parts.get(place_of(path[: one.start()]), {}))]

    def behind(
        self,
        places: Iterable[str],
        *,
        through: Sequence[str] = ("for_each", "args"),
        but: Container[str] = (),
    ) -> set[str]:
        """These parts, and all whose values reached them `through` some fields. A block only hands its `args` on."""
        found, waiting = set[str](), list(places)
        while waiting:
            if (place := waiting.pop()) in self.parts and place not in found and place not in but:
                found.add(place)
                part = self.parts[place]
                fields = [part.get(field) for field in through if field != "args" or not part.get("block")]
                waiting += self.sources_of(fields)
        return found

    def sources_of(self, template: Any) -> list[str]:
        names = {name for one in references.find(template) for name in (one.name, *one.path[:1])}
        return [place for name in names if isinstance(name, str) for place in self._by_name.get(name, ())]


def _planned(tasks: Iterable[Part], prefix: str = "") -> Iterator[tuple[str, Part]]:
    for task in tasks:
        yield prefix + task["id"], task
        if isinstance(task.get("subtasks"), list):
            yield from _planned(task["subtasks"], f"{prefix}{task['id']}/")
