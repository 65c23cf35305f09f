"""A run's usage, model by model."""

from collections.abc import Iterator, Mapping

from planloom.display.text import count, one_line

_PARTS = {
    "input_tokens": {"cache_read_tokens": "read from cache", "cache_write_tokens": "written to cache"},
    "output_tokens": {"reasoning_tokens": "reasoning"},
}


def by_model(usage: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """Group the keys of the form `input_tokens:gpt-5` by their model."""
    models: dict[str, dict[str, float]] = {}
    for key, amount in usage.items():
        kind, _, model = key.partition(":")
        if model:
            models.setdefault(model, {})[kind] = amount
    return dict(sorted(models.items()))


def model_lines(usage: Mapping[str, float]) -> Iterator[str]:
    """Such as `gpt-5: 2 calls, 1,200 tokens in (1,024 read from cache), 80 out, $0.0011`."""
    for model, used in by_model(usage).items():
        calls = count(used.get("model_calls", 0), "call")
        sent, received = _amount(used, "input_tokens", "tokens in"), _amount(used, "output_tokens", "out")
        yield f"{one_line(model)}: {', '.join(filter(None, [calls, sent, received, cost(used)]))}"


def cost(usage: Mapping[str, float]) -> str:
    """The price, which says so if it leaves out a call; or nothing if no call has one."""
    if "cost_usd" not in usage:
        return ""
    is_whole = usage.get("priced_calls", 0) + usage.get("replayed_calls", 0) >= usage.get("model_calls", 0)
    return f"{'' if is_whole else 'at least '}${usage['cost_usd']:,.4f}"


def _amount(used: Mapping[str, float], key: str, words: str) -> str:
    parts = ", ".join(f"{used[part]:,.0f} {name}" for part, name in _PARTS[key].items() if used.get(part))
    return f"{used.get(key, 0):,.0f} {words}" + (f" ({parts})" if parts else "")
