"""Puts slots in a program, and notes each literal that neither a slot nor the fixed words account for.

The rules are those for a JSON plan's arguments, applied to every literal: in a call, a computation, an f-string
or an answer. The program is kept as source, with `inputs["slot_1"]` for a slot.
"""

import ast
import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from planloom.calls.toolbox import PreparedTool
from planloom.planners import language
from planloom.planners.memory import vocabulary
from planloom.planners.memory.forms import Span
from planloom.planners.memory.rewriting import Rewriter, options_in
from planloom.programs.names import called
from planloom.programs.parsing import parse
from planloom.programs.vocabulary import ANSWER, ASK, BUILTINS, IN_SANDBOX, MODULES, SLEEP, Vocabulary
from planloom.tasks.references import INPUTS
from planloom.tasks.values import as_json

_PART = "${part}"
"""Stands for an f-string's expression while its text is judged."""
_PLACE = re.compile(r"\$\{(part|inputs\.slot_[0-9]+)\}")
_GIVEN = {*BUILTINS, *IN_SANDBOX, *MODULES, ASK, ANSWER, SLEEP, INPUTS}


def texts_in(source: str) -> set[str]:
    nodes = ast.walk(ast.Module(parse(source), []))
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def filled(source: str, values: Mapping[str, Any]) -> str:
    """The program with these values written in, so that the checks can hold them to the tools' schemas."""

    class Filler(ast.NodeTransformer):
        def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
            name = str(getattr(node.slice, "value", "")) if getattr(node.value, "id", None) == INPUTS else ""
            return ast.Constant(values[name]) if name in values else self.generic_visit(node)

        def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
            return node

    return ast.unparse(Filler().visit(ast.Module(parse(source), [])))


def _only_told(tree: ast.Module) -> set[ast.AST]:
    """The literals and names that do no work: they reach only a prompt, an answer or `print`, if anything."""
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call) and called(node) in (ANSWER, ASK, "print")]
    said = [value for call in calls for value in (*call.args, *(item.value for item in call.keywords))]
    assignments = [node for node in nodes if isinstance(node, ast.Assign | ast.AnnAssign) and node.value]
    reads = {node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    working: set[str] = set()
    while True:
        idle = [node.value for node in assignments if working.isdisjoint(_assigned(node))]
        told = {part for value in (*said, *idle) for part in _passed_on(value)}
        if (found := {node.id for node in reads - told}) == working:
            return told
        working = found


def _assigned(node: ast.Assign | ast.AnnAssign) -> set[str]:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    return {part.id for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)}


def _passed_on(node: ast.AST | None) -> Iterator[ast.AST]:
    """The literals and names that an expression hands on as they are, or puts in a text or a collection."""
    parts: Sequence[ast.AST] = ()
    match node:
        case ast.Constant() | ast.Name() | ast.UnaryOp(operand=ast.Constant()):
            yield node
        case ast.JoinedStr() | ast.Dict():
            parts = node.values
        case ast.List() | ast.Tuple():
            parts = node.elts
        case ast.FormattedValue() | ast.Subscript():
            parts = [node.value]
        case ast.Call() if called(node) == "str":
            parts = node.args
        case ast.BinOp(op=ast.Add() | ast.Mod()) if _is_text(node):
            parts = [node.left, node.right]
    for part in parts:
        yield from _passed_on(part)


def _without_prompts(call: ast.Call) -> str:
    """A call as text. What it asks a model is left out, since the tool is given only the reply."""
    text = ast.unparse(call)
    for node in ast.walk(call):
        if isinstance(node, ast.Call) and called(node) == ASK:
            text = text.replace(ast.unparse(node), "")
    return text


