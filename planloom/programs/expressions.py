"""Takes the calls out of an expression, and leaves one that only computes."""

import ast
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from planloom.programs import names
from planloom.programs.builder import Builder
from planloom.programs.calls import add_call
from planloom.programs.names import Comprehension, called
from planloom.programs.parsing import expression, snippet
from planloom.programs.refusals import STOPS_EARLY, calls_per_item
from planloom.programs.vocabulary import ASK, ask_option

Node = TypeVar("Node", bound=ast.AST)

# These are parts of an expression, and have no value of their own.
_PARTS = (ast.Starred, ast.FormattedValue, ast.JoinedStr, ast.keyword, ast.Slice, ast.Attribute)


class Statements(Protocol):
    """Branches and loops inside an expression are compiled as the statements that they stand for."""

    def lower(self, statements: Sequence[ast.stmt]) -> None: ...

    def loop_over(self, node: ast.For, *, in_parallel: bool) -> None: ...


class Expressions:
    def __init__(self, builder: Builder, statements: Statements) -> None:
        self._builder, self._statements = builder, statements
        self._calls_in = builder.vocabulary.calls_in

    def hoist(self, node: ast.expr, variable: str | None = None) -> ast.expr:
        """Add a task for each call. If one task gives the whole value, it is bound to `variable`."""
        if not self._calls_in(node):
            return node
        if isinstance(node, ast.Call) and self._builder.vocabulary.is_call(node):
            return add_call(self._builder, self.hoist_operands(node), variable)
        if isinstance(node, ast.IfExp) and self._calls_in(node.body, node.orelse):
            code = "if TEST:\n NAME = YES\nelse:\n NAME = NO"
            return self._through(node, code, TEST=node.test, YES=node.body, NO=node.orelse)
        if isinstance(node, ast.BoolOp) and self._calls_in(*node.values[1:]):
            test = "if NAME" if isinstance(node.op, ast.And) else "if not NAME"
            steps = [f"{test}: NAME = V{index}" for index in range(1, len(node.values))]
            values = {f"V{index}": value for index, value in enumerate(node.values)}
            return self._through(node, "\n".join(["NAME = V0", *steps]), **values)
        if isinstance(node, Comprehension):
            node.generators[0].iter = self.hoist(node.generators[0].iter)
            return self._comprehension(node, variable) if self._calls_in(node) else node
        if isinstance(node, ast.Call) and called(node) in STOPS_EARLY and node.args:
            first = node.args[0]
            if isinstance(first, ast.GeneratorExp) and calls_per_item(first, self._builder.vocabulary):
                node.args[1:] = map(self.hoist, node.args[1:])
                return self._search(node, first)
        return self.hoist_operands(node)

    def hoist_operands(self, node: Node) -> Node:
        builder = self._builder
        operands = [operand for operand in _operands(node) if operand is not getattr(node, "func", None)]
        if isinstance(node, ast.Call) and builder.vocabulary.is_own(node, ASK):
            options = [*ask_option(node, "returns", 2), *ask_option(node, "tools", 3)]
            operands = [operand for operand in operands if operand not in options]
        elif isinstance(node, ast.Call) and self._calls_in(node.func) and not isinstance(node.func, _PARTS):
            operands.insert(0, node.func)
        elif isinstance(node, ast.AugAssign):
            self._check_target(node)
        has_changes = bool(builder.writes(*operands))
        inside = ast.walk(node) if has_changes else ()
        holders = {child: part for part in inside for child in ast.iter_child_nodes(part)}
        hoisted: dict[ast.AST, ast.expr] = {}
        evaluated: list[ast.expr] = []
        target = node.target if isinstance(node, ast.AugAssign) else None
        in_target = len(list(_operands(target))) if target else 0
        last_act = max((index for index, part in enumerate(operands) if self._stands(part)), default=-1)
        for index, operand in enumerate(operands):
            if target and 0 < in_target == index <= last_act:
                _replace(target, hoisted.get)
                evaluated = [expression(node, ast.unparse(target))]
            if index <= last_act and self._calls_in(operand):
                self._rehearse(evaluated)
                evaluated = []
            value = self.hoist(operand)
            if has_changes and self._must_precede(
                taken := _as_taken(holders[operand], operand, value), operands[index + 1 :]
            ):
                if builder.in_try:
                    self._rehearse(evaluated)
                    evaluated = []
                value = self._through(value, "NAME = VALUE", VALUE=taken)
                if isinstance(field := holders[operand], ast.FormattedValue):
                    field.conversion = -1
            hoisted[operand] = value
            evaluated.append(value)
        _replace(node, hoisted.get)
        return node

    def _acts_in_try(self, node: ast.AST) -> bool:
        """Whether it has a call that must wait until it is certain that Python would make it."""
        builder = self._builder
        return builder.in_try and not all(map(builder.vocabulary.only_reads, self._calls_in(node)))

    def _stands(self, node: ast.AST) -> bool:
        """Whether making its calls does something that a handler would see."""
        changes = self._builder.in_try and self._calls_in(node) and self._builder.writes(node)
        return bool(changes) or self._acts_in_try(node)

    def _rehearse(self, values: Sequence[ast.expr]) -> None:
        """Try what Python evaluates before a side effect, or a handler would take the call for one not made."""
        tried = [
            ast.copy_location(ast.Expr(value), value)
            for value in values
            if not isinstance(value, ast.Name | ast.Constant | ast.GeneratorExp)
            if "__print" not in self._builder.sharing.needs(value)
        ]
        if tried:
            self._builder.rehearse(tried)

    def _check_target(self, node: ast.AugAssign) -> None:
        """Python reads the target of `+=` before the right side, and here it is read after the calls."""
        sharing = self._builder.sharing
        changed = names.binds(node.value)
        if not isinstance(node.target, ast.Name):
            changed += sharing.changed(node.value)
        if set(changed).intersection([*names.binds(node.target), *sharing.needs(node.target)]):
            self._builder.refuse(
                node, "its right side changes its left; work the right out on an earlier line"
            )

    def _must_precede(self, value: ast.expr, later: Sequence[ast.expr]) -> bool:
        """Whether it matters that this is evaluated before the calls that follow it."""
        builder = self._builder
        if not self._calls_in(*later):
            return False
        if isinstance(value, ast.Name):
            return value.id in names.binds(*later)
        if builder.in_try and builder.writes(value):  # The change stands even if a call then fails.
            return True
        ours, theirs = (set(builder.slots(builder.sharing.needs(*nodes))) for nodes in ([value], later))
        return bool(ours.intersection(builder.writes(*later)) or theirs.intersection(builder.writes(value)))

    def _through(self, node: ast.expr, code: str, **parts: ast.expr) -> ast.expr:
        """Compile statements that leave the value of `node` in the variable NAME."""
        name = self._builder.temporary(like=node)
        self._statements.lower(snippet(node, code, NAME=name, **parts))
        return expression(node, "NAME", NAME=name)

    def _comprehension(self, node: Comprehension, variable: str | None) -> ast.expr:
        calls, in_parallel = self._calls_in(node), not self._acts_in_try(node)
        if (
            in_parallel
            and not self._calls_in(*node.generators)
            and not self._builder.writes(node)
            and all(self._calls_in(call) == [call] for call in calls)
            and not any(self._is_conditional(part) for top in names.elements(node) for part in ast.walk(top))
        ):
            return self._for_each(node, calls, variable)
        name = self._builder.temporary(like=node)
        self._rename_targets(node)
        first, *others = node.generators
        each = (
            node.elt
            if not isinstance(node, ast.DictComp)
            else expression(node, "K, V", K=node.key, V=node.value)
        )
        if others:
            each = ast.copy_location(ast.ListComp(each, others), node)
        add = snippet(node, f"NAME.{'extend' if others else 'append'}(EACH)", NAME=name, EACH=each)
        self._statements.lower(snippet(node, "NAME = []", NAME=name))
        self._statements.loop_over(_as_loop(node, first, add), in_parallel=in_parallel)
        forms: dict[type, str] = {ast.DictComp: "{__k: __v for __k, __v in NAME}", ast.SetComp: "{*NAME}"}
        return expression(node, forms.get(type(node), "NAME"), NAME=name)

    def _is_conditional(self, node: ast.AST) -> bool:
        if isinstance(node, ast.IfExp):
            return bool(self._calls_in(node.body, node.orelse))
        if isinstance(node, ast.BoolOp):
            return bool(self._calls_in(*node.values[1:]))
        return isinstance(node, Comprehension) and bool(calls_per_item(node, self._builder.vocabulary))

    def _for_each(self, node: Comprehension, calls: Sequence[ast.Call], variable: str | None) -> ast.expr:
        """Each call is made once for every item, so each is one `for_each`."""
        builder = self._builder
        if isinstance(node, ast.ListComp | ast.GeneratorExp) and node.elt is calls[0]:
            return add_call(builder, calls[0], variable, node.generators)
        lists = [add_call(builder, call, None, node.generators) for call in calls]
        results = {call: builder.temporary() for call in calls}
        _replace(node, lambda part: expression(part, "NAME", NAME=results[part]) if part in results else None)
        row = f"({''.join(f'{name}, ' for name in names.targets(node))})"
        rows = ast.copy_location(ast.ListComp(expression(node, row), node.generators), node)
        code = f"[0 for {row}, {', '.join(results.values())} in __zip(ROWS, *LISTS)]"
        paired = expression(node, code, ROWS=rows, LISTS=ast.List(lists, ast.Load()))
        assert isinstance(paired, ast.ListComp)
        node.generators = paired.generators
        return node

    def _search(self, call: ast.Call, node: ast.GeneratorExp) -> ast.expr:
        """`any`, `all` and `next` stop at the first item that settles them, and so do their calls."""
        word = called(call)
        name = self._builder.temporary(like=node)
        self._rename_targets(node)
        tests = {"any": "if EACH:\n NAME = [0]\n break", "all": "if not EACH:\n NAME = [0]\n break"}
        body = snippet(node, tests.get(word or "", "NAME = [EACH]\nbreak"), NAME=name, EACH=node.elt)
        for generator in reversed(node.generators):
            body = [_as_loop(node, generator, body), *snippet(node, "if NAME: break", NAME=name)]
        self._statements.lower([*snippet(node, "NAME = []", NAME=name), body[0]])
        if word != "next":
            return expression(node, "NAME != []" if word == "any" else "NAME == []", NAME=name)
        call.args[0] = expression(node, "NAME", NAME=name)
        return call

    def _rename_targets(self, node: Comprehension) -> None:
        """A comprehension's variables are its own, and a loop's are not."""
        builder = self._builder
        renamed = {name: builder.temporary(like=node, word=f"{name}_") for name in names.targets(node)}
        for name in renamed.values():
            builder.save_with(renamed, name)
        first = node.generators[0]
        inside = [first.target, *first.ifs, *node.generators[1:], *names.elements(node)]
        callees = {call.func for call in self._calls_in(*inside)}
        for part in (part for top in inside for part in ast.walk(top) if part not in callees):
            if isinstance(part, ast.Name):
                part.id = renamed.get(part.id, part.id)
            elif isinstance(part, ast.arg):
                part.arg = renamed.get(part.arg, part.arg)


