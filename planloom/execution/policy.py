"""The one step that every call passes, whatever kind of task makes it: allow it, ask a person, or deny it."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from planloom.calls.guards import Guard
from planloom.calls.results import Returned
from planloom.calls.toolbox import PreparedTool
from planloom.errors import PlanloomError
from planloom.execution.batch import Batch
from planloom.execution.known_calls import call_digest
from planloom.execution.marks import Mark
from planloom.execution.outcome import Outcome, completed, failed
from planloom.execution.owner_calls import OwnerCalls, OwnersCall, OwnTool, own_tool
from planloom.execution.running_calls import RunningCalls
from planloom.execution.scope import Scope
from planloom.people import approvals
from planloom.plans.earlier_calls import CallRecord
from planloom.runtime.driver import Driver, Work
from planloom.session.session import Session
from planloom.session.settings import Settings
from planloom.state.turn import Request
from planloom.state.turn.approvals import Refusal
from planloom.tasks.records import IN_DOUBT, TaskRecord
from planloom.tasks.task import Cause
from planloom.tasks.values import as_json, as_text, digest, shorten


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
    worded_errors: list[Exception] = field(default_factory=list)
    """Takes the errors that a hook put into words for the model, though the tool never returned."""
    equal_before: int = 0
    """For a call of a later plan, how many equal calls the turn had completed."""

    @property
    def path(self) -> str:
        return self.scope.path(self.task)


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


class CallDeniedError(PlanloomError):
    """Ends an owner's work, as a refused call ends a model step."""

    def __init__(self, reason: str, cause: Cause | None = None) -> None:
        super().__init__(reason)
        self.cause = cause


@dataclass(frozen=True)
class Respond(Deny):
    """The tool does not run, and a person's words are its result."""

    result: Any = None

    def outcome(self) -> Outcome:
        return completed(self.result)


@dataclass(frozen=True)
class Reuse:
    """The call has been made, and this is what it gave."""

    returned: Returned


@dataclass(frozen=True)
class StandsFor:
    """The tool that an action of a planning role stands for."""

    tool: PreparedTool
    as_own: Callable[[CallRecord], CallRecord]
    """Gives a call of the tool, whoever made it, as it would be had the role's plan made it."""


def text_parameter(tool: PreparedTool) -> str:
    """A bare text, such as that of a role's action, is the tool's first argument."""
    return next(iter(tool.parameters), "text")


class Delegation:
    """A task in the hands of its owner. The guards of its agent, and of any agent above, hold for the owner."""

    def __init__(self, batch: Batch, path: str, calls: OwnerCalls) -> None:
        self.batch = batch
        self.calls = calls
        self.running = RunningCalls()
        self.above = DELEGATION.get()
        self.path: str = path if self.above is None else f"{self.above.path}/{path}"
        self.refusals: list[Refusal] = []
        """The calls that a person refused inside the owner, for the turn's record."""
        self.edits: list[Refusal] = []
        """Likewise those that a person edited."""

    def levels(self) -> Iterator["Delegation"]:
        """Outermost first."""
        if self.above is not None:
            yield from self.above.levels()
        yield self

    @functools.cached_property
    def guarded_tools(self) -> dict[str, PreparedTool]:
        """The tools on which a guard may bear. An owner's tool of the same name is taken to be the same tool."""
        found: dict[str, PreparedTool] = {}
        for batch in (level.batch for level in self.levels()):
            settings = batch.settings
            names = {
                *settings.interrupt_on,
                *settings.at_most_once,
                *(name for name, tool in settings.tools.items() if tool.side_effects),
                *(settings.tools.keys() - batch.tools.keys()),
            }
            if batch.turn.approvals.has_any:
                names = set(settings.tools)
            found |= {name: settings.tools[name] for name in names}
        return found

    def owners_call(self, name: str, args: dict[str, Any], place: str, own: OwnTool | None) -> OwnersCall:
        return OwnersCall([level.calls for level in self.levels()], name, args, place, own)

    def actions_call(self, tool: PreparedTool, text: Any, place: str) -> OwnersCall:
        """A call of `tool` by way of a role's action."""
        return self.owners_call(tool.name, {text_parameter(tool): as_text(text)}, place, own_tool(tool))

    async def to_its_end(self, known: OwnersCall, name: str, driver: Driver, make: Work[Any]) -> Any:
        """Make and record a call. An error beside it does not cut off one that is to be remembered."""
        # An `at_most_once` call has its mark, and could not ask about it once its node has gone.
        must_end = driver.is_async and known.is_remembered and self.keeper_of(name) is None
        return await (self.running.run(make) if must_end else make())

    def keeper_of(self, tool: str) -> "Delegation | None":
        """The outermost level that names the tool in `at_most_once`."""
        return next((level for level in self.levels() if tool in level.batch.settings.at_most_once), None)

    def screen(self, name: str, args: dict[str, Any]) -> Allow | Ask | Deny:
        """What the agents above say to a call by the owner."""
        verdict: Allow | Ask = Allow()
        for level in self.levels():
            batch = level.batch
            if (tool := batch.settings.tools.get(name)) is None:
                continue
            if denied := deny_unavailable(batch, name):
                return denied
            digests = _digests(batch.session, tool, args)
            if not {*batch.refused, *(each["digest"] for each in level.refusals)}.isdisjoint(digests):
                return _REFUSED_EARLIER
            if must_ask(batch.session, tool, args):
                verdict = _ask(f"{self.path}:{digests[0]}", self.path, name, args, digests[0])
        return verdict

    def decided(self, request: Request, decision: approvals.Decision) -> Allow | Deny:
        for level in self.levels():
            if decision["type"] == "reject":
                level.refusals.append(Refusal(**request, decision=decision))
            elif decision["type"] == "edit":
                level.keep_edit(Refusal(**request, decision=decision))
        return _verdict_of(decision, request["tool"])

    def keep_edit(self, edit: Refusal) -> None:
        self.edits.append(edit)
        self.calls.notes.add("decided", edit)


