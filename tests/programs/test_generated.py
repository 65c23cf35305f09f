"""A slice of the generated programs. `python -m tests.programs.generated N` runs more."""

import pytest

from tests.programs.generated import check


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= 6)) for n in range(45)])
def test_a_generated_program_makes_the_calls_and_values_of_cpython(run, seed):
    check(seed, run)
