"""Whatever a scripted model, a person and the machine do, no side effect repeats and no refused one runs."""

import pytest

from tests.properties.case import Case

EDITS_IN_A_PROGRAM = [421, 2161, 105348]  # Few cases do that. In the last, it leads to a revision.
REDOES_A_TASK_AND_ITS_RETRY = [140640, 141377, 141605]


@pytest.mark.parametrize("seed", [*range(24), *EDITS_IN_A_PROGRAM, *REDOES_A_TASK_AND_ITS_RETRY])
def test_the_promises_hold(seed):
    assert Case(seed).run() == []
