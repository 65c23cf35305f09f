"""The record as lines: one for each call, wherever in the plan it was made. Nothing here knows of a budget."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from planloom.programs.record import handled, is_background
from planloom.programs.values import is_group
from planloom.state.rounds import errors_said_by
from planloom.tasks.links import reads
from planloom.tasks.records import (
    STARTED,
    UNFINISHED,
    TaskRecord,
    achieved,
    as_planned,
    failures_in,
    is_direct,
    walk,
)
from planloom.tasks.values import as_json, shorten

_FAILURES_SHOWN = 10


class Need(IntEnum):
    """How much a reader needs a line. Where not all of them fit, the lowest stay."""

    FAILED = 0
    UNDER_REVIEW = 1
    FINAL = 2
    """A result that nothing has used, so the answer may lie in it."""
    NOT_RUN = 3
    USED = 4


@dataclass
class Line:
    path: str
    head: str
    need: Need
    status: str
    has_value: bool = False
    value: Any = None
    content: Any = None
    """What the tool sent beside its value."""
    call: str = ""


@dataclass(frozen=True)
class LineWriter:
    focus: Collection[str] = ()
    """The paths of the tasks that are under review."""
    editable: bool = False
    """Write the tasks that a revision has to list again as the plan wrote them."""
    by_variable: bool = False
    """Name a program's tasks by their variables, for a reader that writes programs."""
    whole_tasks: bool = False
    """Give a task that has parts one line, with its whole result."""
    in_program: bool = False
    in_old_task: bool = False
    """The tasks are parts of one that `redo` passed over."""

    def lines(
        self, tasks: Sequence[TaskRecord], prefix: str = "", *, is_used: bool = False
    ) -> Iterator[Line]:
        used = _used(tasks)
        for task in tasks:
            is_dropped = task["status"] == "deleted" and not task["error"] and not task["children"]
            if not is_dropped and not (is_background(task) and not _has_failed(task)):
                yield from self._of_task(task, prefix + task["id"], is_used or task["id"] in used)

    def _of_task(self, task: TaskRecord, path: str, is_used: bool) -> Iterator[Line]:
        is_done = task["status"] == "completed"
        if path in self.focus:
            need, is_used = Need.UNDER_REVIEW, False
        else:
            need = (Need.USED if is_used else Need.FINAL) if is_done else Need.NOT_RUN
        if task["status"] != "deleted" and failures_in(task):
            need = Need.FAILED
        line = Line(path, self._head(task, path), need, task["status"], call=task["call"] or "")
        if task["children"] and not self.whole_tasks:
            # A program's structure shows in its source, and an inner task's in the lines of its parts.
            in_program = self.in_program or task["line"] is not None
            inner = dataclasses.replace(self, in_program=in_program, in_old_task=self._is_old(task))
            if inner.in_program:
                if (task["binds"] and task["block"] is None and is_done) or _failed_by_itself(task):
                    yield line
            elif "/" not in path or task["status"] == "failed":
                yield line
            yield from inner.lines(task["children"], f"{path}/", is_used=is_used)
            return
        if task["block"] is not None or not is_done:
            line.head += _calls_inside(task)
        elif task["line"]:  # A comprehension's source does not say what was acted on.
            acts = [item["call"] for item in task["children"] if item["calls"] and item["call"]]
            line.head += _listed("its completed calls", acts)
        if self.whole_tasks:
            line.head += _errors_inside(task) + _edits_inside(task)
        if is_done and task["block"] is not None and isinstance(task["result"], dict):
            line.has_value, line.value = True, _variables_in(task["result"])
        elif is_done:
            line.has_value, line.value, line.content = True, task["result"], task.get("content")
        elif parts := {inner: part["result"] for inner, part in _done_inside(task)}:
            line.head += "; its parts that completed"
            line.has_value, line.value = True, parts
        yield line
        if not ((self.whole_tasks and is_done) or is_direct(task)):
            for number, made in enumerate(made for made in task["calls"] if "tool" in made):
                yield _call_in_a_step(f"{path}#{number}", made)

    def _head(self, task: TaskRecord, path: str) -> str:
        status = task["status"]
        is_open = status in (*UNFINISHED, "failed", "skipped") or (
            status == "completed" and failures_in(task)
        )
        if self.editable and is_open and "/" not in path:
            what = shorten(as_json(as_planned(task)), 2000)
        else:
            what = " ".join(
                filter(None, [self._name(task, path), _work(task, self.in_program, self._is_old(task))])
            )
        if status == "completed":
            failed = [(inner, part) for inner, part in failures_in(task) if part is not task]
            errors = [
                f"{inner}: {shorten(part['error'] or '', 300)}" for inner, part in failed[:_FAILURES_SHOWN]
            ]
            return (
                f"{what} [{len(failed)} parts FAILED and are null: {'; '.join(errors)}]" if failed else what
            )
        if task["cause"] == "condition":
            made = f". {_error(task)}" if task["error"] else ""  # Before an edit changed it.
            return f"{what} NOT TAKEN: its condition did not hold{made}"
        if status in UNFINISHED:
            return f"{what} NOT RUN YET"
        if task["line"] is not None:  # Worded the same once a later program has replaced it, for the cache.
            return f"{what} FAILED: {_error(task)}" if _has_failed(task) else f"{what} NOT RUN"
        word = "FAILED, THEN DROPPED OR REPLACED" if status == "deleted" else status.upper()
        return f"{what} {word}: {_error(task)}"

    def _is_old(self, task: TaskRecord) -> bool:
        """Whether the task's result is that of an earlier call, or from before a `redo` of a task ahead of it."""
        took_one = is_direct(task) and task["calls"] and not task["attempts"]
        is_old = took_one or self.in_old_task or task["listing"].get("predates_redo")
        return bool(task["status"] == "completed" and is_old)

    def _name(self, task: TaskRecord, path: str) -> str:
        if not (self.by_variable and (task["line"] or self.in_program)):
            return path
        return f"{', '.join(task['binds'])} =" if task["binds"] and task["call"] else ""


