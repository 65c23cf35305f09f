"""`TaskContext`: the typed view of `tasks_context`."""

from collections import Counter
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from planloom.errors import PlanError
from planloom.state import edges
from planloom.state.records import UNFINISHED, as_planned, dependencies, lets_through
from planloom.state.spelling import suggest
from planloom.state.task import Task


class TaskContext(BaseModel):
    """A list of tasks whose edges agree in both directions.

    ```python
    context = TaskContext.model_validate(out["tasks_context"])
    context["t1"].result
    ```

    It is a copy: to change a run, pass it back as `tasks_context`. Change edges through `add`, `link` and
    `unlink`, which keep both directions and refuse cycles.
    """

    model_config = ConfigDict(extra="forbid")

    tasks: list[Task] = []
    metadata: dict[str, Any] = {}
    revisions: list[dict[str, Any]] = []

    @model_validator(mode="after")
    def _agree(self) -> Self:
        counts = Counter(task.id for task in self.tasks)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise PlanError(f"duplicate task id {name!r}" for name in repeated)
        self._mirror()
        return self

    def _mirror(self) -> None:
        """Take the union of both directions and of what references imply."""
        known = {task.id for task in self.tasks}
        graph = {task.id: _blockers(task, known) for task in self.tasks}
        for task in self.tasks:
            for name in task.blocks:
                if name in graph and task.id not in graph[name]:
                    graph[name].append(task.id)
        blocks = edges.invert(graph)
        for task in self.tasks:
            task.blocked_by = graph[task.id]
            task.blocks = blocks[task.id] + [name for name in task.blocks if name not in known]

    def get(self, task_id: str) -> Task | None:
        return next((task for task in self.tasks if task.id == task_id), None)

    def __getitem__(self, task_id: str) -> Task:
        if (task := self.get(task_id)) is None:
            hint = suggest(task_id, (task.id for task in self.tasks), "ids")
            raise PlanError([f"there is no task {task_id!r}; {hint}"])
        return task

    def ready(self) -> list[Task]:
        """The pending tasks that nothing holds back."""
        cleared = {task.id for task in self.tasks if lets_through(vars(task))}
        return [
            task for task in self.tasks if task.status == "pending" and cleared.issuperset(task.blocked_by)
        ]

    def is_complete(self) -> bool:
        """Whether no task is pending or in progress. A run's `status` says whether it succeeded."""
        return not any(task.status in UNFINISHED for task in self.tasks)

    def add(self, task: Task) -> Task:
        """Add a task, with its edges to tasks that are already here."""
        if self.get(task.id) is not None:
            raise PlanError([f"duplicate task id {task.id!r}"])
        blockers = [self[name].id for name in _blockers(task, {other.id for other in self.tasks})]
        self._refuse_cycle(
            {task.id: blockers} | {name: [*self[name].blocked_by, task.id] for name in task.blocks}
        )
        self.tasks.append(task)
        self._mirror()
        return task

    def link(self, blocker: str, blocked: str) -> None:
        """Make `blocked` wait for `blocker`."""
        self._refuse_cycle({blocked: [*self[blocked].blocked_by, self[blocker].id]})
        self[blocker].blocks.append(blocked)
        self._mirror()

    def unlink(self, blocker: str, blocked: str) -> None:
        """Stop `blocked` from waiting for `blocker`."""
        first, second = self[blocker], self[blocked]
        if blocker in _blockers(second.model_copy(update={"blocked_by": []}), {blocker}):
            raise PlanError([f"task {blocked!r} refers to ${{{blocker}}}, so it has to wait for it"])
        first.blocks = [name for name in first.blocks if name != blocked]
        second.blocked_by = [name for name in second.blocked_by if name != blocker]

    def _refuse_cycle(self, changes: edges.Graph) -> None:
        if found := edges.cycles({**{task.id: task.blocked_by for task in self.tasks}, **changes}):
            raise PlanError([f"that would make a {edges.describe_cycle(found[0])}"])


def _blockers(task: Task, known: set[str]) -> list[str]:
    planned = as_planned(task.model_dump(exclude={"result", "children", "transcript"}))
    return [name for name in dependencies(planned) if name in known or name in task.blocked_by]
