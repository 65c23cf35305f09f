"""One call to a model, and asking again when the reply cannot be trusted."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM

from planloom.adapter.run_config import as_current
from planloom.adapter.stream_readers import has_readers, without_readers
from planloom.errors import PlanError, list_faults
from planloom.models.endings import split_answer
from planloom.models.hooked_call import HookedCall, Prompt, Split
from planloom.models.listening import Hear, Listener, on_this_loop
from planloom.providers import native
from planloom.providers.caching import with_system_mark
from planloom.providers.failures import raise_if_blocked, rejection
from planloom.providers.native import Form
from planloom.providers.replies import final_text, with_ending_noted
from planloom.providers.requests import prepared
from planloom.providers.streams import StreamWatch
from planloom.providers.usage import as_first_given, usage_of
from planloom.runtime.driver import Driver, TimedOutError
from planloom.runtime.meter import Usage, add_usage
from planloom.session.session import Session
from planloom.session.settings import Node
from planloom.state.turn import Stop
from planloom.tasks.secrets import redact_error, secrets_of
from planloom.tasks.values import as_json, shorten, to_json

T = TypeVar("T")

MAX_REASKS = 2
_ECHO_LIMIT = 4000
# With a JSON method, OpenAI's client raises these in place of returning the reply.
_ENDINGS = {"LengthFinishReasonError": "length", "ContentFilterFinishReasonError": "content_filter"}


class UnusableReplyError(PlanError):
    """Every try gave a reply that could not be trusted. The faults are those of the last."""

    def explain(self, what: str) -> str:
        return f"the model gave no usable {what} in {MAX_REASKS + 1} tries: {shorten('; '.join(self.faults), 600)}"

    def stop(self, reason: str, what: str) -> Stop:
        return Stop(reason=reason, detail=self.explain(what))


class _RejectedError(UnusableReplyError):
    """The provider will never accept the request, so a resume would only meet the same error."""

    def explain(self, what: str) -> str:
        return self.faults[0]

    def stop(self, reason: str, what: str) -> Stop:
        return super().stop("request_rejected", what)


async def call_model(
    session: Session,
    node: Node,
    model: Any,
    messages: Sequence[AnyMessage],
    *,
    hear: Hear | None = None,
    spent: Usage | None = None,
    driver: Driver | None = None,
    form: Form | None = None,
) -> AIMessage:
    """Call `model` within the turn's budgets, and add what it took to `spent`.

    With `hear`, the reply is streamed to it. With `form`, it asks by the agent's `structured_output` method.
    A transport error is raised as it is, less any key in it, and leaves the run resumable.
    """
    method = (form and form.method) or session.settings.structured_output
    messages = with_system_mark(messages, session.settings.system_mark)
    is_native = form is not None and native.applies(method, form)
    target = prepared(model, method, form, grows=node != "executor")
    session.meter.reserve("model_calls")
    spent = {} if spent is None else spent
    spent.update(add_usage(spent, {"model_calls": 1}))
    watch = StreamWatch()
    driver, outer = driver or session.driver, ensure_config()
    listener = Listener(model, driver, hear)
    own = RunnableConfig(
        tags=[TAG_NOSTREAM],
        metadata={"planloom_node": node},
        callbacks=[watch, listener] if hear or has_readers(outer) else [watch],
    )
    config = merge_configs(without_readers(outer), own)
    try:
        # A bound model adds the callbacks of the current config to those that it is given.
        with as_current(without_readers(outer)):
            reply = await driver.method(
                target, "invoke", list(messages), config, timeout=session.meter.seconds_left()
            )
        raise_if_blocked(reply.get("raw") if isinstance(reply, dict) else reply)
    except Exception as error:
        if isinstance(error, TimedOutError):
            session.meter.check_time()
        if (reply := _reply_in(error)) is None:
            redact_error(error, secrets_of(model))
            if is_native and (refused := native.refusal(error, method, form)):
                raise refused from error
            # A model step's middleware must see the client's own error, so the step does this itself.
            if node != "executor" and (rejected := rejection(error)):
                raise _RejectedError([str(rejected)]) from error
            raise
    finally:
        listener.stop()
    message = watch.checked(model, _as_message(reply))
    tokens = await driver.call(functools.partial(usage_of, message, messages, model), None)
    session.meter.add(tokens)
    spent.update(add_usage(spent, tokens))
    return with_ending_noted(as_first_given(message))


def _reply_in(error: Exception) -> AIMessage | None:
    """The reply behind an error that only says how the model stopped. It was paid for, and is asked for again."""
    if (reason := _ENDINGS.get(type(error).__name__)) is None:
        return None
    reply = AIMessage("", response_metadata={"finish_reason": reason})
    if completion := getattr(error, "completion", None):
        reply.content = completion.choices[0].message.content or ""
        if used := completion.usage:
            reply.usage_metadata = {
                "input_tokens": used.prompt_tokens,
                "output_tokens": used.completion_tokens,
                "total_tokens": used.total_tokens,
            }
    return reply


def _as_message(reply: Any) -> AIMessage:
    if isinstance(reply, dict):
        # The parsed value beside it is not used: LangChain's parser completes JSON that was cut off.
        reply = reply["raw"] if "raw" in reply else as_json(to_json(reply))
    return reply if isinstance(reply, AIMessage) else AIMessage(getattr(reply, "content", reply) or "")


async def reply_to(
    session: Session,
    node: Node,
    model: Any,
    prompt: Prompt,
    correction: Sequence[AnyMessage] = (),
    *,
    split: Split | None = None,
    **options: Any,
) -> AIMessage:
    """One reply, through the app's model hooks where it has any. `options` are those of `call_model`."""
    if not session.settings.hooks_every_call:
        messages = prompt(session) if callable(prompt) else prompt
        return await call_model(session, node, model, [*messages, *correction], **options)
    if options.get("hear") and session.driver.is_async:
        options["hear"] = on_this_loop(options["hear"])
    rejections: list[_RejectedError] = []

    async def send(bound: Any, messages: Sequence[AnyMessage], driver: Driver) -> AIMessage:
        try:
            reply = await call_model(session, node, bound, [*messages, *correction], driver=driver, **options)
        except _RejectedError as rejected:  # Hooks that retry or fall back know the client's own errors.
            rejections.append(rejected)
            raise rejected.__cause__ or rejected from None
        return _with_form_as_text(reply, options.get("form"))

    try:
        return await HookedCall(session, node, model, prompt, send, split).reply()
    except Exception as error:
        if rejections and rejections[-1].__cause__ is error:
            raise rejections[-1] from error
        raise


