"""Which names a piece of code reads and binds, by Python's rules of scope."""

import ast
from collections.abc import Iterator

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Function = ast.FunctionDef | ast.Lambda


def reads(*nodes: ast.AST) -> list[ast.Name]:
    """The uses of names from outside, those in the bodies of functions included."""
    return [name for node in nodes for name in _reads(node)]


def read_names(*nodes: ast.AST) -> list[str]:
    return list(dict.fromkeys(name.id for name in reads(*nodes)))


def _reads(node: ast.AST) -> Iterator[ast.Name]:
    if isinstance(node, ast.Name):
        if isinstance(node.ctx, ast.Load):
            yield node
    elif isinstance(node, Function):
        body = body_of(node)
        own = {*parameters(node), *binds(*body)}
        yield from reads(*node.args.defaults, *filter(None, node.args.kw_defaults))
        yield from (name for name in reads(*body) if name.id not in own)
    elif isinstance(node, Comprehension):
        own = set(targets(node))
        first = node.generators[0]
        yield from _reads(first.iter)
        rest = [*first.ifs, *node.generators[1:], *elements(node)]
        yield from (name for name in reads(*rest) if name.id not in own)
    elif isinstance(node, ast.AnnAssign):
        yield from reads(node.target, *filter(None, [node.value]))
    else:
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield node.target
        yield from reads(*ast.iter_child_nodes(node))


def binds(*nodes: ast.AST) -> list[str]:
    """The names that the code may give a value, in its own scope."""
    return list(dict.fromkeys(name for node in nodes for name in _binds(node)))


def _binds(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.FunctionDef | ast.ExceptHandler) and node.name:
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name
    if isinstance(node, ast.comprehension):
        yield from binds(*node.ifs)
    elif not isinstance(node, Function):
        for child in ast.iter_child_nodes(node):
            yield from _binds(child)


def parameters(function: Function) -> list[str]:
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]


def body_of(function: Function) -> list[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else list(function.body)


def targets(node: Comprehension) -> list[str]:
    return binds(*(generator.target for generator in node.generators))


def elements(node: Comprehension) -> list[ast.expr]:
    return [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]


def called(node: ast.AST) -> str | None:
    """The name that a call is made to, if it is a call to a plain name."""
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def method(node: ast.AST) -> str | None:
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None


def defined(node: ast.AST) -> tuple[str, Function] | None:
    """The name and the function, if the statement is `def name` or `name = lambda`."""
    if isinstance(node, ast.FunctionDef):
        return node.name, node
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
        [first, *others] = node.targets
        if isinstance(first, ast.Name) and not others:
            return first.id, node.value
    return None
