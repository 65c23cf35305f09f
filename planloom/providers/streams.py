"""Notices a streamed reply that is not whole, which LangChain would hand over as if it were.

Any call is streamed when the run is, with `stream_mode="messages"`.
"""

from collections import deque
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, AIMessageChunk, InvalidToolCall, ToolCallChunk

from planloom.providers import lenient_json
from planloom.providers.clients import ModelSet, chat_models, is_a
from planloom.providers.reasoning import VisibleText
from planloom.providers.replies import finish_reasons
from planloom.providers.usage import is_from_cache

_ALWAYS_GIVE_A_REASON = ("ChatAnthropic", "ChatGoogleGenerativeAI", "ChatOllama")
_RAW_ARGUMENTS = ("arguments", "partial_json", "input")  # OpenAI's Responses API, Anthropic and Bedrock.
_CONFIGURABLE = ("_ConfigurableModel", "DynamicRunnable")
_RUN_LOCALLY = ("ChatOllama", "ChatHuggingFace", "ChatLlamaCpp")
_ENDED_MIDWAY = (
    "The model's stream ended midway, with no finish reason. If this server sends one only sometimes, set "
    "require_finish_signal=False on the model."
)
_sends_finish_reasons = ModelSet()
_gave_a_reason: deque[dict[str, Any]] = deque(maxlen=64)
"""The same, by each model's own `_serialized`, which is all that callbacks see and allows no weak reference."""
_starts_in_thought = ModelSet()
_has_replied = ModelSet()


def visible_text(model: Any) -> VisibleText:
    """A filter for the next streamed reply of `model`, which knows how its earlier replies began."""
    return VisibleText(starts_in_thought=model in _starts_in_thought)


def may_stream_thoughts(model: Any) -> bool:
    """Whether `model` has a chat template of the user's choice, and no reply has shown yet if that opens a thought."""
    return model not in _has_replied and any(
        is_a(each, *_RUN_LOCALLY) or getattr(each, "openai_api_base", None) for each in chat_models(model)
    )


