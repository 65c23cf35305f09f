"""Takes the caller's input, before LangGraph saves it.

LangGraph stores a graph's input as it is and then merges it into the state. For a plan that would put our
classes in a checkpoint, hide duplicate ids, and write tonight's `t1` over last night's. So the channel that
receives the input turns it into plain JSON, sets it aside for the planner, and resets the turn's status.
"""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any, cast

from langchain_core.messages import BaseMessage, convert_to_messages
from pydantic import BaseModel

from planloom.errors import InputError
from planloom.plans.plan import plain
from planloom.session.session import CURRENT
from planloom.state.admission import NOTHING_TO_DO, incoming, is_unfinished
from planloom.state.agent_state import AgentState, turn_of
from planloom.state.turn import Turn
from planloom.tasks.records import has_a_turn
from planloom.tasks.values import clean_text, to_json

REDO = "redo"


def read_input(given: Any) -> dict[str, Any]:
    if isinstance(given, str | list | BaseMessage):
        given = {"messages": given}
    elif hasattr(given, "to_messages"):  # What a prompt template gives, in a chain.
        given = {"messages": given.to_messages()}
    elif isinstance(given, BaseModel) or hasattr(given, "__dataclass_fields__"):  # A parent graph's state.
        given = vars(given)
    if not isinstance(given, Mapping):
        raise InputError(
            f'The input must be a dict such as {{"messages": "..."}}, not {type(given).__name__}.'
        )
    start: dict[str, Any] = {"status": "running", "stop_reason": None, "revisions": 0}
    if given.keys() == {REDO}:
        return start | {"turn": Turn.arrived(incoming([]) | {REDO: str(given[REDO])})}
    inputs = to_json(given.get("inputs") or {})
    if not isinstance(inputs, dict):
        raise InputError(
            f"'inputs' must be a dict of names and values, not {type(given['inputs']).__name__}."
        )
    messages = _messages(given.get("messages"))
    request = incoming(messages, plain(_plan_in(given) or None))
    if not request["goal"] and request["plan"] is None:
        _refuse_a_slip(given, messages)
    turn = Turn.arrived(request)
    return start | {"inputs": inputs, "turn": turn} | ({"messages": messages} if messages else {})


def _plan_in(given: Mapping[str, Any]) -> Any:
    """A tool or a hook may pass on its agent's whole state. The tasks that are under way there are no plan."""
    context, caller = given.get("tasks_context"), CURRENT.get()
    turn_id = turn_of(cast(AgentState, given)).id if isinstance(given.get("turn"), Mapping) else None
    if not (caller and turn_id and turn_id == caller.turn.id and isinstance(context, Mapping)):
        return context
    tasks = context.get("tasks") or ()
    if not any(map(is_unfinished, filter(has_a_turn, tasks))):
        return context
    return {**context, "tasks": [task for task in tasks if not has_a_turn(task)]}


def _refuse_a_slip(given: Mapping[str, Any], messages: Sequence[BaseMessage]) -> None:
    """Once saved, an input cancels what the thread waits for. Only an empty one may mean "run the state's tasks"."""
    if REDO in given:
        raise InputError(
            f"{REDO!r} must be the input's only key. Change other state with update_state first."
        )
    if unread := [str(key) for key in given if key not in AgentState.__annotations__]:
        raise InputError(
            f"{NOTHING_TO_DO} The input's other keys ({', '.join(unread)}) are not read. "
            "To answer a paused run, pass Command(resume=...)."
        )
    if messages or given.get("messages") == "":
        raise InputError(NOTHING_TO_DO)


def _messages(given: Any) -> list[BaseMessage]:
    if not given:
        return []
    try:
        is_many = isinstance(given, list) or (isinstance(given, tuple) and not isinstance(given[0], str))
        messages = convert_to_messages(given if is_many else [given])
    except (ValueError, NotImplementedError, TypeError, KeyError) as error:
        raise InputError(f"'messages' cannot be read: {str(error).splitlines()[0]}") from None
    return [
        message.model_copy(
            update={
                "id": message.id or str(uuid.uuid4()),
                "content": clean_text(message.content)
                if isinstance(message.content, str)
                else message.content,
            }
        )
        for message in messages
    ]
