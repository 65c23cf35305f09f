"""`planloom prune`: deletes the runs that ended long ago."""

import contextlib
import re
import sys
from datetime import UTC, datetime, timedelta
from typing import Any

from planloom.adapter.threads import is_at_rest, thread_ids
from planloom.cli.console import Exit, at_terminal, explain, read_line, say, write_json
from planloom.cli.database import Database, NoDatabaseError, open_database
from planloom.cli.history import print_table, summary
from planloom.display.text import count
from planloom.errors import InputError

# There is no "m": whoever meant months by it would lose every run.
_UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
# A run that is `needs_input` waits for a person.
_ENDED = ("completed", "partial", "failed", "rejected")

Row = dict[str, Any]


def prune(older_than: str, db: str | None, *, dry_run: bool, yes: bool, as_json: bool) -> Exit:
    cutoff = _cutoff(older_than)
    rows: list[Row] = []
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(NoDatabaseError):
            database = stack.enter_context(open_database(db))
            found = (_if_prunable(database, thread, cutoff) for thread in thread_ids(database.checkpointer))
            rows = sorted(filter(None, found), key=lambda row: row["updated_at"])
        if rows and not as_json:
            print_table(rows)
        runs = count(len(rows), "finished run")
        if not rows:
            say(f"No finished run is older than {older_than}.")
        elif dry_run:
            say(f"{runs} would be deleted.")
        elif yes or _is_confirmed(runs):
            rows = [row for row in rows if _delete(database, row["thread"], cutoff)]
            say(f"Deleted {count(len(rows), 'run')}.")
        else:
            rows = []
            say("Nothing was deleted.")
    if as_json:
        write_json(rows, sys.stdout)
    return Exit.COMPLETED


def _cutoff(age: str) -> datetime:
    if not (match := re.fullmatch(r"([0-9]+) ?(min|[shdw])", age.strip())):
        raise InputError(
            f"--older-than takes a number and one of s, min, h, d or w, such as 30d, not {age!r}."
        )
    try:
        return datetime.now(UTC) - timedelta(**{_UNITS[match[2]]: int(match[1])})
    except (OverflowError, ValueError):
        raise InputError(f"--older-than {age} reaches back before the year 1.") from None


def _if_prunable(database: Database, thread: str, cutoff: datetime) -> Row | None:
    saved = database.checkpointer.get_tuple({"configurable": {"thread_id": thread}})
    if saved is None or datetime.fromisoformat(saved.checkpoint["ts"]) >= cutoff or not is_at_rest(saved):
        return None
    if not {"turn", "tasks_context"} <= saved.checkpoint["channel_versions"].keys():
        return None  # Another graph shares the database.
    try:
        run = database.run(thread)
    except InputError as error:
        say(f"Kept {thread}: {explain(error)}")
        return None
    return summary(run, database) if run["status"] in _ENDED else None


def _is_confirmed(runs: str) -> bool:
    if not at_terminal():
        raise InputError(f"Nothing was deleted. Add --yes to delete {runs}, or --dry-run only to look.")
    try:
        return read_line(f"Delete {runs} for good? [y/N] ").lower() in ("y", "yes")
    except EOFError:
        return False


def _delete(database: Database, thread: str, cutoff: datetime) -> bool:
    """It may have been taken up again since it was listed."""
    with database.try_claim(thread) as held:
        if held and _if_prunable(database, thread, cutoff):
            database.delete(thread)
            return True
    say(f"Kept {thread}, which is in use.")
    return False
