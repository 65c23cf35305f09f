"""Says in the sandbox's Python what a program says in CPython's."""

import ast
import contextlib
import copy
from collections.abc import Collection, Sequence
from typing import Any

from planloom.programs import names
from planloom.programs.gaps import kinds_with
from planloom.programs.names import called, method
from planloom.programs.parsing import expression, snippet
from planloom.programs.refusals import STOPS_EARLY
from planloom.programs.vocabulary import EXCEPTIONS, IN_SANDBOX, MODULES, Vocabulary

_TYPES_WITH_METHODS = ("str", "list", "dict", "set")
# With no import to say which, `datetime` is taken for the class as often as for the module.
_OF_THE_DATETIME_CLASS = ("now", "today", "strptime", "fromisoformat", "fromtimestamp", "combine")
_CLASS_METHODS = ("fromkeys", "maketrans")
_REGEX_METHODS = ("search", "match", "findall", "finditer", "sub")
MENDED_IMPORTS = {"from json import loads": "__loads"} | {
    f"from re import {name}": f"lambda *args, **named: __regex({name!r}, re, *args, **named)"
    for name in _REGEX_METHODS
}
_AS_TEXT = "lambda __value: str(__verbatim(__value))"
_GIVE_A_LIST = ("zip", "enumerate", "reversed", "map", "filter")


def adapted(program: list[ast.stmt], vocabulary: Vocabulary, earlier: Collection[str]) -> list[ast.stmt]:
    """The program without the forms that the sandbox lacks. `earlier` holds the names that it starts with."""
    module = ast.Module(program, [])
    bound = {*earlier, *names.binds(*(node for node in program if not isinstance(node, ast.Import)))}
    functions = {found[0] for node in ast.walk(module) if (found := names.defined(node))}
    _keep_places(module)
    _Adapter({*IN_SANDBOX} - vocabulary.callable - functions, bound, vocabulary).visit(module)
    return module.body


def _keep_places(module: ast.Module) -> None:
    """The sandbox's `zip` and its like give a list, from which `next` would take the first item every time."""
    nodes = list(ast.walk(module))
    stepped = {
        ast.unparse(node.args[0])
        for node in nodes
        if isinstance(node, ast.Call) and called(node) == "next" and node.args
    }
    for node in nodes:
        if (
            isinstance(node, ast.Assign)
            and called(node.value) in _GIVE_A_LIST
            and ast.unparse(node.targets[0]) in stepped
        ):
            node.value = expression(node, "__iter(ITEMS)", ITEMS=node.value)


