"""Slips at the command line that would otherwise run the wrong thing without a word."""

import json
import shlex
from pathlib import Path

from tests.support.harness import call

TEMPLATE = {
    "name": "note",
    "patterns": ["note [{text}]"],
    "slots": {"text": "text"},
    "tasks": [call("n", "note", text="${inputs.text}")],
}


def write(name, data):
    Path(name).write_text(json.dumps(data))
    return name


def test_a_plan_only_run_stays_so_when_its_question_is_answered(planloom):
    options = ["--templates", write("t.json", TEMPLATE), "--tools", "tools.py", "--thread", "t"]
    asked = planloom("run", "note", *options, "--plan-only")
    [hint] = [line for line in asked.err.splitlines() if "--answer" in line]
    shown = planloom(*shlex.split(hint.replace("TEXT", "milk"))[1:])
    assert (shown.code, "milk" in shown.out, Path("calls.txt").exists()) == (0, True, False)
    assert (planloom("resume", "t", "--plan-only").code, Path("calls.txt").exists()) == (0, False)
    assert (planloom("resume", "t").code, Path("calls.txt").read_text()) == (0, "milk\n")


def test_a_misspelt_guard_in_a_tools_file_is_refused(planloom):
    Path("guarded.py").write_text(Path("tools.py").read_text() + '\ninterupt_on = {"note": True}\n')
    result = planloom(
        "run", "--plan", write("p.json", [call("n", "note", text="x")]), "--tools", "guarded.py"
    )
    assert (result.code, "did you mean 'interrupt_on'" in result.err) == (2, True)


def test_an_input_that_no_template_uses_is_pointed_out(planloom):
    result = planloom(
        "run", "note", "--templates", write("t.json", TEMPLATE), "--tools", "tools.py", "--input", "txt=a"
    )
    assert "did you mean 'text'" in result.err


def test_a_list_is_given_as_json_and_text_in_its_place_is_refused_before_the_run(planloom):
    plan = write("p.json", [call("n", "note", text="${item}") | {"for_each": "${inputs.names}"}])
    command = ["run", "--plan", plan, "--tools", "tools.py", "--json", "--input"]
    assert planloom(*command, 'names:=["a", "b"]').tasks["n"]["result"] == ["a", "b"]
    refused = planloom(*command, "names=a,b")
    assert (refused.code, "KEY:=" in refused.err) == (2, True)
    assert "takes JSON" in planloom(*command, "names:=a,b").err


def test_a_file_given_in_the_wrong_place_is_pointed_to_the_right_one(planloom):
    assert "--plan order.yaml" in planloom("run", "order.yaml").err
    assert "--templates" in planloom("run", "--plan", write("t.json", TEMPLATE)).err


def test_new_flags_for_a_run_that_has_ended_are_not_silently_ignored(planloom):
    plan = write("p.json", [call("n", "note", text="x")])
    planloom("run", "--plan", plan, "--tools", "tools.py", "--thread", "t", "--max-tool-calls", "0")
    assert "planloom redo t TASK" in planloom("resume", "t", "--max-tool-calls", "5").err
