"""JSON Schema checks, worded for a person or a model that has to fix the value.

Tools bring schemas from JavaScript and OpenAPI, often with no word of their dialect, so what those write is
read too: ECMA-262 patterns, `nullable`, a list under `items`, and `exclusiveMinimum: true`.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import regress
from jsonschema import (
    Draft4Validator,
    Draft7Validator,
    Draft202012Validator,
    FormatChecker,
    SchemaError,
    ValidationError,
)
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from planloom.tasks.values import shorten

Schema = Mapping[str, Any]
_Keyword = Callable[[Any, Any, Any, Schema], Any]


def schema_fault(schema: dict[str, Any]) -> str | None:
    """Say what is wrong with a schema itself."""
    formats = FormatChecker(())
    formats.checks("regex")(lambda pattern: not isinstance(pattern, str) or _search(pattern) is not None)
    errors = []
    for fallback in (Draft202012Validator, Draft7Validator):
        try:
            validator_for(schema, fallback).check_schema(schema, format_checker=formats)  # type: ignore[call-arg]
            return None
        except SchemaError as error:
            errors.append(error)
    return shorten(errors[0].message, 200)


def validator(schema: Schema) -> Validator:
    dialect = _tolerant(validator_for(dict(schema), Draft202012Validator))
    # With "$schema" left in, a reference to the root would go back to the plain dialect.
    body = {key: value for key, value in schema.items() if key != "$schema"}
    # The empty registry stops jsonschema from fetching a "$ref" that a model wrote.
    checker: Validator = dialect(body, registry=Registry())
    return checker


def mismatches(checker: Validator, value: Any) -> Iterator[ValidationError]:
    try:
        yield from checker.iter_errors(value)
    except (Unresolvable, RecursionError) as error:
        yield ValidationError(f"the schema's $ref cannot be followed: {error}")
    except re.error as error:
        yield ValidationError(f"the schema's pattern {error.pattern!r} cannot be read: {error}")


def describe(error: ValidationError) -> str:
    place = ".".join(map(str, error.absolute_path))
    return (f"{place}: " if place else "") + shorten(error.message, 200)


def value_faults(schema: Schema, value: Any) -> list[str]:
    return [describe(error) for error in mismatches(validator(schema), value)]


def target(reference: Any, root: Schema) -> Any:
    """What a local `$ref`, such as `#/properties/home`, points at. `None` if it points at nothing."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    found: Any = root
    for part in reference.split("/")[1:]:
        key = unquote(part).replace("~1", "/").replace("~0", "~")
        try:
            found = found[int(key) if isinstance(found, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return found


def flattened(spec: Any, root: Schema, seen: tuple[str, ...] = ()) -> dict[str, Any]:
    """One level of a schema with its `$ref` and `allOf` merged in, to describe it. It is not for checking."""
    if not isinstance(spec, dict):
        return {}
    if "$ref" not in spec and "allOf" not in spec:
        return spec
    parts = [flattened(part, root, seen) for part in spec.get("allOf") or ()]
    if "$ref" in spec and spec["$ref"] not in seen:
        parts.insert(0, flattened(target(spec["$ref"], root), root, (*seen, spec["$ref"])))
    own = {key: value for key, value in spec.items() if key not in ("$ref", "allOf")}
    merged = {key: value for part in (*parts, own) for key, value in part.items()}
    properties: dict[str, Any] = {}
    for part in (own, *parts):
        for name, field in (part.get("properties") or {}).items():
            properties[name] = {"allOf": [field, properties[name]]} if name in properties else field
    if properties:
        merged["properties"] = properties
    if names := [name for part in (own, *parts) for name in required(part)]:
        merged["required"] = list(dict.fromkeys(names))
    return merged


def required(spec: Schema) -> list[str]:
    names = spec.get("required")
    return names if isinstance(names, list) else []


def branches(spec: Schema) -> list[Any]:
    """The schemas of which a value must fit one."""
    return list(spec.get("anyOf") or spec.get("oneOf") or ())


def item_schemas(spec: Schema) -> tuple[list[Any], Any]:
    """The schemas of an array's first items, as a tuple has them, and the schema of the rest."""
    if isinstance(items := spec.get("items"), list):
        return items, spec.get("additionalItems")
    return spec.get("prefixItems") or [], items


@functools.lru_cache(maxsize=512)
def _search(pattern: str) -> Callable[[str], Any] | None:
    """Python's reading comes first, since a schema made in Python means its patterns that way."""
    with contextlib.suppress(re.error, OverflowError):
        return re.compile(pattern).search
    for flags in ("u", ""):
        with contextlib.suppress(regress.RegressError):
            return regress.Regex(pattern, flags).find
    return None


def _matches(pattern: str, text: str) -> bool:
    """A pattern that nothing here can read is left to the tool."""
    search = _search(pattern)
    return search is None or search(text) is not None


@functools.cache
def _tolerant(dialect: Any) -> Any:
    plain: dict[str, _Keyword] = dialect.VALIDATORS

    def pattern(checker: Any, wanted: str, value: Any, schema: Schema) -> Iterator[ValidationError]:
        if isinstance(value, str) and not _matches(wanted, value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def pattern_properties(checker: Any, patterns: Schema, value: Any, schema: Schema) -> Any:
        for wanted, spec in patterns.items():
            for key in value if isinstance(value, dict) else ():
                if _matches(wanted, key):
                    yield from checker.descend(value[key], spec, path=key, schema_path=wanted)

    def additional_properties(checker: Any, spec: Any, value: Any, schema: Schema) -> Any:
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            value = {key: value[key] for key in value if not any(_matches(one, key) for one in patterns)}
            schema = {"properties": schema.get("properties", {})}
        return plain["additionalProperties"](checker, spec, value, schema)

    def items(checker: Any, spec: Any, value: Any, schema: Schema) -> Any:
        keywords = Draft7Validator.VALIDATORS if isinstance(spec, list) else plain
        return keywords["items"](checker, spec, value, schema)

    def additional_items(checker: Any, spec: Any, value: Any, schema: Schema) -> Any:
        if isinstance(schema.get("items"), list):
            yield from Draft7Validator.VALIDATORS["additionalItems"](checker, spec, value, schema)

    def exclusive(name: str, bound: str) -> _Keyword:
        def check(checker: Any, limit: Any, value: Any, schema: Schema) -> Any:
            if not isinstance(limit, bool):
                yield from plain[name](checker, limit, value, schema)
            elif limit and bound in schema and value == schema[bound]:
                yield from Draft4Validator.VALIDATORS[bound](checker, value, value, schema)

        return check

    def nullable(keyword: _Keyword) -> _Keyword:
        def check(checker: Any, spec: Any, value: Any, schema: Schema) -> Any:
            return (
                ()
                if value is None and schema.get("nullable") is True
                else keyword(checker, spec, value, schema)
            )

        return check

    own: dict[str, _Keyword] = {
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
        "items": items,
        "additionalItems": additional_items,
    }
    if "exclusiveMinimum" in plain:
        own["exclusiveMinimum"] = exclusive("exclusiveMinimum", "minimum")
        own["exclusiveMaximum"] = exclusive("exclusiveMaximum", "maximum")
    return extend(dialect, {name: nullable(keyword) for name, keyword in (plain | own).items()})  # type: ignore[no-untyped-call]
