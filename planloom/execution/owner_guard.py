"""Holds the calls that an owner makes to the policy of the agent that gave it the task.

A Planloom agent asks the policy by itself. A graph's tool nodes and a role's actions are routed through here. Any
other call of a LangChain tool is seen only as it starts, when it can be stopped but not changed.

The owner is in the middle of its work, so a person is asked from within it, and it goes on from there.
"""

import asyncio
import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
import uuid
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest

from planloom.adapter.task_calls import start_at
from planloom.adapter.tool_nodes import (
    IN_UNSAVED_GRAPH,
    Execute,
    WrappedTool,
    answers_by_langchain_agent,
    in_running_task,
    is_langchain_agent,
    with_hook,
)
from planloom.adapter.wrappers import Context, Tries, checkpointer_of
from planloom.calls.arguments import Arguments
from planloom.calls.facts import DECLARED_ABOVE, side_effects_of
from planloom.calls.functions import SCHEMA_LOCK
from planloom.calls.results import Returned, is_rejection
from planloom.calls.toolbox import PreparedTool
from planloom.execution.at_most_once import UnknownOutcomeError, marks_for, once
from planloom.execution.batch import Batch
from planloom.execution.owner_calls import OwnerCalls, OwnTool
from planloom.execution.owner_outputs import for_the_mark, reply_from, reply_with, result_in, with_edit
from planloom.execution.owner_questions import Editable, OwnerQuestions
from planloom.execution.policy import (
    ADMITTED,
    DELEGATION,
    RUNS_AN_ACTION,
    Allow,
    Ask,
    Call,
    CallDeniedError,
    Delegation,
    Deny,
)
from planloom.execution.saved_errors import saved_with_its_error
from planloom.models.prompts import HOW_TO_GIVE_UP
from planloom.options import Limits
from planloom.people import approvals
from planloom.people.approvals import Decision
from planloom.runtime.driver import Driver
from planloom.runtime.meter import Meter
from planloom.runtime.signals import Signals
from planloom.state.turn import Request
from planloom.tasks.records import Patch, full
from planloom.tasks.values import as_text, digest, to_json

Invoke = Callable[[], Coroutine[Any, Any, Any]]
_DENIAL = "planloom_denial"


