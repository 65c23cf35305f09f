"""The part of an input that is the app's own: its keys of the state, and a front end's tool results."""

import copy
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import HumanMessage, ToolMessage, convert_to_messages
from pydantic import BaseModel

from planloom.graphs.entry import read_input
from planloom.session.settings import Settings
from planloom.state.admission import GO_ON
from planloom.state.agent_state import turn_of
from planloom.state.app_state import AppState
from planloom.state.turn import Turn


def with_app_input(settings: Settings, given: Any) -> dict[str, Any]:
    if not (settings.like_create_agent or settings.app.keys):
        return read_input(given)
    if isinstance(given, BaseModel) or hasattr(given, "__dataclass_fields__"):
        given = vars(given)
    if not isinstance(given, Mapping):
        return read_input(given)
    own = {key: given[key] for key in settings.app.input_keys if key in given}
    if not (settings.like_create_agent and _holds_only_results(given.get("messages"))):
        return read_input(given) | own
    start = read_input({**given, "messages": [*given["messages"], HumanMessage(GO_ON)]})
    return start | own | {"messages": start["messages"][:-1]}


def with_its_writes_noted(app: AppState, start: dict[str, Any], state: Any) -> dict[str, Any]:
    """What an unfinished turn saved belongs beneath this request's writes, so the request notes them for the planner.

    `app_keys` are the keys that it sets. For those with a reducer, `app_writes` are its values, and `app_before` is
    what they held. It takes over the notes of a request that never got past the planner.
    """
    if state.get("status") != "running":
        return start
    unplanned = turn_of(state).incoming or {}
    own = app.keys & start.keys()
    merged = [key for key in sorted(own) if app.takes_overwrite(key)]
    written = unplanned.get("app_writes", {})
    # A copy, because a reducer may change the old value in place.
    before = {key: copy.copy(state[key]) for key in merged if key in state and key not in written}
    notes = {
        "app_keys": sorted(own.union(unplanned.get("app_keys", ()))),
        "app_writes": written | {key: [*written.get(key, ()), start[key]] for key in merged},
        "app_before": unplanned.get("app_before", {}) | before,
    }
    return start | {"turn": Turn.arrived((Turn(start["turn"]).incoming or {}) | notes)}


def _holds_only_results(messages: Any) -> bool:
    """A front end that has run a call sends back its result, and no new request."""
    try:
        read = convert_to_messages(messages) if isinstance(messages, list) else []
    except (ValueError, NotImplementedError, TypeError, KeyError):
        return False  # `read_input` says what is wrong.
    return bool(read) and isinstance(read[-1], ToolMessage) and not any(one.type == "human" for one in read)
