"""The answers that an MCP server's question takes. Any other would fail the call, or pass for consent."""

from collections.abc import Mapping
from typing import Any

from planloom.errors import InputError
from planloom.tasks.schemas import value_faults
from planloom.tasks.values import digest

_ACTIONS = ("accept", "decline", "cancel")


def questions_in(asked: Any) -> list[dict[str, Any]]:
    """The server's questions in an interrupt's value. Any other interrupt has none."""
    is_mcp = isinstance(asked, Mapping) and asked.get("type") == "mcp_elicitation"
    return asked["requests"] if is_mcp else []


def worded_key(name: str, question: Mapping[str, Any]) -> str:
    """A key that holds the wording, so that a yes to one price is no answer when the server names another."""
    return f"{name}_{digest({field: value for field, value in question.items() if field != 'key'})[:8]}"


def with_worded_keys(asked: Any, answer: Any) -> Any:
    """An answer to the open questions may name each by the server's own key, which an app may have built in."""
    responses = answer.get("responses") if isinstance(answer, Mapping) else None
    if not isinstance(responses, Mapping):
        return answer
    keys = {
        name: question["key"]
        for question in questions_in(asked)
        if worded_key(name := question["key"].rpartition("_")[0], question) == question["key"]
    }
    return {**answer, "responses": {keys.get(name, name): one for name, one in responses.items()}}


def check_answer(asked: Any, answer: Any) -> None:
    """Raise `InputError` unless `answer` has a usable response to each of a server's questions."""
    responses = answer.get("responses") if isinstance(answer, Mapping) else None
    for question in questions_in(asked):
        key = question["key"]
        response = responses.get(key) if isinstance(responses, Mapping) else None
        if fault := _fault(question, response):
            raise InputError(
                f'The server\'s question still waits: {fault}. Answer with {{"responses": {{"{key}": '
                f'{{"action": ..., "content": {{...}}}}}}}}, where the action is one of {", ".join(_ACTIONS)}.'
            )


def _fault(question: Mapping[str, Any], response: Any) -> str | None:
    if not isinstance(response, Mapping) or response.get("action") not in _ACTIONS:
        return "the answer names no action for it"
    if response["action"] != "accept":
        return None
    content = {} if response.get("content") is None else response["content"]
    if not isinstance(content, dict) or any(isinstance(value, Mapping) for value in content.values()):
        return "the content must be a flat object of fields"
    # A form's optional field may be sent as null.
    filled = {name: value for name, value in content.items() if value is not None}
    return "; ".join(value_faults(question.get("requested_schema") or {}, filled)) or None
