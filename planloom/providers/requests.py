"""Fits each request to the provider that gets it, which behind a fallback is known only at the call."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_openai_messages
from langchain_core.runnables import Runnable, RunnableConfig

from planloom.providers import caching, native, tool_specs
from planloom.providers.clients import chat_models, is_a, replace_chat_models
from planloom.providers.native import Form
from planloom.tasks.values import as_json


def prepared(model: Any, method: str = "text", form: Form | None = None, *, grows: bool = True) -> Any:
    """`model`, ready to be called with a list of messages.

    With `form`, it asks by the structured output `method`. `grows` says that a later prompt will begin with
    this one, which is taken for granted when the model is given tools.
    """
    if form is not None and not native.applies(method, form):
        form = None
    if form is None and not any(map(_needs_fitting, chat_models(model))):
        return model

    def replacement(chat_model: Any) -> Any:
        target = native.constrained(chat_model, method, form) if form else chat_model
        return _Fitted(chat_model, target, grows) if _needs_fitting(chat_model) else target

    return replace_chat_models(model, replacement)


def _needs_fitting(model: Any) -> bool:
    return caching.takes_marks(model) or is_a(model, "ChatOllama", "ChatDeepSeek")


class _Fitted(Runnable[Sequence[BaseMessage], Any]):
    """Calls `target`, which is `model` or is built on it, and adds no step to a trace."""

    def __init__(self, model: Any, target: Runnable[Any, Any], grows: bool) -> None:
        self._model, self._target, self._grows = model, target, grows

    def _request(self, messages: Sequence[BaseMessage], options: dict[str, Any]) -> dict[str, Any]:
        model, tools = self._model, options.get("tools")
        if not caching.has_marks([options, getattr(model, "model_kwargs", None)]):
            messages = caching.with_cache_marks(model, messages, grows=self._grows or bool(tools))
        if tools and is_a(model, "ChatOllama"):
            options["tools"] = [tool_specs.for_ollama(tool) for tool in tools]
        if tools and is_a(model, "ChatDeepSeek") and any(map(_reasoning, messages)):
            # It refuses tool calls that come back without their reasoning, which its client leaves out.
            own = options.get("extra_body") or model.extra_body or {}
            options["extra_body"] = {**own, "messages": [_for_deepseek(message) for message in messages]}
        return {"input": messages, **options}

    def invoke(
        self, input: Sequence[BaseMessage], config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return self._target.invoke(config=config, **self._request(input, kwargs))

    async def ainvoke(
        self, input: Sequence[BaseMessage], config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return await self._target.ainvoke(config=config, **self._request(input, kwargs))

    def stream(
        self, input: Sequence[BaseMessage], config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        return self._target.stream(config=config, **self._request(input, kwargs))

    def astream(
        self, input: Sequence[BaseMessage], config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        return self._target.astream(config=config, **self._request(input, kwargs))


def _reasoning(message: BaseMessage) -> str:
    return str(message.additional_kwargs.get("reasoning_content") or "")


def _for_deepseek(message: BaseMessage) -> dict[str, Any]:
    sent = convert_to_openai_messages(message)
    if sent["role"] == "assistant":
        return sent | {"content": str(message.text), "reasoning_content": _reasoning(message)}
    if sent["role"] == "tool":
        content = sent["content"] if isinstance(sent["content"], str) else as_json(sent["content"])
        return {"role": "tool", "tool_call_id": sent["tool_call_id"], "content": content}
    return sent
