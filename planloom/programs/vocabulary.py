"""The names that mean something in a program before it binds any."""

import ast
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from planloom.programs.names import called

MODULES = ("json", "re", "math", "datetime")
EXCEPTIONS = frozenset(
    """ArithmeticError AssertionError AttributeError BaseException Exception FileExistsError FileNotFoundError
    IndexError KeyError LookupError NameError NotImplementedError OSError OverflowError PermissionError
    RecursionError RuntimeError StopIteration TimeoutError TypeError UnicodeDecodeError UnicodeEncodeError
    ValueError ZeroDivisionError""".split()  # noqa: SIM905
)
"""Those that the sandbox has."""
BUILTINS = EXCEPTIONS | frozenset(
    """abs all any bin bool bytes chr dict divmod enumerate filter float format frozenset getattr hasattr hex
    int isinstance iter len list map max min next oct ord pow range repr reversed round set slice sorted str
    sum tuple type zip""".split()  # noqa: SIM905
)
ASK, ANSWER, SLEEP = "ask", "answer", "sleep"
IN_SANDBOX = ("print", "now", "today")


class Signature(Protocol):
    """What the compiler needs to know of a tool."""

    @property
    def python_name(self) -> str: ...

    @property
    def parameters(self) -> Sequence[str]: ...

    @property
    def keywords(self) -> Mapping[str, str]: ...

    @property
    def side_effects(self) -> bool | None: ...


class Vocabulary:
    """Says which calls leave the sandbox. A tool's name wins over any other."""

    def __init__(self, tools: Mapping[str, Signature], owners: Collection[str] = ()) -> None:
        self.signatures = tools
        self.tools = {tool.python_name: name for name, tool in tools.items()}
        self.owners = {identifier(name): name for name in owners if identifier(name) not in self.tools}
        self.callable = {*self.tools, *self.owners, ASK, ANSWER, SLEEP}

    def is_call(self, node: ast.AST) -> bool:
        return called(node) in self.callable

    def is_own(self, node: ast.AST, word: str) -> bool:
        """Whether this is a call to the language's own `ask`, `answer`, `sleep` or `print`."""
        return called(node) == word and word not in self.tools and word not in self.owners

    def calls_in(self, *nodes: ast.AST) -> list[ast.Call]:
        found = (inner for node in nodes for inner in ast.walk(node))
        return [node for node in found if isinstance(node, ast.Call) and self.is_call(node)]

    def only_reads(self, call: ast.Call) -> bool:
        """Whether the call is known to have no side effects."""
        if self.is_own(call, ASK):
            return all(self.signatures[name].side_effects is False for name in self.tools_of_ask(call))
        name = self.tools.get(called(call) or "")
        return name is not None and self.signatures[name].side_effects is False

    def tools_of_ask(self, call: ast.Call) -> list[str]:
        """The known tools among those that an `ask` lists, by name or in quotes."""
        words = [
            node.id if isinstance(node, ast.Name) else str(node.value)
            for listed in ask_option(call, "tools", 3)
            for node in ast.walk(listed)
            if isinstance(node, ast.Name | ast.Constant)
        ]
        return [name for word in words if (name := self.tools.get(word, word)) in self.signatures]


def ask_option(call: ast.Call, name: str, position: int) -> list[ast.expr]:
    """What an `ask` gives for one of its parameters: one expression, or none."""
    return [*call.args[position : position + 1], *(item.value for item in call.keywords if item.arg == name)]


def identifier(name: str) -> str:
    """What a program calls an agent."""
    word = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in name)
    return word if word.isidentifier() else f"_{word}"
