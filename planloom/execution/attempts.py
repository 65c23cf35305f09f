"""The attempts at one tool call: slots, middleware, time limits and retries."""

import dataclasses
import functools
import random
import signal
import time
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.runtime import get_runtime
from langgraph.types import Command

from planloom.adapter.run_config import with_stream_writer
from planloom.calls.effects import Effects, as_update, changes_the_plan, pack, unpack
from planloom.calls.reading import ResultTooLargeError
from planloom.calls.results import FailedWithWritesError, Returned, UnusableCommandError, read_output, retyped
from planloom.calls.toolbox import BadArgumentsError, PreparedTool
from planloom.errors import InputError, PlanloomError
from planloom.execution.at_most_once import Invoke, UnknownOutcomeError, once
from planloom.execution.batch import Batch
from planloom.execution.hook_replies import RejectedError, check_reply
from planloom.execution.marks import StoreError
from planloom.execution.outcome import Outcome, completed, describe, failed, status_of
from planloom.execution.policy import Call, starts_at_most_once
from planloom.execution.replay import Replay
from planloom.options import ToolOptions
from planloom.plans.plan import plain
from planloom.programs.exceptions import with_parents
from planloom.runtime.driver import Driver, TimedOutError
from planloom.runtime.meter import BudgetSpentError
from planloom.session import early_calls
from planloom.session.journal import Journal
from planloom.tasks.values import digest, to_json

_DEFAULT_OPTIONS = ToolOptions()
_MAX_BACKOFF = 60.0
_RAN_BUT = "the tool ran, but"
_DIED_OF_CTRL_C = (-signal.SIGINT, 128 + signal.SIGINT)


def idempotency_key() -> str:
    """A key for the tool call that is running, to hand to a service that drops repeats.

    It stays the same when the call runs again in the same turn, by resume, retry or revision. It differs
    for another task, other arguments or another turn.
    """
    key = ensure_config().get("metadata", {}).get("idempotency_key")
    if key is None:
        raise PlanloomError("idempotency_key() works only inside a tool that a Planloom agent is running.")
    return str(key)


