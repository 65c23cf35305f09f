"""Reads tasks in any form, and describes them in the words that every view uses."""

from collections.abc import Iterable, Mapping
from typing import Any

from planloom.display.programs import Supplied, foreground, stage_names
from planloom.display.text import about_shown, written
from planloom.errors import InputError
from planloom.programs.compiler import compile_alone
from planloom.tasks.conditions import UNARY
from planloom.tasks.links import dependencies
from planloom.tasks.records import MODEL_STEP, TaskRecord, failures_in, full, kind_of

NOT_TAKEN = "not_taken"
STATES = {
    "completed": "completed",
    "failed": "failed",
    "in_progress": "running",
    "pending": "pending",
    "skipped": "skipped",
    NOT_TAKEN: "not taken",
    "deleted": "removed",
}
"""How a task can look, with the word for it: the statuses, and a branch that was not taken."""

COLOURS = {
    "completed": ("#17794a", "#ecf8f1"),
    "failed": ("#c22f2f", "#fdeeee"),
    "in_progress": ("#1f66c9", "#ebf3fe"),
    "pending": ("#667085", "#ffffff"),
    "skipped": ("#96620a", "#fdf6e4"),
    NOT_TAKEN: ("#667085", "#f5f6f8"),
    "deleted": ("#667085", "#f5f6f8"),
}
"""The ink and the tint of each state."""

MARKS = dict(zip(STATES, "✓✗▸○↷–⊘", strict=True))
"""Each state has a mark of its own, so that none is told by colour alone."""


