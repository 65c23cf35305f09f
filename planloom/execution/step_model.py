"""One model call inside a model step, with the user's middleware around it."""

import time
from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage, messages_to_dict
from langchain_core.tools import BaseTool

from planloom.calls.middleware import Hook, StepStoppedError
from planloom.calls.toolbox import PreparedTool
from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, completed, failed
from planloom.models import prompts
from planloom.models.asking import call_model
from planloom.runtime.driver import Driver
from planloom.runtime.meter import BudgetSpentError, Usage
from planloom.state.values import to_json

_HOOKS: tuple[Hook, ...] = ("before_agent", "before_model", "after_model", "after_agent")


class StepModel:
    def __init__(self, batch: Batch, tools: Sequence[PreparedTool], priority: int, is_one_call: bool) -> None:
        self._batch, self._priority, self._is_one_call = batch, priority, is_one_call
        self._tools = {tool.name: tool for tool in tools}
        self._middleware = batch.settings.middleware
        self._system = SystemMessage(
            prompts.join(prompts.STEP, batch.settings.instructions("executor", batch.session.state))
        )

    async def ask(self, messages: list[AnyMessage], *, first: bool) -> Outcome:
        """The result holds the new messages, or all of them where a hook may have changed earlier ones."""
        spent: Usage = {}
        async with self._batch.slot(self._priority):
            started = time.time()
            try:
                after = await self._with_hooks(messages, first, spent)
                replaces = any(map(self._middleware.has, _HOOKS))
                kept = after if replaces else after[len(messages) :]
                outcome = completed({"messages": to_json(messages_to_dict(kept)), "replaces": replaces})
            except StepStoppedError as error:
                outcome = failed(error)
            except BudgetSpentError as error:
                return Outcome(stop=error.stop, spent=spent, leaf=True)
        outcome["patch"] |= {"started_at": started, "finished_at": time.time()}
        return outcome | Outcome(spent=spent, leaf=True)

    async def _with_hooks(self, messages: list[AnyMessage], first: bool, spent: Usage) -> list[AnyMessage]:
        driver, runtime = self._batch.driver, self._batch.session.runtime
        if first:
            messages = await self._middleware.run("before_agent", messages, driver, runtime)
        messages = await self._middleware.run("before_model", messages, driver, runtime)
        messages = [*messages, *await self._call(messages, spent)]
        messages = await self._middleware.run("after_model", messages, driver, runtime)
        replies = [message for message in messages if isinstance(message, AIMessage)]
        if not replies:
            raise StepStoppedError("middleware removed the model's reply")
        for index, call in enumerate(replies[-1].tool_calls):
            call["id"] = call["id"] or f"call_{len(messages)}_{index}"
        if self._is_one_call or not replies[-1].tool_calls:
            messages = await self._middleware.run("after_agent", messages, driver, runtime)
        return messages

    async def _call(self, messages: list[AnyMessage], spent: Usage) -> list[Any]:
        session = self._batch.session

        async def innermost(request: ModelRequest[Any], driver: Driver) -> ModelResponse[Any]:
            model: Any = request.model
            choice = {"tool_choice": request.tool_choice} if request.tool_choice else {}
            if request.tools:
                model = model.bind_tools(
                    [self._on_the_wire(tool) for tool in request.tools], **choice, **request.model_settings
                )
            elif request.model_settings:
                model = model.bind(**request.model_settings)
            system = [request.system_message] if request.system_message else []
            reply = await call_model(
                session, "executor", model, [*system, *request.messages], spent=spent, driver=driver
            )
            return ModelResponse(result=[reply])

        model: Any = session.settings.models["executor"]
        request = ModelRequest(
            model=model,
            messages=messages,
            system_message=self._system,
            tools=[tool.tool for tool in self._tools.values()],
            state={"messages": messages},
            runtime=session.runtime,
        )
        response = await self._middleware.wrap("wrap_model_call", request, self._batch.driver, innermost)
        return list(response.result)

    def _on_the_wire(self, tool: BaseTool | dict[str, Any]) -> Any:
        known = self._tools.get(tool.name) if isinstance(tool, BaseTool) else None
        return known.wire_schema if known and known.tool is tool else tool
