"""The wheel, and an install from a git URL, do the main job in a bare environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import SATISFIED, call, plan
from tests.support.openai_server import OpenAIServer

ROOT = Path(__file__).parents[1]

pytestmark = [
    pytest.mark.skipif(
        not os.environ.get("PLANLOOM_TEST_INSTALL"),
        reason="it downloads packages; set PLANLOOM_TEST_INSTALL=1",
    ),
    pytest.mark.timeout(900),
]


def shell(*command, cwd):
    env = {key: value for key, value in os.environ.items() if key not in ("VIRTUAL_ENV", "PYTHONPATH")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_does_the_main_job(source, tmp_path):
    if source == "wheel":
        shell("uv", "build", "--wheel", "--out-dir", tmp_path / "dist", cwd=ROOT)
        [package] = (tmp_path / "dist").glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    shell("uv", "venv", "--python", sys.executable, ".venv", cwd=tmp_path)
    shell(
        "uv",
        "pip",
        "install",
        "--python",
        ".venv",
        "--constraints",
        ROOT / "constraints.txt",
        package,
        cwd=tmp_path,
    )
    assert list(tmp_path.glob(".venv/lib/*/site-packages/planloom/py.typed"))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    planloom = tmp_path / ".venv" / "bin" / "planloom"

    run = json.loads(shell(planloom, "run", "--plan", "examples/sales_report.yaml", "--json", cwd=tmp_path))
    assert run["status"] == "completed"
    shell(planloom, "report", run["thread"], cwd=tmp_path)
    assert list(tmp_path.glob("*.html"))

    (tmp_path / "mine.py").write_text("def double(n: int) -> int:\n    return 2 * n\n\ntools = [double]\n")
    with OpenAIServer([plan(call("t1", "double", n=21)), SATISFIED, "It is 42."]) as server:  # Scripted.
        options = ["--tools", "mine.py", "--model", "openai:scripted", "--base-url", server.url, "--json"]
        run = json.loads(shell(planloom, "run", "Double 21", *options, cwd=tmp_path))
    assert (run["answer"], run["tasks"][0]["result"]) == ("It is 42.", 42)

    # A computation needs the sandbox, and the files that are loaded into it.
    program = "```python\ndoubles = [double(n) for n in range(4)]\nanswer(f'{sum(doubles)} in all')\n```"
    with OpenAIServer([program]) as server:
        options = ["--tools", "mine.py", "--model", "openai:scripted", "--base-url", server.url, "--json"]
        run = json.loads(shell(planloom, "run", "Add up the doubles", *options, cwd=tmp_path))
    assert (run["answer"], len(run["programs"]), run["usage"]["tool_calls"]) == ("12 in all", 1, 4)
