"""Runs one job under one agent, and scores it. Every reply is saved, so a stopped run goes on where it was."""

import datetime
import hashlib
import json
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from benchmarks.local_model.backends import Backend, Json, Reply
from benchmarks.local_model.jobs import Job, Shop
from planloom import create_plan_agent

AGENTS = ("create_agent", "program", "json")
MAX_MODEL_CALLS = 6
# A prompt that held the real time would never match a saved one.
NOW = datetime.datetime(2026, 3, 4, 9, 0, tzinfo=datetime.UTC)


class SavedReplies:
    """A backend that asks the model only for prompts that the file lacks, one at a time."""

    def __init__(self, backend: Backend, model: str, path: Path) -> None:
        self._backend, self._model, self._path = backend, model, path
        self._lock = threading.Lock()
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self._replies = {row["key"]: Reply(**row["reply"]) for row in map(json.loads, lines)}

    def __call__(self, messages: list[Json], tools: list[Json]) -> Reply:
        key = hashlib.sha256(json.dumps([self._model, messages, tools]).encode()).hexdigest()
        with self._lock:
            if key not in self._replies:
                self._replies[key] = self._backend(messages, tools)
                row = {"key": key, "messages": messages, "reply": asdict(self._replies[key])}
                with self._path.open("a", encoding="utf-8") as file:
                    file.write(json.dumps(row) + "\n")
            return self._replies[key]


class OutOfCallsError(Exception):
    pass


class _Model(BaseChatModel):
    """Counts and caps one job's calls, in the same way for every agent."""

    backend: Backend
    replies: list[Reply] = Field(default_factory=list)
    outages: list[Exception] = Field(default_factory=list)

    @property
    def _llm_type(self) -> str:
        return "local"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Any:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], stop: Any = None, **options: Any) -> ChatResult:
        if len(self.replies) >= MAX_MODEL_CALLS:
            raise OutOfCallsError(f"not done in {MAX_MODEL_CALLS} model calls")
        try:
            reply = self.backend(convert_to_openai_messages(messages), options.get("tools", []))
        except Exception as error:
            self.outages.append(error)
            raise
        self.replies.append(reply)
        message = AIMessage(
            reply.text,
            tool_calls=[
                {"name": call["name"], "args": call["arguments"], "id": f"call_{len(messages)}_{index}"}
                for index, call in enumerate(reply.calls)
            ],
            usage_metadata={
                "input_tokens": reply.input_tokens,
                "output_tokens": reply.output_tokens,
                "total_tokens": reply.input_tokens + reply.output_tokens,
            },
            response_metadata={"finish_reason": reply.finish_reason},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


@dataclass(frozen=True)
class Outcome:
    agent: str
    job: str
    fault: str | None
    answer: str
    replies: list[Reply]


def run(agent: str, job: Job, backend: Backend) -> Outcome:
    shop, model = Shop(), _Model(backend=backend)
    if agent == "create_agent":
        graph = create_agent(model, shop.tools())
    else:
        graph = create_plan_agent(model, shop.tools(), plan_format=agent, clock=lambda: NOW)
    try:
        out = graph.invoke({"messages": [{"role": "user", "content": job.request}]})
    except OutOfCallsError as error:
        answer, fault = "", str(error)
    else:
        answer, status = out["messages"][-1].text, out.get("status", "completed")
        # A run that falls short lists its results, which may hold the right value by chance.
        fault = job.fault(shop, answer) or (None if status == "completed" else f"the status is {status}")
    if model.outages:  # An agent may absorb one as a failed step, and it says nothing of the agent.
        raise model.outages[0]
    return Outcome(agent, job.name, fault, answer, model.replies)


def table(outcomes: Sequence[Outcome]) -> str:
    lines = ["| Agent | Right | Model calls | Input tokens | Output tokens |", "|---|---:|---:|---:|---:|"]
    for agent in dict.fromkeys(outcome.agent for outcome in outcomes):
        runs = [outcome for outcome in outcomes if outcome.agent == agent]
        replies = [reply for outcome in runs for reply in outcome.replies]
        lines.append(
            f"| {agent} | {sum(outcome.fault is None for outcome in runs)} of {len(runs)} | {len(replies)} "
            f"| {sum(r.input_tokens for r in replies):,} | {sum(r.output_tokens for r in replies):,} |"
        )
    return "\n".join(lines)
