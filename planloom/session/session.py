"""A session is one visit to one node: the agent's settings, the state, and the means to act."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.runtime import Runtime

from planloom.runtime.driver import Driver
from planloom.runtime.meter import Meter
from planloom.state.agent_state import AgentState, Turn, turn_of

if TYPE_CHECKING:
    from planloom.session.settings import Settings


@dataclass
class Session:
    settings: "Settings"
    driver: Driver
    state: AgentState
    config: RunnableConfig = field(default_factory=RunnableConfig)
    runtime: Runtime[Any] = field(default_factory=Runtime)
    meter: Meter = field(init=False)

    def __post_init__(self) -> None:
        used = {} if self.turn.get("incoming") else self.state.get("usage") or {}
        self.meter = Meter(self.settings.limits, used)

    @property
    def turn(self) -> Turn:
        return turn_of(self.state)

    @property
    def thread_id(self) -> str:
        return str(self.config.get("configurable", {}).get("thread_id", ""))

    @property
    def run_id(self) -> str | None:
        """The id that a server gives each run, and keeps when another worker takes the run over."""
        run_id = self.config.get("configurable", {}).get("run_id") or self.config.get("metadata", {}).get(
            "run_id"
        )
        return str(run_id) if run_id else None

    @property
    def step(self) -> int:
        return int(self.config.get("metadata", {}).get("langgraph_step", 0))

    @property
    def was_edited(self) -> bool:
        """Whether someone has updated or forked the state since the last batch."""
        turn = self.turn
        return not turn.get("incoming") and (
            turn.get("edited", False) or self.step != turn.get("step", 0) + 1
        )

    @property
    def checkpointer(self) -> BaseCheckpointSaver[Any] | None:
        """The checkpointer in force, be it the agent's own, a parent graph's or a server's."""
        values = () if self.settings.never_saved else self.config.get("configurable", {}).values()
        return next((value for value in values if isinstance(value, BaseCheckpointSaver)), None)

    async def saved_checkpoint(self, namespace: str, checkpoint_id: str) -> CheckpointTuple | None:
        """One checkpoint of this thread, if the checkpointer has it."""
        if self.checkpointer is None:
            return None
        place = {"thread_id": self.thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
        saved: CheckpointTuple | None = await self.driver.method(
            self.checkpointer, "get_tuple", {"configurable": place}
        )
        return saved

    def emit(self, event: str, **fields: Any) -> None:
        """Send an event to `stream_mode="custom"`."""
        self.runtime.stream_writer({"event": event, **fields})


CURRENT: ContextVar[Session | None] = ContextVar("planloom_session", default=None)
"""Lets a planner that is called through the public interface use the run's models and budgets."""
