"""Reads what a model meant out of a reply, or says why the reply cannot be trusted."""

import re
from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage

from planloom.errors import PlanError
from planloom.models import lenient_json
from planloom.state.values import clean_text, digest

_OPENS_THOUGHT = re.compile(r"<(think|thinking|reasoning)>", re.IGNORECASE)
_CLOSES_THOUGHT = re.compile(r"</(think|thinking|reasoning)>", re.IGNORECASE)
_FENCED = re.compile(r"```\w*\s*(.*?)\s*```", re.DOTALL)
_CUT_OFF = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_FILTERED = ("content_filter", "refusal", "safety")


def ending_fault(reply: AIMessage) -> str | None:
    """Say so if the model did not finish of its own accord. Each provider reports that its own way."""
    metadata = reply.response_metadata
    reasons = [metadata.get(key) for key in ("finish_reason", "stop_reason", "done_reason", "stopReason")]
    reasons.append((metadata.get("incomplete_details") or {}).get("reason"))
    for reason in (str(reason).lower() for reason in reasons if reason):
        if reason.startswith(_CUT_OFF):
            return "the reply was cut off at the token limit; write a shorter one"
        if reason in _FILTERED:
            return f"the reply was stopped by the provider ({reason})"
    return None


def final_text(reply: AIMessage) -> str:
    """The reply's text without its reasoning, which may hold drafts that the model went on to reject."""
    text = clean_text(str(reply.text))
    position = 0
    while True:
        # A tag inside a sound JSON string is data. One anywhere else ends the reasoning.
        sound = [span for span in lenient_json.spans(text, position) if span.fault is None]
        closing = _first_outside(_CLOSES_THOUGHT, text, position, sound)
        if closing is None:
            opening = _first_outside(_OPENS_THOUGHT, text, position, sound)
            return text[position : opening.start() if opening else None].strip()
        position = closing.end()


def _first_outside(
    tag: re.Pattern[str], text: str, start: int, spans: list[lenient_json.Span]
) -> re.Match[str] | None:
    for match in tag.finditer(text, start):
        if not any(span.start < match.start() < span.end for span in spans):
            return match
    return None


def read_json(reply: AIMessage, fits: Callable[[Any], bool], what: str) -> Any:
    """The one JSON value in a reply's text or tool calls that `fits`. Raises `PlanError` with the fault."""
    if fault := ending_fault(reply):
        raise PlanError([fault])
    texts = [call.get("args") or "" for call in reply.invalid_tool_calls]
    text = final_text(reply)
    found = [call["args"] for call in reply.tool_calls if fits(call["args"])]
    for source in (text, *texts):
        found += _values(source, fits)
    distinct = list({digest(value): value for value in found}.values())
    if len(distinct) > 1:
        raise PlanError([f"the reply holds {len(distinct)} different JSON values; send one {what}"])
    if not distinct:
        empty = not (text or reply.tool_calls or texts)
        raise PlanError(
            ["the reply is empty" if empty else f"the reply holds no {what} in the JSON form asked for"]
        )
    return distinct[0]


def _values(text: str, fits: Callable[[Any], bool]) -> list[Any]:
    fenced = _FENCED.fullmatch(text)
    try:
        whole = lenient_json.loads(fenced[1] if fenced else text)
    except (ValueError, RecursionError):
        pass
    else:
        if fits(whole):
            return [whole]
        if isinstance(whole, str):  # JSON that was encoded twice.
            return _values(whole, fits)
    spans = lenient_json.spans(text)
    found = [span.value for span in spans if span.fault is None and fits(span.value)]
    for span in spans:
        # A broken object beside a sound one may be the correction of it, unless it is plainly prose.
        if span.fault and (not found or span.end == len(text) or span.end - span.start > 40):
            raise PlanError([span.fault])
    return found
