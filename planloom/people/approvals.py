"""What a person is asked, in LangChain's batched shape, and how the answer is read."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from langgraph.runtime import Runtime

from planloom.calls.guards import Guard
from planloom.errors import InputError
from planloom.programs.record import is_background
from planloom.state.turn import Request
from planloom.tasks.records import Patch
from planloom.tasks.values import as_json, digest, preview, shorten, to_json

APPROVE_PLAN = "approve_plan"
UNKNOWN_OUTCOME = "unknown_outcome"
INSIDE_OWNER = "owner"
"""The key under which a question names the owner that is held in the middle of its work."""
FROM_BELOW = "nested"
"""Set on the question of a Planloom agent that works as an owner."""
ANSWERED_AT_THIS_CHECKPOINT = (
    "This request has been answered already, so the new answer was not used. To decide it anew on a "
    "fork, run from this checkpoint with no input, and answer the request that comes."
)

Action = dict[str, Any]
Decision = dict[str, Any]

# Only a whole answer counts, so "I do not confirm" and "yes, but..." are unclear.
_YES = ("y", "yes", "true", "ok", "approve", "approved", "confirm", "是", "好", "同意", "确认", "批准")
_NO = ("n", "no", "false", "reject", "rejected", "deny", "否", "不", "不同意", "拒绝")


class UnclearAnswerError(InputError):
    """The answer approves nothing, and the person is asked again."""


def plan_action(tasks: Sequence[Patch], inputs: Mapping[str, Any], program: str | None) -> Action:
    """A program's computations are not counted. They stay in `args`, since an edit of the tasks needs them."""
    size = sum(not is_background(task) for task in tasks)
    count = f"{size} task{'' if size == 1 else 's'}"
    given = f", with the inputs {shorten(as_json(inputs), 2000)}" if inputs else ""
    args: dict[str, Any] = {"tasks": list(tasks)}
    description = f"Run this plan of {count}{given}?"
    if program is not None:
        args["program"] = program
        if added := [task for task in tasks if task.get("line") is None]:
            description += f" Beside its program, it has {shorten(as_json(added), 2000)}."
        # Indented, because text in the program could close a fence.
        description += "\n\n" + "\n".join(f"    {line}" for line in program.splitlines())
    return {"name": APPROVE_PLAN, "args": args, "description": description}


def call_action(request: Request) -> Action:
    tool, task = request["tool"], request["task"]
    if request["kind"] == "call":
        return {"name": tool, "args": request["args"], "description": f"Task {task} wants to call {tool}."}
    return {
        "name": UNKNOWN_OUTCOME,
        "args": {"tool": tool, "args": request["args"], "result": None},
        "description": (
            f"Task {task} started {tool}, and a crash, a timeout or a lost pause hid how it ended. "
            "Approve to run it again, "
            "edit to fill in the result that it had, or reject to fail the task."
        ),
    }


def guarded_action(request: Request, rule: Any, state: Any, runtime: Runtime[Any]) -> Action:
    """As `call_action`, with the description and the choices of a rule in LangChain's dict form."""
    action = call_action(request)
    if request["kind"] != "call" or not isinstance(rule, Guard):
        return action
    review: dict[str, Any] = {"allowed_decisions": rule.allowed_decisions}
    if rule.args_schema is not None:
        review["args_schema"] = rule.args_schema
    return action | {"description": rule.describe(request["args"], state, runtime), "review": review}


def question(actions: Sequence[Action], note: str | None, *, barred: Collection[str] = ()) -> dict[str, Any]:
    """The value of the interrupt. `note` says why the last answer could not be used."""
    shown = [
        action | {"description": f"{note} {action['description']}"} if note else action for action in actions
    ]
    configs = []
    for action in actions:
        config = {"action_name": action["name"], "allowed_decisions": ["approve", "edit", "reject"]}
        config |= action.get("review", {})
        possible = [kind for kind in config["allowed_decisions"] if kind not in barred]
        configs.append(config | {"allowed_decisions": possible or ["reject"]})
    requests = [{key: value for key, value in action.items() if key != "review"} for action in shown]
    return {"action_requests": requests, "review_configs": configs}


def why_not_allowed(asked: Mapping[str, Any], decisions: Sequence[Decision]) -> str | None:
    """The fault, if one of the decisions is of a type that the question did not offer."""
    for config, decision in zip(asked.get("review_configs", ()), decisions, strict=False):
        name, allowed = config["action_name"], config["allowed_decisions"]
        if decision["type"] not in allowed and name != UNKNOWN_OUTCOME:
            return f"{name} takes a decision of the type {' or '.join(map(repr, allowed))}, not {decision['type']!r}"
    return None


def read_decisions(answer: Any, actions: Sequence[Action]) -> list[Decision]:
    """One decision for each action: `approve`, `reject` with a `message`, `edit` with `args`, or `respond`."""
    answer = _decoded(answer)
    if isinstance(answer, bool | str):
        return [_plain_decision(answer)] * len(actions)
    given = answer.get("decisions", [answer]) if isinstance(answer, Mapping) else answer
    if not isinstance(given, list | tuple):
        raise UnclearAnswerError(f"{preview(answer)} is not an answer")
    if len(given) != len(actions):
        raise UnclearAnswerError(f"it has {len(given)} decisions for {len(actions)} requests")
    return [_decision(decision, action) for decision, action in zip(given, actions, strict=True)]


