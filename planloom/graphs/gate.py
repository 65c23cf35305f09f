"""What happens to an input before it touches a saved thread.

Once LangGraph has saved an input, a new request has cancelled the pause and an answer has been given. So
whatever would be refused is refused here, and callers who answer or resume take turns.
"""

import contextlib
import copy
import dataclasses
import json
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NoReturn, cast

from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt, StateSnapshot

from planloom.adapter.claims import Claim, Claims
from planloom.adapter.input_writes import OpenStep
from planloom.adapter.start_channel import Arrival
from planloom.errors import ConfigurationError, InputError
from planloom.execution.policy import why_answer_is_unusable
from planloom.graphs.answer_edits import AnswerEdit, Note, save_lost_edit
from planloom.graphs.app_input import with_app_input
from planloom.graphs.edited_pauses import ClearedRequest, is_an_edit, request_before_the_edit
from planloom.graphs.lease import lease, start_watching
from planloom.nodes.planner import planner
from planloom.people import approvals, mcp_answers
from planloom.planners.llm import LLMPlanner
from planloom.session.journal import Journal
from planloom.session.session import Session
from planloom.session.settings import Settings
from planloom.state.agent_state import AgentState, applied
from planloom.tasks.values import to_json

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")
_LOOK_AGAIN_SECONDS = 0.05
_OTHER_ANSWER_WON = (
    "This request has been answered already, in another way, so this answer was not used. show() gives what "
    "was done."
)


@dataclasses.dataclass(frozen=True)
class Gate:
    settings: Settings

    def __call__(self, arrival: Arrival) -> contextlib.AbstractAsyncContextManager[Any]:
        return _admit(self.settings, arrival)

    async def before_edit(self, arrival: Arrival) -> None:
        await save_lost_edit(arrival, await Claims(arrival.checkpoints).last_held(), unless=arrival.given)


@contextlib.asynccontextmanager
async def _admit(settings: Settings, arrival: Arrival) -> AsyncIterator[Any]:
    if arrival.given is not None and not isinstance(arrival.given, Command):
        await _check_request(settings, arrival)
        yield arrival.given
        return
    claims, watch = Claims(arrival.checkpoints), await start_watching(arrival.checkpoints.driver)
    shown: Sequence[Interrupt] | None = None
    recovered: Note | None = None
    while True:
        # In this order: whoever then wins the next claim knows that nobody has run since the state was read.
        last = await claims.last_held()
        snapshot = await _snapshot(arrival)
        if snapshot.created_at is None:  # There is no run to hold.
            yield arrival.given
            return
        has_paused_again = _has_paused_again(last, snapshot)
        if cleared := await request_before_the_edit(arrival, snapshot):
            snapshot = snapshot._replace(interrupts=(cleared.stand_in,))
        shown = snapshot.interrupts if shown is None else shown
        if has_paused_again or watch.is_free(last):
            recovered = await save_lost_edit(arrival, last) or recovered
            step = await OpenStep.at(arrival, snapshot.config)
            delivery = _Delivery(settings, step, snapshot, last)
            given = await delivery.checked(shown, recovered, cleared)
            async with lease(claims, last, delivery.notes) as is_held:
                if is_held:
                    if is_an_edit(snapshot) and "executor" in snapshot.next:
                        await step.withdraw_bare_answer()
                    yield given
                    return
        await arrival.checkpoints.driver.sleep(_LOOK_AGAIN_SECONDS)


async def _snapshot(arrival: Arrival) -> StateSnapshot:
    found: StateSnapshot = await arrival.checkpoints.driver.method(arrival.graph, "get_state", arrival.config)
    return found


def _has_paused_again(last: Claim | None, snapshot: StateSnapshot) -> bool:
    """A stream shows a new request a moment before its run ends, and the answer need not wait for that."""
    if last is None or last.holder is None:
        return False
    return any(pause.id not in last.holder["waiting"] for pause in snapshot.interrupts)


def _session(settings: Settings, arrival: Arrival, state: AgentState) -> Session:
    thread = arrival.checkpoints
    configurable = {**arrival.config["configurable"], "checkpointer": thread.saver}
    config = arrival.config.copy()
    config["configurable"] = configurable
    return Session(
        settings,
        thread.driver,
        state,
        config,
        Runtime(store=arrival.store),
        journal=Journal(settings.app, state),
    )


