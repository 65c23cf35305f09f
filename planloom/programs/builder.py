"""Collects a program's tasks, and knows at each point where every variable's value comes from."""

import ast
import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from planloom.programs import names
from planloom.programs.changes import saves_changes
from planloom.programs.order import Order, Role
from planloom.programs.parsing import fault
from planloom.programs.rewriting import to_code
from planloom.programs.sharing import Sharing
from planloom.programs.values import TAG, is_group, tagged
from planloom.programs.vocabulary import BUILTINS, MODULES, Vocabulary
from planloom.tasks import references
from planloom.tasks.records import Patch
from planloom.tasks.values import clean_text, shorten

NEEDS_CODE: Final[Any] = object()
"""In place of a template, for an expression that is more than literals and plain paths."""
_PLAIN_KEY = re.compile(r"[^\"'{}$\x00-\x1f]+")
_MAX_SOURCES = 8
_MAX_INLINED = 200

Guard = tuple[str, ...] | None
"""References, one of which is true when this point is reached. Empty if it always is, and `None` if never."""


@dataclass(frozen=True, order=True)
class Source:
    """One place where a variable may have got its value. The last that ran is the one that counts."""

    position: int
    template: Any = field(compare=False)
    literal: Any = field(default=NEEDS_CODE, compare=False)


Variables = dict[str, tuple[Source, ...]]


def reference(task_id: str, key: str | None = None) -> str:
    return f"${{{task_id}}}" if key is None else f"${{{task_id}.{key}}}"


