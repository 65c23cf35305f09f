"""A tool written for a model that plans in JSON: one line, with its types in place."""

from typing import Any

from planloom.calls.toolbox import PreparedTool
from planloom.models.schema_notes import Clip, notes_on
from planloom.tasks import schemas
from planloom.tasks.values import as_json

_MAX_NESTING = 5


def signature(tool: PreparedTool, clip: Clip) -> str:
    """Such as `add(a: number, b?: number = 1) -> number: Add two numbers.`"""
    returns = f" -> {_Writer(tool.returns, clip).type(tool.returns, 0)}" if tool.returns else ""
    fields = _Writer(tool.arguments.schema, clip).fields(tool.arguments.fields, 0)
    return f"{tool.name}({fields}){returns}: {clip(tool.tool.description)}"


class _Writer:
    def __init__(self, root: schemas.Schema, clip: Clip) -> None:
        self._root, self._clip = root, clip

    def fields(self, schema: schemas.Schema, depth: int) -> str:
        written = []
        for name, given in schema.get("properties", {}).items():
            spec = schemas.flattened(given, self._root)
            optional = "" if name in schemas.required(schema) else "?"
            default = f" = {as_json(spec['default'])}" if spec.get("default") is not None else ""
            note = notes_on(spec, self._root, self._clip)
            written.append(
                f"{name}{optional}: {self.type(spec, depth + 1)}{default}{f' ({note})' if note else ''}"
            )
        return ", ".join(written)

    def type(self, given: Any, depth: int) -> str:
        if depth > _MAX_NESTING:
            return "any"
        spec = schemas.flattened(given, self._root)
        return self._bare(spec, depth) + ("|null" if spec.get("nullable") is True else "")

    def _bare(self, spec: schemas.Schema, depth: int) -> str:
        if "enum" in spec or "const" in spec:
            return self._clip.exact("|".join(map(as_json, spec.get("enum") or [spec.get("const")])))
        if spec.get("properties"):
            return f"{{{self.fields(spec, depth)}}}"
        if options := schemas.branches(spec):
            return "|".join(dict.fromkeys(self.type(option, depth + 1) for option in options))
        kind = spec.get("type", "any")
        if isinstance(kind, list):
            return "|".join(self._bare({**spec, "type": one}, depth) for one in kind)
        if kind == "array":
            first, rest = schemas.item_schemas(spec)
            return f"[{', '.join(self.type(item, depth + 1) for item in first or [rest])}]"
        if kind == "object" and isinstance(values := spec.get("additionalProperties"), dict) and values:
            return f"{{<key>: {self.type(values, depth + 1)}}}"
        return str(kind)
