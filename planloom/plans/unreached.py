"""The calls that a plan named but never reached, such as the rounds of a loop after the one that failed.

Such a call has no digest, because its arguments were never worked out. It is known by the words that they would have
been made from: the plan's own, its item's, and those of the results that it refers to.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from planloom.plans.earlier_calls import plan_of
from planloom.tasks import references
from planloom.tasks.records import TaskRecord, full
from planloom.tasks.values import as_json, parsed

_Values = Mapping[str, Any]
"""What each name that a reference may start with stands for."""
_NOT_WORDS = re.compile(r"\\+[nrt]|\w*…\[cut, \d+ chars in all\]")
_PROGRESS = ("status", "cause", "result", "digest", "children")
_OTHER_BRANCH = {"value": False, "op": "==", "to": True}
"""A `when` that is already known not to hold, although its task was skipped before it was tested."""


def words_of(tool: str, args: Any) -> list[str]:
    """The words of a call, from its arguments or from the text that the record has of it."""
    text = args.removeprefix(tool) if isinstance(args, str) else as_json(args)
    return [tool, *re.findall(r"\w+", _NOT_WORDS.sub(" ", text).casefold())]


def as_of(plan: int, tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The tasks up to this plan, with those that it did not reach as they were before a later one rewrote them."""
    return [task for task in tasks if plan_of(task) <= plan] + [
        full(form["task"])
        for task in tasks
        for form in task["listing"].get("unreached", ())
        if form["since"] <= plan < form["until"]
    ]


def unreached_calls(tasks: Sequence[TaskRecord], around: _Values) -> Iterator[set[str]]:
    """The words of each call that these tasks did not get to. A branch that was not taken has none."""
    values = {**around, **{task["id"]: task["result"] for task in tasks if task["status"] == "completed"}}
    for task in tasks:
        is_try = "catches" in (task["block"] or ())  # It completes even if its body breaks off.
        is_passed_over = task["cause"] == "condition" or _filled(task["when"], values) == _OTHER_BRANCH
        if is_passed_over or (task["status"] == "completed" and not is_try):
            continue
        if task["code"] is not None:  # What it would have given is made from these.
            values[task["id"]] = [task["code"], _filled(task["args"], values)]
        elif task["block"] is not None or task["for_each"] is not None:
            yield from _in_rounds(task, values)
        elif isinstance(task["subtasks"], list):
            yield from unreached_calls(_as_they_ran(task["subtasks"], task["children"]), values)
        elif task["tool"] and not task["digest"]:
            yield set(words_of(task["tool"], [_filled(task["args"] or {}, values)]))


def _in_rounds(task: TaskRecord, values: _Values) -> Iterator[set[str]]:
    items = parsed(_filled(task["for_each"], values))
    rounds, form = {child["id"]: child for child in task["children"]}, task["block"]
    if task["for_each"] is None and "catches" not in form:  # A `while` may have had another round to go.
        items = [None] * (len(rounds) + 1)
    for index, item in enumerate(items if isinstance(items, list) else [items]):
        record = rounds.get(str(index)) or full({})
        if record["status"] == "completed":
            continue
        if form is None:
            body = _as_they_ran([task | {"id": record["id"], "for_each": None}], [record])
            bound = {references.ITEM: item}
        else:
            bound = {form["state"]: _filled(task["args"], values)} | {
                part["id"]: {part["binds"][0]: item}
                for part in task["subtasks"]
                if part["id"] == form.get("item")
            }
            body = _as_they_ran(
                [part for part in task["subtasks"] if part["id"] not in bound], record["children"]
            )
        yield from unreached_calls(body, {**values, **bound})


def _as_they_ran(planned: Sequence[TaskRecord], records: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The record of a part leaves out its plan, and a part that was not reached may have no record."""
    progress = {record["id"]: {key: record[key] for key in _PROGRESS} for record in records}
    return [full(part | progress.get(part["id"], {})) for part in planned]


def _filled(template: Any, values: _Values) -> Any:
    """Fill in references. One that cannot be followed gives all that is known of the name that it starts with."""
    if isinstance(template, dict):
        return {key: _filled(value, values) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(value, values) for value in template]
    try:
        return references.resolve(template, values.get)
    except references.UnresolvedError:
        return {template: [values.get(found.name) for found in references.find(template)]}
