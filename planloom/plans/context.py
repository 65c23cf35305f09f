"""`TaskContext`: the typed view of `tasks_context`."""

from collections import Counter
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from planloom.errors import PlanError
from planloom.tasks import edges
from planloom.tasks.links import dependencies, reads
from planloom.tasks.records import UNFINISHED, Patch, as_planned, unblocks_dependents
from planloom.tasks.spelling import suggest
from planloom.tasks.task import Task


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
        graph = _graph(self.tasks)
        blocks = edges.invert(graph)
        for task in self.tasks:
            task.blocked_by = graph[task.id]
            task.blocks = blocks[task.id] + [name for name in task.blocks if name not in graph]

    def get(self, task_id: str) -> Task | None:
        return next((task for task in self.tasks if task.id == task_id), None)

    def __getitem__(self, task_id: str) -> Task:
        if (task := self.get(task_id)) is None:
            hint = suggest(task_id, (task.id for task in self.tasks), "ids")
            raise PlanError([f"there is no task {task_id!r}; {hint}"])
        return task

    def __contains__(self, task_id: str) -> bool:
        return self.get(task_id) is not None

    def ready(self) -> list[Task]:
        """The pending tasks that nothing holds back."""
        self._mirror()  # A task or an edge may have been appended by hand.
        cleared = {task.id for task in self.tasks if unblocks_dependents(vars(task))}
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
        for name in (*dependencies(_planned(task)), *task.blocks):
            if name != task.id:
                self[name]  # Raises for an unknown id.
        _refuse_cycle(_graph([*self.tasks, task]))
        self.tasks.append(task)
        self._mirror()
        return task

    def link(self, blocker: str, blocked: str) -> None:
        """Make `blocked` wait for `blocker`."""
        graph = _graph(self.tasks)
        graph[self[blocked].id].append(self[blocker].id)
        _refuse_cycle(graph)
        self[blocker].blocks.append(blocked)
        self._mirror()

    def unlink(self, blocker: str, blocked: str) -> None:
        """Stop `blocked` from waiting for `blocker`."""
        first, second = self[blocker], self[blocked]
        if blocker in reads(_planned(second)):
            raise PlanError([f"task {blocked!r} refers to ${{{blocker}}}, so it has to wait for it"])
        first.blocks = [name for name in first.blocks if name != blocked]
        second.blocked_by = [name for name in second.blocked_by if name != blocker]

    def to_mermaid(self) -> str:
        """The tasks and their edges, as a Mermaid flowchart."""
        from planloom.display.mermaid import to_mermaid

        return to_mermaid(self.tasks)

    def _repr_svg_(self) -> str:
        """What a notebook draws."""
        from planloom.display.svg import to_svg

        return to_svg(self.tasks)


def _planned(task: Task) -> Patch:
    return as_planned(task.model_dump(exclude={"result", "children", "transcript"}))


def _graph(tasks: list[Task]) -> dict[str, list[str]]:
    """What each task waits for: the union of both directions and of what references imply."""
    known = {task.id for task in tasks}
    graph = {
        task.id: [name for name in dependencies(_planned(task)) if name in known or name in task.blocked_by]
        for task in tasks
    }
    for task in tasks:
        for name in task.blocks:
            if name in graph and task.id not in graph[name]:
                graph[name].append(task.id)
    return graph


def _refuse_cycle(graph: edges.Graph) -> None:
    if found := edges.cycles(graph):
        raise PlanError([f"that would make a {edges.describe_cycle(found[0])}"])
