"""Counts what a turn uses, and holds it to its budgets."""

import threading
import time
from collections.abc import Mapping
from typing import Literal

from langgraph.errors import GraphBubbleUp

from planloom.options import Limits
from planloom.state.turn import Stop

Usage = dict[str, float]

NO_USAGE: Mapping[str, float] = dict.fromkeys(
    ("model_calls", "tool_calls", "input_tokens", "output_tokens", "seconds"), 0
)


def add_usage(*parts: Mapping[str, float]) -> Usage:
    total: Usage = {}
    for part in parts:
        for key, amount in part.items():
            total[key] = total.get(key, 0) + amount
    return total


class BudgetSpentError(GraphBubbleUp):
    """Ends the turn with what it has. It never reaches the caller, and middleware lets its kind pass."""

    def __init__(self, name: str, limit: float) -> None:
        self.stop = Stop(reason=name, detail=f"the budget {name}={limit:.15g} is spent")
        super().__init__(self.stop["detail"])


class Meter:
    """One node's view of the turn's usage: what state recorded, and what the node has used since."""

    def __init__(self, limits: Limits, used: Mapping[str, float]) -> None:
        self._limits = limits
        self._used = add_usage(NO_USAGE, used)
        self._started = time.monotonic()
        self._lock = threading.Lock()

    def seconds(self) -> float:
        return self._used["seconds"] + time.monotonic() - self._started

    def seconds_left(self) -> float | None:
        limit = self._limits.max_seconds
        return None if limit is None else max(limit - self.seconds(), 0.001)

    def check_time(self) -> None:
        if (limit := self._limits.max_seconds) is not None and self.seconds() >= limit:
            raise BudgetSpentError("max_seconds", limit)

    def reserve(self, kind: Literal["model_calls", "tool_calls"]) -> None:
        """Count a call before it is made, so that parallel calls cannot overshoot together."""
        self.check_time()
        limits = self._limits
        with self._lock:
            tokens = self._used["input_tokens"] + self._used["output_tokens"]
            if kind == "model_calls" and limits.max_tokens is not None and tokens >= limits.max_tokens:
                raise BudgetSpentError("max_tokens", limits.max_tokens)
            limit = limits.max_model_calls if kind == "model_calls" else limits.max_tool_calls
            if limit is not None and self._used[kind] >= limit:
                raise BudgetSpentError(f"max_{kind}", limit)
            self._used[kind] += 1

    def add(self, usage: Mapping[str, float]) -> None:
        with self._lock:
            self._used = add_usage(self._used, usage)

    def usage(self) -> Usage:
        return {**self._used, "seconds": round(self.seconds(), 4)}
