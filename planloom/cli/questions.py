"""Shows what a run waits for, and turns a person's reply, typed or in flags, into the answer to send."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from planloom.cli.checking import read_plan_file
from planloom.cli.console import explain, read_line, say
from planloom.display.terminal import print_plan
from planloom.display.text import exact, written
from planloom.errors import InputError
from planloom.files.document import read_document
from planloom.files.json_reader import read_json
from planloom.files.source import Source
from planloom.people.approvals import APPROVE_PLAN, UNKNOWN_OUTCOME, Action, Decision, read_decisions
from planloom.people.mcp_answers import check_answer, questions_in, with_worded_keys

Pause = dict[str, Any]
"""An open interrupt: its `id` and `value`."""


def actions_of(pause: Pause) -> list[Action]:
    """The calls or the plan to approve. A tool's own question has none."""
    actions = pause["value"].get("action_requests") if isinstance(pause["value"], dict) else None
    is_request = isinstance(actions, list) and all(isinstance(a, dict) and "name" in a for a in actions)
    return actions if is_request and actions else []


def show_inputs(inputs: dict[str, Any], file: TextIO | None = None) -> None:
    """A plan holds only references to these, so they are part of what a person judges."""
    for name, value in inputs.items():
        say(f"Input {exact(name)}:{_in_full(value)}", file)


def show_pause(pause: Pause, inputs: dict[str, Any]) -> None:
    for action in actions_of(pause):
        _show_action(action, inputs)
    if not actions_of(pause):
        say(f"\nA tool asks:{_in_full(pause['value'])}")


def _show_action(action: Action, inputs: dict[str, Any]) -> None:
    """Nothing is shortened: a person approves only what they can see."""
    description, args = str(action.get("description") or action["name"]), action.get("args") or {}
    program = args.get("program") if action["name"] == APPROVE_PLAN else None
    if program is not None:  # It ends the description, and is shown here with no character hidden.
        lines = (f"    {exact(line)}" for line in program.split("\n"))
        description = "\n".join([description.partition("\n\n")[0], "", *lines, ""])
    say(f"\n{description}")
    if action["name"] == APPROVE_PLAN:
        print_plan(args["tasks"], sys.stderr)
        show_inputs(inputs)
    else:
        _show_fields(args["args"] if action["name"] == UNKNOWN_OUTCOME else args)


