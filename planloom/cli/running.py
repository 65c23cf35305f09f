"""The commands that run the graph: `run`, `chat`, `resume` and `redo`."""

import contextlib
import os
import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.types import Command

from planloom.calls.arguments import Arguments
from planloom.calls.names import python_names
from planloom.cli.building import build_agent
from planloom.cli.checking import checked_file, read_plan_file, warn_of_unused_in_templates
from planloom.cli.console import Exit, complain, read_line, reserved_stdout, say
from planloom.cli.database import Database, open_database
from planloom.cli.job import Job, Run, Standing
from planloom.cli.options import Options
from planloom.cli.questions import Reply, actions_of
from planloom.cli.toolkit import Toolkit, open_toolkit
from planloom.errors import InputError, PlanloomError
from planloom.execution.marks import Mark
from planloom.graphs.entry import REDO
from planloom.people.approvals import UNKNOWN_OUTCOME, UnclearAnswerError
from planloom.programs.values import MORE_KEYWORDS
from planloom.runs import check_redo
from planloom.state.admission import is_unfinished
from planloom.state.agent_state import turn_of
from planloom.tasks import edges
from planloom.tasks.records import MODEL_STEP, kind_of, named
from planloom.tasks.values import to_json

_LONGEST_THREAD = 200


def run(
    options: Options,
    goal: str | None,
    plan: Path | None,
    inputs: dict[str, Any],
    db: str | None,
    thread: str | None,
    *,
    plan_only: bool,
    as_json: bool,
) -> Exit:
    goal = (goal or "").strip()
    if not goal and plan is None:
        raise InputError('There is nothing to run. Give a goal, as in planloom run "...", or --plan FILE.')
    if plan is None and goal.lower().endswith((".yaml", ".yml", ".json", ".py")) and " " not in goal:
        raise InputError(f"The goal {goal!r} looks like a file. To run it as a plan, write --plan {goal}")
    options = _for_new_turn(options, plans=plan is None)
    document = None if plan is None else read_plan_file(plan)
    thread = _thread_id(thread)
    with (
        reserved_stdout() as out,
        open_toolkit(options) as kit,
        open_database(db, create=True) as database,
        database.claim(thread),
    ):
        agent = build_agent(options, kit, database, plan_only=plan_only)
        last = database.find(thread)
        may_repeat = [tool.name for tool in kit.tools]
        given: dict[str, Any] = {"messages": goal, "inputs": inputs}
        if document is not None:
            earlier = last["earlier_tasks"] + last["tasks"] if last else []
            checked = checked_file(document, kit, inputs, has_model=bool(options.model), earlier=earlier)
            given["tasks_context"], goal = document.data, goal or checked.goal or ""
            inputs = checked.inputs | inputs
            if last and not options.model:
                may_repeat = _tools_called_alike(
                    kit.tools, checked.tasks, last["tasks"], database.begun_once(thread, kit.tools)
                )
        elif inputs and options.templates and not options.model:
            warn_of_unused_in_templates(inputs, options.templates)
        if last and last["status"] == "running":
            _give_up_last_turn(database, kit, last, goal, inputs, may_repeat)
        elif last and last["status"] != "needs_input":
            say(
                f"The last turn of {thread} has ended. This is a new turn, which may make the same calls again."
            )
        say(f"Run {thread}")
        return Job(agent, options, Standing(database, thread, out, as_json, plan_only=plan_only)).work(given)


