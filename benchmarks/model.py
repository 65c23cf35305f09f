"""The simulated model. It is not a language model: it is told the right calls, and charges for each token.

Every contender's prompt is put in OpenAI's chat format and goes through `complete`, so all are counted and
timed by the same code.
"""

import json
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

from benchmarks.trial import CURRENT, Call, Job, compact, ready, require

FIRST_TOKEN_SECONDS = 0.5
TOKENS_PER_SECOND = 80
CHARACTERS_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 3


@dataclass(frozen=True)
class Request:
    role: str
    """The graph node that asks."""
    messages: Sequence[Mapping[str, Any]]
    tools: Sequence[Mapping[str, Any]] = ()

    @property
    def text(self) -> str:
        return "\n".join(map(_text, self.messages))

    @property
    def flat(self) -> str:
        """The prompt in the order that a provider reads it: the tools, then the messages."""
        parts = [compact(tool["function"]) for tool in self.tools]
        for message in self.messages:
            calls = [call["function"] for call in message.get("tool_calls") or ()]
            parts.append(
                _text(message) + "".join(as_written(c["name"], json.loads(c["arguments"])) for c in calls)
            )
        return "\n".join(parts)

    @property
    def tokens(self) -> int:
        return count(self.flat) + TOKENS_PER_MESSAGE * len(self.messages)


Reply = str | list[Call]
Policy = Callable[[Job, Request], Reply]
"""What the model says, in the form that one contender asks for."""


def count(text: str) -> int:
    return math.ceil(len(text) / CHARACTERS_PER_TOKEN)


def as_written(tool: str, args: Mapping[str, Any]) -> str:
    """A tool call as a model writes it. Its id is left out, which favours contenders that make many."""
    return compact({"name": tool, "args": args})


def _text(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def _decide(policy: Policy, request: Request) -> tuple[Reply, int]:
    """The reply and its length in tokens, both noted in the trial."""
    trial = CURRENT.get()
    require(trial.job.goal in request.text, f"the prompt of {request.role!r} lacks its own goal")
    reply = policy(trial.job, request)
    written = count(reply if isinstance(reply, str) else "".join(as_written(c.tool, c.args) for c in reply))
    trial.prompts.append((request.role, request.tokens))
    trial.output_tokens += written
    trial.facts_shown = _facts_in(trial.job, request)
    return reply, written


async def complete(policy: Policy, request: Request) -> Reply:
    reply, written = _decide(policy, request)
    await CURRENT.get().wait(FIRST_TOKEN_SECONDS + written / TOKENS_PER_SECOND)
    return reply


def _facts_in(job: Job, request: Request) -> int:
    shown = request.text.replace(job.goal, "")
    return sum(fact in shown for fact in job.facts)


def has_facts(job: Job, request: Request) -> bool:
    return _facts_in(job, request) == len(job.facts)


def answer(job: Job, request: Request) -> str:
    """The right answer, but only to a prompt that shows every result it rests on, whole."""
    return job.answer if has_facts(job, request) else "The prompt lacks results that the answer needs."


def next_calls(job: Job, request: Request) -> list[Call]:
    """Every call that can be made now, with arguments read from the results in the conversation."""
    results = {m["tool_call_id"]: json.loads(_text(m)) for m in request.messages if m["role"] == "tool"}
    return [Call(call.id, call.tool, call.filled(results)) for call in ready(job.calls, results)]


def tool_loop(job: Job, request: Request) -> Reply:
    """The fewest turns that a tool-calling loop allows: one for each wave of calls, and one to answer."""
    return next_calls(job, request) or answer(job, request)


def _request(messages: list[BaseMessage], metadata: Mapping[str, Any], options: Mapping[str, Any]) -> Request:
    role = metadata.get("planloom_node") or metadata["langgraph_node"]
    return Request(role, convert_to_openai_messages(messages), options.get("tools", ()))


class SimulatedChatModel(BaseChatModel):
    """The simulated model, for LangChain."""

    policy: Policy

    @property
    def _llm_type(self) -> str:
        return "simulated"

    def bind_tools(self, tools: Sequence[Any], **_options: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, *_args: Any, **_options: Any) -> ChatResult:
        raise NotImplementedError("The simulated model is async only, as AgentScope is.")

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **options: Any,
    ) -> ChatResult:
        reply = await complete(
            self.policy, _request(messages, run_manager.metadata if run_manager else {}, options)
        )
        if isinstance(reply, str):
            message = AIMessage(reply)
        else:
            message = AIMessage("", tool_calls=[{"id": c.id, "name": c.tool, "args": c.args} for c in reply])
        return ChatResult(generations=[ChatGeneration(message=message)])


class StreamingChatModel(SimulatedChatModel):
    """Gives a reply of text token by token, in the same time as a whole one takes."""

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **options: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        # LangChain gives a stream no run manager, so the first call of a trial is taken for the planner's.
        trial = CURRENT.get()
        role = "reviewer" if trial.prompts else "planner"
        reply, written = _decide(self.policy, _request(messages, {"planloom_node": role}, options))
        assert isinstance(reply, str)
        first_at = time.perf_counter() + FIRST_TOKEN_SECONDS
        for number in range(written):
            await trial.wait(first_at + (number + 1) / TOKENS_PER_SECOND - time.perf_counter())
            start = number * CHARACTERS_PER_TOKEN
            yield ChatGenerationChunk(message=AIMessageChunk(reply[start : start + CHARACTERS_PER_TOKEN]))
