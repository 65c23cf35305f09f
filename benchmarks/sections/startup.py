"""What `planloom --help` loads."""

import subprocess
import sys
import time
from statistics import median

from benchmarks.report import Report, Target, table
from benchmarks.sections import Options
from benchmarks.trial import require

_HELP = ["-c", "from planloom.cli import main; main()", "--help"]
_HEAVY = ("langchain", "langgraph")


def _run_help(*flags: str) -> str:
    done = subprocess.run([sys.executable, *flags, *_HELP], capture_output=True, text=True, timeout=120)
    require(done.returncode == 0 and "Usage" in done.stdout, f"--help failed: {done.stderr[-500:]}")
    return done.stderr


def modules_loaded() -> list[str]:
    lines = _run_help("-X", "importtime").splitlines()
    return [line.rsplit("|", 1)[1].strip() for line in lines if line.startswith("import time:")][1:]


def heavy(modules: list[str]) -> list[str]:
    return [name for name in modules if name.startswith(_HEAVY)]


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
    return Report([table(head, [row])], [target])
