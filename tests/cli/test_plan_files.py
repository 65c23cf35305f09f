import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from planloom.files.document import read_document

ROOT = Path(__file__).parents[2]

FAULTY = """\
Tasks:
  - id: a
    tool: calculater
  - id: b
    tool: calculator
    Parameters: {expresion: "1"}
    Depends On: z
  - id: c
    tool: calculator
    args: {expression: "${d} + ${inputs.n}"}
    on_eror: continue
  - {id: d, tool: calculator, args: {expression: "${c}"}}
answer: ${e}
"""


@pytest.mark.parametrize("command", [["check"], ["run", "--plan"]])
def test_every_fault_is_reported_with_its_place(planloom, command):
    Path("plan.yaml").write_text(FAULTY)
    result = planloom(*command, "plan.yaml")
    assert result.code == 2
    for place, cause in [
        ("3:5", "did you mean 'calculator'?"),
        ("6:5", "expresion"),
        ("7:5", "unknown task 'z'"),
        ("8:5", "cycle"),
        ("10:5", "--input"),
        ("11:5", "did you mean 'on_error'?"),
        ("13:1", "unknown task 'e'"),
    ]:
        assert any(f"plan.yaml:{place}: " in line and cause in line for line in result.err.splitlines()), (
            cause
        )


@pytest.mark.parametrize("text", ["tasks: []", "answer: Hello", "- {id: a, status: completed}"])
def test_a_file_with_nothing_to_run_is_refused(planloom, text):
    Path("plan.yaml").write_text(text)
    assert "plan.yaml:1:1: the plan has no tasks" in planloom("run", "--plan", "plan.yaml").err


def test_check_draws_a_plan_and_runs_nothing(planloom, plan, calls):
    plan(("first", "note", {"text": "one"}), ("second", "note", {"text": "${first}"}))
    drawn = planloom("check", "plan.json", "--tools", "tools.py")
    assert (drawn.code, calls(), Path(".planloom").exists()) == (0, [], False)
    assert "after: first" in drawn.out
    assert "-->" in planloom("check", "plan.json", "--tools", "tools.py", "--mermaid").out


def test_a_model_step_is_valid_but_needs_a_model_to_run(planloom):
    Path("plan.yaml").write_text("- id: a\n  description: Write a poem")
    assert planloom("check", "plan.yaml").code == 0
    assert "(use --model)" in planloom("run", "--plan", "plan.yaml").err


def test_the_published_schema_is_current(planloom):
    published = (ROOT / "docs" / "plan.schema.json").read_text()
    assert planloom("schema").out == published, "run: planloom schema > docs/plan.schema.json"


def test_the_schema_takes_good_plans_and_marks_slips(planloom):
    schema = json.loads(planloom("schema").out)
    Draft202012Validator.check_schema(schema)
    fits = Draft202012Validator(schema).is_valid
    assert fits(read_document("examples/sales_report.yaml").data)
    nested = {"id": 2, "depends_on": 1, "for_each": "${1}", "subtasks": [{"tool": "x"}], "when": {"value": 1}}
    assert fits({"tasks": [nested]})
    assert not fits({"tasks": [{"subtasks": [{"tol": "x"}]}]})
    assert not fits({"tasks": [{"on_error": "ignore"}]})
    assert not fits({"tasks": [{"tool": "x"}], "anser": ""})


def test_the_manuals_plan_gives_the_result_and_the_faults_that_it_shows(planloom):
    page = (ROOT / "docs" / "reference" / "plan-files.md").read_text()
    plan, faults = (page.partition(f"```{kind}\n")[2].partition("```")[0] for kind in ("yaml", "text"))
    Path("order.yaml").write_text(plan)
    assert planloom("run", "--plan", "order.yaml", "--input", "count=8").out == "8 items cost 120.\n"
    Path("order.yaml").write_text(plan.replace("calculator", "calculater", 1).replace("{gross}", "{gros}"))
    assert planloom("check", "order.yaml").err == faults
