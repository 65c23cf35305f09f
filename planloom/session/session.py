"""A session is one visit to one node: the agent's settings, the state, and the means to act."""

import contextlib
import dataclasses
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime

from planloom.adapter import run_config
from planloom.adapter.checkpoints import Checkpoints
from planloom.options import Limits
from planloom.runtime.driver import Driver
from planloom.runtime.meter import Meter
from planloom.session.journal import Journal, conversation_in
from planloom.session.settings import Settings
from planloom.state.agent_state import AgentState, Update, applied, turn_of
from planloom.state.turn import Turn


@dataclass(frozen=True)
class Session:
    settings: Settings
    driver: Driver
    state: AgentState
    config: RunnableConfig = field(default_factory=RunnableConfig)
    runtime: Runtime[Any] = field(default_factory=Runtime)
    meter: Meter = field(default_factory=lambda: Meter(Limits(), {}))
    left_out: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The results that this visit's prompts had to cut: for each task, the characters shown and those it has."""
    journal: Journal = field(default_factory=Journal)

    def current(self) -> "Session":
        """The same visit, with the conversation, the request and the app's keys as hooks have left them."""
        journal = self.journal
        if journal.is_blank:
            return self
        goal = journal.new_request()
        state: Any = applied(self.state, {"turn": Turn.restated(goal) if goal and self.turn.goal else {}})
        state |= {key: journal.values[key] for key, _ in journal.writes}
        state["messages"] = conversation_in(journal.messages, self.turn)
        return dataclasses.replace(self, state=state)

    def after(self, update: Update) -> "Session":
        """The same visit, with the state as it will be once `update` is written."""
        return dataclasses.replace(self, state=applied(self.state, update))

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        token = CURRENT.set(self)
        try:
            yield
        finally:
            CURRENT.reset(token)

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
    def was_edited(self) -> bool:
        """Whether someone has updated or forked the state since the last batch."""
        turn = self.turn
        return not turn.incoming and (
            turn.was_edited or not run_config.follows_directly(self.config, turn.last_step)
        )

    @property
    def checkpoints(self) -> Checkpoints | None:
        """The thread's checkpoints, if the run is being saved."""
        saver = None if self.settings.never_saved else run_config.checkpointer_in(self.config)
        return None if saver is None else Checkpoints(saver, self.thread_id, self.driver)

    def seconds_for(self, tool: str) -> float | None:
        """How long a call to the tool may take: its own timeout, within the run's."""
        options = self.settings.tool_options.get(tool)
        limits = (options.timeout if options else None, self.meter.seconds_left())
        return min((limit for limit in limits if limit is not None), default=None)

    def emit(self, event: str, **fields: Any) -> None:
        """Send an event to `stream_mode="custom"`."""
        self.runtime.stream_writer({"event": event, **fields})


CURRENT: ContextVar[Session | None] = ContextVar("planloom_session", default=None)
"""Lets a planner that is called through the public interface use the run's models and budgets."""
