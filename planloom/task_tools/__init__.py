"""Tools with which a model keeps a task list, or extends the plan that it is running in."""

from planloom.task_tools.middleware import TaskListMiddleware
from planloom.task_tools.tools import task_tools

__all__ = ["TaskListMiddleware", "task_tools"]
