"""Reads the `returns` of an `ask`, which is written as a type, as a JSON Schema."""

import ast
from typing import Any

from planloom.tasks.schemas import schema_fault

_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "None": "null",
}


class UnknownTypeError(ValueError):
    def __init__(self, node: ast.AST) -> None:
        super().__init__(
            f"ask cannot return {ast.unparse(node)[:60]}; write returns= as str, int, float, bool, list[str], "
            'dict[str, int], {"name": str, "age": int} or str | None'
        )


def schema_of(node: ast.expr) -> dict[str, Any]:
    if isinstance(node, ast.Name | ast.Constant):
        word = node.id if isinstance(node, ast.Name) else str(node.value)
        if word in _TYPES:
            return {"type": _TYPES[word]}
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return {"anyOf": [schema_of(node.left), schema_of(node.right)]}
    elif isinstance(node, ast.List) and len(node.elts) == 1:
        return {"type": "array", "items": schema_of(node.elts[0])}
    elif isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
        return _generic(
            node, node.value.id, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        )
    elif isinstance(node, ast.Dict):
        return _as_written(node) or _object(node)
    raise UnknownTypeError(node)


def _generic(node: ast.expr, name: str, parts: list[ast.expr]) -> dict[str, Any]:
    if name == "list" and len(parts) == 1:
        return {"type": "array", "items": schema_of(parts[0])}
    if name == "dict" and len(parts) == 2 and schema_of(parts[0]) == {"type": "string"}:
        return {"type": "object", "additionalProperties": schema_of(parts[1])}
    choices = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    if name == "Literal" and len(choices) == len(parts):
        return {"type": "string", "enum": choices}
    raise UnknownTypeError(node)


def _as_written(node: ast.Dict) -> dict[str, Any] | None:
    """The dict itself, if it is a JSON Schema."""
    try:
        schema: dict[str, Any] = ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
    return schema if "type" in schema and schema_fault(schema) is None else None


def _object(node: ast.Dict) -> dict[str, Any]:
    keys = [key.value for key in node.keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
    if len(keys) != len(node.keys):
        raise UnknownTypeError(node)
    properties = dict(zip(keys, map(schema_of, node.values), strict=True))
    return {"type": "object", "properties": properties, "required": list(properties)}
