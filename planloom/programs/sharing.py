"""Finds the variables that may be changed through one another, as `a` is by `b = a; b.append(1)`.

Each task saves its own copy of what it binds, and copies are right only while nothing tells them apart. The
variables found here are saved together instead. Finding too many costs speed, and never changes the meaning.
"""

import ast
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from planloom.errors import PlanError
from planloom.programs import names
from planloom.programs.limits import MAX_COMPILE_SECONDS
from planloom.programs.names import Comprehension, Function, called, method
from planloom.programs.parsing import fault
from planloom.programs.values import SHARED
from planloom.programs.vocabulary import MODULES, Vocabulary

_STORING = {"append", "extend", "insert", "add", "update", "setdefault"}
_CHANGING = _STORING | {"pop", "popitem", "remove", "discard", "clear", "sort", "reverse", "subtract"}
_CHANGING |= {"difference_update", "intersection_update", "symmetric_difference_update"}
_TO_SCALARS = {"len", "str", "int", "float", "bool", "round", "abs", "any", "all", "repr", "range", "format"}
_TO_SCALARS |= {"isinstance", "type", "__loads", "__print", "__now", "__today"}
_TEXT_METHODS = {
    "join",
    "split",
    "splitlines",
    "strip",
    "lower",
    "upper",
    "replace",
    "format",
    "count",
    "index",
}
_COPYING = {"list", "sorted", "set", "frozenset", "tuple", "dict", "zip", "enumerate", "reversed", "sum"}
_HAS_NO_PARTS_THAT_RUN = (ast.Name, ast.Constant, ast.FunctionDef, ast.Lambda)
_NEW = ast.List | ast.Dict | ast.Set | ast.BinOp | Comprehension

Flows = dict[str, bool]
"""The variables whose objects a value may hold. True if it may hold the variable's own, and not just a part."""


