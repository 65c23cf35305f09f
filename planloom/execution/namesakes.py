"""Tells apart the tools of one name that an agent's owners have, such as a `deploy` for each region."""

import sys
from collections.abc import Iterator, Mapping, Sequence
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

    def identity(self, tool: BaseTool, callers: Sequence[str]) -> int | list[str]:
        """The same in every process that builds these owners. `callers` are the owners that the call lies in.

        A tool that is out of sight is known by its function's name and, unless a module defines that function once
        for all, by its callers. The values that it holds are no guide, since a call may change them.
        """
        for rank, known in enumerate(self._by_name.get(tool.name, ())):
            if _is_same(tool, known):
                return rank
        code = _code_of(tool)
        module, name = (str(getattr(code or type(tool), key, "")) for key in ("__module__", "__qualname__"))
        defined = getattr(sys.modules.get(module), name, None)
        is_global = code is not None and (defined is code or _code_of(defined) is code)
        return [name, module] if is_global else [name, "", *callers]


def _tools_of(owners: Mapping[str, Any]) -> Iterator[BaseTool]:
    for name in sorted(owners):
        yield from tools_in(owners[name])
        for settings in filter(None, map(settings_of, runnables_in(owners[name]))):
            yield from (prepared.tool for prepared in settings.tools.values())
            yield from _tools_of(settings.agents)


def _is_same(one: BaseTool, other: BaseTool) -> bool:
    """Each agent makes a tool of its own from a function that they share."""
    return one is other or (_code_of(one) is not None and _code_of(one) == _code_of(other))


def _code_of(tool: object) -> object:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None)
