"""Turns `"provider:name"` into a chat model."""

from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from planloom.errors import ConfigurationError
from planloom.runtime.secrets import redact

ModelLike = BaseChatModel | str


def resolve_model(model: ModelLike, **options: Any) -> BaseChatModel:
    if not isinstance(model, str):
        if not callable(getattr(model, "invoke", None)):
            raise ConfigurationError(
                f'A model must be a chat model or a name like "openai:gpt-5", not {model!r}.'
            )
        return model
    if not model.strip():
        raise ConfigurationError(
            'The model\'s name is empty. Give one like "openai:gpt-5", or None for no model.'
        )
    if model.startswith("openai:"):
        options.setdefault("stream_usage", True)  # Off by default for a server other than OpenAI's own.
    try:
        resolved: BaseChatModel = init_chat_model(model, **options)
    except Exception as error:
        raise ConfigurationError(f"The model {model!r} cannot be set up: {redact(str(error))}") from None
    return resolved
