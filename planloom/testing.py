"""A scripted chat model, for testing agents with no network. It knows nothing: it replays what it is given."""

import json
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import PrivateAttr

__all__ = ["ModelCall", "ScriptedModel", "tool_call"]

_ANY = "any"


@dataclass(frozen=True)
class ModelCall:
    """One call that a `ScriptedModel` received."""

    node: str | None
    """The Planloom node that made it. A model step's calls come from `"executor"`."""
    messages: list[BaseMessage]
    tools: list[str]

    @property
    def text(self) -> str:
        return "\n".join(message.text for message in self.messages)


Reply = str | dict[str, Any] | list[Any] | AIMessage | BaseException | Callable[[ModelCall], Any]
Script = Iterable[Reply] | Callable[[ModelCall], Any]


def tool_call(name: str, /, **args: Any) -> AIMessage:
    """A reply that calls one tool."""
    return AIMessage("", tool_calls=[ToolCall(name=name, args=args, id=None)])


class ScriptedModel(BaseChatModel):
    """Gives scripted replies in order, and raises `AssertionError` on a call that the script did not expect.

    ```python
    model = ScriptedModel([{"tasks": [...]}, {"satisfied": True}, "The total is 5."])
    model = ScriptedModel(planner=[plan], reviewer=[{"satisfied": True}], summarizer=["The total is 5."])
    ```

    A reply is text, a dict or list (sent as JSON), an `AIMessage`, an exception to raise, or a function of
    the `ModelCall` that gives one of these. A function in place of a list answers every call, which suits
    model steps that run in parallel. Token counts are estimates.
    """

    _scripts: dict[str, deque[Reply] | Callable[[ModelCall], Any]] = PrivateAttr()
    _calls: list[ModelCall] = PrivateAttr(default_factory=list)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(
        self,
        replies: Script = (),
        *,
        planner: Script | None = None,
        executor: Script | None = None,
        reviewer: Script | None = None,
        replanner: Script | None = None,
        summarizer: Script | None = None,
    ) -> None:
        super().__init__()
        nodes = {"planner": planner, "executor": executor, "reviewer": reviewer, "replanner": replanner}
        self._scripts = {}
        for node, script in {_ANY: replies, **nodes, "summarizer": summarizer}.items():
            if isinstance(script, str | dict | AIMessage):
                raise TypeError(f"A script is a list of replies or a function; put {script!r} in a list.")
            if script is not None:
                self._scripts[node] = script if callable(script) else deque(script)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    @property
    def calls(self) -> list[ModelCall]:
        return list(self._calls)

    def assert_finished(self) -> None:
        """Fail unless every scripted reply was asked for."""
        if left := {
            node: len(script)
            for node, script in self._scripts.items()
            if isinstance(script, deque) and script
        }:
            raise AssertionError(f"Scripted replies were never asked for: {left}")

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: str | None = None, **kwargs: Any
    ) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return super().invoke(input, config, planloom_node=_node(config), **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return await super().ainvoke(input, config, planloom_node=_node(config), **kwargs)

    def _reply(self, messages: list[BaseMessage], options: dict[str, Any]) -> AIMessage:
        tools = options.get("tools", [])
        call = ModelCall(
            options.get("planloom_node"), list(messages), [tool["function"]["name"] for tool in tools]
        )
        with self._lock:
            self._calls.append(call)
            number = len(self._calls)
            script = self._scripts.get(call.node or _ANY, self._scripts[_ANY])
            if isinstance(script, deque) and not script:
                raise AssertionError(
                    f"Unexpected model call {number}, from {call.node}:\n{messages[-1].text[:2000]}"
                )
            reply: Any = script.popleft() if isinstance(script, deque) else script
        if callable(reply):
            reply = reply(call)
        if isinstance(reply, BaseException):
            raise reply
        if not isinstance(reply, AIMessage):
            reply = AIMessage(reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False))
        calls = [
            made | {"id": made["id"] or f"call_{number}_{index}"}
            for index, made in enumerate(reply.tool_calls)
        ]
        sent, received = (
            count_tokens_approximately(messages, tools=tools),
            count_tokens_approximately([reply]),
        )
        usage = reply.usage_metadata or {
            "input_tokens": sent,
            "output_tokens": received,
            "total_tokens": sent + received,
        }
        message: AIMessage = reply.model_copy(update={"tool_calls": calls, "usage_metadata": usage})
        return message

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, kwargs))])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        reply = self._reply(messages, kwargs)
        pieces: list[Any] = (
            re.findall(r"\S+\s*|\s+", reply.content) if isinstance(reply.content, str) else [reply.content]
        )
        for piece in pieces:
            yield ChatGenerationChunk(message=AIMessageChunk(content=piece))
        calls: list[Any] = [
            {
                "name": call["name"],
                "args": call["args"] if isinstance(call["args"], str) else json.dumps(call["args"]),
                "id": call["id"],
                "index": index,
            }
            for index, call in enumerate([*reply.tool_calls, *reply.invalid_tool_calls])
        ]
        last = AIMessageChunk(
            content="",
            tool_call_chunks=calls,
            usage_metadata=reply.usage_metadata,
            response_metadata=reply.response_metadata,
            chunk_position="last",
        )
        yield ChatGenerationChunk(message=last)


def _node(config: RunnableConfig | None) -> str | None:
    node: str | None = ensure_config(config).get("metadata", {}).get("planloom_node")
    return node
