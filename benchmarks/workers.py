"""Runs many orders at once on two Aegra workers, kills one worker with SIGKILL, and checks every run.

    source .ci/services
    python -m benchmarks.workers --runs 100

The clients answer approvals with bare decisions, as chat UIs do. The model is scripted.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

from langgraph_sdk import get_client
from langgraph_sdk.client import LangGraphClient

from tests.durability import aegra, orders
from tests.durability.storage import wait_until
from tests.support import services


async def _settle(client: LangGraphClient, ledger: orders.Ledger, order: int) -> str:
    """Take one order through its approvals, and give its answer."""
    thread = (await client.threads.create())["thread_id"]
    state = await aegra.run(client, thread, input=orders.request(order))
    while state["interrupts"]:
        answer = orders.decide(ledger, state["interrupts"][0]["value"])
        state = await aegra.run(client, thread, command={"resume": answer})
    values = state["values"]
    if values["status"] != "completed" or len(values["messages"]) != 2:
        return f"{values['status']}, with {len(values['messages'])} messages"
    return str(values["messages"][-1]["content"])


def _kill_midway(cluster: aegra.Cluster, victim: aegra.Worker, runs: int) -> tuple[int, int, set[str]]:
    """Kill the worker while it holds runs. Gives their number, the ledger's length, and the saved calls."""
    with cluster.database.connect() as connection:

        def held() -> int:
            query = "SELECT count(*) FROM runs WHERE status = 'running' AND claimed_by LIKE %s"
            return int(connection.execute(query, [f"%-{victim.process.pid}-worker-%"]).fetchone()[0])

        def totals() -> int:
            return cluster.ledger.path.read_text().count(' total"')

        wait_until(lambda: totals() >= runs // 2 and held(), aegra.PATIENCE)
        victim.kill()
        orphans = held()
    saved = orders.receipts(cluster.database.checkpoint_bytes())
    return orphans, len(cluster.ledger.read()), saved


async def measure(cluster: aegra.Cluster, runs: int) -> tuple[dict[str, int], list[str]]:
    survivor, victim = cluster.keep(2)
    numbers = range(1, runs + 1)
    started = time.monotonic()
    async with get_client(url=survivor.url, api_key=None, timeout=aegra.PATIENCE) as client:
        (orphans, length, saved), *answers = await asyncio.gather(
            asyncio.to_thread(_kill_midway, cluster, victim, runs),
            *(_settle(client, cluster.ledger, order) for order in numbers),
        )
    entries = cluster.ledger.read()
    found = [
        orders.faults(entries, order, answer, [(length, saved)])
        for order, answer in zip(numbers, answers, strict=True)
    ]
    calls = [entry["label"] for entry in entries if "value" in entry]
    counts = {
        "runs": runs,
        "runs right": found.count([]),
        "runs on the killed worker": orphans,
        "calls saved at the kill": len(saved),
        "unsaved calls run again": len(calls) - len(set(calls)),
        "unknown outcomes asked about": sum(entry["label"].endswith(" unknown") for entry in entries),
        "seconds": round(time.monotonic() - started),
    }
    return counts, [fault for faults in found for fault in faults]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    if not all(map(os.environ.get, (services.POSTGRES, services.REDIS, services.AEGRA))):
        parser.error("This needs PostgreSQL, Redis and Aegra. Run `source .ci/services` first.")
    with tempfile.TemporaryDirectory() as folder, aegra.cluster(Path(folder)) as cluster:
        counts, faults = asyncio.run(measure(cluster, options.runs))
    print(
        *(f"{name}: {count}" for name, count in counts.items()), f"faults: {len(faults)}", *faults, sep="\n"
    )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