def _part(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def shown_tasks(tasks: Any) -> list[TaskRecord]:
    """`as_records`, without a program's computations. In a turn of several programs, each task names its `stage`."""
    records = as_records(tasks)
    names = stage_names(records, _part(tasks, "revisions"))
    if len(set(names)) > 1:
        records = [record | {"stage": name} for record, name in zip(records, names, strict=True)]
    return foreground(records)


def shown_revisions(run: Mapping[str, Any], shown: Iterable[TaskRecord]) -> list[dict[str, Any]]:
    hidden = {task["id"] for task in as_records(run)} - {task["id"] for task in shown}
    return [about_shown(revision, hidden) for revision in run.get("revisions", ())]


def programs_of(holder: Any) -> list[tuple[str, str]]:
    """The title and the source of each program of a plan or a run."""
    sources = _part(holder, "programs") or list(filter(None, [_part(holder, "program")]))
    if len(sources) < 2:
        return [("Program", source) for source in sources]
    records = [record for record in as_records(holder) if record["line"] is not None]
    titles = list(dict.fromkeys(stage_names(records, _part(holder, "revisions"))))
    if len(titles) != len(sources):
        titles = [f"Program {number}" for number, _ in enumerate(sources, 1)]
    return list(zip(titles, sources, strict=True))


def as_records(tasks: Any) -> list[TaskRecord]:
    """Full records from records, compact dicts, `Task` objects, or anything that has them under `tasks`.

    `blocked_by` comes back with every edge: the listed ones, those in `blocks`, and those that references imply.
    """
    listed = tasks.get("tasks") if isinstance(tasks, Mapping) else getattr(tasks, "tasks", tasks)
    if not listed and isinstance(program := _part(tasks, "program"), str):
        listed = compile_alone(program)
    if isinstance(listed, str) or not isinstance(listed, Iterable):
        raise InputError(f"Expected a list of tasks, or a plan that holds one, not {type(tasks).__name__}.")
    records: dict[str, TaskRecord] = {}
    for number, task in enumerate(listed, 1):
        record = _record(task, number)
        if records.setdefault(record["id"], record) is not record:
            raise InputError(f"Two tasks have the id {record['id']!r}.")
    for record in records.values():
        for name in record["blocks"]:
            if name in records:
                records[name]["blocked_by"].append(record["id"])
    for record in records.values():
        record["blocked_by"] = dependencies(record)
    return list(records.values())


def _record(task: Any, number: int) -> TaskRecord:
    fields = task.model_dump() if hasattr(task, "model_dump") else task
    if not isinstance(fields, Mapping) or not isinstance(fields.get("id"), str):
        raise InputError(
            f"Task {number} is not a task with an id. Read a plan in a looser form with load_plan first."
        )
    record = full(fields)
    record["blocked_by"] = list(record["blocked_by"])
    if isinstance(record["subtasks"], list):
        record["subtasks"] = [dict(part) for part in as_records(record["subtasks"])]
    return record


def state_of(task: Mapping[str, Any]) -> str:
    """One of `STATES`."""
    if task["status"] == "skipped" and task.get("cause") == "condition":
        return NOT_TAKEN
    return str(task["status"]) if task["status"] in STATES else "pending"


def seconds_of(task: Mapping[str, Any]) -> float | None:
    if task.get("started_at") is None or task.get("finished_at") is None:
        return None
    return max(float(task["finished_at"] - task["started_at"]), 0.0)


def work_kind(task: TaskRecord) -> str:
    """The task's kind or, where it is repeated, that of its items."""
    return kind_of({**task, "for_each": None})


def doer(task: TaskRecord) -> str:
    """What does the task: a tool or an owner by name, or else its kind."""
    kind = work_kind(task)
    if kind == "block":
        return "loop" if task["block"].get("catches") is None else "try"
    if kind in ("tool", "owner", "ask", MODEL_STEP):
        return str(task["tool"] or task["owner"] or "model step")
    return "computation" if kind == "code" else kind.replace("_", " ")


def place_of(task: Mapping[str, Any]) -> str:
    """Such as `line 3`, for a task of a program."""
    return "" if task.get("line") is None else f"line {task['line']}"


def count_failed_parts(task: TaskRecord) -> int:
    """With `on_error: continue` a task completes around its failed parts, which must still show."""
    if task["block"] is not None and task["status"] == "completed":  # A `try` caught them.
        return 0
    return sum(len(failures_in(part)) for part in task["children"])


def condition(when: Mapping[str, Any]) -> str:
    op = when.get("op", "==")
    left = f"{_operand(when.get('value'))} {op}"
    return left if op in UNARY else f"{left} {_operand(when.get('to', True))}"


def _operand(value: Any) -> str:
    return value if isinstance(value, Supplied) or str(value).startswith("${") else written(value)


def rules(task: TaskRecord) -> dict[str, str]:
    """How the task runs, beyond its tool, arguments and edges: each as a name and a text."""
    found: dict[str, str] = {}
    if task["line"] is not None and "sketch" in task and task["args"] is None:
        return found  # The record of a round's call does not repeat the plan.
    if task["for_each"] is not None and task["block"] is None:
        found["for each"] = _operand(task.get("items", task["for_each"]))
    if task["when"] is not None:
        found["when"] = task.get("guard") or condition(task["when"])
    if task["owner"] and doer(task) != task["owner"]:
        found["owner"] = task["owner"]
    if task["tools"] is not None or work_kind(task) == MODEL_STEP:
        found["may call"] = "any tool" if task["tools"] is None else ", ".join(task["tools"]) or "no tool"
    if task["tool"] and task["args"] is None:
        found["arguments"] = "a model writes them, if the tool takes any"
    if task["subtasks"] == "plan":
        found["subtasks"] = "a model plans them when the task is reached"
    if task["output"] is not None:
        found["output"] = written(task["output"])
    if task["on_error"] == "continue":
        found["on error"] = "continue"
    if task["review"]:
        found["review"] = "before its dependents start"
    return found


def questions(run: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """What a paused run asks of a person: each question, with the arguments that it is about."""
    found: list[tuple[str, Any]] = []
    for pause in run.get("waiting_for", ()):
        match pause["value"]:
            case {"action_requests": list(actions)} if all(isinstance(each, Mapping) for each in actions):
                found += [
                    (str(each.get("description") or each.get("name")), each.get("args")) for each in actions
                ]
            case str(text):
                found.append((text, None))
            case other:
                found.append((written(other, 1000), None))
    return found
