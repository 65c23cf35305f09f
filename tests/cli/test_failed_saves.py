"""What the command line says when its database fails."""

import json
import sqlite3
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

TOOLS = '''
from pathlib import Path


def send(to: int) -> int:
    """Send a mail."""
    with Path("sent").open("a") as sent:
        print(to, file=sent)
    return to


tools = [send]
'''


@pytest.mark.parametrize(("flags", "is_masked"), [([], False), (["--json"], False), ([], True)])
def test_a_full_disk_stops_the_run_and_nothing_says_that_it_is_saved(planloom, monkeypatch, flags, is_masked):
    def put_writes(*args, **kwargs):
        if Path("sent").exists():
            try:
                raise sqlite3.OperationalError("database or disk is full")
            finally:
                if is_masked:
                    raise sqlite3.OperationalError("pipeline aborted")
        save(*args, **kwargs)

    Path("mail.py").write_text(TOOLS)
    each = {"id": "all", "tool": "send", "args": {"to": "${item}"}, "for_each": list(range(100))}
    Path("plan.json").write_text(json.dumps({"tasks": [each]}))
    save = SqliteSaver.put_writes
    with monkeypatch.context() as full:
        full.setattr(SqliteSaver, "put_writes", put_writes)
        stopped = planloom("run", "--plan", "plan.json", "--tools", "mail.py", "--thread", "job", *flags)
    assert stopped.code == 1
    assert "could not save the run (OperationalError: database or disk is full)" in stopped.err
    assert "is saved" not in stopped.err and "are saved" not in stopped.err
    assert len(Path("sent").read_text().split()) <= 64

    assert planloom("resume", "job").code == 0
    assert set(Path("sent").read_text().split()) == set(map(str, range(100)))
