"""What the app's hooks and tools write during one visit to a node. It joins the node's own update at the end."""

import copy
import threading
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, RemoveMessage, convert_to_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite

from planloom.errors import ConfigurationError
from planloom.runtime.meter import BudgetSpentError
from planloom.runtime.slots import Slots
from planloom.state.admission import said_since
from planloom.state.app_state import AppState
from planloom.state.reducers import merge_messages
from planloom.state.turn import Stop, Turn, TurnChange
from planloom.tasks.values import digest

ENDED_BY_MIDDLEWARE = "ended_by_middleware"


class TurnEndedError(BudgetSpentError):
    """A hook jumped to the end. Like a spent budget, that ends the turn with what it has."""

    def __init__(self, words: str) -> None:
        Exception.__init__(self, words)
        self.stop = Stop(reason=ENDED_BY_MIDDLEWARE, detail=words)


class Journal:
    def __init__(self, app: AppState | None = None, state: Mapping[str, Any] | None = None) -> None:
        self.app = app or AppState()
        self.values: dict[str, Any] = dict(state or {})
        self.messages: list[AnyMessage] = self.values.pop("messages", [])
        self.first_values = dict(self.values)
        self.writes: list[tuple[str, Any]] = []
        self.own_writes: list[tuple[str, Any]] = []
        """Those of `writes` that came through this journal, and not through one that shares its keys."""
        self.turn = TurnChange()
        self.one_hook_at_a_time = Slots(1)
        """Hooks read a value and write the next, and those of parallel tasks would lose each other's writes."""
        self.saved_steps = 0
        self.opens_a_turn = False
        """The state's turn is then the last one, and what was said since its goal is the new request."""
        self._first_messages = self.messages
        self._lock = threading.Lock()

    @property
    def state(self) -> dict[str, Any]:
        """The state as the app sees it, with all that has been written so far."""
        return {**self.values, "messages": list(self.messages)}

    def state_for_a_hook(self) -> dict[str, Any]:
        """With copies of the messages. An edit of one in place would leave nothing to tell it from."""
        return {**self.values, "messages": [_copy_of(message) for message in self.messages]}

    @property
    def is_blank(self) -> bool:
        return self.messages is self._first_messages and not self.writes

    def aside(self, messages: Iterable[AnyMessage]) -> "Journal":
        """For a conversation that is not the thread's, such as a model step's. The other keys are shared."""
        other = Journal(self.app)
        other.values, other.writes, other._lock = self.values, self.writes, self._lock
        other.one_hook_at_a_time = self.one_hook_at_a_time
        other.write({"messages": list(messages)})
        return other

    def fork(self) -> "Journal":
        """A copy, whose writes go nowhere."""
        return Journal(self.app, {**self.values, "messages": self.messages})

    def write(self, update: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        with self._lock:
            for key, value in update.items() if isinstance(update, Mapping) else update:
                if key == "messages":
                    self.messages = merge_messages(self.messages, [_with_ids(value)])
                elif key in self.app.keys or key == "structured_response":
                    self.values[key] = self.app.merged(self.values, key, value)
                    self.writes.append((key, value))
                    self.own_writes.append((key, value))
                elif key != "jump_to":
                    raise ConfigurationError(
                        f"Middleware wrote {key!r}, which is not one of the app's keys. Declare it in state_schema."
                    )

    def write_first(self, writes: Iterable[tuple[str, Any]]) -> None:
        """Write to the app's keys as if nothing had been written yet, and then all that was."""
        later = self.writes
        self.values, self.writes, self.own_writes = dict(self.first_values), [], []
        self.write([*writes, *later])

    def last_new_message(self) -> AnyMessage | None:
        """The last message, if it was written or changed in this visit."""
        last = self.messages[-1] if self.messages else None
        # Two messages with the same words are equal if LangChain made up their ids.
        is_old = last is not None and any(one.id == last.id and one == last for one in self._first_messages)
        return None if is_old else last

    def new_request(self) -> str | None:
        """The request as it now stands, if a hook has changed it."""
        if self.messages is self._first_messages or self.ends_in_a_remark(self.messages):
            return None
        now = request_in(self.messages)
        return None if now == request_in(self._first_messages) else now

    def ends_in_a_remark(self, messages: Sequence[AnyMessage]) -> bool:
        """Whether the user's last message is one said since the request. Reworded by a hook, it is still no goal."""
        if self.opens_a_turn:
            return False
        last = next((one.id for one in reversed(messages) if isinstance(one, HumanMessage)), None)
        turn = Turn(self.first_values.get("turn") or TurnChange())
        return any(one.id == last for one in said_since(self._first_messages, turn))

    def changes(self) -> list[tuple[str, Any]]:
        """The writes for the graph. Hooks often return every message, and only those that changed are stored."""
        # LangGraph drops the writes that follow an `Overwrite` in one step, and refuses a second one.
        last = {key: Overwrite(self.values[key]) for key, value in self.writes if _overwrites(value)}
        last |= {key: value for key, value in self.writes if self.app.keeps_last(key)}
        writes = [(key, value) for key, value in self.writes if key not in last] + list(last.items())
        changed = [] if self.messages is self._first_messages else _diff(self._first_messages, self.messages)
        return [("messages", changed), *writes] if changed else writes


def conversation_in(messages: Sequence[AnyMessage], turn: Turn) -> list[AnyMessage]:
    """Prompts take this thread's calls from the record. Those that came with the input have none, and stay."""
    prefix = turn.call_prefix
    return [message for message in messages if not (message.id or "").startswith(prefix)]


def result_id(call_message_id: str, text: str) -> str:
    """The id of a result's message. It holds a digest of the text, which shows whether a hook has edited that."""
    return f"{call_message_id}-{digest(text)[:8]}"


def request_in(messages: Sequence[AnyMessage]) -> str | None:
    requests = (message for message in reversed(messages) if isinstance(message, HumanMessage))
    return next((str(message.text).strip() for message in requests), None)


def _overwrites(value: Any) -> bool:
    return isinstance(value, Overwrite) or (isinstance(value, dict) and value.keys() == {"__overwrite__"})


def _copy_of(message: AnyMessage) -> AnyMessage:
    """An artifact is shared, since it may be large."""
    own = {name: value for name, value in vars(message).items() if isinstance(value, list | dict)}
    own.pop("artifact", None)
    return message.model_copy(update=copy.deepcopy(own))


def _with_ids(given: Any) -> list[Any]:
    messages = convert_to_messages(given if isinstance(given, list) else [given] if given else [])
    return [one if one.id else one.model_copy(update={"id": str(uuid.uuid4())}) for one in messages]


def _diff(old: Sequence[AnyMessage], new: Sequence[AnyMessage]) -> list[Any]:
    before, ids = {message.id: message for message in old}, [message.id for message in new]
    kept = set(ids)
    if [name for name in before if name in kept] + [name for name in ids if name not in before] != ids:
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *new]
    removed = [RemoveMessage(str(name)) for name in before if name not in kept]
    return removed + [one for one in new if before.get(one.id) is not one and before.get(one.id) != one]
