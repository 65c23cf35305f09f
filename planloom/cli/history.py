"""The commands on saved runs: `runs`, `show`, `report` and `delete`. They load no tools and no model."""

import contextlib
import sys
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from planloom.cli.console import Exit, say, write_json
from planloom.cli.database import Database, NoDatabaseError, open_database
from planloom.cli.job import Run, Standing
from planloom.display.tasks import shown_tasks
from planloom.display.terminal import print_run
from planloom.display.text import fit, one_line
from planloom.errors import InputError

_GOAL_WIDTH = 50


def list_runs(db: str | None, limit: int, *, as_json: bool) -> Exit:
    rows: list[dict[str, Any]] = []
    with contextlib.suppress(NoDatabaseError), open_database(db) as database:
        found = filter(None, map(database.find, database.threads()))
        rows = [summary(run, database) for run in islice(found, limit)]
    if as_json:
        write_json(rows, sys.stdout)
    elif rows:
        print_table(rows)
    else:
        say("There are no saved runs.")
    return Exit.COMPLETED


def _activity(run: Run, database: Database) -> str | None:
    """A killed run's status is still `running`. Only its lock tells it from a live one."""
    if run["status"] != "running":
        return None
    return "waiting" if run["waiting_for"] else "working" if database.is_claimed(run["thread"]) else "stopped"


def summary(run: Run, database: Database) -> dict[str, Any]:
    statuses = [task["status"] for task in shown_tasks(run["tasks"]) if task["status"] != "deleted"]
    return {key: run[key] for key in ("thread", "status", "stop_reason", "goal", "updated_at")} | {
        "activity": _activity(run, database),
        "task_count": len(statuses),
        "completed_count": statuses.count("completed"),
    }


def print_table(rows: list[dict[str, Any]]) -> None:
    lines = [("THREAD", "STATUS", "TASKS", "UPDATED", "GOAL")] + [
        (
            row["thread"],
            row["activity"] or row["status"],
            f"{row['completed_count']}/{row['task_count']}",
            f"{datetime.fromisoformat(row['updated_at']).astimezone():%Y-%m-%d %H:%M}",
            fit(one_line(row["goal"]), _GOAL_WIDTH, "..."),
        )
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(map(str.ljust, line, widths)).rstrip(), sys.stdout)


def show_run(thread: str, db: str | None, *, as_json: bool) -> Exit:
    with open_database(db) as database:
        run = database.run(thread)
        activity, is_own = _activity(run, database), database.is_own(thread)
    if as_json:
        write_json(run | {"activity": activity}, sys.stdout)
        return Exit.COMPLETED
    print_run(run, sys.stdout)
    standing = Standing(database, thread, sys.stdout)
    if activity == "stopped" and not is_own:
        say("\nPython code began this run, and may still be working on it.")
    elif activity == "stopped":
        standing.tell_unfinished("\nNo process is working on this run.")
    elif activity == "waiting" or run["status"] == "needs_input":
        standing.say_how_to_answer(run)
    return Exit.COMPLETED


def report(thread: str, db: str | None, output: Path | None) -> Exit:
    from planloom.display.report import render_report

    with open_database(db) as database:
        page = render_report(database.run(thread))
    name = "".join(char if char.isalnum() or char in "-_" else "_" for char in thread[:60])
    output = output or Path(f"planloom-{name}.html")
    try:
        output.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output}: The report cannot be written: {error.strerror}.") from None
    say(str(output), sys.stdout)
    return Exit.COMPLETED


def delete(threads: list[str], db: str | None) -> Exit:
    threads = list(dict.fromkeys(threads))
    with open_database(db) as database, contextlib.ExitStack() as claims:
        for thread in threads:  # A wrong name among them deletes none.
            claims.enter_context(database.claim(thread))
            if not database.is_own(thread):
                database.run(thread)
        for thread in threads:
            database.delete(thread)
            say(f"Deleted {thread}.")
    return Exit.COMPLETED
