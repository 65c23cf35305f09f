"""Lists with second names are saved in groups, and `redo` follows only the group that it changes."""

import pytest

from tests.combined.test_redo_across_plans import Post
from tests.stages.scripts import GOAL, program
from tests.support.harness import answer

LISTS = "a = []", "b = []", "also_a = a", "also_b = b", "n = count()", "also_a.append(n)", "also_b.append(7)"
SENDS = "send(f'a {a}')", "send(f'b {b}')"


@pytest.mark.parametrize("stages", [[(*LISTS, *SENDS, "print(a, b)")], [LISTS, SENDS]])
def test_a_call_that_uses_another_group_is_not_redone(run, stages):
    post = Post(*(program(*lines) for lines in stages))
    run(post.agent, GOAL)
    assert post.sent == ["a [1]", "b [7]"]
    post.redo(run, "count")
    assert post.sent == ["a [2]"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["(a if n > 5 else b)[echo(0)] = 3"], "[1] [3]"),
        (["[a, b][echo(1)].pop()"], "[1] []"),
        (["both = [a, b]", "both[1].append(echo(3))"], "[1] [7, 3]"),
        (["for one in (also_a, also_b):", "    one.append(echo(3))"], "[1, 3] [7, 3]"),
        (["also_a = also_b", "also_a.append(3)"], "[1] [7, 3]"),
        (["a, b = b, a", "also_a.append(3)"], "[7] [1, 3]"),
    ],
)
@pytest.mark.parametrize("is_one_program", [True, False])
def test_groups_that_meet_stay_true(run, lines, expected, is_one_program):
    rest = (*lines, "answer(f'{a} {b}')")
    post = Post(*([program(*LISTS, *rest)] if is_one_program else [program(*LISTS), program(*rest)]))
    assert answer(run(post.agent, GOAL)) == expected


@pytest.mark.parametrize("look", ["print(a)", "print(a, also_a)", "send(str(also_a))"])
def test_a_stage_that_only_reads_a_list_leaves_it_linked(run, look):
    post = Post(program(*LISTS), program(look), program("also_a.append(3)", "answer(f'{a} {also_a}')"))
    assert answer(run(post.agent, GOAL)) == "[1, 3] [1, 3]"