class Attempts:
    def __init__(self, batch: Batch, call: Call, tool: PreparedTool, journal: Journal | None = None) -> None:
        """`journal` receives what the call writes to the app's state through its config."""
        self._batch, self._call, self._tool = batch, call, tool
        self._written = [] if journal is None else journal.writes
        self._options = batch.settings.tool_options.get(tool.name, _DEFAULT_OPTIONS)
        self._count = 0
        self._has_returned = False
        self._unusable: dict[str, Exception] = {}
        """Why a call's result could not be used, for middleware that would try that call again."""
        self._done: dict[str, Returned] = {}
        """Likewise what each finished side effect gave."""
        self._last_error: Exception | None = None
        self._started: float | None = None
        self._writes_of_failures: list[dict[str, Any]] = []
        self._edits: list[dict[str, Any]] = []
        self._replay = Replay(batch, call.path + call.place)
        self._key = digest(batch.turn.id, call.scope.first_path(call.task), call.place, tool.name, call.args)

    async def run(self) -> Outcome:
        try:
            returned = await self._with_retries()
            outcome = completed(returned.value)
            if returned.content:
                outcome["patch"]["content"] = returned.content
            if returned.updates:
                outcome["updates"] = [(self._call.path, plain(update)) for update in returned.updates]
            if returned.text is not None and (self._call.place or self._batch.settings.tool_messages):
                outcome["text"] = to_json(returned.text)
        except UnknownOutcomeError as unknown:
            outcome = Outcome(requests=[unknown.request])
        except BudgetSpentError as spent:
            outcome = Outcome(stop=spent.stop)
            if isinstance(spent.__context__, TimedOutError):
                outcome |= failed(f"cut off when {spent}; what it did is unknown")
            elif self._last_error is not None:
                outcome |= failed(self._last_error)
        except StoreError as error:
            raise error.cause from None
        except GraphBubbleUp:
            raise
        except (Exception, SystemExit) as error:
            if is_invalid_resume(error):
                raise
            outcome = self._failed(error)
        if self._has_returned and status_of(outcome) == "failed":
            outcome["has_acted"] = True
        if self._writes_of_failures:
            writes = [(self._call.path, update) for update in self._writes_of_failures]
            outcome["updates"] = [*writes, *outcome.get("updates", ())]
        if "patch" in outcome:
            if self._edits:
                outcome["patch"]["edited_args"] = to_json(self._edits[-1])
            outcome["patch"] |= {
                "attempts": self._count,
                "started_at": self._started or time.time(),
                "finished_at": time.time(),
            }
        return outcome | Outcome(spent={"tool_calls": self._count} if self._count else {}, leaf=True)

    def _failed(self, error: BaseException) -> Outcome:
        text = describe(error)
        if isinstance(error, RejectedError):
            return failed(text, "rejected")
        if self._has_returned and self._tool.side_effects and not text.startswith(_RAN_BUT):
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
                    if batch.settings.middleware.has("wrap_tool_call"):
                        async with self._replay.saving_at_a_pause():
                            return await self._through_middleware()
                    return await self._guarded(batch.driver, self._tool, call.args)
            except (GraphBubbleUp, ResultTooLargeError, BadArgumentsError, RejectedError):
                raise
            except options.retry_on as error:
                if (
                    retry == retries
                    or is_invalid_resume(error)
                    or (self._has_returned and self._tool.side_effects)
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

    async def _through_middleware(self) -> Returned:
        batch, call = self._batch, self._call
        runtime = self._runtime(self._config())
        made: list[tuple[ToolMessage, str, Returned]] = []
        caught: Exception | None = None

        async def innermost(request: ToolCallRequest, driver: Driver) -> ToolMessage:
            nonlocal caught
            tool = self._tool if request.tool in (None, self._tool.tool) else PreparedTool(request.tool)
            try:
                returned = await self._for_a_hook(driver, tool, request.tool_call["args"], request.runtime)
            except Exception as error:
                caught = error
                raise
            text = returned.for_middleware()
            made.append(
                (ToolMessage(text, tool_call_id=runtime.tool_call_id, name=call.name), text, returned)
            )
            return made[-1][0]

        tool_call: Any = {
            "type": "tool_call",
            "name": call.name,
            "args": call.args,
            "id": runtime.tool_call_id,
        }
        request = ToolCallRequest(
            tool_call=tool_call, tool=self._tool.tool, state=runtime.state, runtime=runtime
        )
        reply: ToolMessage | Command[Any] | None = None
        try:
            reply = await batch.settings.middleware.wrap(
                "wrap_tool_call", request, batch.driver, innermost, edits=self._edits
            )
            check_reply(batch, call, reply, None if made else caught)
            seen = read_output(reply)
        except Exception as error:  # Middleware failed the call, but what the tool wrote did happen.
            written = made[-1][2].updates if made else []
            self._writes_of_failures += [update for update in written if not changes_the_plan(update)]
            if reply is not None:
                self._keep_writes_of(error)
            raise
        for _, text, returned in reversed(made):
            if seen.value == text:  # Passed on unchanged, so the tool's own value stands, with its type.
                return dataclasses.replace(returned, updates=[*returned.updates, *seen.updates])
        if made:
            changed = made[-1][2].reworded(seen.value)
            seen.value, seen.content = changed.value, [*changed.content, *seen.content]
            seen.text = changed.text or seen.text
            seen.updates = [*made[-1][2].updates, *seen.updates]
        elif (self._tool.returns or {}).get("type") not in (None, "string"):
            seen.value = retyped(seen.value)
        seen.value, seen.content = self._as_json(seen.value), self._as_json(seen.content)
        return seen

    async def _for_a_hook(
        self, driver: Driver, tool: PreparedTool, args: dict[str, Any], runtime: ToolRuntime[Any, Any]
    ) -> Returned:
        """A hook that retries, or starts again after a pause, repeats nothing that has ended."""
        key, count, first = _key_of(tool, args), self._count, len(self._written)
        if key in self._unusable:
            raise self._unusable[key]
        if key in self._done:
            return self._done[key]
        if replayed := self._replay.take(key):
            (fields, writes), spent = replayed
            returned = Returned(**fields)
            self._written += unpack(writes) if writes else []
            self._count, self._has_returned = count + int(spent["tool_calls"]), True
        else:
            returned = await self._guarded(driver, tool, args, runtime)
            fields = vars(returned) | {"updates": plain(returned.updates)}
            writes = pack(self._written[first:]) if self._written[first:] else None
            spent = {"tool_calls": self._count - count}
            self._replay.note(key, [fields, writes], spent, may_have_acted=tool.side_effects is not False)
        if tool.side_effects:
            self._done[key] = returned
        return returned

    async def _guarded(
        self,
        driver: Driver,
        tool: PreparedTool,
        args: dict[str, Any],
        runtime: ToolRuntime[Any, Any] | None = None,
    ) -> Returned:
        """Make the call. This is inside all middleware, so that one which retries cannot get round a limit."""
        tool.check(args)
        batch = self._batch
        invoke: Invoke = functools.partial(self._invoke, driver, tool, args, runtime)
        if starts_at_most_once(batch, tool.name):
            call = dataclasses.replace(self._call, args=args)
            invoke = functools.partial(self._with_its_writes, invoke)
            return await once(batch, driver, call, tool, invoke, self._writes_of_failures)
        batch.session.meter.reserve("tool_calls")
        return await invoke()

    async def _with_its_writes(self, invoke: Invoke) -> Returned:
        """Move what the tool writes through its config to where the call's mark will find it."""
        first = len(self._written)

        def taken() -> list[dict[str, Any]]:
            writes, self._written[first:] = self._written[first:], []
            return [as_update(Effects(writes=writes))] if writes else []

        try:
            returned = await invoke()
        except Exception:
            self._writes_of_failures[:0] = taken()
            raise
        return dataclasses.replace(returned, updates=[*taken(), *returned.updates])

    async def _invoke(
        self, driver: Driver, tool: PreparedTool, args: dict[str, Any], runtime: ToolRuntime[Any, Any] | None
    ) -> Returned:
        meter = self._batch.session.meter
        config = self._config()
        self._count += 1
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
            self._batch.stop.check_outside()
            self._keep_writes_of(error)
            if isinstance(error, ResultTooLargeError | UnusableCommandError):
                self._has_returned, self._unusable[_key_of(tool, args)] = True, error
            raise
        self._has_returned = True
        return returned

    def _keep_writes_of(self, error: Exception) -> None:
        if isinstance(error, FailedWithWritesError):
            self._writes_of_failures += error.updates

    def _as_json(self, value: Any) -> Any:
        try:
            return to_json(value, self._batch.settings.limits.max_result_size)
        except InputError as error:
            raise ResultTooLargeError(f"the tool ran, but its result cannot be kept: {error}") from None

    def _config(self) -> RunnableConfig:
        metadata = {"idempotency_key": self._key, "planloom_task": self._call.path}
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


def _key_of(tool: PreparedTool, args: dict[str, Any]) -> str:
    try:
        return digest(tool.name, args)
    except (TypeError, ValueError):  # A hook has put in what is not JSON, such as a date.
        return digest(tool.name, {name: repr(value) for name, value in args.items()})


def inner_config(batch: Batch, metadata: dict[str, Any]) -> RunnableConfig:
    """The running task's config, with the outer graph's stream writer in place of the private graph's."""
    config = with_stream_writer(get_config(), batch.session.runtime.stream_writer)
    return {**config, "metadata": {**config.get("metadata", {}), **metadata}}
