"""Programs that people write: as a file of their own, and in templates."""

import pytest

from planloom import HybridPlanner, PlanError, Template, TemplatePlanner, create_plan_agent
from planloom.testing import ScriptedModel
from planloom.tools import calculator, query_table
from tests.stages.scripts import program

ORDER = """\
net = calculator(f"{int(inputs['count'])} * 12.5")
answer(f"{inputs['count']} items cost {net * 1.2:.2f}.")
"""
SPLIT = """\
name: split
patterns: ["split {bill} among {people}"]
slots: {bill: number, people: integer}
program: |
  share = calculator(f"{inputs['bill']} / {inputs['people']}")
  answer(f"Each pays {share:.2f}.")
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_program_file_is_checked_and_run(planloom, folder, encoding):
    (folder / "order.py").write_text(ORDER, encoding=encoding, newline="\r\n")
    checked = planloom("check", "order.py", "--input", "count=8")
    assert checked.code == 0
    assert "net  line 1: net = calculator(" in checked.out
    ran = planloom("run", "--plan", "order.py", "--input", "count=8")
    assert (ran.code, ran.out) == (0, "8 items cost 120.00.\n")
    assert "   2  answer(" in planloom("run", "--plan", "order.py", "--input", "count=8", "--plan-only").out


@pytest.mark.parametrize("command", [["check"], ["run", "--plan"]])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("calculater('1')", "calculator"),
        ("x = (", "never closed"),
        ("print(inputs['n'])", "--input"),
        ("templates = [open('made.txt', 'w'), calculator('1')]", "open"),
    ],
)
def test_a_fault_names_the_file_and_line_and_nothing_runs(planloom, folder, command, line, cause):
    (folder / "bad.py").write_text(f"a = 1\n{line}\n")
    result = planloom(*command, "bad.py")
    assert result.code == 2
    assert "bad.py: line 2: " in result.err
    assert cause in result.err
    assert not (folder / "made.txt").exists()


def test_a_python_file_of_templates_is_still_checked_as_one(planloom, folder):
    (folder / "mine.py").write_text("templates = [{'name': 'hi', 'patterns': 'hi', 'answer': 'Hello'}]")
    assert "1 valid template" in planloom("check", "mine.py").err


def test_a_template_file_takes_a_program(planloom, folder):
    (folder / "split.yaml").write_text(SPLIT)
    assert planloom("check", "split.yaml").code == 0
    assert planloom("run", "Split 100 among 3", "--templates", "split.yaml").out == "Each pays 33.33.\n"
    (folder / "split.yaml").write_text(SPLIT.replace("{share:", "{inputs['bil']:"))
    error = planloom("check", "split.yaml").err
    assert "split.yaml:4:1: template 'split': line 2: the program needs the input 'bil'" in error
    (folder / "split.yaml").write_text(SPLIT + "answer: Done")
    assert "no 'tasks' or 'answer'" in planloom("check", "split.yaml").err


@pytest.mark.parametrize(
    "source",
    [
        """query_table(sql=f"SELECT '{inputs['name']}'")""",
        """name = inputs["name"].upper()\nquery_table("SELECT " + name)""",
        """for name in inputs["name"].split():\n    query_table(f"SELECT {name}")""",
        """[query_table(f"SELECT {name}") for name in inputs["name"].split()]""",
    ],
)
def test_free_text_cannot_become_part_of_sql(source):
    def ask(source):
        planner = TemplatePlanner([Template("find", patterns="find {name}", program=source)])
        return create_plan_agent(None, [query_table], planner=planner).invoke({"messages": "find Bo"})

    with pytest.raises(PlanError, match=r"line \d: the slot 'name' takes any text"):
        ask(source)
    bound = """answer(query_table("SELECT $n AS n", params={"n": inputs["name"].upper()})[0]["n"])"""
    assert ask(bound)["messages"][-1].text == "BO"


def test_the_hybrid_planner_has_the_model_repair_a_templates_program(run):
    template = Template(
        "share",
        patterns="share {bill} among {people}",
        slots={"bill": "number", "people": "integer"},
        program=SPLIT.partition("|\n")[2].replace("  ", ""),
    )
    model = ScriptedModel(
        [program("""all = calculator(f"{inputs['bill']} / 1")""", 'answer(f"You pay {all}.")')]
    )
    agent = create_plan_agent(model, [calculator], planner=HybridPlanner([template]))
    assert run(agent, {"messages": "share 90 among 3"})["messages"][-1].text == "Each pays 30.00."
    assert not model.calls
    out = run(agent, {"messages": "share 90 among 0"})
    assert (out["status"], out["revisions"], out["messages"][-1].text) == ("completed", 1, "You pay 90.")
    assert len(model.calls) == 1
    assert "share = calculator(" in str(model.calls[0])


def test_the_models_flags_reach_the_agent(planloom, monkeypatch):
    prompts = {}
    for form in ("program", "json"):
        model = ScriptedModel(['{"answer": "Hello"}'])
        monkeypatch.setattr("planloom.cli.building.chat_model", lambda *_, model=model: model)
        assert (
            planloom("run", "Hi", "--model", "m", "--review", "auto", "--plan-format", form).out == "Hello\n"
        )
        prompts[form] = str(model.calls[0])
    assert "```python" in prompts["program"]
    assert "```python" not in prompts["json"]


def test_an_empty_program_file_says_so(planloom, folder):
    (folder / "empty.py").write_text("\n")
    assert "empty.py: The file is empty" in planloom("check", "empty.py").err


def test_the_list_of_runs_counts_no_computations(planloom, folder):
    (folder / "sum.py").write_text('half = 2\nwhole = calculator(f"{half} * 2")\nanswer(f"{whole}")\n')
    assert planloom("run", "--plan", "sum.py").code == 0
    [run] = planloom("runs", "--json").json
    assert (run["completed_count"], run["task_count"]) == (1, 1)
