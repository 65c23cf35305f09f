"""The state of an environment. Its keys are saved in checkpoints, so they cannot be renamed."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from langchain_core.messages import AnyMessage
from langgraph.channels import DeltaChannel
from langgraph.graph.state import CompiledStateGraph
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from planloom.roles.message import MessageRecord
from planloom.state.agent_state import SNAPSHOT_FREQUENCY, Messages
from planloom.state.reducers import latest
from planloom.state.turn import Stop


def _append_history(old: list[MessageRecord], writes: Sequence[list[MessageRecord]]) -> list[MessageRecord]:
    return [*old, *(record for write in writes for record in write)]


def _append_memory(
    old: Mapping[str, list[MessageRecord]], writes: Sequence[Mapping[str, list[MessageRecord]]]
) -> dict[str, list[MessageRecord]]:
    merged = dict(old)
    for name, records in (item for write in writes for item in write.items()):
        merged[name] = [*merged.get(name, ()), *records]
    return merged


class TurnReport(TypedDict):
    """What one role did in a round. With a `stop` it fell short, and publishes nothing."""

    outputs: list[MessageRecord]
    stop: Stop | None


def _merge_reports(old: dict[str, TurnReport], new: dict[str, TurnReport] | None) -> dict[str, TurnReport]:
    """Roles that act in parallel each add their report. Writing `None` clears them all."""
    return {} if new is None else old | new


class EnvironmentOutput(TypedDict, total=False):
    messages: Messages
    history: Annotated[
        list[MessageRecord], DeltaChannel(_append_history, snapshot_frequency=SNAPSHOT_FREQUENCY)
    ]
    memory: Annotated[
        dict[str, list[MessageRecord]], DeltaChannel(_append_memory, snapshot_frequency=SNAPSHOT_FREQUENCY)
    ]
    status: Annotated[Literal["running", "completed", "partial", "failed", "needs_input", "idle"], latest]
    stop_reason: Annotated[str | None, latest]
    rounds: Annotated[int, latest]


class EnvironmentState(EnvironmentOutput, total=False):
    incoming: list[MessageRecord] | None
    """The caller's messages, until they are delivered."""
    inbox: dict[str, list[MessageRecord]]
    """The messages that each role has yet to act on."""
    reports: Annotated[dict[str, TurnReport], _merge_reports]
    shortfalls: list[Stop]
    """Why roles fell short in this run."""
    answers: list[MessageRecord]
    """The messages of the last round of this run in which any role published."""


class EnvironmentInput(TypedDict, total=False):
    messages: Annotated[list[AnyMessage] | str, "A request, or the conversation that ends in one."]
    incoming: SkipJsonSchema[list[MessageRecord] | None]


Environment = CompiledStateGraph[EnvironmentState, Any, Any, EnvironmentOutput]
