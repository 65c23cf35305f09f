"""Stopping, killing, listing, redoing and deleting, with real processes and real databases."""

import json
import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from planloom.cli.database import open_database
from planloom.execution.marks import marks_namespace
from tests.support.services import free_port

FIRST = ("a", "note", {"text": "one"})
LAST = ("c", "note", {"text": "three"}, ["b"])
posix = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return "runs.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


def wait_for(process, text):
    assert any(text in line for line in process.stderr)


@posix
def test_a_killed_run_is_unlocked_listed_and_resumed(planloom, spawn, plan, calls, db, monkeypatch):
    monkeypatch.setenv("PLANLOOM_DB", db)
    command = plan(FIRST, ("b", "hang", {}, ["a"]), LAST)
    process = spawn(*command, "--at-most-once", "hang")
    wait_for(process, "hanging")
    while planloom("show", "job", "--json").tasks["a"]["status"] != "completed":  # Saves trail the work.
        pass
    assert planloom("runs", "--json").json[0]["activity"] == "working"
    for rival in (["resume", "job"], ["delete", "job"], command):
        assert "Another process" in planloom(*rival).err

    process.kill()
    process.wait()

    assert "Another process" not in planloom("redo", "job", "a").err
    assert planloom("runs").out.splitlines()[1].split()[:3] == ["job", "stopped", "1/3"]
    assert "planloom resume job" in planloom("show", "job").err
    for _ in range(2):  # --yes settles no unknown outcome, be it new or waiting.
        assert "hid how it ended" in planloom("resume", "job", "--yes").err
    done = planloom("resume", "job", "--edit", '{"result": "it went through"}', "--json")
    assert (done.code, done.tasks["b"]["result"], calls()) == (0, "it went through", ["one", "hang", "three"])


@posix
@pytest.mark.parametrize(
    ("number", "returns", "called"),
    [
        (signal.SIGINT, True, ["hang", "three"]),
        (signal.SIGINT, False, ["hang", "hang", "three"]),
        (signal.SIGTERM, True, ["hang", "three"]),
    ],
)
def test_a_signal_stops_the_run_and_says_how_to_resume(planloom, spawn, plan, calls, number, returns, called):
    process = spawn(*plan(("b", "hang", {"until_stopping": returns}), LAST), "--json")
    wait_for(process, "hanging")
    process.send_signal(number)
    out, err = process.communicate()
    assert (process.returncode, json.loads(out)["status"], calls()) == (128 + number, "running", ["hang"])
    assert "planloom resume job" in err
    assert "Traceback" not in err
    assert (planloom("resume", "job").code, calls()) == (0, called)


def test_redo_runs_one_task_and_its_dependents(planloom, plan, calls):
    planloom(*plan(FIRST, ("b", "note", {"text": "two"}, ["a"]), LAST))
    assert planloom("redo", "job", "nope").code == 2
    assert (planloom("redo", "job", "b").code, calls()) == (0, ["one", "two", "three", "two", "three"])


def test_delete_removes_a_run_with_its_marks_and_no_other(planloom, plan, db, monkeypatch):
    monkeypatch.setenv("PLANLOOM_DB", db)
    command = [*plan(FIRST), "--at-most-once", "note"]
    planloom(*command)
    planloom(*command, "--thread", "other/运行.1")
    assert planloom("delete", "job", "nope").code == 2
    assert [run["thread"] for run in planloom("runs", "--json").json] == ["other/运行.1", "job"]

    assert planloom("delete", "job").code == 0

    assert [run["thread"] for run in planloom("runs", "--json").json] == ["other/运行.1"]
    assert planloom("show", "job").code == 2
    with open_database(db) as database:
        assert not database.store.search(marks_namespace("job"))
        assert database.store.search(marks_namespace("other/运行.1"))


def test_a_run_resumes_in_its_own_folder(planloom, plan, calls, folder, monkeypatch):
    planloom(*plan(FIRST), "--plan-only", "--db", "runs.db")
    monkeypatch.chdir("examples")
    assert (planloom("resume", "job", "--db", folder / "runs.db").code, calls()) == (0, ["one"])


def test_looking_creates_no_database(planloom):
    assert (planloom("runs").code, planloom("show", "job").code) == (0, 2)
    assert not Path(".planloom").exists()


def test_report_writes_a_page(planloom, plan):
    planloom(*plan(("a", "note", {"text": "<b>one</b>"})), "--thread", "../job")
    page = Path(planloom("report", "../job").out.strip())
    assert page.name == str(page)
    assert "&lt;b&gt;one" in page.read_text()
    assert planloom("report", "../job", "-o", "nowhere/page.html").code == 2


def test_the_database_password_is_never_shown(planloom, plan, postgres_url):
    password = urlsplit(postgres_url).password
    waiting = planloom(*plan(("a", "send", {"text": "one"})), "--db", postgres_url)
    refused = planloom("runs", "--db", postgres_url.replace(password, "made-up-wrong"))
    assert (waiting.code, refused.code) == (3, 2)
    assert password not in waiting.err
    assert "made-up-wrong" not in refused.err
    with open_database(postgres_url) as database:
        assert password not in str(database.saved_options("job"))


@pytest.mark.parametrize("password", ["hush", "a@hush", "a/hush", "hush%zz", "hush?a"])
def test_a_database_that_cannot_be_opened_gets_one_message_without_the_password(planloom, password):
    pytest.importorskip("psycopg")
    result = planloom("runs", "--db", f"postgresql://me:{password}@127.0.0.1:{free_port()}/runs")
    assert (result.code, result.err.count("\n")) == (2, 1)
    assert "hush" not in result.err


def test_resume_says_so_if_the_runs_folder_is_gone(planloom, folder, monkeypatch):
    (old := folder / "old").mkdir()
    (old / "tools.py").write_text((folder / "tools.py").read_text())
    (old / "job.py").write_text("question('More?')")
    monkeypatch.chdir(old)
    database = ("--db", folder / "runs.sqlite")
    assert planloom("run", "--plan", "job.py", "--tools", "tools.py", "--thread", "job", *database).code == 3
    monkeypatch.chdir(folder)
    old.rename(folder / "moved")
    done = planloom("resume", "job", "--approve", *database)
    assert (done.code, "which is gone" in " ".join(done.err.split())) == (0, True)
