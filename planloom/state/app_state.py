"""The keys that an app adds to the state: those of its `state_schema`, and of its middleware."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, NotRequired, Required, cast, get_args, get_origin

from langchain.agents.middleware import AgentState as LangChainState
from langchain.agents.middleware.types import OmitFromSchema
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, LastValue, UntrackedValue
from langgraph.graph import StateGraph
from typing_extensions import TypedDict, get_type_hints, is_typeddict

from planloom.errors import ConfigurationError
from planloom.state.agent_state import AgentInput, AgentOutput, AgentState

_EVERY_AGENTS = frozenset(LangChainState.__annotations__)


class AppState:
    """Where two schemas have the same key, the later one says how it is merged."""

    def __init__(self, schemas: Iterable[Any] = ()) -> None:
        self._fields: dict[str, Any] = {}
        for schema in schemas:
            self._fields |= _own_fields(schema)
        self.keys = frozenset(self._fields)
        self._channels = StateGraph(_typed_dict("App", self._fields)).channels if self._fields else {}
        self.input_keys = frozenset(self._shown("input"))

    def schemas(self) -> tuple[Any, Any, Any]:
        """The types of the graph's state, its input and its output."""
        if not self._fields:
            return AgentState, AgentInput, AgentOutput
        return (
            _extended(AgentState, self._fields),
            _extended(AgentInput, self._shown("input")),
            _extended(AgentOutput, self._shown("output")),
        )

    def merged(self, state: Mapping[str, Any], key: str, value: Any) -> Any:
        """What the key holds once `value` is written to it."""
        if self.keeps_last(key):
            return value
        channel = self._channels[key]
        # A copy, because a reducer may change the old value in place, and the graph will run it again.
        channel = channel.from_checkpoint(copy.copy(state[key])) if key in state else channel.copy()
        channel.update([value])
        return channel.get()

    def keeps_last(self, key: str) -> bool:
        """Whether the key has no reducer, and so takes one write in a step."""
        return key not in self._channels or isinstance(self._channels[key], LastValue | UntrackedValue)

    def takes_overwrite(self, key: str) -> bool:
        """Only a key with a reducer does. Any other channel, such as a `Topic`, would store the `Overwrite` itself."""
        return isinstance(self._channels.get(key), BinaryOperatorAggregate | DeltaChannel)

    def outlives_a_run(self, key: str) -> bool:
        return not isinstance(self._channels.get(key), UntrackedValue)

    def _shown(self, side: str) -> dict[str, Any]:
        return {
            key: hint
            for key, hint in self._fields.items()
            if not any(isinstance(mark, OmitFromSchema) and getattr(mark, side) for mark in _marks(hint))
        }


def _own_fields(schema: Any) -> dict[str, Any]:
    if not is_typeddict(schema):
        raise ConfigurationError(
            f"state_schema must be a TypedDict, such as a subclass of AgentState, not {schema!r}."
        )
    ours = get_type_hints(AgentState, include_extras=True)
    hints = get_type_hints(schema, include_extras=True)
    own = {key: hint for key, hint in hints.items() if key not in _EVERY_AGENTS and hint != ours.get(key)}
    if taken := sorted(own.keys() & ours.keys()):
        raise ConfigurationError(
            f"{schema.__name__} has the key {taken[0]!r}, which Planloom writes itself. Give it another name."
        )
    return own


def _marks(hint: Any) -> Iterator[Any]:
    if get_origin(hint) in (Required, NotRequired, Annotated):
        inner, *marks = get_args(hint)
        yield from marks
        yield from _marks(inner)


def _extended(base: type, fields: Mapping[str, Any]) -> Any:
    return _typed_dict(base.__name__, get_type_hints(base, include_extras=True) | dict(fields))


def _typed_dict(name: str, fields: Mapping[str, Any]) -> Any:
    return cast(Any, TypedDict)(name, dict(fields), total=False)
