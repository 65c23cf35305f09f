"""Tells apart the tools of one name that an agent's owners have, such as a `deploy` for each region."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.tools import BaseTool

from planloom.adapter.tool_nodes import tools_in
from planloom.session.settings import settings_of


def rank_among_namesakes(tool: BaseTool, owners: Mapping[str, Any]) -> int:
    """The same in every process that builds these owners. A tool that is not in sight counts as the first."""
    distinct: list[BaseTool] = []
    for other in _tools_of(owners):
        if other.name == tool.name and not any(_is_same(other, known) for known in distinct):
            distinct.append(other)
    return next((rank for rank, known in enumerate(distinct) if _is_same(tool, known)), 0)


def _tools_of(owners: Mapping[str, Any]) -> Iterator[BaseTool]:
    for name in sorted(owners):
        if (settings := settings_of(owners[name])) is not None:
            yield from (prepared.tool for prepared in settings.tools.values())
            yield from _tools_of(settings.agents)
        else:
            yield from tools_in(owners[name])


def _is_same(one: BaseTool, other: BaseTool) -> bool:
    """Each agent makes a tool of its own from a function that they share."""
    codes = [getattr(tool, "func", None) or getattr(tool, "coroutine", None) for tool in (one, other)]
    return one is other or (codes[0] is not None and codes[0] == codes[1])
