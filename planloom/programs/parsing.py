"""Reads a program's text, within limits that keep the parser and the compiler safe."""

import ast
import sys
import textwrap
import warnings

from planloom.errors import PlanError
from planloom.programs.limits import MAX_NESTING, MAX_SOURCE

_FILE = "<program>"
_TOO_DEEP = f"it nests more than {MAX_NESTING} levels deep; split it into several statements"


def fault(node: ast.AST | int, message: str) -> str:
    return f"line {node if isinstance(node, int) else getattr(node, 'lineno', 1)}: {message}"


def unindented(source: str) -> str:
    """Only a program that is indented as a whole is touched, as `dedent` also empties blank lines in strings."""
    return textwrap.dedent(source) if source.lstrip("\r\n")[:1].isspace() else source


def parse(source: str) -> list[ast.stmt]:
    """The program's statements. Raises `PlanError`, with the line, if it cannot be read."""
    if len(source) > MAX_SOURCE:
        problem = f"the program passes the limit of {MAX_SOURCE:,} characters here; write less, or use a loop"
        raise PlanError([fault(source.count("\n", 0, MAX_SOURCE) + 1, problem)])
    # A pattern such as "\d" works, and is no reason to write to the application's log.
    warnings.filterwarnings("ignore", module=_FILE)
    try:
        tree = ast.parse(unindented(source), _FILE)
    except SyntaxError as error:
        raise PlanError([fault(error.lineno or 1, f"{error.msg}; {_advice(error)}")]) from None
    except ValueError as error:
        line = source.count("\n", 0, getattr(error, "start", max(source.find("\0"), 0))) + 1
        raise PlanError([fault(line, "it holds a character that is not text; leave that out")]) from None
    except (RecursionError, MemoryError):
        lengths = list(map(len, source.split("\n")))
        raise PlanError([fault(lengths.index(max(lengths)) + 1, _TOO_DEEP)]) from None
    level: list[ast.AST] = list(tree.body)
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if deep := [node for node in level if hasattr(node, "lineno")]:
        raise PlanError([fault(deep[0], _TOO_DEEP)])
    return tree.body


def _advice(error: SyntaxError) -> str:
    if error.msg.startswith("f-string") and sys.version_info < (3, 12):
        return "inside the braces of an f-string, use the other kind of quote and no backslash"
    return "write it as valid Python"


def snippet(at: ast.AST, code: str, **parts: ast.expr | list[ast.stmt] | str) -> list[ast.stmt]:
    """Statements that stand for the line of `at`. In `code`, a name in `parts` is a place for that part."""

    class Filler(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> object:
            part = parts.get(node.value.id) if isinstance(node.value, ast.Name) else None
            return part if isinstance(part, list) else self.generic_visit(node)

        def visit_Name(self, node: ast.Name) -> object:
            part = parts.get(node.id, node)
            return ast.copy_location(ast.Name(part, node.ctx), at) if isinstance(part, str) else part

    tree = ast.parse(code)
    for node in ast.walk(tree):
        ast.copy_location(node, at)
    Filler().visit(tree)
    return tree.body


def expression(at: ast.AST, code: str, **parts: ast.expr | str) -> ast.expr:
    [statement] = snippet(at, code, **parts)
    assert isinstance(statement, ast.Expr)
    return statement.value
