"""Runs LangChain agent middleware around tool calls and model calls, or refuses it at once."""

import functools
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, Literal, get_args

from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelResponse,
    PIIMiddleware,
)
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool
from langgraph.graph import add_messages
from langgraph.runtime import Runtime

from planloom.calls.guards import Guard
from planloom.calls.refusals import (
    REBUILDS_ITS_STATE,
    Hook,
    asks_in_batches,
    is_shipped,
    own_hook,
    own_state,
    why_refused,
)
from planloom.errors import ConfigurationError, PlanloomError
from planloom.providers.replies import ending_fault, finish_reasons
from planloom.runtime.driver import AWAITING, BLOCKING, Driver, run_blocking
from planloom.runtime.signals import Signals

__all__ = ["Hook", "Innermost", "Middleware", "StepStoppedError", "call_hook", "keep_ending"]

Wrapper = Literal["wrap_tool_call", "wrap_model_call"]
Innermost = Callable[[Any, Driver], Coroutine[Any, Any, Any]]

# Their `after_model` is about a reply, and has no say in whether a plan's call is made.
_JUDGES_NO_CALL = (ModelCallLimitMiddleware, PIIMiddleware, HumanInTheLoopMiddleware)


class StepStoppedError(PlanloomError):
    """A middleware ended a model step before it had a result."""


class Middleware:
    """A list of middleware. The first is outermost, and a hook written in one form serves in both.

    With `around_turn`, hooks run around the turn and all its model calls. Without, around each model step.
    """

    def __init__(self, given: Sequence[AgentMiddleware[Any, Any, Any]], *, around_turn: bool = False) -> None:
        if not isinstance(given or (), Iterable):
            raise ConfigurationError(f"middleware must be a list, such as [{type(given).__name__}(...)].")
        given = list(given or ())
        for middleware in given:
            if not isinstance(middleware, AgentMiddleware):
                raise ConfigurationError(f"middleware takes AgentMiddleware objects, not {middleware!r}.")
            if reason := why_refused(middleware, around_turn):
                raise ConfigurationError(f"{middleware.name} {reason}.")
        asking = [one for one in given if isinstance(one, HumanInTheLoopMiddleware) and asks_in_batches(one)]
        given = [one for one in given if one not in asking]
        self.guards: dict[str, Guard] = {}
        for one in asking:
            for tool, rule in one.interrupt_on.items():
                if tool in self.guards:  # One rule would replace the other, and let its calls run unasked.
                    raise ConfigurationError(
                        f"Two HumanInTheLoopMiddleware objects name {tool!r}. Keep one rule."
                    )
                self.guards[tool] = Guard.read(tool, rule, one.description_prefix)
        self.state_schemas = [one.state_schema for one in given if around_turn and own_state(one)]
        self.model_call_limit = min(
            (one.run_limit for one in given if isinstance(one, ModelCallLimitMiddleware) and one.run_limit),
            default=None,
        )
        self.answer_cleaners = [
            one for one in given if isinstance(one, PIIMiddleware) and one.apply_to_output
        ]
        """With any of these, the answer is not streamed before they have seen all of it."""
        self.tools: list[BaseTool] = [tool for one in given for tool in getattr(one, "tools", ())]
        self._with = {
            name: [one for one in given if own_hook(one, name) or own_hook(one, f"a{name}")]
            for name in (*get_args(Wrapper), *get_args(Hook))
        }
        self.has_model_hooks = any(map(self._with.get, ("before_model", "wrap_model_call", "after_model")))
        self.may_redact = any(
            isinstance(one, PIIMiddleware) or not is_shipped(one)
            for name, chain in self._with.items()
            for one in chain
            if name != "wrap_tool_call"
        )
        """Whether a hook may rewrite a result in the messages, while the record keeps it as it was."""
        self.call_judges = [
            one
            for one in self.in_order("after_model")
            if around_turn and not isinstance(one, _JUDGES_NO_CALL)
        ]

    def in_order(self, name: Hook) -> list[AgentMiddleware[Any, Any, Any]]:
        return self._with[name] if name.startswith("before") else self._with[name][::-1]

    def hooks_for_steps_only(self) -> list[str]:
        """The app's own hooks that a direct task passes by. What LangChain's do is documented one by one."""
        return [
            f"{one.name}.{name}"
            for name, chain in self._with.items()
            for one in chain
            if name != "wrap_tool_call" and not is_shipped(one)
        ]

    def has(self, name: Wrapper | Hook) -> bool:
        return bool(self._with[name])

    async def wrap(
        self,
        name: Wrapper,
        request: Any,
        driver: Driver,
        innermost: Innermost,
        index: int = 0,
        updates: list[Any] | None = None,
        edits: list[dict[str, Any]] | None = None,
        errors: list[Exception] | None = None,
    ) -> Any:
        """`updates` takes the state updates that come with a model's response. Without it, they are refused.

        `edits` takes the arguments that a person put in place of a tool call's own, and `errors` what the hooks'
        handlers raised.
        """
        chain = self._with[name]
        if index == len(chain):
            return await innermost(request, driver)

        given: list[Any] = []
        signals = Signals()

        async def handler(inner: Any, own_driver: Driver) -> Any:
            asks = isinstance(chain[index], HumanInTheLoopMiddleware)
            if edits is not None and asks and inner.tool_call["args"] != request.tool_call["args"]:
                edits.append(inner.tool_call["args"])
            try:
                with signals.passing():
                    response = await self.wrap(
                        name, inner, own_driver, innermost, index + 1, updates, edits, errors
                    )
            except Exception as error:
                if errors is not None:
                    errors.append(error)
                raise
            given[:] = getattr(response, "result", ())
            return response

        def sync_handler(inner: Any) -> Any:
            return run_blocking(handler(inner, BLOCKING))

        async def async_handler(inner: Any) -> Any:
            return await handler(inner, AWAITING)

        sync, async_ = own_hook(chain[index], name), own_hook(chain[index], f"a{name}")
        with signals.passing():
            response = await driver.call(
                sync and functools.partial(sync, request, sync_handler),
                async_ and functools.partial(async_, request, async_handler),
            )
        if isinstance(response, ExtendedModelResponse):
            if (command := response.command) is not None and updates is not None:
                if command.goto or command.graph or command.resume:
                    raise ConfigurationError(
                        f"{chain[index].name} returned a Command that does more than update."
                    )
                updates.append(command.update or {})
            elif command is not None:
                raise StepStoppedError(
                    f"{chain[index].name} returned a Command, and a model step has no state for it"
                )
            response = response.model_response
        elif isinstance(response, AIMessage):
            response = ModelResponse(result=[response])
        keep_ending(given, getattr(response, "result", ()))
        return response

    async def run(
        self, name: Hook, state: dict[str, Any], driver: Driver, runtime: Runtime[Any]
    ) -> str | None:
        """Let each hook of one kind change a model step's `state`. Gives `"model"` or `"tools"` if one jumps."""
        for middleware in self.in_order(name):
            update = await _apply(middleware, name, state, driver, runtime)
            jump: str | None = update.get("jump_to")
            if jump == "end" and name != "after_agent":  # What a guard says as it ends a step is no result.
                said = f": {state['messages'][-1].text}" if update.get("messages") else ""
                raise StepStoppedError(f"{middleware.name} ended the step{said}")
            if jump:
                return None if jump == "end" else jump
        return None

    async def rebuild(self, state: dict[str, Any], driver: Driver, runtime: Runtime[Any]) -> None:
        """Make again the state that was lost when a step paused. Only its messages are saved."""
        for middleware in self._with["before_agent"]:
            if isinstance(middleware, REBUILDS_ITS_STATE):
                await _apply(middleware, "before_agent", state, driver, runtime)


