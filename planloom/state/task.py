"""Where the first release had `Task`. A checkpoint that was given one finds its class by this path."""

from planloom.tasks.task import Condition, Task

__all__ = ["Condition", "Task"]
