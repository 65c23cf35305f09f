"""The part of an input that is the app's own: its keys of the state, and a front end's tool results."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import HumanMessage, ToolMessage, convert_to_messages
from pydantic import BaseModel

from planloom.graphs.entry import read_input
from planloom.session.journal import GO_ON
from planloom.session.settings import Settings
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
        return _with_own(read_input(given), own)
    start = read_input({**given, "messages": [*given["messages"], HumanMessage(GO_ON)]})
    return _with_own(start, own) | {"messages": start["messages"][:-1]}


def _with_own(start: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """The request notes which keys it sets, so that an unfinished turn's writes do not land on top of them."""
    request = Turn(start["turn"]).incoming or {}
    return start | own | ({"turn": Turn.arrived(request | {"app_keys": sorted(own)})} if own else {})


def _holds_only_results(messages: Any) -> bool:
    """A front end that has run a call sends back its result, and no new request."""
    try:
        read = convert_to_messages(messages) if isinstance(messages, list) else []
    except (ValueError, NotImplementedError, TypeError, KeyError):
        return False  # `read_input` says what is wrong.
    return bool(read) and isinstance(read[-1], ToolMessage) and not any(one.type == "human" for one in read)