class _Adapter(ast.NodeTransformer):
    def __init__(self, provided: Collection[str], bound: Collection[str], vocabulary: Vocabulary) -> None:
        self._provided, self._bound, self._vocabulary = provided, bound, vocabulary

    def visit_Import(self, node: ast.Import) -> Any:
        given = set(MODULES).difference(self._bound)
        node.names = [alias for alias in node.names if alias.asname or alias.name not in given]
        return node if node.names else snippet(node, "pass")

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> Any:
        node.annotation = None
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is None:
            return snippet(node, "pass")
        return self.visit(snippet(node, "TARGET = VALUE", TARGET=node.target, VALUE=node.value)[0])

    def visit_Assert(self, node: ast.Assert) -> Any:
        self.generic_visit(node)
        node.msg = node.msg and expression(node, "__text(WHY)", WHY=node.msg)
        return node

    def visit_Delete(self, node: ast.Delete) -> Any:
        self.generic_visit(node)
        written = []
        for target in node.targets:
            assert isinstance(target, ast.Subscript)
            if isinstance(target.slice, ast.Slice):
                target.ctx = ast.Store()
                written += snippet(node, "TARGET = []", TARGET=target)
            else:
                written += snippet(node, "WHOLE.pop(KEY)", WHOLE=target.value, KEY=target.slice)
        return written

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = node.value.id if isinstance(node.value, ast.Name) else None
        if (owner, node.attr) == ("json", "loads"):
            return expression(node, "__loads")
        if owner == "datetime" and owner not in self._bound and node.attr in _OF_THE_DATETIME_CLASS:
            return expression(node, f"datetime.datetime.{node.attr}")
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        # In the sandbox a method can only be called, and only on a value.
        for keyword in node.keywords:
            if keyword.arg == "key" and (called(node) in ("sorted", "min", "max") or method(node) == "sort"):
                keyword.value = _as_lambda(keyword.value)
        if called(node) in ("map", "filter") and len(node.args) == 2:
            node.args[0] = _as_lambda(node.args[0])
        has_owner = bool(node.args) and not isinstance(node.args[0], ast.Starred)
        if isinstance(node.func, ast.Attribute) and self._is_unbound(node.func) and has_owner:
            node.func.value = node.args.pop(0)
        if called(node) in EXCEPTIONS and called(node) not in self._bound and node.args:
            text = ast.copy_location(ast.Call(expression(node, "__text"), node.args, []), node)
            node.args = [text]  # There an exception holds one text, and nothing else.
        if isinstance(node.func, ast.Attribute) and (name := node.func.attr) in _REGEX_METHODS:
            node.args = [expression(node, repr(name)), node.func.value, *node.args]
            node.func = expression(node, "__regex")
        elif method(node) == "strptime":
            node.func, node.args = expression(node, "__strptime"), [self.visit(node.func).value, *node.args]
        elif method(node) == "fromisoformat":
            node.func, node.args = expression(node, "__fromiso"), [self.visit(node.func).value, *node.args]
        elif method(node) == "today" and not node.args:
            node.func, node.args = expression(node, "__today_as"), [self.visit(node.func).value]
        elif "timedelta" in (called(node), method(node)) and not self._vocabulary.is_call(node):
            node.func, node.args = expression(node, "__timedelta"), [node.func, *node.args]
        elif attribute := self._asked_for(node):  # The sandbox's own `hasattr` sees no methods.
            node.func = expression(node, "__hasattr")
            node.args.append(expression(node, repr(kinds_with(attribute))))
        if called(node) in self._provided:
            node.func = expression(node, f"__{called(node)}")
        return self.generic_visit(node)

    def _asked_for(self, node: ast.Call) -> str | None:
        """The attribute that the call names, if it is to the built-in `hasattr`."""
        if called(node) != "hasattr" or "hasattr" in self._bound or self._vocabulary.is_call(node):
            return None
        word = getattr(node.args[1], "value", None) if len(node.args) == 2 else None
        return word if isinstance(word, str) else None

    def _is_unbound(self, node: ast.Attribute) -> bool:
        owner = node.value.id if isinstance(node.value, ast.Name) else None
        return owner in _TYPES_WITH_METHODS and owner not in self._bound and node.attr not in _CLASS_METHODS


def _as_lambda(node: ast.expr) -> ast.expr:
    if not isinstance(node, ast.Attribute) or (isinstance(node.value, ast.Name) and node.value.id in MODULES):
        return node
    if any(isinstance(part, ast.Call) for part in ast.walk(node)):
        return node
    return expression(node, "lambda __value: METHOD(__value)", METHOD=node)


class _Handlers(ast.NodeTransformer):
    """Each handler notes what it caught, as that may be no fault of the data but something the sandbox lacks."""

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        self.generic_visit(node)
        node.type, node.name = node.type or expression(node, "BaseException"), node.name or "__caught"
        node.body[:0] = snippet(node, "__note(NAME)", NAME=node.name)
        return node


class _Generators(ast.NodeTransformer):
    """The sandbox makes a list of a generator, which would evaluate items that CPython never gets to."""

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if called(node) in STOPS_EARLY and node.args and isinstance(first := node.args[0], ast.GeneratorExp):
            node.args[0] = _lazy(first)
        elif called(node) == "next" and node.args:  # What zip, enumerate and reversed give is a list too.
            node.args[0] = expression(node, "__iter(ITEMS)", ITEMS=node.args[0])
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        self.generic_visit(node)
        if isinstance(node.value, ast.GeneratorExp):
            node.value = expression(node, "__iter(ITEMS)", ITEMS=node.value)
        return node


