"""Tells a new answer from a repeat or the loser of a race, by what earlier callers noted in their claims."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from langgraph.constants import START
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt, StateSnapshot

from planloom.adapter.claims import Claim, Claims
from planloom.adapter.input_writes import OpenStep
from planloom.adapter.start_channel import Arrival
from planloom.adapter.wrappers import may_start_afresh
from planloom.errors import ConfigurationError, InputError
from planloom.execution.saved import saved_in_this_batch
from planloom.execution.usable_answers import why_answer_is_unusable
from planloom.graphs.answer_edits import AnswerEdit, Note, notes_in
from planloom.graphs.answer_notes import (
    Askers,
    askers_in,
    binding,
    handed_on,
    is_final,
    is_used,
    means,
    note_of,
)
from planloom.graphs.edited_pauses import ClearedRequest, is_an_edit
from planloom.people import approvals, mcp_answers
from planloom.session.journal import Journal
from planloom.session.session import Session
from planloom.session.settings import Settings
from planloom.state.agent_state import AgentState

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")
_OTHER_ANSWER_WON = (
    "This request has been answered already, in another way, so this answer was not used. show() gives what "
    "was done."
)


def session_at(settings: Settings, arrival: Arrival, state: AgentState) -> Session:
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


class Delivery:
    """An answer, or a bare resume, set against the thread as it stands."""

    def __init__(
        self, settings: Settings, step: OpenStep, snapshot: StateSnapshot, last: Claim | None
    ) -> None:
        arrival = step.arrival
        self._arrival, self._last, self._is_latest = arrival, last, step.is_latest
        self._snapshot = snapshot
        self._session = session_at(settings, arrival, cast(AgentState, snapshot.values))
        self._waiting = {pause.id: pause for pause in snapshot.interrupts}
        self._is_at_approval = "approval" in snapshot.next
        turn = self._session.turn
        self._turn_number = turn.number + bool(turn.incoming or START in snapshot.next)
        self.notes: dict[str, Any] = {"waiting": list(self._waiting), "answers": {}, "repeats": {}}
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
        askers = await askers_in(self._arrival.checkpoints, self._snapshot)
        standing = self._standing(answers, askers)
        for key, note in standing.items():
            if key in answers or not answers:  # With another request's answer, an equal edit is a new one.
                self._edit.compare_with(note)
        answers |= {
            key: json.loads(text) for key, one in standing.items() if (text := binding(one, self._last))
        }
        self._check_usable(answers)
        self._note(answers, askers)
        is_in_reach = await self._reaches(cleared) if cleared and answers else True
        for key in standing.keys() - answers.keys():
            self.notes["answers"][key] = {name: standing[key][name] for name in ("names", "meaning")}
        for key, note in standing.items():
            self.notes["answers"][key]["askers"] = note.get("askers", {})
            if is_used(note, askers):  # LangGraph would give it to the task's next question too.
                answers.pop(key, None)
        update = await self._edit.settle(standing, notes_in(self.notes))
        command = dataclasses.replace(given or Command(), update=update)
        if not is_in_reach:
            answers = {}
        is_bare = answers and answer is not None and not by_id
        # A repeat goes by id all the same, or the next to ask could get it.
        if is_bare and await self._may_get_a_new_id(shown[0]) and not await self._answered(shown[0].id):
            return command
        answers = {
            key: mcp_answers.with_worded_keys(self._waiting[key].value, one) for key, one in answers.items()
        }
        # By id: LangGraph keeps a bare answer until the step ends, and gives it to later requests too.
        # Only a request from before an edit has no id that LangGraph knows.
        resume = answers.get(self._snapshot.config["configurable"]["checkpoint_id"], answers or None)
        command = dataclasses.replace(command, resume=resume)
        return command if answers or command.update or command.goto else None

    async def _may_get_a_new_id(self, pause: Interrupt) -> bool:
        """Whether an owner that may start afresh asked it. It could not be answered by id."""
        session = self._session
        is_ours = self._is_at_approval or approvals.is_from_an_owner(pause.value)
        if is_ours or not any(map(may_start_afresh, session.settings.agents.values())):
            return False
        if session.turn.is_of_first_release:  # It did not save who asked, or what.
            return not approvals.action_names(pause.value)
        saved = await saved_in_this_batch(session)
        return any(pause.id in one.get("patch", {}).get("unstable_ids", ()) for one in saved.outcomes)

    async def _reaches(self, cleared: ClearedRequest) -> bool:
        """Whether to pass on an answer to a request from before an edit. Its update may have been made already."""
        for key in cleared.earlier_ids:
            if earlier := await self._answered(key):
                self._edit.compare_with(earlier["answers"][key])
        # A tool that has had it may have ended, and the next one to ask would get it.
        return cleared.comes_first and (self._is_at_approval or not await self._answered(cleared.stand_in.id))

    async def _check_not_answered(self, answers: Mapping[str, Any]) -> None:
        """A named checkpoint shows answered requests too. At an old one, LangGraph would repeat what followed."""
        for key in answers:
            if (earlier := await self._answered(key)) is None:
                continue
            if not self._is_latest:
                raise InputError(approvals.ANSWERED_AT_THIS_CHECKPOINT)
            self._edit.compare_with(earlier["answers"][key])

    async def _passed_on(self, given: Command[Any]) -> Command[Any]:
        """An answer on which LangGraph or the approval node has the last word. Earlier answers stand as they did."""
        self.notes |= handed_on(self._last)
        return dataclasses.replace(given, update=await self._edit.settle({}, {}))

    def _standing(self, answers: Mapping[str, Any], askers: Askers) -> dict[str, Note]:
        """The answers that won their claim and whose run then broke off. They may have been acted on."""
        is_fork = self._is_addressed and not (answers and self._is_latest)
        holder = None if self._last is None or is_fork else self._last.holder
        standing = {}
        for key, first in holder["answers"].items() if holder else ():
            if key not in self._waiting:
                continue
            if key not in answers or means(answers[key], first):
                standing[key] = first
            elif is_final(first, self._last, askers):
                raise InputError(_OTHER_ANSWER_WON)
        return standing

    def _note(self, answers: Mapping[str, Any], askers: Askers) -> None:
        self.notes |= {"run_id": self._session.run_id, "turn": self._turn_number}
        for key, answer in answers.items():
            self.notes["answers"][key] = note_of(self._waiting[key], answer, askers, self._is_at_approval)

    @property
    def _is_addressed(self) -> bool:
        return bool(self._arrival.config["configurable"].get("checkpoint_id"))

    async def _by_id(self, answers: Mapping[str, Any]) -> dict[str, Any] | None:
        """The answers that are not repeats, or `None` where LangGraph or the approval node has the last word."""
        if not answers:
            return None
        spent = answers.keys() - self._waiting.keys()
        for key in spent:
            if (earlier := await self._answered(key)) is None:
                raise InputError(
                    f"This thread is not waiting for the request {key}, so the answer was not used. It may have "
                    'been cancelled. show(...)["waiting_for"] lists the open ones.'
                )
            if not self._is_latest:
                raise InputError(approvals.ANSWERED_AT_THIS_CHECKPOINT)
            self._take_as_repeat(answers[key], earlier["answers"][key])
            await self._note_repeat(key)
            if self._snapshot.tasks and not self._waiting and earlier.get("turn") != self._turn_number:
                raise InputError(
                    "This answer was used in an earlier turn, so this call did nothing. A later turn has not "
                    "ended. If no process is running it, resume it with None."
                )
        new = {key: value for key, value in answers.items() if key not in spent}
        # With no answer at all, LangGraph would fork a named checkpoint and drop the answers that it holds.
        return None if self._is_addressed and not new else new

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
        is_this_turns = earlier is not None and earlier.get("turn") == self._turn_number
        for first in earlier["answers"].values() if earlier else ():
            if is_this_turns or means(answer, first):
                self._take_as_repeat(answer, first)
        return {}

    def _take_as_repeat(self, answer: Any, first: Note) -> None:
        if not means(answer, first):
            raise InputError(_OTHER_ANSWER_WON)
        self._edit.compare_with(first)

    async def _note_repeat(self, key: str) -> None:
        """Several callers may give a request the same answer, each with an edit of their own."""
        if not self._edit.is_new:
            return
        self.notes["repeats"][key] = {}
        claims = Claims(self._arrival.checkpoints)
        for number in range(self._last.number if self._last else 0, 0, -1):
            if (claim := await claims.get(number)) and claim.holder:
                self._edit.compare_with(notes_in(claim.holder).get(key, {}))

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
