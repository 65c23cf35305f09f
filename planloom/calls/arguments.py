"""Checks a call's arguments against a tool's schema, Pydantic or JSON Schema."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, Tool
from pydantic import BaseModel, ValidationError

from planloom.calls.coercion import Coercion
from planloom.calls.received import in_one_form, validated, without_trailing_zeros
from planloom.calls.restoring import Restoring
from planloom.tasks import references, schemas
from planloom.tasks.spelling import suggest
from planloom.tasks.values import shorten

# These judge a value as a whole, so one that holds a reference anywhere cannot be judged yet.
_WHOLE_VALUE_KEYWORDS = ("anyOf", "oneOf", "enum", "const", "not", "contains", "uniqueItems")


class OpenTool(StructuredTool):
    """A function with `**keywords`. Only a JSON Schema lets those through, and LangChain then converts nothing."""

    named: type[BaseModel] | None = None
    """The model of the parameters that it names."""


class Arguments:
    """The arguments that a tool takes from a plan, leaving out those that are injected.

    Attributes:
        schema: Their JSON Schema, as the tool declares it.
        fields: The same as one plain object schema, with its `$ref`, `allOf` and alternatives merged in.
    """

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
        self._of_open_tool = tool.named if isinstance(tool, OpenTool) else None
        self._converter = self._model or self._of_open_tool
        self.fields = _as_one_object(self.schema)
        self._properties: dict[str, Any] = self.fields["properties"]
        self._validator = schemas.validator(self.schema)
        takes_any = "kwargs" in self._properties or (self._model is None and not self._properties)
        self._open = bool(
            self.fields.get("additionalProperties", takes_any) or "patternProperties" in self.fields
        )

    @property
    def required(self) -> bool:
        return bool(self.fields.get("required"))

    def faults(self, args: dict[str, Any], *, resolved: bool = False) -> list[str]:
        """Say what is wrong with `args`. Until they are resolved, a reference may stand for any value."""
        args = self._named(args)
        known = self._properties.keys() | (self._model.model_fields.keys() if self._model else set())
        found = [
            f"unknown argument {name!r}; {suggest(name, self._properties, 'arguments')}"
            for name in args
            if name not in known and not self._open
        ]
        args = {name: value for name, value in args.items() if name in known or self._open}
        coercion = Coercion(self.schema, written=True, unresolved=not resolved)
        args = self._mended(args, coercion)
        found += coercion.faults
        pending = () if resolved else tuple(_reference_paths(args, ()))
        wrong = self.schema_faults(args, pending) if self._model is None else []
        if self._converter is not None and not wrong:
            wrong = list(_model_faults(self._converter, args, pending))
        return found + wrong

    def schema_faults(self, args: dict[str, Any], pending: Sequence[tuple[Any, ...]] = ()) -> list[str]:
        """Where `args` break the JSON Schema, leaving out the paths in `pending`, which await their values."""
        found = []
        for error in schemas.mismatches(self._validator, args):
            path = tuple(error.absolute_path)
            whole = error.validator in _WHOLE_VALUE_KEYWORDS
            if not any(path == other or (whole and other[: len(path)] == path) for other in pending):
                found.append(f"argument {schemas.describe(error)}" if path else schemas.describe(error))
        return found

    def coerce(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments to make the call with: those of the wrong type mended, where nothing is lost."""
        return self._mended(self._named(args), Coercion(self.schema))

    def for_the_tool(self, args: dict[str, Any]) -> dict[str, Any]:
        """What the tool is invoked with. Unlike `coerce`, it may hold values that are not JSON."""
        args = self.coerce(args)
        if self._restoring is not None:
            args = self._restoring.binary(args)
        if self._of_open_tool is not None:
            args = args | dict(iter(self._of_open_tool.model_validate(args)))
        return args

    @cached_property
    def _restoring(self) -> Restoring | None:
        """It generates a second schema, which a tool that is never called does not need."""
        return None if self._converter is None else Restoring(self._converter)

    def _named(self, args: dict[str, Any]) -> dict[str, Any]:
        return args if self._restoring is None else self._restoring.names(args)

    def _mended(self, args: dict[str, Any], coercion: Coercion) -> dict[str, Any]:
        mended: dict[str, Any] = coercion.mend(args, self.schema)
        if not coercion.changed:
            return args
        mended = self._named(mended)  # JSON text may have become an object.
        # A model's validators may take more than its schema says, and then they decide what it means.
        return mended if self._model is None else mended | _accepted(self._model, args)

    def as_received(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the tool will see them, defaults included, so that "150" cannot pass for less."""
        return self._received(args, validated)

    def identity(self, args: dict[str, Any]) -> dict[str, Any]:
        """`as_received`, less the differences that do not make it another call."""
        if self._converter is not None:
            args = in_one_form(self._converter, self.coerce(args))
        return self._received(args, without_trailing_zeros)

    def _received(
        self, args: dict[str, Any], parse: Callable[[type[BaseModel], dict[str, Any]], dict[str, Any]]
    ) -> dict[str, Any]:
        defaults = {
            name: spec["default"]
            for name, spec in self._properties.items()
            if isinstance(spec, dict) and "default" in spec
        }
        args = self.coerce(args)
        received = defaults | args
        if self._converter is None:
            return received
        try:
            parsed = parse(self._converter, args)
        except Exception:
            return received
        return {name: parsed.get(name, value) for name, value in received.items()}


def _as_one_object(schema: dict[str, Any]) -> dict[str, Any]:
    flat = schemas.flattened(schema, schema)
    properties = dict(flat.get("properties") or {})
    choices: dict[str, list[Any]] = {}
    for branch in schemas.branches(flat):
        for name, spec in (schemas.flattened(branch, schema).get("properties") or {}).items():
            choices.setdefault(name, []).append(spec)
    for name, specs in choices.items():
        properties.setdefault(name, specs[0] if len(specs) == 1 else {"anyOf": specs})
    return {**flat, "properties": properties}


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


def _accepted(model: type[BaseModel], args: dict[str, Any]) -> dict[str, Any]:
    """The arguments that the model has nothing against. A fault that it lays on no argument counts against all."""
    try:
        model.model_validate(args)
    except ValidationError as error:
        refused = {next(iter(problem["loc"]), None) for problem in error.errors()}
        return {name: args[name] for name in args if name not in refused} if refused <= args.keys() else {}
    except Exception:  # The tool's own validator broke.
        return {}
    return args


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
