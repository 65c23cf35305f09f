"""The result of a look-up in a program that restates one which fell short.

A look-up runs again, but the first program may have changed what it reads. `write(read() + line)` would then be a new
call, and add the line twice. So a look-up keeps the result that was acted on, where the new program would act on it in
the very same way. A loop's list is always new, since it may say what is left to do. With another item, list or variable
beside it, a kept result would go into a new call, and undo the first program's work.
"""

import re
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.execution.restating import Part, Programs, Statement, place_of
from planloom.plans.earlier_calls import completed_in, plan_of, starts_anew
from planloom.programs.record import is_background
from planloom.programs.values import SLEEP
from planloom.state.rounds import errors_said_by
from planloom.tasks import references
from planloom.tasks.links import value_of
from planloom.tasks.records import TaskRecord, top_id, walk
from planloom.tasks.values import as_json, digest

_KEPT = {
    "type": "text",
    "text": "(This is the result that the earlier program acted on. For a new one, make this call on its own.)",
}
_OWN_NAMES = re.compile(r"\$\{[^{}]*\}|__[a-z_]*\d+|  # line \d+")
"""References, temporary variables and lines, which each program numbers in its own way."""
_Results = dict[tuple[Any, ...], TaskRecord]
_ACTED_ON: weakref.WeakKeyDictionary[Batch, dict[tuple[int, bool], "_ActedOn"]] = weakref.WeakKeyDictionary()


def keep_result_acted_on(
    batch: Batch, path: str, items: Sequence[Any], fingerprint: str, outcome: Outcome
) -> None:
    """Put the earlier result in the outcome of the look-up that has just completed at `path`, if that is due."""
    top = batch.scope.records[top_id(path)]
    if not isinstance(restates := top["listing"].get("restates"), int):
        return
    known, key = _ACTED_ON.setdefault(batch, {}), (plan_of(top), starts_anew(top))
    if key not in known:
        known[key] = _ActedOn(batch, Programs(batch, is_anew=starts_anew(top)), restates, plan_of(top))
    earlier = known[key].at(path, items, fingerprint)
    if earlier is not None and earlier["result"] != outcome["patch"]["result"]:
        content = [block for block in earlier.get("content") or () if block != _KEPT]
        outcome["patch"] |= {"result": earlier["result"], "content": [*content, _KEPT]}
        outcome.pop("text", None)


