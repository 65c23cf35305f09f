"""What a program may not say, each with what to write in its place."""

import ast
from collections.abc import Collection, Iterator, Sequence

from planloom.programs import names
from planloom.programs.differences import differences
from planloom.programs.names import called, method
from planloom.programs.parsing import fault
from planloom.programs.vocabulary import (
    ANSWER,
    ASK,
    BUILTINS,
    IN_SANDBOX,
    MODULES,
    SLEEP,
    Vocabulary,
    ask_option,
)
from planloom.tasks.references import INPUTS
from planloom.tasks.spelling import suggest

STOPS_EARLY = ("any", "all", "next")
_TAKES_ALL = ("list", "tuple", "set", "frozenset", "dict", "sorted", "sum", "min", "max")
_TAKES_ALL_METHODS = ("join", "extend", "update")
_MAX_SUGGESTIONS = 50

_NO_ASYNC = "there is no async or await; call tools plainly, and calls in one statement run in parallel"
# Reading a defaultdict changes it, which the compiler could not tell from any other look-up.
_NOT_IN_COLLECTIONS = ("defaultdict", "OrderedDict", "deque", "namedtuple", "ChainMap")
_ONLY_COUNTER = (
    "collections has only Counter here; use a plain dict or list, as in d.setdefault(key, []).append(value) "
    "or d[key] = d.get(key, 0) + 1"
)
_INPUTS_ARE_GIVEN = f"{INPUTS} holds the run's inputs; give your variable another name"
_UNSUPPORTED: dict[type | tuple[type, ...], str] = {
    ast.ClassDef: "a program cannot define a class; use a dict",
    (ast.AsyncFunctionDef, ast.AsyncFor, ast.AsyncWith, ast.Await): _NO_ASYNC,
    ast.With: "there is nothing to open with 'with'; call a tool",
    (ast.Yield, ast.YieldFrom): "a helper cannot yield; return a list",
    (ast.Global, ast.Nonlocal): "a helper cannot bind an outer name; return the value",
    ast.Match: "there is no 'match'; use if and elif",
    ast.TryStar: "there is no 'except*'; use except",
}
_IN_PLACE_OF_MODULE = {
    "time": "write sleep(seconds), or datetime.datetime.now()",
    "typing": "write list[str], dict and so on",
}
_NO_WAY_OUT = "a program reaches files, the network and the environment only through its tools"
_IN_PLACE_OF_NAME = {
    **dict.fromkeys(("open", "os", "sys", "requests", "subprocess"), _NO_WAY_OUT),
    **dict.fromkeys(("eval", "exec", "compile", "globals", "locals", "vars"), "write the code itself"),
    **dict.fromkeys(("exit", "quit"), "end with answer(text)"),
    **{name: f"write datetime.{name}" for name in ("date", "timedelta", "timezone")},
    **dict.fromkeys(_NOT_IN_COLLECTIONS, _ONLY_COUNTER),
    "Counter": "begin with: from collections import Counter",
    "input": "a program cannot ask the user; reply with a question instead",
    "true": "write True",
    "false": "write False",
    "null": "write None",
    "time": _IN_PLACE_OF_MODULE["time"],
}


def refusals(program: Sequence[ast.stmt], vocabulary: Vocabulary, earlier: Collection[str]) -> list[str]:
    """Everything in the program that cannot be compiled. `earlier` holds the names that it starts with."""
    module = ast.Module(list(program), [])
    found = [
        (getattr(node, "lineno", 1), problem)
        for parent in ast.walk(module)
        for node in ast.iter_child_nodes(parent)
        for problem in (*_in_form(node), *_in_calls(node, parent, vocabulary))
    ]
    found += [(node.lineno, _INPUTS_ARE_GIVEN) for node in program if INPUTS in names.binds(node)]
    found += [(node.lineno, problem) for node, problem in _out_of_place(program, in_loop=False)]
    found += [(getattr(node, "lineno", 1), problem) for node, problem in differences(module, vocabulary)]
    if not any(isinstance(node, ast.ClassDef | ast.With | ast.Match) for node in ast.walk(module)):
        found += [(node.lineno, problem) for node, problem in _unknown_names(module, vocabulary, earlier)]
    return [fault(line, problem) for line, problem in sorted(found, key=lambda item: item[0])]


def _in_form(node: ast.AST) -> Iterator[str]:
    yield from (problem for kinds, problem in _UNSUPPORTED.items() if isinstance(node, kinds))
    if type(node).__name__ == "TypeAlias" or getattr(node, "type_params", None):
        yield "a program declares no types; leave that out"
    if isinstance(node, ast.Import | ast.ImportFrom):
        modules = [alias.name for alias in node.names]
        for name in ["." * node.level + (node.module or "")] if isinstance(node, ast.ImportFrom) else modules:
            if name == "collections":
                yield from (_ONLY_COUNTER for part in modules if part not in ("Counter", name))
            elif name not in MODULES:
                advice = _IN_PLACE_OF_MODULE.get(
                    name, "use plain Python, and the tools, which need no import"
                )
                yield f"cannot import {name}: the only modules are {', '.join(MODULES)}; {advice}"
        if "*" in modules:
            yield "cannot import *; name what you need"
    elif isinstance(node, ast.FunctionDef) and node.decorator_list:
        yield "a helper cannot have a decorator; leave it out"
    elif isinstance(node, ast.Delete) and not all(isinstance(part, ast.Subscript) for part in node.targets):
        yield "'del' works only on an item, as in del d[key]; leave it out"
    elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
        yield f"values have no attributes to set; write [{node.attr!r}]"
    elif isinstance(node, ast.Attribute) and node.attr in _NOT_IN_COLLECTIONS:
        yield _ONLY_COUNTER
    elif isinstance(node, ast.comprehension) and node.is_async:
        yield _NO_ASYNC
    elif isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value.bit_length() > 10_000:
        yield "the number is too long; write a shorter one"
    for field in ("id", "attr", "arg", "name", "asname"):
        word = getattr(node, field, None)
        if isinstance(word, str) and word.startswith("__") and (field, word) != ("attr", "__name__"):
            yield f"{word} begins with two underscores, as no name in a program may; do without it"


