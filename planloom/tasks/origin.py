"""Where in a program a task came from, as events say it."""

from collections.abc import Mapping
from typing import Any

from planloom.tasks.records import kind_of


def origin(task: Mapping[str, Any]) -> dict[str, Any]:
    """The task's `kind`, `line` and `source`. A task of a JSON plan has none of them."""
    if task.get("line") is None:
        return {}
    return {"kind": kind_of(task), "line": task["line"], "source": task["source"]}
