"""Measures a model on goals with known answers, under Planloom and under LangChain's `create_agent`.

Both agents get the same model, tools, words and cap on model calls, and one callback counts for both.
"""

import asyncio
import json
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, ToolRetryMiddleware
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult

from planloom.calls.toolbox import ToolLike, as_tool
from planloom.errors import ConfigurationError, InputError
from planloom.files.source import read_source
from planloom.graphs.agent import create_plan_agent
from planloom.models.resolve import ModelLike, resolve_model
from planloom.options import Limits, require_number
from planloom.providers.replies import final_text
from planloom.tasks.secrets import redact, secrets_of
from planloom.tasks.values import shorten

__all__ = ["Case", "Score", "Trial", "load_cases", "measure"]

_ENDING = 'End your answer with a line "Answer: " and the result alone.'
_ANSWER_LINE = re.compile(r"\banswer[*_]*\s*[:：][*_\s]*(.+)", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\w.])-?[$€£¥]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)", re.ASCII)
_MAX_FILE = 100_000_000


@dataclass(frozen=True)
class Case:
    id: str
    goal: str
    answer: str | float


@dataclass
class Trial:
    """One agent on one goal. `status` is the run's own, or `error` if it raised."""

    case: str
    agent: str
    expected: str | float
    correct: bool = False
    status: str = "error"
    text: str = ""
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    uncounted_calls: int = 0
    """Model calls for which the server reported no tokens."""
    seconds: float = 0


@dataclass(frozen=True)
class Score:
    """One agent's totals. A run that raised counts as wrong."""

    agent: str
    trials: list[Trial]

    @property
    def accuracy(self) -> float:
        return self.total("correct") / len(self.trials)

    @property
    def errors(self) -> int:
        return sum(trial.status == "error" for trial in self.trials)

    def total(self, field: str) -> float:
        total: float = sum(getattr(trial, field) for trial in self.trials)
        return total


def load_cases(path: str | Path) -> list[Case]:
    """Read JSON Lines with `goal`, `answer` and, if you like, `id`. No other key is read or shown to a model."""
    source = read_source(Path(path), _MAX_FILE)
    cases = []
    for number, line in enumerate(source.text.split("\n"), 1):
        if line.strip():
            cases.append(_case(line, number, f"{source.name}:{number}"))
    if not cases:
        raise InputError(f"{source.name}: There are no goals in this file.")
    return cases


def _case(line: str, number: int, place: str) -> Case:
    form = 'Each line must be an object like {"goal": "What is 2 + 3?", "answer": 5}.'
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        raise InputError(f"{place}: This line is not JSON. {form}") from None
    goal, answer = (row.get("goal"), row.get("answer")) if isinstance(row, dict) else (None, None)
    if not isinstance(goal, str) or not goal.strip():
        raise InputError(f'{place}: There is no "goal" text. {form}')
    if isinstance(answer, bool) or not isinstance(answer, str | int | float) or not str(answer).strip():
        raise InputError(f'{place}: "answer" must be a number or text. {form}')
    if not isinstance(answer, str) and not abs(answer) <= sys.float_info.max:
        raise InputError(f'{place}: "answer" is not a finite number, so no reply could match it.')
    return Case(str(row.get("id", number)), goal, answer)


def _is_correct(text: str, expected: str | float, finished: bool) -> bool:
    """Compare the last `Answer:` line; or, where a finished run wrote none, its last number or line."""
    stated = _ANSWER_LINE.findall(text)
    if not stated and not (finished and text):
        return False
    if isinstance(expected, str) and not _NUMBER.fullmatch(expected):
        return _bare(stated[-1] if stated else text.splitlines()[-1]) == _bare(expected)
    wanted = float(_numbers(expected)[0]) if isinstance(expected, str) else expected
    # In "Answer: 3 + 4 = 7" the result is what follows the sign.
    found = _numbers(stated[-1].rpartition("=")[2])[:1] if stated else _numbers(text)[-1:]
    return any(abs(float(number) - wanted) <= 1e-6 for number in found)


def _numbers(text: str) -> list[Decimal]:
    return [Decimal(re.sub(r"[^\d.-]", "", found)) for found in _NUMBER.findall(text.replace("−", "-"))]


def _bare(text: str) -> str:
    return " ".join(text.strip(" \t*_`\"'.。").casefold().split())


