"""Keeps a call from being started twice in a turn.

A checkpoint is written when a call has ended, so it cannot say that one has started. A mark in the store can:
it is put, and acknowledged, before the call is made.
"""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp, GraphInterrupt, is_invalid_resume

from planloom.adapter import interrupts, run_config
from planloom.calls.iterators import Look
from planloom.calls.results import Returned
from planloom.calls.toolbox import PreparedTool
from planloom.execution.batch import Batch
from planloom.execution.doubt import may_have_acted
from planloom.execution.known_calls import SHOWN, call_digest, start_of
from planloom.execution.marks import Mark, Marks, StoreError
from planloom.execution.outcome import failed
from planloom.execution.policy import DELEGATION, Ask, Call, Deny, Reuse, decide_by_mark, mark_scope
from planloom.people.mcp_answers import questions_in
from planloom.plans.earlier_calls import ADDED_AFTER, completed_in
from planloom.plans.plan import plain
from planloom.runtime.driver import Driver
from planloom.state.turn import Request
from planloom.tasks.records import top_id
from planloom.tasks.values import as_json, digest, shorten

Invoke = Callable[[], Awaitable[Returned]]


class UnknownOutcomeError(GraphBubbleUp):
    """The call was started and nobody knows how it ended, so a person has to say what happens next."""

    def __init__(self, request: Request) -> None:
        self.request = request


class EqualCallPausedError(GraphBubbleUp):
    """An equal call has paused midway to ask a person. In a later batch, this one gets its result."""


NOT_BESIDE_AN_EQUAL_CALL = "not started (at_most_once): an equal call is waiting for a person"


class Unended:
    """The started calls whose end nobody has seen. A hook with a time limit cancels one, or stops waiting for it."""

    def __init__(self) -> None:
        self._running: list[Request] = []
        self._cancelled: list[Request] = []

    @contextlib.contextmanager
    def during(self, question: Request) -> Iterator[None]:
        self._running.append(question)
        try:
            yield
        except asyncio.CancelledError:
            self._cancelled.append(question)
            raise
        finally:
            self._running.remove(question)

    @property
    def questions(self) -> list[Request]:
        return [*self._running, *self._cancelled]

    def replaced_by(self, name: str, tool: PreparedTool | None) -> list[Request]:
        """Those whose place a call of this tool would take, though they may have acted.

        Beside one that still runs, a hook may look something up, or make another part of that call.
        """
        may_act = tool is None or tool.side_effects is not False
        return self._cancelled or [
            running for running in self._running if may_act and running["tool"] != name
        ]


def as_raised(error: StoreError) -> Exception:
    """The store's own error, unless an agent above would take that for its owner's failure."""
    return error.cause if DELEGATION.get() is None else error


def marks_for(batch: Batch, driver: Driver, call: Call, tool: PreparedTool, look: Look) -> Marks:
    keeper, within = mark_scope(batch, tool.name)
    turn_id = keeper.turn.id
    new = Mark(
        call=call_digest(keeper.turn, tool, look.unmasked),
        site=digest(within + call.path, call.place, tool.name, *_version(batch, call, turn_id)),
        args=look.seen,
        tool=tool.name,
        task=call.path,
        within=within,
        items=digest(*call.scope.items) if call.scope.items else "",
    )
    return Marks(dataclasses.replace(batch.session, driver=driver), str(turn_id), new)


def _version(batch: Batch, call: Call, turn_id: str | None) -> Iterator[Any]:
    """What may well give a task other arguments: a revision, planning it anew, or a nested agent's next request."""
    session = batch.session
    yield session.state.get("revisions", 0)
    if added_after := batch.scope.records[top_id(call.path)]["listing"].get(ADDED_AFTER):
        yield added_after
    if turn_id != batch.turn.id:  # An agent that saves nothing has a new turn at each resume.
        yield run_config.graph_run(session.config) if session.checkpoints is None else batch.turn.id


