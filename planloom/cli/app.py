"""The commands and their flags. Each imports its working parts itself, so that `--help` answers at once."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from planloom.cli.accuracy import accuracy
from planloom.cli.options import CONTROL, LIMITS, MODEL, PLANNING, TOOLS, Options, read_inputs, with_options
from planloom.cli.startup import begin_loading
from planloom.errors import PlanloomError

app = typer.Typer(
    name="planloom",
    help="Plan once, run in parallel, save every result.",
    epilog="Exit codes: 0 completed, 1 fell short, 2 bad input, 3 waiting for a person.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)

Thread = Annotated[str, typer.Argument(metavar="THREAD", help="The run's id, as `planloom runs` lists it.")]
NewThread = Annotated[str | None, typer.Option("--thread", metavar="ID", help="Name the run, or add to one.")]
Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="PATH_OR_URL",
        envvar="PLANLOOM_DB",
        help="A SQLite file or postgresql:// URL. Default: .planloom/runs.sqlite.",
    ),
]
PlanOnly = Annotated[bool, typer.Option("--plan-only", help="Show the plan and stop.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="KEY=VALUE", help='The text for ${inputs.KEY} or inputs["KEY"].'),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"planloom {version('planloom')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
@with_options(MODEL, TOOLS, PLANNING, CONTROL, LIMITS)
def run(
    options: Options,
    goal: Annotated[str | None, typer.Argument(metavar="GOAL", help="What to do, in plain words.")] = None,
    plan: Annotated[
        Path | None, typer.Option("--plan", metavar="FILE", help="A program (.py), or a YAML or JSON plan.")
    ] = None,
    inputs: Inputs = None,
    plan_only: PlanOnly = False,
    thread: NewThread = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Run a plan file, or plan a goal and run that."""
    from planloom.cli import running

    given = read_inputs(inputs)
    raise typer.Exit(
        running.run(options, goal, plan, given, db, thread, plan_only=plan_only, as_json=as_json)
    )


@app.command()
@with_options(MODEL, TOOLS, CONTROL, LIMITS)
def resume(
    options: Options,
    thread: Thread,
    approve: Annotated[bool, typer.Option("--approve", help="Approve the request that waits.")] = False,
    reject: Annotated[bool, typer.Option("--reject", "--no", help="Reject it.")] = False,
    message: Annotated[
        str | None, typer.Option("--message", metavar="TEXT", help="Reject it, and tell the model why.")
    ] = None,
    edit: Annotated[
        str | None,
        typer.Option("--edit", metavar="FILE_OR_JSON", help="Run this plan or these arguments instead."),
    ] = None,
    answer: Annotated[
        str | None,
        typer.Option(
            "--answer",
            metavar="TEXT_OR_JSON",
            help="Decisions, or a question's answer. To refuse, use --reject.",
        ),
    ] = None,
    request: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Answer only the request with this id.")
    ] = None,
    plan_only: PlanOnly = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Go on with a run that was stopped, killed or is waiting for an answer."""
    from planloom.cli import questions, running

    reply = questions.Reply(approve, reject, message, edit, answer, request)
    raise typer.Exit(running.resume(options, thread, reply, db, plan_only=plan_only, as_json=as_json))


@app.command()
@with_options(MODEL, TOOLS, PLANNING, CONTROL, LIMITS)
def chat(options: Options, thread: NewThread = None, db: Db = None) -> None:
    """Hold a conversation, in which each request can use earlier results."""
    from planloom.cli import running

    raise typer.Exit(running.chat(options, db, thread))


@app.command()
@with_options(MODEL, TOOLS, CONTROL, LIMITS)
def redo(
    options: Options,
    thread: Thread,
    task: Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Run a task of a finished run again, with all that depends on it."""
    from planloom.cli import running

    raise typer.Exit(running.redo(options, thread, task, db, as_json=as_json))


@app.command()
def runs(
    limit: Annotated[int, typer.Option("--limit", metavar="N", min=1, help="How many to list.")] = 20,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List saved runs, the latest first."""
    from planloom.cli import history

    raise typer.Exit(history.list_runs(db, limit, as_json=as_json))


@app.command()
def show(thread: Thread, db: Db = None, as_json: Json = False) -> None:
    """Show a run: its tasks, its answer, and what it waits for."""
    from planloom.cli import history

    raise typer.Exit(history.show_run(thread, db, as_json=as_json))


@app.command()
def report(
    thread: Thread,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: planloom-THREAD.html.")
    ] = None,
    db: Db = None,
) -> None:
    """Write a run as one self-contained HTML page."""
    from planloom.cli import history

    raise typer.Exit(history.report(thread, db, output))


@app.command()
def export(
    thread: Thread,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="YAML or JSON. Default: print YAML.")
    ] = None,
    db: Db = None,
) -> None:
    """Write a completed run as a plan file, which runs again with no planning call."""
    from planloom.cli.export import command

    raise typer.Exit(command.export(thread, db, output))


@app.command()
def prune(
    older_than: Annotated[str, typer.Option("--older-than", metavar="AGE", help="Such as 12h, 30d or 8w.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs, and delete none.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Delete them without asking.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Delete the finished runs that have not changed for a while."""
    from planloom.cli import pruning

    raise typer.Exit(pruning.prune(older_than, db, dry_run=dry_run, yes=yes, as_json=as_json))


@app.command()
def delete(
    threads: Annotated[list[str], typer.Argument(metavar="THREAD...", help="The runs' ids.")], db: Db = None
) -> None:
    """Delete runs, with their results and saved options."""
    from planloom.cli import history

    raise typer.Exit(history.delete(threads, db))


@app.command()
@with_options(TOOLS)
def check(
    options: Options,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A program, a plan, or templates.")],
    inputs: Inputs = None,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Draw it as a Mermaid flowchart.")] = False,
) -> None:
    """Check a plan file and draw it, without running it."""
    from planloom.cli import checking

    raise typer.Exit(checking.check(options, file, read_inputs(inputs), mermaid=mermaid))


@app.command()
def schema() -> None:
    """Print the JSON Schema of plan files, for editors."""
    from planloom.files.schema import schema_text

    print(schema_text(), end="")


app.command()(accuracy)


def execute(arguments: Sequence[str]) -> int:
    """Run one command, and give its exit code. No error leaves as a traceback."""
    try:
        app(list(arguments), prog_name="planloom")
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except Exception as error:
        from planloom.cli.console import Exit, complain

        complain(error)
        return Exit.BAD_INPUT if isinstance(error, PlanloomError) else Exit.FELL_SHORT
    return 0


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or a pipe gets UTF-8, because a locale's encoding may not hold the answer.
        is_chosen = sys.stdout.isatty() or "PYTHONIOENCODING" in os.environ
        sys.stdout.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")
    begin_loading()
    code = execute(sys.argv[1:])
    sys.stdout.flush()
    os.dup2(2, 1)  # What a tool prints as the process ends is no part of the result.
    sys.exit(code)
