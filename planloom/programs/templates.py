"""Gives the arguments of a program's task their values. References in them follow Python's rules."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from planloom.programs.changes import applied
from planloom.programs.record import holds_variables, result_value
from planloom.programs.values import (
    MORE_ARGUMENTS,
    MORE_KEYWORDS,
    ProgramError,
    from_data,
    lost_in,
    part_of,
    tag_of,
    to_data,
)
from planloom.tasks import references
from planloom.tasks.records import TaskRecord
from planloom.tasks.values import shorten, to_json


class UnboundError(ProgramError):
    def __init__(self, name: object) -> None:
        super().__init__(f"NameError: name {name!r} is not defined")


class Evaluator:
    def __init__(
        self, find: Callable[[str], TaskRecord | None], bound: Mapping[str, Any], max_size: int
    ) -> None:
        self._find, self._bound, self._max_size = find, bound, max_size
        self._roots: dict[str, Any] = {}

    def variables(self, args: Mapping[str, Any] | None) -> dict[str, Any]:
        """The values of those variables that have one."""
        found = {}
        for name, template in (args or {}).items():
            with contextlib.suppress(UnboundError):
                found[name] = self._value(template)
        return found

    def kept(self, args: Mapping[str, Any] | None) -> dict[str, Any]:
        """The result of a computation with no code."""
        settled = {name: value for name, value in (args or {}).items() if tag_of(value) == "latest"}
        others = {name: value for name, value in (args or {}).items() if name not in settled}
        return self.variables(settled) | self._bounded(others)

    def arguments(
        self,
        args: Mapping[str, Any] | None,
        schema: Mapping[str, Any] | None = None,
        parameters: Sequence[str] = (),
        keywords: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        """The arguments of a call, as plain JSON."""
        given = self._bounded(args or {})
        spread, more = given.pop(MORE_ARGUMENTS, []), given.pop(MORE_KEYWORDS, {})
        more = to_data(more) if tag_of(more) else more
        if not isinstance(more, dict):
            raise ProgramError("TypeError: the argument after ** must be a dict")
        if len(spread) > len(parameters):
            raise ProgramError(
                f"TypeError: it takes {len(parameters)} arguments, and was given {len(spread)}"
            )
        for name, value in (*zip(parameters, spread, strict=False), *more.items()):
            if (name := (keywords or {}).get(name, name)) in given:
                raise ProgramError(f"TypeError: it was given the argument {name!r} twice")
            given[name] = value
        for lost in lost_in(given):
            raise ProgramError(f"TypeError: {shorten(lost, 60)} cannot be passed to a call; pass data")
        data: dict[str, Any] = to_data(given, schema)
        return data

    def _bounded(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """A template can name one value many times, so its size has to be checked."""
        values = {name: self._value(template) for name, template in args.items()}
        return dict(to_json(values, self._max_size * 2))

    def _value(self, template: Any) -> Any:
        if isinstance(template, list):
            return list(map(self._value, template))
        if tag_of(template) == "latest":
            return self._latest(template["value"])
        if tag_of(template) == "copy":
            return self._value(template["value"])
        if isinstance(template, dict):
            return {key: self._value(item) for key, item in template.items()}
        if not isinstance(template, str) or "${" not in template:
            return template
        found = references.find(template)
        if len(found) == 1 and found[0].text == template:
            return self._follow(found[0])
        return references.fill_text(template, lambda reference: str(to_data(self._follow(reference))))

    def _latest(self, templates: Sequence[Any]) -> Any:
        values, missing = [], None
        for template in templates:
            try:
                values.append(self._value(template))
            except UnboundError as error:
                missing = error
        if missing and not values:
            raise missing
        value = values[0]
        for later in values[1:]:
            value = applied(value, later)
        return value

    def _follow(self, reference: references.Reference) -> Any:
        name, path = reference.name, list(reference.path)
        task = None if name in (references.INPUTS, references.ITEM) else self._find(name)
        if name in self._bound:
            value = self._bound[name]
            if name == references.INPUTS:
                value = self._once(name, lambda: from_data(self._bound[name]))
        elif task is None or task["status"] != "completed":
            is_call = task is not None and not holds_variables(task)
            raise UnboundError(((task and is_call and task["binds"]) or path or [name])[0])
        elif holds_variables(task):
            value = task["result"]
        else:
            value = self._once(name, lambda: result_value(task))
        if task is not None and holds_variables(task) and path:
            if path[0] not in value:
                raise UnboundError(path[0])
            value = value[path.pop(0)]
        for key in path:
            value = part_of(value, key)
        return value

    def _once(self, name: str, make: Callable[[], Any]) -> Any:
        if name not in self._roots:
            self._roots[name] = make()
        return self._roots[name]
