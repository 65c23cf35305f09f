"""What the `planloom` program loads for a plan file, and how it leaves the garbage collector."""

import json
import subprocess
import sys
from pathlib import Path

TOOLS = """
import gc, json, sys

def look() -> dict:
    return {"modules": list(sys.modules), "frozen": gc.get_freeze_count(), "threshold": gc.get_threshold()}

class Log:
    def __init__(self):
        self.itself = self

    def __del__(self):
        print("closed", file=sys.stderr)

log, tools = Log(), [look]
"""
NOT_NEEDED = ("duckdb", "genai_prices", "jinja2", "openai", "planloom.planners.templates", "pydantic_monty")


def test_a_plan_loads_what_it_needs_and_a_tools_objects_are_still_collected(spawn, plan):
    Path("tools.py").write_text(TOOLS)
    out, err = spawn(*plan(("a", "look", {})), "--json").communicate()
    seen = json.loads(out)["tasks"][0]["result"]
    assert [name for name in NOT_NEEDED if name in seen["modules"]] == []
    usual = subprocess.check_output([sys.executable, "-c", "import gc; print(list(gc.get_threshold()))"])
    assert (seen["frozen"] > 0, seen["threshold"]) == (True, json.loads(usual))
    assert "closed" in err
