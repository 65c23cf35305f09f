import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.tools import ToolException

from planloom.tools import calculator


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + 2 * 3", 7),
        ("0.1 + 0.2", 0.3),
        ("5 - -3", 8),
        ("5--3", 8),
        ("1e-07 * 2", 2e-07),
        ("1 + 2^3 * 2", 17),
        ("2 ** 3 ** 2", 512),
        ("2^-2", 0.25),
        ("(-3)^2", 9),
        ("10 - 3^2", 1),
        ("2^70", 2**70),
        ("6 × 7 ÷ 4 − 1", 9.5),
        ("7 // 2 + 7 % 2 + 7%4", 7),
        ("7 % -2", -1),
        ("round(2.675, 2)", 2.68),
        ("round(-2.5)", -3),
        ("round(1.0001^100000)", 22015),
        ("max(1, 200) + min([4, 2])", 202),
        ("sum([100,200])", 300),
        ("sum([])", 0),
        ("mean(1, 2) + median([1, 9, 2])", 3.5),
        ("SQRT(2) * pi", math.sqrt(2) * math.pi),
        ("+".join(["1"] * 5000), 5000),
    ],
    ids=lambda value: str(value)[:30],
)
def test_values(expression, expected):
    result = calculator.invoke({"expression": expression})
    assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1,000 + 1", "one number or two"),
        ("max(1,000, 5)", "one number or two"),
        ("sum([1,200, 3,400])", "one number or two"),
        ("1,5 * 2", "no commas"),
        ("1 000", "Expected an operator"),
        ("200 * 15%", "percentage"),
        ("200 * 15% - 3", "percentage"),
        ("200 * 15 % + 3", "percentage"),
        ("15% of 200", "percentage"),
        ("-3^2", "ambiguous"),
        ("2024-01-05", "starts with a zero"),
        ("log(100)", "ln"),
        ("1 / 0", "divides by zero"),
        ("sqrt(-1)", "not defined"),
        ("(-8)^0.5", "no real power"),
        ("9^9^9^9", "too large"),
        ("1e999999999", "too large"),
        ("1e900 * 1e900", "too large"),
        ("0.5^1000000", "too close to zero"),
        ("round(1, 1e9)", "not defined"),
        ("(" * 99 + "1" + ")" * 99, "nested"),
        ("1+" * 20_000, "longer"),
        ("open('x')", "known name"),
        ("null + 1", "known name"),
        ("max([])", "at least one"),
        ("(1", "end of the expression"),
        ("", "Expected a number"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(expression, cause):
    with pytest.raises(ToolException, match=cause):
        calculator.invoke({"expression": expression})


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_spliced_number_is_read_back(number):
    assert float(calculator.invoke({"expression": f"0 - {number}"})) == -number


PIECES = [*"0129.+-*/^%(),[] e", "1e308", "1e999", "pi", "max(", "round(", "log(", "exp(", "median("]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_any_text_gives_a_number_or_a_plain_error(expression):
    try:
        result = calculator.invoke({"expression": expression})
    except ToolException as error:
        assert str(error).endswith(".")
    else:
        assert isinstance(result, int) or math.isfinite(result)
