"""One model call inside a model step, with the user's middleware around it."""

import copy
import functools
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, get_args

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    SystemMessage,
    ToolCall,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.tools import BaseTool

from planloom.calls.middleware import Hook, StepStoppedError, keep_ending
from planloom.calls.toolbox import PreparedTool
from planloom.execution.app_calls import note_of
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, completed, failed
from planloom.execution.replay import Replay
from planloom.kinds.step_failures import answered_in
from planloom.kinds.step_hooks import StepHooks
from planloom.kinds.step_view import StepView
from planloom.models import prompts
from planloom.models.asking import call_model
from planloom.providers.failures import rejection
from planloom.providers.replies import calls_named_in, final_text, reason_to_give_up, why_it_gives_up
from planloom.runtime.driver import Driver
from planloom.runtime.meter import BudgetSpentError, Usage, add_usage
from planloom.tasks.values import to_json

_Send = Callable[[Any, list[AnyMessage], Driver], Awaitable[BaseMessage]]


class StepModel:
    def __init__(
        self, batch: Batch, tools: Sequence[PreparedTool], view: StepView, priority: int, is_one_call: bool
    ) -> None:
        self._view = view
        self._batch, self._priority, self._is_one_call = batch, priority, is_one_call
        self._tools = {tool.name: tool for tool in tools}
        self._middleware = batch.settings.middleware
        self._instructions = batch.settings.instructions("executor", batch.session.state)
        self._state: dict[str, Any] = {}
        self._hooks = StepHooks(batch.session)
        self._replies = 0
        self._last_call_raised = self._has_given_up = False
        self._asked_for: list[ToolCall] = []
        """The calls in the model's latest reply, before any hook saw it."""

    async def ask(self, messages: list[AnyMessage], number: int, path: str, fingerprint: str) -> Outcome:
        """The result holds the new messages, or all of them where a hook may have changed earlier ones."""
        spent: Usage = {}
        replay = Replay(self._batch, f"{path}#{number}")
        send = functools.partial(self._send, replay, fingerprint, spent)
        async with self._batch.slot(self._priority), replay.saving_at_a_pause():
            started = time.time()
            try:
                removed = await self._with_hooks(messages, number == 0, send)
                after = self._state["messages"]
                replaces = any(map(self._middleware.has, get_args(Hook)))
                kept = after if replaces else after[len(messages) :]
                said = {"messages": to_json(self._view.to_save(messages_to_dict(kept))), "replaces": replaces}
                if removed:
                    said["removed"] = to_json(removed)
                outcome = completed(said)
            except StepStoppedError as error:
                outcome = failed(error)
            except BudgetSpentError as error:
                return Outcome(stop=error.stop, spent=spent, leaf=True)
            except Exception as error:
                if (rejected := rejection(error)) is None or not self._last_call_raised:
                    raise  # What middleware raises about a reply is meant for the caller.
                outcome = failed(rejected)
        outcome["patch"] |= {"started_at": started, "finished_at": time.time()}
        if writes := self._hooks.take_writes():
            outcome["noted"] = note_of(writes)
        return outcome | Outcome(spent=spent, leaf=True)

    async def _send(
        self, replay: Replay, step: str, spent: Usage, model: Any, prompt: list[AnyMessage], driver: Driver
    ) -> BaseMessage:
        if replayed := replay.take(step):
            spent.update(add_usage(spent, replayed[1]))
            return messages_from_dict(copy.deepcopy(replayed[0]))[0]
        before = dict(spent)
        reply = await call_model(self._batch.session, "executor", model, prompt, spent=spent, driver=driver)
        if self._middleware.has_model_hooks or self._middleware.has("after_agent"):
            used = {name: amount - before.get(name, 0) for name, amount in spent.items()}
            replay.note(step, to_json(messages_to_dict([reply])), used)
        return reply

    async def _with_hooks(self, messages: list[AnyMessage], first: bool, send: _Send) -> list[ToolCall]:
        """Get one reply, with the hooks in the order, and with the jumps, that `create_agent` gives them.

        Gives the model's calls that the hooks have dropped on the way.
        """
        is_resumed = not (first or self._state)
        self._state["messages"], self._asked_for = messages, []
        if is_resumed and not self._batch.settings.like_create_agent:
            await self._middleware.rebuild(self._state, self._batch.driver, self._batch.session.runtime)
        jump = await self._run("before_agent") if first else None
        passed_over: list[ToolCall] = []
        while True:
            self._replies += 1
            if self._replies > (limit := self._batch.settings.limits.max_step_calls):
                raise StepStoppedError(f"the model step did not finish within max_step_calls={limit}")
            if jump != "tools":
                jump = await self._run("before_model")
            if jump is None:
                added = await self._call(send)
                self._state["messages"] = [*self._state["messages"], *added]
                self._check_the_one_tool_is_shown()
                jump = await self._run("after_model")
                keep_ending(added, [self._reply()])
                self._state["messages"] += self._hooks.refusals(self._reply(), self._tools)
            if jump != "model" and (not self._reply().tool_calls or self._is_one_call):
                jump = await self._run("after_agent")
            if jump != "model":
                break
            passed_over += self._unanswered_calls()
            self._asked_for = []
        self._check_no_failure_is_hidden()
        for index, call in enumerate(self._reply().tool_calls):
            call["id"] = call["id"] or f"call_{len(self._state['messages'])}_{index}"
        return passed_over + self._removed_calls()

    def _unanswered_calls(self) -> list[ToolCall]:
        answered = answered_in(self._state["messages"])
        return [call for call in self._asked_for if call["id"] not in answered]

    def _removed_calls(self) -> list[ToolCall]:
        """The calls that hooks took out of the reply, with no other in their place."""
        if len(calls_named_in(reply := self._reply())) >= len(self._asked_for):
            return []
        ids = {call["id"] for call in reply.tool_calls} - {None}
        left = [(call["name"], call["args"]) for call in reply.tool_calls]
        return [
            one for one in self._asked_for if one["id"] not in ids and (one["name"], one["args"]) not in left
        ]

    def _check_no_failure_is_hidden(self) -> None:
        """A hook may replace a reply that gives up. One that only puts words around it has made no result."""
        text = final_text(reply := self._reply())
        is_hidden = reason_to_give_up(text, anywhere=True) and not why_it_gives_up(reply)
        if self._has_given_up and is_hidden and not reply.tool_calls:
            raise StepStoppedError(text)

    def _check_the_one_tool_is_shown(self) -> None:
        """Such a step reads the call from the reply's text if need be, where no refusal would meet it."""
        offered = self._hooks.offered
        if self._is_one_call and self._batch.settings.like_create_agent and offered is not None:
            for name in self._tools.keys() - {tool.name for tool in offered if isinstance(tool, BaseTool)}:
                raise StepStoppedError(f"middleware has hidden {name!r}")

    async def _run(self, name: Hook) -> str | None:
        return await self._hooks.run(name, self._state)

    def _reply(self) -> AIMessage:
        for message in reversed(self._state["messages"]):
            if isinstance(message, AIMessage):
                return message
        raise StepStoppedError("middleware left the step with no reply from the model")

    async def _call(self, send: _Send) -> list[Any]:
        session = self._batch.session
        self._last_call_raised = self._has_given_up = False

        async def innermost(request: ModelRequest[Any], driver: Driver) -> ModelResponse[Any]:
            self._last_call_raised = True
            self._hooks.offered = request.tools
            prompt = [_with_step_rules(request.system_message), *request.messages]
            reply = await send(self._bound(request), prompt, driver)
            self._last_call_raised = False
            self._has_given_up = isinstance(reply, AIMessage) and bool(why_it_gives_up(reply))
            self._asked_for = copy.deepcopy(reply.tool_calls) if isinstance(reply, AIMessage) else []
            return ModelResponse(result=[reply])

        model: Any = session.settings.models["executor"]
        state: Any = self._hooks.whole(self._state)
        request = ModelRequest(
            model=model,
            messages=state["messages"],
            system_message=SystemMessage(self._instructions) if self._instructions else None,
            tools=[
                *(tool.tool for tool in self._tools.values()),
                *(() if self._is_one_call else session.settings.provider_tools),
            ],
            state=state,
            runtime=session.runtime,
        )
        response = await self._hooks.wrap(request, innermost)
        added = list(response.result)
        if self._last_call_raised and not any(map(_is_from_a_model, added)):
            # ModelRetryMiddleware, for one, words its last error as a reply. That must not pass for a result.
            raise StepStoppedError(" ".join(message.text for message in added) or "the model call failed")
        return added

    def _bound(self, request: ModelRequest[Any]) -> Any:
        if request.response_format is not None:
            raise StepStoppedError("middleware set response_format; give the task an 'output' in its place")
        tools = [self._on_the_wire(tool) for tool in request.tools]
        if reader := self._view.reader_schema():
            tools.append(reader)
        if tools:
            choice = {"tool_choice": request.tool_choice} if request.tool_choice else {}
            try:
                return request.model.bind_tools(tools, **choice, **request.model_settings)
            except (NotImplementedError, AttributeError) as error:
                if request.tools:
                    raise StepStoppedError(
                        f"the model {type(request.model).__name__} has no bind_tools, so its steps can call no "
                        'tools; give the task "args", or "tools": []'
                    ) from error
        return request.model.bind(**request.model_settings) if request.model_settings else request.model

    def _on_the_wire(self, tool: BaseTool | dict[str, Any]) -> Any:
        if not isinstance(tool, BaseTool):
            return tool  # The provider runs it.
        if (known := self._tools.get(tool.name)) is None:
            raise StepStoppedError(
                f"middleware offered the model {tool.name!r}, which this step may not call"
            )
        if known.tool is tool and not tool.extras:
            return known.wire_schema
        return tool.model_copy(update={"name": known.wire_name})  # Each provider reads `extras` its own way.


def _with_step_rules(own: SystemMessage | None) -> SystemMessage:
    """Middleware may replace the user's instructions, but not the rules by which a step reports failure."""
    if own is None or isinstance(own.content, str):
        return SystemMessage(prompts.join(prompts.STEP, own.text if own else None))
    return SystemMessage([{"type": "text", "text": f"{prompts.STEP}\n\n"}, *own.content])


def _is_from_a_model(message: Any) -> bool:
    return isinstance(message, AIMessage) and bool(message.usage_metadata or message.response_metadata)
