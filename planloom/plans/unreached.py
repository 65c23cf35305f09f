"""The calls that a plan named but never reached, such as the rounds of a loop after the one that failed.

Such a call has no digest, because its arguments were never worked out. It is known by the words that they would have
been made from: the plan's own, its item's, and those of the results that it refers to. A result that is
missing too has the words of its own call, and those that its tool has returned under a later plan. A model step or an
owner's task is known by the words of its request.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from planloom.errors import InputError
from planloom.plans.earlier_calls import plan_of
from planloom.programs.record import is_try
from planloom.programs.values import EXIT
from planloom.tasks import references
from planloom.tasks.conditions import holds
from planloom.tasks.records import TaskRecord, full, is_direct, walk
from planloom.tasks.values import as_json, parsed

_Values = Mapping[str, Any]
"""What each name that a reference may start with stands for."""
_Words = frozenset[frozenset[str]]
"""The words of each of several values. They are kept apart because every round of a loop may share a large one."""
_NOT_WORDS = re.compile(r"\\+[nrt]|\w*…\[cut, \d+ chars in all\]")
_PICKS_A_FIELD = re.compile(r"\w+ = (\w+)(?:\[\w+\])*(?:\[|\.get\()['\"](\w+)['\"][\])](?:\.\w+\(\))*")
"""A computation such as `to = rows[i]['email'].lower()`, with its variable and its key."""
_ANY_NUMBER = frozenset(["#"])
"""Among the words of what a computation would have given: a count or a total is in nothing that it reads."""
_PROGRESS = ("status", "cause", "result", "digest", "children")


@dataclass(frozen=True)
class Unreached:
    """A call that a plan might still have made."""

    tools: frozenset[str]
    words: _Words
    has_failed: bool
    """Whether it failed before it had its arguments, as on a reference to a wrong key."""
    repeats: bool = False
    """Whether it lies in a loop of unknown length, and so stands for any number of calls."""
    is_certain: bool = False
    """Whether the tool would have been called whatever the missing results were."""
    items: _Words = frozenset()
    """Those of its `words` that are a known item's, for each loop around it."""

    def may_be(self, words: Sequence[str]) -> bool:
        others = set(words[1:]).difference(*self.words)
        return words[0] in self.tools and all(
            word.isdecimal() and _ANY_NUMBER in self.words for word in others
        )

    def may_repeat(self, words: Sequence[str]) -> bool:
        """Rounds that look their items up in one table all have its words, so only the items tell them apart."""
        return self.may_be(words) and not any(item and item.isdisjoint(words) for item in self.items)


@dataclass(frozen=True)
class _Unknown:
    """A value that was never worked out, with the words of what would have gone into it."""

    words: _Words


def words_of(tool: str, args: Any) -> list[str]:
    """The words of a call, from its arguments or from the text that the record has of it."""
    text = args.removeprefix(tool) if isinstance(args, str) else as_json(args)
    return [tool, *re.findall(r"\w+", _NOT_WORDS.sub(" ", text).casefold())]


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


def unreached_calls(
    tasks: Sequence[TaskRecord], around: _Values, later: Iterable[TaskRecord]
) -> tuple[list[Unreached], list[Unreached]]:
    """The calls that these tasks might still have made, and those that failed before they had their arguments.

    `later` are the calls that were completed since, whose results the tasks might have had.
    """
    calls = list(_Reader(later).calls(tasks, around))
    return [call for call in calls if not call.has_failed], [call for call in calls if call.has_failed]


def words_of_steps(tasks: Sequence[TaskRecord], around: _Values) -> dict[str | None, list[str]]:
    """What each step that started was asked to do, by its digest. An owner's task is a step too."""
    values = _with_results(tasks, around)
    steps: dict[str | None, list[str]] = {}
    for task in tasks:
        if task["block"] is not None or task["for_each"] is not None:
            items, state = parsed(_filled(task["for_each"], values)), _filled(task["args"], values)
            rounds = {child["id"]: child for child in task["children"]}
            for index, item in enumerate(items if isinstance(items, list) else [items] * len(rounds)):
                if record := rounds.get(str(index)):
                    body, bound = _round(task, record, item, state)
                    steps |= words_of_steps(body, {**values, **bound})
        elif isinstance(task["subtasks"], list):
            steps |= words_of_steps(_as_they_ran(task["subtasks"], task["children"]), values)
        elif task["digest"] and not is_direct(task) and (request := _request(task, values)):
            parts = [part for part in _filled(request, values) if part is not None]
            steps[task["digest"]] = words_of(_callee(task), parts)
    return steps


