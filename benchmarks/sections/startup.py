"""What `planloom --help` loads, and how much of a short run is start-up."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.report import Report, Target, at_most, table
from benchmarks.sections import Options
from benchmarks.trial import require

_HELP = ["-c", "from planloom.cli import main; main()", "--help"]
_HEAVY = ("langchain", "langgraph")
_ROOT = Path(__file__).parents[2]
_WORK_WHEN_WARM = """
import sys, time
from planloom.cli.app import execute
execute(sys.argv[1:])
started, used = time.perf_counter(), time.process_time()
execute(sys.argv[1:])
print(time.perf_counter() - started, time.process_time() - used)
"""


def _run_help(*flags: str) -> str:
    done = subprocess.run([sys.executable, *flags, *_HELP], capture_output=True, text=True, timeout=120)
    require(done.returncode == 0 and "Usage" in done.stdout, f"--help failed: {done.stderr[-500:]}")
    return done.stderr


def modules_loaded() -> list[str]:
    lines = _run_help("-X", "importtime").splitlines()
    return [line.rsplit("|", 1)[1].strip() for line in lines if line.startswith("import time:")][1:]


def heavy(modules: list[str]) -> list[str]:
    return [name for name in modules if name.startswith(_HEAVY)]


def _timed(arguments: list[str], cache: str) -> tuple[list[float], str]:
    """A Python process's wall time and processor time, and its output."""

    def clocks() -> tuple[float, float]:
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    before = clocks()
    done = subprocess.run([sys.executable, *arguments], cwd=_ROOT, env=env, capture_output=True, text=True)
    require(done.returncode == 0, f"a timed command failed: {done.stderr[-500:]}")
    return [end - start for start, end in zip(before, clocks(), strict=True)], done.stdout


def _sales_report(repeats: int) -> list[Target]:
    with tempfile.TemporaryDirectory() as folder:
        report = ["run", "--plan", "examples/sales_report.yaml", "--db", f"{folder}/runs.sqlite"]
        work = _timed(["-c", _WORK_WHEN_WARM, *report], folder)[1].split()[-2:]  # This fills the cache too.
        commands = (["-c", "import langgraph.graph, duckdb"], ["-m", "planloom", *report])
        pairs = [[_timed(command, folder)[0] for command in commands] for _ in range(repeats)]
    return [
        at_most(
            f"{clock} of the sales report, against its floor",
            median(whole[at] / (imports[at] + float(work[at])) for imports, whole in pairs),
            1.15,
        )
        for at, clock in enumerate(("Wall time", "Processor time"))
    ]


def startup(options: Options) -> Report:
    modules = modules_loaded()
    times = []
    for _ in range(1 if options.quick else 5):
        started = time.perf_counter()
        _run_help()
        times.append(time.perf_counter() - started)
    count = len(heavy(modules))
    head = ["Command", "Modules loaded", f"Wall time, median of {len(times)}"]
    row = ["`planloom --help`", len(modules), f"{median(times):.2f} s"]
    target = Target("LangChain and LangGraph modules that `--help` loads", "none", str(count), not count)
    return Report([table(head, [row])], [target, *_sales_report(1 if options.quick else 3)])
