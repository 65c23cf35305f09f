"""`planloom accuracy`. LangChain loads only when the command runs, so that `--help` stays quick."""

import asyncio
import contextlib
import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from planloom.errors import InputError, PlanloomError

if TYPE_CHECKING:
    from planloom.accuracy import Score, Trial

_MEANS = {
    "model_calls": "Model calls",
    "tool_calls": "Tool calls",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "seconds": "Seconds",
}


def accuracy(
    file: Annotated[Path, typer.Argument(help='JSON Lines, each with a "goal" and its "answer".')],
    model: Annotated[
        str | None, typer.Option(envvar="PLANLOOM_MODEL", help="The model to measure, as provider:name.")
    ] = None,
    base_url: Annotated[str | None, typer.Option(help="The address of the model's server.")] = None,
    tools: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE_OR_MODULE", help="Use its 'tools' list, not add, subtract, multiply and divide."
        ),
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only this many goals, from the top.")] = None,
    review: Annotated[str, typer.Option(help="Planloom's review mode: end, each or failures.")] = "end",
    structured_output: Annotated[
        str, typer.Option(help="How Planloom asks: text, json_mode, json_schema or function_calling.")
    ] = "text",
    baseline: Annotated[bool, typer.Option(help="Run LangChain's create_agent too.")] = True,
    max_model_calls: Annotated[int, typer.Option(min=1, help="For one agent on one goal.")] = 20,
    concurrency: Annotated[int, typer.Option(min=1, help="Goals at once.")] = 1,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the totals and every trial as JSON.")
    ] = False,
) -> None:
    """Measure a model on goals with known answers, beside LangChain's create_agent."""
    from planloom.accuracy import load_cases, measure
    from planloom.cli.building import chat_model
    from planloom.cli.console import Exit, complain

    try:
        if (chat := chat_model(model, base_url)) is None:
            raise InputError("There is no model to measure. Name one with --model or PLANLOOM_MODEL.")
        cases = load_cases(file)[:limit]
        with contextlib.redirect_stdout(sys.stderr):  # What a tool prints is no part of the result.
            scores = asyncio.run(
                measure(
                    chat,
                    cases,
                    _tools(tools) if tools else None,
                    baseline=baseline,
                    max_model_calls=max_model_calls,
                    concurrency=concurrency,
                    on_trial=_progress,
                    options={"review": review, "structured_output": structured_output},
                )
            )
    except PlanloomError as error:
        complain(error)
        raise typer.Exit(Exit.BAD_INPUT) from None
    typer.echo(
        json.dumps({"model": model, "agents": list(map(_record, scores))}) if as_json else _table(scores)
    )
    if any(score.errors for score in scores):
        raise typer.Exit(Exit.FELL_SHORT)


def _tools(names: list[str]) -> list[Any]:
    from planloom.cli.options import Options
    from planloom.cli.toolkit import open_toolkit

    with open_toolkit(Options(tools=names)) as kit:
        if guarded := {name for name, rule in kit.interrupt_on.items() if rule} | kit.at_most_once:
            raise InputError(
                f"{', '.join(sorted(guarded))} must not run unasked or twice, and a measurement would do both. "
                "Give --tools a file without such tools."
            )
        return kit.tools


def _progress(trial: "Trial") -> None:
    from planloom.cli.console import say

    verdict = "right" if trial.correct else f"wrong ({trial.status})"
    cause = f": {trial.text}" if trial.status == "error" else ""
    say(f"{trial.case}  {trial.agent}  {verdict}{cause}")


def _record(score: "Score") -> dict[str, Any]:
    return {
        "agent": score.agent,
        "goals": len(score.trials),
        "accuracy": score.accuracy,
        "errors": score.errors,
        **{field: round(score.total(field), 3) for field in ("correct", *_MEANS, "uncounted_calls")},
        "trials": list(map(dataclasses.asdict, score.trials)),
    }


def _table(scores: list["Score"]) -> str:
    rows = {
        "": [score.agent for score in scores],
        "Right": [f"{s.total('correct')}/{len(s.trials)} ({s.accuracy:.0%})" for s in scores],
        "Errors": [str(score.errors) for score in scores],
    }
    for field, title in _MEANS.items():
        rows[f"{title} per goal"] = [f"{score.total(field) / len(score.trials):,.1f}" for score in scores]
    lines = [title.ljust(24) + "".join(cell.rjust(18) for cell in cells) for title, cells in rows.items()]
    if uncounted := sum(score.total("uncounted_calls") for score in scores):
        lines.append(f"The server reported no tokens for {uncounted} calls, which the figures leave out.")
    return "\n".join(lines)
