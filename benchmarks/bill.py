"""What a series of model calls costs and how long it takes, at a provider that caches prompts."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.model import CHARACTERS_PER_TOKEN, FIRST_TOKEN_SECONDS, TOKENS_PER_SECOND

OUTPUT_PRICE = 8
CACHED_PRICE = 0.1
"""Both in units of one input token that is not cached."""
SHORTEST_CACHED = 1024


@dataclass(frozen=True)
class Exchange:
    """One model call, as text."""

    prompt: str
    reply: str


@dataclass(frozen=True)
class Bill:
    calls: int
    input_tokens: float
    cached_tokens: float
    output_tokens: float

    @property
    def cost(self) -> float:
        fresh = self.input_tokens - self.cached_tokens
        return fresh + CACHED_PRICE * self.cached_tokens + OUTPUT_PRICE * self.output_tokens

    @property
    def seconds(self) -> float:
        return self.calls * FIRST_TOKEN_SECONDS + self.output_tokens / TOKENS_PER_SECOND


def bill(caches: Sequence[Sequence[Exchange]]) -> Bill:
    """Each item is the calls that share one cache, in the order that they were made."""
    exchanges = [exchange for cache in caches for exchange in cache]
    return Bill(
        calls=len(exchanges),
        input_tokens=sum(len(exchange.prompt) for exchange in exchanges) / CHARACTERS_PER_TOKEN,
        cached_tokens=sum(_cached(each, cache[:at]) for cache in caches for at, each in enumerate(cache)),
        output_tokens=sum(len(exchange.reply) for exchange in exchanges) / CHARACTERS_PER_TOKEN,
    )


def _shared_length(one: str, other: str) -> int:
    return bisect.bisect(range(1, len(one) + 1), False, key=lambda length: one[:length] != other[:length])


def _cached(exchange: Exchange, earlier: Sequence[Exchange]) -> float:
    fronts = (_shared_length(exchange.prompt, other.prompt) for other in earlier)
    tokens = max(fronts, default=0) / CHARACTERS_PER_TOKEN
    return tokens if tokens >= SHORTEST_CACHED else 0
