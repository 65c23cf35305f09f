"""`AgentState`, and the parts of it that go in and come out of the graph."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, cast

from langchain_core.messages import AnyMessage
from langgraph.channels import DeltaChannel, LastValue
from pydantic import GetJsonSchemaHandler, GetPydanticSchema, WithJsonSchema
from pydantic.json_schema import JsonSchemaValue, SkipJsonSchema
from typing_extensions import TypedDict

from planloom.state.reducers import latest, merge_fields, merge_messages, merge_tasks
from planloom.state.turn import SavedTurn, Turn
from planloom.tasks.records import TaskRecord, full, is_full
from planloom.tasks.task import Task

# A plain key is stored whole at every step. These channels store what changed, and the whole only rarely.
SNAPSHOT_FREQUENCY = 1000

Update = dict[str, Any]
"""What a node writes to the state."""
RunStatus = Literal["running", "completed", "partial", "failed", "rejected", "needs_input"]


def _task_schema(_plain: Any, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
    """State holds tasks as plain dicts. Clients that read the graph's schemas are told their fields."""
    return {"type": "object", "properties": {name: {"title": name} for name in Task.model_fields}}


class Tasks(TypedDict, total=False):
    tasks: list[Annotated[TaskRecord, GetPydanticSchema(get_pydantic_json_schema=_task_schema)]]
    metadata: dict[str, Any]
    revisions: list[dict[str, Any]]


class _FailureWins(LastValue[Any]):
    """Where agents that share a parent's state end in the same step, one's success hides no other's failure."""

    def update(self, values: Sequence[Any]) -> bool:
        return super().update(sorted(values, key=lambda value: value in ("completed", None))[:1])


class TasksDelta(DeltaChannel[Any]):
    """A snapshot holds whole tasks, and an earlier release's lack the fields that were added since."""

    def from_checkpoint(self, checkpoint: Any) -> Self:
        loaded = super().from_checkpoint(checkpoint)
        if not all(map(is_full, tasks := loaded.value.get("tasks", ()))):
            loaded.value = loaded.value | {"tasks": list(map(full, tasks))}
        return loaded


Messages = Annotated[list[AnyMessage], DeltaChannel(merge_messages, snapshot_frequency=SNAPSHOT_FREQUENCY)]
TasksChannel = Annotated[Tasks, TasksDelta(merge_tasks, snapshot_frequency=SNAPSHOT_FREQUENCY)]
_TurnChannel = Annotated[SavedTurn, DeltaChannel(merge_fields, snapshot_frequency=SNAPSHOT_FREQUENCY)]


class AgentOutput(TypedDict, total=False):
    """What `invoke` returns."""

    messages: Messages
    tasks_context: TasksChannel
    status: Annotated[RunStatus, _FailureWins]
    stop_reason: Annotated[str | None, _FailureWins]
    revisions: Annotated[int, latest]
    usage: Annotated[dict[str, float], latest]
    todos: Annotated[list[dict[str, str]], latest]
    structured_response: Annotated[Any, latest]
    left_out: Annotated[list[dict[str, Any]] | None, latest]


class AgentState(AgentOutput, total=False):
    """The state of the graph. It holds messages and plain JSON, and nothing else."""

    # Not in the output: a parent graph would hand this turn's slots back, to win over the next request's.
    inputs: Annotated[dict[str, Any], latest]
    turn: _TurnChannel


_PLAN_FORM = {
    "type": "object",
    "description": 'A plan to run with no planning call: {"tasks": [{"id", "tool", "args"}, ...]}.',
    "properties": {"tasks": {"type": "array", "items": {"type": "object"}}, "answer": {"type": "string"}},
}


class AgentInput(TypedDict, total=False):
    """What `invoke` takes. The keys that are hidden from the schema are reset as each turn enters."""

    messages: list[AnyMessage]  # Text is taken too, but chat UIs know a graph by this plain type.
    tasks_context: Annotated[Any, WithJsonSchema(_PLAN_FORM)]
    inputs: dict[str, Any]
    status: SkipJsonSchema[RunStatus]
    stop_reason: SkipJsonSchema[str | None]
    revisions: SkipJsonSchema[int]
    turn: SkipJsonSchema[dict[str, Any]]


def turn_of(state: AgentState) -> Turn:
    return Turn(state.get("turn") or {})


def all_tasks(state: AgentState) -> list[TaskRecord]:
    return (state.get("tasks_context") or {}).get("tasks", [])


def current_tasks(state: AgentState) -> list[TaskRecord]:
    """The tasks of this turn, with any that were added by hand since it began."""
    return list(filter(turn_of(state).holds, all_tasks(state)))


def applied(state: AgentState, update: Update) -> AgentState:
    """The state as it will be once `update` is written, but for its messages."""
    after = {**state, **update, "messages": state.get("messages", [])}
    after["turn"] = merge_fields(state.get("turn") or {}, [update.get("turn", {})])
    if "tasks_context" in update:
        after["tasks_context"] = merge_tasks(state.get("tasks_context") or {}, [update["tasks_context"]])
    return cast(AgentState, after)
