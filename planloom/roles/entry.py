"""Takes an environment's input before LangGraph saves it, so that no class of ours reaches a checkpoint."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langgraph.channels import EphemeralValue
from pydantic import ValidationError

from planloom.errors import InputError
from planloom.roles.message import Message
from planloom.tasks.spelling import suggest


def entry(names: Collection[str], plain_to: Sequence[str]) -> EphemeralValue[Any]:
    """The input channel for roles of these `names`. A plain request is addressed `plain_to`."""

    # LangGraph rebuilds a channel from its class alone, so the class has to hold the names.
    class Entry(EphemeralValue[Any]):
        def update(self, values: Sequence[Any]) -> bool:
            return super().update([_read(value, names, plain_to) for value in values])

    return Entry(dict)


def misaddressed(message: Message, names: Collection[str]) -> str | None:
    for name in message.send_to:
        if name not in names:
            return (
                f"a message is addressed to {name!r}, which is no role here; {suggest(name, names, 'roles')}"
            )
    return None


def _read(given: Any, names: Collection[str], plain_to: Sequence[str]) -> dict[str, Any]:
    if isinstance(given, Mapping) and ("messages" in given or not given):  # LangGraph draws a graph with {}.
        given = given.get("messages") or []
    elif isinstance(given, Mapping) and "content" not in given:
        raise InputError(
            f'The input must be a text, a Message or {{"messages": ...}}, not the keys {list(given)}.'
        )
    news: list[Message] = []
    chat: list[BaseMessage] = []
    for message in map(_message, given if isinstance(given, list) else [given]):
        if isinstance(message, Message):
            if not plain_to and (fault := misaddressed(message, names)):
                raise InputError(f"The input cannot be used: {fault}")
            news.append(message)
            chat.append(HumanMessage(message.content))
            continue
        chat.append(message)
        if isinstance(message, AIMessage):  # In a conversation, what came before has had its answer.
            news.clear()
        elif isinstance(message, HumanMessage):
            news.append(Message(str(message.text), send_to=plain_to))
    if any(not message.content.strip() for message in news):
        raise InputError("The request is empty.")
    return {"messages": chat, "incoming": [message.model_dump() for message in news]}


def _message(given: Any) -> Message | BaseMessage:
    try:
        if isinstance(given, Message) or (isinstance(given, Mapping) and not given.keys() & {"role", "type"}):
            return Message.model_validate(given)
        return convert_to_messages([given])[0]
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
        raise InputError(f"A message cannot be read: {'; '.join(faults)}") from None
    except (ValueError, NotImplementedError, TypeError, KeyError) as error:
        raise InputError(f"A message cannot be read: {str(error).splitlines()[0]}") from None