class OwnerGuard(Delegation, BaseCallbackHandler):
    raise_error = True

    def __init__(
        self, batch: Batch, path: str, owner: str, calls: OwnerCalls, attempts: Sequence[Patch]
    ) -> None:
        """`attempts` are what the earlier ones saved."""
        super().__init__(batch, path, calls)
        self.questions = OwnerQuestions(owner, attempts)
        self._has_failed = any("denied" in attempt for attempt in attempts)
        self._owner = owner
        self._agent = batch.settings.agents[owner]
        self._tries: Counter[tuple[str, str]] = Counter()
        self._parts: dict[str, tuple[Signals, set[asyncio.Event]]] = {}
        """By run of a node, its first pause, and the end of each call that is under way in it."""
        self.denied: Deny | None = None
        """Why the task has failed, whatever the owner goes on to say."""
        self.rejected: Deny | None = None
        """Likewise, where the owner's own middleware asked the person. That does not stop the owner."""

    @property
    def _can_pause(self) -> bool:
        return checkpointer_of(self._agent) is not False and not IN_UNSAVED_GRAPH.get()

    @contextlib.contextmanager
    def watching(self) -> Iterator[Any]:
        """Give the owner to invoke. This object must be among the callbacks that it is invoked with."""
        # `create_agent` gives each call a node to itself.
        shares_nodes = self._can_pause and not is_langchain_agent(self._agent)
        hook, wrappers = self._saved_apart if shares_nodes else self._pausing_last, itertools.count()

        def of_a_wrapper() -> Context:
            number = next(wrappers)
            return lambda: self.calls.one_try(f"{_node_run()} {number}")

        declared = {name for name, tool in self.batch.settings.tools.items() if tool.side_effects}
        tokens = DELEGATION.set(self), ADMITTED.set(None), DECLARED_ABOVE.set(DECLARED_ABOVE.get() | declared)
        try:
            yield with_hook(self._agent, hook, Tries(of_a_wrapper, lambda: self.running.finish(None)))
        finally:
            DELEGATION.reset(tokens[0])
            ADMITTED.reset(tokens[1])
            DECLARED_ABOVE.reset(tokens[2])

    def keep_missed_refusals(self) -> Deny | None:
        """A refusal fails the task even if the owner, once resumed, did not come to that call again."""
        missed = None
        for request, decision in self.questions.just_refused():
            if all(each["digest"] != request["digest"] for each in self.refusals):
                missed = cast(Deny, self.decided(request, decision))
        self.denied = self.denied or missed
        return missed

    def tool_behind(self, action: str, function: Any) -> PreparedTool | None:
        """The guarded tool that a role's action stands for, by its name or its function, unless it has passed."""
        for name, tool in self.guarded_tools.items():
            own = (getattr(tool.tool, "func", None), getattr(tool.tool, "coroutine", None))
            if name != ADMITTED.get() and (name == action or function in own):
                return tool
        return None

    async def call(
        self,
        tool: PreparedTool,
        text: str,
        driver: Driver,
        work: Callable[[str], Coroutine[Any, Any, Any]],
        on_edit: Callable[[str], None],
    ) -> Any:
        """Run a role's action that stands for a guarded tool. Its text is the tool's first argument."""
        first = next(iter(tool.parameters), "text")
        known = self.owners_call(tool.name, {first: text}, uuid.uuid4().hex, own=None)

        def follow(edited_args: dict[str, Any] | None) -> str:
            if (edited := as_text((edited_args or {}).get(first, text))) != text:
                on_edit(edited)
            return edited

        if (same := known.take_earlier()) is not None:
            follow(same.get("edited_args"))
            if "error" in same:
                raise ToolException(same["error"])
            return same["result"]
        verdict = self._admit(tool, {first: text}, editable=(first,))
        if isinstance(verdict, Deny):
            raise CallDeniedError(verdict.reason, verdict.cause)
        text = follow(verdict.edited_args)
        with _admitted(tool.name), known.noting_a_failure(verdict.edited_args):
            output = await self._once(
                tool, {first: text}, driver, lambda known: known.value, lambda: work(text)
            )
        if known.is_remembered:
            known.completed(Returned(for_the_mark(output).value), verdict.edited_args)
        return output

    async def _saved_apart(self, request: ToolCallRequest, driver: Driver, execute: Execute) -> Any:
        """A node that pauses runs again whole. Its finished calls must not, and no call may get another's answer."""
        call = request.tool_call
        is_guarded = any(level.batch.settings.asks_people for level in self.levels())
        acts = call["name"] in DECLARED_ABOVE.get() or _is_declared(request)
        if not (is_guarded or (acts and self.batch.saves is not None)):
            return await self._in_tool_node(request, driver, execute)
        place = (_node_run(), f"{call['name']} {call['id']} {call['args']}")
        self._tries[place] += 1  # The node's own wrapper may try a call again.
        position = int(digest(place[1], self._tries[place])[:8], 16)

        async def work() -> Any:
            # The first release saved a tool's own progress under the node, and that must be found again.
            own = request if self.batch.turn.began_at is None else in_running_task(request)
            return await self._in_tool_node(own, driver, execute, node=place[0])

        return await saved_with_its_error(position, call["name"], work, driver)

    async def _pausing_last(self, request: ToolCallRequest, driver: Driver, execute: Execute) -> Any:
        """Middleware may run a call's parts side by side. A pause waits for them, or their outcomes would be lost.

        A part that returns keeps its result, which middleware may remember so as not to run it again. The others end
        with the first pause: its question gets the answer, and middleware may heed only one of them.
        """
        if not driver.is_async:
            return await self._in_tool_node(request, driver, execute)
        signals, parts = self._parts.setdefault(_node_run(), (Signals(), set()))
        parts.add(end := asyncio.Event())
        try:
            try:
                with signals.passing(keeps_result=True):
                    return await self._in_tool_node(request, driver, execute)
            finally:
                parts.remove(end)
                end.set()
        except GraphInterrupt:
            # Middleware that gives up on this part must not lose the pause, which ends the owner's work too.
            with contextlib.suppress(asyncio.CancelledError):
                while parts:
                    await next(iter(parts)).wait()
            raise

    async def _in_tool_node(
        self, request: ToolCallRequest, driver: Driver, execute: Execute, node: str | None = None
    ) -> Any:
        """`node` names the tool node's run, if this call is saved apart from it."""
        call = request.tool_call
        tool = self.guarded_tools.get(call["name"])
        is_declared = _is_declared(request)
        if request.tool is None or not (tool or is_declared):
            return await execute(request)
        reply = functools.partial(ToolMessage, tool_call_id=call["id"], name=call["name"])
        own = _own_tool(request.tool) if is_declared else None
        place = digest(_node_run(), call["id"])
        known = self.owners_call(call["name"], to_json(call["args"]), place, own)
        if (same := known.take_earlier()) is not None:
            return reply_from(same, reply)
        verdict = Allow() if tool is None else self._admit(tool, call["args"], is_saved=True)
        if isinstance(verdict, Deny):
            # Not raised, which would cancel the calls beside this one. The owner's next model call is stopped.
            denial = {"reason": verdict.reason, "cause": verdict.cause, "refusals": list(self.refusals)}
            return reply(verdict.reason, status="error", artifact={_DENIAL: denial})
        if (same := known.take_unsaved()) is not None:  # After the policy, whose answers replay in order.
            return reply_from(same, reply)
        args = call["args"] if verdict.edited_args is None else verdict.edited_args
        if tool is not None:
            # The runtime keeps the id that the model gave, whatever id middleware puts on the call.
            models_id = getattr(request.runtime, "tool_call_id", call["id"])
            origin = digest(node or _node_run(), tool.name, models_id)
            as_output = functools.partial(reply_with, reply)
            around = functools.partial(self._once, tool, args, driver, as_output, origin=origin)
            # Once an error is text, nobody can tell whether the call acted.
            worded = reply if self.keeper_of(tool.name) else None
            wrapped: Any = WrappedTool(request.tool, around, worded)
            request = dataclasses.replace(request, tool_call=call | {"args": args}, tool=wrapped)
        edited_args = verdict.edited_args

        async def make() -> Any:
            with _admitted(call["name"]), known.noting_a_failure(edited_args):
                output = await execute(request)
            if known.is_remembered:
                # A call that failed may be made again.
                with contextlib.suppress(ToolException), known.noting_a_failure(edited_args):
                    known.completed(result_in(output, tool), edited_args)
            return with_edit(output, edited_args)

        return await self.to_its_end(known, call["name"], driver, make)

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        tool = self.guarded_tools.get(serialized.get("name", ""))
        if tool is None or ADMITTED.get() == tool.name or DELEGATION.get() not in (self, None):
            return
        if RUNS_AN_ACTION in (kwargs.get("metadata") or ()):  # It comes to `call` next.
            return
        args = kwargs.get("inputs")
        args = {next(iter(tool.parameters), "text"): input_str} if args is None else args
        if isinstance(verdict := self._admit(tool, args, editable=()), Deny):
            raise CallDeniedError(verdict.reason, verdict.cause)

    def on_chain_error(self, error: BaseException, **kwargs: Any) -> None:
        """A node reports its error before LangGraph cancels the nodes beside it."""
        if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            self.running.one_has_raised = True

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        prompted = self.of_this_request([message for prompt in messages for message in prompt])
        self.recall_denials(prompted)
        if answers_by_langchain_agent(self._agent):  # Middleware may yet summarise it away.
            for message in filter(is_rejection, prompted):
                self.rejected = self.rejected or rejection_in(self._owner, message)
        if self.denied is not None:
            raise CallDeniedError(self.denied.reason, self.denied.cause)

    def of_this_request(self, messages: list[Any]) -> list[Any]:
        """With `checkpointer=True`, an owner that is asked again still has the messages of its earlier tries."""
        if checkpointer_of(self._agent) is not True:
            return messages
        requests = (
            at
            for at, message in enumerate(messages)
            if isinstance(message, HumanMessage) and message.text.startswith(HOW_TO_GIVE_UP)
        )
        return messages[max(requests, default=0) :]

    def recall_denials(self, messages: Sequence[Any]) -> None:
        """The owner may have paused again since a call was denied, and then only its messages remember."""
        for message in messages:
            artifact = getattr(message, "artifact", None)
            if isinstance(artifact, dict) and (denial := artifact.get(_DENIAL)):
                self.denied = self.denied or Deny(denial["reason"], denial["cause"])
                self.refusals += [each for each in denial["refusals"] if each not in self.refusals]

    def _admit(
        self, tool: PreparedTool, args: dict[str, Any], *, editable: Editable = None, is_saved: bool = False
    ) -> Allow | Deny:
        verdict = self.screen(tool.name, to_json(args))
        if isinstance(verdict, Ask) and not self._can_pause:
            verdict = Deny(f"{tool.name} needs approval, and {self._owner} has checkpointer=False")
        if isinstance(verdict, Ask):
            decision = self._ask(tool, verdict.request, editable=editable, is_saved=is_saved)
            verdict = self.decided(verdict.request, decision)
        if isinstance(verdict, Deny):
            self.denied = self.denied or verdict
        return verdict

    def _ask(
        self, tool: PreparedTool, request: Request, *, editable: Editable = None, is_saved: bool
    ) -> Decision:
        session = self.batch.session
        rules = (level.batch.settings.interrupt_on.get(tool.name) for level in self.levels())
        action = approvals.guarded_action(
            request, next(filter(None, rules), None), session.journal.state, session.runtime
        )
        return self.questions.ask(tool, request, action, editable=editable, is_saved=is_saved)

    async def _once(
        self,
        tool: PreparedTool,
        args: dict[str, Any],
        driver: Driver,
        as_output: Callable[[Returned], Any],
        invoke: Invoke,
        origin: str | None = None,
    ) -> Any:
        """Make the call, or give `as_output` of its known result if `at_most_once` says that it has been made.

        `origin` names the model's call that middleware made this one of. If that paused on an unknown outcome, a new
        call may be the same one with a fresh id or time. So it starts only if a person lets that one run again.
        """
        if (keeper := self.keeper_of(tool.name)) is None:
            return await invoke()
        outputs: list[Any] = []

        async def call() -> Returned:
            outputs.append(await invoke())
            return for_the_mark(outputs[-1])

        batch, own_place = copy.copy(keeper.batch), f"#{digest(args)}"
        origin = origin or own_place
        places = [place for of, place in sorted(self.questions.was_unknown_at) if of == origin]
        if own_place in places:
            self.questions.was_unknown_at.discard((origin, own_place))
            places = []
        # The owner's calls are counted against the budgets as they start, and must not be counted here too.
        batch.session = dataclasses.replace(batch.session, meter=Meter(Limits(), {}))
        while True:
            place = places.pop(0) if places else own_place
            here = Call(batch.scope, full({"id": self.path}), tool.name, args, place)
            try:
                known = await once(batch, driver, here, tool, call, writes=[])
            except UnknownOutcomeError as unknown:
                request = unknown.request
            except ToolException:
                if not outputs:
                    raise
                return outputs[-1]  # The tool reported its failure in a message, which is for the owner.
            else:
                return outputs[-1] if outputs else as_output(known)
            if not self._can_pause:
                self.denied = Deny(f"how {tool.name} ended is unknown, and {self._owner} cannot pause to ask")
                raise CallDeniedError(self.denied.reason, self.denied.cause)
            is_own = request["digest"] == digest(tool.name, tool.arguments.as_received(args))
            waiting = (origin, own_place if is_own else place)
            self.questions.unknown_at.add(waiting)
            # Once the task has failed nobody is asked, or two refused calls in one node would take turns for ever.
            unanswered = {"type": "reject"} if self._has_failed else None
            given = None if is_own else (self.questions.just_decided(request) or unanswered)
            decision = given or await self._settle(tool, request, driver)
            self.questions.unknown_at.discard(waiting)
            if is_own:
                places = []
                settled = batch.turn.approvals.calls_decided([(request, decision)])
                batch.turn = batch.session.after({"turn": settled}).turn
            elif decision["type"] == "approve":
                self.questions.was_unknown_at.discard(waiting)
                await marks_for(batch, driver, here, tool).clear_site()
            else:
                self.denied = self.denied or Deny(
                    f"{tool.name} was not started (at_most_once): on resume {self._owner} called it with other "
                    "arguments, in place of a call that a person did not let run again"
                )
                raise CallDeniedError(self.denied.reason, self.denied.cause)

    async def _settle(self, tool: PreparedTool, request: Request, driver: Driver) -> Decision:
        """Each question has a saved call of its own. A resume replays answers in order, and would reuse a leave."""

        async def ask() -> Decision:
            return self._ask(tool, request, is_saved=True)

        position = int(digest(request["key"])[:8], 16)
        return await driver.wait(start_at(position, approvals.UNKNOWN_OUTCOME, ask, driver))


def rejection_in(owner: str | None, message: ToolMessage) -> Deny:
    return Deny(f"a person refused a call by {owner}: {message.text}", "rejected")


def _node_run() -> str:
    """Names this run of the owner's node, and stays the same when the node resumes."""
    return str(get_config()["configurable"].get("checkpoint_ns", ""))


def _is_declared(request: ToolCallRequest) -> bool:
    return request.tool is not None and bool(side_effects_of(request.tool, at_most_once=False))


def _own_tool(tool: BaseTool) -> OwnTool:
    try:
        with SCHEMA_LOCK:
            return OwnTool(tool, Arguments(tool).as_received)
    except Exception:  # An owner may have a tool that JSON Schema cannot describe.
        return OwnTool(tool, dict)


@contextlib.contextmanager
def _admitted(tool: str) -> Iterator[None]:
    token = ADMITTED.set(tool)
    try:
        yield
    finally:
        ADMITTED.reset(token)


def _is_news(record: logging.LogRecord) -> bool:
    """LangChain logs whatever a callback raises as an error. A pause or a refusal is none."""
    return f" {OwnerGuard.__name__}." not in record.getMessage()


logging.getLogger("langchain_core.callbacks.manager").addFilter(_is_news)
