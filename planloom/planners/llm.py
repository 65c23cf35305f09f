"""The default planner: a model writes the plan."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from langchain_core.tools import BaseTool

from planloom.calls.toolbox import PreparedTool, as_tool
from planloom.errors import ConfigurationError
from planloom.kinds import KINDS
from planloom.models.planning import write_plan
from planloom.models.resolve import ModelLike, resolve_model
from planloom.planners.base import DrivenPlanner, StoredProgram
from planloom.plans.checks import Rules, checked_plan
from planloom.plans.plan import Plan
from planloom.runtime.driver import Driver
from planloom.session.session import CURRENT, Session
from planloom.session.settings import Settings
from planloom.state.agent_state import AgentState, all_tasks
from planloom.tasks.records import full


def session_for(driver: Driver, state: AgentState) -> Session:
    """The running agent's session, with its models and budgets; or a bare one, for a planner called alone."""
    if (running := CURRENT.get()) is None:
        return Session(Settings(kinds=KINDS), driver, state)
    return dataclasses.replace(running, driver=driver, state=state)


def prepared(session: Session, tools: Sequence[BaseTool]) -> dict[str, PreparedTool]:
    known = session.settings.tools
    return {tool.name: known.get(tool.name) or PreparedTool(tool) for tool in map(as_tool, tools)}


def rules_for(session: Session, tools: Sequence[BaseTool]) -> Rules:
    """What a stored plan is checked against: today's tools, and no results from earlier turns."""
    return session.settings.rules(session.state, {}, tools=prepared(session, tools))


def checked_for_thread(session: Session, plan: Any, *, is_plain: bool = False) -> Plan:
    """Check a turn's first plan, which may use the results of earlier turns."""
    earlier = {task["id"]: task for task in all_tasks(session.state)}
    if isinstance(plan, StoredProgram):  # A name that it leaves unset must not hold the last request's value.
        earlier = {name: full({"id": name, "status": "deleted"}) for name in earlier}
    return checked_plan(plan, session.settings.rules(session.state, earlier), is_plain=is_plain)


class LLMPlanner(DrivenPlanner):
    """Has a model write the plan, and asks again, at most twice, when the plan has faults.

    Args:
        model: A chat model or `"provider:name"`. By default, the agent's.
    """

    def __init__(self, model: ModelLike | None = None) -> None:
        self.model = None if model is None else resolve_model(model)

    async def _plan(self, driver: Driver, goal: str, tools: Sequence[BaseTool], state: AgentState) -> Plan:
        session = session_for(driver, state)
        model = self.model or session.settings.models.get("planner")
        if model is None:
            raise ConfigurationError(
                "There is no model to plan with. Give the agent a model, or pass a plan as tasks_context."
            )
        return await write_plan(session, model, goal, prepared(session, tools))
