"""Routes through the guard those of a role's actions that stand for a guarded tool."""

from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.tools import ToolException

from planloom.adapter.run_config import node_run
from planloom.calls.iterators import Look
from planloom.calls.results import Returned
from planloom.calls.toolbox import PreparedTool
from planloom.execution.owner_calls import OwnersCall
from planloom.execution.owner_guard import OwnerGuard, admitted
from planloom.execution.owner_once import call_once
from planloom.execution.owner_outputs import for_the_mark
from planloom.execution.policy import ADMITTED, CallDeniedError, Deny, text_parameter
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
    output_of: Callable[[CallRecord], Any],
    tell_the_plan: Callable[[str], None] | None,
) -> Any:
    """Run a role's action that stands for a guarded tool.

    `output_of` reads a completed call that is not to be made again.
    If a plan runs it, `tell_the_plan` is given the text that a person puts in place of `text`.
    """
    first = text_parameter(tool)
    if tell_the_plan:  # A plan puts its calls on the record itself, and one must not count as two.
        known = OwnersCall([], tool.name, {}, "", None)
    else:
        known = guard.actions_call(tool, text, digest(node_run()))

    def follow(edited_args: dict[str, Any] | None) -> str:
        if (edited := as_text((edited_args or {}).get(first, text))) != text and tell_the_plan:
            tell_the_plan(edited)
        return edited

    def reuse(same: CallRecord) -> Any:
        follow(same.get("edited_args"))
        if "error" in same:
            raise ToolException(same["error"])
        return output_of(same)

    if (same := known.take_earlier()) is not None:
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
        if known.is_remembered:
            known.completed(Returned(for_the_mark(output).value), edited_args)
        return output

    return await guard.to_its_end(known, tool.name, driver, make)
