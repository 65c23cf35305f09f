"""A tools file for the command line. Its prices are made up, and an order is a line in orders.txt.

planloom run "Order two lamps if they cost under 100 in all" --tools examples/my_tools.py --model openai:gpt-5
"""

from pathlib import Path

from planloom import ToolOptions
from planloom.tools import calculator

PRICES = {"desk": 320.0, "chair": 145.0, "lamp": 40.0, "shelf": 88.0}


def get_price(product: str) -> float:
    """The price of one desk, chair, lamp or shelf."""
    if product.lower() not in PRICES:
        raise ValueError(f"There is no product {product!r}. The products are {', '.join(PRICES)}.")
    return PRICES[product.lower()]


def place_order(product: str, quantity: int) -> str:
    """Order a product."""
    order = f"{quantity} x {product} for {quantity * get_price(product):.2f}"
    with Path("orders.txt").open("a", encoding="utf-8") as orders:
        print(order, file=orders)
    return f"Ordered {order}"


# Plain functions and LangChain tools both work. This list is all that a tools file must have.
tools = [get_price, place_order, calculator]

# Ask a person before a large order.
interrupt_on = {"place_order": lambda args: int(args["quantity"]) > 5}

# After a crash, ask what became of an order rather than place it again.
at_most_once = ["place_order"]

tool_options = {"get_price": ToolOptions(timeout=10)}
