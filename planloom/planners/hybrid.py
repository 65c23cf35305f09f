"""`HybridPlanner`: a template where one fits, and the model for the rest."""

from collections.abc import Sequence

from langchain_core.tools import BaseTool

from planloom.models.resolve import ModelLike
from planloom.planners.base import DrivenPlanner
from planloom.planners.llm import LLMPlanner, session_for
from planloom.planners.templates.dialogue import ASKED, note_in
from planloom.planners.templates.files import TemplateSource
from planloom.planners.templates.planner import by_name, from_templates
from planloom.plans.plan import Plan
from planloom.runtime.driver import Driver
from planloom.state.agent_state import AgentState


class HybridPlanner(DrivenPlanner):
    """Tries the templates first. The model plans when none fits, and repairs a template's run that fails.

    Args:
        templates: `Template` objects, dicts or paths, or one of these. Those with no patterns are offered to
            the model, which costs a call before it plans.
        model: A chat model or `"provider:name"`. By default, the agent's.
    """

    def __init__(self, templates: TemplateSource, model: ModelLike | None = None) -> None:
        self.templates = by_name(templates)
        self._fallback = LLMPlanner(model)
        self.model = self._fallback.model

    async def _plan(self, driver: Driver, goal: str, tools: Sequence[BaseTool], state: AgentState) -> Plan:
        session = session_for(driver, state)
        model = self.model or session.settings.models.get("planner")
        offered = {name: template for name, template in self.templates.items() if not template.patterns}
        if plan := await from_templates(session, goal, tools, self.templates, model, offered):
            return plan
        plan = await self._fallback._plan(driver, goal, tools, state)
        if note_in(state):  # The model may ask a question of its own in the template's words.
            plan.metadata = plan.metadata | {ASKED: None}
        return plan