async def call_hook(
    middleware: AgentMiddleware[Any, Any, Any],
    name: Hook,
    state: dict[str, Any],
    driver: Driver,
    runtime: Runtime[Any],
) -> Any:
    sync, async_ = own_hook(middleware, name), own_hook(middleware, f"a{name}")
    return await driver.call(
        sync and functools.partial(sync, state, runtime), async_ and functools.partial(async_, state, runtime)
    )


def keep_ending(replies: Iterable[Any], rewritten: Iterable[Any]) -> None:
    """A hook that rebuilds a reply drops how it ended, and half a reply would then pass for a whole one."""
    for reply in replies:
        if isinstance(reply, AIMessage) and ending_fault(reply):
            for message in rewritten:
                if isinstance(message, AIMessage) and not finish_reasons(message):
                    message.response_metadata = message.response_metadata | reply.response_metadata


async def _apply(
    middleware: AgentMiddleware[Any, Any, Any],
    name: Hook,
    state: dict[str, Any],
    driver: Driver,
    runtime: Runtime[Any],
) -> dict[str, Any]:
    state["messages"] = add_messages([], state["messages"])  # Hooks change messages by their ids.
    update = await call_hook(middleware, name, dict(state), driver, runtime)
    if update is None:
        return {}
    if not isinstance(update, dict):
        raise StepStoppedError(f"{middleware.name}.{name} returned {type(update).__name__}, not a dict")
    if lost := update.keys() - {"messages", "jump_to"} - own_state(middleware):
        raise StepStoppedError(
            f"{middleware.name}.{name} wrote {min(lost)!r}, which a model step does not have"
        )
    state |= {key: update[key] for key in update.keys() & own_state(middleware)}
    state["messages"] = add_messages(state["messages"], update.get("messages") or [])
    return update