def _in_calls(node: ast.AST, parent: ast.AST, vocabulary: Vocabulary) -> Iterator[str]:
    if (definition := names.defined(node)) and definition[0] in (*vocabulary.callable, "print"):
        yield f"{definition[0]} exists already; call it, and do not define it"
    elif isinstance(node, names.Function) and (calls := vocabulary.calls_in(node)):
        yield (
            f"a def or lambda cannot call {called(calls[0])}; write its statements at the top level, in a for "
            "loop or a list comprehension if there are many items"
        )
    elif isinstance(node, ast.GeneratorExp) and calls_per_item(node, vocabulary):
        takes_it = called(parent) in (*STOPS_EARLY, *_TAKES_ALL) or method(parent) in _TAKES_ALL_METHODS
        if not (isinstance(parent, ast.Starred) or (takes_it and getattr(parent, "args", [])[:1] == [node])):
            yield "a generator that calls tools cannot be used here; write a list comprehension, in [ ]"
    elif isinstance(node, ast.Compare) and vocabulary.calls_in(*node.comparators[1:]):
        yield "a call cannot come this late in a chain of comparisons; join them with 'and'"
    for word, example in ((ANSWER, "answer(text)"), (SLEEP, "sleep(seconds)")):
        if isinstance(node, ast.Call) and vocabulary.is_own(node, word):
            given = [*node.args, *node.keywords]
            if not isinstance(parent, ast.Expr):
                yield f"{word} gives no value; write {example} as a statement of its own"
            elif len(given) != 1 or isinstance(given[0], ast.Starred) or getattr(given[0], "arg", "") is None:
                yield f"{word} takes one argument; write {example}"


def calls_per_item(node: names.Comprehension, vocabulary: Vocabulary) -> list[ast.Call]:
    """The calls in a comprehension, but for those that give its first list."""
    return vocabulary.calls_in(*node.generators[0].ifs, *node.generators[1:], *names.elements(node))


def _out_of_place(statements: Sequence[ast.AST], in_loop: bool) -> Iterator[tuple[ast.stmt, str]]:
    for node in statements:
        if isinstance(node, ast.Return):
            yield node, "'return' is outside a function; end with answer(text), or print what you found"
        elif isinstance(node, ast.Break | ast.Continue) and not in_loop:
            yield node, f"'{type(node).__name__.lower()}' is outside a loop; use if"
        elif isinstance(node, ast.For | ast.While):
            yield from _out_of_place(node.body, in_loop=True)
            yield from _out_of_place(node.orelse, in_loop)
        elif isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
            yield from _out_of_place(list(ast.iter_child_nodes(node)), in_loop)


def _unknown_names(
    module: ast.Module, vocabulary: Vocabulary, earlier: Collection[str]
) -> Iterator[tuple[ast.Name, str]]:
    variables = {*earlier, *names.binds(module)}
    functions = {*vocabulary.callable, *IN_SANDBOX}
    known = {*variables, *BUILTINS, *MODULES}
    callees: set[int] = set()
    read_by_the_compiler: list[ast.AST] = []
    for node in ast.walk(module):
        if isinstance(node, ast.Call):
            callees.add(id(node.func))
            if vocabulary.is_own(node, ASK):
                read_by_the_compiler += [*ask_option(node, "returns", 2), *ask_option(node, "tools", 3)]
        elif isinstance(node, ast.Try) and vocabulary.calls_in(node):  # A tool may raise any exception.
            read_by_the_compiler += [handler.type for handler in node.handlers if handler.type]
    exempt = {id(node) for part in read_by_the_compiler for node in ast.walk(part)}
    reported: set[str] = set()
    for name in names.reads(module):
        is_called = id(name) in callees
        if name.id in known or name.id in reported or id(name) in exempt or name.id.startswith("__"):
            continue
        if name.id in functions:
            if not is_called:
                yield (
                    name,
                    f"{name.id} can only be called; for many items write [{name.id}(x) for x in items]",
                )
        elif len(reported) < _MAX_SUGGESTIONS:
            reported.add(name.id)
            choices, noun = (vocabulary.tools, "tools") if is_called else (sorted(variables), "variables")
            advice = _IN_PLACE_OF_NAME.get(name.id) or suggest(name.id, choices, noun)
            yield name, f"unknown {'tool' if is_called else 'name'} {name.id!r}; {advice}"
