"""An answer that a command does not use is an error."""

import pytest


def test_plan_only_does_not_drop_a_reject_that_comes_with_yes(planloom, folder):
    (folder / "sum.py").write_text('calculator("1 + 1")')
    assert planloom("run", "--plan", "sum.py", "--ask-before", "calculator", "--thread", "t").code == 3
    refused = planloom("resume", "t", "--reject", "--yes", "--plan-only")
    assert (refused.code, "the answer was not used" in refused.err) == (2, True)
    assert planloom("resume", "t", "--yes", "--plan-only").code == 0
    assert planloom("resume", "t").code == 3


@pytest.mark.parametrize(
    ("first", "refused", "code"),
    [
        ("count", ["resume", "job", "--answer", "many"], 2),
        ("send", ["resume", "job", "--edit", '{"txet": "one"}'], 3),
        ("send", ["resume", "job", "--answer", "perhaps"], 3),
        ("send", ["resume", "job", "--approve", "--tools", "no_send.py"], 2),
        ("send", ["resume", "job", "--approve", "--ask-before", "nothing"], 2),
        ("send", ["run", "--plan", "done.yaml", "--tools", "tools.py", "--thread", "job"], 2),
    ],
)
def test_a_refused_command_does_not_save_its_flags(planloom, plan, calls, folder, first, refused, code):
    (folder / "no_send.py").write_text("from tests.cli.sample_tools import note\ntools = [note]")
    (folder / "done.yaml").write_text("tasks: [{id: z, tool: note, args: {text: z}, status: completed}]")
    assert planloom(*plan(("a", first, {"text": "one"}), ("b", "send", {"text": "two"}, ["a"]))).code == 3
    assert planloom(*refused, "--yes").code == code
    answer = ["--answer", "1"] if first == "count" else ["--approve"]
    assert (planloom("resume", "job", *answer).code, "sent two" in calls()) == (3, False)


def test_the_flags_of_an_earlier_command_outlast_a_refusal(planloom, plan, calls):
    tasks = [("a", "count", {"text": "one"}), ("b", "send", {"text": "two"}, ["a"])]
    planloom(*plan(*tasks, ("c", "count", {"text": "three"}, ["b"]), ("d", "send", {"text": "four"}, ["c"])))
    assert planloom("resume", "job", "--answer", "1", "--yes").code == 3
    assert planloom("resume", "job", "--answer", "many").code == 2
    assert (planloom("resume", "job", "--answer", "3").code, calls()) == (0, ["sent two", "sent four"])
