"""Runs LangChain agent middleware around tool calls and model steps, or refuses it at once."""

import functools
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Literal, cast

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    HumanInTheLoopMiddleware,
    ModelResponse,
)
from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.tools import BaseTool
from langgraph.graph import add_messages
from langgraph.runtime import Runtime

from planloom.errors import ConfigurationError, PlanloomError
from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking

Wrapper = Literal["wrap_tool_call", "wrap_model_call"]
Hook = Literal["before_agent", "before_model", "after_model", "after_agent"]
Innermost = Callable[[Any, Driver], Coroutine[Any, Any, Any]]

_PLAIN_STATE = frozenset(AgentState.__annotations__)


class StepStoppedError(PlanloomError):
    """A middleware ended a model step before it had a result."""


def _own(middleware: AgentMiddleware[Any, Any, Any], name: str) -> Any:
    """The middleware's hook of that name, unless it only inherits the empty one."""
    defined = getattr(type(middleware), name) is not getattr(AgentMiddleware, name)
    return getattr(middleware, name) if defined else None


class Middleware:
    """A list of middleware. The first is outermost, and a hook written in one form serves in both."""

    def __init__(self, given: Sequence[AgentMiddleware[Any, Any, Any]]) -> None:
        for middleware in given:
            _refuse_unsupported(middleware)
        self.tools: list[BaseTool] = [tool for one in given for tool in getattr(one, "tools", ())]
        names = (
            "wrap_tool_call",
            "wrap_model_call",
            "before_agent",
            "before_model",
            "after_model",
            "after_agent",
        )
        self._with = {
            name: [one for one in given if _own(one, name) or _own(one, f"a{name}")] for name in names
        }

    def has(self, name: Wrapper | Hook) -> bool:
        return bool(self._with[name])

    async def wrap(
        self, name: Wrapper, request: Any, driver: Driver, innermost: Innermost, index: int = 0
    ) -> Any:
        chain = self._with[name]
        if index == len(chain):
            return await innermost(request, driver)

        def sync_handler(inner: Any) -> Any:
            return run_blocking(self.wrap(name, inner, BLOCKING, innermost, index + 1))

        async def async_handler(inner: Any) -> Any:
            return await self.wrap(name, inner, AWAITING, innermost, index + 1)

        sync, async_ = _own(chain[index], name), _own(chain[index], f"a{name}")
        response = await driver.call(
            sync and functools.partial(sync, request, sync_handler),
            async_ and functools.partial(async_, request, async_handler),
        )
        if isinstance(response, ExtendedModelResponse):
            if response.command is not None:
                raise StepStoppedError(
                    f"{chain[index].name} returned a Command, and a model step has no state for it"
                )
            return response.model_response
        return ModelResponse(result=[response]) if isinstance(response, AIMessage) else response

    async def run(
        self, name: Hook, messages: list[AnyMessage], driver: Driver, runtime: Runtime[Any]
    ) -> list[AnyMessage]:
        """Let each hook of one kind see, and change, a model step's messages."""
        chain = self._with[name]
        for middleware in chain if name.startswith("before") else reversed(chain):
            state: dict[str, Any] = {"messages": add_messages([], cast(Any, messages))}
            sync, async_ = _own(middleware, name), _own(middleware, f"a{name}")
            update = await driver.call(
                sync and functools.partial(sync, state, runtime),
                async_ and functools.partial(async_, state, runtime),
            )
            if update and not isinstance(update, dict):
                raise StepStoppedError(
                    f"{middleware.name}.{name} returned {type(update).__name__}, not a dict"
                )
            merged: Any = add_messages(state["messages"], (update or {}).get("messages", []))
            messages = merged
            if update and update.get("jump_to"):
                said = f": {messages[-1].text}" if update.get("messages") else ""
                raise StepStoppedError(
                    f"{middleware.name} stopped the step (jump_to={update['jump_to']!r}){said}"
                )
        return messages


def _refuse_unsupported(middleware: Any) -> None:
    if not isinstance(middleware, AgentMiddleware):
        raise ConfigurationError(f"middleware takes AgentMiddleware objects, not {middleware!r}.")
    if isinstance(middleware, HumanInTheLoopMiddleware):
        raise ConfigurationError(
            f"{middleware.name} sees only the calls that a model makes, so direct tasks would pass it by. "
            "Use create_plan_agent(interrupt_on=...), which covers both."
        )
    if extra := sorted(middleware.state_schema.__annotations__.keys() - _PLAIN_STATE):
        raise ConfigurationError(
            f"{middleware.name} keeps state of its own ({', '.join(extra)}), which parallel model steps cannot "
            "share. Use limits= to bound calls, or put the middleware on a create_agent and pass that in agents=."
        )
    if middleware.transformers:
        raise ConfigurationError(
            f"{middleware.name} changes the streamed output, which here is the summarizer's and no model step's. "
            "Turn off its handling of output, or put it on a create_agent and pass that in agents=."
        )
