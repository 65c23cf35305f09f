"""The tools and the scripted model of one case. They report to the oracle."""

import itertools
import random

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from pydantic import create_model

from planloom import Limits, create_plan_agent
from planloom.task_tools import task_tools
from planloom.testing import ScriptedModel, tool_call
from tests.properties.oracle import Oracle
from tests.properties.storage import Power, Saver, Store
from tests.properties.writer import Writer, amounts_in
from tests.support.harness import GO_ON, REVISE, SATISFIED, call, plan

GUARDED = (6, 7, 8)
# Each tool's arguments, and whether it is known to have side effects.
_TOOLS = {
    "pay": (create_model("pay", amount=int), True),
    "charge": (create_model("charge", card=str), True),
    "note": (create_model("note", text=str), None),
    "publish": (create_model("publish", text=object), None),
    "flaky": (create_model("flaky", name=object), None),
    "fail": (create_model("fail"), None),
    "look": (create_model("look", value=object), False),
    "stamp": (create_model("stamp"), False),
    "draft": (create_model("draft"), False),
}
_CLERK = create_agent(ScriptedModel(lambda _: "Filed."), [])
_TASK_CREATE = task_tools()[0]


class World:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.oracle, self.power, self.writer = Oracle(), Power(), Writer(self.rng)
        self.saver, self._store = Saver(self.power, self.oracle.saved), Store(self.power)
        self.options = {}
        self.last_revision = []
        self._seed, self._numbers, self._tried = seed, itertools.count(), set()
        self._tools = [self._tool(name) for name in _TOOLS]
        self._model = ScriptedModel(
            planner=self._plan,
            replanner=self._revise,
            reviewer=self._review,
            executor=self._step,
            summarizer=lambda _: "The answer.",
        )

    def agent(self):
        """An agent with other options, as a later process might build it."""
        rng = self.rng
        self.options = {
            "review": rng.choice(["auto", "end", "each", "failures"]),
            "interrupt_on": {"pay": lambda args: args["amount"] in GUARDED} if rng.random() < 0.7 else None,
            "approve_plan": rng.random() < 0.2,
            "max_concurrency": rng.choice([1, 2, 8]),
            "max_plan_revisions": rng.choice([0, 2, 3, 3]),
            "limits": Limits(max_stages=4, max_tool_calls=rng.choice([None] * 7 + [4])),
        }
        return create_plan_agent(
            self._model,
            [*self._tools, _TASK_CREATE],
            agents={"clerk": _CLERK},
            at_most_once=["charge"],
            checkpointer=self.saver,
            store=self._store,
            **self.options,
        )

    def _tool(self, name):
        def run(**args):
            self.power.check_alive()
            return getattr(self, name)(**args)

        async def run_in_the_loop(**args):
            return run(**args)

        schema, side_effects = _TOOLS[name]
        return StructuredTool(
            name=name,
            description=name,
            args_schema=schema,
            func=run,
            coroutine=run_in_the_loop,
            metadata={"side_effects": side_effects},
        )

    def pay(self, amount):
        is_guarded = bool(self.options["interrupt_on"]) and amount in GUARDED
        return self.oracle.started(("pay", amount), is_guarded=is_guarded)

    def charge(self, card):
        receipt = self.oracle.started(("charge", card))
        if card == "silent":
            raise TimeoutError
        return receipt

    def note(self, text):
        return self.oracle.started(("note", text.split()[0]))  # The time may follow.

    def publish(self, text):
        self.oracle.published(text)

    def flaky(self, name):
        if name not in self._tried:
            self._tried.add(name)
            raise RuntimeError("busy")
        return name

    def fail(self):
        raise RuntimeError("it broke")

    def look(self, value):
        return value

    def stamp(self):
        return f"stamp-{next(self._numbers)}"

    def draft(self):
        self.oracle.drafted(draft := f"draft-{next(self._numbers)}")
        return draft

    def _chance(self, made):
        """Steps run in parallel, so each draws from a generator of its own."""
        return random.Random(f"{self._seed} {len(made.text)}")

    def _plan(self, made):
        if "Your task" not in made.text:
            return (
                self._program(self.writer.program) if self.rng.random() < 0.4 else plan(*self.writer.fresh())
            )
        rng = self._chance(made)
        parts = [call(f"s{rng.randint(0, 2)}{n}", "pay", amount=n) for n in amounts_in(made.text)]
        return plan(*parts, *rng.choice([[], [call("x", "fail")]]))

    def _program(self, write):
        self.oracle.seen["program by the model"] += 1
        return f"```python\n{write()}\n```"

    def _revise(self, _):
        self.oracle.revised()
        self.last_revision = []
        if self.rng.random() < (0.1 if self.writer.last else 0.7):
            return self._program(self.writer.next_program)
        self.last_revision = self.writer.revision()
        return plan(*self.last_revision)

    def _review(self, _):
        if not self.writer.last and self.rng.random() < 0.6:
            self.oracle.revised()
            # A stage, or a revision if the last plan fell short.
            return self._program(self.writer.next_program)
        verdict = self.rng.choice([REVISE, REVISE, REVISE, GO_ON, SATISFIED])
        self.oracle.reviewed(is_faulted=verdict is REVISE)
        return verdict

    def _step(self, made):
        """A forgetful model: whatever it is shown of an earlier try, it makes every call again."""
        left = amounts_in(made.text)[sum(isinstance(message, ToolMessage) for message in made.messages) :]
        if not left:
            return self._chance(made).choice(["Done.", "Done.", "FAILED: lost my place"])
        if "TaskCreate" in made.tools:
            return tool_call(
                "TaskCreate", subject="Pay", description="", tool="pay", args={"amount": left[0]}
            )
        return tool_call("pay", amount=left[0])