def _tools_called_alike(
    tools: Sequence[BaseTool], new: Sequence[Any], old: Sequence[Any], begun: Sequence[Mark]
) -> list[str]:
    """The tools that both turns call, less those for which they have plainly different arguments."""
    # A plan does not show the calls that a model step made.
    ours, theirs = list(_calls(new)), [*_calls(old), *((mark.tool, mark.args) for mark in begun)]

    def is_alike(tool: BaseTool) -> bool:
        takes = Arguments(tool)
        keywords = {keyword: name for name, keyword in python_names(takes.fields["properties"]).items()}

        def received(args: dict[str, Any]) -> dict[str, Any]:
            """As the tool receives them, "5" is 5, `from_` is `from`, and a default may be left out."""
            return takes.identity({keywords.get(name, name): value for name, value in args.items()})

        now, before = (
            [None if args is None else received(args) for name, args in calls if name == tool.name]
            for calls in (ours, theirs)
        )
        return any(None in (args, given) or args == given for args in now for given in before)

    at_stake = {mark.tool for mark in begun}
    # The same plan again would also lead to the calls that it does not show, such as those that a tool adds.
    is_same = ours == list(_calls([task for task in old if "created_by" not in task["listing"]]))
    return [tool.name for tool in tools if tool.name in at_stake and (is_same or is_alike(tool))]