class Builder:
    def __init__(self, source: str, vocabulary: Vocabulary, sharing: Sharing, taken: Iterable[str]) -> None:
        self.vocabulary, self.sharing = vocabulary, sharing
        self.faults: list[str] = []
        self.order = Order()
        self.variables: Variables = {}
        self.guard: Guard = ()
        self.depth = 0
        self.in_loop = self.in_try = False
        self._lines = re.split(r"\r\n?|\n", source)
        self._taken = {*taken, references.INPUTS, references.ITEM}
        self._uses = Counter[str]()
        self._count = itertools.count()

    def refuse(self, at: ast.AST, problem: str) -> None:
        self.faults.append(fault(at, problem))

    def temporary(self, *, like: ast.AST | None = None, word: str = "v") -> str:
        """A new variable, which is saved with the shared ones if the value `like` holds any of theirs."""
        name = f"__{word}{next(self._count)}"
        self.save_with(self.sharing.flows(like), name)
        return name

    def save_with(self, variables: Iterable[str], name: str) -> None:
        """Have a new variable saved with the first of these that is shared, if any is."""
        for slot in filter(None, map(self.sharing.slots.get, variables)):
            self.sharing.slots.setdefault(name, slot)

    def is_shared(self, variables: Iterable[str]) -> bool:
        return not self.sharing.slots.keys().isdisjoint(variables)

    def slots(self, variables: Iterable[str]) -> list[str]:
        """The names under which these variables are saved."""
        return list(dict.fromkeys(self.sharing.slots.get(name, name) for name in variables))

    def writes(self, *nodes: ast.AST) -> list[str]:
        changed = [name for name in self.slots(self.sharing.changed(*nodes)) if name in self.variables]
        return self.slots([*names.binds(*nodes), *changed])

    def new_task(self, at: ast.AST, name: str, **fields: Any) -> Patch:
        """A task with a fresh id, and its line."""
        wanted = task_id = re.sub(r"\W", "_", name)[:60]
        while task_id in self._taken:
            self._uses[wanted] += 1
            task_id = f"{wanted}_{self._uses[wanted] + 1}"
        self._taken.add(task_id)
        first: int = getattr(at, "lineno", 1)
        last = first if isinstance(getattr(at, "body", None), list) else getattr(at, "end_lineno", first)
        text = " ".join(line[:400].strip() for line in self._lines[first - 1 : min(last, first + 20)])
        return {"id": task_id, "line": first, "source": shorten(text, 200), **fields}

    def add(self, task: Patch, role: Role) -> str:
        """Add a task at the point reached. It runs only if the program gets there."""
        if self.guard and len(self.guard) == 1:
            task["when"] = {"value": self.guard[0], "op": "==", "to": True}
        elif self.guard:
            task["when"] = {"value": True, "op": "in", "to": list(self.guard)}
        self.order.add(task, role, in_try=self.in_try)
        return str(task["id"])

    def bind(self, name: str, template: Any, *, replaces: bool = True, literal: Any = NEEDS_CODE) -> None:
        earlier = () if replaces else self.variables.get(name, ())
        self.variables[name] = (*earlier, Source(next(self._count), template, literal))

    def inputs(self, read: Iterable[str], written: Collection[str]) -> dict[str, Any]:
        """The arguments of a task that reads these slots. In a loop it saves only its changes to them."""
        args = {}
        for name in read:
            if sources := [source.template for source in self.variables.get(name, ())]:
                grows = self.in_loop and name in written
                latest = tagged("latest", sources) | ({"saves": "changes"} if grows else {})
                args[name] = latest if grows or len(sources) > 1 else sources[0]
        return args

    def bind_outputs(self, task: Patch, certain: Collection[str]) -> None:
        for name in task.get("binds", ()):
            is_whole = not saves_changes(task["args"].get(name))
            self.bind(name, reference(task["id"], name), replaces=name in certain and is_whole)

    def compute(self, statements: Sequence[ast.stmt], name: str | None = None) -> str:
        """Add a computation, and give its id."""
        at = statements[0]
        needed = self.sharing.needs(*statements)
        stored, written = names.binds(*statements), self.writes(*statements)
        self._check_bound(statements, stored)
        members = [f"{slot}.{member}" for member in stored if (slot := self.sharing.slots.get(member))]
        groups = list(filter(is_group, written))
        read = self.slots([*needed, *groups])
        args = self.inputs(read, written)
        self._narrow(statements, args)
        own = (variable for variable in (*stored, *self.sharing.changed(*statements)) if variable[:2] != "__")
        task = self.new_task(at, name or next(own, "print" if "__print" in needed else "compute"))
        task |= {"code": to_code(statements), "args": args, "binds": written}
        kinds = {type(node) for statement in statements for node in ast.walk(statement)}
        may_stop = not kinds.isdisjoint((ast.Raise, ast.Assert))
        self.add(task, "acts" if may_stop else "prints" if "__print" in needed else "computes")
        assigned = [node.targets for node in statements if isinstance(node, ast.Assign)]
        self.bind_outputs(task, [*args, *groups, *names.binds(*itertools.chain(*assigned))])
        task["binds"] = written + members
        return str(task["id"])

    def rehearse(self, statements: Sequence[ast.stmt]) -> None:
        """Add a computation that only shows whether the statements fail. What they change is not kept."""
        args = self.inputs(self.slots(self.sharing.needs(*statements)), ())
        self._narrow(statements, args)
        task = self.new_task(statements[0], "compute", code=to_code(statements), args=args, binds=[])
        self.add(task, "computes")

    def _check_bound(self, statements: Sequence[ast.stmt], stored: Collection[str]) -> None:
        for name in names.reads(*statements):
            is_given = name.id in BUILTINS or name.id in MODULES or name.id.startswith("__")
            is_bound = name.id in self.variables or name.id in stored or name.id in self.sharing.slots
            if not (is_given or is_bound):
                self.refuse(name, f"{name.id} has no value yet; give it one on an earlier line")

    def _narrow(self, statements: Sequence[ast.stmt], args: dict[str, Any]) -> None:
        """Hand the sandbox no more than the code looks at."""
        uses = Counter(name.id for name in names.reads(*statements))
        if any(name not in uses for name in self.sharing.needs(*statements)):  # A helper may look at more.
            return
        if len(statements) == 1 and (addition := _addition(statements[0])):
            name, kinds = addition
            helpers = self.sharing.needs(*(ast.Name(other, ast.Load()) for other in uses if other != name))
            if uses[name] == 1 and name not in helpers and saves_changes(args.get(name)):
                args[name]["adds_to"] = kinds
        if args.get(references.INPUTS) == reference(references.INPUTS):
            parts = (node for statement in statements for node in ast.walk(statement))
            keys = [key for node in parts if (key := _input_key(node)) is not None]
            if len(keys) == uses[references.INPUTS] and not self.writes(*statements).count(references.INPUTS):
                args[references.INPUTS] = {key: f'${{{references.INPUTS}["{key}"]}}' for key in keys}

    def keep(self, at: ast.AST, name: str, values: dict[str, Any], role: Role = "computes") -> str:
        """Add a computation with no code, which saves its arguments and needs no sandbox."""
        task = self.new_task(at, name, code="", args=values, binds=list(values))
        self.add(task, role)
        for key, template in values.items():
            is_literal = not references.find(template) and TAG not in (text := repr(template))
            literal = template if is_literal and len(text) <= _MAX_INLINED else NEEDS_CODE
            self.bind(key, reference(task["id"], key), literal=literal)
        return str(task["id"])

    def template(self, node: ast.expr, *, as_data: bool = False) -> Any:
        """The expression as JSON with references, or `NEEDS_CODE`. With `as_data`, a tuple is a list."""
        if isinstance(node, ast.List) or (as_data and isinstance(node, ast.Tuple)):
            items = [self.template(item, as_data=as_data) for item in node.elts]
            return NEEDS_CODE if any(item is NEEDS_CODE for item in items) else items
        if isinstance(node, ast.Dict):
            keys = [key and _literal(key) for key in node.keys]
            values = [self.template(item, as_data=as_data) for item in node.values]
            has_plain_keys = all(isinstance(key, str) and "$" not in key for key in keys)
            is_plain = has_plain_keys and not any(item is NEEDS_CODE for item in values)
            return dict(zip(keys, values, strict=True)) if is_plain else NEEDS_CODE
        if isinstance(node, ast.Name | ast.Subscript):
            return self._path(node)
        return references.escape(_literal(node))

    def _path(self, node: ast.expr) -> Any:
        path = ""
        while isinstance(node, ast.Subscript):
            key = _literal(node.slice)
            if type(key) is int and abs(key) < 10**9:
                path = f"[{key}]{path}"
            elif isinstance(key, str) and _PLAIN_KEY.fullmatch(key):
                path = (f".{key}" if key.isidentifier() else f'["{key}"]') + path
            else:
                return NEEDS_CODE
            node = node.value
        if not isinstance(node, ast.Name) or self.sharing.is_helper(node.id) or self.is_shared([node.id]):
            return NEEDS_CODE
        sources = self.variables.get(node.id, ())
        if len(sources) != 1 or not isinstance(sources[0].template, str):
            return NEEDS_CODE
        if sources[0].literal is not NEEDS_CODE and not path:
            return sources[0].literal
        return f"{sources[0].template[:-1]}{path}}}"

    def join(self, ends: Sequence[tuple[Guard, Variables]]) -> None:
        """Go on from where branches meet."""
        reached = [(end, variables) for end, variables in ends if end is not None]
        self.guard = tuple(taken for end, _ in reached for taken in end) or None
        self.variables = dict(reached[0][1]) if reached else {}
        for _, variables in reached[1:]:
            for name in [*self.variables, *(name for name in variables if name not in self.variables)]:
                ours, theirs = self.variables.get(name, ()), variables.get(name, ())
                if ours is not theirs:  # A literal stands for its variable only where it was certainly set.
                    merged = {Source(source.position, source.template) for source in (*ours, *theirs)}
                    self.variables[name] = tuple(sorted(merged))

    def tidy(self, at: ast.stmt, written: Iterable[str]) -> None:
        """Settle the variables that have many sources, so that no task lists them all."""
        for name in written if self.guard is not None else ():
            if len(self.variables.get(name, ())) > _MAX_SOURCES:
                self.keep(at, name.strip("_"), self.inputs([name], ()))

    @contextlib.contextmanager
    def body(self, *, is_loop: bool) -> Iterator[Order]:
        """Collect the tasks of a block apart from those around it."""
        outer = (self.order, self.variables, self.guard, self.depth, self.in_loop, self.in_try)
        self.order, self.in_try = Order(), self.in_try or not is_loop
        self.variables, self.guard = dict(self.variables), ()
        self.depth, self.in_loop = self.depth + 1, self.in_loop or is_loop
        yield self.order
        self.order, self.variables, self.guard, self.depth, self.in_loop, self.in_try = outer


