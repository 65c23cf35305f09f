"""Routes through the guard the calls that an owner's tool nodes make."""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest

from planloom.adapter.run_config import node_run
from planloom.adapter.tool_nodes import Execute, WrappedTool, in_running_task, is_langchain_agent, with_hook
from planloom.adapter.wrappers import Context, Tries
from planloom.calls.arguments import Arguments
from planloom.calls.facts import DECLARED_ABOVE, side_effects_of
from planloom.calls.functions import SCHEMA_LOCK
from planloom.calls.iterators import Look, with_lists
from planloom.execution.owner_calls import OwnTool
from planloom.execution.owner_guard import OwnerGuard, admitted
from planloom.execution.owner_once import ModelsCall, call_once
from planloom.execution.owner_outputs import reply_from, reply_with, result_in, with_edit
from planloom.execution.policy import ADMITTED, DELEGATION, Allow, Deny
from planloom.execution.saved_errors import saved_with_its_error
from planloom.runtime.driver import Driver
from planloom.runtime.signals import Signals
from planloom.session.early_calls import GUARDED_ABOVE
from planloom.tasks.values import digest


class GuardedNodes:
    """For one attempt at an owner's task."""

    def __init__(self, guard: OwnerGuard) -> None:
        self._guard = guard
        self._tries: Counter[tuple[str, str]] = Counter()
        self._parts: dict[str, tuple[Signals, set[asyncio.Event]]] = {}
        """By run of a node, its first pause, and the end of each call that is under way in it."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[Any]:
        """Give the owner to invoke. The guard must be among the callbacks that it is invoked with."""
        # `create_agent` gives each call a node to itself.
        shares_nodes = self._guard.can_pause and not is_langchain_agent(self._guard.agent)
        hook, wrappers = self._saved_apart if shares_nodes else self._pausing_last, itertools.count()

        def of_a_wrapper() -> Context:
            number = next(wrappers)
            return lambda: self._guard.calls.one_try(f"{node_run()} {number}")

        declared = {name for name, tool in self._guard.batch.settings.tools.items() if tool.side_effects}
        tokens = (
            DELEGATION.set(self._guard),
            ADMITTED.set(None),
            DECLARED_ABOVE.set(DECLARED_ABOVE.get() | declared),
            GUARDED_ABOVE.set(self._guard.guarded_tools),
        )
        try:
            yield with_hook(
                self._guard.agent, hook, Tries(of_a_wrapper, lambda: self._guard.running.finish(None))
            )
        finally:
            DELEGATION.reset(tokens[0])
            ADMITTED.reset(tokens[1])
            DECLARED_ABOVE.reset(tokens[2])
            GUARDED_ABOVE.reset(tokens[3])

    async def _saved_apart(self, request: ToolCallRequest, driver: Driver, execute: Execute) -> Any:
        """A node that pauses runs again whole. Its finished calls must not, and no call may get another's answer."""
        call = request.tool_call
        is_guarded = any(level.batch.settings.asks_people for level in self._guard.levels())
        if not (is_guarded or (_is_declared(request) and self._guard.batch.saves is not None)):
            return await self._in_tool_node(request, driver, execute)
        place = (node_run(), f"{call['name']} {call['id']} {call['args']}")
        self._tries[place] += 1  # The node's own wrapper may try a call again.
        position = int(digest(place[1], self._tries[place])[:8], 16)
        node = node_run(), get_config()

        async def work() -> Any:
            # The first release saved a tool's own progress under the node, and that must be found again.
            own = request if self._guard.batch.turn.is_of_first_release else in_running_task(request)
            return await self._in_tool_node(own, driver, execute, node)

        return await saved_with_its_error(position, call["name"], work, driver)

    async def _pausing_last(self, request: ToolCallRequest, driver: Driver, execute: Execute) -> Any:
        """Middleware may run a call's parts side by side. A pause waits for them, or their outcomes would be lost.

        A part that returns keeps its result, which middleware may remember so as not to run it again. The others end
        with the first pause: its question gets the answer, and middleware may heed only one of them.
        """
        if not driver.is_async:
            return await self._in_tool_node(request, driver, execute)
        signals, parts = self._parts.setdefault(node_run(), (Signals(), set()))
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
        self,
        request: ToolCallRequest,
        driver: Driver,
        execute: Execute,
        node: tuple[str, RunnableConfig] | None = None,
    ) -> Any:
        """`node` is the tool node's run and its config, if this call is saved apart from it."""
        call = request.tool_call
        tool = self._guard.guarded_tools.get(call["name"])
        is_declared = _is_declared(request)
        if request.tool is None or not (tool or is_declared):
            return await execute(request)
        reply = functools.partial(ToolMessage, tool_call_id=call["id"], name=call["name"])
        own = _own_tool(request.tool) if is_declared else None
        call = call | {"args": with_lists(call["args"])}
        request = dataclasses.replace(request, tool_call=call)
        look, place = Look(call["args"]), digest(node_run(), call["id"])
        known = self._guard.owners_call(call["name"], look.seen, place, own)
        if (same := known.take_earlier()) is not None:
            return reply_from(same, reply)
        verdict = Allow() if tool is None else self._guard.admit(tool, look, is_saved=True)
        if isinstance(verdict, Deny):
            # Not raised, which would cancel the calls beside this one. The owner's next model call is stopped.
            return reply(verdict.reason, status="error", artifact=self._guard.artifact_of(verdict))
        if (same := known.take_unsaved()) is not None:  # After the policy, whose answers replay in order.
            return reply_from(same, reply)
        args = call["args"]
        if verdict.edited_args is not None:
            args, look = verdict.edited_args, Look(verdict.edited_args)
        if tool is not None:
            # The runtime keeps the id that the model gave, whatever id middleware puts on the call.
            models_id = getattr(request.runtime, "tool_call_id", call["id"])
            run, config = node or (node_run(), get_config())
            made_of = ModelsCall(digest(run, tool.name, models_id), config)
            as_output = functools.partial(reply_with, reply)
            around = functools.partial(call_once, self._guard, tool, look, driver, as_output, made_of=made_of)
            # Once an error is text, nobody can tell whether the call acted.
            worded = reply if self._guard.keeper_of(tool.name) else None
            wrapped: Any = WrappedTool(request.tool, around, worded)
            request = dataclasses.replace(request, tool_call=call | {"args": args}, tool=wrapped)
        edited_args = verdict.edited_args

        async def make() -> Any:
            with admitted(call["name"]), known.noting_a_failure(edited_args):
                output = await execute(request)
            if known.is_remembered:
                # A call that failed may be made again.
                with contextlib.suppress(ToolException), known.noting_a_failure(edited_args):
                    known.completed(result_in(output, tool), edited_args)
            return with_edit(output, edited_args)

        return await self._guard.to_its_end(known, call["name"], driver, make)


def _is_declared(request: ToolCallRequest) -> bool:
    """Whether the tool, or any agent above, says that it has side effects. They all remember its calls then."""
    if request.tool is None:
        return False
    return request.tool.name in DECLARED_ABOVE.get() or bool(
        side_effects_of(request.tool, at_most_once=False)
    )


def _own_tool(tool: BaseTool) -> OwnTool:
    try:
        with SCHEMA_LOCK:
            return OwnTool(tool, Arguments(tool).identity)
    except Exception:  # An owner may have a tool that JSON Schema cannot describe.
        return OwnTool(tool, dict)
