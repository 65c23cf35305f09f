"""Which calls may start while a program is still being written."""

import pytest

from planloom.calls.toolbox import prepare_tools
from planloom.programs.early import leading_calls
from tests.programs.support import READERS, READS_ONLY, write

TOOLS = prepare_tools([*READERS, write], READS_ONLY)


@pytest.mark.parametrize(
    ("source", "numbers"),
    [
        ("a = number(1)\nprint(number(n=2), number(a))\nnumber(3)", [1, 2]),
        ("a = number(1)\nb = [\n  number(2),\n", [1]),
        ("x = [number(n) for n in [1, 2]]\ny = [number(n) for n in [3] if x]\n", [1, 2]),
        ("number(1)\nwrite(1)\nnumber(2)\n", [1]),
        ("number(1)\nif x:\n    answer('a')\nnumber(2)\n", [1]),
        ("a = number(1) or number(2)\nb = number(3) if a else 0\n", []),
    ],
)
def test_only_reads_that_are_certain_and_written_out_lead(source, numbers):
    expected = [("number", {"n": n}) for n in numbers]
    assert leading_calls(source, TOOLS) == expected
    for end in range(len(source)):
        so_far = leading_calls(source[:end], TOOLS)
        assert so_far == expected[: len(so_far)]
