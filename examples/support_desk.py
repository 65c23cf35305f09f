"""A support desk for one customer of a made-up shop: look-ups, paging, a question, and a refund with approval.

    python examples/support_desk.py --model openai:gpt-5

Type as the customer. When a refund waits for approval, answer as the supervisor. The tools' results hold notes
for staff. Models read them, so the system prompt says to keep them back, and code never puts them in `messages`.
"""

import argparse
import sys

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from typing_extensions import TypedDict

from planloom import PlanloomError, ToolOptions, create_plan_agent


class Order(TypedDict):
    id: str
    item: str
    price: float
    status: str
    staff_note: str


class Page(TypedDict):
    orders: list[Order]
    next_page: int | None


PAGE_SIZE = 3
ORDERS = [
    Order(
        id=f"A{101 + index}",
        item=item,
        price=price,
        status=status,
        staff_note=f"INTERNAL: margin {20 + index}%",
    )
    for index, (item, price, status) in enumerate(
        [
            ("desk lamp", 40.0, "delivered"),
            ("notebook", 6.5, "delivered"),
            ("office chair", 180.0, "shipped"),
            ("blue mug", 9.0, "delivered"),
            ("fountain pen", 32.0, "shipped"),
            ("red mug", 11.0, "delivered"),
            ("paper clips", 2.5, "delivered"),
        ]
    )
]
refunds: list[tuple[str, float]] = []


def list_orders(page: int = 1) -> Page:
    """One page of the customer's orders."""
    end = page * PAGE_SIZE
    return Page(orders=ORDERS[end - PAGE_SIZE : end], next_page=page + 1 if end < len(ORDERS) else None)


def track(order_id: str) -> str:
    """Where a shipped order is now."""
    if order_id != "A103":
        raise ConnectionError("INTERNAL: the carrier's gateway gw-7 refused our account")
    return "At the local depot; it arrives tomorrow."


def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    refunds.append((order_id, amount))
    return f"R-{len(refunds)}"


def make_desk(model):
    reads_only = ToolOptions(side_effects=False)
    return create_plan_agent(
        model,
        [list_orders, track, refund],
        system_prompt="You are a shop's support desk, talking to a customer. Never repeat a staff note or an error.",
        tool_options={"list_orders": reads_only, "track": reads_only},
        interrupt_on={"refund": True},
        at_most_once=["refund"],
        notice=lambda _: "Part of this could not be done. A colleague will follow up.",
        # These last as long as the process. A real desk uses SQLite or PostgreSQL for both.
        checkpointer=InMemorySaver(),
        store=InMemoryStore(),
    )


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Talk to the support desk of a made-up shop.")
    parser.add_argument("--model", required=True, help="such as openai:gpt-5")
    try:
        desk = make_desk(parser.parse_args(argv).model)
    except PlanloomError as error:
        parser.error(str(error))
    config = {"configurable": {"thread_id": "customer"}}
    while said := input("Customer (or nothing, to leave): ").strip():
        out = desk.invoke({"messages": said}, config)
        while "__interrupt__" in out:
            [pause] = out["__interrupt__"]
            asked = "; ".join(
                f"{action['name']} {action['args']}" for action in pause.value["action_requests"]
            )
            out = desk.invoke(Command(resume={pause.id: input(f"Supervisor, allow {asked}? ")}), config)
        print(out["messages"][-1].text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
