"""Tells a request that a provider will never accept from a failure that waiting, or an operator, can cure."""

import re
from collections.abc import Iterator

from langchain_core.exceptions import ContextOverflowError, ModelInvalidRequestError, ModelRefusalError
from langchain_core.messages import AIMessage

from planloom.errors import PlanloomError
from planloom.tasks.values import shorten

_BAD_REQUEST = (400, 413, 422)
# Anthropic reports an empty account as a bad request, as Gemini does a wrong key and Bedrock a spent quota.
# Bedrock, DeepSeek and most gateways do the same with a model's name that they do not know.
_ABOUT_THE_SETUP = re.compile(
    r"\b(?:api[ _-]?key|credential|credit|balance|billing|arrear|quota|(?:usage|spend|rate)[ _]limit"
    r"|security token|user location|organization has been"
    r"|(?:invalid|unknown|not a valid) model|model(?: identifier is invalid|[ _]not[ _](?:exist|found)))",
    re.IGNORECASE,
)


class RequestRejectedError(PlanloomError):
    """The provider turned down this very request, and would do so again. The cause is the client's error."""


def rejection(error: BaseException) -> RequestRejectedError | None:
    """The error to raise in place of a model client's `error`, if the request itself is at fault.

    That is so for a prompt that is too long or is refused, and for any other bad request. It is not so for
    a server that is down or busy, or for a key, an account or a model's name that someone can put right.
    """
    if isinstance(error, RequestRejectedError):
        return error
    said = what_the_server_said(error)
    if not isinstance(error, ContextOverflowError | ModelRefusalError):
        is_bad = isinstance(error, ModelInvalidRequestError) or http_status(error) in _BAD_REQUEST
        if not is_bad or _ABOUT_THE_SETUP.search(said):
            return None
    return RequestRejectedError(f"the model's provider rejected the request: {shorten(said, 400)}")


def raise_if_blocked(reply: object) -> None:
    """Gemini turns a prompt down with an empty reply that has no finish reason, and not with an error."""
    if not isinstance(reply, AIMessage) or reply.content or reply.tool_calls:
        return
    if reason := (reply.response_metadata.get("prompt_feedback") or {}).get("block_reason"):
        raise ModelRefusalError(
            f"the prompt was blocked ({getattr(reason, 'name', reason)})", raw_message=reply
        )


def http_status(error: BaseException) -> int | None:
    """The status behind a client's error. Each client keeps it in another place."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):  # Boto's.
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(response, "status_code", None)
        for found in (getattr(cause, "status_code", None), status, getattr(cause, "code", None)):
            if isinstance(found, int) and 400 <= found < 600:
                return found
    return None


def what_the_server_said(error: BaseException) -> str:
    body = getattr(error, "body", None)
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    return str(body["message"] if isinstance(body, dict) and "message" in body else error)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
