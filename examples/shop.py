"""Tools for late_parcel.yaml. The data is made up, and no money moves.

planloom run --plan examples/late_parcel.yaml --tools examples/shop.py
planloom run "Refund the shipping on A-1042 if it is late" --tools examples/shop.py --model openai:gpt-5
"""

from typing import TypedDict

from planloom import ToolOptions


# The model is shown return types, so it can use these fields before it has seen a result.
class Order(TypedDict):
    total: float
    shipping: float


class Parcel(TypedDict):
    due: str
    days_late: int


class Policy(TypedDict):
    grace: int


ORDERS = {"A-1042": Order(total=84.0, shipping=6.5), "A-1043": Order(total=19.0, shipping=4.0)}
PARCELS = {"A-1042": Parcel(due="3 March", days_late=5), "A-1043": Parcel(due="12 March", days_late=0)}


def get_order(order_id: str) -> Order:
    """Look up what an order cost."""
    return ORDERS[order_id]


def track_parcel(order_id: str) -> Parcel:
    """Say when an order's parcel is due, and how late it is."""
    return PARCELS[order_id]


def get_policy(topic: str) -> Policy:
    """Give the days of grace before a refund is owed. The one topic is "late delivery"."""
    return {"late delivery": Policy(grace=2)}[topic]


def refund(order_id: str, amount: float) -> str:
    """Pay money back to the customer."""
    return f"Refunded {amount:.2f} on {order_id}"


tools = [get_order, track_parcel, get_policy, refund]
tool_options = {name: ToolOptions(side_effects=False) for name in ("get_order", "track_parcel", "get_policy")}
at_most_once = ["refund"]