class StreamWatch(BaseCallbackHandler):
    """Listens to one call."""

    run_inline = True

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._streamed = False
        self._serialized: dict[str, Any] = {}
        self._calls: list[AIMessageChunk] = []

    def on_chat_model_start(self, serialized: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        self._forget()  # A retry or a fallback starts afresh.
        self._serialized = serialized

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        self._streamed = True
        if pieces := getattr(getattr(chunk, "message", None), "tool_call_chunks", None):
            self._calls.append(AIMessageChunk(content="", tool_call_chunks=pieces))

    def on_stream_event(self, *args: Any, **kwargs: Any) -> None:
        self._streamed = True

    def checked(self, model: Any, reply: AIMessage) -> AIMessage:
        """Raise `IncompleteStreamError` for a cut stream, and mark tool calls that were never finished."""
        text = VisibleText()
        text.finish(reply)
        _has_replied.add(model)
        if text.started_in_thought:
            _starts_in_thought.add(model)
        models = list(chat_models(model))
        # LangChain hands callbacks the model's own `_serialized`, which tells it from a fallback of its class.
        models = [each for each in models if getattr(each, "_serialized", None) is self._serialized] or models
        if self._streamed and _is_cut(models, self._serialized, reply):
            raise IncompleteStreamError(_ENDED_MIDWAY, raw_message=reply)
        if is_from_cache(reply) and _is_cut(models, self._serialized, reply):
            # LangChain cached the stream before it was refused above. An error would recur on every resume.
            metadata = reply.response_metadata | {"finish_reason": "incomplete"}
            return reply.model_copy(update={"response_metadata": metadata})
        # LangChain closes the brackets of streamed arguments, so a cut-off 450 would be called as 45.
        calls = (
            (AIMessageChunk(content="") + self._calls).tool_call_chunks if self._calls else _calls_in(reply)
        )
        broken = [
            InvalidToolCall(
                type="invalid_tool_call", name=call["name"], args=call["args"], id=call["id"], error=None
            )
            for call in calls
            if not _is_whole(call["args"] or "{}")
        ]
        if not broken:
            return reply
        return AIMessage(**{**dict(reply), "type": "ai", "tool_calls": [], "invalid_tool_calls": broken})


class OthersStreams:
    """Follows the calls that other code makes, whose models are known only by what callbacks are told."""

    def __init__(self) -> None:
        self._models: dict[UUID, dict[str, Any]] = {}
        self._streamed: set[UUID] = set()

    def started(self, call: UUID, serialized: dict[str, Any] | None) -> None:
        self._models[call] = serialized or {}

    def streamed(self, call: UUID) -> None:
        self._streamed.add(call)

    def error_in(self, call: UUID, reply: AIMessage) -> IncompleteStreamError | None:
        """The error to raise if the reply's stream was cut."""
        model = self._models.pop(call, None)
        if not model or call not in self._streamed:
            return None
        if _has_a_reason(reply):
            _note_a_reason(model)
            return None
        gives_a_reason = (
            _always_gives_a_reason(model)
            or model.get("kwargs", {}).get("use_responses_api")
            or (_has_given_a_reason(model) and "model_provider" in reply.response_metadata)
        )
        if not gives_a_reason or _says_what_to_expect(model):
            return None
        return IncompleteStreamError(_ENDED_MIDWAY, raw_message=reply)


def _has_a_reason(reply: AIMessage) -> bool:
    return bool(
        finish_reasons(reply) or reply.response_metadata.get("done")
    )  # An old Ollama says only "done".


def _note_a_reason(serialized: dict[str, Any]) -> None:
    if not _has_given_a_reason(serialized):
        _gave_a_reason.append(serialized)


def _has_given_a_reason(serialized: dict[str, Any]) -> bool:
    return any(each is serialized for each in list(_gave_a_reason))


def _always_gives_a_reason(serialized: dict[str, Any]) -> bool:
    return any(name in _ALWAYS_GIVE_A_REASON for name in serialized.get("id", ()))


def _says_what_to_expect(serialized: dict[str, Any]) -> bool:
    return "require_finish_signal" in str(serialized)  # It is there only if the user has set it.


def _calls_in(reply: AIMessage) -> list[ToolCallChunk]:
    """The calls whose arguments the content still has as text. A cache replays that, but not the stream."""
    return [
        ToolCallChunk(name=block.get("name"), args=text, id=block.get("call_id", block.get("id")), index=None)
        for block in reply.content
        if isinstance(block, dict) and block.get("type") in ("function_call", "tool_use")
        for text in map(block.get, _RAW_ARGUMENTS)
        if isinstance(text, str)
    ]


def _is_cut(models: list[Any], serialized: dict[str, Any], reply: AIMessage) -> bool:
    """A missing finish reason shows a cut stream, if each of the `models` that may have sent it gives one."""
    if _has_a_reason(reply):
        if len(models) == 1 and "model_provider" in reply.response_metadata:
            _sends_finish_reasons.add(models[0])
            _note_a_reason(serialized)
        return False
    # A configurable model builds the real one for each call, and only callbacks are told of it.
    is_hidden = any(is_a(model, *_CONFIGURABLE) for model in models)
    if is_hidden and _always_gives_a_reason(serialized):
        return not _says_what_to_expect(serialized)
    return all(_gives_a_reason(model, reply) for model in models)


def _gives_a_reason(model: Any, reply: AIMessage) -> bool:
    if getattr(model, "require_finish_signal", False) is not None:
        return False  # The user has said what to expect, and LangChain has checked it.
    if is_a(model, *_ALWAYS_GIVE_A_REASON) or getattr(model, "use_responses_api", False):
        return True
    # Some servers that imitate OpenAI's never send one, so its absence tells only on one that has.
    return model in _sends_finish_reasons and "model_provider" in reply.response_metadata


def _is_whole(text: str) -> bool:
    try:
        lenient_json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