class _Reader:
    """Goes through what a plan has left undone. It lists the words of each value once."""

    def __init__(self, later: Iterable[TaskRecord]) -> None:
        returned: dict[str, set[str]] = {}
        for call in later:
            echoed = words_of(_callee(call), call["call"] or call["args"])
            returned.setdefault(_callee(call), set()).update(
                set(words_of("", [call["result"]])) - set(echoed)
            )
        self._returned = {callee: frozenset(words) for callee, words in returned.items()}
        """By tool or owner, the words of its later results. An echo of a corrected argument is left out."""
        self._listed: dict[int, tuple[Any, _Words]] = {}
        """By a value's `id`. The value is held so that no other gets that id."""
        self._fields: dict[tuple[int, str], tuple[Any, list[Any]]] = {}
        """Likewise, all that a value has under a key."""

    def calls(self, tasks: Sequence[TaskRecord], around: _Values) -> Iterator[Unreached]:
        values = _with_results(tasks, around)
        for task in tasks:
            # A `try` completes even if its body breaks off.
            if task["status"] == "completed" and not is_try(task):
                continue
            if _is_ruled_out(task, values):  # So is a branch inside it, whose condition it would have bound.
                values[task["id"]] = dict.fromkeys(task["binds"] or ()) or None
            elif task["code"] is not None:
                if task["id"] not in values:
                    values[task["id"]] = _Unknown(self._computed_from(task, values))
            else:
                calls = list(self._calls_of(task, values))
                words = self._held_in(task, values).union(*(call.words for call in calls))
                values.setdefault(task["id"], _Unknown(words))
                is_taken = _is_known(task["when"], values)
                yield from (call if is_taken else replace(call, is_certain=False) for call in calls)

    def _calls_of(self, task: TaskRecord, values: _Values) -> Iterator[Unreached]:
        if task["block"] is not None or task["for_each"] is not None:
            yield from self._in_rounds(task, values)
        elif isinstance(task["subtasks"], list):
            yield from self.calls(_as_they_ran(task["subtasks"], task["children"]), values)
        elif not task["digest"] and (request := _request(task, values)):
            tools = frozenset([_callee(task), *(task["tools"] or ())])
            words, has_failed = self._words(request, values), task["status"] == "failed"
            yield Unreached(tools, words, has_failed, is_certain=is_direct(task))

    def _in_rounds(self, task: TaskRecord, values: _Values) -> Iterator[Unreached]:
        """A loop of unknown length has the rounds that it began, and one that stands for all the rest."""
        rounds = {child["id"]: child for child in task["children"]}
        state = _Unknown(self._held_in(task, values))
        items = [None] if is_try(task) else parsed(_filled(task["for_each"], values))
        if is_open := not isinstance(items, list):
            items = [_Unknown(self._words(task["for_each"], values))] * (len(rounds) + 1)
        elif isinstance(task["for_each"], list):  # It was written out, and may refer to missing results.
            items = [
                item if _is_known(written, values) else _Unknown(self._words(written, values))
                for written, item in zip(task["for_each"], items, strict=True)
            ]
        may_end_early = task["block"] is not None and _has_a_way_out(task)
        for index, item in enumerate(items):
            # A loop with no rounds may have failed on the reference to its list.
            record = rounds.get(str(index)) or full({} if rounds else {"status": task["status"]})
            if record["status"] != "completed":
                body, bound = _round(task, record, item, state)
                repeats = is_open and index == len(rounds)
                is_reached = not (repeats or (may_end_early and index >= max(len(rounds), 1)))
                own = frozenset() if isinstance(item, _Unknown) else self._words_in(item)
                for call in self.calls(body, {**values, **bound}):
                    yield replace(
                        call,
                        repeats=call.repeats or repeats,
                        is_certain=call.is_certain and is_reached,
                        items=call.items | (own & call.words),
                    )

    def _held_in(self, task: TaskRecord, values: _Values) -> _Words:
        """What a task may carry into a later round or out of it: its parts' results, and a block's variables."""
        done = [part["result"] for _, part in walk(task["children"]) if part["result"] is not None]
        results = self._words_in(done) if done else frozenset()
        results |= {self._returned[callee] for callee in _callees(task) if callee in self._returned}
        if task["block"] is None:
            return results
        return results.union(
            self._words([task["args"], task["for_each"]], values),
            *(
                self._held_in(part, values) if part["code"] is None else self._computed_from(part, values)
                for part in map(full, task["subtasks"])
            ),
        )

    def _computed_from(self, task: TaskRecord, values: _Values) -> _Words:
        """The words of all that a computation reads, or only of the field that it picks if it might not have run.

        Such rounds outnumber the calls that they would have made, so they would account for a corrected key too.
        """
        picks = _PICKS_A_FIELD.fullmatch(task["code"])
        if picks and not _is_known(task["when"], values):
            rows, key = _filled((task["args"] or {}).get(picks[1]), values), picks[2]
            if (id(rows), key) not in self._fields:
                self._fields[id(rows), key] = rows, list(_under(key, parsed(rows)))
            if found := self._fields[id(rows), key][1]:
                return self._words_in(found)
        words = self._words(task["args"], values) | self._words_in(task["code"])
        return words if picks else words | {_ANY_NUMBER}

    def _words(self, template: Any, values: _Values) -> _Words:
        """A reference that cannot be followed gives all that is known of the name that it starts with."""
        if isinstance(template, dict | list):
            parts = [*template, *template.values()] if isinstance(template, dict) else template
            return frozenset().union(*(self._words(part, values) for part in parts))
        with contextlib.suppress(references.UnresolvedError):
            if _is_known(template, values):
                return self._words_in(references.resolve(template, values.get))
        sources = [values.get(found.name) for found in references.find(template)]
        return self._words_in(template).union(*map(self._words_in, sources))

    def _words_in(self, value: Any) -> _Words:
        if isinstance(value, _Unknown):
            return value.words
        if id(value) not in self._listed:
            self._listed[id(value)] = value, frozenset([frozenset(words_of("", [value])[1:])])
        return self._listed[id(value)][1]


