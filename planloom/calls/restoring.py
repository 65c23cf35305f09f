"""Undoes what making JSON of one tool's result did, where another tool's Pydantic model would misread it."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from planloom.tasks import schemas
from planloom.tasks.values import bytes_in

_ALIASES = "x-aliases"
_BINARY = "binary"
_MAX_UNIONS = 10

_Options = list[dict[str, Any]]


class Restoring:
    def __init__(self, model: type[BaseModel]) -> None:
        self._root = model.model_json_schema(schema_generator=_WithAliases)
        text = repr(self._root)
        self._has_aliases, self._has_bytes = _ALIASES in text, _BINARY in text

    def names(self, args: dict[str, Any]) -> dict[str, Any]:
        """A result has a field's name, and Pydantic would drop that for want of the alias, and use the default."""
        return self._walk(args, [self._root], _renamed) if self._has_aliases else args

    def binary(self, args: dict[str, Any]) -> dict[str, Any]:
        """Where bytes are wanted, Pydantic would take the letters of `"base64:..."` for them."""
        return self._walk(args, [self._root], _decoded) if self._has_bytes else args

    def _walk(self, value: Any, specs: list[Any], change: Callable[[Any, _Options], Any]) -> Any:
        options = [option for spec in specs if spec for option in self._options(spec, 0)]
        if not options:
            return value
        value = change(value, options)
        if type(value) is dict:
            return {
                key: self._walk(item, [_of_key(option, key) for option in options], change)
                for key, item in value.items()
            }
        if type(value) is list:
            return [
                self._walk(item, [_of_index(option, index) for option in options], change)
                for index, item in enumerate(value)
            ]
        return value

    def _options(self, spec: Any, depth: int) -> Iterator[dict[str, Any]]:
        yield (flat := schemas.flattened(spec, self._root))
        for branch in schemas.branches(flat) if depth < _MAX_UNIONS else ():
            yield from self._options(branch, depth + 1)


class _WithAliases(GenerateJsonSchema):
    """Notes, for each name that a result may have and its model does not read, the key that it does read."""

    def bytes_schema(self, schema: Any) -> dict[str, Any]:
        # `ser_json_bytes` changes the format, but not how a result is saved.
        return super().bytes_schema(schema) | {"format": _BINARY}

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return super().model_schema(schema) | _aliases_in(schema)

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return super().dataclass_schema(schema) | _aliases_in(schema)

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        return super().typed_dict_schema(schema) | _aliases_in(schema)


def _aliases_in(schema: Any) -> dict[str, Any]:
    """`schema` is a core schema. The aliases are pairs, since Pydantic would follow a key named `$ref`."""
    config = schema.get("config", {})
    is_dumped_by_alias = schema["type"] == "model" and config.get("serialize_by_alias")
    fields = {} if schema.get("root_model") else _fields_in(schema)
    aliases = []
    for name, field in fields.items():
        alias = field.get("validation_alias", name) if config.get("validate_by_alias", True) else name
        paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
        read = [path[0] for path in paths if len(path) == 1]
        read += [name] if config.get("validate_by_name") else []
        written = (is_dumped_by_alias and field.get("serialization_alias")) or name
        if read and written not in read:
            aliases.append([written, read[0]])
    return {_ALIASES: aliases} if aliases else {}


def _fields_in(schema: Any) -> dict[str, Any]:
    if "fields" in schema and schema["type"] != "dataclass":  # A dataclass lists only their names.
        fields = schema["fields"]
        return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}
    return _fields_in(schema["schema"]) if "schema" in schema else {}


def _of_key(spec: schemas.Schema, key: str) -> Any:
    return (spec.get("properties") or {}).get(key, spec.get("additionalProperties"))


def _of_index(spec: schemas.Schema, index: int) -> Any:
    first, rest = schemas.item_schemas(spec)
    return first[index] if index < len(first) else rest


def _decoded(value: Any, options: _Options) -> Any:
    is_wanted = isinstance(value, str) and any(option.get("format") == _BINARY for option in options)
    return (bytes_in(value) or value) if is_wanted else value


def _renamed(value: Any, options: _Options) -> Any:
    objects = [option for option in options if option.get("type") == "object"]
    if type(value) is not dict or not all("properties" in option for option in objects):
        return value  # A plain dict may be meant.

    def key_for(name: str) -> str:
        aliases: set[str] = {key for one in objects for old, key in one.get(_ALIASES, ()) if old == name}
        is_read = any(name in option["properties"] for option in objects)
        return name if is_read or len(aliases) != 1 or aliases <= value.keys() else aliases.pop()

    return {key_for(name): item for name, item in value.items()}
