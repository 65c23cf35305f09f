"""`Plan`: what a planner, a file or a caller hands over, and how any form of it is read."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from planloom.errors import InputError
from planloom.programs.compiler import compile_alone
from planloom.tasks.links import dependencies
from planloom.tasks.records import COMPILED_FIELDS, RUN_FIELDS, WRITTEN_FIELDS, Patch
from planloom.tasks.spelling import fold, suggest
from planloom.tasks.task import SPELLING, Task
from planloom.tasks.values import preview, to_json

Location = tuple[str | int, ...]

PLAN_FORMAT = 1
_TASK_LISTS = ("tasks", "steps", "plan")
_TEXTS = ("answer", "question", "goal", "program")
_FROM_A_MODEL = (*_TASK_LISTS, "answer", "question", "program")
# Read for nothing but the people and editors that look at the file, or written by an earlier run.
_NOTES = ("name", "description", "$schema", "revisions")


class Fault(str):
    """One thing wrong with a plan: a sentence that also knows where in the plan it points."""

    location: Location = ()

    @classmethod
    def at(cls, location: Location, message: str) -> Self:
        fault = cls(message)
        fault.location = location
        return fault


class Unnamed(dict[str, Any]):
    """A task that was listed without an id. The id that it was given says nothing of which task is meant."""


@dataclass
class Plan:
    """What a planner returns.

    Attributes:
        tasks: Dicts or `Task` objects.
        answer: The answer's wording, with references. With no tasks it is the whole reply.
        question: Asked in place of running anything; the turn ends as `needs_input`.
        inputs: Values for `${inputs.name}`. The caller's `inputs` win over them.
        goal: What the plan is for, where no message says it.
        metadata: Merged into `tasks_context["metadata"]`, where it lasts across turns.
        revisable: Whether the model may repair the plan when it falls short.
        program: Python to compile, in place of `tasks` and `answer`.
    """

    tasks: list[Any] = field(default_factory=list)
    answer: str | None = None
    question: str | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    goal: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    revisable: bool = True
    program: str | None = None

    def to_mermaid(self) -> str:
        """The plan as a Mermaid flowchart."""
        from planloom.display.mermaid import to_mermaid

        return to_mermaid(self._drawn())

    def _repr_svg_(self) -> str:
        from planloom.display.svg import to_svg

        return to_svg(self._drawn())

    def _drawn(self) -> list[Any]:
        tasks = self.tasks or (compile_alone(self.program) if self.program else [])
        return read_plan(Plan(tasks))[0].tasks


def looks_like_plan(data: Any) -> bool:
    """Tell a plan from the other JSON that a reply may hold."""
    if isinstance(data, list):
        fields = (SPELLING.field_of(key) for item in data if isinstance(item, dict) for key in item)
        return any(name and name not in COMPILED_FIELDS for name in fields)
    return isinstance(data, dict) and any(fold(key) in _FROM_A_MODEL for key in data)


def plain(data: Any) -> Any:
    """Turn a plan in any accepted form into JSON, so that no class of ours reaches a checkpoint."""
    if isinstance(data, Plan):
        data = vars(data)
    if isinstance(data, BaseModel):
        return to_json(_written(data)) if isinstance(data, Task) else plain(dict(data))
    if isinstance(data, Mapping):
        return {
            str(key): plain(value) if fold(key) in _TASK_LISTS else to_json(value)
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return [plain(item) if isinstance(item, Task) else to_json(item) for item in data]
    return to_json(data)


def read_plan(data: Any, *, from_model: bool = False, is_plain: bool = False) -> tuple[Plan, list[Fault]]:
    """Read a plan as far as it can be read, with the faults in its form.

    The plan's tasks come back as compact dicts whose `blocked_by` holds every edge. A model may add notes
    of its own beside the tasks, but has no say in statuses, results or inputs.
    """
    plan = Plan()
    faults: list[Fault] = []
    try:
        data = data if is_plain else plain(data)
    except InputError as error:
        return plan, [Fault(f"the plan cannot be read: {error}")]
    if isinstance(data, list):
        plan.tasks = _read_tasks(data, (), faults, from_model)
    elif isinstance(data, dict):
        _read_keys(plan, data, faults, from_model)
    else:
        faults.append(Fault(f"a plan is an object with a 'tasks' list, not {preview(data)}"))
    return plan, faults


def _read_keys(plan: Plan, data: dict[str, Any], faults: list[Fault], from_model: bool) -> None:
    for key, value in data.items():
        name = fold(key)
        problem = None
        if value is None or name in _NOTES or (from_model and name not in _FROM_A_MODEL):
            continue
        if name == "plan" and isinstance(value, dict):
            _read_keys(plan, value, faults, from_model)
        elif name in _TASK_LISTS:
            if not isinstance(value, list):
                problem = None if from_model and name == "plan" else f"must be a list, not {preview(value)}"
            elif plan.tasks:
                problem = "is a second list of tasks; keep one"
            else:
                plan.tasks = _read_tasks(value, (key,), faults, from_model)
        elif name in _TEXTS and isinstance(value, str | int | float):
            setattr(plan, name, str(value) if str(value).strip() else None)
        elif name in ("inputs", "metadata", "revisable") and isinstance(value, type(getattr(plan, name))):
            setattr(plan, name, value)
        elif name == "version":
            problem = (
                None if str(value) == str(PLAN_FORMAT) else f"is {value}; this release reads {PLAN_FORMAT}"
            )
        elif name in (*_TEXTS, "inputs", "metadata", "revisable"):
            problem = f"cannot be {preview(value)}"
        else:
            usual = ("tasks", "program", "answer", "inputs", "goal")
            problem = f"is not a key of a plan; {suggest(key, usual, 'keys')}"
        if problem:
            faults.append(Fault.at((key,), f"{key!r} {problem}"))


def _read_tasks(
    items: Sequence[Any], location: Location, faults: list[Fault], from_model: bool
) -> list[Patch]:
    spelled = [SPELLING.respell(item) if isinstance(item, dict) else item for item in items]
    taken = {str(item["id"]) for item in spelled if isinstance(item, dict) and "id" in item}
    free_ids = (f"t{number}" for number in itertools.count(1) if f"t{number}" not in taken)
    tasks: list[Patch] = []
    for index, (raw, item) in enumerate(zip(items, spelled, strict=True)):
        if isinstance(item, str) and item.strip():
            raw = item = {"subject": item}
        elif not isinstance(item, dict):
            faults.append(
                Fault.at((*location, index), f"task {index + 1} must be an object, not {preview(item)}")
            )
            raw = item = {"subject": "?"}
        if "id" not in item:
            item["id"] = next(free_ids)
        if tasks and not item.get("blocked_by") and not any(SPELLING.field_of(key) == "id" for key in raw):
            item["blocked_by"] = [tasks[-1]["id"]]  # Steps without ids run in the order listed.
        if from_model:
            item = {key: value for key, value in item.items() if key not in RUN_FIELDS}
        task = _read_task(item, (*location, index), faults, from_model)
        is_named = "subtasks" in location or any(SPELLING.field_of(key) == "id" for key in raw)
        tasks.append(task if is_named else Unnamed(task))
    _join_edges(tasks, location, faults)
    return tasks


def _read_task(item: dict[str, Any], location: Location, faults: list[Fault], from_model: bool) -> Patch:
    name = str(item["id"])
    subtasks = item.pop("subtasks") if isinstance(item.get("subtasks"), list) else None
    for compiled in [key for key in item if from_model and key in COMPILED_FIELDS]:
        del item[compiled]
        faults.append(Fault.at((*location, compiled), f"task {name!r}: {_unknown_key(compiled)}"))
    try:
        task = _written(Task.model_validate(item))
    except ValidationError as error:
        # Keep what is sound, so that the checks that follow can report their faults in the same go.
        problems = {problem["loc"][0]: problem for problem in error.errors()}
        for key, problem in problems.items():
            faults.append(Fault.at((*location, key), f"task {name!r}: {_describe(str(key), problem)}"))
        sound = {key: value for key, value in item.items() if key not in problems}
        task = _written(Task.model_validate(sound | {"id": "unusable"})) | {"id": name}
    if subtasks:
        task["subtasks"] = _read_tasks(subtasks, (*location, "subtasks"), faults, from_model)
    return task


def _written(task: Task) -> Patch:
    """The task without its defaults, but with the `blocks` that it lists."""
    fields = task.model_dump(exclude_defaults=True)
    if task.when is not None:
        fields["when"] = task.when.model_dump()
    if isinstance(task.subtasks, list):
        fields["subtasks"] = list(map(_written, task.subtasks))
    return fields


def _unknown_key(key: str) -> str:
    return f"unknown key {key!r}; {suggest(key, ('id', *WRITTEN_FIELDS), 'keys')}"


def _describe(key: str, problem: Mapping[str, Any]) -> str:
    if fold(key) in ("timeout", "retries", "retry"):
        return f"unknown key {key!r}; a tool's timeout and retries go in tool_options"
    if key not in SPELLING.fields:
        return _unknown_key(key)
    if key == "subtasks":
        return f"'subtasks' must be a list of tasks or \"plan\", not {preview(problem['input'])}"
    if key == "when" and not isinstance(problem["input"], dict) and len(problem["loc"]) == 1:
        form = '{"value": "${t1}", "op": ">", "to": 5}'
        return f"'when' cannot be {preview(problem['input'])}; it is never run as code, so write {form}"
    if key == "for_each":
        return f"'for_each' must be a list or a reference to one, not {preview(problem['input'])}"
    place = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place!r} cannot be {preview(problem['input'])}: {message[0].lower()}{message[1:]}"


def _join_edges(tasks: list[Patch], location: Location, faults: list[Fault]) -> None:
    """Put the edges from `blocks` and from references into `blocked_by`."""
    by_id = {task["id"]: task for task in tasks}
    for index, task in enumerate(tasks):
        for name in task.pop("blocks", ()):
            if name in by_id:
                by_id[name]["blocked_by"] = [*by_id[name].get("blocked_by", ()), task["id"]]
            else:
                message = f"task {task['id']!r} blocks unknown task {name!r}; {suggest(name, by_id, 'ids')}"
                faults.append(Fault.at((*location, index, "blocks"), message))
    for task in tasks:
        if blockers := dependencies(task):
            task["blocked_by"] = blockers
