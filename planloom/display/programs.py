"""A program's tasks as a person sees them: its calls, with the computations between them left out."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from planloom.programs import values
from planloom.programs.record import is_background, program_of
from planloom.programs.rewriting import with_plain_texts
from planloom.tasks import references
from planloom.tasks.records import TaskRecord, full

_TEST = re.compile(rf"^{values.THEN} = True if (.+) else False$", re.MULTILINE)
_CASE = values.case(0).removesuffix("0")

_Known = Mapping[str, TaskRecord]


class Supplied(str):
    """Stands for an argument that the run will supply. It is shown without quotes, unlike a literal."""


def foreground(tasks: Sequence[TaskRecord], outer: _Known | None = None) -> list[TaskRecord]:
    """The tasks that are worth a person's look. Those of a JSON plan come back as they are.

    A program's tasks wait for what the computations before them waited for. The calls in a block's rounds are its
    own parts. They gain `guard`, their `when` in words, and `sketch`, their arguments in words.
    """
    if all(task["line"] is None for task in tasks):
        return list(tasks)
    known = {**(outer or {}), **{task["id"]: task for task in tasks}}
    edges = _Edges()
    shown = []
    for task in tasks:
        is_shown = not is_background(task) or _stands_out(task)
        blockers = edges.add(task, is_shown=is_shown)
        if is_shown:
            shown.append(task if task["line"] is None else _described(task, known) | {"blocked_by": blockers})
    return shown


def _stands_out(task: TaskRecord) -> bool:
    """Whether a computation is running, as a `sleep` does, or failed, even if a revision has since removed it."""
    had_failed = task["status"] == "deleted" and bool(task["error"]) and task["started_at"] is not None
    return had_failed or task["status"] in ("failed", "in_progress")


def _described(task: TaskRecord, known: _Known) -> TaskRecord:
    statement = (task["source"] or "").removeprefix(f"{task['id']} = ")  # The id is shown beside it.
    found = {**task, "subject": task["subject"] or statement}
    if task["when"] is not None:
        found["guard"] = _guard(task["when"], known)
    if task["for_each"] is not None and task["block"] is None:
        found["items"] = _in_words(task["for_each"], known)
    is_call = task["block"] is None and not is_background(task)
    found["sketch"] = {name: _in_words(arg, known) for name, arg in (task["args"] or {}).items() if is_call}
    if task["block"] is not None:
        body = list(map(full, task["subtasks"] or ()))
        found["subtasks"] = foreground(body, known) or None
        found["children"] = [
            part | {"id": f"{each['id']}/{part['id']}"}
            for each in task["children"]
            for part in foreground(each["children"])
        ]
    return found


def _in_words(template: Any, known: _Known) -> Any:
    """An argument, with `<order.id>` or `<computed on line 3>` for what the run will supply."""
    if values.tag_of(template):
        return Supplied("<computed>")
    if isinstance(template, dict):
        return {key: _in_words(item, known) for key, item in template.items()}
    if isinstance(template, list):
        return [_in_words(item, known) for item in template]
    if not isinstance(template, str) or not (found := next(iter(references.find(template)), None)):
        return references.resolve(template, lambda _: None)
    source, path = known.get(found.name), found.text[2:-1]
    if source is None or not (is_background(source) or source["block"]):
        return Supplied(f"<{path}>")
    variable = path.removeprefix(found.name).removeprefix(".")
    return Supplied(f"<computed on line {source['line']}>" if variable.startswith("__") else f"<{variable}>")


def _flags(when: Mapping[str, Any] | None) -> list[tuple[str, str]]:
    """The tasks whose outcome lets a task run, each with the flag that it sets. Any one is enough."""
    return [(found.name, str(found.path[0])) for found in references.find(when) if found.path]


def _guard(when: Mapping[str, Any], known: _Known) -> str:
    flags = _flags(when)
    if len(flags) != 1 or (source := known.get(flags[0][0])) is None:
        return "the program gets this far"
    flag, line = flags[0][1], source["line"]
    if flag.startswith(_CASE):
        return f"the try on line {line} catches a failure"
    if source["block"] is not None or flag not in (values.THEN, values.ELSE):
        return f"line {line} leads here"
    test = _TEST.search(with_plain_texts(source["code"] or ""))
    if test is None or "__" in test[1]:
        return f"the test on line {line} {'holds' if flag == values.THEN else 'does not hold'}"
    return test[1] if flag == values.THEN else f"not ({test[1]})"


class _Edges:
    """Works out what each task is seen to wait for. Tasks are added in order, after all that they wait for."""

    def __init__(self) -> None:
        self._stands_for: dict[str, list[str]] = {}
        """The task if it is shown, or else the nearest shown ones before it; and the ends of other branches."""
        self._blockers: dict[str, list[str]] = {}
        self._branches: dict[str, dict[str, str]] = {}
        self._bits: dict[str, int] = {}
        self._ancestors: dict[str, int] = {}

    def add(self, task: TaskRecord, *, is_shown: bool) -> list[str]:
        name, flags = task["id"], _flags(task["when"])
        is_branch = len(flags) == 1 and flags[0][1] in (values.THEN, values.ELSE)
        branches = self._branches.get(flags[0][0], {}) | dict(flags) if is_branch else {}
        self._branches[name] = branches
        queue = [near for other in task["blocked_by"] for near in self._stands_for.get(other, [other])]
        nearest: dict[str, bool] = {}
        for other in queue:
            if other not in nearest:
                # An `else` is ordered after its `if`, but the two never both run.
                theirs = self._branches.get(other, {})
                nearest[other] = all(branches.get(test, side) == side for test, side in theirs.items())
                queue += () if nearest[other] else self._blockers.get(other, ())
        blockers = [other for other, can_precede in nearest.items() if can_precede]
        implied = 0
        for other in blockers:
            implied |= self._ancestors.get(other, 0)
        self._ancestors[name] = implied | sum(self._bits.get(other, 0) for other in blockers)
        self._blockers[name] = [other for other in blockers if not implied & self._bits.get(other, 0)]
        self._bits[name] = 1 << len(self._bits)
        elsewhere = [other for other, can_precede in nearest.items() if not can_precede]
        self._stands_for[name] = ([name] if is_shown else self._blockers[name]) + elsewhere
        return self._blockers[name]


def stage_names(tasks: Sequence[TaskRecord], revisions: Sequence[Mapping[str, Any]] | None) -> list[str]:
    """For each task, the plan of the turn that it came with. Without `revisions`, a stage cannot be told from one."""
    revised = {
        name: f"Revision {revision['number']}"
        for revision in revisions or ()
        for name in (*revision.get("added", ()), *revision.get("retried", ()))
    }
    word = "Plan" if revisions is None else "Stage"
    names: list[str] = []
    number, stages, current = 0, 1, f"{word} 1"
    for task in tasks:
        if task["line"] is not None and (plan := program_of(task)[1]) > number:
            number = plan
            stages += bool(names) and task["id"] not in revised
            current = revised.get(task["id"], f"{word} {stages}")
        names.append(current)
    return names
