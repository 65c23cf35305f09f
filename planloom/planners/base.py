"""The `Planner` interface."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool

from planloom.plans.plan import Plan
from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking
from planloom.state.agent_state import AgentState

PlanLike = Plan | dict[str, Any] | list[Any]


class StoredProgram(Plan):
    """A program that was written before this conversation, so no variable of an earlier turn is its own."""


class Planner(ABC):
    """Turns a goal into a plan. The agent checks whatever it returns before any tool runs.

    ```python
    class Doubler(Planner):
        def create_plan(self, goal, tools, state):
            return Plan(tasks=[{"id": "t1", "tool": "multiply", "args": {"a": float(goal), "b": 2}}])
    ```
    """

    model: BaseChatModel | None = None
    """The planner's own model, if it has one. It also revises plans where the agent has no model."""

    @abstractmethod
    def create_plan(self, goal: str, tools: Sequence[BaseTool], state: AgentState) -> PlanLike | None:
        """Return a `Plan`, its dict or a list of tasks; or `None` when this planner has none for the goal."""

    async def acreate_plan(self, goal: str, tools: Sequence[BaseTool], state: AgentState) -> PlanLike | None:
        """The async form. By default it runs `create_plan` on a thread."""
        return await asyncio.to_thread(self.create_plan, goal, tools, state)

    def explain_no_plan(self, goal: str) -> str:
        """What the user is told when `create_plan` returns `None`. It follows `The run failed: `."""
        return "the planner has no plan for this request"

    def on_finish(self, state: AgentState) -> None:  # noqa: B027 (optional)
        """Hear how a turn that this planner planned has ended. `state` holds its final `status`."""

    async def aon_finish(self, state: AgentState) -> None:
        """The async form. By default it runs `on_finish` on a thread."""
        await asyncio.to_thread(self.on_finish, state)


def why_no_plan(planner: Any, goal: str) -> str:
    """Any object with `create_plan` is a planner, so it may have no `explain_no_plan` of its own."""
    explain = getattr(planner, "explain_no_plan", None)
    return str(explain(goal) if explain else Planner.explain_no_plan(planner, goal))


class DrivenPlanner(Planner):
    """The base of the built-in planners, which write their logic once for sync and async runs."""

    @abstractmethod
    async def _plan(
        self, driver: Driver, goal: str, tools: Sequence[BaseTool], state: AgentState
    ) -> PlanLike | None: ...

    def create_plan(self, goal: str, tools: Sequence[BaseTool], state: AgentState) -> PlanLike | None:
        return run_blocking(self._plan(BLOCKING, goal, tools, state))

    async def acreate_plan(self, goal: str, tools: Sequence[BaseTool], state: AgentState) -> PlanLike | None:
        if type(self).create_plan is not DrivenPlanner.create_plan:  # A subclass changed only the sync form.
            return await super().acreate_plan(goal, tools, state)
        return await self._plan(AWAITING, goal, tools, state)
