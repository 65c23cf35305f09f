"""The answers that an MCP server's question takes. Any other would fail the call, or pass for consent."""

from collections.abc import Mapping
from typing import Any

from planloom.errors import InputError
from planloom.tasks.schemas import value_faults

_ACTIONS = ("accept", "decline", "cancel")


def questions_in(asked: Any) -> list[dict[str, Any]]:
    """The server's questions in an interrupt's value. Any other interrupt has none."""
    is_mcp = isinstance(asked, Mapping) and asked.get("type") == "mcp_elicitation"
    return asked["requests"] if is_mcp else []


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
