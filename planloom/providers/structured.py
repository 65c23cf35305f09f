"""A reply that has to fit a schema: a model step's `output`, or the agent's `response_format`."""

import copy
from collections.abc import Mapping
from typing import Any

from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage
from pydantic import TypeAdapter, ValidationError

from planloom.errors import ConfigurationError, PlanError
from planloom.providers.native import Form
from planloom.providers.replies import ending_fault, final_text, read_json, reason_to_give_up
from planloom.tasks import schemas
from planloom.tasks.values import as_json, to_json

_METHODS = {ToolStrategy: "function_calling", ProviderStrategy: "json_schema"}


def asks_for(schema: Mapping[str, Any]) -> str:
    return f"Reply with only a JSON value that fits this schema:\n{as_json(schema)}"


def read_value(reply: AIMessage, schema: Mapping[str, Any]) -> Any:
    """The JSON value in a reply, not yet checked against the schema."""
    kinds: dict[Any, Any] = {"object": dict, "array": list, "string": str}
    kind = schema.get("type") if isinstance(schema.get("type"), str) else None
    try:
        value = to_json(read_json(reply, lambda value: isinstance(value, kinds.get(kind, object)), "value"))
    except PlanError:
        if kind == "string" and not ending_fault(reply) and (text := final_text(reply)):
            return text
        raise
    _check_has_a_field(value, schemas.flattened(dict(schema), schema))
    return value


def _check_has_a_field(value: Any, schema: Mapping[str, Any]) -> None:
    """Where every field is optional, a wrapper around the value, or an error, would pass for one left empty."""
    fields = schema.get("properties")
    others = ("additionalProperties", "patternProperties", "anyOf", "oneOf")
    takes_others = any(schema.get(keyword, False) is not False for keyword in others)
    if not fields or takes_others or schemas.required(schema):
        return
    if isinstance(value, dict) and value and value.keys().isdisjoint(fields):
        raise PlanError([f"the object has none of the schema's fields at its top level: {', '.join(fields)}"])


def read_output(reply: AIMessage, schema: Mapping[str, Any]) -> Any:
    value = read_value(reply, schema)
    if faults := schemas.value_faults(schema, value):
        raise PlanError(faults)
    return value


def reason_in_value(value: Any, schema: Mapping[str, Any]) -> str | None:
    """A model that is asked for JSON alone may give up in a JSON string."""
    return reason_to_give_up(value) if isinstance(value, str) and "enum" not in schema else None


def reason_beside_value(value: Any, reply: AIMessage) -> str | None:
    """Or it may do so beside a value that it made up. Only the value is kept, so no review would see that line."""
    reasons = filter(None, map(reason_to_give_up, final_text(reply).splitlines()))
    return None if "FAILED" in as_json(value) else next(reasons, None)


class ResponseFormat:
    """The shape of `structured_response`: a Pydantic model, dataclass, TypedDict or JSON Schema."""

    def __init__(self, given: Any, *, follows_strategy: bool = False) -> None:
        methods = (method for strategy, method in _METHODS.items() if isinstance(given, strategy))
        self._method = next(methods, None) if follows_strategy else None
        self._gives_instances = follows_strategy
        if isinstance(given, AutoStrategy | ProviderStrategy | ToolStrategy):
            given = given.schema
        self._adapter: TypeAdapter[Any] | None = None
        if isinstance(given, dict):
            if fault := schemas.schema_fault(given):
                raise ConfigurationError(f"response_format is not a JSON Schema: {fault}")
            self.schema = given
            return
        try:
            self._adapter = TypeAdapter(given)
            self.schema = self._adapter.json_schema()
        except Exception as error:
            raise ConfigurationError(f"response_format cannot be {given!r}: {error}") from None

    @property
    def form(self) -> Form:
        return Form(
            "response", self.schema.get("description") or "Give the response.", self.schema, self._method
        )

    def as_instance(self, value: Any) -> Any:
        """What `read` gave, as the type that was asked for."""
        return value if self._adapter is None else self._adapter.validate_python(value)

    def read(self, reply: AIMessage) -> Any:
        if self._adapter is None:
            return read_output(reply, self.schema)
        value = read_value(reply, self.schema)
        try:
            parsed = self._adapter.validate_python(
                copy.deepcopy(value)
            )  # A validator may change it in place.
        except ValidationError as error:
            raise PlanError(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors()) from None
        # A dump that is read again would lose secrets and run each validator twice.
        if self._gives_instances:
            return value
        return to_json(self._adapter.dump_python(parsed, mode="json", by_alias=True))