class _Counter(BaseCallbackHandler):
    run_inline = True

    def __init__(self, trial: Trial) -> None:
        self._trial = trial

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self._trial.model_calls += 1
        self._trial.uncounted_calls += 1

    def on_tool_start(self, *args: Any, **kwargs: Any) -> None:
        self._trial.tool_calls += 1

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        message = getattr(response.generations[0][0], "message", None)
        if usage := getattr(message, "usage_metadata", None):
            self._trial.input_tokens += usage["input_tokens"]
            self._trial.output_tokens += usage["output_tokens"]
            self._trial.uncounted_calls -= 1


async def _try(name: str, agent: Any, case: Case, secrets: list[str]) -> Trial:
    trial = Trial(case.id, name, case.answer)
    started = time.perf_counter()
    try:
        out = await agent.ainvoke({"messages": f"{case.goal}\n\n{_ENDING}"}, {"callbacks": [_Counter(trial)]})
    except ModelCallLimitExceededError as error:
        trial.status, trial.text = "failed", str(error)
    except Exception as error:
        trial.text = shorten(redact(f"{type(error).__name__}: {error}", secrets), 1000)
    else:
        trial.status, trial.text = out.get("status", "completed"), final_text(out["messages"][-1])
        trial.correct = _is_correct(trial.text, case.answer, trial.status == "completed")
        if out.get("stop_reason") == "request_rejected":  # It says nothing of the model, as any other error.
            trial.status, trial.correct = "error", False
    trial.seconds = round(time.perf_counter() - started, 3)
    return trial


async def measure(
    model: ModelLike,
    cases: Sequence[Case],
    tools: Sequence[ToolLike] | None = None,
    *,
    baseline: bool = True,
    max_model_calls: int = 20,
    concurrency: int = 1,
    on_trial: Callable[[Trial], None] | None = None,
    options: Mapping[str, Any] | None = None,
) -> list[Score]:
    """Run every case under Planloom and, with `baseline`, under `create_agent`.

    Args:
        tools: By default `add`, `subtract`, `multiply` and `divide`, each of numbers `a` and `b`.
        max_model_calls: For one agent on one goal.
        concurrency: Goals at once. Above 1, the times include waiting at a busy server.
        on_trial: Hears each trial as it ends.
        options: Further arguments for `create_plan_agent`, such as `review`.

    Raises `ConfigurationError` if every agent raises on the first goal, as with a wrong key or address.
    """
    require_number("concurrency", concurrency, least=1)
    require_number("max_model_calls", max_model_calls, least=1)
    if not cases:
        raise InputError("There are no goals to measure.")
    chat = resolve_model(model)
    ready = [as_tool(tool) for tool in ([add, subtract, multiply, divide] if tools is None else tools)]
    settings = {"limits": Limits(max_model_calls=max_model_calls), **(options or {})}
    agents: dict[str, Any] = {"planloom": create_plan_agent(chat, ready, **settings)}
    if baseline:
        middleware: list[Any] = [
            ModelCallLimitMiddleware(run_limit=max_model_calls, exit_behavior="error"),
            ToolRetryMiddleware(max_retries=0),  # Shows the model a tool's error, which would end the run.
        ]
        agents["create_agent"] = create_agent(
            chat, ready, system_prompt=settings.get("system_prompt"), middleware=middleware
        )
    slots = asyncio.Semaphore(concurrency)

    async def attempt(case: Case) -> list[Trial]:
        trials = []
        async with slots:
            for name, agent in agents.items():
                trials.append(await _try(name, agent, case, secrets_of(chat)))
                if on_trial:
                    on_trial(trials[-1])
        return trials

    first = await attempt(cases[0])
    if all(trial.status == "error" for trial in first):
        raise ConfigurationError(f"The first goal could not be run, so nothing was measured. {first[0].text}")
    rows = [first, *await asyncio.gather(*map(attempt, cases[1:]))]
    return [Score(name, [row[index] for row in rows]) for index, name in enumerate(agents)]


def add(a: float, b: float) -> float:
    """Add two numbers."""
    return a + b


def subtract(a: float, b: float) -> float:
    """Subtract b from a."""
    return a - b


def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return a * b


def divide(a: float, b: float) -> float:
    """Divide a by b."""
    return a / b
