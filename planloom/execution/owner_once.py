"""`at_most_once` for a call inside an owner, where a person is asked about an unknown outcome on the spot."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import ToolException
from langgraph.config import get_config

from planloom.adapter.interrupts import uncounted_call
from planloom.adapter.run_config import as_current, checkpoints_above
from planloom.adapter.task_calls import start_at
from planloom.calls.iterators import Look
from planloom.calls.results import Returned
from planloom.calls.toolbox import PreparedTool
from planloom.execution.at_most_once import (
    NOT_BESIDE_AN_EQUAL_CALL,
    EqualCallPausedError,
    Unended,
    UnknownOutcomeError,
    marks_for,
    once,
)
from planloom.execution.owner_guard import OwnerGuard
from planloom.execution.owner_outputs import for_the_mark
from planloom.execution.policy import Call, CallDeniedError, Deny
from planloom.options import Limits
from planloom.people import approvals
from planloom.people.approvals import Decision
from planloom.runtime.driver import Driver
from planloom.runtime.loose_ends import check_after_middleware
from planloom.runtime.meter import Meter
from planloom.state.turn import Request
from planloom.tasks.records import full
from planloom.tasks.values import digest

Invoke = Callable[[], Coroutine[Any, Any, Any]]


class ModelsCall(NamedTuple):
    """The call by an owner's model that middleware made the running one of."""

    name: str
    """It stays the same when the owner resumes."""
    node: RunnableConfig
    """The config of the tool node that runs it."""

    @property
    def branch(self) -> dict[str, str]:
        graphs = checkpoints_above(self.node)
        parts = [
            inner.removeprefix(outer).lstrip("|").partition("|")[0]
            for (outer, _), (inner, _) in itertools.pairwise(graphs)
        ]
        return {step: part for (_, step), part in zip(graphs, [*parts, self.name], strict=True)}


async def call_once(
    guard: OwnerGuard,
    tool: PreparedTool,
    look: Look,
    driver: Driver,
    as_output: Callable[[Returned], Any],
    invoke: Invoke,
    made_of: ModelsCall | None = None,
) -> Any:
    """Make the call, or give `as_output` of its known result if `at_most_once` says that it has been made.

    If the call that it is `made_of` paused on an unknown outcome, a new call may be the same one with a fresh id or
    time. So it starts only if a person lets that one run again.
    """
    if (keeper := guard.keeper_of(tool.name)) is None:
        return await invoke()
    outputs: list[Any] = []

    async def call() -> Returned:
        outputs.append(await invoke())
        return for_the_mark(outputs[-1])

    batch, own_place = copy.copy(keeper.batch), f"#{digest(look.unmasked)}"
    # A keeper that is an owner itself knows its tasks without the path to it.
    task = full({"id": guard.path.removeprefix(f"{keeper.above.path}/" if keeper.above else "")})
    origin, branch = (made_of.name, made_of.branch) if made_of else (own_place, None)
    places = [place for of, place in sorted(guard.questions.was_unknown_at) if of == origin]
    if own_place in places:
        guard.questions.was_unknown_at.discard((origin, own_place))
        places = []
    # The owner's calls are counted against the budgets as they start, and must not be counted here too.
    batch.session = dataclasses.replace(batch.session, meter=Meter(Limits(), {}))
    unended, can_pause = Unended(), guard.can_pause

    async def ask_if_unended(driver: Driver, next_tool: str | None) -> None:
        """What the owner's middleware says in the call's place is a guess. A resume brings the answer to the mark."""
        tools = batch.settings.tools
        for request in (
            unended.replaced_by(next_tool, tools.get(next_tool)) if next_tool else unended.questions
        ):
            if not can_pause:
                raise _cannot_ask(guard, tool)
            guard.questions.unknown_at.add((origin, own_place))
            await _settle(guard, tool, request, driver, made_of)

    check_after_middleware(ask_if_unended)
    while True:
        place = places.pop(0) if places else own_place
        here = Call(batch.scope, task, tool.name, look.seen, place)
        try:
            known = await once(
                batch, driver, here, tool, look, call, writes=[], unended=unended, branch=branch
            )
        except UnknownOutcomeError as unknown:
            request = unknown.request
        except EqualCallPausedError:  # An owner cannot be left for a later batch.
            raise ToolException(NOT_BESIDE_AN_EQUAL_CALL) from None
        except ToolException:
            if not outputs:
                raise
            return outputs[-1]  # The tool reported its failure in a message, which is for the owner.
        else:
            return outputs[-1] if outputs else as_output(known)
        if not can_pause:
            raise _cannot_ask(guard, tool)
        marks = marks_for(batch, driver, here, tool, look)
        is_own = request["digest"] == marks.new.call
        waiting = (origin, own_place if is_own else place)
        guard.questions.unknown_at.add(waiting)
        # Once the task has failed nobody is asked, or two refused calls in one node would take turns for ever.
        unanswered = {"type": "reject"} if guard.has_failed else None
        given = None if is_own else (guard.questions.just_decided(request) or unanswered)
        decision = given or await _settle(guard, tool, request, driver, made_of)
        guard.questions.unknown_at.discard(waiting)
        if is_own:
            places = []
            settled = batch.turn.approvals.calls_decided([(request, decision)])
            batch.turn = batch.session.after({"turn": settled}).turn
        elif decision["type"] == "approve":
            guard.questions.was_unknown_at.discard(waiting)
            await marks.clear_site()
        else:
            guard.denied = guard.denied or Deny(
                f"{tool.name} was not started (at_most_once): on resume {guard.owner} called it with other "
                "arguments, in place of a call that a person did not let run again"
            )
            raise CallDeniedError(guard.denied.reason, guard.denied.cause)


def _cannot_ask(guard: OwnerGuard, tool: PreparedTool) -> CallDeniedError:
    guard.denied = Deny(f"how {tool.name} ended is unknown, and {guard.owner} cannot pause to ask")
    return CallDeniedError(guard.denied.reason, guard.denied.cause)


async def _settle(
    guard: OwnerGuard, tool: PreparedTool, request: Request, driver: Driver, made_of: ModelsCall | None
) -> Decision:
    """Each question has a saved call of its own. A resume replays answers in order, and would reuse a leave.

    It belongs to the tool node, so that it has one id whether the call asks or the end of a hook around it does.
    """

    async def ask() -> Decision:
        return guard.ask(tool, request, is_saved=True)

    name, node = made_of or ("", get_config())
    position = int(digest(request["key"], name)[:8], 16)
    # A later resume does not ask, and must number the tool's `@task` calls alike.
    with as_current(node), uncounted_call():
        return await driver.wait(start_at(position, approvals.UNKNOWN_OUTCOME, ask, driver))
