"""Checks an environment's input and makes it plain data, before LangGraph saves it in a checkpoint."""

from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from pydantic import ValidationError

from planloom.errors import InputError
from planloom.roles.message import Message, address_problem


def read_input(given: Any, role_names: Collection[str], solo_role: str | None) -> dict[str, Any]:
    """The input of an environment, as plain data.

    Args:
        given: What the caller passed.
        role_names: The roles that a `Message` may be addressed to.
        solo_role: The name of a role that runs by itself. Plain requests are addressed to it, and a `Message`
            may then name roles that are elsewhere.
    """
    if isinstance(given, Mapping) and ("messages" in given or not given):  # LangGraph draws a graph with {}.
        given = given.get("messages") or []
    elif isinstance(given, Mapping) and "content" not in given:
        raise InputError(
            f'The input must be a text, a Message or {{"messages": ...}}, not the keys {list(given)}.'
        )
    requests: list[Message] = []
    chat: list[BaseMessage] = []
    for message in map(_read_message, given if isinstance(given, list) else [given]):
        if isinstance(message, Message):
            if solo_role is None and (fault := address_problem(message.send_to, role_names)):
                raise InputError(f"The input cannot be used: {fault}")
            requests.append(message)
            chat.append(HumanMessage(message.content))
            continue
        chat.append(message)
        if isinstance(message, AIMessage):  # The requests before an AI message are already answered.
            requests.clear()
        elif isinstance(message, HumanMessage):
            requests.append(Message(str(message.text), send_to=solo_role))
    if any(not message.content.strip() for message in requests):
        raise InputError("The request is empty.")
    return {"messages": chat, "incoming": [message.model_dump() for message in requests]}


def _read_message(given: Any) -> Message | BaseMessage:
    try:
        if isinstance(given, Message) or (isinstance(given, Mapping) and not given.keys() & {"role", "type"}):
            return Message.model_validate(given)
        return convert_to_messages([given])[0]
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
        raise InputError(f"A message cannot be read: {'; '.join(faults)}") from None
    except (ValueError, NotImplementedError, TypeError, KeyError) as error:
        raise InputError(f"A message cannot be read: {str(error).splitlines()[0]}") from None
