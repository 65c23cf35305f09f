"""`before_agent` and `after_agent`, which run once around a turn.

They wrap the planner and the summarizer from outside, so a rehearsal of the planner runs none of them.
"""

from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

from planloom.adapter.call_events import CallEvents
from planloom.adapter.stream_readers import has_readers
from planloom.nodes.planner import planner
from planloom.nodes.summarizer import summarizer
from planloom.session.hooks import ended_by_hook, run_hooks, saved
from planloom.session.session import Session
from planloom.state.agent_state import Update, applied
from planloom.state.turn import Turn


async def opening_planner(session: Session) -> Update:
    journal = session.journal

    async def before_agent() -> tuple[Any, str | None]:
        own = journal.fork()
        jump = await run_hooks(session, "before_agent", own)
        return own.changes(), jump

    if session.settings.middleware.has("before_agent"):
        (changes, jump), _ = await saved(session, "before_agent", before_agent)
        journal.write(changes)
        if jump == "end":
            journal.turn |= Turn.stopped(ended_by_hook(journal).stop)
    return await planner(session.current())


async def closing_summarizer(session: Session) -> Update:
    update, journal = await summarizer(session), session.journal
    if session.turn.handoff is not None:  # The parent graph takes over, as it would from a tool-calling loop.
        return update
    journal.write({"messages": update.pop("messages", [])})
    ours = applied(session.state, update).items()
    journal.values |= {key: value for key, value in ours if key in update}
    # Code may have written the answer, or a notice after it, from results that no model hook has seen.
    await run_hooks(session, "after_model", journal, session.settings.middleware.answer_cleaners)
    await run_hooks(session, "after_agent", journal)
    await _announce_open_calls(session)
    return update


async def _announce_open_calls(session: Session) -> None:
    """Middleware may leave calls for the front end to run, and no reader has heard the model make them."""
    if not has_readers(session.config):
        return
    answered = set()
    for message in reversed(session.journal.messages):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif not isinstance(message, AIMessage):
            return
        else:
            for index, call in enumerate(message.tool_calls):
                if call["id"] not in answered:
                    await CallEvents(session.driver, session.config).called(str(message.id), call, index)
