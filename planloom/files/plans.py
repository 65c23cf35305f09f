"""Plan files: YAML or JSON, read with the place of every fault."""

import os
from collections.abc import Iterable
from typing import Any

from planloom.errors import PlanError
from planloom.files.document import Document, read_document
from planloom.plans.plan import Location, Plan, read_plan
from planloom.tasks.spelling import fold
from planloom.tasks.task import SPELLING


def load_plan(path: str | os.PathLike[str]) -> Plan:
    """Read a plan file, to pass as `tasks_context`. Its tools and references are checked when it runs.

    Raises:
        InputError: The file cannot be read, or is not a plan. The message gives the line and the cause.
    """
    document = read_document(path)
    plan, faults = read_plan(document.data)
    if not faults and not plan.tasks:
        raise PlanError([f"{document.place(())}: the plan has no tasks; list them under 'tasks'"])
    if faults:
        raise placed(document, faults)
    return plan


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