DELEGATION: ContextVar[Delegation | None] = ContextVar("planloom_delegation", default=None)
"""Set for as long as an owner works."""
ADMITTED: ContextVar[str | None] = ContextVar("planloom_admitted", default=None)
"""Inside an owner, the tool whose running call has passed the policy, so that it is asked about and noted once."""
EDITS: ContextVar[list[dict[str, Any]]] = ContextVar("planloom_edits")
"""Takes the arguments that a person gave the running call after it had started, for its task's record."""
RUNS_AN_ACTION = "planloom_action"
"""In the metadata of a tool by which a role's plan runs one of its actions."""
STANDS_FOR: ContextVar[dict[str, StandsFor]] = ContextVar("planloom_stands_for")
"""By an action of the role that is planning, the tool with side effects that an agent above knows it as."""
FAILED_BY_A_PERSON = f"{IN_DOUBT}, and a person failed it"
_REFUSED_EARLIER = Deny("a person refused this same call earlier", "rejected")


def decide(batch: Batch, call: Call) -> Allow | Ask | Deny:
    if call.target == "owner":
        owners = batch.turn.lock.owners
        is_locked_out = owners is not None and call.name not in owners
        return (
            Deny(f"the plan is locked, and did not name the owner {call.name!r}")
            if is_locked_out
            else Allow()
        )
    verdict = deny_unavailable(batch, call.name) or _by_people(batch, call, batch.tools[call.name])
    if isinstance(verdict, Allow) and _guards_above(batch, call.name) is not None:
        ADMITTED.set(call.name)  # Each call runs in a context of its own, and this ends with it.
    return verdict


def deny_unavailable(batch: Batch, tool: str) -> Deny | None:
    """The part of `decide` that needs no arguments, so that a model is not offered a tool that it cannot call."""
    if tool in batch.tools:
        return None
    if tool in batch.turn.lock.hidden_tools:
        return Deny(f"middleware has hidden {tool!r}")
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


def _guards_above(batch: Batch, name: str) -> Delegation | None:
    """A role's action meets them as it runs, with the arguments of the tool that it stands for."""
    tool = batch.settings.tools.get(name)
    return None if tool and RUNS_AN_ACTION in (tool.tool.metadata or ()) else DELEGATION.get()


def starts_at_most_once(batch: Batch, tool: str) -> bool:
    """Whether an allowed call must also claim its mark before it starts, and is never retried."""
    above = _guards_above(batch, tool)
    return tool in batch.settings.at_most_once or (above is not None and above.keeper_of(tool) is not None)


def mark_scope(batch: Batch, tool: str) -> tuple[Batch, str]:
    """The batch whose turn a call's mark is filed under, and what its task's path begins with in that turn."""
    above = _guards_above(batch, tool)
    # In a turn of the first release, each agent has filed its own marks.
    is_older = batch.turn.is_of_first_release and tool in batch.settings.at_most_once
    if above is None or is_older or (keeper := above.keeper_of(tool)) is None:
        return batch, ""
    return keeper.batch, f"{above.path}/"


