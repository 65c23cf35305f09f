"""Hands a task to its `owner`: a role, or any agent that takes and returns `messages`."""

import threading
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ModelError
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import merge_configs
from langgraph.errors import GraphBubbleUp, is_invalid_resume

from planloom.errors import PlanError
from planloom.execution.batch import Batch
from planloom.execution.briefs import brief
from planloom.execution.outcome import Outcome, completed, failed
from planloom.execution.scope import Scope
from planloom.execution.tool_calls import inner_config
from planloom.models import prompts, structured
from planloom.models.replies import final_text
from planloom.runtime.driver import TimedOutError
from planloom.runtime.meter import BudgetSpentError, Meter, Usage, add_usage
from planloom.runtime.secrets import redact_error
from planloom.state import schemas
from planloom.state.records import TaskRecord
from planloom.state.values import to_json


async def delegate(batch: Batch, scope: Scope, task: TaskRecord) -> Outcome:
    owner, path, meter = task["owner"] or "", scope.path(task), batch.session.meter
    if (allowed := batch.turn.get("allowed_owners")) is not None and owner not in allowed:
        return failed(f"the plan is locked, and did not name the owner {owner!r}")
    form = structured.asks_for(task["output"]) if task["output"] is not None else None
    request = {"messages": [HumanMessage(prompts.join(brief(batch, scope, task), form))]}
    counter = _Counter(meter)
    config = merge_configs(inner_config(batch, {"planloom_task": path}), {"callbacks": [counter]})
    async with batch.slot(scope.urgency(task)):
        started = batch.started(path, task)
        try:
            try:
                reply = await batch.driver.method(
                    batch.settings.agents[owner], "invoke", request, config, timeout=meter.seconds_left()
                )
            except TimedOutError:
                meter.check_time()
                raise
            outcome = _read(reply, task, batch.settings.limits.max_result_size)
        except BudgetSpentError as error:
            return Outcome(stop=error.stop, spent=counter.spent, leaf=True)
        except GraphBubbleUp:
            raise
        except Exception as error:
            if isinstance(error, ModelError) or error is counter.model_error or is_invalid_resume(error):
                redact_error(error)
                raise  # A model's transport error leaves the run resumable, here as anywhere.
            outcome = failed(error)
    outcome["patch"]["started_at"] = started
    return outcome | Outcome(spent=counter.spent, leaf=True)


def _read(reply: Any, task: TaskRecord, max_size: int) -> Outcome:
    value = reply
    if isinstance(reply, dict) and "messages" in reply:
        said = [message for message in reply["messages"] if isinstance(message, AIMessage)]
        if reply.get("status", "completed") != "completed":
            return failed(
                f"{task['owner']} ended as {reply['status']}: {final_text(said[-1]) if said else ''}"
            )
        value = reply.get("structured_response")
        if value is None and not said:
            return failed(f"{task['owner']} gave no reply")
        value = said[-1] if value is None else value
    if isinstance(value, BaseMessage):
        message = value if isinstance(value, AIMessage) else AIMessage(value.content)
        value = (
            final_text(message) if task["output"] is None else structured.read_value(message, task["output"])
        )
    value = to_json(value, max_size)
    if task["output"] is not None and (faults := schemas.value_faults(task["output"], value)):
        raise PlanError([f"the reply of {task['owner']} does not fit 'output': {'; '.join(faults[:5])}"])
    return completed(value)


class _Counter(BaseCallbackHandler):
    """Counts a sub-agent's calls against the turn's budgets, and stops it when one is spent."""

    raise_error = True
    run_inline = True

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._lock = threading.Lock()
        self.spent: Usage = {}
        self.model_error: BaseException | None = None

    def _count(self, usage: Usage) -> None:
        with self._lock:
            self.spent = add_usage(self.spent, usage)

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self._meter.reserve("model_calls")
        self._count({"model_calls": 1})

    def on_tool_start(self, *args: Any, **kwargs: Any) -> None:
        self._meter.reserve("tool_calls")
        self._count({"tool_calls": 1})

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        self.model_error = error

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        for generation in (generation for batch in response.generations for generation in batch):
            if reported := getattr(getattr(generation, "message", None), "usage_metadata", None):
                tokens = {
                    "input_tokens": reported["input_tokens"],
                    "output_tokens": reported["output_tokens"],
                }
                self._meter.add(tokens)
                self._count(tokens)
