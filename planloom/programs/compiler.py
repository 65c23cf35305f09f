"""Compiles a program to tasks."""

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from planloom.errors import PlanError
from planloom.programs import names
from planloom.programs.builder import Builder, reference
from planloom.programs.parsing import fault, parse, snippet
from planloom.programs.record import Binding, bindings
from planloom.programs.refusals import refusals
from planloom.programs.rewriting import adapted
from planloom.programs.sharing import Sharing
from planloom.programs.statements import Lowering
from planloom.programs.values import SHARED, tag_of
from planloom.programs.vocabulary import (
    ANSWER,
    ASK,
    BUILTINS,
    IN_SANDBOX,
    SLEEP,
    Signature,
    Vocabulary,
    ask_option,
)
from planloom.tasks import references
from planloom.tasks.records import Patch, TaskRecord


def compile_program(
    source: str, tools: Mapping[str, Signature], owners: Collection[str], earlier: Mapping[str, TaskRecord]
) -> list[Patch]:
    """The program's tasks, with ids that none of the `earlier` tasks has, whose variables it may use.

    Raises:
        PlanError: It cannot be compiled. Each fault names its line.
    """
    program = parse(source)
    vocabulary = Vocabulary(tools, owners)
    known = {references.INPUTS: Binding(reference(references.INPUTS))} | bindings(earlier.values())
    if faults := refusals(program, vocabulary, known):
        raise PlanError(faults)
    program = adapted(program, vocabulary, known)
    together: dict[str, list[str]] = {}
    for name, binding in known.items():
        if binding.group is not None:
            together.setdefault(binding.group, []).append(name)
    sharing = Sharing(program, vocabulary, _helpers(program, known), known, together.values())
    builder = Builder(source, vocabulary, sharing, earlier)
    lowering = Lowering(builder)
    at = program[0] if program else None
    try:
        _take_over(builder, program, known)
        for at in program:
            lowering.lower([at])
    except RecursionError:
        builder.refuse(at or ast.Pass(), "it nests too deeply; split it into several statements")
    if builder.faults:
        raise PlanError(builder.faults)
    if not builder.order.tasks:
        raise PlanError([fault(1, "the program does nothing; call a tool, or write answer(text)")])
    return builder.order.tasks


@dataclass
class _Assumed:
    python_name: str
    parameters: Sequence[str]
    keywords: Mapping[str, str] = field(default_factory=dict)
    side_effects: bool | None = None


def compile_alone(source: str) -> list[Patch]:
    """Compile a program whose tools are not known yet, taking every unknown function for one."""
    module = ast.Module(parse(source), [])
    own = {*BUILTINS, *IN_SANDBOX, ASK, ANSWER, SLEEP, *_helpers(module.body, {})}
    calls = [node for node in ast.walk(module) if isinstance(node, ast.Call)]
    parameters = [f"argument {n + 1}" for n in range(max((len(call.args) for call in calls), default=0))]
    words = {word for call in calls if (word := names.called(call)) and word not in own}
    for listing in (
        part for call in calls if names.called(call) == ASK for part in ask_option(call, "tools", 3)
    ):
        words |= {
            str(getattr(item, "id", getattr(item, "value", "")))
            for item in getattr(listing, "elts", [listing])
        }
    return compile_program(source, {word: _Assumed(word, parameters) for word in words}, (), {})


def _helpers(program: Sequence[ast.stmt], known: Mapping[str, Binding]) -> dict[str, list[names.Function]]:
    """The functions that each name may stand for. A name that is imported has none."""
    saved = [binding.value["value"] for binding in known.values() if tag_of(binding.value) == "definition"]
    helpers: dict[str, list[names.Function]] = {}
    for node in ast.walk(ast.Module([*program, *ast.parse("\n".join(saved)).body], [])):
        if definition := names.defined(node):
            helpers.setdefault(definition[0], []).append(definition[1])
        elif isinstance(node, ast.alias):
            helpers.setdefault(node.asname or node.name, [])
    return helpers


def _take_over(builder: Builder, program: Sequence[ast.stmt], known: Mapping[str, Binding]) -> None:
    """Bind the variables of earlier plans. Those that were or will be saved together pass through code.

    One that the program does not change in place is copied under another name, so that a later program still finds
    it with the rest of its group.
    """
    used = {*builder.sharing.needs(*program), *builder.sharing.slots}
    moved: dict[str, list[ast.stmt]] = {}
    copies: dict[str, str] = {}
    for name, binding in known.items():
        if name not in used:
            continue
        if binding.group is None and not builder.is_shared([name]):
            builder.bind(name, binding.template)
            continue
        old = f"{SHARED}_{binding.group}" if binding.group else builder.temporary()
        builder.bind(old, binding.template)
        new = name if builder.is_shared([name]) else copies.setdefault(name, builder.temporary())
        moved.setdefault(builder.sharing.slots.get(name, old), []).extend(
            snippet(program[0], f"NAME = OLD[{name!r}]" if binding.group else "NAME = OLD", NAME=new, OLD=old)
        )
    for statements in moved.values():
        builder.compute(statements, "variables")
    for name, copy in copies.items():
        builder.variables[name] = builder.variables[copy]
