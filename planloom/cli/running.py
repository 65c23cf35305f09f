"""The commands that run the graph: `run`, `chat`, `resume` and `redo`."""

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
from planloom.cli.saved_jobs import for_new_turn, saved_job, saved_options
from planloom.cli.toolkit import Toolkit, open_toolkit
from planloom.errors import InputError, PlanloomError
from planloom.execution.marks import Mark
from planloom.graphs.entry import REDO
from planloom.people.approvals import UNKNOWN_OUTCOME, UnclearAnswerError
from planloom.programs.values import MORE_KEYWORDS
from planloom.runs import check_redo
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
    options = for_new_turn(options, plans=plan is None)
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
        saved_options(database, thread, options) as saved,
        open_toolkit(options := for_new_turn(saved, plans=True)) as kit,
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
            code = saved_job(job.options, kit, job.standing, last).work(given, last)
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
        with saved_options(database, thread, options) as saved, open_toolkit(saved) as kit:
            return saved_job(saved, kit, standing, last, rejects=rejects).work(given, last)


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
        with saved_options(database, thread, options) as saved, open_toolkit(saved) as kit:
            return saved_job(saved, kit, standing, last, redone=task).work({REDO: task})


def _thread_id(given: str | None) -> str:
    if given is None:
        return secrets.token_hex(4)
    if not (given.strip() and given.isprintable() and len(given) <= _LONGEST_THREAD) or given.startswith("-"):
        raise InputError(
            f"--thread takes 1 to {_LONGEST_THREAD} printable characters, not starting with '-'."
        )
    return given
