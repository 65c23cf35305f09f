"""Planloom: a plan-and-execute agent on LangGraph."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from planloom.errors import ConfigurationError, InputError, PlanError, PlanloomError
from planloom.options import Limits, ToolOptions

if TYPE_CHECKING:
    from planloom.execution.attempts import idempotency_key
    from planloom.files.plans import load_plan
    from planloom.graphs.agent import create_plan_agent
    from planloom.graphs.preset import create_agent
    from planloom.planners.base import Planner
    from planloom.planners.hybrid import HybridPlanner
    from planloom.planners.llm import LLMPlanner
    from planloom.planners.memory import PlanMemory
    from planloom.planners.templates import Template, TemplatePlanner, load_templates
    from planloom.plans.context import TaskContext
    from planloom.plans.plan import Plan
    from planloom.runs import aredo, ashow, redo, show
    from planloom.state.agent_state import AgentState
    from planloom.tasks.task import Task

# These load on first use, so that `planloom --help` does not wait for LangChain.
_HOMES = {
    "AgentState": "state.agent_state",
    "HybridPlanner": "planners.hybrid",
    "LLMPlanner": "planners.llm",
    "Plan": "plans.plan",
    "PlanMemory": "planners.memory",
    "Planner": "planners.base",
    "Task": "tasks.task",
    "TaskContext": "plans.context",
    "Template": "planners.templates",
    "TemplatePlanner": "planners.templates",
    "aredo": "runs",
    "ashow": "runs",
    "create_agent": "graphs.preset",
    "create_plan_agent": "graphs.agent",
    "idempotency_key": "execution.attempts",
    "load_plan": "files.plans",
    "load_templates": "planners.templates",
    "redo": "runs",
    "show": "runs",
}

__all__ = [
    "AgentState",
    "ConfigurationError",
    "HybridPlanner",
    "InputError",
    "LLMPlanner",
    "Limits",
    "Plan",
    "PlanError",
    "PlanMemory",
    "PlanloomError",
    "Planner",
    "Task",
    "TaskContext",
    "Template",
    "TemplatePlanner",
    "ToolOptions",
    "aredo",
    "ashow",
    "create_agent",
    "create_plan_agent",
    "idempotency_key",
    "load_plan",
    "load_templates",
    "redo",
    "show",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'planloom' has no attribute {name!r}")
    return getattr(import_module(f"planloom.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
