"""Turns statements into tasks. One that makes no call is a single computation, however much it holds."""

import ast
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from planloom.programs import names, values
from planloom.programs.builder import NEEDS_CODE, Builder, Guard, Variables, reference
from planloom.programs.calls import listed, unless_text
from planloom.programs.expressions import Expressions
from planloom.programs.limits import MAX_BLOCKS, MAX_ROUNDS
from planloom.programs.parsing import expression, snippet
from planloom.programs.rewriting import MENDED_IMPORTS, to_code
from planloom.programs.values import ELSE, ERROR, EXIT, THEN
from planloom.programs.vocabulary import ANSWER, SLEEP
from planloom.tasks import references
from planloom.tasks.records import Patch

_TEST = f"{THEN} = True if TEST else False\n{ELSE} = not {THEN}"
_BY_INDEX = """
INDEX = 0
SIZE = __len(ITEMS)
while INDEX < __length(ITEMS, SIZE):
    TARGET = __listed(ITEMS)[INDEX]
    INDEX += 1
    BODY
"""
_Branch = tuple[str, Sequence[ast.stmt]]
"""A reference that is true when the branch is taken, and its statements."""


class Lowering:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._calls_in = builder.vocabulary.calls_in
        self._expressions = Expressions(builder, self)

    def lower(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            if self._builder.guard is None:
                return
            written, guard = self._builder.writes(node), self._builder.guard
            leaves = self._answers([node]) or list(_jumps([node]))
            self._statement(node)
            # What follows needs no condition to keep it from running after a `raise`, as it waits for that.
            # With one, `redo` would take it for a use of the statement's value.
            if self._builder.guard is not None and not leaves:
                self._builder.guard = guard
            self._builder.tidy(node, written)

    def _statement(self, node: ast.stmt) -> None:
        builder = self._builder
        if isinstance(node, ast.If) and self._has_tasks(*node.body, *node.orelse):
            with builder.order.statement():
                test = builder.compute(snippet(node, _TEST, TEST=self._expressions.hoist(node.test)), "if")
            self._branches([(reference(test, THEN), node.body), (reference(test, ELSE), node.orelse)])
        elif isinstance(node, ast.For) and (self._calls_in(*node.body) or self._has_tasks(*node.orelse)):
            self.loop_over(node, in_parallel=False)
        elif isinstance(node, ast.While) and self._has_tasks(node):
            self._loop(node, {"rounds": MAX_ROUNDS})
        elif isinstance(node, ast.Try) and self._has_tasks(node):
            self._try(node)
        elif isinstance(node, ast.Assert) and node.msg and self._calls_in(node.msg):
            self.lower(snippet(node, "if not TEST: raise AssertionError(WHY)", TEST=node.test, WHY=node.msg))
        elif isinstance(node, ast.Break | ast.Continue):
            word = type(node).__name__.lower()
            builder.keep(node, word, {EXIT: word})
            builder.guard = None
        elif _is_definition(node):
            self._define(node)
        elif not isinstance(node, ast.Pass):
            with builder.order.statement():
                self._simple(node)

    def _has_tasks(self, *nodes: ast.stmt) -> bool:
        return bool(self._calls_in(*nodes) or list(_jumps(nodes))) or _defines(nodes)

    def _define(self, node: ast.stmt) -> None:
        """A function or an import is saved as its source, which each computation that uses it runs first."""
        code = {name: to_code([node]) for name in names.binds(node)}
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"from {node.module} import" if isinstance(node, ast.ImportFrom) else "import"
            for name, alias in ((alias.asname or alias.name, alias) for alias in node.names):
                mended = MENDED_IMPORTS.get(f"{start} {alias.name}")
                code[name] = f"{name} = {mended}" if mended else f"{start} {alias.name} as {name}"
        saved = {name: values.tagged("definition", references.escape(text)) for name, text in code.items()}
        self._builder.keep(node, next(iter(saved)), saved)

    def _simple(self, node: ast.stmt) -> None:
        builder, hoist = self._builder, self._expressions.hoist
        if isinstance(node, ast.Expr):
            self._expression(node)
        elif isinstance(node, ast.Assign) and (name := self._own_variable(node.targets)):
            original, node.value = node.value, hoist(node.value, name)
            if node.value is not original and getattr(node.value, "id", None) == name:
                return  # The call itself binds it.
            if (template := builder.template(node.value)) is NEEDS_CODE:
                builder.compute([node])
            else:
                builder.keep(node, "value" if name.startswith("__") else name, {name: template})
        else:
            if isinstance(node, ast.If):
                node.test = hoist(node.test)
            elif isinstance(node, ast.For):
                node.iter = hoist(node.iter)
            elif self._calls_in(node):
                self._expressions.hoist_operands(node)
            builder.compute([node])
            if isinstance(node, ast.Raise):
                builder.guard = None

    def _own_variable(self, targets: Sequence[ast.expr]) -> str | None:
        """The target's name, if it is one variable that is saved on its own."""
        is_plain = len(targets) == 1 and isinstance(targets[0], ast.Name)
        return None if not is_plain or self._builder.is_shared(found := names.binds(*targets)) else found[0]

    def _expression(self, node: ast.Expr) -> None:
        builder, call = self._builder, node.value
        for word, key in ((ANSWER, values.ANSWER), (SLEEP, values.SLEEP)):
            if isinstance(call, ast.Call) and builder.vocabulary.is_own(call, word):
                value = self._expressions.hoist(call.args[0] if call.args else call.keywords[0].value)
                if (template := builder.template(value)) is NEEDS_CODE:
                    code = snippet(node, "NAME = VALUE", NAME=(name := builder.temporary()), VALUE=value)
                    template = reference(builder.compute(code, f"{word}_args"), name)
                builder.keep(node, word, {key: template} | ({EXIT: word} if word == ANSWER else {}), "acts")
                builder.guard = None if word == ANSWER else builder.guard
                return
        node.value = value = self._expressions.hoist(call)
        if isinstance(value, ast.Call) and names.called(value) == "__print":
            template = builder.template(ast.List(value.args, ast.Load()))
            if template is not NEEDS_CODE:
                builder.keep(node, "print", {values.PRINTED: [template]}, "prints")
                return
        if not isinstance(value, ast.Constant) and not (isinstance(value, ast.Name) and value is not call):
            builder.compute([node])

    def _branches(self, branches: Sequence[_Branch]) -> None:
        """Add branches of which at most one is taken."""
        builder = self._builder
        variables = builder.variables
        ends: list[tuple[Guard, Variables]] = []
        for taken, statements in branches:
            builder.guard, builder.variables = (taken,), dict(variables)
            self.lower(statements)
            ends.append((builder.guard, builder.variables))
        builder.join(ends)

    def loop_over(self, node: ast.For, *, in_parallel: bool) -> None:
        builder = self._builder
        with builder.order.statement():
            items = node.iter = self._expressions.hoist(node.iter)
            changed = builder.slots(builder.sharing.changed(*node.body))
            grows = isinstance(items, ast.Name) and items.id in set(changed) - set(names.binds(node))
            is_live = builder.is_shared(builder.sharing.flows(items)) and (
                any(map(values.is_group, changed)) or builder.is_shared(names.binds(node.target, *node.body))
            )
            takes_text = all(builder.vocabulary.is_own(call, ANSWER) for call in self._calls_in(*node.body))
            if not grows and not is_live:
                for_each = listed(builder, items, "for", takes_text=takes_text)
        if grows or is_live:
            self._loop_by_index(node, items if grows else None, takes_text=takes_text)
            return
        is_quiet = all(map(builder.vocabulary.only_reads, self._calls_in(*node.body))) and not any(
            isinstance(part, ast.Break | ast.Raise | ast.Assert)
            for top in node.body
            for part in ast.walk(top)
        )
        self._loop(
            node,
            {"overlaps": True} if in_parallel or is_quiet else {},
            for_each,
            is_statement=not in_parallel,
        )

    def _loop_by_index(self, node: ast.For, items: ast.expr | None, *, takes_text: bool) -> None:
        """Go through a list that the body may change, or whose items it may."""
        builder = self._builder
        index, size = builder.temporary(), builder.temporary()
        if items is None:
            name = builder.temporary(like=node.iter)
            given = node.iter if takes_text else unless_text(node.iter)
            self.lower(snippet(node, "NAME = __listed(ITEMS)", NAME=name, ITEMS=given))
            items = expression(node, "NAME", NAME=name)
        *start, loop = snippet(
            node, _BY_INDEX, INDEX=index, SIZE=size, ITEMS=items, TARGET=node.target, BODY=node.body
        )
        assert isinstance(loop, ast.While)
        loop.orelse = node.orelse
        self.lower(start)
        self._loop(loop, {})

    def _loop(
        self,
        node: ast.For | ast.While,
        form: dict[str, Any],
        for_each: Any = None,
        *,
        is_statement: bool = True,
    ) -> None:
        builder = self._builder
        head = node.target if isinstance(node, ast.For) else node.test
        word = "for" if isinstance(node, ast.For) else "while"
        answers = self._answers(node.body)
        with self._block(node, word, [head, *node.body], form, holds_prints=is_statement) as task:
            if isinstance(node, ast.For):
                task["for_each"] = for_each
                name = self._own_variable([node.target]) or builder.temporary()
                item = builder.new_task(node, "each", code="", binds=[name])
                builder.order.start_from(item)
                builder.bind(name, reference(form.setdefault("item", item["id"]), name))
                if name not in names.binds(node.target):
                    self.lower(snippet(node, "TARGET = NAME", TARGET=node.target, NAME=name))
            elif not (isinstance(head, ast.Constant) and head.value):
                with builder.order.statement():
                    code = f"{THEN} = True if TEST else False\n{EXIT} = None if {THEN} else 'end'"
                    test = builder.compute(snippet(node, code, TEST=self._expressions.hoist(head)), "if")
                builder.guard = (reference(test, THEN),)
            self.lower(node.body)
        if node.orelse:
            ends = [(reference(task["id"], ELSE), node.orelse), (reference(task["id"], values.BROKE), [])]
            self._branches(ends)
        elif answers:
            builder.guard = (reference(task["id"], values.UNANSWERED),)

    def _try(self, node: ast.Try) -> None:
        builder = self._builder
        if node.finalbody:
            rest = ast.copy_location(ast.Try(node.body, node.handlers, node.orelse, []), node)
            self._finally(node, [rest] if node.handlers else node.body)
            return
        form = {"catches": [_exception_names(handler.type) for handler in node.handlers]}
        with self._block(node, "try", node.body, form) as task:
            self.lower(node.body)
        error = builder.temporary()
        builder.bind(error, reference(task["id"], ERROR))
        branches: list[_Branch] = [(reference(task["id"], THEN), node.orelse)]
        for index, handler in enumerate(node.handlers):
            for again in _bare_raises(handler.body):
                again.exc = expression(again, "NAME", NAME=error)
            named = snippet(handler, "NAME = ERROR", NAME=handler.name, ERROR=error) if handler.name else []
            branches.append((reference(task["id"], values.case(index)), [*named, *handler.body]))
        self._branches(branches)

    def _finally(self, node: ast.Try, body: Sequence[ast.stmt]) -> None:
        builder = self._builder
        with self._block(node, "try", body, {"catches": [["BaseException"]], "cleans_up": True}) as task:
            self.lower(body)
        error, went_on = builder.temporary(), builder.temporary()
        builder.bind(error, reference(task["id"], ERROR))
        builder.bind(went_on, reference(task["id"], THEN))
        builder.guard = (reference(task["id"], values.UNANSWERED),)
        self.lower(node.finalbody)
        if builder.guard is not None:
            code = snippet(node, f"if ERROR: raise ERROR\n{THEN} = WENT_ON", ERROR=error, WENT_ON=went_on)
            builder.guard = (reference(builder.compute(code, "finally"), THEN),)

    def _answers(self, body: Sequence[ast.stmt]) -> bool:
        return any(self._builder.vocabulary.is_own(call, ANSWER) for call in self._calls_in(*body))

    @contextlib.contextmanager
    def _block(
        self,
        node: ast.stmt,
        word: str,
        parts: Sequence[ast.AST],
        form: dict[str, Any],
        holds_prints: bool = True,
    ) -> Iterator[Patch]:
        """Add a task whose subtasks are those that are added meanwhile."""
        builder = self._builder
        if builder.depth == MAX_BLOCKS:
            builder.refuse(node, f"loops and try nest more than {MAX_BLOCKS} deep here; flatten them")
        carried = builder.writes(*parts)
        only_reads = all(map(builder.vocabulary.only_reads, self._calls_in(*parts))) and not any(
            isinstance(part, ast.Raise | ast.Assert) for top in parts for part in ast.walk(top)
        )
        # After a failure that is caught, the run goes on, and must not show what was printed ahead of it.
        must_wait = builder.in_try and "__print" in builder.sharing.needs(*parts)
        task = builder.new_task(node, word, block=form, args=builder.inputs(carried, carried), binds=carried)
        with builder.body(is_loop=word != "try") as order:
            state = builder.new_task(node, "variables", code="")
            order.start_from(state, is_late="overlaps" in form, holds_prints=holds_prints)
            form["state"] = state["id"]
            for name in carried:
                builder.bind(name, reference(state["id"], name))
            yield task
        task["subtasks"] = order.tasks
        # It need not wait for a variable that it only sets.
        read = {
            found.path[0] for found in references.find(_arguments(order.tasks)) if found.name == state["id"]
        }
        task["args"] = {name: template for name, template in task["args"].items() if name in read}
        builder.add(task, "acts" if not only_reads else "prints" if must_wait else "reads")
        builder.bind_outputs(task, task["args"])


def _arguments(tasks: Sequence[Patch]) -> list[Any]:
    return [[task.get("args"), _arguments(task.get("subtasks", ()))] for task in tasks]


def _is_definition(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom) or names.defined(node) is not None


def _defines(nodes: Iterable[ast.AST]) -> bool:
    """Whether the statements define a helper or import, outside any loop."""
    branching = ast.If | ast.Try | ast.ExceptHandler
    return any(
        _is_definition(node) or (isinstance(node, branching) and _defines(ast.iter_child_nodes(node)))
        for node in nodes
    )


def _jumps(nodes: Sequence[ast.AST]) -> Iterator[ast.stmt]:
    """Each `break` and `continue` that belongs to a loop around these statements."""
    for node in nodes:
        if isinstance(node, ast.Break | ast.Continue):
            yield node
        elif isinstance(node, ast.For | ast.While):
            yield from _jumps(node.orelse)
        elif isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
            yield from _jumps(list(ast.iter_child_nodes(node)))


def _bare_raises(nodes: Sequence[ast.AST]) -> Iterator[ast.Raise]:
    for node in nodes:
        if isinstance(node, ast.Raise) and node.exc is None:
            yield node
        elif isinstance(node, ast.stmt):
            yield from _bare_raises(list(ast.iter_child_nodes(node)))


def _exception_names(node: ast.expr | None) -> list[str]:
    if node is None:
        return ["BaseException"]
    if isinstance(node, ast.Tuple):
        return [name for part in node.elts for name in _exception_names(part)]
    return [ast.unparse(node).rpartition(".")[2]]