def _literal(node: ast.AST) -> Any:
    """The value of a literal that JSON holds exactly."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = _literal(node.operand)
        return -number if type(number) in (int, float) else NEEDS_CODE
    value = node.value if isinstance(node, ast.Constant) else NEEDS_CODE
    if isinstance(value, str):
        return clean_text(value)
    fits = (isinstance(value, int) and value < 2**63) or (isinstance(value, float) and math.isfinite(value))
    return value if fits or value is None else NEEDS_CODE


def _input_key(node: ast.AST) -> str | None:
    if isinstance(node, ast.Subscript) and getattr(node.value, "id", None) == references.INPUTS:
        key = _literal(node.slice)
        return key if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else None
    return None


def _addition(node: ast.stmt) -> tuple[str, list[str]] | None:
    """The variable that a statement adds to without looking at it, if it has one of the types given."""
    target: ast.AST | None = None
    kinds = ["list"]
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
        target, kinds = node.target, ["list", "str"]
    elif (
        isinstance(node, ast.Assign) and len(node.targets) == 1 and isinstance(node.targets[0], ast.Subscript)
    ):
        target, kinds = node.targets[0].value, ["dict"]
    elif isinstance(node, ast.Expr) and names.method(node.value) in ("append", "extend"):
        target = node.value.func.value  # type: ignore[attr-defined]
    return (target.id, kinds) if isinstance(target, ast.Name) else None
