"""The one step that every call passes, whatever kind of task makes it: allow it, ask a person, or deny it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from planloom.calls.toolbox import PreparedTool
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, failed
from planloom.execution.scope import Scope
from planloom.people import approvals
from planloom.session.session import Session
from planloom.state.turn import Request
from planloom.tasks import references
from planloom.tasks.records import TaskRecord
from planloom.tasks.task import Cause
from planloom.tasks.values import as_json, digest, shorten


@dataclass(frozen=True)
class Call:
    """A call that a task wants to make, to a tool or to an owner."""

    scope: Scope
    task: TaskRecord
    name: str
    args: dict[str, Any]
    place: str = ""
    """Where in a model step the call was made. Empty for a direct task."""
    call_id: str | None = None
    messages: Sequence[Any] = ()
    updates: Sequence[dict[str, Any]] = field(default_factory=list)
    target: Literal["tool", "owner"] = "tool"

    @property
    def path(self) -> str:
        return self.scope.path(self.task)

    @property
    def sources(self) -> list[str]:
        """The references that the arguments came from. A model that wrote them saw every result it was shown."""
        if self.place or self.target == "owner":
            return [f"${{{name}}}" for name in self.scope.context_of(self.task)]
        return [found.text for found in references.find(self.task["args"])]


@dataclass(frozen=True)
class Allow:
    edited_args: dict[str, Any] | None = None
    """The arguments that a person put in place of the call's own."""


@dataclass(frozen=True)
class Ask:
    request: Request

    def outcome(self) -> Outcome:
        return Outcome(requests=[self.request])


@dataclass(frozen=True)
class Deny:
    reason: str
    cause: Cause | None = None

    def outcome(self) -> Outcome:
        return failed(self.reason, self.cause)


def decide(batch: Batch, call: Call) -> Allow | Ask | Deny:
    if call.target == "owner":
        owners = batch.turn.lock.owners
        is_locked_out = owners is not None and call.name not in owners
        return (
            Deny(f"the plan is locked, and did not name the owner {call.name!r}")
            if is_locked_out
            else Allow()
        )
    return deny_unavailable(batch, call.name) or _by_people(batch, call, batch.tools[call.name])


def deny_unavailable(batch: Batch, tool: str) -> Deny | None:
    """The part of `decide` that needs no arguments, so that a model is not offered a tool that it cannot call."""
    if tool in batch.tools:
        return None
    if tool in batch.settings.tools:
        return Deny(f"the plan is locked, and did not name {tool!r}")
    return Deny(f"unknown tool {tool!r}")


def deny_refused(refused: Collection[str], tool: str, args: dict[str, Any]) -> Deny | None:
    """The part of `decide` that can be known from a plan, so that a plan which repeats a refused call is sent back."""
    if refused and digest(tool, args) in refused:
        return Deny(
            f"a person refused the call {tool}({shorten(as_json(args), 100)}); do not repeat it", "rejected"
        )
    return None


def starts_at_most_once(batch: Batch, tool: str) -> bool:
    """Whether an allowed call must also claim its mark before it starts, and is never retried."""
    return tool in batch.settings.at_most_once


def why_answer_is_unusable(session: Session, asked: Any, answer: Any, *, at_approval: bool) -> str | None:
    """Why this agent could not honour `answer` to an open request, if so. With `None`, it is only resumed."""
    settings, names = session.settings, approvals.action_names(asked)
    if names and approvals.INSIDE_OWNER in asked:
        # The owner goes on from where it stands, and only a guard that asks again will find the answer.
        [action] = asked["action_requests"]
        if action["name"] == approvals.UNKNOWN_OUTCOME:
            name = action["args"]["tool"]
            return None if name in settings.at_most_once else f"at_most_once does not name {name!r}"
        return None if action["name"] in settings.interrupt_on else f"it does not guard {action['name']!r}"
    if not at_approval or answer is None:
        return None
    if not settings.asks_people:
        return "it has none of approve_plan, interrupt_on and at_most_once"
    requests = session.turn.approvals.distinct_requests
    for request, decision in zip(requests, approvals.decisions_in(answer, names), strict=False):
        name = request["tool"]
        if request["kind"] == "unknown" and name not in settings.at_most_once:
            return f"at_most_once does not name {name!r}"
        if decision["type"] != "reject" and name not in settings.tools:
            return f"it has no tool {name!r}"
    return None


def _by_people(batch: Batch, call: Call, tool: PreparedTool) -> Allow | Ask | Deny:
    """What a person has decided holds whatever this agent guards. Its rules only say what is asked."""
    decided = batch.turn.approvals
    rule = batch.settings.interrupt_on.get(tool.name)
    if rule is None and not decided.has_any:
        return Allow()
    received = tool.arguments.as_received(call.args)
    # The second stays the same if the tool's defaults or types have changed since the person was asked.
    digests = [digest(tool.name, received), digest(tool.name, call.args)]
    keys = [f"{call.path}{call.place}:{each}" for each in digests]
    decision = next((decided.decisions[key] for key in keys if key in decided.decisions), None)
    if decision is not None:
        return verdict_of(decision, tool.name)
    if not batch.refused.isdisjoint(digests):
        return Deny("a person refused this same call earlier", "rejected")
    if decided.was_settled(digests[0]) and not starts_at_most_once(batch, tool.name):
        return Deny(f"a person settled how this call ended, and at_most_once no longer names {tool.name!r}")
    if _applies(rule, received) if rule is not None else not set(digests).isdisjoint(decided.overruled):
        return Ask(
            Request(
                kind="call", key=keys[0], task=call.path, tool=tool.name, args=call.args, digest=digests[0]
            )
        )
    return Allow()


def verdict_of(decision: approvals.Decision, tool: str) -> Allow | Deny:
    if decision["type"] == "reject":
        reason = f": {decision['message']}" if decision.get("message") else ""
        return Deny(f"a person refused the call to {tool}{reason}", "rejected")
    return Allow(decision["args"] if decision["type"] == "edit" else None)


def _applies(rule: Any, args: dict[str, Any]) -> bool:
    try:
        return rule is True or bool(rule(args))
    except Exception:  # A rule that cannot decide has not said that the call is safe.
        return True
