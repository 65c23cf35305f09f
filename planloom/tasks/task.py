"""`Task`: the typed view of one task, with its status machine."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from planloom.errors import PlanError
from planloom.tasks import references
from planloom.tasks.conditions import UNARY, Operator
from planloom.tasks.records import Cause, TaskStatus
from planloom.tasks.spelling import fold, respell

_MOVES: dict[TaskStatus, tuple[TaskStatus, ...]] = {
    "pending": ("in_progress", "skipped", "deleted"),
    "in_progress": ("completed", "failed", "pending", "deleted"),
    "completed": ("pending", "deleted"),
    "failed": ("pending", "deleted"),
    "skipped": ("pending", "deleted"),
    "deleted": (),
}
# These characters mark the parts of a reference or of a nested task's path.
_NOT_IN_IDS = ".[]{}/,"


def check_move(task_id: str, old: TaskStatus, new: Any) -> None:
    """Raise `PlanError`, naming the legal moves, unless the status machine has this one."""
    if new not in (allowed := _MOVES[old]):
        options = f"it can go to {', '.join(allowed)}" if allowed else "create a new task instead"
        raise PlanError([f"task {task_id!r} cannot go from {old} to {new}; {options}"])


class Condition(BaseModel):
    """Runs a task only if `value op to` holds."""

    model_config = ConfigDict(extra="forbid")

    value: Any = Field(description="Usually a reference, such as ${t1.total}.")
    op: Operator = "=="
    to: Any = True

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, data: Any) -> Any:
        return {fold(key): value for key, value in data.items()} if isinstance(data, Mapping) else data

    @model_validator(mode="after")
    def _has_both_sides(self) -> Self:
        left_out = "op" in self.model_fields_set and "to" not in self.model_fields_set
        if self.op not in UNARY and (
            left_out or (self.to is None and self.op not in ("==", "!=", "contains"))
        ):
            raise ValueError(f"op {self.op!r} needs a value under 'to'")
        return self


class Task(BaseModel):
    """One piece of work in a plan, and what came of it.

    ```python
    Task(id="double", tool="multiply", args={"a": "${total}", "b": 2})
    ```

    Assigning `status` follows the status machine, and raises `PlanError` for any other move.
    """

    model_config = ConfigDict(extra="forbid")

    id: str = Field(description="Unique in the plan; other tasks refer to the result as ${id}.")
    subject: str = Field("", description="A short title.")
    description: str = Field("", description="What a model step should do.")
    tool: str | None = Field(None, description="The tool to call.")
    args: dict[str, Any] | None = Field(None, description="The tool's arguments; they may hold references.")
    blocked_by: list[str] = Field([], description="Ids that must end first, beyond those it refers to.")
    blocks: list[str] = Field([], description="Ids that wait for this task.")
    status: TaskStatus = "pending"
    result: Any = None
    error: str | None = None
    owner: str | None = Field(None, description="The agent or role that does the task.")
    metadata: dict[str, Any] = {}

    tools: list[str] | None = Field(None, description="What a model step may call; all tools if omitted.")
    output: dict[str, Any] | None = Field(None, description="A JSON Schema that the result must fit.")
    for_each: list[Any] | str | None = Field(
        None, description="A list, or a reference to one; binds ${item}."
    )
    when: Condition | None = None
    on_error: Literal["fail", "continue"] = Field(
        "fail", description="With 'continue', a failed task or item is null for its dependents."
    )
    review: bool = Field(False, description="Review the result before dependents start.")
    subtasks: "list[Task] | Literal['plan'] | None" = Field(
        None, description="A nested plan, or 'plan' to have the model write one when the task is reached."
    )

    cause: Cause | None = None
    turn: int | None = None
    attempts: int = 0
    started_at: float | None = None
    finished_at: float | None = None
    usage: dict[str, int | float] = {}
    children: "list[Task]" = []
    edited_args: dict[str, Any] | None = None
    retry_of: str | None = None
    digest: str | None = None
    transcript: list[dict[str, Any]] = []

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, data: Any) -> Any:
        return respell(data) if isinstance(data, Mapping) else data

    @field_validator("id")
    @classmethod
    def _usable_id(cls, value: str) -> str:
        if not value or len(value) > 200 or not value.isprintable() or set(value) & set(_NOT_IN_IDS):
            raise ValueError(
                f"an id is 1 to 200 printable characters, without any of {' '.join(_NOT_IN_IDS)}"
            )
        if value in (references.INPUTS, references.ITEM):
            raise ValueError(f"the id {value!r} is reserved for ${{{value}}}")
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "status" and value != self.status:
            check_move(self.id, self.status, value)
        super().__setattr__(name, value)

    @property
    def seconds(self) -> float | None:
        """How long the task ran, once it has ended."""
        if self.started_at is None or self.finished_at is None:
            return None
        return self.finished_at - self.started_at
