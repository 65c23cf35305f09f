"""Writes random plans and revisions. Within one plan each side effect is named once, so the oracle can count."""

import copy
import itertools
import re

from tests.properties.oracle import TWIN
from tests.support.harness import call

AMOUNTS = range(1, TWIN)
_STATEMENTS = [
    "paid = pay({})",
    "pay(look({}) + 0)",
    "paid = [pay(n) for n in [{}, {}]]",
    "for n in [{}, {}]:\n    pay(n)\n    flaky(n)",
    "left = [{}, {}]\nwhile left:\n    pay(left.pop())",
    "if look(1):\n    pay({})\nelse:\n    pay({})",
    "try:\n    pay({})\n    fail()\nexcept Exception:\n    pay({})",
    "said = ask('Pay <{} {}>', tools=['pay'])",
    "clerk('File it')",
    "charge('silent')",
    "flaky(0)",
    "fail()",
]
# A stage may mean to make these calls again, so they are restated only after a program that did not reach its end.
_NOTES = [
    "note('{0}')",
    "note('{0}')",
    "note(f'{0} {{now()}}')",
    "[note(text) for text in ['{0}a', '{0}b']]",
    "for text in ['{0}a', '{0}b']:\n    note(text)",
]


class Writer:
    def __init__(self, rng):
        self._rng = rng
        self.last = []
        self._free = []
        self._lines = []
        self._notes = []
        self._numbers = itertools.count()
        self._source = None
        self._ends_in_failure = self._was_turned_down = False

    def first(self):
        """A plan that the caller gives."""
        return {"program": self.program()} if self._rng.random() < 0.4 else {"tasks": self.fresh()}

    def program(self):
        """A program, which often restates the first lines of the last one."""
        rng = self._rng
        self._lines = self._lines[: rng.randint(0, len(self._lines))]
        used = {amount for _, amounts in self._lines for amount in amounts}
        self._free = [amount for amount in rng.sample(AMOUNTS, len(AMOUNTS)) if amount not in used]
        for _ in range(rng.randint(0 if self._lines else 1, 2)):
            text = rng.choice(_STATEMENTS)
            amounts = self._amounts(text.count("{}"))
            if len(amounts) == text.count("{}"):
                self._lines.append((text.format(*amounts), amounts))
        self.last = []
        if not (self._ends_in_failure or self._was_turned_down):
            self._notes = []
        if not self._notes and rng.random() < 0.6:
            self._notes = [rng.choice(_NOTES).format(f"n{next(self._numbers)}")]
        self._ends_in_failure, self._was_turned_down = bool(self._notes) and rng.random() < 0.5, False
        twins = [f"pay({TWIN})"] * rng.choice([0, 0, 0, 2])
        lines = [*self._notes, *(text for text, _ in self._lines), *twins]
        self._source = "\n".join(lines + ["fail()"] * self._ends_in_failure) or "look(1)"
        return self._source

    def next_program(self):
        """After a failure, a model may first take a look, and put the mended program off."""
        if self._ends_in_failure and self._rng.random() < 0.25:
            return f"print({next(self._numbers)})"
        return self.program()

    def shown(self, source, *, is_turned_down):
        """A person has decided on a plan. It is not the last one written if a crash lost that, or if it is a look."""
        self._was_turned_down = is_turned_down
        if (source or "").strip() != self._source:
            self._notes = []

    def end_was_dropped(self):
        """A review ended the program before its last line. A redo of what is left has no failure to mend."""
        self._ends_in_failure = False

    def fresh(self):
        self._notes, self._ends_in_failure = [], False
        self._free = self._rng.sample(AMOUNTS, len(AMOUNTS))
        self.last = self._tasks("abcde", self._rng.randint(1, 3)) + self._extras()
        return self.last

    def revision(self):
        rng = self._rng
        how = rng.choice(["fresh", "same", "same", "wider", "wider", "renamed", "unnamed", "part"])
        if how == "fresh" or not self.last:
            return self.fresh()
        tasks = copy.deepcopy(self.last)
        if how == "wider":
            for task in tasks:
                self._widen(task)
        self.last = tasks
        if how == "part":
            return tasks[: rng.randint(0, len(tasks))]
        if how in ("renamed", "unnamed"):
            alone = [task for task in tasks if "${" not in repr(task).replace("${item}", "")]
            alone = [task for task in alone if task["id"] != "notes" and "blocked_by" not in task]
            if how == "renamed":
                return [task | {"id": f"{task['id']}{rng.randint(1, 2)}"} for task in alone]
            return [{key: value for key, value in task.items() if key != "id"} for task in alone]
        return tasks

    def _widen(self, task):
        if task["id"] == "notes":
            task["for_each"] = self._rng.sample("uvwxyz", len(task["for_each"]) % 6 + 1)
        elif isinstance(task.get("for_each"), list):
            task["for_each"] = self._amounts(1) + task["for_each"]
        elif isinstance(task.get("subtasks"), list):
            task["subtasks"] += [call(f"more{amount}", "pay", amount=amount) for amount in self._amounts(1)]

    def _amounts(self, count):
        taken, self._free = self._free[:count], self._free[count:]
        return taken

    def _extras(self):
        return self._rng.choice(
            [
                [],
                [],
                [call("notes", "note", text="${item}") | {"for_each": ["u", "v"]}],
                [call("twin", "pay", amount=TWIN), call("twin2", "pay", amount=TWIN)],
                [call("draft", "draft") | {"review": True}, call("publish", "publish", text="${draft}")],
                [call("stamp", "stamp"), call("copy", "look", value="${stamp}")],
                [call("card", "charge", card=self._rng.choice(["good", "silent"]))],
            ]
        )

    def _tasks(self, letters, count, depth=0):
        rng, listed = self._rng, []
        for name in rng.sample(letters, count):
            source = (
                f"${{{rng.choice(listed)['id']}}}" if listed and rng.random() < 0.5 else rng.randint(0, 1)
            )
            extras = [
                {"on_error": "continue"},
                {"review": True},
                {"when": {"value": source, "op": "!=", "to": 0}},
                {"blocked_by": [listed[-1]["id"]]} if listed else {},
            ]
            listed.append({"id": name} | self._work(source, depth) | rng.choice([{}, {}, {}, {}, *extras]))
        return listed

    def _work(self, source, depth):
        rng = self._rng
        kinds = [
            "pay",
            "pay",
            "fan",
            "fan of groups",
            "step",
            "filled",
            "planned",
            "owner",
            "look",
            "flaky",
            "fail",
        ]
        kind = rng.choice(kinds + ([] if depth else ["group", "group", "creator"]))
        if kind == "group":
            return {"subtasks": self._tasks("pqr", rng.randint(1, 3), depth + 1)}
        if kind == "flaky":
            return {"tool": "flaky", "args": {"name": rng.randint(0, 3)}}
        if kind == "fail":
            return {"tool": "fail", "args": {}}
        if kind == "owner":
            return {"owner": "clerk", "description": f"File {source}"}
        if kind == "look" or not (amounts := self._amounts(1 if kind in ("pay", "filled", "creator") else 2)):
            return {"tool": "look", "args": {"value": source}}
        pay_item = {"tool": "pay", "args": {"amount": "${item}"}}
        words = f"<{' '.join(map(str, amounts))}>"
        return {
            "pay": {"tool": "pay", "args": {"amount": rng.choice([amounts[0], str(amounts[0])])}},
            "fan": pay_item | {"for_each": amounts + rng.choice([[], [], ["no number"]])},
            "fan of groups": {
                "for_each": amounts,
                "subtasks": [pay_item | {"id": "p"}, call("q", "flaky", name="${item}")],
            },
            "step": {"description": f"Pay {words}", "tools": ["pay"]},
            "filled": {"description": f"Pay {words}", "tool": "pay"},
            "planned": {"description": f"Pay {words}", "subtasks": "plan"},
            "creator": {"description": f"Schedule {words}", "tools": ["TaskCreate"]},
        }[kind]


def amounts_in(prompt):
    """The amounts that a step or a nested planner is asked to pay."""
    return [int(amount) for amount in re.findall(r"<([\d ]+)>", prompt)[-1].split()]
