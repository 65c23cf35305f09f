"""What the report says about each task and each revision."""

import functools
import textwrap
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from planloom.display.programs import Supplied
from planloom.display.tasks import (
    as_records,
    count_failed_parts,
    doer,
    rules,
    seconds_of,
    shown_revisions,
    state_of,
    work_kind,
)
from planloom.display.text import CHANGES, written
from planloom.tasks import references
from planloom.tasks.links import value_of
from planloom.tasks.records import PLANNED_FIELDS, TaskRecord, as_planned, full, patched, walk

# The values of a page share about this many characters, so that a browser can open any run.
_PAGE_BUDGET = 6_000_000
_LEAST, _MOST = 400, 50_000
_ONE_LINE = 72


@dataclass
class Value:
    text: str
    is_cut: bool


@dataclass
class Entry:
    task: TaskRecord
    path: str
    anchor: str
    state: str
    doer: str
    seconds: float | None
    failed_parts: int
    rules: dict[str, str]
    after: list[tuple[str, str | None]]
    """The ids that it waits for, with their anchors."""
    values: dict[str, Value] = field(default_factory=dict)
    parts: list["Entry"] = field(default_factory=list)


@dataclass
class Change:
    kind: str
    id: str
    anchor: str | None
    subject: str
    error: str | None
    fields: list[tuple[str, Value, Value]]
    """Each field that differs, before and after."""


@dataclass
class _Scope:
    """What references could see where a task ran: tasks by id, each with its path, and `inputs` and `item`."""

    tasks: ChainMap[str, tuple[str | None, TaskRecord]]
    bound: Mapping[str, Any]

    def lookup(self, reader: TaskRecord, name: str) -> Any:
        if name in self.bound:
            return self.bound[name]
        if name not in self.tasks:
            raise references.UnresolvedError(f"{name!r} is not in the record")
        _, source = self.tasks[name]
        if (source["finished_at"] or 0) > (reader["started_at"] or float("inf")):
            raise references.UnresolvedError(f"task {name!r} has run again since")
        return value_of(source)


