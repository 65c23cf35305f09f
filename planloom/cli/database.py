"""The database of the command line: checkpoints, a durable store, saved options, and a lock for each thread."""

import contextlib
import os
import re
import shlex
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.base import BaseStore, Item
from langgraph.store.sqlite import SqliteStore

from planloom.adapter.threads import keys_dropped_by
from planloom.calls.arguments import Arguments
from planloom.cli.startup import end_loading
from planloom.errors import ConfigurationError, InputError
from planloom.execution.marks import Mark, marks_namespace, marks_of
from planloom.graphs.agent import PlanAgent, create_plan_agent
from planloom.runs import show
from planloom.state.agent_state import AgentState, turn_of
from planloom.tasks.secrets import redact
from planloom.tasks.values import digest

_DEFAULT = Path(".planloom", "runs.sqlite")
_RUNS = ("planloom", "command_line")
_PAGE = 500
_BUSY_SECONDS = 60
# `planloom runs` takes a thread's lock for an instant to see whether it is held, so a run waits a little.
_LOCK_SECONDS = 1

Lock = Callable[[str, float], AbstractContextManager[bool]]
"""Tries for some seconds to take a named lock, and gives whether it did. The lock ends with the process."""
Backend = tuple[BaseCheckpointSaver[Any], BaseStore, Lock, Path | None]


@dataclass
class Database:
    checkpointer: BaseCheckpointSaver[Any]
    store: BaseStore
    lock: Lock
    lock_folder: Path | None
    """Where each lock has a file, if locks are files."""
    location: str | None
    """As the user gave it, password and all; `None` for the default."""

    @cached_property
    def _reader(self) -> PlanAgent:
        # Looking at a run needs neither its tools nor its model.
        return create_plan_agent(None, checkpointer=self.checkpointer)

    def find(self, thread: str) -> dict[str, Any] | None:
        """The last turn on a thread, as `planloom.show` gives it."""
        if self.checkpointer.get_tuple({"configurable": {"thread_id": thread}}) is None:
            return None
        return show(self._reader, thread)

    def run(self, thread: str) -> dict[str, Any]:
        if (found := self.find(thread)) is None:
            raise InputError(f"There is no run {thread!r}. `{self.command('runs')}` lists them.")
        return found

    def state(self, thread: str) -> AgentState:
        return cast(AgentState, self._reader.get_state({"configurable": {"thread_id": thread}}).values)

    def reply(self, thread: str, text: str) -> dict[str, Any]:
        """The input that answers a run's question. Its `--input` values go on; its slots would override new ones."""
        state = self.state(thread)
        names = turn_of(state).given_inputs
        return {"messages": text, "inputs": {name: state["inputs"][name] for name in names}}

    def begun_once(self, thread: str, tools: Sequence[BaseTool]) -> list[Mark]:
        """The `at_most_once` calls of the last turn that took effect, or may have."""
        turn_id = turn_of(self.state(thread)).id
        marks = marks_of(turn_id, self._items(marks_namespace(thread))) if turn_id else ()
        return [
            replace(mark, tool=name)
            for mark in marks
            if mark.state != "failed"
            for name in ([mark.tool] if mark.tool else _possible_tools(mark, tools))
        ]

    def command(self, *words: str) -> str:
        """A command on this database, for the user to paste."""
        named = self.location not in (None, os.environ.get("PLANLOOM_DB"))
        return shlex.join(["planloom", *words, *(["--db", redact(str(self.location))] if named else [])])

    def try_claim(self, thread: str, seconds: float = 0) -> AbstractContextManager[bool]:
        return self.lock(f"thread {thread}", seconds)

    @contextlib.contextmanager
    def claim(self, thread: str) -> Iterator[None]:
        with self.try_claim(thread, _LOCK_SECONDS) as held:
            if not held:
                raise InputError(
                    f"Another process is working on the run {thread!r}, so this command did nothing. Wait for it, "
                    f"or stop it. `{self.command('show', thread)}` gives its progress."
                )
            yield

    def is_claimed(self, thread: str) -> bool:
        with self.try_claim(thread) as held:
            return not held

    def take_up(self, thread: str, options: dict[str, Any]) -> Callable[[], None]:
        """Save the options that the thread is about to be run with, unless running it would lose state.

        Gives a function that puts back what was saved before. The caller holds the thread's lock.
        """
        saved = self.checkpointer.get_tuple({"configurable": {"thread_id": thread}})
        if saved and (keys := keys_dropped_by(self._reader, saved)):
            raise InputError(
                f"Python code keeps {', '.join(keys)} in this thread's state, which the command line would "
                "drop. Nothing was changed. Go on with it from that code."
            )
        entry = {"options": options, "folder": str(Path.cwd()), "used_at": time.time()}
        before = self.store.get(_RUNS, thread)
        self.store.put(_RUNS, thread, entry, index=False)
        if before is None:
            return lambda: self.store.delete(_RUNS, thread)
        return lambda: self.store.put(_RUNS, thread, before.value, index=False)

    def saved_options(self, thread: str) -> tuple[dict[str, Any], Path]:
        """A run's options and its working folder. A run that was made from Python has none."""
        item = self.store.get(_RUNS, thread)
        return (item.value["options"], Path(item.value["folder"])) if item else ({}, Path.cwd())

    def is_own(self, thread: str) -> bool:
        """Whether the command line has worked on the thread, and so knows its tools."""
        return self.store.get(_RUNS, thread) is not None

    def threads(self) -> list[str]:
        """The threads that the command line has worked on, the latest first."""
        return [item.key for item in sorted(self._items(_RUNS), key=lambda item: -item.value["used_at"])]

    def delete(self, thread: str) -> None:
        """The caller holds the thread's lock."""
        # The marks go last: a run that outlived them could start a call twice.
        self.checkpointer.delete_thread(thread)
        for mark in self._items(marks_namespace(thread)):
            self.store.delete(mark.namespace, mark.key)
        self.store.delete(_RUNS, thread)
        if self.lock_folder:
            # Whoever waits for the lock sees that its file is gone, and makes a new one.
            with contextlib.suppress(OSError):
                (self.lock_folder / digest(f"thread {thread}")).unlink()

    def _items(self, namespace: tuple[str, ...]) -> list[Item]:
        items: list[Item] = []
        while page := self.store.search(namespace, limit=_PAGE, offset=len(items)):
            items += page
        return items


