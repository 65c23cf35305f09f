"""How the reducers read references in saved writes. This file is part of the saved format: do not change it.

A thread is rebuilt by replaying its writes. A saved write may rename a task, or leave out an edge that a
reference implies, so a replay has to find references exactly as it did when the write was made. That is why
this does not use `planloom.tasks.references`, which is free to grow with the plan language.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_REFERENCE = re.compile(r"(?<!\$)(?P<escaped>(?:\$\$)*+)\$\{(?P<body>[^{}]*)\}")
_NAME = re.compile(r"[^.\[\]]+")
_WELL_FORMED = re.compile(r"""([^.\[\]]++)(?:\.[^.\[\]]++|\[-?\d{1,18}\]|\["[^"]*"\]|\['[^']*'\])*+""")


def _fields_with_references(task: Mapping[str, Any]) -> tuple[str, ...]:
    is_written_out = task.get("tool") is not None and task.get("args") is not None
    return ("args", "for_each", "when") + (() if is_written_out else ("subject", "description"))


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        for match in _REFERENCE.finditer(value) if "${" in value else ():
            if parsed := _WELL_FORMED.fullmatch(match["body"].strip()):
                yield parsed[1]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _names_in(item)


def referred_to(task: Mapping[str, Any]) -> list[str]:
    """The ids outside a task that it refers to, or that its subtasks refer to or wait for."""
    names = list(_names_in([task.get(field) for field in _fields_with_references(task)]))
    parts = task["subtasks"] if isinstance(task.get("subtasks"), list) else []
    own = {part["id"] for part in parts}
    for part in parts:
        names += [name for name in (*part.get("blocked_by", ()), *referred_to(part)) if name not in own]
    return [name for name in dict.fromkeys(names) if name not in ("inputs", "item")]


def _with_new_names(value: Any, names: Mapping[str, str]) -> Any:
    def swap(match: re.Match[str]) -> str:
        body = match["body"].strip()
        if (name := _NAME.match(body)) and name[0] in names:
            return f"{match['escaped']}${{{names[name[0]]}{body[name.end() :]}}}"
        return match[0]

    if isinstance(value, dict):
        return {key: _with_new_names(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_new_names(item, names) for item in value]
    return _REFERENCE.sub(swap, value) if isinstance(value, str) and "${" in value else value


def following(task: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """The task with its edges and references following other tasks to their new ids."""
    changes = {
        key: _with_new_names(task[key], names) for key in _fields_with_references(task) if task.get(key)
    }
    for key in filter(task.get, ("blocked_by", "blocks")):
        changes[key] = list(dict.fromkeys(names.get(name, name) for name in task[key]))
    if isinstance(parts := task.get("subtasks"), list):
        own = {part["id"] for part in parts}
        outer = {old: new for old, new in names.items() if old not in own}
        changes["subtasks"] = [following(part, outer) for part in parts]
    return {**task, **changes}
