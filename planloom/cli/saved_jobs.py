"""Builds a saved run's agent again, and refuses if the command line lacks what the run still needs."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from planloom.cli.building import build_agent
from planloom.cli.console import say
from planloom.cli.database import Database
from planloom.cli.job import Job, Run, Standing
from planloom.cli.options import Options
from planloom.cli.questions import actions_of
from planloom.cli.toolkit import Toolkit
from planloom.errors import InputError
from planloom.state.admission import is_unfinished
from planloom.state.agent_state import turn_of
from planloom.tasks import edges
from planloom.tasks.records import MODEL_STEP, kind_of, named


def saved_job(
    options: Options,
    kit: Toolkit,
    standing: Standing,
    last: Run,
    *,
    redone: str | None = None,
    rejects: bool = False,
) -> Job:
    """Build a saved run's agent again.

    Saved flags do not show that the command line began the turn: it may only have answered one from Python.
    """
    database, names = standing.database, {tool.name for tool in kit.tools}
    is_own = database.is_own(standing.thread)
    if not is_own or _needs_a_model(last, _due(last["tasks"], redone), rejects=rejects):
        options = for_new_turn(options, plans=False)  # PLANLOOM_MODEL counts, unless a flag names another.
    # A model could revise the plan, and run the same tasks after all.
    barred = _barred_by_rejection(database, last) if rejects and not options.model else set()
    due = _due([task for task in last["tasks"] if task["id"] not in barred], redone)
    may_be_labels = is_own and options.model  # In its own JSON plans, an `owner` only labels a model step.
    _refuse_owners([task for task in due if task.get("line") or not may_be_labels])
    if not (is_own and options.model):  # A model can plan around a tool that is gone.
        _require_tools(due, names, is_own=is_own)
    if not options.model and _needs_a_model(last, due, rejects=rejects):
        raise InputError(
            "Python code began this run, which needs a model. Nothing was changed. Go on with it from that code, "
            "or name a model with --model or PLANLOOM_MODEL."
        )
    if last["status"] == "running":  # The run may have had guards that no saved flag names.
        begun = names & {mark.tool for mark in database.begun_once(standing.thread, kit.tools)}
        kit = replace(kit, at_most_once=kit.at_most_once | begun)
    return Job(build_agent(options, kit, database, plan_only=standing.plan_only), options, standing)


def _barred_by_rejection(database: Database, last: Run) -> set[str]:
    """The tasks that cannot start once the waiting plan or calls are rejected."""
    waiting, graph = turn_of(database.state(last["thread"])).approvals, edges.graph_of(last["tasks"])
    if waiting.waiting_plan:
        return set(graph)
    if len(last["waiting_for"]) != 1 or not actions_of(last["waiting_for"][0]):
        return set()
    asking = {one["task"] for one in waiting.requests if one["kind"] == "call" and one["task"] in graph}
    return edges.downstream(graph, asking) - asking


def _due(tasks: Sequence[Any], redone: str | None) -> list[Any]:
    again = edges.downstream(edges.graph_of(tasks), [redone] if redone else [])
    return [
        task if task["id"] in again else _parts_left(task)
        for task in tasks
        if task["status"] != "deleted" and (is_unfinished(task) or task["id"] in again)
    ]


def _parts_left(task: Any) -> Any:
    """A group without its completed subtasks. Those of a loop run again in its next round."""
    if not isinstance(task.get("subtasks"), list) or task.get("for_each") is not None or task.get("block"):
        return task
    done = {part["id"] for part in task.get("children") or () if part["status"] == "completed"}
    return task | {"subtasks": [part for part in task["subtasks"] if part["id"] not in done]}


def _needs_a_model(last: Run, due: Sequence[Any], *, rejects: bool) -> bool:
    """A model's program may be only a stage, which with nobody to plan the next would pass for the whole job."""
    is_refused = rejects and all(map(actions_of, last["waiting_for"]))
    may_end_elsewhere = any(task.get("when") or task.get("block") for task in due)
    may_go_on = (last["status"] != "completed" or may_end_elsewhere) and not is_refused
    may_be_a_stage = bool(last["programs"] and last["usage"]["model_calls"] and may_go_on)
    return may_be_a_stage or any(map(_asks_a_model, _steps(due)))


def _steps(tasks: Sequence[Any]) -> Iterator[Any]:
    """The tasks, at any depth, that do work of their own."""
    for task in tasks:
        yield from _steps(parts) if isinstance(parts := task.get("subtasks"), list) else [task]


def _asks_a_model(task: Any) -> bool:
    return task.get("subtasks") == "plan" or kind_of({**task, "for_each": None}) in ("ask", MODEL_STEP)


def _refuse_owners(due: Sequence[Any]) -> None:
    """The command line has no owners, so their tasks would fail for good. On a call or a group, one is a label."""
    if owners := named((step for step in _steps(due) if not step.get("tool")), "owner"):
        raise InputError(
            f"Python code began this run, which needs the owner {owners[0]!r}. Nothing was changed. Go on with it "
            "from that code."
        )


def _require_tools(due: Sequence[Any], names: set[str], *, is_own: bool) -> None:
    """Without its tools, a run would fail for good, or go another way."""
    if not (missing := ", ".join(name for name in named(due, "tool", "tools") if name not in names)):
        return
    if is_own:
        raise InputError(
            f"The run still needs {missing}, which its tools no longer include. Nothing was changed. Put that "
            "back, or give all of the run's tools with --tools or --mcp."
        )
    raise InputError(
        f"Python code began this run, which needs {missing}. Nothing was changed. Go on with it from that code, "
        "or give its tools with --tools or --mcp."
    )


@contextlib.contextmanager
def saved_options(database: Database, thread: str, flags: Options) -> Iterator[Options]:
    """A run's options with `flags` on top, in the run's own working folder."""
    saved, folder = database.saved_options(thread)
    # The default database is inside the working folder, even when that has been moved or copied since.
    if database.location is None or folder == Path.cwd() or not folder.is_dir():
        if database.location is not None and not folder.is_dir():
            say(f"The run began in {folder}, which is gone. Its tools and files are read from this folder.")
        yield flags.over(saved)
        return
    say(f"Working in {folder}, where the run began.")
    tools = flags.tools and [
        str(Path(name).resolve()) if name.endswith(".py") else name for name in flags.tools
    ]
    mcp, templates = (name and str(Path(name).resolve()) for name in (flags.mcp, flags.templates))
    with contextlib.chdir(folder):
        yield replace(flags, tools=tools, mcp=mcp, templates=templates).over(saved)


def for_new_turn(options: Options, *, plans: bool) -> Options:
    options = replace(options, model=options.model or os.environ.get("PLANLOOM_MODEL") or None)
    if plans and not (options.model or options.templates):
        raise InputError(
            "A goal needs something to plan it. Name a model with --model or PLANLOOM_MODEL, such as "
            "openai:gpt-5; or give --templates PATH, or a plan with --plan FILE."
        )
    return options
