"""A task that calls one tool. Where the plan gives no arguments and the tool needs some, a model writes them."""

from collections.abc import Iterator
from typing import Any

from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome, is_final
from planloom.execution.policy import Call, deny_refused
from planloom.execution.scope import Scope
from planloom.execution.tool_calls import call_tool
from planloom.kinds.base import Kind, evaluator
from planloom.kinds.model_step import ModelStep
from planloom.plans.checks import FieldFault, Rules
from planloom.programs.values import MORE_ARGUMENTS, MORE_KEYWORDS
from planloom.tasks import references
from planloom.tasks.records import Patch, TaskRecord
from planloom.tasks.values import as_json, digest, shorten

_CALL_SHOWN = 600


class ToolTask(Kind):
    def faults(self, task: Patch, rules: Rules) -> Iterator[FieldFault]:
        name, args = task["tool"], task.get("args")
        if "subtasks" in task:
            yield "subtasks", "has both a tool and subtasks; make the call one of the subtasks"
        elif name in rules.tools and args is not None:
            is_spread = "line" in task and not args.keys().isdisjoint((MORE_ARGUMENTS, MORE_KEYWORDS))
            yield from (
                ("args", problem) for problem in ([] if is_spread else rules.tools[name].faults(args))
            )
            if denied := deny_refused(rules.refused, name, args):
                yield "args", denied.reason
        elif name in rules.tools and rules.tools[name].needs_args and not rules.has_model:
            yield "tool", f"has no 'args' for {name}, and there is no model to fill them in"

    def fingerprint(self, batch: Batch, scope: Scope, task: TaskRecord) -> str:
        if _needs_a_model(batch, task):
            return super().fingerprint(batch, scope, task)
        return digest(task["tool"], _arguments(batch, scope, task), task["output"])

    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        if _needs_a_model(batch, task):
            return await ModelStep().run(batch, scope, task, fingerprint)
        args = _arguments(batch, scope, task)
        outcome = await call_tool(batch, Call(scope, task, task["tool"], args))
        if is_final(outcome) and (task["line"] or references.find(task["args"])):
            outcome["patch"]["call"] = _written(task["tool"], outcome["patch"].get("edited_args", args))
        return outcome


def _arguments(batch: Batch, scope: Scope, task: TaskRecord) -> dict[str, Any]:
    if task["line"] is None:
        resolved: dict[str, Any] = scope.resolve(task["args"] or {})
        return resolved
    if (tool := batch.settings.tools.get(task["tool"])) is None:
        return evaluator(batch, scope).arguments(task["args"])
    return evaluator(batch, scope).arguments(
        task["args"], tool.arguments.schema, tool.parameters, tool.keywords
    )


def _written(tool: str, args: dict[str, Any]) -> str:
    """The call as it ran. Each long value is cut, so that it cannot hide those after it."""
    room = max(_CALL_SHOWN // max(len(args), 1), 100)
    listed = ", ".join(f"{name}={shorten(as_json(value), room)}" for name, value in args.items())
    return f"{tool}({shorten(listed, 2 * _CALL_SHOWN)})"


def _needs_a_model(batch: Batch, task: TaskRecord) -> bool:
    tool = batch.settings.tools.get(task["tool"])
    return task["args"] is None and (tool is None or tool.needs_args)
