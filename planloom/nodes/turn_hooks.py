"""`before_agent` and `after_agent`, which run once around a turn.

They wrap the planner and the summarizer from outside, so a rehearsal of the planner runs none of them.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from planloom.adapter.call_events import CallEvents
from planloom.adapter.stream_readers import has_readers
from planloom.calls.middleware import Hook
from planloom.nodes.planner import planner
from planloom.nodes.summarizer import summarizer
from planloom.session.hooks import ended_by_hook, run_hooks, saved
from planloom.session.session import Session
from planloom.state.agent_state import Update, applied
from planloom.state.turn import Turn


async def opening_planner(session: Session) -> Update:
    if await _run_each_once(session, "before_agent") == "end":
        session.journal.turn |= Turn.stopped(ended_by_hook(session.journal).stop)
    return await planner(session.current())


async def _run_each_once(session: Session, name: Hook) -> str | None:
    """As `run_hooks`, but a hook that has ended does not run again when a later one pauses or raises."""

    async def run(middleware: Any) -> tuple[Any, str | None]:
        own = session.journal.fork()
        jump = await run_hooks(session, name, own, [middleware])
        return own.changes(), jump

    for middleware in session.settings.middleware.in_order(name):
        (changes, jump), _ = await saved(session, name, functools.partial(run, middleware))
        session.journal.write(changes)
        if jump:
            return str(jump)
    return None


async def _summarized_once(session: Session) -> Update:
    """An `after_agent` hook may ask a person about the answer, and the answer must then stay the same."""
    journal = session.journal
    if not session.settings.middleware.has("after_agent"):
        return await summarizer(session)

    async def summarize() -> tuple[Update, Any, Any, Any]:
        before = session.meter.usage()
        update, used = await summarizer(session), session.meter.usage()
        spent = {key: used[key] - before.get(key, 0) for key in used if key != "seconds"}
        journal.write({"messages": update.pop("messages", [])})  # This gives the id that hooks know it by.
        return update, journal.changes(), journal.turn, spent

    (update, changes, turn, spent), is_replayed = await saved(session, "summarizer", summarize)
    journal.saved_steps = 1  # What was saved inside it is not counted on a resume.
    if is_replayed:
        journal.write(changes)
        journal.turn |= turn
        session.meter.add(spent)
    return dict(update)


async def closing_summarizer(session: Session) -> Update:
    update, journal = await _summarized_once(session), session.journal
    if session.turn.handoff is not None:  # The parent graph takes over, as it would from a tool-calling loop.
        return update
    journal.write({"messages": update.pop("messages", [])})
    ours = applied(session.state, update).items()
    journal.values |= {key: value for key, value in ours if key in update}
    # The input may end in an open call, such as that of a tool which passes its caller's messages on.
    open_before = list(_open_calls(journal.messages))
    # Code may have written the answer, or a notice after it, from results that no model hook has seen.
    await run_hooks(session, "after_model", journal, session.settings.middleware.answer_cleaners)
    await _run_each_once(session, "after_agent")
    open_calls = list(_open_calls(journal.messages))
    if has_readers(session.config):  # No reader has heard the model make them.
        for place in open_calls:
            await CallEvents(session.driver, session.config).called(*place)
    if update["status"] == "completed" and len(open_calls) > len(open_before):
        update |= {"status": "needs_input", "stop_reason": "needs_input"}
    return update


def _open_calls(messages: Sequence[AnyMessage]) -> Iterator[tuple[str, ToolCall, int]]:
    """The calls that middleware has left for a front end to run, each with its message's id and its index there."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif not isinstance(message, AIMessage):
            return
        else:
            for index, call in enumerate(message.tool_calls):
                if call["id"] not in answered:
                    yield str(message.id), call, index