def _is_text(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_text(node.left) or _is_text(node.right)
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


class ProgramRewriter(Rewriter):
    """Writes a program again with these spans as slots."""

    def __init__(self, request: str, spans: Sequence[Span], tools: Mapping[str, PreparedTool]) -> None:
        super().__init__(request, spans, tools)
        self._vocabulary = Vocabulary(tools)
        self._variables: dict[str, str] = {}
        self._fields: set[str] = set()
        self._told: set[ast.AST] = set()
        self._has_loose_text = self._computes_code = False

    def program(self, source: str) -> str:
        tree = ast.Module(parse(source), [])
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        used = [tool for call in calls if (tool := self._tool_of(call))]
        if not used:
            self.doubts.append("it calls no tool, so the model worked the answer out")
        for tool in used:
            described = as_json(
                [tool.python_name, tool.tool.description, tool.arguments.schema, tool.returns]
            )
            self._fields.update(re.findall(r"\w+", described))
            self._options.update(options_in(tool.arguments.schema))
        lists = [node for node in ast.walk(tree) if isinstance(node, ast.List | ast.Tuple)]
        self.keep_counts(
            [(called(call), _without_prompts(call)) for call in calls if self._tool_of(call)],
            [len(node.elts) for node in lists if isinstance(node.ctx, ast.Load)],
        )
        self._name_variables(tree)
        self._told = _only_told(tree)
        self._check_fixed_answer(tree.body)
        tree = self._node(tree)
        if self._has_loose_text and self._computes_code:
            self.doubts.append("text from the request may become part of a query or a command")
        try:
            return ast.unparse(ast.fix_missing_locations(tree))
        except ValueError:  # Before Python 3.12, some f-strings cannot be written out.
            self.doubts.append("an f-string cannot hold its slots")
            return source

    def _tool_of(self, call: ast.Call) -> PreparedTool | None:
        return self._tools.get(self._vocabulary.tools.get(called(call) or "", ""))

    def _name_variables(self, tree: ast.Module) -> None:
        """Names such as `paris_weather` hold old values too. One that an import or `except` binds stays."""
        staying = _GIVEN | {
            getattr(node, "asname", None) or node.name
            for node in ast.walk(tree)
            if isinstance(node, ast.alias | ast.ExceptHandler)
        }
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                self.doubts.append("it defines a function")
            is_bound = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            name = getattr(node, "id" if is_bound else "arg" if isinstance(node, ast.arg) else "", None)
            if name == INPUTS:
                self.doubts.append(f"it binds the name {INPUTS}")
            elif name and name not in staying:
                self._variables.setdefault(name, f"value_{len(self._variables) + 1}")

    def _check_fixed_answer(self, statements: Sequence[ast.stmt]) -> None:
        """An answer that depends on no result may report an action. After a look-up, it is the model's guess."""
        bare = [node.value for node in statements if isinstance(node, ast.Expr)]
        answers = [call for call in bare if isinstance(call, ast.Call) and called(call) == ANSWER]
        parts = [node for call in answers for arg in call.args for node in ast.walk(arg)]
        if not answers or any(isinstance(node, ast.Name) for node in parts):
            return
        tools = [self._tool_of(call) for call in bare if isinstance(call, ast.Call)]
        acts = any(tool and tool.side_effects is not False for tool in tools)
        if not acts or any(re.search("[0-9]", str(getattr(node, "value", ""))) for node in parts):
            self.doubts.append("its answer depends on no result")

    def _node(self, node: Any, key: str = "", schema: Any = None) -> Any:
        """`key` names the parameter that the node is given for, if it is written right in a call."""
        match node:
            case list():
                return [self._node(item, key) for item in node]
            case ast.Constant(value=str()) | ast.JoinedStr():
                return self._string(node, key, lambda text: self._value(key, text, schema))
            case ast.Constant(value=value):
                return self._scalar(node, value, key, schema)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return self._scalar(node, -number, key, schema)
            case ast.List() | ast.Tuple():
                return type(node)(self._node(node.elts, key), node.ctx)
            case ast.Dict():
                return self._dict(node, key)
            case ast.Subscript():
                return ast.Subscript(self._node(node.value), self._index(node.slice), node.ctx)
            case ast.Call():
                return self._call(node)
            case ast.While(test=ast.Constant(value=True)):
                return ast.While(node.test, self._node(node.body), self._node(node.orelse))
            case ast.Name():
                return ast.Name(self._variables.get(node.id, node.id), node.ctx)
            case ast.arg():
                return ast.arg(self._variables.get(node.arg, node.arg))
            case ast.AST():
                written = copy.copy(node)
                for name, part in ast.iter_fields(node):
                    if isinstance(part, str):  # An attribute, or the name of an import or of an error.
                        self._stays(part)
                    setattr(written, name, self._node(part))
                return written
        return node

    def _scalar(self, node: ast.expr, value: Any, key: str, schema: Any) -> ast.expr:
        if not isinstance(value, int | float | None):
            self._doubt(repr(value))
            return node
        write = partial(self._value, key, schema=schema)
        written = self._in_prompt(write, value) if node in self._told else write(value)
        return _input(written[2:-1]) if isinstance(written, str) else node

    def _string(self, node: ast.expr, key: str, judge: Callable[[str], str]) -> ast.expr:
        pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
        texts = [str(piece.value) if isinstance(piece, ast.Constant) else None for piece in pieces]
        if "${" in "".join("{" if text is None else text for text in texts):
            self._doubt("$")
            return node
        parts = iter([self._formatted(piece) for piece in pieces if isinstance(piece, ast.FormattedValue)])
        written = _PLACE.split(judge("".join(_PART if text is None else text for text in texts)))
        if len(written) == 1:
            return node
        is_one_slot = written[::2] == ["", ""] and written[1] != "part"
        if is_one_slot and self._spans[written[1].partition(".")[2]].kind != "number":
            self._has_loose_text |= not key
            return _input(written[1])
        values: list[ast.expr] = []
        for index, text in enumerate(written):
            if index % 2:
                values.append(next(parts) if text == "part" else ast.FormattedValue(_input(text), -1, None))
            elif text:
                values.append(ast.Constant(text))
        return ast.JoinedStr(values)

    def _formatted(self, node: ast.FormattedValue) -> ast.expr:
        if node.format_spec is not None:
            spec = "".join(
                str(getattr(piece, "value", "")) for piece in getattr(node.format_spec, "values", ())
            )
            self._stays(spec.replace(".", " "))
            if not re.fullmatch(r",?(?:\.[0-9])?[dfg%]?", spec):
                self._doubt(ast.unparse(node.format_spec))
        return ast.FormattedValue(self._node(node.value), node.conversion, node.format_spec)

    def _dict(self, node: ast.Dict, key: str) -> ast.expr:
        names = [str(item.value) if isinstance(item, ast.Constant) else "" for item in node.keys]
        for name in filter(None, names):
            self._keyword(name)
        keys = [item if name else self._node(item) for name, item in zip(names, node.keys, strict=True)]
        return ast.Dict(
            keys, [self._node(item, key and name) for name, item in zip(names, node.values, strict=True)]
        )

    def _keyword(self, name: str) -> None:
        self._stays(name)
        self._fields.add(name)
        if not self._is_field(name):
            self._doubt(name)

    def _index(self, node: ast.expr) -> Any:
        """A model sees no result before it writes the first plan, so a true field is one that a tool declares."""
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            is_declared = node.value in self._fields and self._is_field(node.value)
            if is_declared or node.value not in self._names:
                self._stays(node.value)
                if not is_declared and language.folded(node.value) not in self._words:
                    self._doubt(node.value)
                return node
        if ast.unparse(node) in ("0", "-1"):
            self._stays("0 1")
            return node
        return self._node(node)

    def _call(self, node: ast.Call) -> ast.expr:
        tool, name = self._tool_of(node), called(node)
        if tool is not None:
            return self._tool_call(node, tool)
        as_words = self._in_prompt if name == ASK else self._only_shown
        first: list[ast.expr] = []
        if node.args and name in (ANSWER, ASK) and isinstance(node.args[0], ast.JoinedStr | ast.Constant):
            is_text = isinstance(getattr(node.args[0], "value", ""), str)
            judge = partial(as_words, self._wording)
            first = [self._string(node.args[0], name, judge)] if is_text else []
        elif node.args and getattr(node.func, "attr", None) == "get":
            first = [self._index(node.args[0])]
        elif name == "round" and len(node.args) == 2 and isinstance(node.args[1], ast.Constant):
            self._stays(str(node.args[1].value))
            return ast.Call(node.func, [self._node(node.args[0]), node.args[1]], self._node(node.keywords))
        keywords = []
        for item in node.keywords:
            self._keyword(item.arg or "more")
            is_order = item.arg == "reverse" and isinstance(item.value, ast.Constant)
            keywords.append(item if is_order else ast.keyword(item.arg, self._node(item.value)))
        rest = [
            as_words(self._node, arg)
            if name in (ANSWER, ASK, "print") and isinstance(arg, ast.Constant)
            else self._node(arg)
            for arg in node.args[len(first) :]
        ]
        return ast.Call(self._node(node.func), [*first, *rest], keywords)

    def _only_shown(self, write: Callable[[Any], Any], literal: Any) -> Any:
        """Showing a value does not make it a slot: "Sent 2" after two calls would not follow a request for 5."""
        before = set(self._used), dict(self.slots)
        written = write(literal)
        self._used, self.slots = before
        return written

    def _tool_call(self, node: ast.Call, tool: PreparedTool) -> ast.expr:
        known = tool.arguments.schema.get("properties", {})

        given: set[str] = set()

        def argument(key: str, value: ast.expr) -> Any:
            given.add(key)
            if key not in known:
                self._stays(key)
            is_code = key not in known or key in ("query", "statement") or vocabulary.is_action(key)
            self._computes_code |= is_code and any(isinstance(part, ast.Name) for part in ast.walk(value))
            return self._node(value, key, known.get(key))

        names = [*tool.parameters, *[""] * len(node.args)]
        keywords = [
            ast.keyword(item.arg, argument(tool.keywords.get(item.arg or "", item.arg or ""), item.value))
            for item in node.keywords
        ]
        args = list(map(argument, names, node.args))
        self._keep_defaults(tool.arguments.schema, given)
        return ast.Call(node.func, args, keywords)

    def _wording(self, text: str) -> str:
        """Words for a person or a model. Each must be the request's own, a plain one, or one of the tools'."""
        said = {ending.format(word) for word in self._words for ending in ("{}s", "{}d", "{}ed")}
        named = {word for name in self._tools for word in language.words(name.replace("_", " "))}
        written = self._pieces(text, lambda piece: self._prose(piece, said | named | vocabulary.ANSWERING))
        numbers = (name for name, span in self._spans.items() if span.kind == "number")
        if any(written.count(f"{INPUTS}.{name}}}") > 1 for name in numbers):
            self.doubts.append("its wording has a number twice, and one may be a result")
        return written


def _input(path: str) -> ast.expr:
    return ast.Subscript(ast.Name(INPUTS, ast.Load()), ast.Constant(path.partition(".")[2]), ast.Load())
