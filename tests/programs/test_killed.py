"""A program whose process is killed in the middle of a loop goes on from where it was."""

import json
import signal
import subprocess
import sys

import pytest

SCRIPT = '''
import json, os, signal, sys
from langgraph.checkpoint.sqlite import SqliteSaver
from planloom import create_plan_agent

SOURCE = """
seen, days = set(), {}
for n in range(5):
    seen.add((n, note(n)))
    days[n] = datetime.date(2024, 1, 1 + n)
answer(json.dumps([sorted(seen), days[4].day]))
"""

def note(n: int):
    "Note a number."
    if n == 3 and sys.argv[1] == "start":
        os.kill(os.getpid(), signal.SIGKILL)
    with open("notes.txt", "a") as notes:
        notes.write(str(n))
    return n * n

with SqliteSaver.from_conn_string("runs.db") as saver:
    given = {"tasks_context": {"program": SOURCE}} if sys.argv[1] == "start" else None
    out = create_plan_agent(None, [note], checkpointer=saver).invoke(given, {"configurable": {"thread_id": "t"}})
    print(out["messages"][-1].text)
'''


@pytest.mark.slow
def test_no_finished_round_runs_again_and_values_keep_their_types(tmp_path):
    def python(word):
        return subprocess.run(
            [sys.executable, "-c", SCRIPT, word], cwd=tmp_path, capture_output=True, text=True
        )

    assert python("start").returncode == -signal.SIGKILL
    resumed = python("resume")
    assert resumed.returncode == 0, resumed.stderr
    assert json.loads(resumed.stdout) == [[[n, n * n] for n in range(5)], 5]
    assert (tmp_path / "notes.txt").read_text() == "01234"
