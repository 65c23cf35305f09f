"""Whatever a scripted model, a person and the machine do, no side effect repeats and no refused one runs."""

import pytest

from tests.properties.case import Case


# The last two edit the state in the middle of a program, which few cases do.
@pytest.mark.parametrize("seed", [*range(28), 421, 2161])
def test_the_promises_hold(seed):
    assert Case(seed).run() == []