class _Delivery:
    """An answer, or a bare resume, set against the thread as it stands."""

    def __init__(
        self, settings: Settings, step: OpenStep, snapshot: StateSnapshot, last: Claim | None
    ) -> None:
        arrival = step.arrival
        self._arrival, self._last, self._is_latest = arrival, last, step.is_latest
        self._snapshot = snapshot
        self._session = _session(settings, arrival, cast(AgentState, snapshot.values))
        self._waiting = {pause.id: pause for pause in snapshot.interrupts}
        self._is_at_approval = "approval" in snapshot.next
        self.notes: dict[str, Any] = {"waiting": list(self._waiting), "answers": {}}
        """What later callers need to know of this one."""
        self._edit = AnswerEdit(arrival.given, step, settings.app)

    async def checked(
        self, shown: Sequence[Interrupt], recovered: Note | None, cleared: ClearedRequest | None
    ) -> Any:
        """The input to run with.

        When it arrived, the thread was waiting for `shown`, and lacked the edit of the answer `recovered`.
        """
        given = self._arrival.given
        answer = None if given is None else given.resume
        by_id = isinstance(answer, dict) and all(_INTERRUPT_ID.fullmatch(str(key)) for key in answer)
        answers: dict[str, Any] | None = {}
        if answer is not None:
            answers = await (self._by_id(answer) if by_id else self._bare(answer, shown))
        if answers is None:
            return await self._passed_on(cast(Command[Any], given))
        if self._is_addressed:
            await self._check_not_answered(answers)
        if recovered and not answers:
            self._edit.compare_with(recovered)
        standing = self._standing(answers)
        for key, note in standing.items():
            if key in answers or not answers:  # With another request's answer, an equal edit is a new one.
                self._edit.compare_with(note)
        answers |= {
            key: json.loads(note["decisions"])
            for key, note in standing.items()
            if "decisions" in note and key in self._waiting
        }
        self._check_usable(answers)
        self._note(answers)
        is_in_reach = await self._reaches(cleared) if cleared and answers else True
        for key in standing.keys() - answers.keys():
            self.notes["answers"][key] = {name: standing[key][name] for name in ("names", "meaning")}
        update = await self._edit.settle(standing, self.notes["answers"])
        command = dataclasses.replace(given or Command(), update=update)
        if not is_in_reach:
            answers = {}
        owners = self._session.settings.agents.values()
        is_bare = answers and answer is not None and not by_id
        if is_bare and any(getattr(owner, "checkpointer", None) is False for owner in owners):
            return command  # Such an owner starts afresh, and asks under a new id.
        answers = {
            key: mcp_answers.with_worded_keys(self._waiting[key].value, one) for key, one in answers.items()
        }
        # By id: LangGraph keeps a bare answer until the step ends, and gives it to later requests too.
        # Only a request from before an edit has no id that LangGraph knows.
        resume = answers.get(self._snapshot.config["configurable"]["checkpoint_id"], answers or None)
        command = dataclasses.replace(command, resume=resume)
        return command if answers or command.update or command.goto else None

    async def _reaches(self, cleared: ClearedRequest) -> bool:
        """Whether to pass on an answer to a request from before an edit. Its update may have been made already."""
        for key in cleared.earlier_ids:
            if earlier := await self._answered(key):
                self._edit.compare_with(earlier["answers"][key])
        # A tool that has had it may have ended, and the next one to ask would get it.
        return cleared.comes_first and (self._is_at_approval or not await self._answered(cleared.stand_in.id))

    async def _check_not_answered(self, answers: Mapping[str, Any]) -> None:
        """A named checkpoint shows answered requests too. At an old one, LangGraph replays the first answer."""
        for key, answer in answers.items():
            if (earlier := await self._answered(key)) is None:
                continue
            first = earlier["answers"][key]
            is_same = _means(answer, first)
            if not self._is_latest and (self._is_at_approval or not is_same):
                raise InputError(approvals.ANSWERED_AT_THIS_CHECKPOINT)
            self._edit.compare_with(first)

    async def _passed_on(self, given: Command[Any]) -> Command[Any]:
        """An answer on which LangGraph or the approval node has the last word. Earlier answers stand as they did."""
        if self._last and self._last.holder and self._last.holder["answers"]:
            self.notes |= {name: self._last.holder.get(name) for name in ("answers", "run_id", "turn")}
        return dataclasses.replace(given, update=await self._edit.settle({}, {}))

    def _standing(self, answers: Mapping[str, Any]) -> dict[str, Note]:
        """The answers that won their claim and whose run then broke off. They may have been acted on."""
        is_fork = self._is_addressed and not (answers and self._is_latest)
        holder = None if self._last is None or is_fork else self._last.holder
        standing = {}
        for key, first in holder["answers"].items() if holder else ():
            if key not in self._waiting:
                continue
            if key not in answers or _means(answers[key], first):
                standing[key] = first
            elif "decisions" in first:
                raise InputError(_OTHER_ANSWER_WON)
        return standing

    def _note(self, answers: Mapping[str, Any]) -> None:
        self.notes |= {"run_id": self._session.run_id, "turn": self._session.turn.number}
        for key, answer in answers.items():
            asked = self._waiting[key].value
            names = approvals.action_names(asked)
            note: Note = {"names": names, "meaning": approvals.meaning(answer, names)}
            # Another's question may raise on an answer, and must then be open to a better one.
            is_ours = self._is_at_approval or approvals.is_from_an_owner(asked)
            decisions = approvals.decisions_in(answer, names) if is_ours else []
            if decisions and not approvals.why_not_allowed(asked, decisions):
                with contextlib.suppress(InputError):  # An edit that is no JSON is refused when it is read.
                    note["decisions"] = json.dumps(to_json(answer))
            self.notes["answers"][key] = note

    @property
    def _is_addressed(self) -> bool:
        return bool(self._arrival.config["configurable"].get("checkpoint_id"))

    async def _by_id(self, answers: Mapping[str, Any]) -> dict[str, Any] | None:
        """The answers that are not repeats, or `None` where LangGraph or the approval node has the last word."""
        spent = answers.keys() - self._waiting.keys()
        if not answers or (spent and self._is_addressed):
            return None
        for key in spent:
            if (earlier := await self._answered(key)) is None:
                raise InputError(
                    f"This thread is not waiting for the request {key}, so the answer was not used. It may have "
                    'been cancelled. show(...)["waiting_for"] lists the open ones.'
                )
            self._take_as_repeat(answers[key], earlier["answers"][key])
        return {key: value for key, value in answers.items() if key not in spent}

    async def _bare(self, answer: Any, shown: Sequence[Interrupt]) -> dict[str, Any] | None:
        """An answer with no id is for the request that was open when it came, or else repeats the last answer."""
        if len(shown) > 1:
            return None
        if self._is_addressed and not shown and (is_an_edit(self._snapshot) or not self._is_latest):
            return {}
        is_open = bool(shown) and shown[0].id in self._waiting
        run_id = self._session.run_id
        earlier = await self._answered(None) if run_id or not is_open else None
        # A server that takes a run over sends its answer again, under the same run id.
        if is_open and (earlier is None or earlier["run_id"] != run_id or shown[0].id in earlier["answers"]):
            return {shown[0].id: answer}
        # In a later turn, a different answer is no loser of a race. It is meant to pass a breakpoint.
        is_this_turns = earlier is not None and earlier.get("turn") == self._session.turn.number
        for first in earlier["answers"].values() if earlier else ():
            if is_this_turns or _means(answer, first):
                self._take_as_repeat(answer, first)
        return {}

    def _take_as_repeat(self, answer: Any, first: Note) -> None:
        if not _means(answer, first):
            raise InputError(_OTHER_ANSWER_WON)
        self._edit.compare_with(first)

    async def _answered(self, key: str | None) -> dict[str, Any] | None:
        """The notes of the last caller who answered this request, or any request."""
        claim, claims = self._last, Claims(self._arrival.checkpoints)
        while claim is not None:
            if claim.holder and (key in claim.holder["answers"] if key else claim.holder["answers"]):
                return claim.holder
            claim = await claims.get(claim.number - 1) if claim.number > 1 else None
        return None

    def _check_usable(self, answers: Mapping[str, Any]) -> None:
        for key, pause in self._waiting.items():
            if key in answers:
                mcp_answers.check_answer(pause.value, mcp_answers.with_worded_keys(pause.value, answers[key]))
            reason = why_answer_is_unusable(
                self._session, pause.value, answers.get(key), at_approval=self._is_at_approval
            )
            if reason:
                raise ConfigurationError(
                    f"This agent cannot take an answer to the request that the thread waits for: {reason}. The "
                    "request still waits. Resume it with the tools and options that it was started with."
                )


