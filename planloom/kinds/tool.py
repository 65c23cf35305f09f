"""A task that calls one tool. Where the plan gives no arguments and the tool needs some, a model writes them."""

from collections.abc import Iterator

from planloom.execution.batch import Batch
from planloom.execution.outcome import Outcome
from planloom.execution.policy import Call, deny_refused
from planloom.execution.scope import Scope
from planloom.execution.tool_calls import call_tool
from planloom.kinds.base import Kind
from planloom.kinds.model_step import ModelStep
from planloom.plans.checks import FieldFault, Rules
from planloom.tasks.records import Patch, TaskRecord
from planloom.tasks.values import digest


class ToolTask(Kind):
    def faults(self, task: Patch, rules: Rules) -> Iterator[FieldFault]:
        name, args = task["tool"], task.get("args")
        if "subtasks" in task:
            yield "subtasks", "has both a tool and subtasks; make the call one of the subtasks"
        elif name in rules.tools and args is not None:
            yield from (("args", problem) for problem in rules.tools[name].faults(args))
            if denied := deny_refused(rules.refused, name, args):
                yield "args", denied.reason
        elif name in rules.tools and rules.tools[name].needs_args and not rules.has_model:
            yield "tool", f"has no 'args' for {name}, and there is no model to fill them in"

    def fingerprint(self, batch: Batch, scope: Scope, task: TaskRecord) -> str:
        if _needs_a_model(batch, task):
            return super().fingerprint(batch, scope, task)
        return digest(task["tool"], scope.resolve(task["args"] or {}), task["output"])

    async def run(self, batch: Batch, scope: Scope, task: TaskRecord, fingerprint: str) -> Outcome:
        if _needs_a_model(batch, task):
            return await ModelStep().run(batch, scope, task, fingerprint)
        return await call_tool(batch, Call(scope, task, task["tool"], scope.resolve(task["args"] or {})))


def _needs_a_model(batch: Batch, task: TaskRecord) -> bool:
    tool = batch.settings.tools.get(task["tool"])
    return task["args"] is None and (tool is None or tool.needs_args)