class _Texts(ast.NodeTransformer):
    """JSON text arrives parsed. Where it is put into text, it must be spelled as it came, and not as Python would."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        match node:
            case ast.FormattedValue(conversion=conversion) if conversion in (-1, ord("s")):
                node.value = _verbatim(node.value)
            case ast.Call(func=ast.Name("str" | "format" as taker), args=[value]):
                node.args = [_verbatim(value, taker)]
            case ast.Call(func=ast.Name("map"), args=[ast.Name("str"), _]):
                node.args[0] = expression(node, _AS_TEXT)
            case ast.Call(func=ast.Attribute(layout, "format")):
                node.func, node.args = expression(node, "__verbatim_format"), [layout, *node.args]
            case ast.BinOp(ast.Constant(str(text)), ast.Mod(), values) if "%(" not in text:
                if isinstance(values, ast.Tuple):
                    values.elts = list(map(_verbatim, values.elts))
                else:
                    node.right = _verbatim(values)
        return node


class _TextsAsWritten(ast.NodeTransformer):
    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return expression(node, "str") if ast.unparse(node) == _AS_TEXT else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if called(node) == "__verbatim_format":
            node.func = expression(node, "LAYOUT.format", LAYOUT=node.args.pop(0))
        return node.args[0] if called(node) == "__verbatim" else node


def with_plain_texts(code: str) -> str:
    """Saved code without what `_Texts` added, for a person to read or for the compiler to take again."""
    with contextlib.suppress(SyntaxError):  # A later Python may have saved it.
        return ast.unparse(_TextsAsWritten().visit(ast.parse(code))) if "__verbatim" in code else code
    return code


def _may_make_text(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.FormattedValue | ast.Mod)
        or called(node) in ("str", "format", "map")
        or method(node) == "format"
    )


def _verbatim(node: ast.expr, taker: str = "") -> ast.expr:
    is_spread = isinstance(node, ast.Starred)
    return node if is_spread else expression(node, f"__verbatim(VALUE, {taker})", VALUE=node)


def _lazy(node: ast.GeneratorExp) -> ast.expr:
    if names.binds(node):  # A lambda would keep the names of := to itself.
        return expression(node, "__iter(ITEMS)", ITEMS=node)
    first = node.generators[0]
    items, first.iter = first.iter, expression(node, "[__item]")
    each = ast.copy_location(ast.ListComp(node.elt, node.generators), node)
    return expression(node, "__lazily(lambda __item: EACH, ITEMS)", EACH=each, ITEMS=items)


def to_code(statements: Sequence[ast.stmt]) -> str:
    """The statements as text. Where they span lines, a comment gives each one's line in the program."""
    module = ast.Module(list(statements), [])
    if any(map(_may_make_text, ast.walk(module))):
        module = _Texts().visit(copy.deepcopy(module))
    if any(isinstance(node, ast.GeneratorExp) or called(node) == "next" for node in ast.walk(module)):
        module = _Generators().visit(copy.deepcopy(module))
    if any(isinstance(node, ast.ExceptHandler) for node in ast.walk(module)):
        module = _Handlers().visit(copy.deepcopy(module))
    code = ast.unparse(module)
    written = [node for node in ast.walk(module) if isinstance(node, ast.stmt)]
    if len({node.lineno for node in written}) == 1:
        return code
    lines = code.split("\n")
    again = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.stmt))
    for number, line in {new.lineno: old.lineno for old, new in zip(written, again, strict=True)}.items():
        if '"""' not in lines[number - 1] and "'''" not in lines[number - 1]:  # It may end inside a string.
            lines[number - 1] += f"  # line {line}"
    return "\n".join(lines)
