"""`planloom export`. It loads no tools and no model."""

import contextlib
import json
import shlex
import sys
from pathlib import Path
from typing import Any

import yaml

from planloom.cli.console import Exit, say
from planloom.cli.database import open_database
from planloom.cli.export.draft import Draft, NotExportableError
from planloom.cli.export.program import Stage, export_program
from planloom.cli.export.tasks import export_tasks
from planloom.display.text import one_line, safe
from planloom.errors import InputError, PlanError
from planloom.files.source import Source
from planloom.files.yaml_reader import read_yaml
from planloom.plans.plan import PLAN_FORMAT
from planloom.programs.compiler import compile_alone
from planloom.state.agent_state import AgentState, all_tasks, current_tasks, turn_of
from planloom.tasks.links import reads
from planloom.tasks.records import TaskRecord, walk
from planloom.tasks.references import INPUTS, ITEM

# The flags that give a plan its tools, and guard them.
_TOOL_FLAGS = ("tools", "mcp", "files", "python", "ask_before", "at_most_once")


def export(thread: str, db: str | None, output: Path | None) -> Exit:
    if output and output.suffix.lower() not in (".yaml", ".yml", ".json"):
        raise InputError(f"--output takes a name that ends in .yaml or .json, not {output}.")
    with open_database(db) as database:
        status, state = database.run(thread)["status"], database.state(thread)
        options, _ = database.saved_options(thread)
    try:
        if status != "completed":
            raise NotExportableError("it has not ended" if status == "running" else f"it ended as {status}")
        plan, notes = _plan_of(state)
    except NotExportableError as error:
        raise InputError(f"The run {thread!r} cannot be exported: {error}.") from None
    if output is None:
        sys.stdout.write(_as_yaml(plan, notes))
    else:
        try:
            is_json = output.suffix.lower() == ".json"
            output.write_text(_as_json(plan) if is_json else _as_yaml(plan, notes), encoding="utf-8")
        except OSError as error:
            raise InputError(f"{output}: The plan cannot be written: {error.strerror}.") from None
    for note in notes:
        say(f"Note: {note}")
    say(f"To run it: {shlex.join(['planloom', 'run', '--plan', str(output or 'FILE'), *_flags(options)])}")
    return Exit.COMPLETED


def _plan_of(state: AgentState) -> tuple[dict[str, Any], list[str]]:
    turn, tasks = turn_of(state), current_tasks(state)
    live = [task for task in tasks if task["status"] != "deleted"]
    if not live:
        raise NotExportableError("its last turn was answered with no plan")
    planned = {name for one in turn.rounds for name in one["ids"]}
    earlier = {task["id"]: task for task in all_tasks(state) if not turn.holds(task)}
    draft = Draft(earlier, dict(state.get("inputs") or {}))
    if all(task["line"] is None for task in live):
        body = export_tasks(draft, tasks, turn.answer)
        known = {INPUTS, ITEM, *(task["id"] for task in body["tasks"])}
        for name in (name for task in body["tasks"] for name in reads(task) if name not in known):
            raise NotExportableError(f"a task uses the result of {name!r}, which is no part of the plan")
    elif any(task["line"] is None and "created_by" not in task["listing"] for task in live):
        raise NotExportableError("it ran both a list of tasks and a program, and a plan file holds only one")
    else:
        # A redo leaves the tasks that failed behind in their own turn.
        draft.earlier = {name: task for name, task in earlier.items() if name not in planned}
        body = {"program": _program(draft, state)}
    _check_responses(live, set(turn.approvals.overruled))
    if any(task["usage"].get("model_calls") for _, task in walk(live)):
        draft.notes.append("It has steps that need --model. They no longer see the conversation.")
    plan = {"version": PLAN_FORMAT, "goal": turn.goal, "inputs": draft.inputs, **body}
    return {key: value for key, value in plan.items() if value} | {"revisable": False}, draft.notes


def _check_responses(tasks: list[TaskRecord], overruled: set[str]) -> None:
    """Of the calls that a person overruled, those with no edit were never made."""
    for path, task in walk(tasks):
        digests = [task["digest"], *(key for call in task["calls"] for key in call.get("keys", ()))]
        if task["edited_args"] is None and not overruled.isdisjoint(digests):
            raise NotExportableError(
                f"a person answered a call in {path!r} in the tool's place, so the file would make a call that "
                "the run did not"
            )


def _program(draft: Draft, state: AgentState) -> str:
    rounds, tasks = turn_of(state).rounds, {task["id"]: task for task in all_tasks(state)}
    ids = [name for one in rounds for name in one["ids"]]
    if len(set(ids)) < len(ids):  # Each program's ids are fresh, so only an edit lists one again.
        raise NotExportableError("a person edited a program's tasks, so the program does not say what ran")
    stages = [
        Stage(one["program"], [tasks[name] for name in one["ids"] if name in tasks])
        for one in rounds
        if one["program"] is not None
    ]
    if not stages:
        raise NotExportableError("it was given a program's tasks without the program")
    program = export_program(draft, stages)
    try:
        compile_alone(program)
    except PlanError as error:
        raise NotExportableError(f"its programs do not join into one ({error.faults[0]})") from None
    return program


def _flags(options: dict[str, Any]) -> list[str]:
    words: list[str] = []
    for name in filter(options.get, _TOOL_FLAGS):
        for value in options[name] if isinstance(options[name], list) else [options[name]]:
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
    return words


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _as_yaml(plan: dict[str, Any], notes: list[str]) -> str:
    """YAML where it reads back the same, and shows every character. Otherwise JSON, which is read under any name."""
    comments = "".join(f"# {one_line(note, 1000)}\n" for note in notes)
    text = comments + yaml.dump(plan, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
    with contextlib.suppress(InputError):
        if safe(text) == text and _as_json(read_yaml(Source("", text), 2 * len(text))[0]) == _as_json(plan):
            return text
    return _as_json(plan)


def _as_json(plan: Any) -> str:
    return json.dumps(plan, indent=2) + "\n"
