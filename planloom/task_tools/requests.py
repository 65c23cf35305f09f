"""What a model can ask of the task list. Each class is one tool: its arguments, and its docstring for the model."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from planloom.errors import PlanError
from planloom.tasks.spelling import suggest
from planloom.tasks.values import to_json

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class TaskCreate(Request):
    """Add a task to the task list, and get its id. Use it for work of several steps."""

    subject: _Text = Field(description="A short title.")
    description: str = Field("", description="What is to be done.")
    metadata: dict[str, Any] | None = Field(None, description="Notes to keep with the task.")
    blocked_by: list[_Text] | None = Field(None, description="Ids of the tasks that must end first.")
    owner: str | None = Field(None, description="Who does the task.")
    tool: str | None = Field(
        None, description="The tool that the plan will call. Without one, a model does it."
    )
    args: dict[str, Any] | None = Field(
        None, description="That tool's arguments. \"${id}\" is a task's result."
    )


class TaskGet(Request):
    """Show one task in full: its description, edges, notes and result."""

    task_id: _Text


class TaskList(Request):
    """List the tasks, each with its id, its status and what it still waits for."""


class TaskUpdate(Request):
    """Change a task's status, wording, owner, notes or edges. Give only what changes."""

    task_id: _Text
    subject: _Text | None = None
    description: str | None = None
    status: Literal["pending", "in_progress", "completed", "failed", "deleted"] | None = Field(
        None, description="Set completed only when the work is really done. Deleting cannot be undone."
    )
    add_blocks: list[_Text] | None = Field(None, description="Ids that must now wait for this task.")
    add_blocked_by: list[_Text] | None = Field(None, description="Ids that this task must now wait for.")
    remove_blocks: list[_Text] | None = Field(None, description="Ids that no longer wait for this task.")
    remove_blocked_by: list[_Text] | None = Field(None, description="Ids that this task no longer waits for.")
    owner: str | None = Field(None, description='Who does the task; "" for nobody.')
    metadata: dict[str, Any] | None = Field(None, description="Notes to merge in. A null removes its key.")


KINDS: dict[str, type[Request]] = {
    kind.__name__: kind for kind in (TaskCreate, TaskGet, TaskList, TaskUpdate)
}


def read_request(name: str, args: dict[str, Any]) -> Request:
    """Raises `PlanError` with every fault in the arguments."""
    kind = KINDS[name]
    try:
        return kind.model_validate(to_json(args))
    except ValidationError as error:
        raise PlanError(
            f"unknown argument {problem['loc'][0]!r}; {suggest(str(problem['loc'][0]), kind.model_fields, 'arguments')}"
            if problem["type"] == "extra_forbidden"
            else f"argument {'.'.join(map(str, problem['loc']))!r}: {problem['msg']}"
            for problem in error.errors()
        ) from None
