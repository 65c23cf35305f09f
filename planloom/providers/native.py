"""Providers' own ways to ask for JSON. They only shape the request: the reply is read as any other is."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.exceptions import ContextOverflowError

from planloom.errors import ConfigurationError
from planloom.providers.clients import is_a
from planloom.providers.failures import http_status, what_the_server_said
from planloom.tasks.values import shorten

_REFUSING = (400, 404, 422, 500, 501)
_ABOUT_THE_METHOD = re.compile(r"response.?format|json|schema|tool|function|grammar", re.IGNORECASE)
_ADVICE = 'Use structured_output="text", which works with every model.'


@dataclass(frozen=True)
class Form:
    """The shape of a reply, for a provider that can be told it."""

    name: str
    description: str
    schema: Mapping[str, Any]
    method: str | None = None
    """How to ask for it, where that is not the agent's `structured_output`."""


_TEXT = {"type": "string"}
# Left open, because a grammar made from a closed schema would forbid the keys that the prompt offers.
_TASK = {
    "type": "object",
    "properties": {
        "id": _TEXT,
        "description": _TEXT,
        "tool": _TEXT,
        "args": {"type": "object", "additionalProperties": True},
    },
    "required": ["id"],
    "additionalProperties": True,
}
PLAN = Form(
    "plan",
    "Give the plan.",
    {
        "type": "object",
        "properties": {"tasks": {"type": "array", "items": _TASK}, "answer": _TEXT, "question": _TEXT},
        "required": ["tasks"],
    },
)
REVIEW = Form(
    "review",
    "Give the review.",
    {
        "type": "object",
        "properties": {
            "reason": _TEXT,
            "satisfied": {"type": "boolean"},
            "needs_revision": {"type": "boolean"},
        },
        "required": ["reason", "satisfied", "needs_revision"],
    },
)


def applies(method: str, form: Form) -> bool:
    """Providers take only objects, so a list or a number is always asked for as text."""
    return method != "text" and form.schema.get("type") == "object"


def constrained(model: Any, method: str, form: Form) -> Any:
    """One chat model, asking by `method` or the nearest that keeps objects open.

    It returns a dict with the message under `raw`.
    """
    if is_a(model, "ChatAnthropic", "ChatBedrockConverse", "ChatBedrock"):
        # Their JSON methods are always strict, and strict decoding empties any free-form object.
        method = "function_calling"
    elif is_a(model, "ChatGoogleGenerativeAI"):
        method = "json_schema"  # Its client declares a function's free-form object as a string.
    schema = {**form.schema, "title": form.name, "description": form.description}
    try:
        bind = model.with_structured_output
        # Left unsaid, strict is on in OpenAI's Responses API. ChatBedrock warns if it is said at all.
        takes_strict = "strict" in inspect.signature(bind).parameters and not is_a(model, "ChatBedrock")
        says_strict = takes_strict and method != "json_mode"
        return bind(schema, method=method, include_raw=True, **({"strict": False} if says_strict else {}))
    except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
        raise ConfigurationError(
            f'{type(model).__name__} cannot be asked with structured_output="{method}": {error} {_advice(form)}'
        ) from error


def refusal(error: Exception, method: str, form: Form | None = None) -> ConfigurationError | None:
    """The error to raise in place of `error`, if that is a server turning the method down."""
    said = what_the_server_said(error)
    if http_status(error) not in _REFUSING or not _ABOUT_THE_METHOD.search(said):
        return None
    if isinstance(error, ContextOverflowError):  # Its message may count the tokens of the tools.
        return None
    return ConfigurationError(
        f'The model\'s server refused structured_output="{method}", saying: {shorten(said, 300)} {_advice(form)}'
    )


def _advice(form: Form | None) -> str:
    if form and form.method:
        return (
            "The strategy in response_format chose that. Pass the bare schema, which works with every model."
        )
    return _ADVICE