def _under(key: str, value: Any) -> Iterator[Any]:
    if isinstance(value, dict) and key in value:
        yield value[key]
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _under(key, part)


def _with_results(tasks: Sequence[TaskRecord], around: _Values) -> dict[str, Any]:
    return {**around, **{task["id"]: task["result"] for task in tasks if task["status"] == "completed"}}


def _is_known(template: Any, values: _Values) -> bool:
    names = (found.name for found in references.find(template))
    return all(name in values and not isinstance(values[name], _Unknown) for name in names)


def _is_ruled_out(task: TaskRecord, values: _Values) -> bool:
    """Whether its condition is known to be false."""
    if task["when"] and task["status"] not in ("completed", "failed") and _is_known(task["when"], values):
        with contextlib.suppress(InputError, references.UnresolvedError):
            when = references.resolve(task["when"], values.get)
            return not holds(when.get("value"), when.get("op", "=="), when.get("to", True))
    return bool(task["cause"] == "condition")


def _has_a_way_out(block: TaskRecord) -> bool:
    """Whether a `break` or an `answer(...)` stands in it, at any depth."""
    return any(
        (part["args"] or {}).get(EXIT, "continue") != "continue"
        or (part["block"] is not None and _has_a_way_out(part))
        for part in map(full, block["subtasks"])
    )


def _callee(call: TaskRecord) -> str:
    return str(call["tool"] or call["owner"] or "")


def _callees(task: TaskRecord) -> set[str]:
    if isinstance(task["subtasks"], list):
        return {callee for part in task["subtasks"] for callee in _callees(full(part))}
    return {_callee(task)} if task["code"] is None else set()


def _request(call: TaskRecord, values: _Values) -> list[Any]:
    """What a call is given, as it was planned. A computation, or an `ask` that can only reply, has nothing."""
    if is_direct(call):
        return [call["args"]]
    if call["ask"]:
        return list(call["args"].values()) if call["tools"] or call["owner"] else []
    item = [f"${{{references.ITEM}}}"] if references.ITEM in values else []
    return [call["subject"], call["description"], *item] if call["code"] is None else []


def _round(task: TaskRecord, record: TaskRecord, item: Any, state: Any) -> tuple[list[TaskRecord], _Values]:
    """The tasks of one round or item of a loop, and the names that it binds for them."""
    if (form := task["block"]) is None:
        return _as_they_ran([task | {"id": record["id"], "for_each": None}], [record]), {
            references.ITEM: item
        }
    bound = {form["state"]: state} | {
        part["id"]: item if isinstance(item, _Unknown) else {part["binds"][0]: item}
        for part in task["subtasks"]
        if part["id"] == form.get("item")
    }
    body = [part for part in task["subtasks"] if part["id"] not in bound]
    return _as_they_ran(body, record["children"]), bound


def _as_they_ran(planned: Sequence[TaskRecord], records: Sequence[TaskRecord]) -> list[TaskRecord]:
    """The record of a part leaves out its plan, and a part that was not reached may have no record."""
    progress = {record["id"]: {key: record[key] for key in _PROGRESS} for record in records}
    return [full(part | progress.get(part["id"], {})) for part in planned]


def _filled(template: Any, values: _Values) -> Any:
    """Fill in references. Text with one that cannot be followed is left as it is."""
    if isinstance(template, dict):
        return {key: _filled(value, values) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(value, values) for value in template]
    with contextlib.suppress(references.UnresolvedError):
        if _is_known(template, values):
            return references.resolve(template, values.get)
    return template
