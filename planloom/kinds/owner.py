"""Hands a task to its `owner`: a role, or any agent that takes and returns `messages`."""

import itertools
import logging
import re
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ModelError
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import merge_configs
from langgraph.errors import GraphBubbleUp, GraphDrained, ParentCommand, is_invalid_resume

from planloom.adapter.tool_nodes import answers_by_langchain_agent, tools_in
from planloom.calls.results import is_rejection
from planloom.errors import PlanError
from planloom.execution.attempts import inner_config
from planloom.execution.batch import Batch
from planloom.execution.marks import StoreError
from planloom.execution.outcome import REFUSED, Outcome, completed, describe, failed, status_of
from planloom.execution.owner_guard import CallDeniedError, OwnerGuard, rejection_in
from planloom.execution.policy import Allow, Call, decide
from planloom.execution.scope import Scope
from planloom.execution.tool_calls import owner_calls
from planloom.kinds.base import Kind, description_faults
from planloom.kinds.briefs import brief
from planloom.kinds.model_step import ModelStep
from planloom.models import prompts
from planloom.plans.checks import FieldFault, Rules
from planloom.plans.earlier_calls import merged
from planloom.providers import structured
from planloom.providers.failures import rejection
from planloom.providers.replies import ending_fault, final_text
from planloom.providers.usage import usage_of
from planloom.runtime.driver import TimedOutError
from planloom.runtime.meter import BudgetSpentError, Meter, Usage, add_usage
from planloom.runtime.secrets import redact_error
from planloom.state.turn import Stop
from planloom.tasks import schemas
from planloom.tasks.records import Patch, TaskRecord
from planloom.tasks.values import as_json, shorten, to_json

# All that shows that LangChain's middleware has ended an agent at a limit. Tests pin the wording.
_AT_A_LIMIT = re.compile(r"Model call limits exceeded: |(Tool|'[^']+' tool) call limit reached: ")


class Owner(Kind):
    """An `owner` that is none of the agent's `agents` is only a label, and the task is a model step."""

    def faults(self, task: Patch, rules: Rules) -> Iterator[FieldFault]:
        return description_faults(task, rules, needs_model=task["owner"] not in rules.owners)

    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        if task["owner"] not in batch.settings.agents:
            return await ModelStep().run(batch, scope, task, fingerprint)
        verdict = decide(batch, Call(scope, task, task["owner"], {}, target="owner"))
        return await _delegate(batch, scope, task) if isinstance(verdict, Allow) else verdict.outcome()


async def _delegate(batch: Batch, scope: Scope, task: TaskRecord) -> Outcome:
    path = scope.path(task)
    form = structured.asks_for(task["output"]) if task["output"] is not None else None
    request = prompts.join(prompts.HOW_TO_GIVE_UP, brief(batch, scope, task), form)
    counter, started = _Counter(batch.session.meter), None
    owner = task["owner"] or ""
    guard = OwnerGuard(batch, path, owner, await owner_calls(batch, path, owner))
    try:
        async with batch.slot(scope.urgency(task)):
            started = batch.started(path, task)
            outcome = await _ask(batch, path, task, request, guard, counter)
    except GraphDrained:
        # After Ctrl-C or a failed save, nothing may be left to save it.
        if started is not None and batch.session.runtime.drain_requested:
            await _save_attempt(batch, path, guard, counter, started)
        raise
    except Exception as error:  # A pause, or a model's transport error.
        if not isinstance(error, GraphBubbleUp):
            guard.calls.break_off()
        await _save_attempt(batch, path, guard, counter, started)
        raise
    attempts = await _save_attempt(batch, path, guard, counter, started)
    if "patch" in outcome:
        outcome = _with_what_was_done(outcome, task, [attempt.get("patch", {}) for attempt in attempts])
        outcome["patch"]["started_at"] = started
    return outcome | Outcome(spent=add_usage(*(attempt.get("spent", {}) for attempt in attempts)))


def _with_what_was_done(outcome: Outcome, task: TaskRecord, attempts: Sequence[Patch]) -> Outcome:
    def of_all(field: str) -> list[Any]:
        return [each for attempt in attempts for each in attempt.get(field, ())]

    if denied := of_all("denied"):  # It stands, though the owner has paused since and has forgotten it.
        outcome |= failed(*denied[-1])
    patch = outcome["patch"]
    if status_of(outcome) == "failed" and (begun := of_all("begun")):
        # Whoever tries again must know what may be done.
        error = f"{patch['error'].rstrip('.')}. It had started these calls: {shorten(', '.join(begun), 1000)}"
        outcome |= failed(error, patch.get("cause"))
    if decided := {as_json(each): each for each in of_all("decided")}:
        outcome["requests"] = list(decided.values())
    if made := of_all("owner_calls"):
        outcome["patch"]["calls"] = merged(task["calls"], (each["entry"] for each in made))
    return outcome


