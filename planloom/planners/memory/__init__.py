"""Plans that worked, kept for later requests of the same form."""

from planloom.planners.memory.planner import PlanMemory

__all__ = ["PlanMemory"]