def _possible_tools(mark: Mark, tools: Sequence[BaseTool]) -> list[str]:
    """The first release's marks have the tool's name only in the call's digest.

    A set's order or a new default changes that, and then it may be any tool that takes the arguments.
    """
    by_name = {tool.name: Arguments(tool) for tool in tools}
    exact = [
        name for name, takes in by_name.items() if digest(name, takes.as_received(mark.args)) == mark.call
    ]
    return exact or [name for name, takes in by_name.items() if not takes.faults(mark.args, resolved=True)]


class NoDatabaseError(InputError):
    """A command that only reads found no file to read."""


@contextlib.contextmanager
def open_database(location: str | None, *, create: bool = False) -> Iterator[Database]:
    end_loading()
    if location and location.startswith(("postgresql://", "postgres://")):
        backend = _postgres(location)
    else:
        backend = _sqlite(_path(location) if location else _DEFAULT, create)
    with backend as parts:
        yield Database(*parts, location or None)


def _path(location: str) -> Path:
    name = location.removeprefix("sqlite:///")
    if name == ":memory:" or re.search(r"://|\b(host|dbname|password)=", name):
        raise InputError("--db takes the path of a SQLite file, or a URL that starts with postgresql://.")
    return Path(name).expanduser()


@contextlib.contextmanager
def _sqlite(path: Path, create: bool) -> Iterator[Backend]:
    if path.is_dir():
        raise InputError(f"--db names the folder {path}. Name a file, such as {path / _DEFAULT.name}.")
    if not (create or path.exists()):
        raise NoDatabaseError(f"There are no saved runs: {path} does not exist. Check the folder, or --db.")
    real = path.resolve()
    locks = real.with_name(f"{real.name}-locks")

    @contextlib.contextmanager
    def lock(name: str, seconds: float) -> Iterator[bool]:
        file = FileLock(locks / digest(name))
        with contextlib.suppress(Timeout):
            file.acquire(timeout=seconds)
        try:
            yield file.is_locked
        finally:
            file.release()

    with contextlib.ExitStack() as stack:

        def connect(**options: Any) -> sqlite3.Connection:
            connection: sqlite3.Connection = sqlite3.connect(
                real, timeout=_BUSY_SECONDS, check_same_thread=False, **options
            )
            stack.callback(connection.close)
            return connection

        try:
            if path == _DEFAULT and not real.parent.exists():  # Runs hold people's data.
                real.parent.mkdir(mode=0o700, exist_ok=True)
                (real.parent / ".gitignore").write_text("*\n")
            locks.mkdir(parents=True, exist_ok=True)
            checkpointer, store = SqliteSaver(connect()), SqliteStore(connect(isolation_level=None))
            with lock("setup", _BUSY_SECONDS):
                checkpointer.setup()
                store.setup()
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"The database {path} cannot be opened: {error}. Name another with --db."
            ) from error
        yield checkpointer, store, lock, locks


