"""Routes through the guard those of a role's actions that stand for a guarded tool."""

from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.tools import ToolException

from planloom.adapter.run_config import node_run
from planloom.calls.iterators import Look
from planloom.calls.results import Returned
from planloom.calls.toolbox import PreparedTool
from planloom.execution.owner_calls import OwnTool
from planloom.execution.owner_guard import OwnerGuard, admitted
from planloom.execution.owner_once import call_once
from planloom.execution.owner_outputs import for_the_mark
from planloom.execution.policy import ADMITTED, CallDeniedError, Deny
from planloom.plans.earlier_calls import CallRecord
from planloom.runtime.driver import Driver
from planloom.tasks.values import as_text, digest


def tool_behind(guard: OwnerGuard, action: str, function: Any) -> PreparedTool | None:
    """The guarded tool that a role's action stands for, by its name or its function, unless it has passed."""
    for name, tool in guard.guarded_tools.items():
        own = (getattr(tool.tool, "func", None), getattr(tool.tool, "coroutine", None))
        if name != ADMITTED.get() and (name == action or function in own):
            return tool
    return None


async def call_as_tool(
    guard: OwnerGuard,
    tool: PreparedTool,
    text: str,
    driver: Driver,
    work: Callable[[str], Coroutine[Any, Any, Any]],
    on_edit: Callable[[str], None],
) -> Any:
    """Run a role's action that stands for a guarded tool. Its text is the tool's first argument."""
    first = next(iter(tool.parameters), "text")
    own = OwnTool(tool.tool, tool.arguments.as_received) if tool.side_effects else None
    planned, earlier = guard.planned.get(place := node_run(), (None, []))
    known = guard.owners_call(tool.name, {first: text}, digest(place), own, planned)

    def follow(edited_args: dict[str, Any] | None) -> str:
        if (edited := as_text((edited_args or {}).get(first, text))) != text:
            on_edit(edited)
        return edited

    def reuse(same: CallRecord) -> Any:
        guard.planned.pop(place, None)
        follow(same.get("edited_args"))
        if "error" in same:
            raise ToolException(same["error"])
        return same["result"]

    if (same := known.reused(earlier[0]) if earlier else known.take_earlier()) is not None:
        return reuse(same)
    verdict = guard.admit(tool, Look({first: text}), editable=(first,))
    if isinstance(verdict, Deny):
        raise CallDeniedError(verdict.reason, verdict.cause)
    if (same := known.take_unsaved()) is not None:  # After the policy, whose answers replay in order.
        return reuse(same)
    text = follow(edited_args := verdict.edited_args)

    async def make() -> Any:
        with admitted(tool.name), known.noting_a_failure(edited_args):
            output = await call_once(
                guard, tool, Look({first: text}), driver, lambda known: known.value, lambda: work(text)
            )
        guard.planned.pop(place, None)  # A retry is still the planned call, but a hook's next call is not.
        if known.is_remembered:
            known.completed(Returned(for_the_mark(output).value), edited_args)
        return output

    return await guard.to_its_end(known, tool.name, driver, make)