class Details:
    def __init__(self, run: Mapping[str, Any], tasks: Sequence[TaskRecord]) -> None:
        self._run, self._tasks = run, tasks
        # An id may hold anything, so anchors are numbered.
        self.anchors = {path: f"task-{number}" for number, (path, _) in enumerate(walk(tasks), 1)}
        self._limit = min(max(_PAGE_BUDGET // (3 * len(self.anchors) + 1), _LEAST), _MOST)

    def value(self, value: Any, limit: int | None = None) -> Value:
        limit = limit or self._limit
        # A string is shown bare, which suits prose, unless it is short enough to pass for a number or for nothing.
        is_prose = isinstance(value, str) and ("\n" in value[:limit] or len(value) > _ONE_LINE)
        text = value if is_prose else written(value, _ONE_LINE)
        if not is_prose and len(text) > _ONE_LINE:
            text = written(value, limit, indent=2)
        return Value(text[:limit], len(text) > limit)

    def entries(self) -> list[Entry]:
        earlier = {task["id"]: (None, full(task)) for task in self._run.get("earlier_tasks", ())}
        scope = _Scope(ChainMap(dict(earlier)), {references.INPUTS: self._run.get("inputs") or {}})
        return self._siblings(self._tasks, "", scope)

    def _siblings(self, tasks: Sequence[TaskRecord], prefix: str, outer: _Scope) -> list[Entry]:
        known: dict[str, tuple[str | None, TaskRecord]] = {t["id"]: (prefix + t["id"], t) for t in tasks}
        scope = _Scope(outer.tasks.new_child(known), outer.bound)
        return [self._entry(task, prefix + task["id"], scope) for task in tasks]

    def _entry(self, task: TaskRecord, path: str, scope: _Scope, *, is_item: bool = False) -> Entry:
        paths = ((name, scope.tasks.get(name, (None,))[0]) for name in task["blocked_by"])
        entry = Entry(
            task=task,
            path=path,
            anchor=self.anchors[path],
            state=state_of(task),
            doer=doer(task),
            seconds=seconds_of(task),
            failed_parts=count_failed_parts(task),
            rules={} if is_item else rules(task),
            after=[(name, self.anchors.get(found or "")) for name, found in paths],
        )
        if "sketch" in task:
            entry.values |= self._call(task)
        elif task["args"] is not None or task["edited_args"] is not None:
            entry.values |= self._arguments(task, scope, is_item)
        if task["block"] is not None:
            entry.parts = self._siblings(task["children"], f"{path}/", scope)
            return entry
        if isinstance(task["subtasks"], list) and not task["children"] and not is_item:
            entry.values["Subtasks"] = self.value([as_planned(part) for part in task["subtasks"]])
        if task["status"] == "completed":
            entry.values["Result"] = self.value(task["result"])
        if task["for_each"] is None:
            entry.parts = self._siblings(task["children"], f"{path}/", scope)
        else:
            entry.parts = self._items(task, path, scope)
        return entry

    def _call(self, task: TaskRecord) -> dict[str, Value]:
        """A program's arguments may come from the sandbox, so the record's own note of the call is shown."""
        found = {"Arguments": self._listed(task["sketch"])} if task["sketch"] else {}
        if task["edited_args"] is not None:
            found["Arguments as a person edited them"] = self._listed(task["edited_args"])
        elif task["call"]:
            found["The call as it ran"] = Value(task["call"], False)
        return found

    def _arguments(self, task: TaskRecord, scope: _Scope, is_item: bool) -> dict[str, Value]:
        """Resolved arguments are not stored, which would copy each large result; they are worked out again."""
        as_written = self._listed(task["args"] or {})
        if (edited := task["edited_args"]) is not None:
            return {
                "Arguments as written": as_written,
                "Arguments as a person edited them": self._listed(edited),
            }
        if not task["attempts"] or task["for_each"] is not None:
            return {"Arguments": as_written}
        try:
            resolved = self._listed(self._resolve(task["args"], task, scope))
        except references.UnresolvedError as error:
            return {"Arguments as written": as_written, "Not resolved": Value(str(error), False)}
        if is_item or (resolved == as_written and not resolved.is_cut):
            return {"Arguments": resolved}
        return {"Arguments as written": as_written, "Arguments as resolved": resolved}

    def _listed(self, args: Mapping[str, Any]) -> Value:
        """One `name = value` for each argument, with a query or a program set out on its own lines."""
        lines, is_cut = [], False
        for name, value in args.items():
            if isinstance(value, str) and "\n" not in value[: self._limit]:
                text = f" {value if isinstance(value, Supplied) else written(value, self._limit)}"
            else:
                shown = self.value(value)
                is_cut |= shown.is_cut
                text = (
                    f"\n{textwrap.indent(shown.text, '  ')}" if isinstance(value, str) else f" {shown.text}"
                )
            lines.append(f"{name} ={text}".rstrip())
        whole = "\n".join(lines) or "none"
        return Value(whole[: self._limit], is_cut or len(whole) > self._limit)

    def _resolve(self, value: Any, reader: TaskRecord, scope: _Scope) -> Any:
        def start_of(found: Any) -> str:
            return found[: self._limit + 1] if isinstance(found, str) else written(found, self._limit)

        return references.resolve(value, functools.partial(scope.lookup, reader), start_of)

    def _items(self, task: TaskRecord, path: str, scope: _Scope) -> list[Entry]:
        try:
            items = references.resolve(task["for_each"], functools.partial(scope.lookup, task))
        except references.UnresolvedError:
            items = None
        by_id = {str(index): item for index, item in enumerate(items)} if isinstance(items, list) else {}
        outer = {name: value for name, value in scope.bound.items() if name != references.ITEM}
        entries = []
        for part in task["children"]:
            bound = outer | ({references.ITEM: by_id[part["id"]]} if part["id"] in by_id else {})
            # An item's record leaves out the plan, which its parent holds.
            plan = {
                key: task[key]
                for key in ("args", "owner", "subtasks", "sketch", work_kind(task))
                if key in task
            }
            inner = _Scope(scope.tasks, bound)
            entries.append(self._entry(patched(part, plan), f"{path}/{part['id']}", inner, is_item=True))
        return entries

    def revisions(self) -> list[tuple[Mapping[str, Any], list[Change]]]:
        """Each revision with its changes. They are undone from the last, to see each task as each left it."""
        standing = {task["id"]: task for task in self._tasks}
        found = []
        for revision in reversed(shown_revisions(self._run, self._tasks)):
            before = {task["id"]: task for task in as_records(revision.get("before", ()))}
            named = ((kind, name) for kind in CHANGES for name in revision.get(kind, ()))
            changes = [self._change(kind, name, before.get(name), standing) for kind, name in named]
            found.append((revision, changes))
            standing |= before
        return found[::-1]

    def _change(
        self, kind: str, name: str, old: TaskRecord | None, standing: Mapping[str, TaskRecord]
    ) -> Change:
        new = standing.get(name) or full({"id": name})
        was, now = dict(old or new), dict(new)
        fields = [
            (key, self.value(was[key]), self.value(now[key]))
            for key in PLANNED_FIELDS
            if was[key] != now[key]
        ]
        tried = old or (new if kind == "removed" else standing.get(new["retry_of"] or ""))
        error = tried["error"] if tried else None
        return Change(kind, name, self.anchors.get(name), new["subject"] or doer(new), error, fields)
