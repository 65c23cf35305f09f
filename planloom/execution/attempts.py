"""The attempts at one tool call: slots, time limits and retries."""

import dataclasses
import functools
import random
import signal
import time
from typing import Any

from langchain.tools import ToolRuntime
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.runtime import get_runtime

from planloom.adapter.run_config import with_stream_writer
from planloom.calls.effects import Effects, as_update
from planloom.calls.iterators import Look, with_lists
from planloom.calls.reading import UnusableResultError
from planloom.calls.results import Returned
from planloom.calls.toolbox import BadArgumentsError, PreparedTool
from planloom.errors import PlanloomError
from planloom.execution.at_most_once import (
    EqualCallPausedError,
    Invoke,
    Unended,
    UnknownOutcomeError,
    as_raised,
    once,
)
from planloom.execution.batch import Batch
from planloom.execution.doubt import may_have_acted
from planloom.execution.hook_replies import UNUSABLE_RESULT, RejectedError
from planloom.execution.known_calls import call_key
from planloom.execution.marks import StoreError
from planloom.execution.outcome import Outcome, completed, describe, failed, is_final, status_of
from planloom.execution.policy import EDITS, Call, CallDeniedError, starts_at_most_once
from planloom.execution.tool_hooks import Tally, ToolHooks
from planloom.options import ToolOptions
from planloom.plans.plan import plain
from planloom.programs.exceptions import with_parents
from planloom.runtime.driver import Driver, TimedOutError
from planloom.runtime.meter import BudgetSpentError
from planloom.session import early_calls
from planloom.session.journal import Journal
from planloom.state.turn import KeyUse
from planloom.tasks.values import digest, to_json

_DEFAULT_OPTIONS = ToolOptions()
_MAX_BACKOFF = 60.0
_RAN_BUT = "the tool ran, but"
_DIED_OF_CTRL_C = (-signal.SIGINT, 128 + signal.SIGINT)


def idempotency_key() -> str:
    """A key for the tool call that is running, to hand to a service that drops repeats.

    It stays the same when the task runs again in the same turn, by resume, retry or revision. After an unknown
    outcome, such as a timeout, the turn's next equal call has it too. Any other call has another key.
    """
    key = ensure_config().get("metadata", {}).get("idempotency_key")
    if key is None:
        early_calls.leave_to_its_task()
        raise PlanloomError("idempotency_key() works only inside a tool that a Planloom agent is running.")
    return str(key)