class Sharing:
    def __init__(
        self,
        program: Sequence[ast.stmt],
        vocabulary: Vocabulary,
        helpers: Mapping[str, Sequence[Function]],
        earlier: Collection[str],
        together: Iterable[Collection[str]],
    ) -> None:
        self._shared: set[str] = set()
        self._tied: list[list[str]] = []
        """The names in each statement that changes something and may keep values aside while it makes calls."""
        self._deadline = time.thread_time() + MAX_COMPILE_SECONDS
        self._vocabulary, self._helpers = vocabulary, helpers
        self._modules = set(MODULES) - {*earlier, *names.binds(*program)}
        """A program may use a module's name, such as `math`, for a variable."""
        self._groups: dict[str, set[str]] = {}
        self._exposed: set[str] = set()
        """The variables whose own object another variable may reach."""
        self._lists: set[str] = set()
        """The variables so far that were given a list as written, or another of these."""
        self._scalars = _bound_only_to(program, _is_number_or_text) - set(earlier)
        for group in together:
            self._join(dict.fromkeys(group, True))
        for statement in program:  # A link that is made after the last change does no harm.
            self._follow(statement)
        self._check_names(program)
        self.slots = self._slots(self._shared - {*helpers, *self._modules})
        """The name under which each shared variable is saved. Those that cannot reach each other have their own."""

    def _slots(self, shared: set[str]) -> dict[str, str]:
        for tied in self._tied:
            self._join(dict.fromkeys(shared.intersection(tied), False))
        numbers: dict[object, int] = {}
        groups = {name: id(self._groups[name]) if name in self._groups else name for name in sorted(shared)}
        return {name: f"{SHARED}{numbers.setdefault(group, len(numbers))}" for name, group in groups.items()}

    def _check_names(self, program: Sequence[ast.stmt]) -> None:
        """A helper is saved as its source, on its own, so a variable of the same name could not stay linked."""
        nodes = [node for statement in program for node in _own_nodes(statement)]
        lambdas = {node.targets[0] for node in nodes if isinstance(node, ast.Assign) and names.defined(node)}
        faults = [
            fault(node, f"{node.id} also names a helper or an import; give the variable another name")
            for node in nodes
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node not in lambdas
            if node.id in self._helpers and node.id in self._shared
        ]
        if faults:
            raise PlanError(faults)

    def is_helper(self, name: str) -> bool:
        return name in self._helpers

    def needs(self, *nodes: ast.AST) -> list[str]:
        """The names that the code reads, itself or through its helpers."""
        if time.thread_time() > self._deadline:  # Every step of the compiler passes through here.
            problem = (
                f"compiling it takes more than {MAX_COMPILE_SECONDS} s; write a shorter, plainer program"
            )
            raise PlanError([fault(nodes[0] if nodes else 1, problem)])
        found = names.read_names(*nodes)
        seen = set(found)
        for name in found:  # It grows as it is read.
            more = [other for other in names.read_names(*self._helpers.get(name, ())) if other not in seen]
            found += more
            seen.update(more)
        return found

    def changed(self, *nodes: ast.AST) -> list[str]:
        """The variables whose values the code may change in place."""
        found = [name for node in nodes for target in self._targets(node) for name in self.flows(target)]
        if any(map(self._changes_through_a_function, nodes)):
            found += self.needs(*nodes)
        return list(dict.fromkeys(found))

    def flows(self, node: ast.AST | None) -> Flows:
        if node is None or _is_scalar(node) or self._vocabulary.is_call(node):
            return {}
        if isinstance(node, ast.Name):
            helper = self.needs(node) if node.id in self._helpers else [node.id]
            return {} if node.id in self._modules else dict.fromkeys(helper, True)
        if isinstance(node, ast.Subscript | ast.Starred | ast.Attribute):
            return self._parts(node.value)
        if isinstance(node, ast.BinOp):
            return _merged(self._parts(node.left), self._parts(node.right))
        if isinstance(node, ast.IfExp):
            return _merged(self.flows(node.body), self.flows(node.orelse))
        if isinstance(node, ast.Dict):
            return _merged(*map(self.flows, node.values))
        if isinstance(node, ast.Lambda):
            return dict.fromkeys(self.needs(node), True)
        if isinstance(node, Comprehension):
            found = self.flows(names.elements(node)[-1])
            for generator in reversed(node.generators):
                if [found.pop(name) for name in names.binds(generator.target) if name in found]:
                    found = _merged(found, self._parts(generator.iter))
            return found
        if isinstance(node, ast.Call):
            helper_or_owner = self.flows(node.func) if method(node) or called(node) in self._helpers else {}
            return _merged(helper_or_owner, self._arguments(node))
        return _merged(*map(self.flows, ast.iter_child_nodes(node)))

    def _arguments(self, call: ast.Call) -> Flows:
        takes_items = called(call) in _COPYING or method(call) in ("extend", "update")
        takes_items |= called(call) in ("min", "max") and len(call.args) == 1
        keys = 1 if method(call) in ("get", "setdefault", "pop", "insert") else 0
        orders = called(call) in ("sorted", "min", "max")
        return _merged(
            *map(self._parts if takes_items else self.flows, call.args[keys:]),
            *(self.flows(named.value) for named in call.keywords if not (orders and named.arg == "key")),
        )

    def _parts(self, node: ast.AST) -> Flows:
        return dict.fromkeys(self.flows(node), False) if isinstance(node, ast.Name) else self.flows(node)

    def _follow(self, statement: ast.stmt) -> None:
        for node in _own_nodes(statement):
            if isinstance(node, ast.Assign):
                for target in node.targets:
                    self._assign(target, node.value)
                if len(node.targets) > 1 and not _is_number_or_text(node.value):
                    self._join(_merged(*map(self.flows, node.targets)))
            elif isinstance(node, ast.NamedExpr):
                self._assign(node.target, node.value)
            elif isinstance(node, ast.AugAssign) and not self._rebinds(node):
                self._join(_merged(self._parts(node.target), self._parts(node.value)))
            elif isinstance(node, ast.For):
                self._assign(node.target, ast.Subscript(node.iter, ast.Constant(0)))
            elif isinstance(node, Comprehension) and (
                self.changed(node) or _told_apart(node) or names.binds(node)
            ):
                for generator in node.generators:
                    self._assign(generator.target, ast.Subscript(generator.iter, ast.Constant(0)))
            elif method(node) in _STORING:
                assert isinstance(node, ast.Call)
                self._join(_merged(self.flows(node.func), self._arguments(node)))
        changed = [
            name
            for target in self._targets(statement)
            if not isinstance(target, ast.Name) or target.id in self._exposed
            for name in self.flows(target)
        ]
        changed += [name for loop in _own_nodes(statement) for name in self._changed_and_rebound(loop)]
        changed += [name for operand in _told_apart(statement) for name in self.flows(operand)]
        if self._changes_through_a_function(statement):
            changed += [*self.needs(statement), *names.binds(statement)]
            self._join(dict.fromkeys(changed, True))
        for name in changed:
            self._shared |= self._groups.get(name, {name})
        if changed and self._vocabulary.calls_in(statement):
            self._tied.append([*self.needs(statement), *names.binds(statement)])

    def _changed_and_rebound(self, loop: ast.AST) -> set[str]:
        """A `for` holds on to its list, as a second name would. `queue += more` may be either kind of change."""
        if not (isinstance(loop, ast.For) and isinstance(loop.iter, ast.Name)):
            return set()
        return {loop.iter.id}.intersection(names.binds(loop), self.changed(*loop.body))

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(value, ast.List | ast.ListComp) or getattr(value, "id", None) in self._lists:
            self._lists.update([target.id] if isinstance(target, ast.Name) else [])
        if (
            isinstance(target, ast.Tuple)
            and isinstance(value, ast.Tuple)
            and len(target.elts) == len(value.elts)
        ):
            for pair in zip(target.elts, value.elts, strict=True):
                self._assign(*pair)
        elif isinstance(target, ast.Tuple | ast.List) and _may_repeat(value):
            self._join(_merged(self.flows(value), self.flows(target)))
        elif sources := self.flows(value):
            own = (
                self._parts(target) if isinstance(target, ast.Name) and _is_new(value) else self.flows(target)
            )
            self._join(_merged(sources, own, dict.fromkeys(names.binds(target), not _is_new(value))))

    def _join(self, flows: Flows) -> None:
        flows = {name: whole for name, whole in flows.items() if name not in self._scalars}
        self._exposed.update(name for name, whole in flows.items() if whole)
        group: set[str] = max(
            (self._groups.setdefault(name, {name}) for name in flows), key=len, default=set()
        )
        for name in flows:
            if (other := self._groups[name]) is not group:
                group |= other
                self._groups.update(dict.fromkeys(other, group))

    def _targets(self, root: ast.AST) -> Iterator[ast.expr]:
        """The expressions whose objects are changed in place."""
        for node in _own_nodes(root):
            if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
                yield node.value
            elif isinstance(node, ast.AugAssign) and not self._rebinds(node):
                yield node.target
            elif isinstance(node, ast.Call):
                if isinstance(node.func, ast.Attribute) and node.func.attr in _CHANGING:
                    yield node.func.value
                elif called(node) == "next" and node.args and isinstance(node.args[0], ast.Name):
                    yield node.args[0]

    def _rebinds(self, node: ast.AugAssign) -> bool:
        """Whether `x += y` makes a new value, as it does of numbers and text."""
        if isinstance(node.target, ast.Name) and node.target.id in self._scalars:
            return True
        if getattr(node.target, "id", None) in self._lists:  # A list takes the letters of a text.
            return False
        return isinstance(node.op, ast.Add | ast.Sub) and _is_number_or_text(node.value)

    def _changes_through_a_function(self, root: ast.AST) -> bool:
        if names.defined(root):
            return False
        functions: list[Function] = [node for node in ast.walk(root) if isinstance(node, ast.Lambda)]
        if self._helpers:
            used = (helper for name in self.needs(root) for helper in self._helpers.get(name, ()))
            functions += [node for helper in used for node in ast.walk(helper) if isinstance(node, Function)]
        for function in functions:
            body = names.body_of(function)
            fresh = _bound_only_to(body, _is_new) - set(names.parameters(function))
            for target in (target for part in body for target in self._targets(part)):
                if not (isinstance(target, ast.Name) and target.id in fresh):
                    return True
        return False


