"""Marks what a provider should cache. Anthropic and Bedrock cache nothing without marks; others need none."""

import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, SystemMessage, ToolMessage

from planloom.providers.clients import is_a

# Bedrock refuses a mark for any other model.
_CACHED_ON_BEDROCK = re.compile(
    r"anthropic\.claude-(?!v\d|instant|3-(?:haiku|sonnet|opus|5-sonnet))"
    r"|amazon\.nova-(?:\d+-)?(?:micro|lite|pro|premier)"
)


def takes_marks(model: Any) -> bool:
    """Whether one chat model needs marks to cache, and its user has not turned them off."""
    if is_a(model, "ChatAnthropic") or _CACHED_ON_BEDROCK.search(_bedrock_id(model)):
        return (model.metadata or {}).get("cache_marks") is not False
    return False


def with_cache_marks(model: Any, messages: Sequence[BaseMessage], *, grows: bool = True) -> list[BaseMessage]:
    """Copies of `messages` for one chat model, marked at the end of the system prompt and of the whole.

    Writing to the cache costs extra, so the end is marked only if the conversation `grows`: if a later
    prompt will begin with this one. The end of the previous prompt is marked too, since a provider looks
    only 20 blocks back from a mark for what it has cached.
    """
    marked = list(messages)
    if not takes_marks(model) or has_marks([message.content for message in messages]):
        return marked
    front = next((at for at, message in enumerate(marked) if not isinstance(message, SystemMessage)), 0)
    places = {front - 1}
    if grows:
        last_reply = max(
            (at for at, message in enumerate(marked) if isinstance(message, AIMessage)), default=0
        )
        places |= {last_reply - 1, len(marked) - 1}
    for place in places - {-1}:
        if _takes_a_mark_after(model, messages[: place + 1]):
            marked[place] = _marked(model, marked[place])
    return marked


def has_marks(value: Any) -> bool:
    """Whether the user has placed marks in `value`. A request may hold only four, so none are then added."""
    if isinstance(value, dict):
        return "cache_control" in value or "cachePoint" in value or has_marks(list(value.values()))
    return isinstance(value, list | tuple) and any(map(has_marks, value))


def mark_in(system: Any) -> dict[str, Any] | None:
    """The last mark that the user has placed in a system message."""
    blocks = system.content if isinstance(system, SystemMessage) else ()
    marks = [
        {key: block[key]}
        for block in blocks
        for key in ("cache_control", "cachePoint")
        if isinstance(block, dict) and key in block
    ]
    return marks[-1] if marks else None


def with_system_mark(messages: Sequence[AnyMessage], mark: dict[str, Any] | None) -> Sequence[AnyMessage]:
    """The user's instructions are a part of a longer system message, so their mark goes at the end of that."""
    if not (mark and messages and isinstance(messages[0], SystemMessage)) or has_marks(messages[0].content):
        return messages
    text = {"type": "text", "text": str(messages[0].text)}
    return [SystemMessage([text, mark] if "cachePoint" in mark else [text | mark]), *messages[1:]]


def _bedrock_id(model: Any) -> str:
    if not is_a(model, "ChatBedrockConverse", "ChatBedrock"):
        return ""
    return str(model.base_model_id or model.model_id).lower()


def _uses_converse(model: Any) -> bool:
    return is_a(model, "ChatBedrockConverse") or getattr(model, "beta_use_converse_api", False)


def _takes_a_mark_after(model: Any, messages: Sequence[BaseMessage]) -> bool:
    """Nova, and Claude through Bedrock's older API, take no mark in a turn that holds a tool's result."""
    if is_a(model, "ChatAnthropic") or (_uses_converse(model) and "anthropic" in _bedrock_id(model)):
        return True
    for message in reversed(messages):
        if isinstance(message, AIMessage | ToolMessage):
            return isinstance(message, AIMessage)
    return True


def _marked(model: Any, message: BaseMessage) -> BaseMessage:
    """Mark the last block of text: a mark on an empty block, or after some kinds of file, is refused."""
    given = [message.content] if isinstance(message.content, str) else message.content
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in given]
    texts = [at for at, block in enumerate(blocks) if block.get("type") == "text" and block["text"].strip()]
    if not texts:
        return message
    if _uses_converse(model):
        blocks.insert(texts[-1] + 1, {"cachePoint": {"type": "default"}})
    else:
        blocks[texts[-1]] = blocks[texts[-1]] | {"cache_control": {"type": "ephemeral"}}
    return message.model_copy(update={"content": blocks})
