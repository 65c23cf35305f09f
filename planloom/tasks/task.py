"""`Task`: the one definition of a task's fields, with its status machine.

Defaults, other spellings, digests, a task's kind and the schema of plan files are all worked out from the
class, so a new field is declared here and nowhere else.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from planloom.errors import PlanError
from planloom.tasks import references
from planloom.tasks.conditions import UNARY, Operator
from planloom.tasks.spelling import Spelling, fold

TaskStatus = Literal["pending", "in_progress", "completed", "failed", "skipped", "deleted"]
Cause = Literal["condition", "dependency", "rejected", "stopped"]


@dataclass(frozen=True)
class Planned:
    """Marks a field that a plan writes."""

    is_work: bool = False
    """Whether another value makes it other work, so that a saved result no longer stands for the task."""
    kind_rank: int | None = None
    """Setting the field gives the task the kind of the same name. Where several are set, the lowest rank wins."""
    is_compiled: bool = False
    """Whether only the compiler of programs writes it. The plan language does not offer it."""
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recorded:
    """Marks a field that a run fills in."""

    is_outcome: bool = False
    """Whether it describes one try, and is cleared when the task is tried again."""
    aliases: tuple[str, ...] = ()


_WORK = Planned(is_work=True)
_COMPILED = Planned(is_compiled=True)
_OUTCOME = Recorded(is_outcome=True)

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


class Block(BaseModel):
    """How the subtasks of a program's loop or `try` run."""

    model_config = ConfigDict(extra="forbid")

    state: str = Field(description="The subtask that stands for the variables as a round finds them.")
    item: str | None = Field(None, description="The subtask that stands for the round's item of for_each.")
    overlaps: bool = Field(False, description="Whether a round may start before the last has ended.")
    rounds: int | None = Field(None, description="The most rounds that it may take.")
    catches: list[list[str]] | None = Field(None, description="For a `try`, what each handler catches.")
    cleans_up: bool = Field(
        False, description="Whether its handler is a `finally`, which raises the error again."
    )


class Task(BaseModel):
    """One piece of work in a plan, and what came of it.

    ```python
    Task(id="double", tool="multiply", args={"a": "${total}", "b": 2})
    ```

    Assigning `status` follows the status machine, and raises `PlanError` for any other move.
    """

    model_config = ConfigDict(extra="forbid")

    id: Annotated[str, Planned(aliases=("task_id", "step_id"))] = Field(
        description="Unique in the plan; other tasks refer to the result as ${id}."
    )
    subject: Annotated[str, Planned(aliases=("step", "title", "name", "task"))] = Field(
        "", description="A short title."
    )
    description: Annotated[
        str,
        Planned(aliases=("reason", "rationale", "thought", "instruction", "instructions", "note", "notes")),
    ] = Field("", description="What a model step should do.")
    tool: Annotated[str | None, Planned(is_work=True, kind_rank=1, aliases=("tool_name",))] = Field(
        None, description="The tool to call."
    )
    args: Annotated[
        dict[str, Any] | None,
        Planned(is_work=True, aliases=("parameters", "params", "arguments", "tool_args", "tool_input")),
    ] = Field(None, description="The tool's arguments; they may hold references.")
    blocked_by: Annotated[
        list[str], Planned(aliases=("depends_on", "dependencies", "deps", "needs", "after"))
    ] = Field([], description="Ids that must end first, beyond those it refers to.")
    # It only mirrors `blocked_by`, so it has neither marker.
    blocks: list[str] = Field([], description="Ids that wait for this task.")
    status: Annotated[TaskStatus, Recorded(aliases=("state",))] = "pending"
    result: Annotated[Any, _OUTCOME] = None
    error: Annotated[str | None, _OUTCOME] = None
    owner: Annotated[str | None, Planned(is_work=True, kind_rank=9)] = Field(
        None, description="The agent or role that does the task."
    )
    metadata: Annotated[dict[str, Any], Planned()] = {}

    tools: Annotated[list[str] | None, _WORK] = Field(
        None, description="What a model step may call; all tools if omitted."
    )
    output: Annotated[dict[str, Any] | None, _WORK] = Field(
        None, description="A JSON Schema that the result must fit."
    )
    for_each: Annotated[list[Any] | str | None, Planned(is_work=True, kind_rank=0)] = Field(
        None, description="A list, or a reference to one; binds ${item}."
    )
    when: Annotated[Condition | None, _WORK] = None
    on_error: Annotated[Literal["fail", "continue"], Planned()] = Field(
        "fail", description="With 'continue', a failed task or item is null for its dependents."
    )
    review: Annotated[bool, Planned()] = Field(
        False, description="Review the result before dependents start."
    )
    subtasks: Annotated["list[Task] | Literal['plan'] | None", Planned(is_work=True, kind_rank=5)] = Field(
        None, description="A nested plan, or 'plan' to have the model write one when the task is reached."
    )

    line: Annotated[int | None, _COMPILED] = Field(
        None, description="The line of the program that it is from."
    )
    source: Annotated[str | None, _COMPILED] = Field(None, description="The text of that line.")
    binds: Annotated[list[str] | None, Planned(is_work=True, is_compiled=True)] = Field(
        None, description="The program's variables that it sets."
    )
    block: Annotated[Block | None, Planned(is_work=True, kind_rank=-1, is_compiled=True)] = None
    code: Annotated[str | None, Planned(is_work=True, kind_rank=2, is_compiled=True)] = Field(
        None,
        description="Python that calls no tool, over the variables in args. If empty, args are the result.",
    )
    ask: Annotated[bool, Planned(is_work=True, kind_rank=3, is_compiled=True)] = Field(
        False, description="Whether args hold a request and its data, for a model or the owner."
    )

    cause: Annotated[Cause | None, _OUTCOME] = None
    turn: Annotated[int | None, Recorded()] = None
    attempts: Annotated[int, Recorded()] = 0
    started_at: Annotated[float | None, _OUTCOME] = None
    finished_at: Annotated[float | None, _OUTCOME] = None
    usage: Annotated[dict[str, int | float], Recorded()] = {}
    children: Annotated["list[Task]", Recorded()] = []
    content: Annotated[list[dict[str, Any]], _OUTCOME] = []
    """What the tool sent beside its result: text, images and files, as content blocks."""
    call: Annotated[str | None, _OUTCOME] = None
    """The call with the arguments that it ran with, shortened, where the plan does not write them out."""
    edited_args: Annotated[dict[str, Any] | None, _OUTCOME] = None
    retry_of: Annotated[str | None, Recorded()] = None
    digest: Annotated[str | None, _OUTCOME] = None
    transcript: Annotated[list[dict[str, Any]], _OUTCOME] = []
    calls: Annotated[list[dict[str, Any]], Recorded()] = []
    listing: Annotated[dict[str, Any], Recorded()] = {}

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, data: Any) -> Any:
        return SPELLING.respell(data) if isinstance(data, Mapping) else data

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


FIELD_ROLES: dict[str, Planned | Recorded] = {
    name: marker
    for name, field in Task.model_fields.items()
    for marker in field.metadata
    if isinstance(marker, Planned | Recorded)
}
SPELLING = Spelling(
    {name: FIELD_ROLES[name].aliases if name in FIELD_ROLES else () for name in Task.model_fields}
)
