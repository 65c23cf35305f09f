"""The calls that a plan named but never reached, such as the rounds of a loop after the one that failed.

Such a call has no digest, because its arguments were never worked out. It is known by the words that they would have
been made from: the plan's own, its item's, and those of the results that it refers to. A result that is
missing too has the words of its own call. A model step or an owner's task is known by the words of its request.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from planloom.errors import InputError
from planloom.plans.earlier_calls import plan_of
from planloom.programs.values import EXIT
from planloom.tasks import references
from planloom.tasks.conditions import holds
from planloom.tasks.records import TaskRecord, full, is_direct
from planloom.tasks.values import as_json, parsed

_Values = Mapping[str, Any]
"""What each name that a reference may start with stands for."""
_Worded = tuple[TaskRecord, list[str]]
_NOT_WORDS = re.compile(r"\\+[nrt]|\w*…\[cut, \d+ chars in all\]")
_ANYTHING = "__anything__"
"""Stands for the words of a large value. Each round of a loop may read all its rows, and listing them would be slow."""
_LARGE = 300
_PROGRESS = ("status", "cause", "result", "digest", "children")


def words_of(tool: str, args: Any) -> list[str]:
    """The words of a call, from its arguments or from the text that the record has of it."""
    text = args.removeprefix(tool) if isinstance(args, str) else as_json(args)
    return [tool, *re.findall(r"\w+", _NOT_WORDS.sub(" ", text).casefold())]


def may_be(unreached: set[str], words: Sequence[str]) -> bool:
    """Whether the call with these words may be the one that was not reached."""
    return unreached.issuperset(words[:1] if _ANYTHING in unreached else words)


def as_of(plan: int, tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """A plan's tasks, as they were before a later one rewrote them, and the results that it could refer to."""
    return [
        task
        for task in tasks
        if plan_of(task) == plan or (plan_of(task) < plan and task["status"] == "completed")
    ] + [
        full(form["task"])
        for task in tasks
        for form in task["listing"].get("unreached", ())
        if form["since"] <= plan < form["until"]
    ]


def unreached_calls(tasks: Sequence[TaskRecord], around: _Values) -> tuple[list[set[str]], list[set[str]]]:
    """The words of each call that these tasks were sure to make, and did not get to.

    With them come those of each call that failed before it had its arguments, as on a reference to a wrong key.
    """
    unreached: list[set[str]] = []
    unfilled: list[set[str]] = []
    for call, words in _worded(tasks, around, started=False):
        (unfilled if call["status"] == "failed" else unreached).append({*words, *(call["tools"] or ())})
    return unreached, unfilled


def words_of_steps(tasks: Sequence[TaskRecord], around: _Values) -> dict[str | None, list[str]]:
    """What each step that started was asked to do, by its digest. An owner's task is a step too."""
    calls = _worded(tasks, around, started=True)
    return {call["digest"]: words for call, words in calls if not is_direct(call)}


def _worded(tasks: Sequence[TaskRecord], around: _Values, *, started: bool) -> Iterator[_Worded]:
    """The calls that were started, or else those that were not reached."""
    values = {**around, **{task["id"]: task["result"] for task in tasks if task["status"] == "completed"}}
    for task in tasks:
        is_try = "catches" in (task["block"] or ())  # It completes even if its body breaks off.
        if not _is_taken(task, values) or (task["status"] == "completed" and not (is_try or started)):
            continue
        calls: list[_Worded] = []
        if task["code"] is not None:
            if task["id"] not in values:
                given = [task["code"], _filled(task["args"], values)]
                values[task["id"]] = [_ANYTHING] if _is_large(given) else _made_from([words_of("", given)])
        elif task["block"] is not None or task["for_each"] is not None:
            calls += _in_rounds(task, values, started=started)
        elif isinstance(task["subtasks"], list):
            calls += _worded(_as_they_ran(task["subtasks"], task["children"]), values, started=started)
        elif bool(task["digest"]) == started and (words := _asked(task, values)):
            calls.append((task, words))
        if not started:  # What a task would have given is made from what would have gone into it.
            values.setdefault(task["id"], _made_from(words for _, words in calls))
        yield from calls


def _is_taken(task: TaskRecord, values: _Values) -> bool:
    """Whether its condition is known to hold. A call that might never have run was not due."""
    if task["when"] is None or task["status"] in ("completed", "failed"):
        return True
    when = _filled(task["when"], values)
    with contextlib.suppress(InputError):
        return task["cause"] != "condition" and holds(
            when.get("value"), when.get("op", "=="), when.get("to", True)
        )
    return False


def _is_large(value: Any) -> bool:
    parts = [value]
    for part in parts:
        if isinstance(part, dict | list):
            if len(parts) + len(part) > _LARGE:
                return True
            parts += part.values() if isinstance(part, dict) else part
    return False


def _made_from(calls: Iterable[list[str]]) -> list[str]:
    """What stands for a missing result. It has each word once, or a chain of results would double at every link."""
    return [" ".join(dict.fromkeys(word for words in calls for word in words[1:]))]


def _asked(call: TaskRecord, values: _Values) -> list[str]:
    """The words of a call as it was planned. An `ask` that can only reply has none."""
    if is_direct(call):
        return words_of(call["tool"], [_filled(call["args"], values)])
    if not call["ask"]:
        request = [*_filled([call["subject"], call["description"]], values), values.get(references.ITEM)]
    elif call["tools"] or call["owner"]:
        request = _filled(list(call["args"].values()), values)
    else:
        return []
    return words_of(call["tool"] or call["owner"] or "", [part for part in request if part is not None])


def _in_rounds(task: TaskRecord, values: _Values, *, started: bool) -> Iterator[_Worded]:
    items = parsed(_filled(task["for_each"], values))
    rounds, form = {child["id"]: child for child in task["children"]}, task["block"]
    if form and any(EXIT in (part.get("binds") or ()) for part in task["subtasks"]):
        # A `while`, or a loop with a `break`, was sure of only the rounds that it began.
        items = (items if isinstance(items, list) else [items] * len(rounds))[: max(len(rounds), 1)]
    for index, item in enumerate(items if isinstance(items, list) else [items]):
        # A loop with no rounds may have failed on the reference to its list.
        record = rounds.get(str(index)) or full({} if rounds else {"status": task["status"]})
        if (str(index) not in rounds) if started else (record["status"] == "completed"):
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
        yield from _worded(body, {**values, **bound}, started=started)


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
