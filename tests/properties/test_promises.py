"""Whatever a scripted model, a person and the machine do, no side effect repeats and no refused one runs."""

import pytest

from tests.properties.case import Case


# The last three edit the state in the middle of a program, which few cases do. In the last, that leads to a revision.
@pytest.mark.parametrize("seed", [*range(27), 421, 2161, 105348])
def test_the_promises_hold(seed):
    assert Case(seed).run() == []
