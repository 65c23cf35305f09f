"""What one reply of a model took: tokens of each kind, and their price where it is known.

Usage stays a flat dict of numbers, which callers add up and send to their metrics. So each amount is there twice:
under its own key, and as `key:model`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately

from planloom.runtime.meter import Usage

# LangChain adds this key, as 0, to the usage of a reply that its cache gave.
_CACHE_MARK = "total_cost"
_TIERS = ("priority", "flex")


def usage_of(reply: AIMessage, prompt: Sequence[BaseMessage], asked: Any = None) -> Usage:
    """`asked` is the model or its name, for a reply that names none. The first price reads files, so it blocks.

    The total of `model_calls` is left out, because a call is counted before it is made.
    """
    reported: Mapping[str, Any] = reply.usage_metadata or {}
    name = _model_name(reply, asked)
    amounts = _tokens(reported) or _estimated(prompt, reply)
    if is_from_cache(reply):
        amounts["replayed_calls"] = 1
    elif "estimated_tokens" not in amounts and (cost := _price(reply, name, amounts)) is not None:
        amounts |= {"cost_usd": cost, "priced_calls": 1}
    return amounts | {f"{key}:{name}": amount for key, amount in ({"model_calls": 1} | amounts).items()}


def is_from_cache(reply: AIMessage) -> bool:
    reported: Mapping[str, Any] = reply.usage_metadata or {}
    return reported.get(_CACHE_MARK) == 0


def as_first_given(reply: AIMessage) -> AIMessage:
    """The reply without the cache's mark, with which a prompt that quotes the reply would miss the cache."""
    reported = {key: value for key, value in (reply.usage_metadata or {}).items() if key != _CACHE_MARK}
    return reply.model_copy(update={"usage_metadata": reported or None})


def _model_name(reply: AIMessage, asked: Any) -> str:
    """The reply's own word comes first, because a fallback or a router may have chosen another model."""
    names = [reply.response_metadata.get(key) for key in ("model_name", "model")]
    names += [asked, *(getattr(asked, key, None) for key in ("model_name", "model", "model_id"))]
    name = next((name for name in names if isinstance(name, str) and name), "unknown")[:200]
    # Where a server ends a stream with two last chunks, LangChain joins the name to itself.
    return doubled[1] if (doubled := re.fullmatch(r"(.{3,}?)\1+", name)) else name


def _tokens(reported: Mapping[str, Any]) -> Usage:
    totals = {key: reported.get(key) or 0 for key in ("input_tokens", "output_tokens")}
    if not any(totals.values()):
        return {}
    sent, received = (reported.get(f"{side}_token_details") or {} for side in ("input", "output"))
    by_lifetime = _detail(sent, "ephemeral_5m_input_tokens") + _detail(sent, "ephemeral_1h_input_tokens")
    parts = {
        "cache_read_tokens": _detail(sent, "cache_read"),
        "cache_write_tokens": by_lifetime or _detail(sent, "cache_creation"),
        "reasoning_tokens": _detail(received, "reasoning"),
    }
    return totals | {key: amount for key, amount in parts.items() if amount}


def _detail(details: Mapping[str, Any], key: str) -> int:
    """OpenAI's client puts the service tier before the key."""
    return sum(details.get(name) or 0 for name in (key, *(f"{tier}_{key}" for tier in _TIERS)))


def _estimated(prompt: Sequence[BaseMessage], reply: AIMessage) -> Usage:
    """Without an estimate, a server that reports nothing would never reach `max_tokens`."""
    sent, received = count_tokens_approximately(prompt), count_tokens_approximately([reply])
    return {"input_tokens": sent, "output_tokens": received, "estimated_tokens": sent + received}


def _price(reply: AIMessage, name: str, tokens: Usage) -> float | None:
    """Each call is priced alone, because rates depend on a prompt's length and on the day."""
    # By its name alone, a model on the user's own machine would get some host's price.
    if not isinstance(provider := reply.response_metadata.get("model_provider"), str):
        return None
    if provider == "openai" and name.startswith(
        "gpt-oss"
    ):  # Open weights, behind a server that imitates OpenAI's.
        return None
    try:
        import genai_prices
    except ImportError:
        return None
    sent = (reply.usage_metadata.get("input_token_details") if reply.usage_metadata else None) or {}
    tier = reply.response_metadata.get("service_tier")
    counts: dict[str, Any] = {key.replace("reasoning", "output_reasoning"): tokens[key] for key in tokens}
    counts["cache_write_1h_tokens"] = _detail(sent, "ephemeral_1h_input_tokens") or None
    try:
        priced = genai_prices.calc_price(
            genai_prices.Usage(**counts),
            name,
            provider_id=provider,
            price_context={"service_tier": tier} if tier in _TIERS else None,
        )
    except (LookupError, ValueError):  # An unknown model, or counts that contradict each other.
        return None
    return float(priced.total_price)
