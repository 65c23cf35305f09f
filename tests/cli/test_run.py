import csv
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest


def test_the_sales_report_is_computed_from_the_file(planloom):
    with Path("examples/sales.csv").open() as file:
        rows = list(csv.DictReader(file))
    latest = Counter()
    for row in rows:
        latest[row["region"]] += int(row["revenue"]) * (row["date"] >= "2026-04")
    previous = sum(int(row["revenue"]) for row in rows) - latest.total()
    [(region, revenue)] = latest.most_common(1)

    result = planloom("run", "--plan", "examples/sales_report.yaml")

    assert result.code == 0
    assert f"Revenue was {latest.total()} from" in result.out
    assert f"{100 * (latest.total() / previous - 1):.1f}% on the quarter before" in result.out
    assert f"{region} led with {100 * revenue / latest.total():.1f}%" in result.out
    assert "Compare the regions" in result.err
    assert "Compare the regions" not in result.out
    assert Path(".planloom/.gitignore").read_text() == "*\n"


def test_help_loads_neither_langchain_nor_langgraph():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "planloom", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "resume" in done.stdout
    assert "typer" in done.stderr
    assert "langchain" not in done.stderr
    assert "langgraph" not in done.stderr


def test_nothing_that_a_tool_prints_reaches_the_json(spawn, plan, folder):
    with (folder / "tools.py").open("a") as tools:
        tools.write("import atexit\nprint('on import')\natexit.register(print, 'on exit')\n")
    process = spawn(*plan(("a", "noisy", {})), "--json")
    out, err = process.communicate()
    run = json.loads(out)
    assert (process.returncode, run["thread"], run["status"], run["answer"]) == (
        0,
        "job",
        "completed",
        "quiet",
    )
    assert [task["result"] for task in run["tasks"]] == ["quiet"]
    for text in ("on import", "from print", "from the descriptor", "from a subprocess", "on exit"):
        assert text in err