def _calls(tasks: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Each task's tool and arguments, which are `None` where only running it would tell."""
    for task in tasks:
        args = task.get("args")
        if isinstance(args, dict) and isinstance(spread := args.get(MORE_KEYWORDS), dict):
            args = {name: value for name, value in args.items() if name != MORE_KEYWORDS} | spread
        yield task.get("tool"), None if "${" in str(args) else args or None
        if isinstance(task.get("subtasks"), list):
            yield from _calls(task["subtasks"])


def _give_up_last_turn(
    database: Database,
    kit: Toolkit,
    last: Run,
    goal: str,
    inputs: dict[str, Any],
    may_repeat: Collection[str] | None = None,
) -> None:
    """A new turn makes every call anew. Whoever repeats a request that never ended wants it finished, not doubled."""
    thread = last["thread"]
    resume = database.command("resume", thread)
    begun = {
        mark.tool
        for mark in database.begun_once(thread, kit.tools)
        if may_repeat is None or mark.tool in may_repeat
    }
    goal, inputs = to_json([goal, inputs])  # As the last turn's were saved, where a long number is text.
    if begun and goal == last["goal"] and last["inputs"] | inputs == last["inputs"]:
        raise InputError(
            f"The last turn of {thread} has not ended, and has called {', '.join(sorted(begun))}, which may run at "
            f"most once. The same request would call it again, so nothing was run. To go on with that turn: {resume}\n"
            "To make the calls again, give another --thread."
        )
    say(
        f"The last turn of {thread} had not ended. This request cancels what was left of it, and is a new turn, "
        "which may make the same calls again."
    )


def chat(options: Options, db: str | None, thread: str | None) -> Exit:
    thread = _thread_id(thread)
    with (
        reserved_stdout() as out,
        open_database(db, create=True) as database,
        database.claim(thread),
        _saved_options(database, thread, options) as saved,
        open_toolkit(options := _for_new_turn(saved, plans=True)) as kit,
    ):
        job = Job(build_agent(options, kit, database), options, Standing(database, thread, out, in_chat=True))
        say(f"Chat {thread}. Leave with /exit or Ctrl-D.")
        return _converse(job, kit)


def _converse(job: Job, kit: Toolkit) -> Exit:
    database, thread = job.standing.database, job.standing.thread
    code = Exit.COMPLETED
    if (last := database.find(thread)) and last["waiting_for"]:
        if (given := job.standing.ask(last)) is None:
            code = job.standing.tell(last)
        else:
            code = _job(job.options, kit, job.standing, last).work(given, last)
    # With nobody to answer a request, the next line would cancel it.
    while code < Exit.INTERRUPTED and not ((last := database.find(thread)) and last["waiting_for"]):
        try:
            text = read_line("> ")
        except EOFError:
            break
        except KeyboardInterrupt:
            code = Exit.INTERRUPTED
            break
        if text in ("/exit", "/quit"):
            break
        if text:
            try:
                if last and last["status"] == "running":
                    _give_up_last_turn(database, kit, last, text, {})
                code = job.work({"messages": text})
            except PlanloomError as error:
                complain(error)
                code = Exit.BAD_INPUT
    if last:
        say(f"\nTo go on with this chat: {database.command('chat', '--thread', thread)}")
    return code


def resume(
    options: Options, thread: str, reply: Reply, db: str | None, *, plan_only: bool, as_json: bool
) -> Exit:
    with reserved_stdout() as out, open_database(db) as database, database.claim(thread):
        last = database.run(thread)
        standing = Standing(database, thread, out, as_json, plan_only=plan_only)
        if options.yes and not (reply.count or plan_only) and _yes_answers(last):
            reply = replace(reply, approve=True)
        try:
            given = _answer(database, last, reply)
        except UnclearAnswerError as error:
            say(f"The answer was not used: {error}.")
            given = None
        if plan_only and last["status"] == "running" and last["tasks"]:  # Going on would run them.
            if given is not None:
                raise InputError(
                    "--plan-only does not go on with a plan, so the answer was not used. Leave it out."
                )
            return standing.tell_plan(last)
        was_cut_short = last["status"] == "running" and not last["waiting_for"]
        if not was_cut_short and (given := given or standing.ask(last)) is None:
            if options.given() and not last["waiting_for"] and last["status"] != "needs_input":
                say(
                    f"The run has ended, so new flags change nothing. Use: {database.command('redo', thread)} TASK"
                )
            return standing.tell(last)
        rejects = reply.reject or reply.message is not None
        with _saved_options(database, thread, options) as saved, open_toolkit(saved) as kit:
            return _job(saved, kit, standing, last, rejects=rejects).work(given, last)


def _yes_answers(last: Run) -> bool:
    """--yes approves a waiting plan or call. It does not settle an unknown outcome or a tool's question."""
    names = [action["name"] for pause in last["waiting_for"] for action in actions_of(pause)]
    return len(last["waiting_for"]) == 1 and bool(names) and UNKNOWN_OUTCOME not in names


def _answer(database: Database, last: Run, reply: Reply) -> Any:
    if not reply.count:
        return None
    if last["status"] == "needs_input":
        if not (reply.answer or "").strip() or reply.id:
            raise InputError(f"The run asks: {last['answer']} Reply with --answer TEXT.")
        return database.reply(last["thread"], reply.answer or "")
    pause = reply.pick(last["waiting_for"])
    return Command(resume={pause["id"]: reply.to(pause)})


def redo(options: Options, thread: str, task: str, db: str | None, *, as_json: bool) -> Exit:
    with reserved_stdout() as out, open_database(db) as database, database.claim(thread):
        check_redo(last := database.run(thread), task)
        standing = Standing(database, thread, out, as_json)
        with _saved_options(database, thread, options) as saved, open_toolkit(saved) as kit:
            return _job(saved, kit, standing, last, redone=task).work({REDO: task})


def _job(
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
        options = _for_new_turn(options, plans=False)  # PLANLOOM_MODEL counts, unless a flag names another.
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
def _saved_options(database: Database, thread: str, flags: Options) -> Iterator[Options]:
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


def _for_new_turn(options: Options, *, plans: bool) -> Options:
    options = replace(options, model=options.model or os.environ.get("PLANLOOM_MODEL") or None)
    if plans and not (options.model or options.templates):
        raise InputError(
            "A goal needs something to plan it. Name a model with --model or PLANLOOM_MODEL, such as "
            "openai:gpt-5; or give --templates PATH, or a plan with --plan FILE."
        )
    return options


def _thread_id(given: str | None) -> str:
    if given is None:
        return secrets.token_hex(4)
    if not (given.strip() and given.isprintable() and len(given) <= _LONGEST_THREAD) or given.startswith("-"):
        raise InputError(
            f"--thread takes 1 to {_LONGEST_THREAD} printable characters, not starting with '-'."
        )
    return given
