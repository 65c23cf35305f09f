"""Tools as a planner sees them: one signature each, within a size budget."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from planloom.calls.toolbox import PreparedTool
from planloom.state.values import as_json, shorten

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


def signature(tool: PreparedTool) -> str:
    """Such as `add(a: number, b?: number = 1) -> number: Add two numbers.`"""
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
    lines = {tool.name: signature(tool) for tool in tools}
    if sum(map(len, lines.values())) <= budget:
        return list(tools), []
    scores = _scores(request, {tool.name: f"{tool.name} {lines[tool.name]}" for tool in tools})
    ranked = sorted(tools, key=lambda tool: (tool.name not in pinned, -scores[tool.name]))
    chosen: set[str] = set()
    room = budget * 3 // 4  # The last quarter lists the other tools by name.
    for tool in ranked:
        if len(lines[tool.name]) <= room or not chosen:
            chosen.add(tool.name)
            room -= len(lines[tool.name])
    return [tool for tool in tools if tool.name in chosen], [
        tool for tool in ranked if tool.name not in chosen
    ]


def describe_tools(
    tools: Sequence[PreparedTool], request: str, budget: int, pinned: Collection[str] = ()
) -> str:
    shown, others = relevant(tools, request, budget, pinned)
    lines = [signature(tool) for tool in shown] or ["(none)"]
    if others:
        names = shorten(", ".join(tool.name for tool in others), budget // 4)
        lines.append(f'More tools; to use one, give "tool" and "description" and no "args": {names}')
    return "\n".join(lines)


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    latin = [
        re.sub(r"(?<=\w{3})(ing|ed|es|s|e)$", "", word)[:7]
        for word in re.findall(r"[^\W_\u2e80-\ud7ff]+", spaced)
    ]
    # Chinese, Japanese and Korean have no spaces to split at, so pairs of characters stand for words.
    return latin + re.findall(r"(?=([\u2e80-\ud7ff]{2}))", spaced)


def _scores(request: str, texts: Mapping[str, str]) -> dict[str, float]:
    """Okapi BM25, with its usual constants."""
    counts = {name: Counter(_words(text)) for name, text in texts.items()}
    average = sum(count.total() for count in counts.values()) / len(counts) or 1
    holders = Counter(word for count in counts.values() for word in count)
    rarity = {
        word: math.log(1 + (len(counts) - holders[word] + 0.5) / (holders[word] + 0.5))
        for word in _words(request)
    }
    return {
        name: sum(
            rarity[word] * times * 2.2 / (times + 1.2 * (0.25 + 0.75 * count.total() / average))
            for word, times in count.items()
            if word in rarity
        )
        for name, count in counts.items()
    }
