"""JSON Schema checks, worded for a person or a model that has to fix the value."""

from collections.abc import Iterator, Mapping
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from planloom.tasks.values import shorten


def schema_fault(schema: dict[str, Any]) -> str | None:
    """Say what is wrong with a schema itself."""
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return shorten(error.message, 200)
    return None


def validator(schema: Mapping[str, Any]) -> Validator:
    # The empty registry stops jsonschema from fetching a "$ref" that a model wrote.
    checker: Validator = validator_for(dict(schema), Draft202012Validator)(schema, registry=Registry())
    return checker


def mismatches(checker: Validator, value: Any) -> Iterator[ValidationError]:
    try:
        yield from checker.iter_errors(value)
    except (Unresolvable, RecursionError) as error:
        yield ValidationError(f"the schema's $ref cannot be followed: {error}")


def describe(error: ValidationError) -> str:
    place = ".".join(map(str, error.absolute_path))
    return (f"{place}: " if place else "") + shorten(error.message, 200)


def value_faults(schema: Mapping[str, Any], value: Any) -> list[str]:
    return [describe(error) for error in mismatches(validator(schema), value)]