def _as_loop(at: ast.AST, generator: ast.comprehension, body: list[ast.stmt]) -> ast.For:
    for test in reversed(generator.ifs):
        body = snippet(at, "if TEST: BODY", TEST=test, BODY=body)
    [loop] = snippet(
        at, "for TARGET in ITEMS: BODY", TARGET=generator.target, ITEMS=generator.iter, BODY=body
    )
    assert isinstance(loop, ast.For)
    return loop


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    """The values that a node is made of, in the order in which Python evaluates them."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Assign):
        children = [node.value, *node.targets]
    elif isinstance(node, ast.Dict):
        children = [part for pair in zip(node.keys, node.values, strict=True) for part in pair if part]
    elif isinstance(node, ast.IfExp | ast.BoolOp):  # The rest may not be evaluated at all.
        children = children[:2] if isinstance(node, ast.BoolOp) else children[:1]
    for child in children:
        if isinstance(child, _PARTS) or isinstance(getattr(child, "ctx", None), ast.Store):
            yield from _operands(child)
        elif isinstance(child, ast.expr):
            yield child


def _as_taken(holder: ast.AST, operand: ast.expr, value: ast.expr) -> ast.expr:
    """`*`, `**` and an f-string read what is in a value at once, so a later change to it does not show."""
    if isinstance(holder, ast.Starred):
        return expression(operand, "[*VALUE]", VALUE=value)
    if (isinstance(holder, ast.keyword) and holder.arg is None) or (
        isinstance(holder, ast.Dict) and (None, operand) in zip(holder.keys, holder.values, strict=True)
    ):
        return expression(operand, "{**VALUE}", VALUE=value)
    if isinstance(holder, ast.FormattedValue) and (holder.conversion != -1 or not holder.format_spec):
        field = ast.copy_location(ast.FormattedValue(value, holder.conversion, None), operand)
        return ast.copy_location(ast.JoinedStr([field]), operand)
    return value


def _replace(root: ast.AST, swap: Callable[..., ast.expr | None]) -> None:
    class Swapper(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return swap(node) or self.generic_visit(node)

    Swapper().generic_visit(root)
