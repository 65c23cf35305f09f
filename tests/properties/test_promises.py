"""Whatever a scripted model, a person and the machine do, no side effect repeats and no refused one runs."""

import pytest

from tests.properties.case import Case


@pytest.mark.parametrize("seed", range(30))
def test_the_promises_hold(seed):
    assert Case(seed).run() == []
