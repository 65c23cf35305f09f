"""An iterator keeps its place from one statement to the next."""

import pytest

from tests.stages.scripts import GOAL, program, scripted
from tests.support.harness import answer, echo


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ("zip('ab', 'cd')", "('a', 'c') ('b', 'd')"),
        ("enumerate('ab')", "(0, 'a') (1, 'b')"),
        ("reversed('ab')", "b a"),
        ("map(str.upper, 'ab')", "A B"),
        ("filter(None, [0, 1, 2])", "1 2"),
    ],
)
def test_next_moves_on(items, expected):
    source = program(f"it = {items}", "a = next(it)", "echo(1)", "b = next(it)", "answer(f'{a} {b}')")
    agent, _, _ = scripted(source, functions=[echo])
    assert answer(agent.invoke(GOAL)) == expected
