"""Turns `"provider:name"` into a chat model."""

import math
import os
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from planloom.errors import ConfigurationError
from planloom.tasks.secrets import redact

ModelLike = BaseChatModel | str

_TIMEOUT = "PLANLOOM_MODEL_TIMEOUT"
_DEFAULT_SECONDS = 300


def resolve_model(model: ModelLike, **options: Any) -> BaseChatModel:
    """A model object is used as it is. One named by a string gets a timeout, and reports streamed usage."""
    if not isinstance(model, str):
        if isinstance(model, type) or not callable(getattr(model, "invoke", None)):
            raise ConfigurationError(
                f'A model must be a chat model or a name like "openai:gpt-5", not {model!r}.'
            )
        return model
    if not model.strip() or model.strip().endswith(":"):
        raise ConfigurationError(
            'The model\'s name is empty. Give one like "openai:gpt-5", or None for no model.'
        )
    seconds = _timeout()
    address = (
        options.get("base_url") or os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
    )
    if model.startswith("openai:") and address and not os.environ.get("OPENAI_API_KEY"):
        options.setdefault("api_key", "none")  # The client insists on a key, and local servers have none.
    try:
        resolved: BaseChatModel = init_chat_model(model, **options)
        # Only the model can tell which options its provider has, and its client is built by now.
        if missing := _unset(resolved, seconds):
            resolved = init_chat_model(model, **missing | options)
    except Exception as error:
        cause = redact(str(error), [str(options.get("api_key", ""))])
        raise ConfigurationError(f"The model {model!r} cannot be set up: {cause}") from None
    return resolved


def _unset(model: BaseChatModel, seconds: float) -> dict[str, Any]:
    """Most clients wait for ever, and OpenAI's asks only OpenAI's own server for a stream's usage."""
    wanted = {
        "timeout": seconds,
        "request_timeout": seconds,
        "client_kwargs": {"timeout": seconds},
        "stream_usage": True,
    }
    missing: dict[str, Any] = {}
    for name, field in type(model).model_fields.items():
        # Clients call the field by one of these names and the argument by another, either way round.
        key = next((key for key in (field.alias, name) if key in wanted), None)
        if key and getattr(model, name) in (None, {}):
            is_whole = key.endswith("timeout") and field.annotation in (int, int | None)
            missing[field.alias or name] = math.ceil(seconds) if is_whole else wanted[key]
    return missing


def _timeout() -> float:
    given = os.environ.get(_TIMEOUT) or _DEFAULT_SECONDS
    try:
        seconds = float(given)
    except ValueError:
        seconds = 0
    if not 0 < seconds < math.inf:
        raise ConfigurationError(f"{_TIMEOUT} must be a number of seconds above 0, not {given!r}.")
    return seconds
