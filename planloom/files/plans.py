"""Plan files: YAML, JSON or Python, read with the place of every fault."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from planloom.errors import PlanError
from planloom.files.document import Document, read_document
from planloom.files.source import read_source
from planloom.plans.plan import Location, Plan, read_plan
from planloom.programs.compiler import compile_alone
from planloom.tasks.spelling import fold
from planloom.tasks.task import SPELLING

_MAX_PROGRAM_BYTES = 20_000_000  # Well above the limit on a program, whose error says more.


def load_plan(path: str | os.PathLike[str]) -> Plan:
    """Read a plan file, to pass as `tasks_context`. Its tools and references are checked when it runs.

    A file whose name ends in `.py` holds a program, and any other YAML or JSON.

    Raises:
        InputError: The file cannot be read, or is not a plan. The message gives the line and the cause.
    """
    if os.fspath(path).lower().endswith(".py"):
        return _load_program(path)
    document = read_document(path)
    plan, faults = read_plan(document.data)
    if not faults and not plan.tasks and not plan.program:
        raise PlanError([f"{document.place(())}: the plan has no tasks; list them under 'tasks'"])
    if faults:
        raise placed(document, faults)
    return plan


def _load_program(path: str | os.PathLike[str]) -> Plan:
    source = read_source(Path(path), _MAX_PROGRAM_BYTES).text
    try:
        compile_alone(source)
    except PlanError as error:
        raise PlanError(f"{os.fspath(path)}: {fault}" for fault in error.faults) from None
    return Plan(program=source)


def placed(document: Document, faults: Iterable[str], within: Location = ()) -> PlanError:
    """Put its file, line and column before each fault. `within` is where the plan starts in the document."""
    return PlanError(
        f"{document.place(_as_written(document.data, (*within, *getattr(fault, 'location', ()))))}: {fault}"
        for fault in faults
    )


def _as_written(data: Any, location: Location) -> Location:
    """Follow a location through the keys as the file spells them."""
    found: list[str | int] = []
    for part in location:
        if isinstance(data, dict) and isinstance(part, str):
            keys = [key for key in data if key == part] or [key for key in data if _means(key, part)]
            if not keys:
                break
            part = keys[0]
        elif part == "tasks" and isinstance(data, list):  # The file is a bare list of tasks.
            continue
        elif not (isinstance(data, list) and isinstance(part, int) and part < len(data)):
            break
        found.append(part)
        data = data[part]
    return tuple(found)


def _means(key: str, name: str) -> bool:
    return (
        fold(key) == fold(name)
        or SPELLING.field_of(key) == name
        or (name == "tasks" and fold(key) in ("steps", "plan"))
    )
