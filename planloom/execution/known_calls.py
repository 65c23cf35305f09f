"""What a call is known by, and how that is found for a task whose record does not say."""

import contextlib
from typing import Any

from planloom.calls.media import separate
from planloom.calls.toolbox import PreparedTool
from planloom.errors import InputError
from planloom.execution.batch import Batch
from planloom.execution.scope import Scope
from planloom.plans.earlier_calls import plan_of
from planloom.state.agent_state import current_tasks
from planloom.state.turn import Turn
from planloom.tasks import references
from planloom.tasks.records import TaskRecord, is_direct, top_id, walk
from planloom.tasks.values import as_text, digest, shorten

SHOWN = 200
"""How many characters of an argument or a result the record of a call shows."""


def call_digest(turn: Turn, tool: PreparedTool, args: dict[str, Any]) -> str:
    """What the record, marks and people's decisions know a call by. A turn of the first release keeps its digests."""
    known_by = tool.arguments.as_received if turn.is_of_first_release else tool.arguments.identity
    return digest(tool.name, known_by(args))


def call_key(batch: Batch, name: str, args: dict[str, Any]) -> str | None:
    """A tool that changes nothing needs no memory, and gives a fresh result instead."""
    tool = batch.tools.get(name)
    if tool is None or tool.side_effects is False:
        return None
    return call_digest(batch.turn, tool, args)


def count_earlier(batch: Batch, path: str, tool: str | None) -> int:
    """How many calls of `tool` the plans before that of the task at `path` have left. `None` is for `ask`."""
    if not (plan := plan_of(batch.scope.records[top_id(path)])):
        return 0
    starts = {
        entry["id"]
        for _, part in walk(current_tasks(batch.session.state))
        for entry in part["calls"]
        if "keys" in entry and entry["plan"] < plan and entry.get("tool", part["tool"]) == tool
    }
    return len(starts)


def start_of(value: Any) -> Any:
    """A small value as it is, and the start of a large one as text."""
    text = as_text(value)
    return value if shorten(text, SHOWN) == text else shorten(separate(value).text, SHOWN)


def described(tool: str, args: dict[str, Any]) -> dict[str, Any]:
    """The keys of an entry under `calls` that say which call a model chose."""
    short = {name: start_of(value) for name, value in args.items()}
    return {"tool": tool, "args": short} | ({} if short == args else {"digest": digest(tool, args, None)})


def with_calls(batch: Batch, task: TaskRecord) -> TaskRecord:
    """The task, with the entries under `calls` that one saved by the first release, or passed in as done, lacks."""
    is_older = batch.turn.is_of_first_release or (task["digest"] is None and not plan_of(task))
    return _with_calls(batch, batch.scope, task) if is_older and task["line"] is None else task


def _with_calls(batch: Batch, scope: Scope, task: TaskRecord) -> TaskRecord:
    with contextlib.suppress(InputError):  # Arguments that cannot be resolved were never called with.
        if task["children"]:
            return task | {"children": _parts(batch, scope, task)}
        if (
            is_direct(task)
            and task["status"] == "completed"
            and task["for_each"] is None
            and not task["calls"]
            and _ran_as_written(scope, task)
        ):
            forms = [scope.resolve(task["args"]), task["edited_args"]]
            keys = [call_key(batch, task["tool"] or "", args) for args in forms if args is not None]
            if all(keys):
                edit = {} if task["edited_args"] is None else {"edited_args": task["edited_args"]}
                entry = {"id": digest(scope.path(task))[:12], "plan": 0, "keys": list(dict.fromkeys(keys))}
                return task | {"calls": [entry | edit]}
    return task


def _ran_as_written(scope: Scope, task: TaskRecord) -> bool:
    """A revision hands old parts to new work, and their results are not those of the calls that it would make."""
    return task["digest"] in (None, digest(task["tool"], scope.resolve(task["args"]), task["output"]))


def _parts(batch: Batch, scope: Scope, task: TaskRecord) -> list[TaskRecord]:
    children: list[TaskRecord] = task["children"]
    if task["for_each"] is None:
        inner = scope.inside(task, records={child["id"]: child for child in children})
        return [_with_calls(batch, inner, child) for child in children]
    items = scope.resolve(task["for_each"])
    if not isinstance(items, list) or len(items) != len(children):
        return children
    args, output = task["args"], task["output"]
    return [
        _with_calls(
            batch,
            scope.inside(task, bound={**scope.bound, references.ITEM: item}),
            child | {"args": args, "output": output},
        )
        for child, item in zip(children, items, strict=True)
    ]