async def _ask(
    batch: Batch, path: str, task: TaskRecord, request: str, guard: OwnerGuard, counter: "_Counter"
) -> Outcome:
    meter, agent = batch.session.meter, batch.settings.agents[task["owner"] or ""]
    config = merge_configs(inner_config(batch, {"planloom_task": path}), {"callbacks": [guard, counter]})
    try:
        try:
            with guard.watching() as watched:
                given = {"messages": [HumanMessage(request)]}
                reply = await batch.driver.method(
                    watched, "invoke", given, config, timeout=meter.seconds_left()
                )
        except TimedOutError:
            meter.check_time()
            raise
        except Exception:
            if batch.driver.is_async:
                await guard.running.finish(meter.seconds_left())
            raise
        finally:
            guard.running.cancel()
        if isinstance(reply, Mapping) and isinstance(reply.get("messages"), list):
            reply = {**reply, "messages": guard.of_this_request(reply["messages"])}
            guard.recall_denials(reply["messages"])
        if counter.has_last_reply_failed and answers_by_langchain_agent(agent):
            # ModelRetryMiddleware, for one, words its last error as a reply.
            outcome = failed(f"the model of {task['owner']} failed: {describe(counter.model_errors[-1])}")
        else:
            outcome = _read(agent, reply, task, batch.settings.limits.max_result_size)
    except BudgetSpentError as error:
        return Outcome(stop=error.stop)
    except StoreError as error:
        raise error.cause from None
    except ParentCommand:
        outcome = failed(f"{task['owner']} tried to hand over to its parent graph, which an owner cannot do")
    except GraphBubbleUp:
        raise
    except CallDeniedError as error:
        outcome = failed(error)
    except (Exception, SystemExit) as error:
        outcome = failed(error)
        if isinstance(error, ModelError) or error in counter.model_errors or is_invalid_resume(error):
            redact_error(error)
            if (rejected := rejection(error)) is None:
                raise  # A model's transport error leaves the run resumable, here as anywhere.
            outcome = failed(rejected)
    if guard.denied is not None:
        outcome = guard.denied.outcome()
    if counter.stop is None:
        return outcome
    # The owner caught the error and answered all the same, from work that was cut short.
    return (Outcome() if status_of(outcome) == "completed" else outcome) | Outcome(stop=counter.stop)


async def _save_attempt(
    batch: Batch, path: str, guard: OwnerGuard, counter: "_Counter", started: float | None
) -> list[Outcome]:
    """Save what this attempt took and did, and give the same for every attempt so far.

    An owner that resumes makes only its remaining calls, so the earlier ones would be forgotten.
    LangGraph answers a saved call with its first result: the first place that takes this entry is the next free one.
    """
    times = {"started_at": started, "finished_at": time.time()}
    done: dict[str, list[Any]] = {
        "begun": counter.calls,
        "decided": [*guard.refusals, *guard.edits],
        "denied": [[denied.reason, denied.cause]] if (denied := guard.denied or guard.rejected) else [],
        "owner_calls": guard.calls.made,
    }
    patch: Patch = times | {field: list(found) for field, found in done.items() if found}
    entry = Outcome(patch=patch, spent=counter.spent, leaf=True, digest=uuid.uuid4().hex)

    async def write() -> Outcome:
        return entry

    attempts = []
    for place in itertools.count():
        saved = await batch.driver.wait(await batch.spawn(f"{path}#usage{place}", "", write))
        attempts.append(saved)
        if saved.get("digest") == entry["digest"]:
            break
    return attempts


def _read(agent: Any, reply: Any, task: TaskRecord, max_size: int) -> Outcome:
    owner, value = task["owner"], reply
    if isinstance(reply, Mapping) and "messages" in reply:
        listed = reply["messages"]
        messages = convert_to_messages(listed if isinstance(listed, list) else [listed])
        if (shortfall := _shortfall(agent, owner, reply, messages)) is not None:
            return shortfall
        value = reply.get("structured_response")
        if value is None and messages and isinstance(messages[-1], AIMessage | ToolMessage):
            value = messages[-1]  # A tool with `return_direct` has the last word.
    if isinstance(value, BaseMessage | str):
        content = value if isinstance(value, str) else value.content
        message = value if isinstance(value, AIMessage) else AIMessage(content)
        text = final_text(message)
        if fault := ending_fault(message) or (None if text else "the reply is empty"):
            return failed(f"{owner} did not finish: {fault}")
        if text.startswith(prompts.GIVES_UP):
            return failed(text.removeprefix(prompts.GIVES_UP).strip() or f"{owner} could not do it")
        wants_text = task["output"] is None or (
            isinstance(value, str) and task["output"].get("type") == "string"
        )
        value = text if wants_text else structured.read_value(message, task["output"] or {})
    elif value is None:
        return failed(f"{owner} gave no reply")
    value = to_json(value, max_size)
    if task["output"] is not None and (faults := schemas.value_faults(task["output"], value)):
        raise PlanError([f"the reply of {owner} does not fit 'output': {'; '.join(faults[:5])}"])
    return completed(value)