def _show_fields(fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        say(f"  {exact(name)}:{_in_full(value)}")


def _in_full(value: Any) -> str:
    if isinstance(value, str) and "\n" in value:
        return "".join(f"\n    | {exact(line)}" for line in value.removesuffix("\n").split("\n"))
    return f" {exact(written(value))}"


@dataclass(frozen=True)
class Reply:
    """The flags with which `resume` answers."""

    approve: bool = False
    reject: bool = False
    message: str | None = None
    edit: str | None = None
    answer: str | None = None
    id: str | None = None

    def __post_init__(self) -> None:
        if self.count > 1:
            raise InputError(
                "Give one answer: --approve, --reject (with or without --message), --edit or --answer."
            )

    @property
    def count(self) -> int:
        rejects = self.reject or self.message is not None
        return sum([self.approve, rejects, self.edit is not None, self.answer is not None])

    def pick(self, pauses: list[Pause]) -> Pause:
        """The request that this is the answer to."""
        found = [pause for pause in pauses if self.id in (None, pause["id"])]
        if len(found) == 1:
            return found[0]
        if not pauses:
            raise InputError("The run is not waiting for an answer, so this one was not used.")
        problem = "Several requests wait" if found else f"The request {self.id!r} is not waiting"
        raise InputError(f"{problem}. Give --id with one of: {', '.join(pause['id'] for pause in pauses)}.")

    def to(self, pause: Pause) -> Any:
        """The value to resume with. Raises `UnclearAnswerError` for words that are neither yes nor no."""
        if not (actions := actions_of(pause)):
            if self.edit is not None or self.message is not None:
                raise InputError("This is a tool's own question. Reply with --answer, --approve or --reject.")
            return _for_tool(pause, self.approve if self.answer is None else _value(self.answer))
        if self.answer is not None:
            decisions = read_decisions(self.answer, actions)
        elif self.edit is None:
            decisions = [{"type": "approve"} if self.approve else _rejection(self.message)] * len(actions)
        elif len(actions) == 1:
            decisions = [_edit(actions[0], _read_edit(self.edit))]
        else:
            raise InputError(
                f"--edit changes one call, and {len(actions)} wait. Give --answer a list of decisions."
            )
        return _batched(decisions, actions)


def ask(pause: Pause, inputs: dict[str, Any]) -> Any:
    """Get the answer from the person at the terminal. Raises `EOFError` if they leave."""
    if actions := actions_of(pause):
        return _batched([_ask_about(action, inputs) for action in actions], actions)
    show_pause(pause, inputs)
    while True:
        try:
            if text := read_line("Your answer (text, or JSON such as true or false): "):
                return _for_tool(pause, _value(text))
        except InputError as error:
            say(f"That was not used: {explain(error)}")


def _for_tool(pause: Pause, answer: Any) -> Any:
    """An MCP server's question also takes a yes, a no, or just its fields."""
    if not (questions := questions_in(pause["value"])):
        return answer
    fields = (questions[0].get("requested_schema") or {}).get("properties") or {}
    match answer:
        case {"responses": dict()}:
            full = with_worded_keys(pause["value"], answer)
        case False:
            full = _for_each(questions, action="decline")
        case True:
            full = _for_each(questions, action="accept", content={})
        # Other keys may well be a refusal, as in {"action": "decline"}, and must not be sent as consent.
        case dict() if len(questions) == 1 and answer.keys() <= fields.keys():
            full = _for_each(questions, action="accept", content=answer)
        case _:
            form = json.dumps(_for_each(questions, action="accept", content={}))
            if len(questions) == 1:
                form = f"a JSON object of its fields ({', '.join(fields)})" if fields else "true or --approve"
            raise InputError(
                f"The server's question still waits. Answer with {form}, or decline it with false or --reject."
            )
    check_answer(pause["value"], full)
    return full


def _for_each(questions: list[dict[str, Any]], **response: Any) -> dict[str, Any]:
    return {"responses": {question["key"]: response for question in questions}}


def _ask_about(action: Action, inputs: dict[str, Any]) -> Decision:
    _show_action(action, inputs)
    while True:
        text = read_line("Approve? [y]es, [n]o, no with a [m]essage, [e]dit: ")
        try:
            if text.lower() in ("m", "message"):
                return _rejection(read_line("Message: "))
            if text.lower() in ("e", "edit"):
                return _ask_for_edit(action)
            return read_decisions(text, [action])[0]
        except InputError as error:
            say(f"That was not used: {explain(error)}")


def _ask_for_edit(action: Action) -> Decision:
    if action["name"] == UNKNOWN_OUTCOME:
        return {"type": "respond", "result": _value(read_line("The result that it had (text or JSON): "))}
    if not (editor := os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        return _edit(action, _read_edit(read_line("The whole replacement, as JSON or a file's name: ")))
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "edit.json")
        file.write_text(json.dumps(action["args"], indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        try:
            subprocess.run(
                [*shlex.split(editor, posix=os.name == "posix"), file], check=True, stdout=sys.stderr
            )
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            raise InputError(f"the editor failed: {error}") from None
        edited = read_document(file).data
    if edited == action["args"]:  # Closing the editor is no approval.
        raise InputError("nothing was changed")
    return _edit(action, edited)


def _rejection(message: str | None) -> Decision:
    return {"type": "reject", "message": message or ""}


def _edit(action: Action, args: Any) -> Decision:
    if action["name"] == APPROVE_PLAN and isinstance(args, list):
        args = {"tasks": args}
    return read_decisions({"type": "edit", "edited_action": {"args": args}}, [action])[0]


def _read_edit(text: str) -> Any:
    return (
        read_json(Source("the edit", text))
        if text.lstrip().startswith(("{", "["))
        else read_plan_file(Path(text)).data
    )


def _batched(decisions: list[Decision], actions: list[Action]) -> dict[str, Any]:
    """LangChain's shape, which a sub-agent's approval middleware reads as well as Planloom does."""
    return {
        "decisions": [
            {"type": "edit", "edited_action": {"name": action["name"], "args": decision["args"]}}
            if decision["type"] == "edit"
            else decision
            for decision, action in zip(decisions, actions, strict=True)
        ]
    }


def _value(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
