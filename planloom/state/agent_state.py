"""`AgentState`, and the parts of it that go in and come out of the graph."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, cast

from langchain_core.messages import AnyMessage
from langgraph.channels import DeltaChannel, LastValue
from pydantic import WithJsonSchema
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from planloom.errors import InputError
from planloom.state.reducers import latest, merge_fields, merge_messages, merge_tasks
from planloom.tasks.records import TaskRecord

STATE_FORMAT = 1
# A plain key is stored whole at every step. These channels store what changed, and the whole only rarely.
SNAPSHOT_FREQUENCY = 1000

RunStatus = Literal["running", "completed", "partial", "failed", "rejected", "needs_input"]


class Tasks(TypedDict, total=False):
    tasks: list[TaskRecord]
    metadata: dict[str, Any]
    revisions: list[dict[str, Any]]


class Stop(TypedDict):
    """Why a turn ends short: a documented code, and a sentence for people."""

    reason: str
    detail: str


class Request(TypedDict):
    """A call that waits for a person: to approve it, or to settle an outcome that is unknown."""

    kind: Literal["call", "unknown"]
    key: str
    task: str
    tool: str
    args: dict[str, Any]
    digest: str


class Turn(TypedDict, total=False):
    """The nodes' own notes on the current turn. Not part of the output, and not for callers to write."""

    format: int
    incoming: dict[str, Any] | None
    """The caller's input, until the planner takes it up."""
    id: str
    number: int
    goal: str
    answer: str | None
    question: str | None
    revisable: bool
    given_inputs: list[str]
    """The names of the inputs that came from the caller, and not from a plan or a template's slots."""
    planned: bool
    """Whether the tasks came from the planner, and not from the caller."""
    allowed_tools: list[str] | None
    """In locked mode, the tools that the plan named."""
    allowed_owners: list[str] | None
    step: int
    """The graph step that last wrote here. A gap shows that someone edited or forked the state."""
    edited: bool
    batch: int
    unreviewed: list[str]
    shortfall: str | None
    """What the last review found wanting."""
    revise: str | None
    """Why the plan should be revised, when it should."""
    stalled: bool
    retried: list[str]
    unapproved: str | None
    """The digest of a plan that waits for approval."""
    plan_rejected: bool
    requests: list[Request]
    decisions: dict[str, dict[str, Any]]
    refused: list[dict[str, Any]]
    answered_by: str | None
    """The run that last spent an answer."""
    reask: str | None
    stop: Stop | None


class _Worst(LastValue[Any]):
    """Where agents that share a parent's state end in the same step, one's success hides no other's failure."""

    def update(self, values: Sequence[Any]) -> bool:
        return super().update(sorted(values, key=lambda value: value in ("completed", None))[:1])


Messages = Annotated[list[AnyMessage], DeltaChannel(merge_messages, snapshot_frequency=SNAPSHOT_FREQUENCY)]
TasksChannel = Annotated[Tasks, DeltaChannel(merge_tasks, snapshot_frequency=SNAPSHOT_FREQUENCY)]
_TurnChannel = Annotated[Turn, DeltaChannel(merge_fields, snapshot_frequency=SNAPSHOT_FREQUENCY)]


class AgentOutput(TypedDict, total=False):
    """What `invoke` returns."""

    messages: Messages
    tasks_context: TasksChannel
    status: Annotated[RunStatus, _Worst]
    stop_reason: Annotated[str | None, _Worst]
    revisions: Annotated[int, latest]
    usage: Annotated[dict[str, float], latest]
    todos: Annotated[list[dict[str, str]], latest]
    structured_response: Annotated[Any, latest]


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
    turn = state.get("turn") or cast(Turn, {})
    if turn.get("format", STATE_FORMAT) > STATE_FORMAT:
        raise InputError(
            f"This thread was saved in format {turn['format']}, and this release of Planloom reads up to "
            f"{STATE_FORMAT}. Upgrade Planloom to open it."
        )
    return turn


def refused_outright(turn: Turn) -> bool:
    """Whether a person refused a call with a plain "no", which asks for no way round it."""
    return any(not call["message"] for call in turn.get("refused", ()))


def all_tasks(state: AgentState) -> list[TaskRecord]:
    return (state.get("tasks_context") or {}).get("tasks", [])


def current_tasks(state: AgentState) -> list[TaskRecord]:
    """The tasks of this turn, with any that were added by hand since it began."""
    number = turn_of(state).get("number")
    return [task for task in all_tasks(state) if task["turn"] in (number, None)]
