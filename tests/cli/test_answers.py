"""Answering a paused run with `resume`."""

import json
import shlex
from pathlib import Path

import pytest

SEND = ("a", "send", {"text": "one"})
THEN_SEND = ("b", "send", {"text": "two"}, ["a"])


@pytest.mark.parametrize(
    ("flags", "code", "called"),
    [
        (["--approve"], 0, ["sent one"]),
        (["--yes"], 0, ["sent one"]),
        (["--answer", "yes"], 0, ["sent one"]),
        (["--answer", '{"decisions": [{"type": "approve"}]}'], 0, ["sent one"]),
        (["--edit", '{"text": "other"}'], 0, ["sent other"]),
        (["--reject"], 1, []),
        (["--yes", "--reject"], 1, []),
        (["--answer", "no"], 1, []),
        (["--message", "Not today"], 1, []),
        ([], 3, []),
        (["--answer", "I do not confirm"], 3, []),
        (["--edit", '{"txt": "other"}'], 3, []),
        (["--edit", '{"text": '], 2, []),
        (["--approve", "--reject"], 2, []),
        (["--approve", "--id", "another"], 2, []),
        (["--yes", "--id", "another"], 2, []),
    ],
)
def test_each_way_to_answer_a_call(planloom, plan, calls, flags, code, called):
    assert (planloom(*plan(SEND)).code, calls()) == (3, [])
    assert (planloom("resume", "job", *flags).code, calls()) == (code, called)
    assert bool(planloom("show", "job", "--json").json["waiting_for"]) == (code > 1)


def test_the_printed_command_cannot_approve_the_next_request_too(planloom, plan, calls):
    waiting = planloom(*plan(SEND, THEN_SEND), "--db", "my runs.db")
    [command] = [shlex.split(line)[1:] for line in waiting.err.splitlines() if line.endswith("--approve")]
    assert planloom(*command).code == 3
    assert (planloom(*command).code, calls()) == (2, ["sent one"])


def test_yes_spares_later_side_effects_but_not_a_guard_that_was_asked_for(planloom, plan, calls):
    planloom(*plan(SEND, THEN_SEND, ("c", "note", {"text": "three"}, ["b"])), "--ask-before", "note")
    assert planloom("resume", "job", "--yes", "--ask-before", "fail").code == 3
    assert calls() == ["sent one", "sent two"]


def test_calls_that_wait_together_can_each_get_their_own_answer(planloom, plan, calls):
    planloom(*plan(SEND, ("b", "send", {"text": "two"})))
    assert planloom("resume", "job", "--edit", '{"text": "x"}').code == 2
    assert (planloom("resume", "job", "--answer", '["no", "yes"]').code, calls()) == (1, ["sent two"])


def test_a_plan_is_approved_as_edited_in_a_file(planloom, plan, calls):
    waiting = planloom(*plan(("a", "note", {"text": "one"})), "--approve-plan", "--yes")
    assert (waiting.code, calls()) == (3, [])
    assert '"one"' in waiting.err
    Path("edit.yaml").write_text("- {id: a, tool: nope}")
    again = planloom("resume", "job", "--edit", "edit.yaml")
    assert again.code == 3
    assert "unknown tool 'nope'" in again.err
    Path("edit.yaml").write_text("- {id: a, tool: note, args: {text: edited}}")
    assert (planloom("resume", "job", "--edit", "edit.yaml").code, calls()) == (0, ["edited"])


def test_a_plan_is_replaced_by_a_program_file(planloom, plan, calls):
    planloom(*plan(("a", "note", {"text": "one"})), "--approve-plan", "--yes")
    Path("fixed.py").write_text("note('edited')")
    assert (planloom("resume", "job", "--edit", "fixed.py").code, calls()) == (0, ["edited"])


def test_a_request_shows_every_character_of_the_call(planloom, plan):
    text = "x" * 3000 + "\x1b[2K\rend\nsecond\u200b line"
    shown = planloom(*plan(("a", "send", {"text": text}))).err
    assert "x" * 3000 + "\\x1b[2K\\rend\n    | second\\u200b line" in shown


def test_tools_own_questions_are_answered_by_id(planloom, plan):
    run = planloom(*plan(*((name, "question", {"text": name}) for name in "abc")), "--json")
    ids = {pause["value"]: pause["id"] for pause in run.json["waiting_for"]}
    assert planloom("resume", "job", "--answer", "x").code == 2
    assert planloom("resume", "job", "--id", ids["b"], "--answer", '{"n": 2}').code == 3
    assert planloom("resume", "job", "--id", ids["b"], "--answer", "again").code == 2
    assert planloom("resume", "job", "--id", ids["c"], "--reject").code == 3
    done = planloom("resume", "job", "--answer", "007", "--json")
    assert {name: task["result"] for name, task in done.tasks.items()} == {
        "a": "007",
        "b": {"n": 2},
        "c": False,
    }


def test_an_answer_that_does_not_fit_a_tools_schema_can_be_given_again(planloom, plan):
    planloom(*plan(("a", "count", {"text": "How many?"})))
    assert planloom("resume", "job", "--yes").code == 3
    assert planloom("resume", "job", "--answer", "several").code == 2
    assert planloom("resume", "job", "--answer", "3").out == "3\n"


def test_an_answer_to_a_run_that_asked_nothing_is_refused(planloom, plan, calls):
    planloom(*plan(SEND), "--plan-only")
    assert (planloom("resume", "job", "--approve").code, calls()) == (2, [])


def test_a_bad_plan_leaves_a_waiting_run_as_it_is(planloom, plan):
    before = planloom(*plan(SEND), "--json").json["waiting_for"]
    assert planloom(*plan(("a", "nope", {}))).code == 2
    assert planloom("show", "job", "--json").json["waiting_for"] == before


def test_a_request_outlives_tools_that_no_longer_make_it(planloom, plan, calls):
    planloom(*plan(SEND))
    tools = Path("tools.py").read_text()
    Path("tools.py").write_text(tools.replace(json.dumps("side_effects"), json.dumps("nothing at all")))
    assert (planloom("resume", "job", "--reject").code, calls()) == (2, [])
    Path("tools.py").write_text(tools)
    assert planloom("resume", "job", "--approve").code == 0


@pytest.mark.parametrize(
    ("flags", "code", "called"), [(["--reject"], 1, []), (["--edit", '{"text": "other"}'], 0, ["sent other"])]
)
def test_a_decision_holds_once_the_tool_is_no_longer_guarded(planloom, plan, calls, flags, code, called):
    planloom(*plan(SEND), "--approve-plan")
    planloom("resume", "job", "--approve")
    tools = Path("tools.py")
    tools.write_text(tools.read_text().replace(json.dumps("side_effects"), json.dumps("nothing at all")))
    assert (planloom("resume", "job", *flags).code, calls()) == (code, called)


@pytest.mark.parametrize("flag", ["--approve-plan", "--plan-only"])
def test_a_plan_is_shown_with_its_inputs(planloom, plan, flag):
    shown = planloom(*plan(("a", "send", {"text": "${inputs.to}"}), inputs={"to": "everyone"}), flag)
    assert 'Input to: "everyone"' in shown.out + shown.err


def test_a_program_is_shown_whole_before_it_runs(planloom, plan, calls):
    arguments = plan()
    Path("plan.json").write_text(json.dumps({"program": 'text = "one".upper()\nsend(text)  # \u202e'}))
    shown = planloom(*arguments, "--approve-plan")
    assert (shown.code, calls()) == (3, [])
    assert "Run this plan of 1 task?" in shown.err
    assert "    send(text)  # \\u202e" in shown.err
