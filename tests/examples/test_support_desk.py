"""Ten turns at the desk. The model is scripted, and gives a reply only if its prompt holds what that needs."""

import runpy
from pathlib import Path

from planloom.testing import ScriptedModel
from tests.stages.scripts import program
from tests.support.harness import answer, requests

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "support_desk.py")


def having_seen(*needed, reply):
    def check(made):
        assert [text for text in needed if text not in made.text] == []
        return reply

    return check


PAGING = program(
    "orders, page = [], 1",
    "while page:",
    "    found = list_orders(page)",
    '    orders += found["orders"]',
    '    page = found["next_page"]',
    'answer(f"You have {len(orders)} orders.")',
)
FILTER = program(
    'shipped = [o for o in orders if o["status"] == "shipped"]',
    'answer(" and ".join(o["item"] for o in shipped))',
)
CHEAPEST = program(
    'cheapest = min(orders, key=lambda o: o["price"])', """answer(f"The {cheapest['item']}.")"""
)
MUGS = program('mugs = [o for o in orders if "mug" in o["item"]]', "print(mugs)")
REFUND = program('receipt = refund(mugs[1]["id"], mugs[1]["price"])', 'answer(f"Refunded, as {receipt}.")')
SORRY = "I cannot see the pen just now.\n\nPart of this could not be done. A colleague will follow up."
TURNS = [
    ("Hello", ["ANSWER: Hello! How can I help?"], "Hello! How can I help?"),
    ("How many orders have I made?", [PAGING], "You have 7 orders."),
    ("Which are on their way?", [having_seen("orders", reply=FILTER)], "office chair and fountain pen"),
    ("What was the cheapest?", [CHEAPEST], "The paper clips."),
    (
        "Where is the chair?",
        [program('print(track(shipped[0]["id"]))'), having_seen("depot", reply="ANSWER: It comes tomorrow.")],
        "It comes tomorrow.",
    ),
    (
        "And the pen?",
        [
            program('print(track(shipped[1]["id"]))'),
            having_seen("FAILED", reply="UNABLE: I cannot see the pen just now."),
        ],
        SORRY,
    ),
    (
        "The mug came cracked. Refund it.",
        [MUGS, having_seen("blue mug", "red mug", reply="QUESTION: Blue or red?")],
        "Blue or red?",
    ),
    ("The red one", [having_seen("The mug came cracked. Refund it.", reply=REFUND)], "Refunded, as R-1."),
    (
        "What was that reference?",
        [having_seen('refund(order_id="A106", amount=11', reply="ANSWER: R-1.")],
        "R-1.",
    ),
    ("Thanks", ["ANSWER: You are welcome."], "You are welcome."),
]


def test_ten_turns(run):
    example = runpy.run_path(EXAMPLE)
    model = ScriptedModel([reply for _, replies, _ in TURNS for reply in replies])
    desk, statuses = example["make_desk"](model), []
    for said, _, expected in TURNS:
        out = run(desk, {"messages": said})
        if "__interrupt__" in out:
            assert (requests(out), example["refunds"]) == (
                [("refund", {"order_id": "A106", "amount": 11.0})],
                [],
            )
            out = run.resume(desk, "yes")
        assert answer(out) == expected
        statuses.append(out["status"])
    model.assert_finished()
    assert statuses == ["completed"] * 5 + ["failed", "needs_input"] + ["completed"] * 3
    assert example["refunds"] == [("A106", 11.0)]
    assert len(out["messages"]) == 20 and "INTERNAL" not in str(out["messages"])
    assert any("INTERNAL" in made.text for made in model.calls)
