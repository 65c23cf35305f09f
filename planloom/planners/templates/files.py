"""Loads templates from YAML, JSON and Python files."""

import os
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from planloom.errors import InputError, PlanError
from planloom.files.document import read_document
from planloom.files.plans import placed
from planloom.planners.templates.keys import known_keys
from planloom.planners.templates.template import Template, read_template
from planloom.plans.plan import PLAN_FORMAT, Fault, Location
from planloom.tasks.spelling import fold

_OneSource = Template | Mapping[str, Any] | str | os.PathLike[str]
TemplateSource = _OneSource | Iterable[_OneSource]

_DATA_SUFFIXES = (".yaml", ".yml", ".json", ".jsonc")


def load_templates(path: str | os.PathLike[str]) -> list[Template]:
    """Read templates from a YAML or JSON file, a folder of those, or a Python file with a `templates` list.

    A Python file is run, so it is loaded only when it is named, never as part of a folder.

    Raises:
        InputError: With the file, the line and the cause of each fault.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: There is no such file or folder of templates.")
    if not path.is_dir():
        return _distinct(_run(path) if path.suffix.lower() == ".py" else _read(path))
    templates: list[Template] = []
    faults: list[str] = []
    for file in sorted(path.iterdir()):
        if file.suffix.lower() in _DATA_SUFFIXES and not file.name.startswith((".", "~")):
            try:
                templates += _read(file)
            except InputError as error:
                faults += error.faults if isinstance(error, PlanError) else [str(error)]
    if faults:
        raise PlanError(faults)
    if not templates:
        raise InputError(f"{path}: The folder holds no .yaml or .json file. Name a Python file directly.")
    return _distinct(templates)


def gather(source: TemplateSource) -> list[Template]:
    """The templates in any form that a planner takes."""
    many = isinstance(source, Iterable) and not isinstance(source, str | Mapping)
    items: Any = source if many else [source]
    templates: list[Template] = []
    for item in items:
        templates += load_templates(item) if isinstance(item, str | os.PathLike) else [read_template(item)]
    return _distinct(templates)


def _read(path: Path) -> list[Template]:
    document = read_document(path)
    data = document.data
    listed: Location = ()
    if isinstance(data, dict) and (key := next((key for key in data if fold(key) == "templates"), None)):
        around: list[Fault] = []
        version = known_keys(data, ("templates", "version"), (), around).get("version", PLAN_FORMAT)
        if str(version) != str(PLAN_FORMAT):
            around.append(Fault.at(("version",), f"'version' is {version}; this release reads {PLAN_FORMAT}"))
        if around:
            raise placed(document, around)
        data, listed = data[key], (key,)
    if not data:
        raise PlanError([f"{document.place(listed)}: the file lists no templates"])
    entries: list[tuple[Location, Any, str]]
    if isinstance(data, list):
        entries = [((*listed, index), item, "") for index, item in enumerate(data)]
    elif listed and isinstance(data, dict):
        entries = [((*listed, name), item, name) for name, item in data.items()]
    else:
        entries = [(listed, data, path.stem)]
    templates: list[Template] = []
    faults: list[str] = []
    for within, item, name in entries:
        try:
            templates.append(read_template(item, name))
            templates[-1].source = document.place(within)
        except PlanError as error:
            faults += placed(document, error.faults, within).faults
    if faults:
        raise PlanError(faults)
    return templates


def _run(path: Path) -> list[Template]:
    try:
        listed = runpy.run_path(str(path)).get("templates")
        templates = [read_template(item) for item in listed] if isinstance(listed, list | tuple) else []
    except PlanError as error:
        raise PlanError(f"{path}: {fault}" for fault in error.faults) from error
    except Exception as error:
        raise InputError(f"{path}: Running the file raised {type(error).__name__}: {error}") from error
    if not templates:
        raise InputError(f"{path}: The file has no list named 'templates', or the list is empty.")
    for template in templates:
        template.source = template.source or str(path)
    return templates


def _distinct(templates: list[Template]) -> list[Template]:
    seen: dict[str, Template] = {}
    for template in templates:
        if (first := seen.get(template.name)) is not None:
            places = f" ({first.source} and {template.source})" if first.source and template.source else ""
            raise InputError(f"Two templates are named {template.name!r}{places}. Rename one.")
        seen[template.name] = template
    return templates
