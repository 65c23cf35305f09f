"""One job done by one contender: what it was asked, what it spent, and whether it got it right."""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

Tool = Callable[..., Awaitable[Any]]
Agent = Callable[[str], Awaitable[str]]
"""Takes a goal and gives the answer."""

REFERENCE = re.compile(r"\$\{(\w+)(?:\.(\w+))?\}")


class WrongResultError(Exception):
    """A contender did not do the work, so its figures mean nothing."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise WrongResultError(fault)


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True)
class Call:
    """A tool call. An argument may be a whole reference to an earlier one: `${t1}` or `${t1.key}`."""

    id: str
    tool: str
    args: Mapping[str, Any]

    @property
    def needs(self) -> set[str]:
        return {found[1] for value in self.args.values() if (found := REFERENCE.fullmatch(str(value)))}

    def filled(self, results: Mapping[str, Any]) -> dict[str, Any]:
        def fill(value: Any) -> Any:
            if not (found := REFERENCE.fullmatch(str(value))):
                return value
            return results[found[1]][found[2]] if found[2] else results[found[1]]

        return {name: fill(value) for name, value in self.args.items()}


def ready(calls: Sequence[Call], results: Mapping[str, Any]) -> list[Call]:
    return [call for call in calls if call.id not in results and call.needs <= results.keys()]


@dataclass(frozen=True)
class Job:
    goal: str
    tools: tuple[Tool, ...]
    calls: Sequence[Call]
    """The right calls, each after those it needs."""
    results: Mapping[str, Any]
    """What each call must return."""
    facts: Sequence[str]
    """What a prompt must hold, whole, before the model will answer."""
    answer: str
    program: str
    """The same calls in Python. It prints the results that the answer needs."""
    script: str
    """The same in JavaScript, whose last value is those results."""
    nested_plan: Sequence[Mapping[str, Any]] = ()
    """The same calls written with `for_each`, for a contender that has it."""

    @property
    def flat_plan(self) -> list[dict[str, Any]]:
        return [{"id": call.id, "tool": call.tool, "args": call.args} for call in self.calls]


@dataclass
class Trial:
    job: Job
    timed: bool
    """Whether the model and the tools really wait. Counts are the same either way."""
    prompts: list[tuple[str, int]] = field(default_factory=list)
    """The role and the input tokens of each model call."""
    output_tokens: int = 0
    facts_shown: int = 0
    """How many of the job's facts the last prompt held whole."""
    tool_calls: list[tuple[str, Any]] = field(default_factory=list)
    """Each tool that was called, and what it returned."""
    seconds: float = 0.0

    @property
    def model_calls(self) -> int:
        return len(self.prompts)

    @property
    def input_tokens(self) -> int:
        return sum(tokens for _, tokens in self.prompts)

    async def wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds if self.timed else 0)


# One agent serves many trials at once, so the model and the tools find theirs here.
CURRENT: ContextVar[Trial] = ContextVar("trial")


async def attempt(agent: Agent, job: Job, *, timed: bool = False) -> Trial:
    """Run the job, and raise unless it made just the right calls and gave the right answer."""
    trial = Trial(job, timed)
    token = CURRENT.set(trial)
    started = time.perf_counter()
    try:
        answer = await agent(job.goal)
    finally:
        trial.seconds = time.perf_counter() - started
        CURRENT.reset(token)
    require(answer == job.answer, f"the answer to {job.goal[:60]!r} was {answer[:200]!r}")
    made = Counter(map(compact, trial.tool_calls))
    right = Counter(compact((call.tool, job.results[call.id])) for call in job.calls)
    require(made == right, f"the tool calls for {job.goal[:60]!r} were not the right ones")
    return trial
