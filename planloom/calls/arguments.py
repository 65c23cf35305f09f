"""Checks a call's arguments against a tool's schema, Pydantic or JSON Schema."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.tools import BaseTool, Tool
from pydantic import BaseModel, ValidationError

from planloom.tasks import references, schemas
from planloom.tasks.spelling import suggest
from planloom.tasks.values import as_json, shorten

# These judge a value as a whole, so one that holds a reference anywhere cannot be judged yet.
_WHOLE_VALUE_KEYWORDS = ("anyOf", "oneOf", "enum", "const", "not", "contains", "uniqueItems")


class Arguments:
    """The arguments that a tool takes from a plan, leaving out those that are injected."""

    def __init__(self, tool: BaseTool) -> None:
        declared: Any = tool.tool_call_schema
        self._model: type[BaseModel] | None = None
        if isinstance(tool, Tool) and tool.args_schema is None:
            self.schema: dict[str, Any] = {
                "type": "object",
                "properties": tool.args,
                "required": list(tool.args),
            }
        elif isinstance(declared, dict):
            self.schema = declared
        elif issubclass(declared, BaseModel):
            self._model = _fullest(declared, tool.args_schema)
            self.schema = self._model.model_json_schema()
        else:  # Pydantic 1
            self.schema = declared.schema()
        self._properties: dict[str, Any] = self.schema.get("properties", {})
        self._validator = schemas.validator(self.schema)
        takes_any = "kwargs" in self._properties or (self._model is None and not self._properties)
        self._open = bool(
            self.schema.get("additionalProperties", takes_any) or "patternProperties" in self.schema
        )

    @property
    def required(self) -> bool:
        return bool(self.schema.get("required"))

    def faults(self, args: dict[str, Any], *, resolved: bool = False) -> list[str]:
        """Say what is wrong with `args`. Until they are resolved, a reference may stand for any value."""
        known = self._properties.keys() | (self._model.model_fields.keys() if self._model else set())
        found = [
            f"unknown argument {name!r}; {suggest(name, self._properties, 'arguments')}"
            for name in args
            if name not in known and not self._open
        ]
        args = {name: value for name, value in args.items() if name in known or self._open}
        pending = () if resolved else tuple(_reference_paths(args, ()))
        if self._model is not None:
            return found + list(_model_faults(self._model, args, pending))
        for error in schemas.mismatches(self._validator, self.coerce(args)):
            path = tuple(error.absolute_path)
            whole = error.validator in _WHOLE_VALUE_KEYWORDS
            if not any(path == other or (whole and other[: len(path)] == path) for other in pending):
                found.append(f"argument {schemas.describe(error)}" if path else schemas.describe(error))
        return found

    def coerce(self, args: dict[str, Any]) -> dict[str, Any]:
        """Read "2.5" as a number where a JSON Schema asks for one, as Pydantic does for its own."""
        if self._model is not None:
            return args
        coerced = args
        for error in schemas.mismatches(self._validator, args):
            if error.validator == "type" and error.absolute_path and isinstance(error.instance, str):
                value = _scalar(error.instance)
                if value is not None and self._validator.evolve(
                    schema={"type": error.validator_value}
                ).is_valid(value):
                    coerced = copy.deepcopy(args) if coerced is args else coerced
                    _set(coerced, list(error.absolute_path), value)
        return coerced

    def as_received(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the tool will see them, defaults included, so that "150" cannot pass for less."""
        defaults = {
            name: spec["default"]
            for name, spec in self._properties.items()
            if isinstance(spec, dict) and "default" in spec
        }
        received = defaults | self.coerce(args)
        if self._model is None:
            return received
        try:
            parsed = self._model.model_validate(args).model_dump(
                mode="json", by_alias=True, exclude_unset=True
            )
        except Exception:
            return received
        return {
            name: parsed[name] if name in parsed and "*****" not in as_json(parsed[name]) else value
            for name, value in received.items()
        }


def _fullest(declared: type[BaseModel], own: Any) -> type[BaseModel]:
    """Prefer the tool's own model, with its validators and settings, unless it has injected fields."""
    is_model = isinstance(own, type) and issubclass(own, BaseModel)
    return own if is_model and own.model_fields.keys() == declared.model_fields.keys() else declared


def _reference_paths(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    if isinstance(value, str):
        if "${" in value and references.find(value):
            yield path
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _reference_paths(item, (*path, key))


def _model_faults(
    model: type[BaseModel], args: dict[str, Any], pending: Sequence[tuple[Any, ...]]
) -> Iterator[str]:
    try:
        model.model_validate(args)
    except ValidationError as error:
        waiting = {path[0] for path in pending}
        for problem in error.errors():
            place = ".".join(map(str, problem["loc"]))
            if problem["type"] == "missing" and len(problem["loc"]) == 1:
                yield f"lacks the required argument {place!r}"
            elif not problem["loc"]:
                if not pending:
                    yield problem["msg"]
            elif problem["loc"][0] not in waiting or not _awaits_a_value(problem, args):
                yield f"argument {place!r}: {problem['msg']}, not {shorten(repr(problem['input']), 60)}"
    except Exception as error:  # The tool's own validator broke, perhaps on a reference.
        if not pending:
            yield f"its arguments could not be checked: {type(error).__name__}: {error}"


def _awaits_a_value(problem: Mapping[str, Any], args: dict[str, Any]) -> bool:
    """Whether an error under an argument that holds references might go once they are resolved."""
    value: Any = args
    for part in problem["loc"][:-1] if problem["type"] == "missing" else problem["loc"]:
        try:
            value = value[part]
        except (KeyError, IndexError, TypeError):
            return True  # The place names a branch of a union, and another branch may fit.
    return problem["type"] != "missing" and bool(references.find(value))


def _scalar(text: str) -> bool | int | float | None:
    try:
        value = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, bool | int | float) else None


def _set(value: Any, path: list[str | int], item: Any) -> None:
    for part in path[:-1]:
        value = value[part]
    value[path[-1]] = item
