"""A tool's name and argument schema, in a form that every provider's client passes on."""

import re
from collections.abc import Mapping
from typing import Any

from planloom.tasks import schemas
from planloom.tasks.values import as_json, digest

# OpenAI and Bedrock allow these characters, up to 64. Gemini also wants a letter or `_` first.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_DEFINITIONS = ("$defs", "definitions")
_NOT_SENT = ("title", "description", "$schema", *_DEFINITIONS)
_MAX_WRITTEN_OUT = 50
_KEPT_BY_OLLAMA = {"type", "items", "description", "enum"}


def wire_name(name: str) -> str:
    """A name that all providers accept, so that a fallback can go on with another's tool calls."""
    if _NAME.fullmatch(name):
        return name
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if not _NAME.match(safe):
        safe = f"_{safe}"
    return f"{safe[:57]}_{digest(name)[:6]}"


def wire_schema(name: str, description: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    """The tool as `bind_tools` takes it. References are written out, because some clients drop them."""
    body = {key: value for key, value in schema.items() if key not in _NOT_SENT}
    writer = _ReferenceWriter(schema)
    parameters = {"type": "object", "properties": {}} | writer.written_out(body)
    if writer.left_some:
        parameters |= {key: schema[key] for key in _DEFINITIONS if key in schema}
    function = {"name": wire_name(name), "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


class _ReferenceWriter:
    """Leaves a recursive reference as it is, and stops before shared parts make the schema huge.

    LangChain's `dereference_refs` does neither: it turns a recursive type into an empty schema.
    """

    def __init__(self, root: Mapping[str, Any]) -> None:
        self.left_some = False
        self._root, self._written = root, 0

    def written_out(self, part: Any, inside: tuple[str, ...] = ()) -> Any:
        if isinstance(part, list):
            return [self.written_out(item, inside) for item in part]
        if not isinstance(part, Mapping):
            return part
        own = {key: self.written_out(value, inside) for key, value in part.items()}
        if not isinstance(reference := part.get("$ref"), str):
            return own
        target = schemas.target(reference, self._root)
        if reference in inside or self._written >= _MAX_WRITTEN_OUT or not isinstance(target, Mapping):
            self.left_some = True
            return own
        self._written += 1
        del own["$ref"]
        return self.written_out(target, (*inside, reference)) | own


def for_ollama(tool: dict[str, Any]) -> dict[str, Any]:
    """Ollama's client keeps four keywords of each argument's schema, so the rest go in its description."""
    parameters = tool.get("function", {}).get("parameters", {})
    if not parameters.get("properties"):
        return tool
    arguments = {name: _in_four_keywords(schema) for name, schema in parameters["properties"].items()}
    return tool | {"function": tool["function"] | {"parameters": parameters | {"properties": arguments}}}


def _in_four_keywords(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict):
        return {}
    kept = {key: value for key, value in schema.items() if key in _KEPT_BY_OLLAMA}
    if lost := {key: value for key, value in schema.items() if key not in kept and key != "title"}:
        kept["description"] = f"{schema.get('description', '')} JSON Schema: {as_json(lost)}".strip()
    choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf") or ()
    types = [choice.get("type") if isinstance(choice, dict) else None for choice in choices]
    if types and all(isinstance(kind, str) for kind in types):
        kept.setdefault("type", list(dict.fromkeys(types)))
    return kept
