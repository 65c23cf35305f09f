"""Reads what a model meant out of a reply, or says why the reply cannot be trusted."""

import re
from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage

from planloom.errors import PlanError
from planloom.providers import lenient_json
from planloom.providers.reasoning import VisibleText, after_closing_tags, after_own_tools, check_is_no_draft
from planloom.tasks.values import digest

_FENCED = re.compile(r"```\w*+(.*)```", re.DOTALL)
_GOES_ON = re.compile(r"""[\s\]}]*+,\s*+(?:\{|"\w+"\s*:)""")
_GIVES_UP = re.compile(r"(?:#+ )?(?:\*\*FAILED\**:\**|FAILED:)")
# A server may leave a model's own form of tool call in the text: JSON, the XML of Claude and of Qwen, or Gemini's
# code. Llama's list is bare code. The one group that matches is the tool's name.
CALL_IN_TEXT = re.compile(
    r"""["']name["']\s*:\s*["']([\w.-]+)["']\s*,\s*["'](?:arguments|parameters)["']\s*:"""
    r"""|<(?:invoke name|function)=["']?([\w.-]*)|\bdefault_api\.(\w+)\("""
)
_REASON_KEYS = ("finish_reason", "stop_reason", "done_reason", "stopReason")
# Any other reason counts as unfinished, since providers keep adding ways to stop early. A server that
# repeats its reason in two chunks has it joined to itself.
_FINISHED = re.compile(
    r"(stop|stop_sequence|end_turn|endturn|eos|eos_token|complete|completed|finished"
    r"|tool_calls?|tool_use|function_call)\1*"
)
_CUT_OFF = re.compile(r"length|max_(?:output_)?tokens|context")
_BROKE_OFF = "planloom_broke_off"


def finish_reasons(reply: AIMessage) -> list[str]:
    """Why the model stopped, the most exact reason first. Each provider reports that its own way."""
    metadata = reply.response_metadata
    detail = (metadata.get("incomplete_details") or {}).get("reason")
    # Only the first counts: beside a finish reason, vLLM's `stop_reason` is the text that it stopped at.
    own = next(filter(None, map(metadata.get, _REASON_KEYS)), None)
    # LangChain's summary shows a refusal, but says "other" of every reason that it does not know.
    summary = metadata.get("normalized_finish_reason")
    if own and str(summary).startswith("other"):
        summary = None
    return [_word(reason) for reason in (detail, own, summary, metadata.get("finish_state")) if reason]


def _word(reason: Any) -> str:
    return str(getattr(reason, "name", reason)).lower()


def ending_fault(reply: AIMessage) -> str | None:
    """Say so unless the model finished of its own accord, or gave no reason at all."""
    for reason in finish_reasons(reply):
        if _CUT_OFF.search(reason):
            return "the reply was cut off at the token limit; write a shorter one"
        if not _FINISHED.fullmatch(reason):
            return f"the reply was stopped by the provider ({reason})"
    if _BROKE_OFF in with_ending_noted(reply).response_metadata:
        return "the reply breaks off in a thought; close it, or put a tag that you talk about in backticks"
    return None


def with_ending_noted(reply: AIMessage) -> AIMessage:
    """A thought that never closes may take back the text before it. Noted, that outlasts a change of the text."""
    text = VisibleText()
    text.finish(reply)
    if not text.hides_its_end:
        return reply
    return reply.model_copy(update={"response_metadata": reply.response_metadata | {_BROKE_OFF: True}})


def final_text(reply: AIMessage) -> str:
    """The reply's text without commentary or reasoning, which may hold drafts that the model rejected."""
    return VisibleText().finish(reply)


def calls_named_in(reply: AIMessage) -> list[str]:
    """The tools that the reply asks for, even with arguments that cannot be read."""
    names = [call["name"] for call in reply.tool_calls]
    return names + [call["name"] for call in reply.invalid_tool_calls if call["name"]]


def reason_to_give_up(text: str, who: str = "the model", *, anywhere: bool = False) -> str | None:
    """The reason in a reply that begins with `FAILED:`, plain or in Markdown, or has it `anywhere`. Else `None`."""
    for said in (text, *after_closing_tags(text)):
        if marker := (_GIVES_UP.search if anywhere else _GIVES_UP.match)(said):
            return said[marker.end() :].strip() or f"{who} could not do it"
    return None


def why_it_gives_up(reply: AIMessage, who: str = "the model") -> str | None:
    """`reason_to_give_up` for a whole reply, which begins anew after a tool that the provider ran."""
    return reason_to_give_up(final_text(reply), who) or reason_to_give_up(after_own_tools(reply), who)


def read_json(reply: AIMessage, fits: Callable[[Any], bool], what: str) -> Any:
    """The one JSON value in a reply's text or tool calls that `fits`. Raises `PlanError` with the fault."""
    if fault := ending_fault(reply):
        raise PlanError([fault])
    texts = [call.get("args") or "" for call in reply.invalid_tool_calls]
    text = final_text(reply)
    found = [value for call in reply.tool_calls for value in _unwrapped(call["args"], fits)]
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
        if found := _unwrapped(whole, fits):
            return found
        if isinstance(whole, str):  # JSON that was encoded twice.
            return _values(whole, fits)
    spans = lenient_json.candidates(text)
    found = []
    for span in spans:
        if span.fault is None and (values := _unwrapped(span.value, fits)):
            if _GOES_ON.match(text, span.end):
                raise PlanError([lenient_json.UNBALANCED])
            check_is_no_draft(text[span.end :])
            found += values
    for span in spans:
        # A broken object beside a sound one may be the correction of it, unless it is plainly prose.
        if span.fault and (not found or span.end == len(text) or span.end - span.start > 40):
            raise PlanError([span.fault])
    return found and found + list(filter(fits, lenient_json.rivals(text)))


def _unwrapped(value: Any, fits: Callable[[Any], bool]) -> list[Any]:
    """The value if it fits; or what it wraps, if it is a tool call left in the text or has only one part."""
    if fits(value):
        return [value]
    if isinstance(value, dict) and "name" in value and len(value) > 1:
        inner = [value[key] for key in ("arguments", "parameters") if key in value]
    elif isinstance(value, dict | list) and len(value) == 1:
        inner = list(value.values() if isinstance(value, dict) else value)
    else:
        return []
    return [part for part in inner if isinstance(part, dict) and fits(part)]
