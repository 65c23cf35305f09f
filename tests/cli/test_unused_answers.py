"""An answer that a command does not use is an error."""


def test_plan_only_does_not_drop_a_reject_that_comes_with_yes(planloom, folder):
    (folder / "sum.py").write_text('calculator("1 + 1")')
    assert planloom("run", "--plan", "sum.py", "--ask-before", "calculator", "--thread", "t").code == 3
    refused = planloom("resume", "t", "--reject", "--yes", "--plan-only")
    assert (refused.code, "the answer was not used" in refused.err) == (2, True)
    assert planloom("resume", "t", "--yes", "--plan-only").code == 0
    assert planloom("resume", "t").code == 3
