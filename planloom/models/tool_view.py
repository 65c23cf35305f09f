"""Tools as a planner sees them: one signature each, within a size budget."""

import itertools
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from planloom.calls.toolbox import PreparedTool
from planloom.models.relevance import ranked
from planloom.tasks.values import as_json, shorten

_BOUNDS = (
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minItems",
    "maxItems",
    "pattern",
    "format",
)
_MAX_NESTING = 5
_MORE = 'More tools; to use one, give "tool" and "description" and no "args": '
_written: weakref.WeakKeyDictionary[PreparedTool, str] = weakref.WeakKeyDictionary()


def signature(tool: PreparedTool) -> str:
    """Such as `add(a: number, b?: number = 1) -> number: Add two numbers.`"""
    if tool not in _written:
        _written[tool] = _signature(tool)
    return _written[tool]


def _signature(tool: PreparedTool) -> str:
    schema = tool.arguments.schema
    returns = f" -> {_type(tool.returns, tool.returns, 0)}" if tool.returns else ""
    about = shorten(" ".join(tool.tool.description.split()), 1000)
    return f"{tool.name}({_fields(schema, schema, 0)}){returns}: {about}"


def _fields(schema: Mapping[str, Any], root: Mapping[str, Any], depth: int) -> str:
    written = []
    for name, spec in schema.get("properties", {}).items():
        spec = spec if isinstance(spec, dict) else {}
        optional = "" if name in schema.get("required", ()) else "?"
        default = f" = {as_json(spec['default'])}" if spec.get("default") is not None else ""
        notes = [
            " ".join(str(spec.get("description", "")).split()),
            *(f"{k} {spec[k]}" for k in _BOUNDS if k in spec),
        ]
        note = shorten("; ".join(filter(None, notes)), 300)
        written.append(
            f"{name}{optional}: {_type(spec, root, depth + 1)}{default}{f' ({note})' if note else ''}"
        )
    return ", ".join(written)


def _type(spec: Any, root: Mapping[str, Any], depth: int) -> str:
    if not isinstance(spec, dict) or depth > _MAX_NESTING:
        return "any"
    if "$ref" in spec:
        definitions = {**root.get("definitions", {}), **root.get("$defs", {})}
        return _type(definitions.get(spec["$ref"].rsplit("/", 1)[-1]), root, depth)
    if "enum" in spec or "const" in spec:
        return shorten("|".join(map(as_json, spec.get("enum") or [spec.get("const")])), 600)
    if options := spec.get("anyOf") or spec.get("oneOf") or spec.get("allOf"):
        return "|".join(dict.fromkeys(_type(option, root, depth + 1) for option in options))
    kind = spec.get("type", "any")
    if spec.get("properties"):
        return f"{{{_fields(spec, root, depth)}}}"
    if kind == "array":
        return f"[{', '.join(_type(item, root, depth + 1) for item in spec.get('prefixItems') or [spec.get('items')])}]"
    if kind == "object" and isinstance(values := spec.get("additionalProperties"), dict) and values:
        return f"{{<key>: {_type(values, root, depth + 1)}}}"
    return "|".join(kind) if isinstance(kind, list) else str(kind)


def relevant(
    tools: Sequence[PreparedTool], request: str, budget: int, pinned: Collection[str] = ()
) -> tuple[list[PreparedTool], list[PreparedTool]]:
    """Split tools into those whose signatures fit the budget, in their own order, and the rest, best first."""
    by_name = {tool.name: tool for tool in tools}
    lines = {tool.name: signature(tool) for tool in tools}
    if sum(len(line) + 1 for line in lines.values()) <= budget:
        return list(tools), []
    texts = {name: (f"{name} {tool.tool.description[:300]}", lines[name]) for name, tool in by_name.items()}
    order = sorted(ranked(request, texts), key=lambda name: name not in pinned)
    chosen: set[str] = set()
    room = budget * 3 // 4  # The rest lists the other tools by name.
    for name in order:
        if len(lines[name]) < room or not chosen:
            chosen.add(name)
            room -= len(lines[name]) + 1
    return [tool for tool in tools if tool.name in chosen], [by_name[n] for n in order if n not in chosen]


def describe_tools(
    tools: Sequence[PreparedTool], request: str, budget: int, pinned: Collection[str] = ()
) -> str:
    shown, others = relevant(tools, request, budget, pinned)
    text = "\n".join(map(signature, shown)) or "(none)"
    if not others:
        return text
    room = budget - len(text) - len(_MORE) - len("\n, and 10000 more")
    lengths = itertools.accumulate(len(tool.name) + 2 for tool in others)
    names = [tool.name for tool, length in zip(others, lengths, strict=True) if length <= room]
    if unnamed := len(others) - len(names):
        names.append(f"and {unnamed} more")
    return f"{text}\n{_MORE}{', '.join(names)}"
