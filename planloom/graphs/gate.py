"""What happens to an input before it touches a saved thread.

Once LangGraph has saved an input, a new request has cancelled the pause and an answer has been given. So
whatever would be refused is refused here, and callers who answer or resume take turns.
"""

import contextlib
import copy
import dataclasses
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NoReturn, cast

from langgraph.types import Command, Interrupt, StateSnapshot

from planloom.adapter.claims import Claim, Claims
from planloom.adapter.input_writes import OpenStep
from planloom.adapter.start_channel import Arrival
from planloom.errors import InputError
from planloom.graphs.answer_edits import Note, save_lost_edit
from planloom.graphs.answer_notes import handed_on
from planloom.graphs.app_input import with_app_input
from planloom.graphs.delivery import Delivery, session_at
from planloom.graphs.edit_checks import check_edit, strands_a_plan
from planloom.graphs.edited_pauses import request_before_the_edit
from planloom.graphs.entry import REDO
from planloom.graphs.lease import lease, start_watching
from planloom.nodes.planner import planner
from planloom.planners.llm import LLMPlanner
from planloom.session.settings import Settings
from planloom.state.admission import is_unfinished
from planloom.state.agent_state import AgentState, applied, current_tasks

_LOOK_AGAIN_SECONDS = 0.05


@dataclasses.dataclass(frozen=True)
class Gate:
    settings: Settings

    def __call__(self, arrival: Arrival) -> contextlib.AbstractAsyncContextManager[Any]:
        return _admit(self.settings, arrival)

    async def before_edit(self, arrival: Arrival) -> None:
        await save_lost_edit(arrival, await Claims(arrival.checkpoints).last_held(), unless=arrival.given)

    def check_edit(self, snapshot: StateSnapshot, values: Any, as_node: str | None) -> None:
        update = values if isinstance(values, Command) else Command(update=values)
        check_edit(snapshot, update, as_node)

    def must_start_again(self, snapshot: StateSnapshot) -> bool:
        return strands_a_plan(snapshot)


@contextlib.asynccontextmanager
async def _admit(settings: Settings, arrival: Arrival) -> AsyncIterator[Any]:
    if arrival.given is not None and not isinstance(arrival.given, Command):
        await _check_request(settings, arrival)
        async with _announced(Claims(arrival.checkpoints)):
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
        check_edit(snapshot, arrival.given, None)
        has_paused_again = _has_paused_again(last, snapshot)
        if cleared := await request_before_the_edit(settings, arrival, snapshot):
            snapshot = snapshot._replace(interrupts=(cleared.stand_in,))
        shown = snapshot.interrupts if shown is None else shown
        if has_paused_again or watch.is_free(last):
            recovered = await save_lost_edit(arrival, last) or recovered
            step = await OpenStep.at(arrival, snapshot.config)
            delivery = Delivery(settings, step, snapshot, last)
            given = await delivery.checked(shown, recovered, cleared)
            async with lease(claims, last, delivery.notes) as is_held:
                if is_held:
                    if "approval" not in snapshot.next:  # That node asks once a step.
                        await step.withdraw_bare_answer()
                    yield given
                    return
        await arrival.checkpoints.driver.sleep(_LOOK_AGAIN_SECONDS)


@contextlib.asynccontextmanager
async def _announced(claims: Claims) -> AsyncIterator[None]:
    """Keep late answers from resuming a new request's turn while it runs. The request itself waits for nobody.

    A thread that nobody has answered or resumed gets no late answer, and is spared the writes.
    """
    while (last := await claims.last_held()) is not None and last.holder is not None:
        if not (await start_watching(claims.thread.driver)).is_free(last):
            break  # That claim keeps them out, and must not end with this request.
        # The last answers stand, in case this request is never saved.
        async with lease(claims, last, last.holder | handed_on(last)) as is_held:
            if is_held:
                yield
                return
    yield


async def _snapshot(arrival: Arrival) -> StateSnapshot:
    found: StateSnapshot = await arrival.checkpoints.driver.method(arrival.graph, "get_state", arrival.config)
    return found


def _has_paused_again(last: Claim | None, snapshot: StateSnapshot) -> bool:
    """A new request is saved a moment before its run ends, and the answer need not wait for that."""
    if last is None or last.holder is None:
        return False
    return any(pause.id not in last.holder["waiting"] for pause in snapshot.interrupts)


async def _check_request(settings: Settings, arrival: Arrival) -> None:
    """Rehearse the opening of the turn, up to where a planner would be asked, if there is a turn to lose.

    A redo has one even after a run's end: once it is saved, the thread counts as running, and none can follow it.
    """
    snapshot = await _snapshot(arrival)
    if not snapshot.tasks:
        if not (isinstance(arrival.given, Mapping) and arrival.given.keys() == {REDO}):
            return
        _check_nothing_waits(cast(AgentState, snapshot.values))
    if await save_lost_edit(arrival, await Claims(arrival.checkpoints).last_held()):
        snapshot = await _snapshot(arrival)
    rehearsal = copy.copy(settings)
    if _can_plan(settings):  # Else the planner asks nobody, and says why it cannot.
        rehearsal.planner = _EndOfRehearsal()
    session = session_at(rehearsal, arrival, cast(AgentState, snapshot.values))
    if session.run_id and session.run_id == (snapshot.metadata or {}).get("run_id"):
        return  # LangGraph takes an input that a server sends again for a resume.
    state = applied(session.state, with_app_input(settings, arrival.given))
    with contextlib.suppress(_RequestIsSoundError):
        await planner(dataclasses.replace(session, state=state))


def _check_nothing_waits(ended: AgentState) -> None:
    if left := next(filter(is_unfinished, current_tasks(ended)), None):
        raise InputError(
            f"An edit left task {left['id']!r} {left['status']} after the run had ended. Before you redo a "
            "task, set that one's status to 'deleted', or to 'skipped' if you mean to redo it too."
        )


def _can_plan(settings: Settings) -> bool:
    own = settings.planner
    return type(own) is not LLMPlanner or own.model is not None or settings.models.get("planner") is not None


class _RequestIsSoundError(Exception):
    pass


class _EndOfRehearsal:
    def create_plan(self, *_: Any) -> NoReturn:
        raise _RequestIsSoundError
