"""A refund service in which large refunds wait for a person. The orders and the payment provider are made up.

    uvicorn examples.refund_api:create_app --factory --host 127.0.0.1

    PUT  /refunds/r1           {"order": "A-2", "amount": 250}
    GET  /refunds/r1
    POST /refunds/r1/decision  {"request": "<id from waiting_for>", "approve": true}

It survives a restart, because every refund is a saved run. Two people may answer at once, because an answer
names the request that it is for, and is checked and spent under a lock. It has no auth: put yours in front.
"""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException
from filelock import FileLock
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import ToolException
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command
from pydantic import BaseModel, Field, StrictBool

from planloom import InputError, create_plan_agent, idempotency_key, show

ORDER_TOTALS = {"A-1": 80, "A-2": 400}
NEEDS_APPROVAL_OVER = 100
PLAN = {
    "tasks": [
        {
            "id": "check",
            "tool": "check_order",
            "args": {"order": "${inputs.order}", "amount": "${inputs.amount}"},
        },
        {"id": "pay", "tool": "refund", "args": {"order": "${inputs.order}", "amount": "${check}"}},
    ],
    "answer": "Refunded ${check} on order ${inputs.order}, as payment ${pay}.",
}


class Refund(BaseModel):
    order: str
    amount: int = Field(gt=0, strict=True)


class Decision(BaseModel):
    request: str
    approve: StrictBool
    payment: str | None = None
    """When the question is an unknown outcome: the payment that the provider shows, if it shows one."""


def check_order(order: str, amount: int) -> int:
    """Check that the order exists and cost at least this much."""
    if order not in ORDER_TOTALS:
        raise ToolException(f"there is no order {order!r}")
    if amount > ORDER_TOTALS[order]:
        raise ToolException(f"order {order} cost only {ORDER_TOTALS[order]}")
    return amount


def made_up_provider(folder: Path) -> Callable[[str, int, str], str]:
    """Writes each payment to a table. It drops no repeats, so any would show."""

    def pay(order: str, amount: int, key: str) -> str:
        with contextlib.closing(sqlite3.connect(folder / "payments.db")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS payments (order_id, amount, key)")
            row = database.execute("INSERT INTO payments VALUES (?, ?, ?)", (order, amount, key))
            return f"P-{row.lastrowid}"

    return pay


class Refunds:
    """Each refund is one thread of one agent."""

    def __init__(
        self, folder: Path, pay: Callable[[str, int, str], str], stack: contextlib.ExitStack
    ) -> None:
        def refund(order: str, amount: int) -> str:
            """Pay money back, and give the payment's id."""
            return pay(order, amount, idempotency_key())

        self._locks = folder / "locks"
        self._locks.mkdir(parents=True, exist_ok=True)
        with self._lock(""):  # Two processes that start together would both create the tables.
            saver = stack.enter_context(SqliteSaver.from_conn_string(str(folder / "runs.db")))
            store = stack.enter_context(SqliteStore.from_conn_string(str(folder / "runs.db")))
            saver.setup()
            store.setup()
        self._agent = create_plan_agent(
            None,
            [check_order, refund],
            interrupt_on={"refund": lambda args: args["amount"] > NEEDS_APPROVAL_OVER},
            at_most_once=["refund"],
            checkpointer=saver,
            store=store,
        )

    def read(self, name: str) -> dict[str, Any]:
        if (run := self._find(name)) is None:
            raise HTTPException(404, "There is no such refund.")
        waiting = [
            {"id": pause["id"], **pause["value"]["action_requests"][0]} for pause in run["waiting_for"]
        ]
        return {"status": run["status"], "answer": run["answer"], "waiting_for": waiting}

    def submit(self, name: str, refund: Refund) -> dict[str, Any]:
        """Start the refund. Sent again, it carries on with one that a crash cut short, and starts no other."""
        with self._lock(name) as config:
            run = self._find(name)
            if run is None:
                self._agent.invoke({"tasks_context": PLAN, "inputs": refund.model_dump()}, config)
            elif run["inputs"] not in (refund.model_dump(), {}):
                raise HTTPException(409, "That name belongs to a different refund.")
            elif run["status"] == "running" and not run["waiting_for"]:
                self._agent.invoke(None, config)
            return self.read(name)

    def decide(self, name: str, decision: Decision) -> dict[str, Any]:
        with self._lock(name) as config:
            waiting = {request["id"]: request["name"] for request in self.read(name)["waiting_for"]}
            if decision.request not in waiting:
                raise HTTPException(409, "That request is not open. Someone may have answered it already.")
            answer: dict[str, Any] = {"type": "approve" if decision.approve else "reject"}
            if decision.payment is not None:
                if waiting[decision.request] != "unknown_outcome" or not decision.approve:
                    raise HTTPException(422, "A payment goes only with approving an unknown outcome.")
                edited = {"name": "unknown_outcome", "args": {"result": decision.payment}}
                answer = {"type": "edit", "edited_action": edited}
            self._agent.invoke(Command(resume={decision.request: {"decisions": [answer]}}), config)
            return self.read(name)

    def _find(self, name: str) -> dict[str, Any] | None:
        try:
            return show(self._agent, name)
        except InputError:
            return None

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[RunnableConfig]:
        """Holds across the processes of one machine, and dies with its holder. On PostgreSQL, use an advisory lock."""
        with FileLock(self._locks / hashlib.sha256(name.encode()).hexdigest()):
            yield {"configurable": {"thread_id": name}}


def create_app(folder: Path | None = None, pay: Callable[[str, int, str], str] | None = None) -> FastAPI:
    home = folder or Path(os.environ.get("REFUNDS_FOLDER", ".planloom/refunds"))
    stack = contextlib.ExitStack()
    refunds = Refunds(home, pay or made_up_provider(home), stack)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with stack:
            yield

    app = FastAPI(title="Refunds", lifespan=lifespan)
    app.get("/refunds/{name}")(refunds.read)
    app.put("/refunds/{name}")(refunds.submit)
    app.post("/refunds/{name}/decision")(refunds.decide)
    return app