def decide_by_mark(batch: Batch, mark: Mark) -> Allow | Ask | Deny | Reuse:
    """The last part of the policy, for an allowed call that starts at most once. `mark` says how far it got before."""
    if mark.state == "done":
        return Reuse(Returned(mark.result, mark.updates, mark.text, mark.content))
    if mark.state == "failed":
        return Deny(f"not started again (at_most_once); it failed before: {mark.error}")
    if mark.state != "started":
        return Allow()
    decision = batch.turn.approvals.decisions.get(mark.question["key"])
    if decision is None:
        return Ask(mark.question)
    if decision["type"] == "respond":
        return Reuse(Returned(decision["result"]))
    if decision["type"] == "reject":
        reason = f": {decision['message']}" if decision.get("message") else ""
        return Deny(f"{FAILED_BY_A_PERSON}{reason}")
    return Allow()


def _by_people(batch: Batch, call: Call, tool: PreparedTool) -> Allow | Ask | Deny:
    """What a person has decided holds whatever this agent guards. Its rules only say what is asked."""
    decided, above = batch.turn.approvals, DELEGATION.get()
    if tool.name not in batch.settings.interrupt_on and not decided.has_any and above is None:
        return Allow()
    digests = _digests(batch.session, tool, call.args)
    keys = [f"{call.path}{call.place}:{each}" for each in digests]
    ask = _ask(keys[0], call.path, tool.name, call.args, digests[0])
    guards = _guards_above(batch, tool.name)
    from_above = Allow() if guards is None else guards.screen(tool.name, call.args)
    if isinstance(from_above, Deny):
        return from_above
    decision = next((decided.decisions[key] for key in keys if key in decided.decisions), None)
    if decision is not None:
        return _verdict_of(decision, tool.name) if above is None else above.decided(ask.request, decision)
    if not batch.refused.isdisjoint(digests):
        return _REFUSED_EARLIER
    if decided.was_settled(digests[0]) and not starts_at_most_once(batch, tool.name):
        return Deny(f"a person settled how this call ended, and at_most_once no longer names {tool.name!r}")
    if not (isinstance(from_above, Ask) or must_ask(batch.session, tool, call.args)):
        return Allow()
    if batch.settings.never_saved:
        return Deny(f"{tool.name} needs approval, and this agent has checkpointer=False")
    return ask


def _digests(session: Session, tool: PreparedTool, args: dict[str, Any]) -> list[str]:
    """The call as it is known, and as it is written, which outlasts a change to the tool's defaults."""
    return [call_digest(session.turn, tool, args), digest(tool.name, args)]


def must_ask(session: Session, tool: PreparedTool, args: dict[str, Any]) -> bool:
    decided = session.turn.approvals
    if decided.overruled and not set(_digests(session, tool, args)).isdisjoint(decided.overruled):
        return True
    rule: Any = session.settings.interrupt_on.get(tool.name)
    if isinstance(rule, Guard):
        rule = functools.partial(rule.applies, state=session.journal.state, runtime=session.runtime)
    return rule is not None and _applies(rule, tool.arguments.as_received(args))


def may_ask(settings: Settings, name: str, args: dict[str, Any]) -> bool:
    """`must_ask`, for an agent whose state is out of reach. A rule that reads it is taken to apply."""
    if (rule := settings.interrupt_on.get(name)) is None:
        return False
    return isinstance(rule, Guard) or _applies(rule, settings.tools[name].arguments.as_received(args))


def _ask(key: str, task: str, tool: str, args: dict[str, Any], known_by: str) -> Ask:
    return Ask(Request(kind="call", key=key, task=task, tool=tool, args=args, digest=known_by))


def _verdict_of(decision: approvals.Decision, tool: str) -> Allow | Deny:
    if decision["type"] == "reject":
        reason = f": {decision['message']}" if decision.get("message") else ""
        return Deny(f"a person refused the call to {tool}{reason}", "rejected")
    if decision["type"] == "respond":
        return Respond(f"a person answered in place of {tool}", result=decision["result"])
    return Allow(decision["args"] if decision["type"] == "edit" else None)


def _applies(rule: Any, args: dict[str, Any]) -> bool:
    try:
        return rule is True or bool(rule(args))
    except Exception:  # A rule that cannot decide has not said that the call is safe.
        return True