class _ActedOn:
    """The look-ups of the plans from `first` on whose results went into calls that the plan `own` restates."""

    def __init__(self, batch: Batch, programs: Programs, first: int, own: int) -> None:
        self._programs, self._readers = programs, batch.settings.read_only_tools
        self._statements = programs.numbered(_wording)
        self._outside: dict[int, set[str]] = {}
        self._records = dict(walk(programs.tasks))
        self._results: _Results = {}
        for plan in range(first, own):
            self._results |= self._results_of(plan, own)

    def at(self, path: str, items: Sequence[Any], fingerprint: str) -> TaskRecord | None:
        return self._results.get(self._key(path, items, fingerprint))

    def _key(self, path: str, items: Sequence[Any] | None, fingerprint: str | None) -> tuple[Any, ...]:
        return (
            self._statements.get(place_of(path)),
            digest(items),
            fingerprint,
            *self._programs.rounds_of(path),
        )

    def _results_of(self, plan: int, own: int) -> _Results:
        programs = self._programs
        parts = list(walk(task for task in programs.tasks if plan_of(task) == plan))
        acted: dict[str, float] = {}
        fell_short: set[tuple[str, ...]] = set()
        """The rounds in which a call failed or returned an error, perhaps because what it was given was stale."""
        for path, part in parts:
            if not part["children"] and (part["status"] == "failed" or errors_said_by(part)):
                fell_short.add((place_of(path), *programs.rounds_of(path)))
            if part["tool"] and any("keys" in entry for entry in part["calls"]):
                acted[place_of(path)] = max(acted.get(place_of(path), 0), part["finished_at"] or 0)
        lists = [
            part.get("for_each") for place, part in programs.parts.items() if programs.plans[place] == plan
        ]
        read_anew = self._behind(programs.sources_of(lists), plan)
        restated = {one: place for place, one in self._statements.items() if programs.plans[place] == own}
        uses: dict[str, set[str]] = {}
        for call in sorted(acted, key=acted.__getitem__):
            again = restated.get(self._statements[call])
            used, used_now = self._behind([call], plan), self._behind([again] if again else [], own)
            if self._makeup(used, plan) == self._makeup(used_now, own):
                uses[call] = used
                if not self._lists_begin_alike(used, used_now):
                    read_anew |= self._in_no_loop(used)
            else:
                read_anew |= used
        readers = {place for place, part in programs.parts.items() if part.get("tool") in self._readers}
        while mixed := [
            call
            for call, used in uses.items()
            if used & readers & read_anew and self._in_no_loop(used) - read_anew
        ]:
            read_anew.update(*(self._in_no_loop(uses[call]) for call in mixed))
        in_time = set(self._before_any_new_act(plan, own))
        return {
            self._key(path, self._items_at(path), part["digest"]): part
            for path, part in parts
            if part["tool"] in self._readers and part["status"] == "completed"
            if place_of(path) not in read_anew and self._statements.get(place_of(path)) in in_time
            if any(
                acted[call] >= (part["finished_at"] or 0)
                and (call, *programs.rounds_of(path)) not in fell_short
                for call, used in uses.items()
                if place_of(path) in used
            )
        }

    def _makeup(self, places: set[str], plan: int) -> tuple[set[Statement], set[str]]:
        """The statements that these parts are, and the tasks of other plans whose variables they read."""
        parts = {place: self._programs.parts[place] for place in places}
        inner = references.find([part.get("args") for part in parts.values() if not part.get("block")])
        names = {name for one in inner for name in one.path[:1]}
        given = [
            value
            for place, part in parts.items()
            if place == top_id(place)
            for name, value in (part.get("args") or {}).items()
            if name in names or not part.get("block")
        ]
        earlier = {one.name for one in references.find(given) if self._programs.plans.get(one.name) != plan}
        return {self._statements[place] for place in places if place in self._statements}, earlier

    def _lists_begin_alike(self, used: set[str], used_now: set[str]) -> bool:
        """Whether the lists that the loops spell out are the same, as far as the first program got through them."""
        lists = {place: part.get("for_each") for place, part in self._programs.parts.items()}
        old, new = (
            [place for place in lists if place in side and isinstance(lists[place], list)]
            for side in (used, used_now)
        )
        for place, again in zip(old, new, strict=False):
            loops = (loop for path, loop in self._records.items() if place_of(path) == place)
            done = (
                one
                for loop in loops
                for one in loop["children"]
                if one["status"] == "completed" or completed_in(one)
            )
            reach = max((int(one["id"]) + 1 for one in done if one["id"].isdigit()), default=0)
            if (lists[place] or [])[:reach] != (lists[again] or [])[:reach]:
                return False
        return len(old) == len(new)

    def _in_no_loop(self, places: set[str]) -> set[str]:
        """Those that lie in no loop over a list, so that no item says whether they are still the same."""
        loops = [
            f"{place}/" for place, part in self._programs.parts.items() if part.get("for_each") is not None
        ]
        return {place for place in places if not f"{place}/".startswith(tuple(loops))}

    def _items_at(self, path: str) -> list[Any] | None:
        """The item that each loop around a task had, if the record shows it."""
        names, items = path.split("/"), []
        for depth, name in enumerate(names):
            loop = self._programs.parts.get(place_of("/".join(names[:depth])), {})
            if name.isdigit() and not names[depth - 1].isdigit() and loop.get("for_each") is not None:
                try:
                    listed = references.resolve(loop["for_each"], partial(self._value_in, names[: depth - 1]))
                    items.append(listed[int(name)])
                except (references.UnresolvedError, LookupError, TypeError):
                    return None
        return items

    def _value_in(self, within: Sequence[str], name: str) -> Any:
        paths = ("/".join([*within[:depth], name]) for depth in range(len(within), -1, -1))
        return value_of(self._records[next(filter(self._records.__contains__, paths), name)])

    def _behind(self, places: Iterable[str], plan: int) -> set[str]:
        """These parts, and all of their plan that gave them a value or decided whether they ran."""
        if plan not in self._outside:
            self._outside[plan] = {place for place, number in self._programs.plans.items() if number != plan}
        return self._programs.behind(places, through=("for_each", "args", "when"), but=self._outside[plan])

    def _before_any_new_act(self, plan: int, own: int) -> Iterator[Statement]:
        """The first statements of `own`. A new call or a wait may be there to change what a look-up gives."""
        plans = self._programs.plans
        old = {one for place, one in self._statements.items() if plans[place] == plan}
        for place, statement in self._statements.items():
            part = self._programs.parts[place]
            is_quiet = is_background(part) and SLEEP not in (part.get("args") or {})
            if plan < plans[place] <= own:
                if not (statement in old or is_quiet or part.get("tool") in self._readers):
                    return
                if plans[place] == own:
                    yield statement


def _wording(part: Part) -> str | None:
    """All that says what a part does. A block and its variables only hold other parts."""
    if part.get("block") or not (part.get("args") or part.get("tool") or part.get("code")):
        return None
    fields = ("source", "tool", "owner", "code", "args", "when")
    return _OWN_NAMES.sub("", as_json([part.get(field) for field in fields]))
