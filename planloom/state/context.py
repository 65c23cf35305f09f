"""Where the first release had `TaskContext`. A checkpoint that was given one finds its class by this path."""

from planloom.plans.context import TaskContext

__all__ = ["TaskContext"]