def _with_form_as_text(reply: AIMessage, form: Form | None) -> AIMessage:
    """A form that was asked for as a function is no tool, so no hook may count or refuse it as a call."""
    if form is None or [call["name"] for call in reply.tool_calls] != [form.name]:
        return reply
    text = final_text(reply)
    content = text if split_answer(text)[0] else as_json(reply.tool_calls[0]["args"])
    extra = {key: value for key, value in reply.additional_kwargs.items() if key != "tool_calls"}
    return reply.model_copy(update={"content": content, "tool_calls": [], "additional_kwargs": extra})


async def ask(
    session: Session,
    node: Node,
    model: Any,
    prompt: Prompt,
    read: Callable[[AIMessage], T],
    spent: Usage | None = None,
    *,
    form: Form | None = None,
    hear: Hear | None = None,
    split: Split | None = None,
) -> T:
    """Ask until `read` accepts a reply. `read` raises `PlanError` with the faults to send back."""
    correction: list[AnyMessage] = []
    faults: list[str] = []
    for _ in range(MAX_REASKS + 1):
        reply = await reply_to(
            session, node, model, prompt, correction, split=split, spent=spent, form=form, hear=hear
        )
        try:
            return read(reply)
        except UnusableReplyError:
            raise
        except PlanError as error:
            faults = error.faults
            correction = [echo(reply), reask(faults)]
    raise UnusableReplyError(faults)


def reask(faults: list[str]) -> HumanMessage:
    return HumanMessage(
        f"That reply cannot be used:\n{list_faults(faults)}\nSend the whole reply again, corrected."
    )


def echo(reply: AIMessage) -> AIMessage:
    """The reply as plain text. Sent back as a tool call, it would need a tool's answer after it."""
    calls = [as_json(call["args"]) for call in reply.tool_calls]
    calls += [call.get("args") or "" for call in reply.invalid_tool_calls]
    return AIMessage(shorten("\n".join([final_text(reply), *calls]).strip(), _ECHO_LIMIT) or "(empty)")
