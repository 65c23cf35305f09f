"""Opens a checkpointer and a store on memory, SQLite or PostgreSQL, and reads what a database really holds."""

import contextlib
import sqlite3
import time

import psycopg
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

import planloom
from tests.support.harness import WAIT


class Memory:
    def __init__(self):
        self._opened = {"checkpointer": InMemorySaver(), "store": InMemoryStore()}

    def open(self, run):
        return contextlib.nullcontext(self._opened)

    def checkpoint_bytes(self):
        saver = self._opened["checkpointer"]
        return repr([saver.storage, saver.writes, saver.blobs]).encode()

    def store_bytes(self):
        return repr(self._opened["store"].search((), limit=1000)).encode()


class _Database:
    def __init__(self, address):
        self.address = str(address)

    @contextlib.contextmanager
    def open(self, run):
        """New connections of the kind that `run` needs, as arguments for `create_plan_agent`."""
        with contextlib.ExitStack() as stack:
            opened = {}
            for name, (sync, async_) in self.kinds.items():
                if run.loop is None:
                    opened[name] = stack.enter_context(sync.from_conn_string(self.address))
                    opened[name].setup()
                else:
                    held = contextlib.AsyncExitStack()
                    stack.callback(lambda held=held: run.loop.run(held.aclose()))
                    opened[name] = run.loop.run(
                        held.enter_async_context(async_.from_conn_string(self.address))
                    )
                    run.loop.run(opened[name].setup())
            yield opened

    def checkpoint_bytes(self):
        """Every cell of the checkpointer's tables, read without LangGraph or Planloom."""
        return self._cells(self.tables)

    def store_bytes(self):
        return self._cells(["store"])

    def forget_checkpoints(self):
        with contextlib.closing(self.connect()) as connection:
            for table in self.tables:
                connection.execute(f"DELETE FROM {table}")
            connection.commit()

    def _cells(self, tables):
        with contextlib.closing(self.connect()) as connection:
            rows = [row for table in tables for row in connection.execute(f"SELECT * FROM {table}")]
        return b"\n".join(
            cell if isinstance(cell, bytes) else str(cell).encode() for row in rows for cell in row
        )


class Sqlite(_Database):
    tables = ("checkpoints", "writes")

    @property
    def kinds(self):
        return {"checkpointer": (SqliteSaver, AsyncSqliteSaver), "store": (SqliteStore, AsyncSqliteStore)}

    def connect(self):
        return sqlite3.connect(self.address)

    def settle(self):
        """A killed process's writes to SQLite end with it."""

    @contextlib.contextmanager
    def filling_up(self, run, saver, room):
        """Let the file grow by about `room` saves. SQLite then fails as it does on a full disk."""
        with contextlib.closing(self.connect()) as connection:
            [[pages]] = connection.execute("PRAGMA page_count")
        limit = f"PRAGMA max_page_count = {pages + room // 8}"

        async def set_limit():
            await (await saver.conn.execute(limit)).close()

        saver.conn.execute(limit).close() if run.loop is None else run.loop.run(set_limit())
        yield  # The limit ends with the connection.


class Postgres(_Database):
    tables = ("checkpoints", "checkpoint_writes", "checkpoint_blobs")

    @property
    def kinds(self):
        return {
            "checkpointer": (PostgresSaver, AsyncPostgresSaver),
            "store": (PostgresStore, AsyncPostgresStore),
        }

    def connect(self):
        return psycopg.connect(self.address, autocommit=True)

    @contextlib.contextmanager
    def filling_up(self, run, saver, room):
        """Take `room` more saves. A trigger then has the server raise its error for a full disk."""
        with self.connect() as connection:
            connection.execute(f"""
                CREATE SEQUENCE saves;
                CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                    IF nextval('saves') > {room} THEN RAISE disk_full USING MESSAGE = 'the disk is full'; END IF;
                    RETURN NEW;
                END $$;
                CREATE TRIGGER fill BEFORE INSERT ON checkpoint_writes FOR EACH ROW EXECUTE FUNCTION fill()
            """)
            yield
            connection.execute("DROP FUNCTION fill CASCADE; DROP SEQUENCE saves")

    def settle(self):
        """Wait for the server to finish what a killed client had sent."""
        others = (
            "SELECT 1 FROM pg_stat_activity "
            "WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        with self.connect() as connection:
            wait_until(lambda: not connection.execute(others).fetchone())


def wait_until(condition, seconds=WAIT):
    """Poll for something that another process does."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {seconds} s")
        time.sleep(0.02)
    return found


def show(run, agent, thread="thread"):
    return planloom.show(agent, thread) if run.loop is None else run.loop.run(planloom.ashow(agent, thread))