def _means(answer: Any, first: Note) -> bool:
    """Whether it decides as the noted answer did, however it is spelled."""
    return bool(approvals.meaning(answer, first["names"]) == first["meaning"])


async def _check_request(settings: Settings, arrival: Arrival) -> None:
    """Rehearse the opening of the turn, up to where a planner would be asked, if there is a turn to lose."""
    snapshot = await _snapshot(arrival)
    if not snapshot.tasks:
        return
    if await save_lost_edit(arrival, await Claims(arrival.checkpoints).last_held()):
        snapshot = await _snapshot(arrival)
    rehearsal = copy.copy(settings)
    if _can_plan(settings):  # Else the planner asks nobody, and says why it cannot.
        rehearsal.planner = _EndOfRehearsal()
    session = _session(rehearsal, arrival, cast(AgentState, snapshot.values))
    if session.run_id and session.run_id == (snapshot.metadata or {}).get("run_id"):
        return  # LangGraph takes an input that a server sends again for a resume.
    state = applied(session.state, with_app_input(settings, arrival.given))
    with contextlib.suppress(_RequestIsSoundError):
        await planner(dataclasses.replace(session, state=state))


def _can_plan(settings: Settings) -> bool:
    own = settings.planner
    return type(own) is not LLMPlanner or own.model is not None or settings.models.get("planner") is not None


class _RequestIsSoundError(Exception):
    pass


class _EndOfRehearsal:
    def create_plan(self, *_: Any) -> NoReturn:
        raise _RequestIsSoundError
