"""The accuracy command, against scripted replies. These test the measuring, and measure no model."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from planloom import create_plan_agent
from planloom.accuracy import Case, load_cases, measure
from planloom.cli.accuracy import accuracy
from planloom.testing import ScriptedModel, tool_call
from tests.models.conftest import KEY
from tests.support.harness import SATISFIED, TOOLS, call, given, plan, read_jsonl, results
from tests.support.openai_server import Call, HttpError, Reply, unauthorized

EXAMPLES = Path(__file__).parents[2] / "examples" / "word_problems.jsonl"
SUM = plan(call("t1", "add", a=2, b=3))


def command(*arguments, env=None):
    app = typer.Typer()
    app.command()(accuracy)
    return CliRunner().invoke(app, list(map(str, arguments)), env=env)


@pytest.fixture
def goals(tmp_path):
    path = tmp_path / "goals.jsonl"
    rows = [{"id": "a", "goal": "2 + 3?", "answer": 5, "tasks": ["a hint"]}, {"goal": "7?", "answer": 7}]
    path.write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)), encoding="utf-8")
    return path


def test_both_agents_are_scored_and_counted_alike(serve, goals):
    ours = [SUM, SATISFIED, "Answer: 5"]
    theirs = [
        Reply(tool_calls=[Call("add", {"a": 2, "b": 3})], usage=(10, 1)),
        Reply("Answer: 5", usage=(20, 2)),
    ]
    server, _ = serve([*(Reply(reply, usage=(100, 7)) for reply in ours), *theirs] * 2)
    result = command(goals, "--model", "openai:scripted", "--base-url", server.url, "--json")
    assert result.exit_code == 0, result.output
    keys = (
        "agent",
        "accuracy",
        "model_calls",
        "tool_calls",
        "input_tokens",
        "output_tokens",
        "uncounted_calls",
    )
    assert [[agent[key] for key in keys] for agent in json.loads(result.stdout)["agents"]] == [
        ["planloom", 0.5, 6, 2, 600, 42, 0],
        ["create_agent", 0.5, 4, 2, 60, 6, 0],
    ]
    assert "a hint" not in json.dumps(server.requests)


def test_an_error_midway_counts_as_wrong_and_the_rest_is_kept(serve, goals):
    server, _ = serve([plan(answer="Answer: 5"), HttpError(400, "No \x1b[2Jroom.")])
    result = command(goals, "--model", "openai:scripted", "--base-url", server.url, "--no-baseline")
    assert result.exit_code == 1
    assert [line.split() for line in result.stdout.splitlines()[1:3]] == [
        ["Right", "1/2", "(50%)"],
        ["Errors", "1"],
    ]
    assert "room" in result.stderr and "\x1b" not in result.stderr


def test_a_wrong_key_stops_at_the_first_goal(serve, goals):
    server, _ = serve(lambda body: unauthorized())
    result = command(
        goals, "--model", "openai:scripted", "--base-url", server.url, env={"OPENAI_API_KEY": KEY}
    )
    assert (result.exit_code, len(server.requests), result.stdout) == (2, 2, "")
    assert "nothing was measured" in result.stderr and KEY not in result.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no goals"),
        ('{"goal": "Add", "answer": NaN}', "not a finite number"),
        ('{"goal": "Add", "answer": -Infinity}', "not a finite number"),
        ('{"goal": "a", "answer": 1}\n{oops', "goals.jsonl:2: This line is not JSON"),
        ("[1]", 'no "goal"'),
        ('{"goal": "a"}', '"answer" must be'),
    ],
)
def test_a_bad_file_gets_one_message(goals, text, said):
    goals.write_text(text)
    result = command(goals, "--model", "openai:scripted", env={"OPENAI_API_KEY": KEY})
    assert result.exit_code == 2 and said in result.stderr


def test_your_own_tools_are_used_unless_they_are_guarded(serve, goals, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    file = tmp_path / "mine.py"
    file.write_text("def five():\n    print('noise')\n    return 5\n\ntools = [five]\n")
    server, _ = serve([plan(call("t1", "five")), SATISFIED, "Answer: 5", Call("five"), "Answer: 5"])
    arguments = [
        goals,
        "--model",
        "qwen3:8b",
        "--base-url",
        server.url,
        "--tools",
        file,
        "--limit",
        1,
        "--json",
    ]
    agents = json.loads(command(*arguments).stdout)["agents"]
    assert [(agent["accuracy"], agent["tool_calls"]) for agent in agents] == [(1, 1), (1, 1)]
    file.write_text(file.read_text() + "at_most_once = ['five']\n")
    result = command(*arguments)
    assert (result.exit_code, len(server.requests)) == (2, 5) and "five must not run" in result.stderr


def test_no_model_is_ever_assumed(goals):
    result = command(goals)
    assert result.exit_code == 2 and "--model" in result.stderr


@pytest.mark.parametrize(
    ("text", "expected", "correct"),
    [
        ("It took 3 steps.\n**Answer:** $1,250.00 for 2 people", 1250, True),
        ("Answer: 7\nNo, wait.\nAnswer: 8", 7, False),
        ("Answer: 3 + 4 = 7", 7, True),
        ("Answer: -14", 14, False),
        ("Answer: −14 degrees", "-14", True),
        ("Answer: 180", 18, False),
        ("Answer: 18.4", 18, False),
        ("Answer：共56箱", 56, True),
        ("She has 4 bags, so 18.", 18, True),
        ("18 is wrong; it is 19.", 18, False),
        ("<think>Answer: 18</think>I cannot tell.", 18, False),
        ("Answer: **Lyon**.", "lyon", True),
        ("Answer: not Lyon", "Lyon", False),
    ],
)
def test_scoring(text, expected, correct):
    model = ScriptedModel([SUM, SATISFIED, text, text])
    scores = asyncio.run(measure(model, [Case("1", "A goal", expected)]))
    assert [score.accuracy for score in scores] == [correct, correct]


def test_a_number_in_the_notice_of_a_failed_run_is_no_answer():
    [score] = asyncio.run(measure(ScriptedModel(lambda _: "?"), [Case("1", "1 + 2?", 3)], baseline=False))
    assert (score.accuracy, score.trials[0].status) == (0, "failed")


def test_the_baseline_survives_a_tools_error_and_is_held_to_the_cap():
    model = ScriptedModel(lambda _: tool_call("divide", a=1, b=0), planner=[plan(answer="Answer: 1")])
    _, theirs = asyncio.run(measure(model, [Case("1", "A goal", 1)], max_model_calls=3))
    assert (theirs.trials[0].status, theirs.total("model_calls"), theirs.errors) == ("failed", 3, 0)


def test_the_example_answers_follow_from_their_plans():
    agent = create_plan_agent(None, TOOLS)
    for row, case in zip(read_jsonl(EXAMPLES), load_cases(EXAMPLES), strict=True):
        assert results(agent.invoke(given(*row["tasks"])))[row["answer_task"]] == pytest.approx(case.answer)


def test_the_outside_goals_load(data_dir):
    assert len(load_cases(data_dir / "gold_plans.jsonl")) == 300


def test_the_command_loads_no_langchain_until_it_runs():
    code = "import sys, planloom.cli.accuracy; print([m for m in sys.modules if m.startswith('lang')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