async def once(
    batch: Batch,
    driver: Driver,
    call: Call,
    tool: PreparedTool,
    look: Look,
    invoke: Invoke,
    writes: list[dict[str, Any]],
    unended: Unended,
    branch: dict[str, str] | None = None,
) -> Returned:
    """Make the call unless it was started before in this turn.

    `look` has the arguments that the tool gets, which a hook may have changed.
    `writes` is where `invoke` leaves what a failing tool wrote to the state. If it failed before a crash, they are
    put there from its mark.
    """
    marks = marks_for(batch, driver, call, tool, look)
    new = marks.new = dataclasses.replace(marks.new, branch=branch or {})
    async with batch.lock_for(new.call).hold(driver):
        last = await marks.claim()
        if last.call != new.call and _is_on_record(batch, call, last):
            last = new
        last = _unless_it_waits(batch, last, new)
        if last.state == "new":
            last = _if_expired(batch, last)
        elif last.site != new.site:  # Its changes to the plan were made by the task that called first.
            last = dataclasses.replace(last, updates=[])
        # What a person decided goes into the mark, because a revision drops the turn's decisions.
        is_settled = last.state != "started"
        match decide_by_mark(batch, last):
            case Ask(request):
                raise UnknownOutcomeError(request)
            case Reuse() | Deny() as verdict if last.call != new.call and last.items not in ("", new.items):
                await marks.clear_site()
                raise ToolException(_displaced(last, verdict))
            case Reuse(returned):
                if not is_settled:
                    await marks.put(state="done", starts=last.starts, result=returned.value)
                return returned
            case Deny(reason):
                if not is_settled:
                    await marks.put(state="failed", starts=last.starts, error=reason)
                writes[:] = writes or last.updates
                raise ToolException(reason)
        batch.stop.check_saves()
        batch.session.meter.reserve("tool_calls")
        started = await marks.put(state="started", starts=last.starts + 1)
        if not await marks.is_claim_held():
            raise UnknownOutcomeError(started.question)
        with unended.during(started.question):  # A hook's time may also run out as the end is being marked.
            return await _make(batch, marks, started, tool, invoke, writes)


def _batch_keys(batch: Batch, tool: str) -> list[str]:
    return [mark_scope(batch, tool)[0].key, batch.key]


def _unless_it_waits(batch: Batch, last: Mark, new: Mark) -> Mark:
    """The mark to go by. Nothing will end a call that paused midway in an earlier batch, so its outcome is unknown."""
    keepers, own = _batch_keys(batch, new.tool)
    if keepers not in last.paused_in:
        return dataclasses.replace(last, state="started") if last.paused_in else last
    # An owner's equal calls share a site, and on resume either may come first. One that starts afresh has new steps.
    is_beside = any(last.branch.get(step, part) != part for step, part in new.branch.items())
    if is_beside or last.site != new.site or new.call in batch.paused_calls:
        # A nested agent's next batch would start at once, unless the pause is its own.
        raise EqualCallPausedError if own in last.paused_in else ToolException(NOT_BESIDE_AN_EQUAL_CALL)
    return last


def _is_midway(pause: Exception) -> bool:
    """Whether a call may have acted before it paused, so that an equal one would act again.

    A tool's own code must be safe to start again. Its `@task` calls, its graphs and an MCP server need not be.
    """
    asked = pause.args[0] if isinstance(pause, GraphInterrupt) else ()
    return any(questions_in(one.value) for one in asked) or interrupts.has_begun_saved_work()


def _displaced(other: Mark, verdict: Reuse | Deny) -> str:
    """A person's answer about one item is not another's result. Nor is it leave to start what may be a correction."""
    ending = (
        f"gave {as_json(start_of(verdict.returned.value))}"
        if isinstance(verdict, Reuse)
        else "a person failed"
    )
    call = f"{other.tool}({shorten(as_json(other.args), SHOWN)})"
    return f"not started: an edit put this item in the place of {call}, which {ending}"


def _is_on_record(batch: Batch, call: Call, other: Mark) -> bool:
    """Whether the task knows how the other call at this site ended. Then no crash hid it: an edit moved the work."""
    made = completed_in(batch.scope.records[top_id(call.path)])
    return any(other.call in entry["keys"] for entry in made)


def _if_expired(batch: Batch, new: Mark) -> Mark:
    """A mark can expire while a person thinks. That they were asked shows that the call had started."""
    prefix = f"{new.question['key'].rpartition(':')[0]}:"
    asked = [
        int(key.removeprefix(prefix)) for key in batch.turn.approvals.decisions if key.startswith(prefix)
    ]
    return dataclasses.replace(new, state="started", starts=max(asked)) if asked else new


async def _make(
    batch: Batch,
    marks: Marks,
    started: Mark,
    tool: PreparedTool,
    invoke: Invoke,
    writes: list[dict[str, Any]],
) -> Returned:
    """Make the call, and mark how it ended."""
    starts = started.starts
    try:
        returned = await invoke()
    except Exception as error:
        if isinstance(error, GraphInterrupt) or is_invalid_resume(error):
            # The tool itself asked, and is resumed by being called again.
            paused_in = _batch_keys(batch, tool.name) if _is_midway(error) else []
            await marks.put(state="paused", starts=starts, paused_in=paused_in)
            batch.paused_calls.add(started.call)
        elif isinstance(error, GraphBubbleUp) and not isinstance(error.__context__, TimeoutError):
            pass  # The run is stopping, and the mark has the question asked when it goes on.
        elif may_have_acted(error, tool.tool):
            raise UnknownOutcomeError(started.question) from error
        else:
            await marks.put(
                state="failed", starts=starts, error=failed(error)["patch"]["error"], updates=writes
            )
        raise
    await marks.put(
        state="done",
        starts=starts,
        result=returned.value,
        text=returned.text,
        content=returned.content,
        updates=plain(returned.updates),
    )
    return returned
