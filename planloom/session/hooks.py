"""Runs one kind of hook on the app's state, as `create_agent` would."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage
from langgraph.config import get_config
from langgraph.types import Command

from planloom.adapter.run_config import as_current
from planloom.adapter.state_access import with_state_access
from planloom.adapter.task_calls import start_at
from planloom.calls.effects import pack, unpack
from planloom.calls.middleware import Hook, call_hook
from planloom.calls.refusals import JUMPS
from planloom.errors import ConfigurationError
from planloom.session.journal import Journal, TurnEndedError
from planloom.session.session import Session


async def run_hooks(
    session: Session,
    name: Hook,
    journal: Journal,
    chain: Sequence[AgentMiddleware[Any, Any, Any]] | None = None,
) -> str | None:
    """Write each hook's update to `journal`. Gives where one of them jumps to, if one does."""
    for middleware in session.settings.middleware.in_order(name) if chain is None else chain:
        async with journal.one_hook_at_a_time.hold(session.driver):
            state = journal.state_for_a_hook()
            pairs = list(zip(journal.messages, state["messages"], strict=True))
            with state_access(journal):
                update = await call_hook(middleware, name, state, session.driver, session.runtime)
            if edited_in_place := [given for old, given in pairs if given != old]:
                journal.write({"messages": edited_in_place})
            if isinstance(update, Command) and not (update.goto or update.graph):
                update = update.update
            if not isinstance(update, dict | None):
                raise ConfigurationError(
                    f"{middleware.name}.{name} must return a dict or None, not {update!r}."
                )
            journal.write(update or {})
        if jump := (update or {}).get("jump_to"):
            if jump not in JUMPS[name]:
                raise ConfigurationError(
                    f"{middleware.name}.{name} jumped to {jump!r}, which Planloom cannot do."
                )
            return str(jump)
    return None


def state_access(journal: Journal) -> contextlib.AbstractContextManager[None]:
    if not journal.app.keys:
        return contextlib.nullcontext()
    return as_current(with_state_access(get_config(), journal.app.keys, journal.values.get, journal.write))


def ended_by_hook(journal: Journal) -> TurnEndedError:
    last = journal.last_new_message()  # An older one would be the answer to an earlier request.
    return TurnEndedError((isinstance(last, AIMessage) and last.text) or "Middleware ended the turn.")


async def saved(session: Session, name: str, work: Callable[[], Awaitable[Any]]) -> tuple[Any, bool]:
    """Do `work` once, although a pause or an error later in the node makes the node start again.

    Gives its result, and whether that comes from an earlier start.
    """
    if session.checkpoints is None:
        return await work(), False
    fresh: list[Any] = []

    async def packed() -> dict[str, str]:  # Packed, or LangGraph would stream the messages in it.
        fresh.append(await work())
        return {"saved": pack(fresh[0])}

    session.journal.saved_steps += 1
    result = await session.driver.wait(
        start_at(session.journal.saved_steps - 1, name, packed, session.driver)
    )
    return (fresh[0], False) if fresh else (unpack(result["saved"]), True)
