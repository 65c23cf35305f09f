"""What a task can see: its siblings, the tasks around its parent, the inputs, and the current item."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from planloom.tasks import references
from planloom.tasks.links import value_of
from planloom.tasks.records import TaskRecord


@dataclass
class Scope:
    records: dict[str, TaskRecord]
    """Each task here as it now stands. A task writes its dependencies in as their outcomes arrive."""
    bound: Mapping[str, Any]
    """The values of `inputs` and `item`."""
    parent: "Scope | None" = None
    prefix: str = ""
    depth: int = 0
    origin: str = ""
    """The prefix under which this work was first tried, which keeps idempotency keys the same."""
    priority: Mapping[str, int] = field(default_factory=dict)
    base_priority: int = 0
    within: TaskRecord | None = None
    """The task whose subtasks these are."""
    inherited: Mapping[str, TaskRecord] = field(default_factory=dict)
    """What that task was shown."""
    items: tuple[Any, ...] = ()
    """The item of each loop that these tasks lie in. A path has only its index, which an edit can give to another."""
    item_path: tuple[str, str] = ("", "")
    """The path of the innermost item or round that these tasks lie in, and its `lasting_path`."""

    def path(self, task: TaskRecord) -> str:
        return f"{self.prefix}{task['id']}"

    def lasting_path(self, task: TaskRecord) -> str:
        """The path with each loop item's value for its index, so it stays the same when an edit moves one."""
        path, lasting = self.item_path
        return lasting + self.path(task).removeprefix(path)

    def item_paths(self, task: TaskRecord, digests: Sequence[str]) -> list[tuple[str, str]]:
        """The `item_path` of each of a loop's items, given their digests."""
        path, lasting, counts = self.path(task), self.lasting_path(task), Counter(digests)
        # Only their places tell equal items apart, and two must not take one call for their own.
        return [
            (f"{path}/{index}", f"{lasting}/{name}" if counts[name] == 1 else f"{lasting}/{name}.{index}")
            for index, name in enumerate(digests)
        ]

    def first_path(self, task: TaskRecord) -> str:
        seen = {task["id"]}
        while (earlier := task["retry_of"]) in self.records and earlier not in seen:
            task = self.records[earlier]
            seen.add(earlier)
        return f"{self.origin}{task['id']}"

    def urgency(self, task: TaskRecord) -> int:
        return self.base_priority + self.priority.get(task["id"], 1)

    def find(self, name: str) -> TaskRecord | None:
        return self.records.get(name) or (self.parent.find(name) if self.parent else None)

    def context_of(self, task: TaskRecord) -> Mapping[str, TaskRecord]:
        """The tasks whose results a task is shown: its dependencies, or, for a first subtask, its parent's."""
        found = ((name, self.find(name)) for name in task["blocked_by"])
        return {
            name: other for name, other in found if other and other["status"] != "deleted"
        } or self.inherited

    def lookup(self, name: str) -> Any:
        if name in self.bound:
            return self.bound[name]
        if (task := self.find(name)) is None:
            raise references.UnresolvedError(f"there is no task {name!r}")
        return value_of(task)

    def resolve(self, value: Any) -> Any:
        return references.resolve(value, self.lookup)

    def inside(self, task: TaskRecord, **fields: Any) -> "Scope":
        """The scope of a task's parts."""
        return dataclasses.replace(
            self,
            parent=self,
            prefix=f"{self.path(task)}/",
            origin=f"{self.first_path(task)}/",
            base_priority=self.urgency(task) - 1,
            **{"records": {}, "priority": {}, **fields},
        )


InScope = tuple[Scope, TaskRecord]