def _done_inside(task: TaskRecord) -> list[tuple[str, TaskRecord]]:
    """The parts that completed. In a loop these are its calls, since a round has no result."""
    if task["block"] is None:
        return list(achieved([task]))
    return [
        (path, part)
        for path, part in walk([task])
        if part["status"] == "completed" and not (part["children"] or is_background(part))
        if part["call"] or part["line"]
    ]


def _calls_inside(task: TaskRecord) -> str:
    """For a task that gets one line. Its variables, or its parts' results, do not say which calls were made."""
    made = [text for _, part in _done_inside(task) if (text := part["call"] or part["source"])]
    caught = [
        f"{part['call'] or part['source'] or path}: {shorten(part['error'] or '', 200)}"
        for path, part in handled([task])
    ]
    return (
        _listed("its completed calls", made)
        + _listed("FAILED and caught by a try", caught)
        + _listed("FAILED in it", list(_failures_unsaid(task)))
    )


def _failures_unsaid(task: TaskRecord) -> Iterator[str]:
    """A task that was cut short has an error of its own, and its parts' errors say what else may have been done."""
    if task["status"] == "completed":
        return
    for path, part in (failure for child in task["children"] for failure in failures_in(child)):
        if part["error"] and part["error"][:300] not in (task["error"] or ""):
            name = part["call"] or part["source"] or f"{task['id']}/{path}"
            yield f"{name}: {_error(part)}"
    for _, part in walk(task["children"]):
        for made in part["calls"] if part["status"] in UNFINISHED else ():
            if "tool" in made and made["status"] != "completed":
                yield _call_in_a_step("", made).head.strip()


def _failed_by_itself(task: TaskRecord) -> bool:
    """Whether a task with parts has an error that is none of theirs, as when a loop passes a limit."""
    errors = (part["error"] for _, part in walk(task["children"]) if part["error"])
    return bool(task["error"]) and not any(error[:100] in (task["error"] or "") for error in errors)


