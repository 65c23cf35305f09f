"""The one step that every call passes, whatever kind of task makes it: allow it, ask a person, or deny it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from planloom.calls.toolbox import PreparedTool
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, failed
from planloom.execution.scope import Scope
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


def _by_people(batch: Batch, call: Call, tool: PreparedTool) -> Allow | Ask | Deny:
    rule = batch.settings.interrupt_on.get(tool.name)
    if rule is None:
        return Allow()
    received = tool.arguments.as_received(call.args)
    call_digest = digest(tool.name, received)
    key = f"{call.path}{call.place}:{call_digest}"
    decision = batch.turn.approvals.decisions.get(key)
    if decision is None:
        if call_digest in batch.refused:
            return Deny("a person refused this same call earlier", "rejected")
        request = Request(
            kind="call", key=key, task=call.path, tool=tool.name, args=call.args, digest=call_digest
        )
        return Ask(request) if _applies(rule, received) else Allow()
    if decision["type"] == "reject":
        reason = f": {decision['message']}" if decision.get("message") else ""
        return Deny(f"a person refused the call to {tool.name}{reason}", "rejected")
    return Allow(decision["args"] if decision["type"] == "edit" else None)


def _applies(rule: Any, args: dict[str, Any]) -> bool:
    try:
        return rule is True or bool(rule(args))
    except Exception:  # A rule that cannot decide has not said that the call is safe.
        return True
