"""The tasks while writes are merged into them.

Reading a thread replays up to a thousand writes, so each must cost what it changes, not what the thread holds.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from planloom.state.saved_links import following
from planloom.tasks import edges
from planloom.tasks.records import TaskRecord, patched


class Ledger:
    """Tasks by id, in their first order. `blocks` is out of date until `mirror` is called."""

    def __init__(self, tasks: Iterable[TaskRecord]) -> None:
        self._records = list(tasks)
        self._places = {task["id"]: place for place, task in enumerate(self._records)}
        self._is_mirrored = True
        self._users: dict[str | None, set[int]] = defaultdict(set)
        """For each id, the places of the tasks that name it, or once did."""
        self._unindexed = set(range(len(self._records)))

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> TaskRecord:
        return self._records[self._places[name]]

    def put(self, task: TaskRecord, *, changes_edges: bool = False) -> None:
        place = self._places.setdefault(task["id"], len(self._records))
        self._records[place : place + 1] = [task]
        self._unindexed.add(place)
        self._is_mirrored &= not changes_edges

    def rename(self, names: Mapping[str, str]) -> None:
        """Give tasks new ids, all at once, and have edges and references follow."""
        for place in self._unindexed:
            for name in _named_by(self._records[place]):
                self._users[name].add(place)
        moved = {self._places.pop(old): new for old, new in names.items() if old in self._places}
        self._places.update((new, place) for place, new in moved.items())
        self._unindexed = set(moved).union(*(self._users.pop(old, ()) for old in names))
        for place in self._unindexed:
            task = self._records[place]
            if place in moved or not names.keys().isdisjoint(task["blocked_by"]):
                task = following(task, names) | {"id": moved.get(place, task["id"])}
            if task["retry_of"] is not None and task["retry_of"] in names:
                task = patched(task, {"retry_of": names[task["retry_of"]]})
            self._records[place] = task
        self._is_mirrored = False

    def mirror(self) -> list[TaskRecord]:
        """Bring `blocks` up to date, and give the tasks."""
        if not self._is_mirrored:
            self._records, self._is_mirrored = edges.mirrored(self._records), True
        return self._records


def _named_by(task: TaskRecord) -> list[str | None]:
    return [*task["blocked_by"], task["retry_of"]]
