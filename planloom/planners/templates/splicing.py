"""Finds where a template would make a user's free text a part of SQL or code."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from planloom.planners.templates.slots import Slot
from planloom.plans.plan import Fault, Location
from planloom.programs.record import holds_variables
from planloom.tasks import references
from planloom.tasks.records import Patch

_CODE_ARGS = ("sql", "code", "command", "script")
_REMEDY = "pass it as a parameter, or give it a 'type' of number, 'choices' or a 'regex'"


def inputs_in(value: Any, every: Iterable[str] = ()) -> list[str]:
    """The inputs that a value refers to. A reference to them all stands for `every`."""
    paths = [found.path for found in references.find(value) if found.name == references.INPUTS]
    return [str(name) for path in paths for name in path[:1] or every]


def faults(tasks: Sequence[Patch], slots: Mapping[str, Slot]) -> Iterator[Fault]:
    open_slots = [name for name, slot in slots.items() if slot.is_open]
    carried: dict[str, list[str]] = {}  # The inputs that each of a program's computations draws on.

    def drawn_on(value: Any) -> list[str]:
        through = (name for found in references.find(value) for name in carried.get(found.name, ()))
        return list(dict.fromkeys([*inputs_in(value, open_slots), *through]))

    for at, task in _walk(tasks):
        if holds_variables(task):
            drawn = drawn_on([task.get("args"), task.get("for_each"), task.get("subtasks")])
            supplied = (task.get("block") or {}).get("state"), (task.get("block") or {}).get("item")
            carried.setdefault(task["id"], drawn)
            carried |= {name: drawn for name in supplied if name}
            continue
        if "line" in task:
            carried[references.ITEM] = drawn_on(task.get("for_each"))
        for key in _CODE_ARGS:
            code = (task.get("args") or {}).get(key)
            if not isinstance(code, str | dict) or _is_one_input(code):
                continue
            for name in (name for name in drawn_on(code) if name in open_slots):
                problem = f"the slot {name!r} takes any text, which would become part of the {key}; {_REMEDY}"
                if "line" in task:
                    yield Fault.at(("program",), f"line {task['line']}: {problem}")
                elif isinstance(code, str):
                    yield Fault.at((*at, "args", key), f"task {task['id']!r}: {problem}")


def _is_one_input(code: Any) -> bool:
    """The author who passes a slot as the whole of the code means the user to write it."""
    return [found.text for found in references.find(code) if found.name == references.INPUTS] == [code]


def _walk(tasks: Sequence[Patch], at: Location = ("tasks",)) -> Iterator[tuple[Location, Patch]]:
    for index, task in enumerate(tasks):
        yield (*at, index), task
        if isinstance(task.get("subtasks"), list):
            yield from _walk(task["subtasks"], (*at, index, "subtasks"))
