"""Forms that would run, but not as CPython runs them. Each is refused, with what to write in its place."""

import ast
from collections.abc import Iterator

from planloom.programs import names
from planloom.programs.names import called, method
from planloom.programs.vocabulary import Vocabulary

_Found = Iterator[tuple[ast.AST, str]]

_ITERATORS = ("iter", "zip", "enumerate", "reversed", "map", "filter")
_VIEWS = ("keys", "values", "items")
_RESIZING = ("append", "extend", "insert", "add", "pop", "popitem", "remove", "discard", "clear")
_REPEATING = ast.For | ast.While | names.Comprehension | names.Function


def differences(module: ast.Module, vocabulary: Vocabulary) -> _Found:
    nodes = list(ast.walk(module))
    yield from _iterators_used_again(module, nodes, vocabulary)
    stores = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    aliases = {node.asname for node in nodes if isinstance(node, ast.alias) and node.asname != node.name}
    own = {node.id for node in stores}
    for node in nodes:
        if isinstance(node, ast.For):
            yield from _resized_in_its_loop(node)
        elif isinstance(node, ast.Try) and vocabulary.calls_in(node):  # Its handlers go by the names written.
            for name in names.reads(*filter(None, (handler.type for handler in node.handlers))):
                is_class = any(name is handler.type for handler in node.handlers) or name.id[:1].isupper()
                if name.id in own or (name.id in aliases and is_class):
                    yield name, f"except cannot go by {name.id}; write the exceptions' own names there"
        elif definition := names.defined(node):
            yield from _changing_defaults(definition[1], stores)


def _iterators_used_again(module: ast.Module, nodes: list[ast.AST], vocabulary: Vocabulary) -> _Found:
    """Only `next` moves a saved iterator on, so any other use must be its last."""
    made = {
        target: node
        for node in nodes
        if isinstance(node, ast.Assign)
        and (isinstance(node.value, ast.GeneratorExp) or called(node.value) in _ITERATORS)
        and not vocabulary.is_call(node.value)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    if not made:
        return
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}

    def repeated_by(node: ast.AST) -> Iterator[ast.AST]:
        path = [node]
        while (node := parents.get(node, module)) is not module:
            first = node.generators[0] if isinstance(node, names.Comprehension) else node
            if isinstance(node, _REPEATING) and getattr(first, "iter", None) not in path:
                yield node
            path.append(node)

    def place(name: ast.Name) -> tuple[int, int]:
        parent = parents[name]
        if isinstance(parent, ast.Assign) and isinstance(name.ctx, ast.Store):
            return parent.end_lineno or 0, parent.end_col_offset or 0
        return name.lineno, name.col_offset

    words = {target.id for target in made}
    uses = [*names.reads(module), *(node for node in nodes if isinstance(getattr(node, "ctx", 0), ast.Store))]
    latest: dict[str, ast.Assign | None] = {}
    spent: set[ast.Assign] = set()
    for name in sorted((use for use in uses if isinstance(use, ast.Name) and use.id in words), key=place):
        if isinstance(name.ctx, ast.Store):
            latest[name.id] = made.get(name)
        elif source := latest.get(name.id):
            is_step = called(parents[name]) == "next"
            if source in spent or not (is_step or set(repeated_by(name)) <= set(repeated_by(source))):
                yield name, f"the iterator {name.id} is used more than once; make it a list with list(...)"
            elif not is_step:
                spent.add(source)


def _resized_in_its_loop(loop: ast.For) -> _Found:
    """A loop over `enumerate(items)` and the like takes its items at the start."""
    taken = set(_gone_through(loop.iter)) if isinstance(loop.iter, ast.Call) else set()
    for node in _before_another_round(loop.body) if taken else ():
        changed = _resized_by(node)
        if changed is not None and (text := ast.unparse(changed)) in taken:
            advice = f"loop over list({ast.unparse(loop.iter)}), or use while"
            yield node, f"the loop changes {text} while it goes through it; {advice}"


def _before_another_round(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """The nodes of a loop's body, but for the branches that end by leaving it."""
    for node in body if body and not isinstance(body[-1], ast.Break | ast.Return | ast.Raise) else ():
        if isinstance(node, ast.If):
            yield from ast.walk(node.test)
            yield from _before_another_round(node.body)
            yield from _before_another_round(node.orelse)
        else:
            yield from ast.walk(node)


def _resized_by(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.Attribute):
        return node.value if node.attr in _RESIZING else None
    if isinstance(node, ast.Subscript):
        return node.value if isinstance(node.ctx, ast.Del) else None
    return node.target if isinstance(node, ast.AugAssign) else None


def _gone_through(node: ast.expr) -> Iterator[str]:
    if not isinstance(node, ast.Call):
        yield ast.unparse(node)
    elif isinstance(node.func, ast.Attribute) and method(node) in _VIEWS:
        yield ast.unparse(node.func.value)
    elif called(node) in _ITERATORS and called(node) != "reversed":  # Removing from the back skips nothing.
        for argument in node.args:
            yield from _gone_through(argument)


def _changing_defaults(function: names.Function, stores: list[ast.Name]) -> _Found:
    """A helper is defined anew for each statement that uses it, and its defaults with it."""
    args = function.args
    positional = zip(reversed([*args.posonlyargs, *args.args]), reversed(args.defaults), strict=False)
    for parameter, default in (*positional, *zip(args.kwonlyargs, args.kw_defaults, strict=True)):
        if default is None or _stays_as_written(function, parameter.arg, default):
            continue
        used = names.read_names(default)
        is_rebound = any(name.id in used and name.lineno > (function.end_lineno or 0) for name in stores)
        if is_rebound or isinstance(default, ast.List | ast.Dict | ast.Set | names.Comprehension):
            yield default, "this default may change between calls; use None, or pass the value as an argument"


def _stays_as_written(function: names.Function, parameter: str, default: ast.expr) -> bool:
    """Whether the default holds only constants, and the helper only goes through it or looks things up in it."""
    parts = ast.iter_child_nodes(default)
    if isinstance(default, ast.Name) or not all(isinstance(part, ast.Constant | ast.Load) for part in parts):
        return False
    looked_at: list[ast.AST] = []
    for node in ast.walk(function):
        if isinstance(node, ast.For | ast.comprehension):
            looked_at.append(node.iter)
        elif isinstance(node, ast.Compare):
            looked_at += node.comparators
        elif isinstance(node, ast.Subscript):
            looked_at += [node.value] if isinstance(node.ctx, ast.Load) else []
        elif isinstance(node, ast.Attribute) and node.attr in ("get", *_VIEWS):
            looked_at.append(node.value)
    return all(node in looked_at for node in ast.walk(function) if getattr(node, "id", None) == parameter)
