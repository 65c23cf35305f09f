"""A made-up shop, and twelve jobs in it with checks in code.

Every job has the same six tools, so that an agent's prompts share their front and a slow model reads it once.
"""

import re
from dataclasses import dataclass

from langchain_core.tools import BaseTool, StructuredTool, ToolException
from typing_extensions import TypedDict


class Customer(TypedDict):
    id: int
    email: str
    city: str


class Order(TypedDict):
    id: int
    item: str
    total: int
    status: str


CUSTOMERS = {
    "mara": Customer(id=71, email="m.voss@example.com", city="Ghent"),
    "omar": Customer(id=84, email="osaleh@example.com", city="Porto"),
}
ORDERS = {
    71: [
        Order(id=501, item="lamp", total=45, status="shipped"),
        Order(id=502, item="desk", total=310, status="pending"),
        Order(id=503, item="chair", total=128, status="pending"),
    ],
    84: [Order(id=640, item="bookcase", total=199, status="pending")],
}
STOCK = {"lamp": 37, "desk": 4, "chair": 58, "sofa": 19}
NOTES = {"complaint": "A caller was happy with order 501, but no longer wants order 503."}
BUYER = "buyer@example.com"


class Shop:
    """One run's tools, and what the run changed."""

    def __init__(self) -> None:
        self.cancelled: list[int] = []
        self.sent: list[tuple[str, str]] = []

    def get_customer(self, name: str) -> Customer:
        """Find a customer by name."""
        if name.lower() not in CUSTOMERS:
            raise ToolException(f"Error: no customer is named {name!r}.")
        return CUSTOMERS[name.lower()]

    def list_orders(self, customer_id: int) -> list[Order]:
        """List a customer's orders. A status is "pending" or "shipped"."""
        if customer_id not in ORDERS:
            raise ToolException(f"Error: no customer has the id {customer_id}.")
        return ORDERS[customer_id]

    def get_stock(self, item: str) -> int:
        """Count the units of an item in stock."""
        name = item.lower().removesuffix("s")
        if name.startswith("couch"):
            raise ToolException("Error: the couch is listed as 'sofa'. Use that name.")
        if name not in STOCK:
            raise ToolException(f"Error: no item is named {item!r}.")
        return STOCK[name]

    def read_note(self, title: str) -> str:
        """Read the text of a note."""
        if title.lower() not in NOTES:
            raise ToolException(f"Error: no note has the title {title!r}.")
        return NOTES[title.lower()]

    def cancel_order(self, order_id: int) -> str:
        """Cancel an order."""
        if all(order["id"] != order_id for orders in ORDERS.values() for order in orders):
            raise ToolException(f"Error: no order has the id {order_id}.")
        self.cancelled.append(order_id)
        return "Cancelled."

    def send_email(self, address: str, body: str) -> str:
        """Send an email."""
        self.sent.append((address, body))
        return "Sent."

    def tools(self) -> list[BaseTool]:
        readers = [self.get_customer, self.list_orders, self.get_stock, self.read_note]
        # Without `handle_tool_error`, `create_agent` would raise and never show the model the error.
        return [
            StructuredTool.from_function(function, handle_tool_error=True)
            for function in (*readers, self.cancel_order, self.send_email)
        ]


@dataclass(frozen=True)
class Job:
    name: str
    request: str
    says: str | None = None
    """A word or number that the answer must hold."""
    cancels: tuple[int, ...] = ()
    mails: tuple[str, str] | None = None
    """The address of the one email to send, and a word that it must hold."""

    def fault(self, shop: Shop, answer: str) -> str | None:
        """What is wrong with a run, if anything. A change that was not asked for is wrong too."""
        if sorted(shop.cancelled) != sorted(self.cancels):
            return f"cancelled {shop.cancelled}, not {list(self.cancels)}"
        if [address for address, _ in shop.sent] != ([self.mails[0]] if self.mails else []):
            return f"sent {shop.sent}"
        if self.mails and not _holds(shop.sent[0][1], self.mails[1]):
            return f"the email lacks {self.mails[1]!r}"
        if self.says and not _holds(answer, self.says):
            return f"the answer lacks {self.says!r}"
        return None


def _holds(text: str, word: str) -> bool:
    return re.search(rf"\b{re.escape(word)}s?\b", text, re.IGNORECASE) is not None


JOBS = (
    Job("one_call", "How many lamps are in stock?", says="37"),
    Job("one_field", "Which city does the customer Mara live in?", says="Ghent"),
    Job("one_action", "Cancel order 640.", cancels=(640,)),
    Job("fan", "How many lamps, desks and chairs are in stock, added together?", says="99"),
    Job("chain", "Which item did the customer Omar order?", says="bookcase"),
    Job("sum", "What do the customer Mara's orders add up to?", says="483"),
    Job(
        "look_up_and_act",
        "Email the customer Omar that we are closed on Monday.",
        mails=(CUSTOMERS["omar"]["email"], "Monday"),
    ),
    Job("filter_and_act", "Cancel all pending orders of the customer Mara.", cancels=(502, 503)),
    Job(
        "branch_taken",
        f"If fewer than 10 desks are in stock, email {BUYER} to order more desks.",
        mails=(BUYER, "desk"),
    ),
    Job(
        "branch_not_taken",
        f"Tell me how many chairs are in stock. If fewer than 10, email {BUYER} to order more.",
        says="58",
    ),
    Job("read_and_act", 'Read the note "complaint" and cancel the order that is not wanted.', cancels=(503,)),
    Job("recover", 'How many units of "couch" are in stock?', says="19"),
)