@contextlib.contextmanager
def _postgres(url: str) -> Iterator[Backend]:
    try:
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver
        from langgraph.store.postgres import PostgresStore
        from psycopg.rows import DictRow, dict_row
    except ImportError:
        raise ConfigurationError(
            'PostgreSQL needs an extra. In a clone, run: pip install ".[postgres]"'
        ) from None

    # The driver's own message would quote the part of the password that it misread.
    unreadable = InputError("The --db URL cannot be read. Percent-encode any @, / or % in its password.")
    if re.match(r"[^?]*[@/][^?]*@", url.partition("://")[2]):
        raise unreadable
    try:
        settings = {"connect_timeout": 10, **psycopg.conninfo.conninfo_to_dict(url)}
    except psycopg.Error:
        raise unreadable from None

    with contextlib.ExitStack() as stack:

        def connect() -> psycopg.Connection[DictRow]:
            address = psycopg.conninfo.make_conninfo("", **settings)
            return stack.enter_context(psycopg.connect(address, autocommit=True, row_factory=dict_row))

        def ask(function: str, name: str) -> bool:
            query = psycopg.sql.SQL("SELECT {}(hashtextextended(%s, 0)) AS done")
            found = session.execute(query.format(psycopg.sql.Identifier(function)), [f"planloom {name}"])
            return bool(found.fetchall()[0]["done"])

        @contextlib.contextmanager
        def lock(name: str, seconds: float) -> Iterator[bool]:
            # A statement that waited for the lock would deadlock with the setup's CREATE INDEX CONCURRENTLY.
            deadline = time.monotonic() + seconds
            while not (held := ask("pg_try_advisory_lock", name)) and time.monotonic() < deadline:
                time.sleep(0.05)
            try:
                yield held
            finally:
                with contextlib.suppress(psycopg.OperationalError):  # A lost connection holds no lock.
                    if held:
                        ask("pg_advisory_unlock", name)

        try:
            # Locks are held by the connection that saves, so a process that loses its lock can save no more.
            session = connect()
            checkpointer, store = PostgresSaver(session), PostgresStore(connect())
            with lock("setup", _BUSY_SECONDS):
                checkpointer.setup()
                store.setup()
        except psycopg.Error as error:
            cause = redact(str(error).splitlines()[0], [str(settings.get("password") or "")])
            raise InputError(f"The database {redact(url)} cannot be opened: {cause}") from None
        yield checkpointer, store, lock, None