def _shortfall(
    agent: Any, owner: str | None, reply: Mapping[str, Any], messages: Sequence[BaseMessage]
) -> Outcome | None:
    """What shows that the work was not done, whatever the owner's model says. A model step is held to the same."""
    if (status := reply.get("status", "completed")) != "completed":
        said = next((final_text(m) for m in reversed(messages) if isinstance(m, AIMessage)), "")
        # A plan agent's answer is written for its user, and leaves out the errors that a revision needs.
        context = reply.get("tasks_context")
        tasks = context.get("tasks", []) if isinstance(context, Mapping) else []
        errors = (task.get("error") for task in tasks if isinstance(task, Mapping))
        said = "\n".join([said, *(str(error) for error in errors if error and str(error) not in said)])
        was_refused = status == "rejected" or any(REFUSED in last.response_metadata for last in messages[-1:])
        return failed(f"{owner} ended as {status}: {said}", "rejected" if was_refused else None)
    if messages and isinstance(messages[-1], AIMessage) and _AT_A_LIMIT.match(messages[-1].text):
        return failed(f"{owner} did not finish: {messages[-1].text}")
    if messages and isinstance(last := messages[-1], AIMessage):
        # Another graph may end on a call by design, as with a `Done` tool.
        unmade = [*last.invalid_tool_calls, *(last.tool_calls if answers_by_langchain_agent(agent) else ())]
        if unmade:
            return failed(f"{owner} did not finish: its call to {unmade[0]['name']} was never made")
    answers = _tools_answers(agent, reply, messages)
    for message in answers:
        if is_rejection(message):
            return rejection_in(owner, message).outcome()
    if answers and all(message.status == "error" for message in answers):
        return failed(f"every tool call by {owner} failed: {answers[-1].text}")
    if (
        answers
        and answers[-1] is messages[-1]
        and answers[-1].status == "error"
        and reply.get("structured_response") is None
    ):
        return failed(f"{owner} ended on a call that failed: {answers[-1].text}")
    return None


def _tools_answers(
    agent: Any, reply: Mapping[str, Any], messages: Sequence[BaseMessage]
) -> list[ToolMessage]:
    """`create_agent` may take a structured response as a call in the last reply, but that call does no work."""
    formats: set[str] = set()
    if reply.get("structured_response") is not None and answers_by_langchain_agent(agent):
        calls = next((m.tool_calls for m in reversed(messages) if isinstance(m, AIMessage)), [])
        formats = {call["name"] for call in calls} - {tool.name for tool in tools_in(agent)}
    return [m for m in messages if isinstance(m, ToolMessage) and m.name not in formats]


class _Counter(BaseCallbackHandler):
    """Counts a sub-agent's calls against the turn's budgets, and stops it when one is spent."""

    # Not `run_inline`: when an inline handler raises, LangChain leaves a coroutine that is never awaited.
    raise_error = True

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._lock = threading.Lock()
        self._asked: dict[uuid.UUID, tuple[Sequence[BaseMessage], str | None]] = {}
        """The prompt and the model's name, for each call in flight."""
        self.spent: Usage = {}
        self.calls: list[str] = []
        self.stop: Stop | None = None
        self.model_errors: list[BaseException] = []
        self.has_last_reply_failed = False
        """Whether the last call in a `create_agent`'s model node raised."""
        self._last_reply: uuid.UUID | None = None

    def _count(self, usage: Usage) -> None:
        with self._lock:
            self.spent = add_usage(self.spent, usage)

    def _reserve(self, kind: Any) -> None:
        try:
            self._meter.reserve(kind)
        except BudgetSpentError as error:
            self.stop = error.stop
            raise
        self._count({kind: 1})

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: uuid.UUID, **kwargs: Any
    ) -> None:
        self._reserve("model_calls")
        metadata = kwargs.get("metadata") or {}
        self._asked[run_id] = messages[0], metadata.get("ls_model_name")
        if metadata.get("langgraph_node") == "model":
            self._last_reply, self.has_last_reply_failed = run_id, False

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        self._reserve("tool_calls")
        self.calls.append(f"{serialized.get('name')}({shorten(input_str, 200)})")

    def on_llm_error(self, error: BaseException, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        self.model_errors.append(error)
        self.has_last_reply_failed |= run_id == self._last_reply

    def on_llm_end(self, response: LLMResult, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        prompt, name = self._asked.pop(run_id, ((), None))
        # Where one call gives several replies, each carries the usage of them all.
        for generation in (batch[0] for batch in response.generations if batch):
            if isinstance(reply := getattr(generation, "message", None), AIMessage):
                used = usage_of(reply, prompt, name)
                self._meter.add(used)
                self._count(used)


def _is_news(record: logging.LogRecord) -> bool:
    """LangChain logs whatever a callback raises as an error. A spent budget is none, and the answer reports it."""
    text = record.getMessage()
    return not (f" {_Counter.__name__}." in text and BudgetSpentError.__name__ in text)


logging.getLogger("langchain_core.callbacks.manager").addFilter(_is_news)
