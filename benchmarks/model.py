"""The simulated model. It is not a language model: it is told the right calls, and charges for each token.

Every contender's prompt is put in OpenAI's chat format and goes through `complete`, so all are counted and
timed by the same code.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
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
    def tokens(self) -> int:
        """Ids and the framing of tool calls are left out, which favours contenders that make many."""
        calls = [call["function"] for message in self.messages for call in message.get("tool_calls") or ()]
        written = "".join(call["name"] + compact(json.loads(call["arguments"])) for call in calls)
        schemas = "".join(compact(tool["function"]) for tool in self.tools)
        return count(self.text + written + schemas) + TOKENS_PER_MESSAGE * len(self.messages)


Reply = str | list[Call]
Policy = Callable[[Job, Request], Reply]
"""What the model says, in the form that one contender asks for."""


def count(text: str) -> int:
    return math.ceil(len(text) / CHARACTERS_PER_TOKEN)


def _text(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


async def complete(policy: Policy, request: Request) -> Reply:
    trial = CURRENT.get()
    require(trial.job.goal in request.text, f"the prompt of {request.role!r} lacks its own goal")
    reply = policy(trial.job, request)
    written = count(reply if isinstance(reply, str) else "".join(c.tool + compact(c.args) for c in reply))
    trial.prompts.append((request.role, request.tokens))
    trial.output_tokens += written
    trial.facts_shown = _facts_in(trial.job, request)
    await trial.wait(FIRST_TOKEN_SECONDS + written / TOKENS_PER_SECOND)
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
        metadata = run_manager.metadata if run_manager else {}
        role = metadata.get("planloom_node") or metadata["langgraph_node"]
        request = Request(role, convert_to_openai_messages(messages), options.get("tools", ()))
        reply = await complete(self.policy, request)
        if isinstance(reply, str):
            message = AIMessage(reply)
        else:
            message = AIMessage("", tool_calls=[{"id": c.id, "name": c.tool, "args": c.args} for c in reply])
        return ChatResult(generations=[ChatGeneration(message=message)])