def check_edit(decision: Decision, name: str, faults_in: Callable[..., list[str]]) -> None:
    """Put an edit's arguments in their saved form, or raise if the tool would not take them."""
    if decision["type"] == "edit":
        decision["args"] = to_json(decision["args"])
        if faults := faults_in(decision["args"], resolved=True):
            raise UnclearAnswerError(f"{name}: {'; '.join(faults)}")


def action_names(asked: Any) -> list[str]:
    """What an interrupt's value asks about. A tool's own question, in a shape of its own, has no actions."""
    actions = asked.get("action_requests") if isinstance(asked, Mapping) else None
    if not isinstance(actions, list):
        return []
    return [str(action.get("name")) for action in actions if isinstance(action, Mapping)]


def subject_of(asked: Any) -> str | None:
    """A digest of the calls that an interrupt's value asks about, however it words them. `None` if there are none."""
    if not action_names(asked):
        return None
    actions = (action for action in asked["action_requests"] if isinstance(action, Mapping))
    return _digest_of([[action.get("name"), action.get("args")] for action in actions])


def is_from_an_owner(asked: Any) -> bool:
    """Whether Planloom asked this from inside an owner, and not the owner's own middleware or tool."""
    return bool(action_names(asked)) and (INSIDE_OWNER in asked or FROM_BELOW in asked)


def calls_of_its_own(asked: Any) -> list[str]:
    """The names of the calls that an owner's own approval shows, in either of LangChain's shapes."""
    if isinstance(asked, Mapping) and asked.get("type") == "tool_approval":
        return [str(asked.get("name"))]
    return [] if is_from_an_owner(asked) else action_names(asked)


def may_change_a_call(answer: Any, names: Sequence[str]) -> bool:
    """An unclear answer may, since whoever asked reads it. One for an unknown outcome says how the call ended."""
    kinds = [decision["type"] for decision in decisions_in(answer, names)] or ["edit"] * len(names)
    return any(
        kind in ("edit", "respond") and name != UNKNOWN_OUTCOME
        for name, kind in zip(names, kinds, strict=True)
    )


def decisions_in(answer: Any, names: Sequence[str]) -> list[Decision]:
    """The decisions on the actions with these names, or none if the answer is unclear."""
    try:
        return read_decisions(answer, [{"name": name} for name in names])
    except InputError:
        return []


def meaning(answer: Any, names: Sequence[str]) -> str:
    """A digest that is the same for two answers which decide the same, such as `True` and "yes"."""
    said = decisions_in(answer, names) or answer
    if said is not answer:
        said = [{key: value for key, value in one.items() if (key, value) != ("message", "")} for one in said]
    return _digest_of(said)


def _digest_of(said: Any) -> str:
    try:
        return digest(to_json(said))
    except InputError:
        return digest(repr(said))


def _decoded(answer: Any) -> Any:
    """A form may send what was typed into it as a string."""
    if isinstance(answer, str) and answer.lstrip().startswith(("{", "[", '"')):
        try:
            return json.loads(answer)
        except (ValueError, RecursionError):
            pass
    return answer


def _plain_decision(answer: bool | str) -> Decision:
    word = re.sub(r"[\s.!。！]+$", "", str(answer).strip().lower())
    if word not in (*_YES, *_NO):
        raise UnclearAnswerError(f"{preview(answer)} is neither yes nor no")
    return {"type": "approve" if word in _YES else "reject"}


def _decision(given: Any, action: Action) -> Decision:
    if isinstance(given, bool | str):
        return _plain_decision(given)
    kind = given.get("type") if isinstance(given, Mapping) else None
    if kind == "approve":
        if given.get("edited_action") or given.get("args"):
            raise UnclearAnswerError("it approves and edits at once; use the type 'edit'")
        return {"type": "approve"}
    if kind == "reject":
        return {"type": "reject", "message": to_json(str(given.get("message") or "").strip())}
    is_unknown = action["name"] == UNKNOWN_OUTCOME
    if kind == "respond" and ("result" in given or "message" in given):
        return {"type": "respond", "result": to_json(given.get("result", given.get("message")))}
    if kind != "edit":
        raise UnclearAnswerError(f"{preview(given)} has no type 'approve', 'edit' or 'reject'")
    edited = given.get("edited_action")
    if not isinstance(edited, Mapping) or not isinstance(edited.get("args"), Mapping):
        raise UnclearAnswerError("an edit needs 'edited_action' with 'args'")
    if edited.get("name", action["name"]) != action["name"]:
        raise UnclearAnswerError(
            f"an edit can change the arguments of {action['name']}, but not what is called"
        )
    if not is_unknown:
        return {"type": "edit", "args": edited["args"]}
    if "result" not in edited["args"]:
        raise UnclearAnswerError("the edit has no 'result'")
    return {"type": "respond", "result": to_json(edited["args"]["result"])}