def _errors_inside(task: TaskRecord) -> str:
    """For a task that is shown whole. A loop's line has none of its calls' results, and a long list is cut."""
    errors = [
        f"{shorten(part['call'] or path, 200)} -> {shorten(as_json(said[0]), 200)}"
        for path, part in walk(task["children"], f"{task['id']}/")
        if not (part["children"] or is_background(part)) and (said := errors_said_by(part))
    ]
    return _listed("calls in it that returned an error", errors)


def _edits_inside(task: TaskRecord) -> str:
    """For a task that is shown whole, whose line would otherwise give only the arguments that were planned."""
    edits = [
        " ".join(filter(None, [path, call.get("tool"), shorten(as_json(call["edited_args"]), 200)]))
        for path, part in walk([task])
        for call in ([made for made in part["calls"] if "tool" in made] or [part])
        if call is not task and call.get("edited_args") is not None
    ]
    return _listed("calls in it whose arguments a person changed", edits)


def _listed(title: str, texts: Sequence[str]) -> str:
    """A list that is cut keeps its last entry, which says how far the work got."""
    text = shorten(whole := ", ".join(texts), 600)
    if text != whole and len(texts) > 1:
        text = f"{shorten(whole, 400)}, and last {shorten(texts[-1], 200)}"
    return f"; {title} ({len(texts)}): {text}" if texts else ""


def _variables_in(saved: dict[str, Any]) -> dict[str, Any]:
    """Without the compiler's own, which steer the tasks after a block."""
    return {name: value for name, value in saved.items() if is_group(name) or not name.startswith("__")}


def _error(task: TaskRecord) -> str:
    """However long the error is, the calls that an owner had started are still shown."""
    pieces = (task["error"] or "").rsplit(STARTED, 5)  # Each try that an edit closed has a list of its own.
    return STARTED.join(shorten(piece, 1000) for piece in pieces)


def _has_failed(task: TaskRecord) -> bool:
    was_dropped_failed = task["status"] == "deleted" and task["error"] and task["cause"] in (None, "rejected")
    return bool(task["status"] == "failed" or was_dropped_failed)


def _used(tasks: Sequence[TaskRecord]) -> set[str]:
    """The results that fed a task which went on to complete. Waiting for a task does not use it."""
    return {
        name
        for task in tasks
        if task["status"] == "completed"
        for name in (reads({**task, "when": None}) if is_direct(task) or task["line"] else task["blocked_by"])
    }


def _call_in_a_step(path: str, made: dict[str, Any]) -> Line:
    head = f"  it called {made['tool']}({shorten(as_json(made.get('args', {})), 600)})"
    if made["status"] == "completed":
        return Line(path, head, Need.USED, "completed", True, made.get("result"))
    return Line(path, f"{head} FAILED: {shorten(made.get('error') or '', 300)}", Need.USED, "failed")


def _work(task: TaskRecord, in_program: bool, is_old: bool) -> str:
    if task["line"] is not None or in_program:
        words = [task["call"] or shorten(task["source"] or task["subject"] or task["tool"] or "", 200)]
    else:
        words = [shorten(task["subject"] or ("" if is_direct(task) else task["description"]), 120)]
        if task["tool"]:
            written = shorten(as_json(task["args"]), 200) if task["args"] else ""
            words.append(task["call"] or f"{task['tool']}({written})")
        if isinstance(task["subtasks"], list):
            words.append(shorten(" > ".join(sub.get("tool") or sub["id"] for sub in task["subtasks"]), 120))
        if task["for_each"] is not None:
            words.append(f"for each of {shorten(as_json(task['for_each']), 300)}")
    if is_old:
        words.append("(not run again; this is the earlier call's result)")
    if task["edited_args"] is not None:
        words.append(f"(a person changed the arguments to {shorten(as_json(task['edited_args']), 200)})")
    return " ".join(filter(None, words))
