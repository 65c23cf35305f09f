"""Tools as a planner sees them: one signature each, within a size budget.

Descriptions are whole while the budget lasts. Past it the longest are cut, and past that the tools which
suit the request are chosen, and the others only named.
"""

import itertools
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from planloom.calls.toolbox import PreparedTool
from planloom.models import json_signatures, python_signatures
from planloom.models.relevance import ranked
from planloom.models.schema_notes import Clip

T = TypeVar("T")

_CLIPS = (Clip(), *(Clip(limit) for limit in (8000, 4000, 2000, 1000)))
"""From whole descriptions to the shortest that are still of use."""
_MORE = 'More tools; to use one, give "tool" and "description" and no "args": '
_NAMES = "There are too many to describe here. Their names: "
_SHORTLIST = "The tools that suit this request best:\n"
_written: weakref.WeakKeyDictionary[PreparedTool, dict[Any, Any]] = weakref.WeakKeyDictionary()


class ToolText(NamedTuple):
    """Tools for a prompt whose front a provider caches. Together the parts keep to the budget."""

    fixed: str
    """The same for every request: all the signatures, or where they do not fit, the names."""
    shortlist: str = ""
    """The signatures that suit this request, where `fixed` has only names."""


def python_tools(
    tools: Sequence[PreparedTool], request: str, budget: int, pinned: Collection[str] = ()
) -> ToolText:
    """Tools for a model that writes programs. Those in `pinned` come first on a shortlist."""

    def write(some: Sequence[PreparedTool], clip: Clip) -> str:
        return python_signatures.write([_once(python_signatures.Signature, tool, clip) for tool in some])

    if len(whole := _fullest(lambda clip: write(tools, clip), budget)) <= budget:
        return ToolText(whole or "(none)")
    fixed = _NAMES + _listed([tool.python_name for tool in tools], budget // 3 - len(_NAMES))
    room = budget - len(fixed) - len(_SHORTLIST)
    order = _best_first(tools, request, pinned)
    chosen = order[:1]
    misses = 0
    for tool in order[1:]:
        if len(write([*chosen, tool], _CLIPS[-1])) <= room:
            chosen.append(tool)
        elif (misses := misses + 1) == 5:
            break
    return ToolText(fixed, _SHORTLIST + _fullest(lambda clip: write(chosen, clip), room))


def describe_tools(
    tools: Sequence[PreparedTool], request: str, budget: int, pinned: Collection[str] = ()
) -> str:
    """Tools for a model that plans in JSON."""
    shown, others = relevant(tools, request, budget, pinned)
    room = budget * 3 // 4 if others else budget
    text = _fullest(lambda clip: "\n".join(_line(tool, clip) for tool in shown), room) or "(none)"
    if not others:
        return text
    return f"{text}\n{_MORE}{_listed([tool.name for tool in others], budget - len(text) - len(_MORE) - 1)}"


def relevant(
    tools: Sequence[PreparedTool], request: str, budget: int, pinned: Collection[str] = ()
) -> tuple[list[PreparedTool], list[PreparedTool]]:
    """Split tools into those whose signatures fit the budget, in their own order, and the rest, best first."""
    sizes = {tool: len(_line(tool, _CLIPS[-1])) + 1 for tool in tools}
    if sum(sizes.values()) <= budget:
        return list(tools), []
    order = _best_first(tools, request, pinned)
    chosen: set[PreparedTool] = set()
    room = budget * 3 // 4  # The rest lists the other tools by name.
    for tool in order:
        if sizes[tool] <= room or not chosen:
            chosen.add(tool)
            room -= sizes[tool]
    return [tool for tool in tools if tool in chosen], [tool for tool in order if tool not in chosen]


def _best_first(tools: Sequence[PreparedTool], request: str, pinned: Collection[str]) -> list[PreparedTool]:
    by_name = {tool.name: tool for tool in tools}
    texts = {
        tool.name: (f"{tool.name} {tool.tool.description[:300]}", _line(tool, _CLIPS[-1])) for tool in tools
    }
    return [by_name[name] for name in sorted(ranked(request, texts), key=lambda name: name not in pinned)]


def _fullest(write: Callable[[Clip], str], room: int) -> str:
    """The text with the least cut from it that fits, or failing that the shortest."""
    if len(text := write(_CLIPS[0])) <= room or len(text := write(_CLIPS[-1])) > room:
        return text
    return next(fuller for clip in _CLIPS[1:] if len(fuller := write(clip)) <= room)


def _listed(names: Sequence[str], room: int) -> str:
    lengths = itertools.accumulate(len(name) + 2 for name in names)
    room -= len(", and 10000 more")
    listed = [name for name, length in zip(names, lengths, strict=True) if length <= room]
    return ", ".join(
        listed if len(listed) == len(names) else [*listed, f"and {len(names) - len(listed)} more"]
    )


def _line(tool: PreparedTool, clip: Clip) -> str:
    return _once(json_signatures.signature, tool, clip)


def _once(write: Callable[[PreparedTool, Clip], T], tool: PreparedTool, clip: Clip) -> T:
    known = _written.setdefault(tool, {})
    if (write, clip) not in known:
        known[write, clip] = write(tool, clip)
    written: T = known[write, clip]
    return written
