"""One process's work on one thread: it runs the graph, asks where a person is there, and says how it went."""

import os
from dataclasses import dataclass
from typing import Any, TextIO

from langgraph.errors import is_invalid_resume
from langgraph.types import Command

from planloom.cli import questions
from planloom.cli.console import Exit, at_terminal, complain, explain, read_line, say, write_json
from planloom.cli.database import Database
from planloom.cli.options import Options
from planloom.cli.streaming import Answer, NotSavedError, Stopped, advance
from planloom.display.terminal import print_plan
from planloom.errors import PlanloomError
from planloom.graphs.agent import PlanAgent
from planloom.people.approvals import UNKNOWN_OUTCOME
from planloom.state.agent_state import turn_of
from planloom.state.progress import failures
from planloom.tasks.secrets import redact
from planloom.tasks.values import shorten

_ERRORS_LISTED = 10

Run = dict[str, Any]
"""A run as `planloom.show` gives it."""


@dataclass
class Standing:
    """Tells a person how a run stands, and asks what it waits for. This needs no tools and no model."""

    database: Database
    thread: str
    out: TextIO
    as_json: bool = False
    in_chat: bool = False
    plan_only: bool = False

    def __post_init__(self) -> None:
        self.answer = Answer(self.out, live=self.out.isatty() and not self.as_json)

    def ask(self, run: Run) -> Any:
        """What to send next, or `None` if nothing is asked or nobody is there to answer."""
        if not at_terminal():
            return None
        try:
            if run["waiting_for"]:
                return Command(
                    resume={pause["id"]: questions.ask(pause, run["inputs"]) for pause in run["waiting_for"]}
                )
            if run["status"] == "needs_input" and not self.in_chat:
                say(run["answer"])
                return self.database.reply(self.thread, text) if (text := read_line("> ")) else None
        except EOFError:
            say()
        return None

    def tell(self, run: Run) -> Exit:
        if self.as_json:
            write_json(run, self.out)
        else:
            self.answer.finish(run["answer"])
        if run["waiting_for"] or run["status"] == "needs_input":
            self.say_how_to_answer(run)
            return Exit.WAITING
        if run["status"] != "completed" and not self.as_json:
            _say_errors(run)
        if not self.in_chat:
            say(f"\nStatus: {run['status']}. Details: {self.database.command('show', self.thread)}")
        return Exit.COMPLETED if run["status"] == "completed" else Exit.FELL_SHORT

    def tell_plan(self, run: Run) -> Exit:
        if self.as_json:
            write_json(run, self.out)
        else:
            print_plan(run, self.out)
            questions.show_inputs(run["inputs"], self.out)
        has_run = any(task["status"] != "pending" for task in run["tasks"])
        say(
            f"Nothing {'more ' * has_run}has run. To run this plan: {self.database.command('resume', self.thread)}"
        )
        return Exit.COMPLETED

    def tell_unfinished(self, why: str, **fields: str) -> None:
        say(f"{why} To go on: {self.resume_command()}")
        if self.as_json and (run := self.database.find(self.thread)):
            write_json(run | fields, self.out)

    def say_how_to_answer(self, run: Run) -> None:
        for pause in run["waiting_for"]:
            questions.show_pause(pause, run["inputs"])
            # With the id, a command that is run twice cannot answer the next request too.
            resume = self.resume_command("--id", pause["id"])
            actions = questions.actions_of(pause)
            if any(action["name"] == UNKNOWN_OUTCOME for action in actions):
                say(
                    "\nWaiting for a person. Find out whether the call took effect. If it did, give its result:"
                )
                say(f"""  {resume} --edit '{{"result": "..."}}'""")
                say("If it did not, use --approve to make the call again, or --reject to fail it.")
            elif actions:
                say(f"\nWaiting for a person. To approve:\n  {resume} --approve")
                say("In place of --approve, you can give --reject, --message TEXT or --edit FILE_OR_JSON.")
            else:
                say(f"\nWaiting for a person. To answer:\n  {resume} --answer TEXT_OR_JSON")
        if not run["waiting_for"] and not self.in_chat:
            say(f"\nWaiting for a person. To answer:\n  {self.resume_command()} --answer TEXT")

    def resume_command(self, *flags: str) -> str:
        """The command that goes on in the same way: a run that was only to be planned stays so."""
        return self.database.command("resume", self.thread, *flags, *["--plan-only"] * self.plan_only)


