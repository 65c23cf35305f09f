"""The other run that gets killed: a wide fan of quick calls, which end faster than they can be saved.

Beside the fan, `draw` gives a new number at every call, and `use` depends on it. As in `orders`, each call writes
to a ledger as it starts, and gives back a receipt.
"""

import secrets
from dataclasses import dataclass
from typing import TypedDict

from langgraph.graph import START, StateGraph

from planloom import create_plan_agent
from tests.durability.orders import result_of
from tests.support.harness import call, given, results

SHAPES = ("flat", "for_each", "nested")
_ROW = 20
_PAIRS = 10


class _ParentState(TypedDict, total=False):
    tasks_context: dict
    status: str


@dataclass(frozen=True)
class Fan:
    shape: str
    width: int
    max_concurrency: int
    in_a_parent: bool

    def request(self):
        numbers = list(range(self.width))
        each = call("each", "send", to="${item}")
        if self.shape == "flat":
            sends = [call(f"t{n}", "send", to=n) for n in numbers]
        elif self.shape == "for_each":
            sends = [each | {"for_each": numbers}]
        else:
            rows = [numbers[start : start + _ROW] for start in range(0, self.width, _ROW)]
            row = [call("row", "same", numbers="${item}"), each | {"for_each": "${row}"}]
            sends = [{"id": "rows", "for_each": rows, "subtasks": row}]
        draws = [call(f"d{n}", "draw", pair=n) for n in range(_PAIRS)]
        uses = [call(f"u{n}", "use", pair=n, drawn=f"${{d{n}.value}}") for n in range(_PAIRS)]
        return given(*draws, *uses, *sends)

    def build(self, ledger, during, checkpointer):
        def did(label, value):
            ledger.write(label, value=value)
            during()
            return result_of(label, value)

        def send(to: int):
            """Send a mail."""
            return did(f"send {to}", to)

        def same(numbers: list[int]):
            """Give the numbers back."""
            return numbers

        def draw(pair: int):
            """Draw a number."""
            return did(f"draw {pair}", secrets.randbelow(10**9))

        def use(pair: int, drawn: int):
            """Act on a number."""
            return did(f"use {pair}", drawn)

        tools, options = [send, same, draw, use], {"max_concurrency": self.max_concurrency}
        if not self.in_a_parent:
            return create_plan_agent(None, tools, checkpointer=checkpointer, **options)
        parent = StateGraph(_ParentState).add_node("agent", create_plan_agent(None, tools, **options))
        return parent.add_edge(START, "agent").compile(checkpointer)

    def finish(self, run, graph, thread, **options):
        """Take the run from wherever it stands to its end. Gives its status, and each pair's two values."""
        config = {"configurable": {"thread_id": str(thread)}}
        state = graph.get_state(config) if run.loop is None else run.loop.run(graph.aget_state(config))
        out = run(graph, None if state.created_at else self.request(), config, **options)
        found = results(out)
        pairs = [[found[f"{name}{n}"]["value"] for name in "du"] for n in range(_PAIRS)]
        return {"status": out["status"], "pairs": pairs}

    def faults(self, entries, kills):
        """What went wrong. The last entry is what `finish` gave, and `kills` are as in `orders.faults`."""
        pairs, found = entries[-1]["pairs"], []
        for index, entry in enumerate(entries):
            name, _, number = entry["label"].partition(" ")
            if any(index >= length and entry["label"] in saved for length, saved in kills):
                found.append(f"saved, and run again: {entry['label']}")
            if name == "use" and pairs[int(number)] != [entry["value"]] * 2:
                found.append(f"given another result of its source: {entry['label']}")
        missing = {f"send {n}" for n in range(self.width)} - {entry["label"] for entry in entries}
        return found + [f"never run: {label}" for label in sorted(missing)]
