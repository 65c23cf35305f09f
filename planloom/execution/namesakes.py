"""Tells apart the tools of one name that an agent's owners have, such as a `deploy` for each region."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.tools import BaseTool

from planloom.adapter.tool_nodes import runnables_in, tools_in
from planloom.session.settings import settings_of


class Namesakes:
    def __init__(self, owners: Mapping[str, Any]) -> None:
        self._by_name: dict[str, list[BaseTool]] = {}
        for tool in _tools_of(owners):
            distinct = self._by_name.setdefault(tool.name, [])
            if not any(_is_same(tool, known) for known in distinct):
                distinct.append(tool)

    def rank(self, tool: BaseTool) -> int:
        """The same in every process that builds these owners. A tool that is not in sight counts as the first."""
        distinct = self._by_name.get(tool.name, ())
        return next((rank for rank, known in enumerate(distinct) if _is_same(tool, known)), 0)


def _tools_of(owners: Mapping[str, Any]) -> Iterator[BaseTool]:
    for name in sorted(owners):
        yield from tools_in(owners[name])
        for settings in filter(None, map(settings_of, runnables_in(owners[name]))):
            yield from (prepared.tool for prepared in settings.tools.values())
            yield from _tools_of(settings.agents)


def _is_same(one: BaseTool, other: BaseTool) -> bool:
    """Each agent makes a tool of its own from a function that they share."""
    codes = [getattr(tool, "func", None) or getattr(tool, "coroutine", None) for tool in (one, other)]
    return one is other or (codes[0] is not None and codes[0] == codes[1])
