"""Reads what a program did from its tasks' records."""

import keyword
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from planloom.programs.values import ANSWER, CASE, PRINTED, from_data, from_result, is_group, tagged, to_data
from planloom.tasks import references
from planloom.tasks.records import TaskRecord, failures_in, walk
from planloom.tasks.values import as_text


class Printed(NamedTuple):
    path: str
    line: int | None
    values: list[Any]
    """One plain JSON value for each argument of `print`."""


@dataclass(frozen=True)
class Binding:
    """Where a later program finds a variable."""

    template: Any
    value: Any = None
    """The value, where a computation gave it."""
    group: str | None = None
    """Set if the template gives a dict of variables that were saved together, and the same for all of them."""


def is_background(task: Mapping[str, Any]) -> bool:
    """Whether the task is a computation."""
    return task.get("code") is not None


def holds_variables(task: Mapping[str, Any]) -> bool:
    """Whether the task's result is a dict of variables, and not what a call gave."""
    return is_background(task) or task.get("block") is not None


def answer_of(tasks: Iterable[TaskRecord]) -> str | None:
    """The text of the `answer(...)` that these tasks reached."""
    for _, task in walk(task for task in tasks if task["status"] == "completed"):
        if is_background(task) and task["status"] == "completed" and ANSWER in task["result"]:
            return as_text(to_data(task["result"][ANSWER], {"type": "string"}))
    return None


def only_prints(task: TaskRecord) -> bool:
    code = task["code"] or ""
    return task["binds"] == [PRINTED] or (
        code.startswith("__print(") and "\n" not in code and not task["binds"]
    )


def wording_tasks(tasks: Sequence[TaskRecord]) -> set[str]:
    """The ids of the tasks that work out the text of an `answer(...)`, and do nothing else."""
    answers = [task for task in tasks if task["code"] == "" and ANSWER in (task["args"] or {})]
    used = {found.name for task in answers for found in references.find(task["args"])}
    texts = [
        task
        for task in tasks
        if task["id"] in used and task["code"] and all(name.startswith("__") for name in task["binds"] or ())
    ]
    return {task["id"] for task in (*answers, *texts)}


def is_try(task: Mapping[str, Any]) -> bool:
    return "catches" in (task.get("block") or ())


def is_handler(task: Mapping[str, Any]) -> bool:
    """Whether the task runs only if a `try` catches an error."""
    return str((task["when"] or {}).get("value")).rstrip("0123456789}").endswith(f".{CASE}")


def printed(tasks: Iterable[TaskRecord]) -> list[Printed]:
    """What each `print` was given, in the order of the program."""
    return [
        Printed(path, task["line"], to_data(values))
        for path, task in walk(tasks)
        if is_background(task) and isinstance(task["result"], dict)
        for values in task["result"].get(PRINTED, ())
    ]


def handled(tasks: Iterable[TaskRecord]) -> list[tuple[str, TaskRecord]]:
    """The failures that a `try` caught, each with its path."""
    return [
        (f"{path}/{inner}", failure)
        for path, task in walk(tasks)
        if task["block"] is not None and task["status"] == "completed"
        for child in task["children"]
        for inner, failure in failures_in(child)
    ]


def variables(tasks: Iterable[TaskRecord]) -> list[str]:
    """The names that a further program can use."""
    return list(bindings(tasks))


def changed_since(shown: Iterable[TaskRecord], tasks: Iterable[TaskRecord]) -> list[str]:
    """The variables that the `shown` results gave a value, and that another of the `tasks` has saved since."""
    then = bindings(task for task in shown if task["status"] == "completed" and not is_background(task))
    now = bindings(tasks)
    return [name for name in then if name in now and now[name].template != then[name].template]


def result_value(task: Mapping[str, Any]) -> Any:
    """The result of a call, as a program sees it."""
    is_reply = task["ask"] and not task["owner"]
    read = from_data if is_reply else from_result
    if task.get("for_each") is not None and isinstance(task["result"], list):
        return list(map(read, task["result"]))
    return read(task["result"])


def bindings(tasks: Iterable[TaskRecord]) -> dict[str, Binding]:
    """Each variable that these tasks bound, as the last of them left it. A task of a JSON plan binds its id.

    `inputs` is not among them: a later request must not be given what a program made of an earlier one's.
    """
    found: dict[str, Binding] = {}
    for position, task in enumerate(_as_far_as_reached(tasks)):
        if holds_variables(task) and isinstance(task["result"], dict):
            found.update(_saved_by(task, str(position)))
        elif task["block"] is not None and task["children"]:
            # It was cut off before it saved what it had changed, so the values from before it are out of date.
            changed = task["binds"] or []
            found = {
                name: binding
                for name, binding in found.items()
                if name not in changed and not (binding.group and any(map(is_group, changed)))
            }
        elif task["status"] == "completed":
            own = [task["id"]] if task["line"] is None else task["binds"] or []
            found.update(dict.fromkeys(own, Binding(f"${{{task['id']}}}")))
    return {
        name: binding
        for name, binding in found.items()
        if name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("__")
        if name != references.INPUTS
    }


def program_of(task: TaskRecord) -> tuple[int | None, int]:
    """The turn and plan in which a task was written. `redo` moves it to another turn, and notes these."""
    turn, plan = task["listing"].get("program") or (task["turn"], task["listing"].get("plan", 0))
    return turn, plan


def _as_far_as_reached(tasks: Iterable[TaskRecord]) -> Iterator[TaskRecord]:
    """Without the computations and loops that went ahead of where their program stopped.

    Python would not have run them, and the next program, which writes what remains, would apply them twice.
    """
    stopped: set[tuple[int | None, int]] = set()
    for task in tasks:
        program = program_of(task)
        if not (program in stopped and holds_variables(task)):
            yield task
        if task["line"] is not None and task["status"] != "completed" and task["cause"] != "condition":
            stopped.add(program)


def _saved_by(task: TaskRecord, group: str) -> Iterator[tuple[str, Binding]]:
    for place, (name, value) in enumerate(task["result"].items()):
        # Nothing can wait for a task that failed, so what it had bound by then is copied.
        is_sound = task["status"] == "completed"
        template = f"${{{task['id']}.{name}}}" if is_sound else tagged("copy", references.escape(value))
        if is_group(name):
            yield from ((member, Binding(template, group=f"{group}_{place}")) for member in value)
        else:
            yield name, Binding(template, value)