def _own_nodes(root: ast.AST) -> list[ast.AST]:
    """The nodes that run when `root` does, which leaves out the bodies of functions."""
    nodes = [root]
    for node in nodes:  # It grows as it is read.
        if not isinstance(node, _HAS_NO_PARTS_THAT_RUN):
            nodes.extend(ast.iter_child_nodes(node))
    return nodes


def _told_apart(root: ast.AST) -> list[ast.expr]:
    """The operands of `is`, which can tell an object from its copy."""
    found: list[ast.expr] = []
    for node in _own_nodes(root):
        if isinstance(node, ast.Compare) and any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            operands = [node.left, *node.comparators]
            found += [] if any(isinstance(operand, ast.Constant) for operand in operands) else operands
    return found


def _bound_only_to(code: Sequence[ast.AST], fits: Callable[[ast.AST], bool]) -> set[str]:
    """The names that are assigned, and only ever values that fit. `x += y` keeps a value's type."""
    nodes = [node for part in code for node in _own_nodes(part)]
    sound = {
        id(target): target
        for node in nodes
        if isinstance(node, ast.Assign) and len(node.targets) == 1 and fits(node.value)
        for target in node.targets
    }
    kept = {id(node.target) for node in nodes if isinstance(node, ast.AugAssign)}
    stores = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    others = {node.id for node in stores if id(node) not in sound and id(node) not in kept}
    return {node.id for node in stores if id(node) in sound} - others


def _is_number_or_text(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return _is_number_or_text(node.left) or _is_number_or_text(node.right)
    return isinstance(node, ast.Constant | ast.JoinedStr | ast.Compare | ast.UnaryOp) or called(node) in (
        _TO_SCALARS - {"__loads", "range"}
    )


def _is_scalar(node: ast.AST) -> bool:
    """Whether the value holds no object of any variable."""
    return _is_number_or_text(node) or called(node) in _TO_SCALARS or method(node) in _TEXT_METHODS


def _may_repeat(node: ast.AST) -> bool:
    """Whether it may hold one new object several times, as `[[]] * 2` does."""
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)


def _is_new(node: ast.AST) -> bool:
    """Whether the value is a container that nothing else has, whatever is in it."""
    is_slice = isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice)
    return isinstance(node, _NEW) or is_slice or called(node) in _COPYING or method(node) == "copy"


def _merged(*parts: Flows) -> Flows:
    merged: Flows = {}
    for part in parts:
        for name, whole in part.items():
            merged[name] = whole or merged.get(name, False)
    return merged
