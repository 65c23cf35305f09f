"""The run that gets killed: settling a made-up order, with a scripted model.

It has direct tasks, `for_each`, subtasks, model steps, a failure that a revision repairs, two approvals in a
row, and `at_most_once` calls. Each call writes its label to a ledger file as it starts, and gives back a
receipt. So the ledger says what ran, and the receipts in a database say what was saved.
"""

import json
import re
from collections import Counter
from pathlib import Path

from langchain_core.messages import AIMessage, ToolMessage

from planloom import create_plan_agent, idempotency_key
from planloom.testing import ScriptedModel
from tests.support.harness import REVISE, SATISFIED, call, plan

AT_MOST_ONCE = ("reserve", "charge", "notify")
GATED = ("charge", "notify")
_PARTS = ["bolt", "washer", "hinge"]


def request(order):
    return {"messages": f"Settle order {order}."}


def right_answer(order):
    return f"Order {order}: charged {15 * order + 7}, sent by road, customer told."


def receipts(held):
    """The labels of the calls whose results are somewhere in these bytes."""
    return {label.decode() for label in re.findall(rb"receipt<([\w .-]+)>", held)}


def result_of(label, value):
    return {"value": value, "receipt": f"receipt<{label}>"}


class Ledger:
    """A file that outlives the processes which write to it."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def write(self, label, **fields):
        with self.path.open("a") as file:
            file.write(json.dumps({"label": label, **fields}) + "\n")

    def read(self):
        # What follows the last newline is still being written.
        return [json.loads(line) for line in self.path.read_text().split("\n")[:-1]]

    def counts(self):
        return Counter(entry["label"] for entry in self.read())


def build(ledger, during=lambda label: None, **saving):
    """The agent. `during` is called inside every tool and model call, after the ledger has its entry."""

    def did(label, value, **fields):
        ledger.write(label, value=value, **fields)
        during(label)
        return result_of(label, value)

    return create_plan_agent(
        _model(did),
        _tools(lambda label, value: did(label, value, key=idempotency_key())),
        interrupt_on=dict.fromkeys(GATED, True),
        at_most_once=AT_MOST_ONCE,
        **saving,
    )


def _tools(did):
    def parts(order: int):
        """List an order's parts."""
        return did(f"{order} parts", _PARTS)

    def price(order: int, part: str):
        """Price one part."""
        return did(f"{order} price {part}", len(part) * order)

    def reserve(order: int, part: str):
        """Take one part out of stock."""
        return did(f"{order} reserve {part}", part)

    def fee(order: int, kind: str):
        """Look up a fee."""
        return did(f"{order} fee {kind}", {"packing": 3, "handling": 4}[kind])

    def total(order: int, prices: list[dict], fees: str):
        """Add up an order."""
        return did(f"{order} total", sum(price["value"] for price in prices) + int(fees.split()[0]))

    def charge(order: int, amount: int):
        """Charge the customer."""
        return did(f"{order} charge", amount)

    def notify(order: int):
        """Tell the customer."""
        return did(f"{order} notify", "told")

    def ship(order: int, by: str):
        """Book a carrier."""
        booked = did(f"{order} ship {by}", by)
        if by == "air":
            raise RuntimeError(f"no flights; {booked['receipt']}")
        return booked

    return [parts, price, reserve, fee, total, charge, notify, ship]


def _model(did):
    """Its replies depend on the prompt alone, so a new process carries on where a killed one stopped."""

    def order_in(asked):
        return int(re.findall(r"Settle order (\d+)", asked.text)[-1])

    def planner(asked):
        order = order_in(asked)
        stock = [call("held", "reserve", order=order, part="${item}")]
        return plan(
            call("parts", "parts", order=order),
            call("prices", "price", order=order, part="${item}") | {"for_each": "${parts.value}"},
            {"id": "stock", "subject": "Reserve", "for_each": "${parts.value}", "subtasks": stock},
            {"id": "fees", "subject": "Add up the fees", "tools": ["fee"]},
            call("total", "total", order=order, prices="${prices}", fees="${fees}"),
            call("charge", "charge", order=order, amount="${total.value}") | {"blocked_by": ["stock"]},
            {"id": "tell", "subject": "Tell the customer", "tools": ["notify"], "blocked_by": ["charge"]},
            call("ship", "ship", order=order, by="air") | {"blocked_by": ["charge"]},
            answer=wording(order),
        )

    def step(asked):
        order, [tool] = order_in(asked), asked.tools
        results = [json.loads(m.text)["value"] for m in asked.messages if isinstance(m, ToolMessage)]
        receipt = did(f"{order} model {tool} {len(results)}", None)["receipt"]
        if results:
            return f"{sum(results) if tool == 'fee' else results[0]} {receipt}"
        calls = [{"kind": "packing"}, {"kind": "handling"}] if tool == "fee" else [{}]
        made = [{"name": tool, "args": {"order": order, **args}, "id": None} for args in calls]
        return AIMessage(receipt, tool_calls=made)

    def reviewer(asked):
        return SATISFIED if "ship road" in asked.text else REVISE

    def replanner(asked):
        order = order_in(asked)
        return plan(call("ship", "ship", order=order, by="road"), answer=wording(order))

    def wording(order):
        return f"Order {order}: charged ${{charge.value}}, sent by ${{ship.value}}, customer told."

    return ScriptedModel(planner=planner, executor=step, reviewer=reviewer, replanner=replanner)


def decide(ledger, pause):
    """Answer as a careful person would: approve each call, and look an unknown outcome up in the ledger."""
    decisions = []
    for action in pause["action_requests"]:
        if action["name"] != "unknown_outcome":
            ledger.write(f"{action['args']['order']} {action['name']} approved")
            decisions.append({"type": "approve"})
            continue
        tool, args = action["args"]["tool"], action["args"]["args"]
        label = f"{args['order']} {tool} {args.get('part', '')}".strip()
        found = [entry for entry in ledger.read() if entry["label"] == label]
        ledger.write(f"{label} unknown")
        if found:
            edited = {"name": action["name"], "args": {"result": result_of(label, found[0]["value"])}}
            decisions.append({"type": "edit", "edited_action": edited})
        else:
            decisions.append({"type": "approve"})
    return {"decisions": decisions}


def faults(entries, order, answer, kills=()):
    """What went wrong with an order. Each kill is the ledger's length, and the saved labels, at that moment."""
    found = [] if answer == right_answer(order) else [f"wrong answer: {answer!r}"]
    keys, seen = {}, set()
    for index, entry in enumerate(entries):
        label = entry["label"]
        number, name, *_ = label.split()
        if number != str(order):
            continue
        if any(index >= length and label in saved for length, saved in kills):
            found.append(f"saved, and run again: {label}")
        if "key" in entry:
            if name in AT_MOST_ONCE and label in seen:
                found.append(f"at_most_once, and started twice: {label}")
            if name in GATED and f"{label} approved" not in seen:
                found.append(f"run without approval: {label}")
            if keys.setdefault(label, entry["key"]) != entry["key"]:
                found.append(f"idempotency key changed: {label}")
        seen.add(label)
    needed = [*GATED, *(f"reserve {part}" for part in _PARTS)]
    return found + [f"never run: {order} {name}" for name in needed if f"{order} {name}" not in seen]
