"""Limits on a run, and options for one tool."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from planloom.errors import ConfigurationError


def require_number(name: str, value: Any, *, least: float, whole: bool = True) -> None:
    kinds = int if whole else (int, float)
    if isinstance(value, bool) or not isinstance(value, kinds) or not least <= value < math.inf:
        kind = "a whole number" if whole else "a number"
        raise ConfigurationError(f"{name} must be {kind} of at least {least}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on one turn. The four budgets are shared by nested plans and kept across resumes.

    Attributes:
        max_model_calls: Calls that Planloom makes to any model, re-asks included.
        max_tool_calls: Tool calls, retries included.
        max_tokens: Input and output tokens. It is checked before each call, so the last can overshoot.
        max_seconds: Time spent working. Waiting for a person does not count.
        max_tasks: Tasks in a turn, with subtasks and `for_each` items.
        max_depth: Levels of `subtasks`.
        max_step_calls: Model calls in one model step.
        max_result_size: Characters in one result. A larger one fails its task.
        results_budget: Characters of results in one prompt. References always get the whole value.
        tools_budget: Characters of tool descriptions in one prompt.
        max_stages: Plans in a turn that follow one which went well, the first plan included.
        conversation_budget: Characters of earlier messages in one prompt. The request is never cut.
    """

    max_model_calls: int | None = None
    max_tool_calls: int | None = None
    max_tokens: int | None = None
    max_seconds: float | None = None
    max_tasks: int = 20_000
    max_depth: int = 3
    max_step_calls: int = 8
    max_result_size: int = 5_000_000
    results_budget: int = 24_000
    tools_budget: int = 12_000
    max_stages: int = 12
    conversation_budget: int = 100_000

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if value is not None or limit.default is not None:
                least = 0 if limit.default is None or limit.name == "max_depth" else 1
                require_number(limit.name, value, least=least, whole=limit.name != "max_seconds")


@dataclass(frozen=True, kw_only=True)
class ToolOptions:
    """How one tool is called.

    Attributes:
        timeout: Seconds for one attempt. Python cannot stop a thread, so a sync tool that times out is
            left to finish unheard; an async one is cancelled.
        retries: Further attempts after a failure. Never applies to a tool in `at_most_once`.
        backoff: Seconds before the first retry. It doubles each time, with jitter.
        retry_on: The exceptions that are worth another attempt. A timeout is a `TimeoutError`.
        max_concurrency: Calls at once, over all runs of this agent in this process.
        side_effects: Whether a call changes anything. `None` takes it from `at_most_once`, the tool's
            `side_effects` metadata or MCP's hints. Calls known to have none may run early and out of order.
        returns: A type or a JSON Schema, which tells the planner what the tool returns.
    """

    timeout: float | None = None
    retries: int = 0
    backoff: float = 0.5
    retry_on: type[Exception] | tuple[type[Exception], ...] = Exception
    max_concurrency: int | None = None
    side_effects: bool | None = None
    returns: Any = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.side_effects, bool | None):
            raise ConfigurationError(f"side_effects must be True, False or None, not {self.side_effects!r}.")
        require_number("retries", self.retries, least=0)
        require_number("backoff", self.backoff, least=0, whole=False)
        if self.timeout is not None:
            require_number("timeout", self.timeout, least=0.001, whole=False)
        if self.max_concurrency is not None:
            require_number("max_concurrency", self.max_concurrency, least=1)
        kinds = self.retry_on if isinstance(self.retry_on, tuple) else (self.retry_on,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise ConfigurationError(
                f"retry_on takes an exception class or a tuple of them, not {self.retry_on!r}."
            )
