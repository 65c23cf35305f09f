"""The plan that is being exported, and the rule that both of its forms keep."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from planloom.errors import InputError
from planloom.plans.earlier_calls import CallRecord, plan_of
from planloom.tasks.records import TaskRecord, free_id, walk


class NotExportableError(InputError):
    """No plan file would do what the run did. The message completes "It cannot be exported: ..."."""


@dataclass
class Draft:
    earlier: Mapping[str, TaskRecord]
    """The tasks of earlier turns."""
    inputs: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    """Where the file differs from the run, for whoever runs it."""

    def add_input(self, wanted: str, value: Any) -> str:
        """Keep a result of an earlier turn, whose work is not part of this plan. Gives the input's name."""
        name = free_id(wanted, self.inputs)
        self.inputs[name] = value
        self.notes.append(f"The input {name!r} is a result of an earlier turn. It is not worked out again.")
        return name


def check_calls(tasks: Sequence[TaskRecord], kept: Collection[str], *, redone: Collection[str] = ()) -> None:
    """The `kept` tasks must make each call that the run made, once. Only calls that may act are remembered.

    A revision takes over the calls of a plan that failed, and a single plan has no way to say that. `redone` are
    the paths of the calls that were made on a null, and that later ones stand for.
    """
    needed: dict[str, str] = {}
    made: set[str] = set()
    stands_for: dict[str, list[str]] = {}
    same_as = _across_a_redo(tasks)
    for top in tasks:
        for path, task in walk([top]):
            entries: list[CallRecord] = [
                call | {"id": same_as.get(call["id"], call["id"])} for call in _remembered(task)
            ]
            if not entries:
                continue
            if task["children"]:  # It holds the calls of parts that a revision has dropped.
                needed = {call["id"]: path for call in entries} | needed
                continue
            ids = [call["id"] for call in entries if "tool" in call]  # A model chose these.
            # What takes over an `ask` or an agent has this entry alone.
            if "tool" not in (own := entries[-1]):
                ids = stands_for.setdefault(own["id"], ids or [own["id"]])
            if task["status"] == "deleted" and top["id"] in kept:
                raise NotExportableError(
                    f"{path!r} failed and a later task made its call, so the file would make that call twice"
                )
            if path in redone:
                continue
            if top["id"] not in kept:
                needed |= dict.fromkeys(ids, path)
            elif made.isdisjoint(ids):
                made.update(ids)
            else:
                raise NotExportableError(
                    f"{path!r} took over the result of an earlier call, so the file would make that call twice"
                )
    for path in (path for call, path in needed.items() if call not in made):
        raise NotExportableError(
            f"a call in {path!r} was made by work that then failed, and the repair does not list it again, so "
            "the file would leave it out"
        )


def _remembered(task: TaskRecord) -> list[CallRecord]:
    return [call for call in task["calls"] if "id" in call and "keys" in call]


def _across_a_redo(tasks: Sequence[TaskRecord]) -> dict[str, str]:
    """`redo` gives a new id to a call that two plans shared, so it is known by its place among a plan's equal calls."""
    calls = [(top, call) for top in tasks for _, task in walk([top]) for call in _remembered(task)]
    redone = {call["keys"][0] for top, call in calls if "redone_in" in top["listing"]}
    equal: dict[tuple[int, str], dict[str, None]] = {}
    for top, call in calls:
        if (key := call["keys"][0]) in redone:
            equal.setdefault((plan_of(top), key), {})[call["id"]] = None
    return {name: f"{key}#{place}" for (_, key), ids in equal.items() for place, name in enumerate(ids)}
