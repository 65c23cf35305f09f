"""Tools written as Python signatures, with each type that several of them share written once."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from planloom.calls.names import python_names
from planloom.calls.toolbox import PreparedTool
from planloom.models.schema_notes import Clip, notes_on, subject_of
from planloom.tasks import schemas
from planloom.tasks.values import as_json, clean_text, digest

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
# Stands for a shape until it is known whether that is written in place or named. `clean_text` keeps it out
# of everything that a tool supplies.
_MARK = re.compile("\x00(\\w+)\x00")
_MAX_NESTING = 20
_PROSE = ("title", "description", "$defs", "definitions", "$schema", "default", "nullable")


@dataclass
class _Shape:
    """An object's fields, or a list of choices."""

    title: str
    text: str = ""


class Signature:
    """One tool's line, and the shapes that it mentions."""

    def __init__(self, tool: PreparedTool, clip: Clip) -> None:
        self.shapes: dict[str, _Shape] = {}
        self._clip, self._depth = clip, 0
        fields, root = tool.arguments.fields, tool.arguments.schema
        parameters, notes = [], []
        for keyword, name in tool.keywords.items():
            spec = schemas.flattened(fields["properties"][name], root)
            is_required = name in schemas.required(fields)
            parameters.append(self._parameter(keyword, spec, root, is_required))
            if note := notes_on(spec, root, clip, known=f"{subject_of(tool.name)} {name}"):
                notes.append(f"{keyword}: {note}")
        if fields.get("additionalProperties") or "patternProperties" in fields:
            parameters.append("**more")
        returns = f" -> {self._type(tool.returns, tool.returns, 'Result')}" if tool.returns else ""
        about = clean_text(" | ".join(filter(None, (clip(tool.tool.description).removesuffix("."), *notes))))
        self.line = f"{tool.python_name}({', '.join(parameters)}){returns}{f' # {about}' if about else ''}"

    def _parameter(self, keyword: str, spec: dict[str, Any], root: schemas.Schema, is_required: bool) -> str:
        kind = self._type(spec, root, keyword)
        default = "" if is_required else f"={_literal(spec.get('default'))}"
        if default == "=None":  # An optional argument always takes None.
            kind = kind.removesuffix("|None")
        return f"{keyword}{'' if kind == 'Any' else f':{kind}'}{default}"

    def _type(self, given: Any, root: schemas.Schema, name: str, within: tuple[Any, ...] = ()) -> str:
        """`within` has the references followed since the last shape. A list of itself has no shape to name."""
        if isinstance(given, dict) and "$ref" in given:
            if given["$ref"] in within:
                return "Any"
            within = (*within, given["$ref"])
        spec = schemas.flattened(given, root)
        if "enum" in spec or "const" in spec or spec.get("properties"):
            kinds = [self._shape(spec, root, name)]
            kinds += ["None"] if spec.get("properties") and "null" in _types(spec) else []
        elif options := schemas.branches(spec):
            kinds = [self._type(option, root, name, within) for option in options]
        else:
            kinds = [self._plain(kind, spec, root, name, within) for kind in _types(spec)]
        kinds += ["None"] if spec.get("nullable") is True else []
        return "Any" if "Any" in kinds else "|".join(sorted(dict.fromkeys(kinds), key="None".__eq__))

    def _plain(
        self, kind: str, spec: schemas.Schema, root: schemas.Schema, name: str, within: tuple[Any, ...]
    ) -> str:
        if kind == "array":
            first, rest = schemas.item_schemas(spec)
            if first:
                return f"[{', '.join(self._type(item, root, name, within) for item in first)}]"
            items = self._type(rest, root, name, within)
            return "list" if items == "Any" else f"list[{items}]"
        if kind == "object":
            values = self._type(spec.get("additionalProperties"), root, name, within)
            return "dict" if values == "Any" else f"dict[str,{values}]"
        return _SCALARS.get(kind, "Any")

    def _shape(self, spec: dict[str, Any], root: schemas.Schema, name: str) -> str:
        core = {key: value for key, value in spec.items() if key not in _PROSE}
        key = digest(core, _reachable(core, root))
        if key not in self.shapes:
            if self._depth >= _MAX_NESTING:
                return "Any"
            shape = self.shapes[key] = _Shape(str(spec.get("title") or name))
            if spec.get("properties"):
                self._depth += 1
                shape.text = f"{{{', '.join(self._fields(spec, root, shape.title))}}}"
                self._depth -= 1
            else:
                choices = ",".join(map(_literal, spec.get("enum") or [spec.get("const")]))
                shape.text = f"Literal[{self._clip.exact(choices)}]"
        return f"\x00{key}\x00"

    def _fields(self, spec: schemas.Schema, root: schemas.Schema, owner: str) -> Iterator[str]:
        for name, field in spec["properties"].items():
            note = notes_on(schemas.flattened(field, root), root, self._clip, known=f"{owner} {name}")
            optional = "" if name in schemas.required(spec) else "?"
            kind = self._type(field, root, name)
            yield f"{as_json(name)}{optional}:{kind}{f' ({clean_text(note)})' if note else ''}"


def write(signatures: Sequence[Signature]) -> str:
    """The shared types, then a line for each tool."""
    shapes = {key: shape for one in reversed(signatures) for key, shape in one.shapes.items()}
    texts = [*(one.line for one in signatures), *(shape.text for shape in shapes.values())]
    uses = Counter(key for text in texts for key in _MARK.findall(text))
    names: dict[str, str] = {}
    taken = {"Any", "Literal", "None", *(one.line.partition("(")[0] for one in signatures)}
    for key, count in uses.items():
        name, text = _class_name(shapes[key].title), shapes[key].text
        while name in taken:
            name += "_"
        # A shape that holds itself is used twice, and has a mark, so it is always named.
        if count > 1 and (_MARK.search(text) or (count - 1) * len(text) > (count + 1) * len(name) + 4):
            names[key] = name
            taken.add(name)

    def filled(text: str) -> str:
        return _MARK.sub(lambda mark: names.get(mark[1]) or filled(shapes[mark[1]].text), text)

    types = [f"{name} = {filled(shapes[key].text)}" for key, name in names.items()]
    return "\n".join([*types, *(filled(one.line) for one in signatures)])


def _types(spec: schemas.Schema) -> list[str]:
    kind = spec.get("type") or ("array" if "items" in spec or "prefixItems" in spec else "any")
    return [str(one) for one in kind] if isinstance(kind, list) else [str(kind)]


def _reachable(spec: Any, root: schemas.Schema) -> dict[str, Any]:
    """What a schema refers to, however indirectly. Two tools may use one name for different types."""
    found: dict[str, Any] = {}
    waiting = [spec]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            waiting += value.values()
            if isinstance(reference := value.get("$ref"), str) and reference not in found:
                found[reference] = schemas.target(reference, root)
                waiting.append(found[reference])
    return found


def _class_name(title: str) -> str:
    joined = "".join(word[:1].upper() + word[1:] for word in re.split(r"[\W_]+", title))[:40]
    return python_names([joined])[joined]


def _literal(value: Any) -> str:
    return as_json(value) if isinstance(value, str) else repr(value)
