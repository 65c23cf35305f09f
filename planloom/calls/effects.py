"""What a call does to the agent besides giving a result: it may write to the state, or end the turn.

Effects travel with a call's changes to the plan, under `updates`. So they are saved with its result and in its
`at_most_once` mark, and the tasks that wait for the call start only once they have been applied.
"""

import base64
import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send
from typing_extensions import TypedDict

_KEY = "effects"
_SERIALIZER = JsonPlusSerializer()


class Effects(TypedDict, total=False):
    writes: list[tuple[str, Any]]
    handoff: dict[str, Any]
    """The `goto` and `update` of a `Command` for the parent graph."""
    answer: str
    """The result of a tool with `return_direct`."""


@dataclass(frozen=True)
class Powers:
    """What a tool's `Command` may do."""

    state_keys: Collection[str] = ()
    can_steer: bool = False
    """Whether it may hand over to the parent graph, and change the conversation."""


POWERS: ContextVar[Powers] = ContextVar("planloom_powers", default=Powers())  # noqa: B039


def pack(value: Any) -> str:
    """Anything that a checkpoint can hold, as text, which goes wherever JSON does."""
    kind, data = _SERIALIZER.dumps_typed(value)
    return f"{kind}:{base64.b64encode(data).decode()}"


def unpack(text: str) -> Any:
    kind, _, data = text.partition(":")
    return _SERIALIZER.loads_typed((kind, base64.b64decode(data)))


def as_update(effects: Effects) -> dict[str, Any]:
    return {_KEY: pack(effects)}


def changes_the_plan(update: Any) -> bool:
    return not (isinstance(update, Mapping) and _KEY in update)


def with_messages_changed(effects: Effects, change: Callable[[BaseMessage], list[BaseMessage]]) -> Effects:
    """With what `change` gives in place of each message that is written to the thread, or handed to the parent."""

    def in_place_of(given: Any) -> list[Any]:
        """The parent's key may hold anything, so what does not change keeps its form."""
        is_result = (
            isinstance(given, dict)
            and given.get("role") == "tool"
            and {"content", "tool_call_id"} <= given.keys()
        )
        [old] = convert_to_messages([given]) if is_result else [given]
        return new if isinstance(old, BaseMessage) and (new := change(old)) != [old] else [given]

    def changed(key: str, value: Any) -> Any:
        if key != "messages" or not isinstance(value, list):
            return value
        return [new for old in value for new in in_place_of(old)]

    def handed(value: Any) -> Any:
        """An update is state for the parent, and so is what a `Send` gives its node."""
        if isinstance(value, dict):
            return {key: changed(key, value[key]) for key in value}
        if isinstance(value, list):
            return [handed(one) if isinstance(one, Send) else one for one in value]
        if isinstance(value, Send):
            value = copy.copy(value)
            value.arg = handed(value.arg)
        return value

    effects = effects.copy()
    if "writes" in effects:
        effects["writes"] = [(key, changed(key, value)) for key, value in effects["writes"]]
    if "handoff" in effects:
        effects["handoff"] = {key: handed(value) for key, value in effects["handoff"].items()}
    return effects


def effects_in(updates: Iterable[Any]) -> Iterator[Effects]:
    return (unpack(update[_KEY]) for update in updates if not changes_the_plan(update))
