"""Checks a plan file against the tools before anything runs, with the place of every fault."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from planloom.calls.toolbox import prepare_tools
from planloom.cli.console import Exit, reserved_stdout, say
from planloom.cli.options import Options
from planloom.cli.toolkit import Toolkit, open_toolkit
from planloom.display.mermaid import to_mermaid
from planloom.display.terminal import print_plan
from planloom.display.text import count, exact
from planloom.errors import InputError, PlanError
from planloom.files.document import Document, read_document
from planloom.files.plans import placed
from planloom.files.source import Spot, read_source
from planloom.kinds import KINDS
from planloom.options import Limits
from planloom.plans.checks import Rules, checked_plan, count_tasks
from planloom.plans.plan import Fault, Plan, read_plan
from planloom.programs.compiler import compile_alone
from planloom.programs.vocabulary import Vocabulary
from planloom.state.admission import is_unfinished
from planloom.tasks.records import TaskRecord
from planloom.tasks.references import find
from planloom.tasks.spelling import fold, suggest

_FLAG_FOR = {
    "read_file": "--files",
    "write_file": "--files",
    "list_files": "--files",
    "run_python": "--python",
}
_MAX_BYTES = 20_000_000


def read_plan_file(path: Path) -> Document:
    """A file whose name ends in `.py` is read as a plan with that program. It is never run as Python."""
    if not _is_python(path):
        return read_document(path)
    source = read_source(path, _MAX_BYTES)
    if not source.text.strip():
        raise InputError(f"{source.name}: The file is empty: it holds no program. Check that it was saved.")
    return Document(path, {"program": source.text}, source, lambda: Spot(0))


def _is_python(path: Path) -> bool:
    return path.suffix.lower() == ".py"


def _placed(document: Document, faults: Iterable[str]) -> PlanError:
    """A program's faults name their own line, and the places of its tasks are not in the file."""
    if _is_python(document.path):
        return PlanError(f"{document.path}: {fault}" for fault in faults)
    if read_plan(document.data)[0].program is not None:
        faults = (Fault.at(("program",), fault) if fault.startswith("line ") else fault for fault in faults)
    return placed(document, faults)


def checked_file(
    document: Document,
    kit: Toolkit,
    inputs: Mapping[str, Any],
    *,
    has_model: bool,
    earlier: Sequence[TaskRecord] = (),
) -> Plan:
    """The agent would find the same faults, but without their places, and only after a run had been saved."""
    if _holds_templates(document.data):
        raise placed(document, ["this file holds templates; give it to --templates, with a goal"])
    rules = _rules(kit, has_model=has_model, inputs=inputs, earlier={task["id"]: task for task in earlier})
    try:
        plan = checked_plan(document.data, rules)
    except PlanError as error:
        raise _placed(document, map(_with_flag, error.faults)) from None
    if not any(map(is_unfinished, plan.tasks)):
        raise placed(document, ["the plan has no tasks to run; list them under 'tasks'"])
    _warn_of_unused(inputs, plan)
    return plan


def _rules(kit: Toolkit, **more: Any) -> Rules:
    return Rules(KINDS, prepare_tools(kit.tools), Limits().max_tasks, Limits().max_depth, **more)


def _with_flag(fault: str) -> str:
    """Add the flag that mends a fault, where there is one."""
    remedies = {f"unknown tool {tool!r}": flag for tool, flag in _FLAG_FOR.items()}
    remedies |= {"needs the input": "--input KEY=VALUE", "needs a model": "--model", "no model": "--model"}
    remedies["needs a list"] = "--input 'KEY:=[1, 2]'"
    flag = next((flag for words, flag in remedies.items() if words in fault), None)
    return Fault.at(getattr(fault, "location", ()), f"{fault} (use {flag})") if flag else fault


def _warn_of_unused(inputs: Mapping[str, Any], plan: Plan) -> None:
    """A misspelt --input would otherwise give a confident report on the default value."""
    paths = [found.path for found in find([plan.tasks, plan.answer]) if found.name == "inputs"]
    known = {str(path[0]) for path in paths if path} | plan.inputs.keys()
    for name in inputs.keys() - known if all(paths) else ():
        say(
            f"Warning: the plan does not refer to the input {name!r}; {suggest(name, sorted(known), 'inputs')}"
        )


def warn_of_unused_in_templates(inputs: Mapping[str, Any], path: str) -> None:
    from planloom.planners.templates import load_templates

    plans = [template.plan(dict.fromkeys(template.slots, "")) for template in load_templates(path)]
    for plan in plans:
        plan.tasks = compile_alone(plan.program) if plan.program else plan.tasks
    known = {name: "" for plan in plans for name in plan.inputs}
    _warn_of_unused(inputs, Plan([[plan.tasks, plan.answer] for plan in plans], inputs=known))


def check(options: Options, file: Path, inputs: dict[str, Any], *, mermaid: bool) -> Exit:
    with reserved_stdout() as out, open_toolkit(options) as kit:
        document = None if file.is_dir() else read_plan_file(file)
        if document is None or _holds_templates(document.data) or _defines_templates(document, kit):
            plans = _checked_templates(file, kit)
            verdict = count(len(plans), "valid template")
        else:
            plans = {"": checked_file(document, kit, inputs, has_model=True)}
            size = count(count_tasks(plans[""].tasks), "task")
            verdict = "a valid program" if plans[""].program else f"a valid plan of {size}"
        for name, plan in plans.items():
            if name:
                say(f"\n{'%% ' if mermaid else ''}Template {exact(name)}", out)
            if mermaid:
                say(to_mermaid(plan), out)
            else:
                print_plan(plan, out)
        say(f"{file}: {verdict}.")
    return Exit.COMPLETED


def _holds_templates(data: Any) -> bool:
    keys = (
        key for item in (data if isinstance(data, list) else [data]) if isinstance(item, dict) for key in item
    )
    return any(fold(key) in ("templates", "patterns", "slots") for key in keys)


def _defines_templates(document: Document, kit: Toolkit) -> bool:
    """Loading templates runs the file, so one that calls a tool or `answer`, as a program does, is never loaded."""
    if not _is_python(document.path):
        return False
    try:
        nodes = list(ast.walk(ast.parse(document.data["program"])))
    except (SyntaxError, RecursionError, MemoryError):
        return False
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    is_program = any(map(Vocabulary(prepare_tools(kit.tools)).is_call, nodes))
    return not (is_program or names.isdisjoint(("templates", "*")))


def _checked_templates(path: Path, kit: Toolkit) -> dict[str, Plan]:
    """Loading checks all but the tools."""
    from planloom.planners.templates import load_templates

    plans: dict[str, Plan] = {}
    faults: list[str] = []
    rules = _rules(kit)
    for template in load_templates(path):
        try:
            plans[template.name] = template._checked(template.plan(dict.fromkeys(template.slots, "")), rules)
        except PlanError as error:
            faults += (
                f"{template.source}: template {template.name!r}: {_with_flag(f)}" for f in error.faults
            )
    if faults:
        raise PlanError(faults)
    return plans
