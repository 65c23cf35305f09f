"""Aegra workers on loopback, over one new PostgreSQL database and one Redis queue."""

import asyncio
import contextlib
import json
import os
import subprocess
import time
import urllib.request
import uuid
from dataclasses import dataclass
from pathlib import Path

from langgraph_sdk.errors import InternalServerError

from tests.durability import orders
from tests.durability.storage import Postgres, wait_until
from tests.support import services

ROOT = Path(__file__).parents[2]
PATIENCE = 600  # Seconds for one run, which may be queued behind a hundred others.
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Worker:
    url: str
    process: subprocess.Popen
    log: Path

    def is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"The worker ended:\n{self.log.read_text()[-4000:]}")
        with contextlib.suppress(OSError), _DIRECT.open(f"{self.url}/ready", timeout=5):
            return True
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, folder, database_url, settings):
        self.folder = folder
        self.database = Postgres(database_url)
        self.ledger = orders.Ledger(folder / "ledger")
        self.workers = []
        queue = uuid.uuid4().hex
        self._environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(ROOT),
            "LANGSMITH_TRACING": "false",
            "OTEL_SDK_DISABLED": "true",
            "LANGGRAPH_STRICT_MSGPACK": "true",
            "LOG_LEVEL": "WARNING",
            "DATABASE_URL": database_url,
            "REDIS_BROKER_ENABLED": "true",
            "REDIS_URL": os.environ[services.REDIS],
            "REDIS_CHANNEL_PREFIX": f"{queue}:run:",
            "WORKER_QUEUE_KEY": f"{queue}:jobs",
            "WORKER_COUNT": "1",
            "N_JOBS_PER_WORKER": "50",
            "HEARTBEAT_INTERVAL_SECONDS": "2",
            "REAPER_INTERVAL_SECONDS": "1",
            # For a run that a killed worker had taken from the queue and not yet leased.
            "STUCK_PENDING_THRESHOLD_SECONDS": "30",
            "ORDERS_FOLDER": str(folder),
            **settings,
        }

    def keep(self, count):
        """Start workers until `count` are alive, one at a time, since each migrates the database."""
        self.workers = [worker for worker in self.workers if worker.process.poll() is None]
        while len(self.workers) < count:
            port = services.free_port()
            log = self.folder / f"worker-{port}.log"
            server = ["-m", "uvicorn", "aegra_api.main:app", "--host", "127.0.0.1", "--port", str(port)]
            # By default, uvicorn and httpx both drop an idle connection after 5 s, and a poll can fall between them.
            server += ["--timeout-keep-alive", str(PATIENCE)]
            with log.open("w") as output:
                process = subprocess.Popen(
                    [os.environ[services.AEGRA], *server],
                    cwd=self.folder,
                    env=self._environment,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                )
            self.workers.append(Worker(f"http://127.0.0.1:{port}", process, log))
            wait_until(self.workers[-1].is_ready, 120)
        return self.workers


async def run(client, thread, graph="orders", **given):
    return await join(client, await client.runs.create(thread, graph, **given))


async def join(client, found):
    """Wait for whichever worker ends a run, and give the thread's state."""
    thread, delay, deadline = found["thread_id"], 0.1, time.monotonic() + PATIENCE
    while found["status"] in ("pending", "running") and time.monotonic() < deadline:
        await asyncio.sleep(delay := min(delay * 1.5, 5))
        # On a busy machine, a poll can time out in the server's queue for a database connection.
        with contextlib.suppress(InternalServerError):
            found = await client.runs.get(thread, found["run_id"])
    if found["status"] not in ("success", "interrupted"):
        raise RuntimeError(f"The run is left as {found['status']}: {found.get('error_message')}")
    return await client.threads.get_state(thread)


@contextlib.contextmanager
def cluster(folder, **settings):
    """It serves the order graph, unless AEGRA_CONFIG names another configuration."""
    config = folder / "aegra.json"
    config.write_text(json.dumps({"graphs": {"orders": f"{Path(__file__).with_name('served.py')}:graph"}}))
    with services.new_database() as url:
        made = Cluster(folder, url, {"AEGRA_CONFIG": str(config)} | settings)
        try:
            yield made
        finally:
            for worker in made.workers:
                worker.kill()
