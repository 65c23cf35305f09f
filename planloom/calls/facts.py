"""What is known of a tool before it is called: whether it has side effects, and what it returns."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from types import UnionType
from typing import Any, Union, get_args, get_origin

from langchain_core.tools import BaseTool
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from planloom.calls.functions import SCHEMA_LOCK
from planloom.errors import ConfigurationError
from planloom.tasks import schemas

DECLARED_ABOVE: ContextVar[frozenset[str]] = ContextVar("planloom_declared_above", default=frozenset())
"""Inside an owner, the names of the tools that an agent above knows to have side effects."""
ONLY_EDITS_THE_PLAN = "planloom_only_edits_the_plan"
"""Marks, in its metadata, a tool that changes the list of tasks and nothing else."""


def side_effects_of(tool: BaseTool, at_most_once: bool) -> bool | None:
    """Whether a call changes anything, or `None` where nobody has said. A name is no evidence."""
    return True if at_most_once else side_effects_in(tool.metadata or {})


def side_effects_in(metadata: Mapping[str, Any]) -> bool | None:
    if (declared := metadata.get("side_effects")) is not None:
        return bool(declared)
    # langchain.mcp nests MCP's hints, and langchain-mcp-adapters puts them at the top in camel case.
    hints = _nested(metadata, "mcp", "tool", "annotations") or metadata
    read_only = hints.get("read_only_hint", hints.get("readOnlyHint"))
    if isinstance(read_only, bool):
        return not read_only
    return True if hints.get("destructive_hint", hints.get("destructiveHint")) is True else None


def _nested(value: Any, *path: str) -> Mapping[str, Any]:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value if isinstance(value, Mapping) else {}


def given_result_schema(returns: Any, name: str) -> dict[str, Any]:
    """Read `ToolOptions.returns`, which is a type or a JSON Schema."""
    option = f"tool_options[{name!r}].returns"
    if isinstance(returns, dict):
        if fault := schemas.schema_fault(returns):
            raise ConfigurationError(f"{option} is not a valid JSON Schema: {fault}")
        return returns
    if isinstance(returns, str) or (schema := _schema_of(returns)) is None:
        raise ConfigurationError(
            f"{option} must be a type, such as list[int], or a JSON Schema, not {returns!r}."
        )
    return schema


def declared_result_schema(tool: BaseTool, hints: Mapping[str, Any]) -> dict[str, Any] | None:
    """The JSON Schema of the result, where the tool declares one."""
    if isinstance(declared := (tool.metadata or {}).get("output_schema"), dict):
        return declared
    if "return" not in hints or tool.response_format == "content_and_artifact":
        return None
    schema = _schema_of(hints["return"])
    return None if not schema or "ToolMessage" in str(schema.get("title")) else schema


class _AsDumped(GenerateJsonSchema):
    """Names fields as a result has them: `model_dump()` uses aliases only where a model is set up to."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        outer, self.by_alias = self.by_alias, bool(schema["cls"].model_config.get("serialize_by_alias"))
        try:
            return super().model_schema(schema)
        finally:
            self.by_alias = outer


def _schema_of(hint: Any) -> dict[str, Any] | None:
    try:
        with SCHEMA_LOCK:
            return TypeAdapter(hint).json_schema(
                mode="serialization", by_alias=False, schema_generator=_AsDumped
            )
    except Exception:  # JSON Schema cannot express it.
        return _dict_fields(hint)


def _dict_fields(hint: Any) -> dict[str, Any] | None:
    """Describe a `typing.TypedDict`, alone or inside another type. Pydantic refuses it before Python 3.12."""
    origin, inner = get_origin(hint), [_schema_of(part) or {} for part in get_args(hint)]
    if origin in (Union, UnionType):
        return {"anyOf": inner}
    if origin in (list, Sequence) and inner:
        return {"type": "array", "items": inner[0]}
    if origin in (dict, Mapping) and inner:
        return {"type": "object", "additionalProperties": inner[-1]}
    if not (isinstance(hint, type) and issubclass(hint, dict) and getattr(hint, "__annotations__", None)):
        return None
    properties = {name: _schema_of(kind) or {} for name, kind in hint.__annotations__.items()}
    return {"type": "object", "properties": properties, "required": list(properties)}
