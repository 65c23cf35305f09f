"""The calculator.

It has a grammar of its own because Python's misreads what people type: `2^3` is 1 there, `1,000` is a
pair and `15% - 3` is a remainder. Numbers are fractions for as long as possible, so `0.1 + 0.2` is 0.3.
"""

import math
import operator
import re
import statistics
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from langchain_core.tools import ToolException, tool

Number = Fraction | float

_MAX_LENGTH = 20_000
_MAX_DEPTH = 50
_MAX_DIGITS = 1_000
_TOO_LARGE = 10**_MAX_DIGITS

_SPELLINGS = str.maketrans("×÷−–（）＋－＊／，％＾．０１２３４５６７８９", "*/--()+-*/,%^.0123456789")
_TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[^\W\d]\w*|\*\*|//|\S")
_NUMBER = re.compile(r"\.?[0-9]")
_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2},\d{3}(?!\d)")
_COMPACT_LIST = re.compile(r"\[[^\s\[\]]*\]")
_PERCENT = re.compile(r"\S%[\s(+-]|%\s*(?:$|[*/^),\]]|[+-]\s|\+|of\b)")


@tool
def calculator(expression: str) -> int | float:
    """Evaluate arithmetic, such as `round((120 - 95) / 95 * 100, 1)`. Has + - * / // % (remainder) and
    ^ (power), pi, e, abs, round, floor, ceil, sqrt, pow, exp, ln, log10, log2, log(x, base), and
    min, max, sum, mean, median of numbers or a [list]. Put parentheses round the base of a power."""
    text = expression.translate(_SPELLINGS)
    _refuse_ambiguity(text)
    try:
        value = _Parser(text).evaluate()
        if isinstance(value, Fraction) and value.denominator == 1:
            return int(value)
        if value and not float(value):
            raise ToolException("The result is too close to zero to be written as a number.")
        return float(value)
    except ZeroDivisionError:
        raise ToolException("The expression divides by zero.") from None
    except OverflowError:
        raise ToolException("A number in the calculation is too large.") from None


calculator.metadata = {"side_effects": False}


def _refuse_ambiguity(text: str) -> None:
    if len(text) > _MAX_LENGTH:
        raise ToolException(f"The expression is longer than {_MAX_LENGTH:,} characters.")
    # A list with no spaces at all is compact JSON, so its commas can only be separators.
    if found := _THOUSANDS.search(_COMPACT_LIST.sub("[]", text)):
        raise ToolException(
            f"'{found[0]}' could be one number or two. Remove the comma, or put a space after it."
        )
    if _PERCENT.search(text):
        raise ToolException("% is the remainder, as in 7 % 2. Write a percentage such as 15% as (15 / 100).")


def _bounded(value: Number | int) -> Number:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    if max(abs(value.numerator), value.denominator) < _TOO_LARGE:
        return Fraction(value)
    return float(value)


def _literal(token: str) -> Number:
    if re.match(r"0[0-9]", token):
        raise ToolException(f"'{token}' starts with a zero, like part of a date or a code. Remove the zero.")
    exponent = token.lower().partition("e")[2]
    if len(token) > _MAX_DIGITS or abs(int(exponent or 0)) >= _MAX_DIGITS:
        raise ToolException(f"A number is too large or too long: the limit is {_MAX_DIGITS:,} digits.")
    return _bounded(Fraction(token))


def _power(base: Number, exponent: Number) -> Number:
    whole = exponent == int(exponent)
    if base < 0 and not whole:
        raise ToolException("A negative number has no real power with a fractional exponent.")
    if whole and isinstance(base, Fraction):
        size = max(abs(base.numerator), base.denominator)
        if math.log10(size) * abs(int(exponent)) < _MAX_DIGITS:
            return base ** int(exponent)
    result = float(float(base) ** float(exponent))
    if base and not result:
        raise ToolException("A power is too close to zero to be written as a number.")
    return result


def _round(value: Number, digits: Number = Fraction(0)) -> Number:
    """Round halves away from zero, as spreadsheets and SQL do."""
    if digits != int(digits) or abs(int(digits)) > _MAX_DIGITS:
        raise ValueError
    scale = Fraction(10) ** int(digits)
    size = math.floor(abs(Fraction(str(value))) * scale + Fraction(1, 2)) / scale
    return -size if value < 0 else size


def _sum(values: list[Number]) -> Number:
    total: Number = Fraction(0)
    for value in values:
        total = _bounded(total + value)
    return total


_CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
_OPERATORS: dict[str, Callable[[Any, Any], Number]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_AGGREGATES: dict[str, Callable[[list[Any]], Number]] = {
    "min": min,
    "max": max,
    "sum": _sum,
    "mean": lambda values: _sum(values) / len(values),
    "median": statistics.median,
}
# Each function with the numbers of arguments that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {
    "abs": (abs, (1,)),
    "round": (_round, (1, 2)),
    "floor": (math.floor, (1,)),
    "ceil": (math.ceil, (1,)),
    "sqrt": (math.sqrt, (1,)),
    "pow": (_power, (2,)),
    "exp": (math.exp, (1,)),
    "ln": (math.log, (1,)),
    "log10": (math.log10, (1,)),
    "log2": (math.log2, (1,)),
    "log": (math.log, (2,)),
}


def _call(name: str, values: list[Number]) -> Number:
    if name in _AGGREGATES:
        if not values and name != "sum":
            raise ToolException(f"{name} needs at least one number.")
        return _bounded(_AGGREGATES[name](values))
    function, counts = _FUNCTIONS[name]
    if len(values) not in counts:
        hint = " Write log(x, base), ln(x) or log10(x)." if name == "log" else ""
        raise ToolException(
            f"{name} takes {' or '.join(map(str, counts))} argument(s), not {len(values)}.{hint}"
        )
    try:
        return _bounded(function(*values))
    except ValueError:
        shown = ", ".join(f"{float(value):g}" for value in values)
        raise ToolException(f"{name}({shown}) is not defined.") from None


class _Parser:
    """Recursive descent that computes as it reads."""

    def __init__(self, text: str) -> None:
        self.tokens: list[str] = ["", *reversed(_TOKEN.findall(text))]
        self.depth = 0

    def evaluate(self) -> Number:
        value = self.sum()
        self.expect("")
        return value

    def take(self, *options: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in options else None

    def expect(self, token: str) -> None:
        if self.take(token) is None:
            raise self.unexpected(f"an operator or '{token}'" if token else "an operator")

    def unexpected(self, wanted: str) -> ToolException:
        token = self.tokens[-1]
        found = repr(token[:40]) if token else "the end of the expression"
        hint = " Write numbers as 1234.5, with no commas." if token == "," else ""
        return ToolException(f"Expected {wanted} but found {found}.{hint}")

    def sum(self) -> Number:
        value = self.product()
        while symbol := self.take("+", "-"):
            value = _bounded(_OPERATORS[symbol](value, self.product()))
        return value

    def product(self) -> Number:
        value = self.signed()
        while symbol := self.take("*", "/", "//", "%"):
            value = _bounded(_OPERATORS[symbol](value, self.signed()))
        return value

    def signed(self) -> Number:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise ToolException(f"The expression is nested more than {_MAX_DEPTH} levels deep.")
        signs = []
        while sign := self.take("+", "-"):
            signs.append(sign)
        first = self.tokens[-1]
        value = self.atom()
        if self.take("^", "**"):
            # `${x}^2` arrives as `-3^2` when x is -3: its author means 9, and convention says -9.
            if signs[-1:] == ["-"] and _NUMBER.match(first):
                raise ToolException(f"-{first}^n is ambiguous. Write (-{first})^n or -({first}^n).")
            value = _bounded(_power(value, self.signed()))
        self.depth -= 1
        return -value if signs.count("-") % 2 else value

    def atom(self) -> Number:
        if self.take("("):
            value = self.sum()
            self.expect(")")
            return value
        token = self.tokens[-1]
        if _NUMBER.match(token):
            return _literal(self.tokens.pop())
        if not token.isidentifier():
            raise self.unexpected("a number")
        name = self.tokens.pop().lower()
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name not in _FUNCTIONS and name not in _AGGREGATES:
            known = ", ".join(sorted([*_CONSTANTS, *_FUNCTIONS, *_AGGREGATES]))
            raise ToolException(f"{token[:40]!r} is not a number or a known name. The names are: {known}.")
        if not self.take("("):
            raise self.unexpected(f"'(' after {name}")
        return _call(name, self.items(")", lists=name in _AGGREGATES))

    def items(self, end: str, *, lists: bool) -> list[Number]:
        values: list[Number] = []
        if self.take(end):
            return values
        while True:
            values += self.items("]", lists=False) if lists and self.take("[") else [self.sum()]
            if not self.take(","):
                self.expect(end)
                return values