class Attempts:
    def __init__(self, batch: Batch, call: Call, tool: PreparedTool, journal: Journal | None = None) -> None:
        """`journal` receives what the call writes to the app's state through its config."""
        self._batch, self._call, self._tool = batch, call, tool
        self._options = batch.settings.tool_options.get(tool.name, _DEFAULT_OPTIONS)
        self._tally = Tally([] if journal is None else journal.writes)
        self._hooks = ToolHooks(batch, call, tool, self._tally)
        self._unended = Unended()
        self._last_error: Exception | None = None
        self._started: float | None = None
        self._key = digest(batch.turn.id, call.scope.first_path(call.task), call.place, tool.name, call.args)
        if call.equal_before:  # A revision may have put it in the place where one of them completed.
            self._key = digest(self._key, call.equal_before)
        self._sent_key = self._key
        self._tally.may_have_acted = batch.recovery.is_resumed

    async def run(self) -> Outcome:
        keys, call = self._batch.idempotency_keys, self._call
        known_as = functools.partial(call_key, self._batch, call.name, call.args)
        taken = await keys.take(known_as() or "", self._key) if keys.any_in_doubt else None
        self._sent_key = taken or self._key
        outcome = await self._outcome()
        # A hook may complete a call whose tool has raised, as by wording the error for a model.
        is_done = status_of(outcome) == "completed" and self._tally.has_returned
        is_undone = is_final(outcome) and not is_done
        if is_undone and taken:
            keys.release(taken)
        is_spare, is_spent = is_undone and self._tally.may_have_acted, is_done and taken
        if (is_spare or is_spent) and (same := known_as()):
            outcome["key_uses"] = [
                KeyUse(call=same, key=self._sent_key, spent_by=self._key if is_spent else None)
            ]
            if is_spent and taken != self._key and self._batch.recovery.is_resumed:
                # It may have been sent with its own key before, beside the call whose key it has now spent.
                outcome["key_uses"].append(KeyUse(call=same, key=self._key, spent_by=None))
        return outcome

    async def _outcome(self) -> Outcome:
        EDITS.set(self._hooks.edits)  # Each call has a context of its own.
        try:
            returned = await self._with_retries()
            outcome = completed(returned.value)
            if returned.content:
                outcome["patch"]["content"] = returned.content
            if returned.updates:
                outcome["updates"] = [(self._call.path, plain(update)) for update in returned.updates]
            # A model may yet be given a side effect's result, in place of making the call again.
            is_read = self._call.place or self._batch.settings.tool_messages or self._tool.side_effects
            if returned.text is not None and is_read:
                outcome["text"] = to_json(returned.text)
        except UnknownOutcomeError as unknown:
            outcome = Outcome(requests=[unknown.request])
        except EqualCallPausedError:
            outcome = Outcome()
        except BudgetSpentError as spent:
            outcome = Outcome(stop=spent.stop)
            if isinstance(spent.__context__, TimedOutError):
                outcome |= failed(f"cut off when {spent}; what it did is unknown")
            elif self._last_error is not None:
                outcome |= failed(self._last_error)
        except StoreError as error:
            raise as_raised(error) from None
        except GraphBubbleUp:
            raise
        except (Exception, SystemExit) as error:
            if is_invalid_resume(error):
                raise
            outcome = self._failed(error)
        if (questions := self._unended.questions) and "stop" not in outcome and "requests" not in outcome:
            outcome = Outcome(requests=questions[:1])  # What a hook said in the call's place is a guess.
        if self._tally.has_returned and status_of(outcome) == "failed":
            outcome["has_acted"] = True
        if self._tally.writes_of_failures:
            writes = [(self._call.path, update) for update in self._tally.writes_of_failures]
            outcome["updates"] = [*writes, *outcome.get("updates", ())]
        if "patch" in outcome:
            if self._hooks.edits:
                outcome["patch"]["edited_args"] = to_json(self._hooks.edits[-1])
            outcome["patch"] |= {
                "attempts": self._tally.count,
                "started_at": self._started or time.time(),
                "finished_at": time.time(),
            }
        return outcome | Outcome(
            spent={"tool_calls": self._tally.count} if self._tally.count else {}, leaf=True
        )

    def _failed(self, error: BaseException) -> Outcome:
        text = describe(error)
        if isinstance(error, RejectedError):
            return failed(text, "rejected")
        if isinstance(error, CallDeniedError):
            return failed(text, error.cause)
        if self._tally.has_returned and self._tool.side_effects and not text.startswith(_RAN_BUT):
            return failed(f"{_RAN_BUT} middleware failed the call: {text}")
        return failed(with_parents(error, text) if self._call.task["line"] else text)

    async def _with_retries(self) -> Returned:
        batch, call, options = self._batch, self._call, self._options
        retries = 0 if starts_at_most_once(batch, call.name) else options.retries
        for retry in range(retries + 1):
            try:
                async with batch.slot(call.scope.urgency(call.task), call.name):
                    if self._started is None:
                        self._started = time.time() if call.place else batch.started(call.path, call.task)
                    # Either may go on after a call has ended, and then start again after a pause.
                    if retries or batch.settings.middleware.has("wrap_tool_call"):
                        return await self._hooks.run(self._runtime(self._config()), self._guarded)
                    return await self._guarded(batch.driver, self._tool, call.args)
            except (GraphBubbleUp, UnusableResultError, BadArgumentsError, RejectedError, CallDeniedError):
                raise
            except options.retry_on as error:
                if (
                    retry == retries
                    or is_invalid_resume(error)
                    or (self._tally.has_returned and self._tool.side_effects)
                ):
                    raise
                self._last_error = error
            await self._back_off(
                min(options.backoff * 2 ** min(retry, 20), _MAX_BACKOFF) * random.uniform(1, 1.25)
            )
        raise AssertionError("the last attempt returns or raises")

    async def _back_off(self, seconds: float) -> None:
        self._batch.pieces.forget_call()
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self._batch.stop.check()
            self._batch.session.meter.check_time()
            await self._batch.driver.sleep(min(left, 0.1))

    async def _guarded(
        self,
        driver: Driver,
        tool: PreparedTool,
        args: dict[str, Any],
        runtime: ToolRuntime[Any, Any] | None = None,
    ) -> Returned:
        """Make the call. This is inside all middleware, so that one which retries cannot get round a limit."""
        batch = self._batch
        if replaced := self._unended.replaced_by(tool.name, tool):
            raise UnknownOutcomeError(replaced[0])
        is_marked = starts_at_most_once(batch, tool.name)
        tool.check(args := with_lists(args) if is_marked else args)
        invoke: Invoke = functools.partial(self._invoke, driver, tool, args, runtime)
        if is_marked:
            invoke = functools.partial(self._with_its_writes, invoke)
            writes = self._tally.writes_of_failures
            return await once(batch, driver, self._call, tool, Look(args), invoke, writes, self._unended)
        batch.session.meter.reserve("tool_calls")
        return await invoke()

    async def _with_its_writes(self, invoke: Invoke) -> Returned:
        """Move what the tool writes through its config to where the call's mark will find it."""
        first = len(self._tally.written)

        def taken() -> list[dict[str, Any]]:
            writes, self._tally.written[first:] = self._tally.written[first:], []
            return [as_update(Effects(writes=writes))] if writes else []

        try:
            returned = await invoke()
        except Exception:
            self._tally.writes_of_failures[:0] = taken()
            raise
        return dataclasses.replace(returned, updates=[*taken(), *returned.updates])

    async def _invoke(
        self, driver: Driver, tool: PreparedTool, args: dict[str, Any], runtime: ToolRuntime[Any, Any] | None
    ) -> Returned:
        meter = self._batch.session.meter
        config = self._config()
        self._tally.count += 1
        had_acted, self._tally.may_have_acted = self._tally.may_have_acted, True
        try:
            early = await early_calls.take(driver, self._batch.turn.id, tool.name, args)
            returned = early or await tool.call(
                driver,
                args,
                lambda: runtime or self._runtime(config),
                config,
                self._batch.session.seconds_for(self._tool.name),
                self._batch.settings.limits.max_result_size,
            )
        except TimedOutError:
            meter.check_time()
            raise
        except GraphBubbleUp:
            raise
        except Exception as error:
            if getattr(error, "returncode", None) in _DIED_OF_CTRL_C:
                await driver.sleep(0.25)  # This process hears the same Ctrl-C a moment later.
            self._tally.has_returned |= isinstance(error, UNUSABLE_RESULT)
            if not self._tally.has_returned:  # Else no stop caused this, and a resume would act again.
                self._batch.stop.check_outside()
            self._tally.may_have_acted = (
                had_acted or self._tally.has_returned or may_have_acted(error, tool.tool)
            )
            self._tally.keep_writes_of(error)
            raise
        self._tally.has_returned = True
        return returned

    def _config(self) -> RunnableConfig:
        metadata = {"idempotency_key": self._sent_key, "planloom_task": self._call.path}
        return inner_config(self._batch, metadata)

    def _runtime(self, config: RunnableConfig) -> ToolRuntime[Any, Any]:
        batch, call, outer = self._batch, self._call, self._batch.session.runtime
        return ToolRuntime(
            state=batch.live_state(call.updates, call.messages),
            context=outer.context,
            config=config,
            stream_writer=outer.stream_writer,
            tool_call_id=call.call_id or f"call_{self._key}",
            store=outer.store,
            tools=[tool.tool for tool in batch.tools.values()],
            execution_info=get_runtime().execution_info,
            server_info=outer.server_info,
        )


def inner_config(batch: Batch, metadata: dict[str, Any]) -> RunnableConfig:
    """The running task's config, with the outer graph's stream writer in place of the private graph's."""
    config = with_stream_writer(get_config(), batch.session.runtime.stream_writer)
    return {**config, "metadata": {**config.get("metadata", {}), **metadata}}
