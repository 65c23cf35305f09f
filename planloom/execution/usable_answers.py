"""Whether the agent that resumes a thread could honour an answer. It may have other guards than the one that asked."""

from collections.abc import Iterator
from typing import Any

from planloom.adapter.tool_nodes import runnables_in
from planloom.execution.policy import may_ask, must_ask
from planloom.people import approvals
from planloom.session.session import Session
from planloom.session.settings import Settings, settings_of


def why_it_would_not_ask(session: Session, action: Any) -> str | None:
    """Why this agent's own guards would not show a person this action of an owner, if so."""
    settings = session.settings
    if action["name"] == approvals.UNKNOWN_OUTCOME:
        name = action["args"]["tool"]
        return None if name in settings.at_most_once else f"at_most_once does not name {name!r}"
    name = action["name"]
    if name in settings.tools and must_ask(session, settings.tools[name], action["args"]):
        return None
    return f"it does not guard this call to {name!r}"


def _guards_on_the_way(settings: Settings, owner: str, action: Any) -> Iterator[bool]:
    """For each nested Planloom agent that has this owner, whether it or one above it guards the action."""
    parts = (part for agent in settings.agents.values() for part in runnables_in(agent))
    for nested in filter(None, map(settings_of, parts)):
        if action["name"] == approvals.UNKNOWN_OUTCOME:
            guards = action["args"]["tool"] in nested.at_most_once
        else:
            guards = may_ask(nested, action["name"], action["args"])
        if owner in nested.agents:
            yield guards
        yield from (guards or below for below in _guards_on_the_way(nested, owner, action))


def why_answer_is_unusable(session: Session, asked: Any, answer: Any, *, at_approval: bool) -> str | None:
    """Why this agent could not honour `answer` to an open request, if so. With `None`, it is only resumed."""
    settings, names = session.settings, approvals.action_names(asked)
    if names and approvals.INSIDE_OWNER in asked:
        # The owner goes on from where it stands, and only a guard that asks again will find the answer.
        [action] = asked["action_requests"]
        if approvals.FROM_BELOW not in asked:
            return why_it_would_not_ask(session, action)
        # An agent that a function hides cannot be checked.
        guards = list(_guards_on_the_way(settings, asked[approvals.INSIDE_OWNER], action))
        return None if any(guards) or not guards else "its nested agent no longer guards this call"
    if not at_approval or answer is None:
        return None
    if not settings.asks_people:
        return "it has none of approve_plan, interrupt_on and at_most_once"
    requests = session.turn.approvals.distinct_requests
    for request, decision in zip(requests, approvals.decisions_in(answer, names), strict=False):
        name = request["tool"]
        if request["kind"] == "unknown" and name not in settings.at_most_once:
            return f"at_most_once does not name {name!r}"
        if decision["type"] != "reject" and name not in settings.tools:
            return f"it has no tool {name!r}"
    return None
