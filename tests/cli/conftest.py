import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from planloom.cli.app import execute
from tests.support.services import postgres_url  # noqa: F401 (a fixture)

ROOT = Path(__file__).parents[2]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def tasks(self):
        return {task["id"]: task for task in self.json["tasks"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder with a copy of the examples, and the tests' tools as tools.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("PLANLOOM_DB", "PLANLOOM_DEBUG", "EDITOR", "VISUAL"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "examples").mkdir()
    for name in ("sales.csv", "sales_report.yaml", "my_tools.py"):
        shutil.copy(ROOT / "examples" / name, tmp_path / "examples")
    shutil.copy(Path(__file__).with_name("sample_tools.py"), tmp_path / "tools.py")
    return tmp_path


@pytest.fixture
def planloom(capfd, monkeypatch):
    """Runs a command in this process, which saves loading LangChain each time."""

    def command(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        capfd.readouterr()
        result = Result(execute(list(map(str, arguments))), *capfd.readouterr())
        assert "Traceback" not in result.err
        return result

    return command


@pytest.fixture
def spawn():
    """Starts the command as a process of its own."""
    started = []

    def start(*arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", "planloom", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
        started.append(subprocess.Popen(command, text=True, env=environment, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def plan(folder):
    """Writes tasks, given as (id, tool, args), to a plan file, and gives the arguments that run it as `job`."""

    def write(*tasks, **keys):
        listed = [dict(zip(("id", "tool", "args", "blocked_by"), task, strict=False)) for task in tasks]
        (folder / "plan.json").write_text(json.dumps({"tasks": listed, **keys}))
        return ["run", "--plan", "plan.json", "--tools", "tools.py", "--thread", "job"]

    return write


@pytest.fixture
def calls(folder):
    """What the tools have been called with so far."""
    log = folder / "calls.txt"
    return lambda: log.read_text().splitlines() if log.exists() else []