def test_a_pipe_gets_utf8_in_any_locale(spawn, plan, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    process = spawn(*plan(("a", "noisy", {}), answer="Café 上海"), encoding="utf-8")
    assert process.communicate()[0] == "Café 上海\n"


def test_a_run_that_falls_short_exits_1_and_says_why(planloom, plan):
    result = planloom(*plan(("a", "note", {"text": "one"}), ("b", "fail", {"text": "out of stock"})))
    assert result.code == 1
    assert "out of stock" in result.out


@pytest.mark.parametrize("value", ["007", "no", "1.10", "${a}", "a=b", "", " 上海 "])
def test_an_input_stays_text(planloom, plan, value):
    command = plan(("a", "note", {"text": "${inputs.x}"}), inputs={"x": "default"})
    assert planloom(*command, "--input", f"x={value}", "--json").tasks["a"]["result"] == value


def test_a_misspelt_input_is_pointed_out(planloom):
    result = planloom("check", "examples/sales_report.yaml", "--input", "quater=2026-01-01")
    assert "did you mean 'quarter'?" in result.err


def test_results_cannot_control_the_terminal(planloom, plan):
    text = "\x1b]0;title\x07[red]x"
    command = plan(("a", "note", {"text": text}), ("b", "fail", {"text": text}), goal=text)
    for result in (planloom(*command), planloom("show", "job"), planloom("runs")):
        assert "[red]x" in result.out
        assert "\x1b" not in result.out + result.err


def test_plan_only_runs_nothing_until_it_is_resumed(planloom, plan, calls):
    shown = planloom(*plan(("a", "note", {"text": "one"})), "--plan-only")
    assert (shown.code, calls()) == (0, [])
    assert '"one"' in shown.out
    assert "planloom resume job" in shown.err
    assert (planloom("resume", "job").out, calls()) == ("one\n", ["one"])


def test_resuming_a_finished_run_repeats_its_answer_and_needs_no_tools(planloom, plan, calls):
    first = planloom(*plan(("a", "note", {"text": "one"}), ("b", "fail", {"text": "no"})))
    Path("tools.py").unlink()
    again = planloom("resume", "job")
    assert (again.code, again.out, calls()) == (1, first.out, ["one"])


def test_a_later_plan_on_the_thread_uses_earlier_results(planloom, plan):
    planloom(*plan(("a", "note", {"text": "one"})))
    assert planloom(*plan(("b", "note", {"text": "${a} more"}))).out == "one more\n"


def test_a_budget_ends_the_run(planloom, plan, calls):
    result = planloom(
        *plan(("a", "note", {"text": "one"}), ("b", "note", {"text": "${a}!"})),
        "--max-tool-calls",
        1,
        "--json",
    )
    assert (result.code, result.json["status"], calls()) == (1, "partial", ["one"])


def test_the_file_tools_and_python_are_off_until_asked_for(planloom, plan):
    plan(
        ("a", "write_file", {"path": "x.txt", "content": "hi"}), ("b", "run_python", {"code": "print(6 * 7)"})
    )
    refused = planloom("run", "--plan", "plan.json")
    assert refused.code == 2
    assert "--files" in refused.err
    assert "--python" in refused.err

    asked = planloom("run", "--plan", "plan.json", "--files", "--python")
    assert (asked.code, Path("x.txt").exists()) == (3, False)
    assert "print(6 * 7)" in asked.err

    done = planloom("run", "--plan", "plan.json", "--files", "--python", "--yes", "--json")
    assert (done.tasks["b"]["result"], Path("x.txt").read_text()) == ("42\n", "hi")


def test_tools_load_from_a_module_by_name(planloom, plan):
    Path("shop_for_cli_test.py").write_text(
        "def double(x: int) -> int:\n    return 2 * x\ntools = [double]\n"
    )
    plan(("a", "double", {"x": 21}))
    assert planloom("run", "--plan", "plan.json", "--tools", "shop_for_cli_test").out == "42\n"


def test_the_example_tools_ask_before_a_large_order_only(planloom, plan):
    plan(*((f"t{n}", "place_order", {"product": "lamp", "quantity": n}) for n in (2, 9)))
    assert (
        planloom("run", "--plan", "plan.json", "--tools", "examples/my_tools.py", "--thread", "job").code == 3
    )
    assert Path("orders.txt").read_text() == "2 x lamp for 80.00\n"
    assert planloom("resume", "job", "--approve").code == 0
    assert Path("orders.txt").read_text().splitlines()[1:] == ["9 x lamp for 360.00"]


def test_a_template_runs_with_no_model_and_asks_for_a_missing_slot(planloom):
    template = {
        "patterns": ["double {n}", "double"],
        "slots": {"n": "number"},
        "tasks": [{"id": "t", "tool": "calculator", "args": {"expression": "2 * ${inputs.n}"}}],
    }
    Path("double.json").write_text(json.dumps(template))
    assert planloom("run", "double 21", "--templates", "double.json").out == "42\n"
    assert planloom("run", "double", "--templates", "double.json", "--thread", "job").code == 3
    assert planloom("resume", "job", "--approve").code == 2
    assert planloom("resume", "job", "--answer", "4").out == "8\n"
    assert "1 valid template" in planloom("check", "double.json").err
    assert "unknown tool 'calculator'" in planloom("check", "double.json", "--tools", "tools.py").err


def test_an_mcp_servers_tools_run_and_its_secrets_are_not_saved(planloom, plan, folder):
    pytest.importorskip("fastmcp")
    Path("server.py").write_text(
        "import os\nfrom fastmcp import FastMCP\nserver = FastMCP()\n"
        "@server.tool\ndef key_length() -> int:\n    return len(os.environ['SHOP'])\n"
        "server.run(show_banner=False)\n"
    )
    environment = {"SHOP": "made-up-secret", "FASTMCP_CHECK_FOR_UPDATES": "off"}
    server = {"command": sys.executable, "args": ["server.py"], "env": environment}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"shop": server}}))
    assert planloom(*plan(("a", "key_length", {})), "--mcp", "mcp.json").out == "14\n"
    assert not any(b"made-up-secret" in file.read_bytes() for file in folder.glob(".planloom/*.sqlite"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1\ndef f(:\n", "bad.py:2: The tools cannot be loaded. SyntaxError"),
        ("\nimport no_such_library", "bad.py:2: The tools cannot be loaded. ModuleNotFoundError"),
        ("import os\nos.environ['SHOP_URL']", "bad.py:2: The tools cannot be loaded. KeyError: 'SHOP_URL'"),
        ("raise SystemExit(0)", "bad.py:1: The tools cannot be loaded. SystemExit"),
        ("def f(): ...", "'tools' is not defined"),
        ("tools = print", "'tools' is a builtin_function_or_method"),
        ("tools = [3]", "bad.py: A tool must be"),
        ("tools = []\nat_most_once = 'f'", "'at_most_once' is a str"),
        ("tools = []\ninterrupt_on = {'f': True}", "interrupt_on names 'f'"),
    ],
)
def test_a_broken_tools_file_gets_one_message(planloom, source, cause):
    Path("bad.py").write_text(source)
    result = planloom("run", "--plan", "examples/sales_report.yaml", "--tools", "bad.py")
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err


PLAN = ["run", "--plan", "examples/sales_report.yaml"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run"], "nothing to run"),
        (["run", "Add it up"], "--model"),
        (["run", "Add it up", "--model", "openai:gpt-5"], "Set OPENAI_API_KEY"),
        (["run", "Add it up", "--model", "qwen3:8b"], "--base-url"),
        (["run", "Add it up", "--model", "m", "--base-url", "localhost:8000"], "http://"),
        (["run", "Add it up", "--templates", "nowhere"], "nowhere"),
        (["run", "--plan", "nowhere.yaml"], "no such file"),
        ([*PLAN, "--tools", "nowhere.py"], "no such Python file"),
        ([*PLAN, "--tools", "nowhere.tools"], "no module"),
        ([*PLAN, "--mcp", "nowhere.json"], "no such file"),
        ([*PLAN, "--input", "quarter"], "KEY=VALUE"),
        ([*PLAN, "--input", "a=1", "--input", "a=2"], "twice"),
        ([*PLAN, "--ask-before", "calculater"], "did you mean 'calculator'?"),
        ([*PLAN, "--thread", " "], "--thread"),
        ([*PLAN, "--db", "examples"], "folder"),
        ([*PLAN, "--db", "tools.py"], "not a database"),
        ([*PLAN, "--db", "mysql://127.0.0.1/runs"], "postgresql://"),
        (["resume", "nothing"], "no saved runs"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(planloom, arguments, cause):
    result = planloom(*arguments)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err
    assert planloom("runs", "--json").json == []