@dataclass
class Job:
    agent: PlanAgent
    options: Options
    """What the agent was built with."""
    standing: Standing

    def work(self, given: Any, last: Run | None = None) -> Exit:
        """Send `given`, and go on for as long as a person answers. `last` is the run as it stood before.

        The options are saved first, so that they outlast a crash. An input that is refused takes them back.
        """
        database, thread = self.standing.database, self.standing.thread
        before = _progress(last or database.find(thread))
        put_back = database.take_up(thread, self.options.to_saved())
        is_refused = False
        try:
            code = self._work(given, last)
            is_refused = code == Exit.BAD_INPUT or (code == Exit.WAITING and self._is_asking_again())
            return code
        except PlanloomError:
            is_refused = True
            raise
        finally:
            # Work that was done before the refusal needs these options to go on.
            if is_refused and _progress(database.find(thread)) == before:
                put_back()

    def _is_asking_again(self) -> bool:
        state = self.standing.database.state(self.standing.thread)
        return bool(turn_of(state).approvals.unusable_answer_note)

    def _work(self, given: Any, last: Run | None) -> Exit:
        standing = self.standing
        try:
            while True:
                tasks = last["tasks"] if last and last["status"] == "running" else None
                advance(
                    self.agent, given, standing.thread, standing.answer, tasks, plan_only=standing.plan_only
                )
                last = standing.database.run(standing.thread)
                if standing.plan_only and last["status"] == "running":
                    return standing.tell_plan(last)
                if (given := standing.ask(last)) is None:
                    return standing.tell(last)
        except NotSavedError as error:
            return self._not_saved(error)
        except Stopped as stopped:
            return self._stopped(stopped)
        except KeyboardInterrupt:
            return self._stopped(Stopped(Exit.INTERRUPTED, hung=False))
        except (PlanloomError, BrokenPipeError):
            raise
        except Exception as error:
            standing.answer.finish(None)
            complain(error, message := _explain_failure(error))
            standing.tell_unfinished("The run has not ended.", error=message)
            return Exit.BAD_INPUT if is_invalid_resume(error) else Exit.FELL_SHORT

    def _not_saved(self, error: NotSavedError) -> Exit:
        standing = self.standing
        standing.answer.finish(None)
        complain(error, f"{error} No further task was started.")
        # The database may be gone, so the run is not read back from it.
        say(f"Calls that had just ended may run again. Mend the database, then: {standing.resume_command()}")
        if standing.as_json:
            write_json({"thread": standing.thread, "status": "running", "error": str(error)}, standing.out)
        if error.stopped and error.stopped.hung:
            os._exit(error.stopped.code)
        return error.stopped.code if error.stopped else Exit.FELL_SHORT

    def _stopped(self, stopped: Stopped) -> Exit:
        self.standing.answer.finish(None)
        # What hung may be the database, so nothing is then said to be saved.
        how = "A call that was still running was cut off." if stopped.hung else "Finished tasks are saved."
        self.standing.tell_unfinished(f"\nStopped. {how}")
        if stopped.hung:
            # Python would wait for the call's thread, and closing its MCP server would save it as a failure.
            os._exit(stopped.code)
        return stopped.code


def _progress(run: Run | None) -> list[Any] | None:
    return None if run is None else [run["status"], run["goal"], run["tasks"]]


def _say_errors(run: Run) -> None:
    """A model's answer is written for a customer and quotes no error. Whoever runs the command needs them."""
    errors = [
        (path, shorten(task["error"] or "no reason given", 500)) for path, task in failures(run["tasks"])
    ]
    unsaid = [(path, error) for path, error in errors if error not in (run["answer"] or "")]
    for path, error in unsaid[:_ERRORS_LISTED]:
        say(f"{path} failed: {error}")


def _explain_failure(error: Exception) -> str:
    """Providers' clients share no exception class, but their errors carry the same fields."""
    if is_invalid_resume(error):
        return f"The answer does not fit the tool's question. {explain(error)}"
    try:
        url = getattr(error, "request").url  # noqa: B009 (only some errors have it)
    except (AttributeError, RuntimeError):
        return explain(error)
    server = f"The model's server at {url.scheme}://{url.netloc.decode()}"
    status = getattr(error, "status_code", None)
    if status is None and not getattr(error, "body", None):
        cause = redact(str(error.__cause__ or error)).rstrip(".")
        return f"{server} cannot be reached ({cause}). Check that it is running, and its address."
    remedy = {401: " Check the key.", 404: " Check --model, and that --base-url ends in /v1."}.get(
        status or 0, ""
    )
    return f"{server} refused the request.{remedy} {explain(error)}"
