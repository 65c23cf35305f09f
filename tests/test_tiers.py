"""The choice of tests in `conftest.py`, tried on a small project that has this project's settings."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
SAMPLE = """
import pytest

@pytest.fixture
def spawn(): pass

def test_plain(): pass

@pytest.mark.slow
def test_marked(): pass

def test_by_fixture(spawn): pass
"""
QUICK, SLOW = {"plain"}, {"marked", "by_fixture", "by_folder"}
LOGGING = """
import os, time, pytest

@pytest.fixture(scope="module")
def server(): pass

@pytest.mark.parametrize("n", range(6))
def test_it(n, server):
    for event in ("start", "end"):
        with open("log.txt", "a") as log:
            log.write(f"{__name__} {os.environ['PYTEST_XDIST_WORKER']} {event}\\n")
        time.sleep(0.02)
"""


@pytest.fixture
def project(tmp_path):
    for name in ("pyproject.toml", "tests/conftest.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    write(tmp_path, "support/harness.py", "Runner = None")  # The real one takes seconds to import.
    write(tmp_path, "__init__.py", "")
    write(tmp_path, "test_sample.py", SAMPLE)
    write(tmp_path, "benchmarks/test_listed.py", "def test_by_folder(): pass")
    return tmp_path


def write(project, name, text):
    path = project / "tests" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def run_pytest(folder, *arguments):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-rp", *arguments],
        cwd=folder,
        env=env | {"PYTEST_XDIST_AUTO_NUM_WORKERS": "2"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("arguments", "expected", "is_parallel"),
    [
        ("", QUICK, True),
        ("--tier slow", SLOW, True),
        ("--tier all -n 0", QUICK | SLOW, False),
        ("-m slow -s", SLOW, False),
        ("tests", QUICK, False),
        ("tests/test_sample.py::test_marked tests/benchmarks", {"marked"}, False),
        ("tests/test_sample.py -n 2", QUICK | {"marked", "by_fixture"}, True),
    ],
)
def test_a_command_runs_its_tests(project, arguments, expected, is_parallel):
    output = run_pytest(project, *arguments.split())
    assert set(re.findall(r"^PASSED .*::test_(\w+)", output, re.MULTILINE)) == expected
    assert ("2 workers" in output) == is_parallel


def test_a_module_fixture_keeps_its_tests_on_one_worker_and_exclusive_tests_run_alone(project):
    write(project, "durability/test_workers.py", LOGGING)
    write(project, "test_other.py", LOGGING)
    run_pytest(project, "--tier", "all")
    log = [line.split() for line in (project / "log.txt").read_text().splitlines()]
    assert len({(module, worker) for module, worker, _ in log}) == 2
    assert [event for *_, event in log] == ["start", "end"] * 12
