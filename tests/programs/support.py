"""Runs a program through an agent and through CPython, over the same pure tools."""

import ast
import datetime
import json
import math
import re
import threading
from dataclasses import dataclass, field

from langchain_core.tools import StructuredTool

from planloom import ToolOptions, create_plan_agent
from planloom.programs import record


def number(n: int):
    """Give a number that depends on n."""
    return (n * 7 + 3) % 10


def rows(n: int):
    """Give up to three rows."""
    return [{"id": index, "size": number(n + index), "tags": ["a", "b"][:index]} for index in range(n % 4)]


def page(n: int):
    """Give one of three pages."""
    return {"items": [n * 2, n * 2 + 1], "next": n + 1 if 0 <= n < 2 else None}


def look(value=None):
    """Give the value back."""
    return value


def flaky(n: int):
    """Fail for two numbers in five."""
    if n % 5 == 0:
        raise ValueError(f"bad {n}")
    if n % 5 == 1:
        raise KeyError(f"no {n}")
    return n


def write(value=None):
    """Change something, and give the value back."""
    return value


READERS = (number, rows, page, look, flaky)
READS_ONLY = {function.__name__: ToolOptions(side_effects=False) for function in READERS}


@dataclass
class Observed:
    reads: list = field(default_factory=list)
    writes: list = field(default_factory=list)
    printed: list = field(default_factory=list)
    answer: str | None = None
    error: str | None = None
    """The name of the exception that ended the program."""
    something_failed: bool = False
    """Whether a call failed, or anything inside a `try`."""


def program(source, **more):
    return {"tasks_context": {"program": source}, **more}


def this_turn(out):
    tasks = out["tasks_context"]["tasks"]
    return [task for task in tasks if task["turn"] == tasks[-1]["turn"]]


def printed(out):
    return [entry.values for entry in record.printed(this_turn(out))]


def answer_of(out):
    return record.answer_of(this_turn(out))


def errors(out):
    return [task["error"] for task in this_turn(out) if task["status"] == "failed"]


class Bench:
    """An agent with the tools above, and what they were called with."""

    def __init__(self, *more, model=None, tool_options=None, before_call=None, **options):
        self.seen = Observed()
        self._lock, self._before_call = threading.Lock(), before_call
        tools = [*map(self._wrap, (*READERS, write)), *more]
        self.agent = create_plan_agent(
            model, tools, tool_options=READS_ONLY | (tool_options or {}), **options
        )

    def _wrap(self, function):
        def call(**args):
            if self._before_call:
                self._before_call()
            with self._lock:
                _note(self.seen, function, next(iter(args.values()), None))
            return function(**args)

        return StructuredTool.from_function(function).model_copy(update={"func": call})

    def observed(self, out):
        self.seen.printed, self.seen.answer = printed(out), answer_of(out)
        if found := errors(out):
            self.seen.error = re.search(r"(\w+(?:Error|Iteration|Exception))\b|$", found[0])[1] or found[0]
        return self.seen


def _note(seen, function, value):
    if function is write:
        seen.writes.append(value)
    else:
        seen.reads.append(f"{function.__name__} {json.dumps(value)}")


def _plain(value):
    def simpler(other):
        return other.isoformat() if isinstance(other, datetime.date) else list(other)

    return json.loads(json.dumps(value, default=simpler))


class _Answered(BaseException):
    pass


def _noting_failures(source):
    tree = ast.parse(source)
    for node in [node for node in ast.walk(tree) if isinstance(node, ast.Try)]:
        [noting] = ast.parse("try: pass\nexcept Exception:\n __seen.something_failed = True\n raise").body
        noting.body, node.body = node.body, [noting]
    return compile(tree, "<program>", "exec")


def in_cpython(source):
    """What CPython does with the program. The tools take and give copies, as JSON."""
    seen = Observed()

    def unless_answered(function):
        def call(*args, **keywords):
            if seen.answer is not None:  # Nothing runs after an answer, not even `finally`.
                raise _Answered
            return function(*args, **keywords)

        return call

    def as_tool(function):
        def call(*args, **keywords):
            value = _plain([*args, *keywords.values(), None][0])
            _note(seen, function, value)
            try:
                return _plain(function(value))
            except Exception:
                seen.something_failed = True
                raise

        return call

    def answer(text):
        seen.answer = text
        raise _Answered

    functions = {function.__name__: as_tool(function) for function in (*READERS, write)}
    functions |= {"answer": answer, "print": lambda *values: seen.printed.append(_plain(values))}
    space = {name: unless_answered(function) for name, function in functions.items()}
    try:
        exec(
            _noting_failures(source),
            space | {"__seen": seen, "json": json, "re": re, "math": math, "datetime": datetime},
        )
    except _Answered:
        pass
    except Exception as error:
        seen.error = None if seen.answer is not None else type(error).__name__
    return seen


def assert_same(ours, theirs, *, may_repeat=False):
    """Hold a run to CPython's. Only reads, and loops that print them, may have gone ahead of a failure."""
    assert (ours.answer, ours.error) == (theirs.answer, theirs.error)
    shown = ours.printed[: len(theirs.printed)] if theirs.error else ours.printed
    assert json.dumps(shown) == json.dumps(theirs.printed)
    assert json.dumps(ours.writes) == json.dumps(theirs.writes)
    if theirs.error or theirs.something_failed:
        assert set(ours.reads) >= set(theirs.reads)
    elif may_repeat:
        assert set(ours.reads) == set(theirs.reads)
    else:
        assert sorted(ours.reads) == sorted(theirs.reads)
