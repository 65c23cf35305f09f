"""Finds the calls that can start while the rest of a program is still being written."""

import ast
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from planloom.errors import PlanError
from planloom.programs.names import called
from planloom.programs.parsing import parse
from planloom.programs.vocabulary import Signature, Vocabulary
from planloom.tasks.values import to_json

_Call = tuple[str, dict[str, Any]]
_ALWAYS_EVALUATED = (ast.Expr, ast.Assign, ast.List, ast.Tuple, ast.Dict, ast.Call, ast.Subscript)


def leading_calls(source: str, tools: Mapping[str, Signature], owners: Collection[str] = ()) -> list[_Call]:
    """The tool and arguments of each call that is certain to be made, and that nothing has to precede.

    These are the calls with literal arguments, to tools with no side effects, in the finished statements
    that come before any other call, branch or loop. The list only grows as `source` does.
    """
    vocabulary = Vocabulary(tools, owners)
    found: list[_Call] = []
    for statement in _finished(source):
        is_simple = isinstance(statement, ast.Expr | ast.Assign | ast.Import | ast.ImportFrom)
        if not is_simple or not all(map(vocabulary.only_reads, vocabulary.calls_in(statement))):
            break
        found += _certain(statement, vocabulary)
    return found


def _finished(source: str) -> list[ast.stmt]:
    lines = source.split("\n")[:-1]
    while lines:
        try:
            return parse("\n".join(lines))
        except PlanError as error:  # Most likely the last statement goes on in lines that are yet to come.
            faulty = int(error.faults[0].removeprefix("line ").partition(":")[0])
            lines = lines[: min(faulty, len(lines)) - 1]
    return []


def _certain(node: ast.AST, vocabulary: Vocabulary) -> Iterator[_Call]:
    if isinstance(node, ast.ListComp) and len(node.generators) == 1:
        yield from _for_each(node, vocabulary)
    elif isinstance(node, _ALWAYS_EVALUATED):
        for child in ast.iter_child_nodes(node):
            yield from _certain(child, vocabulary)
        yield from _as_written(node, vocabulary, {})


def _for_each(node: ast.ListComp, vocabulary: Vocabulary) -> Iterator[_Call]:
    [generator] = node.generators
    yield from _certain(generator.iter, vocabulary)
    if isinstance(generator.target, ast.Name) and isinstance(generator.iter, ast.List | ast.Tuple):
        for item in () if generator.ifs else generator.iter.elts:
            yield from _as_written(node.elt, vocabulary, {generator.target.id: item})


def _as_written(node: ast.AST, vocabulary: Vocabulary, items: Mapping[str, ast.expr]) -> Iterator[_Call]:
    if not isinstance(node, ast.Call) or (name := vocabulary.tools.get(called(node) or "")) is None:
        return
    tool = vocabulary.signatures[name]
    given = dict(zip(tool.parameters, node.args, strict=False))
    given |= {tool.keywords.get(item.arg, item.arg): item.value for item in node.keywords if item.arg}
    if len(given) != len(node.args) + len(node.keywords):
        return
    try:
        args = {
            key: ast.literal_eval(items.get(getattr(value, "id", ""), value)) for key, value in given.items()
        }
        json.dumps(args, allow_nan=False)
    except (ValueError, TypeError):
        return
    yield name, to_json(args)
